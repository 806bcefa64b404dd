"""Scalar expressions, used for symbolic dimensions, loop indices and element values alike.

Constructors keep an expression as written: `Add(x, 0)` is an `Add`. Python's operators and the `of`
methods also promote dtypes and fold integer constants: `x + 0` and `Add.of(x, 0)` are `x` for an
integer `x`. All further simplification belongs to `tensel.arith`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, ClassVar, Self, Union

import numpy as np

from tensel.error import ModelError
from tensel.ir import dtype as dtypes
from tensel.ir import summary
from tensel.ir.expr import GlobalVar, Op
from tensel.ir.node import Node
from tensel.ir.span import Span
from tensel.ir.structural import structural_equal

ExprLike = Union["PrimExpr", int, float, bool]


_Builder = Callable[[ExprLike, ExprLike], "PrimExpr"]
_Method = Callable[["PrimExpr", ExprLike], "PrimExpr"]


def _operator(build: _Builder) -> _Method:
    """The method for a Python operator. It leaves operands that are no scalars to their class."""

    def method(self: PrimExpr, other: Any) -> PrimExpr:
        if not isinstance(other, _SCALARS):
            return NotImplemented  # type: ignore[no-any-return]
        return build(self, other)  # type: ignore[arg-type]

    return method


def _with_reflected(build: _Builder) -> tuple[_Method, _Method]:
    """The methods for an expression on the left of an operator, and for one on its right."""
    return _operator(build), _operator(lambda b, a: build(a, b))


@cache
def _dtype_bits(dtype: str) -> int:
    """What a value of this dtype adds to a summary."""
    if dtype in ("int64", "bool"):
        return 0
    is_narrow = dtypes.is_integer(dtype) and dtypes.element(dtype) != "int64"
    return summary.NO_INDEX | (summary.NARROW_INTEGER if is_narrow else 0)


class PrimExpr(Node, derived=("dtype",), marks=0):
    """A scalar, or a short vector of scalars."""

    dtype: str

    # Whether the expression is an axis, which stands for its variable as an operand.
    _is_axis: ClassVar[bool] = False

    # NumPy scalars on the left must defer to the reflected operators here.
    __array_ufunc__ = None

    # The lambdas put off looking up the subclasses, which are defined below.
    __add__, __radd__ = _with_reflected(lambda a, b: Add.of(a, b))
    __sub__, __rsub__ = _with_reflected(lambda a, b: Sub.of(a, b))
    __mul__, __rmul__ = _with_reflected(lambda a, b: Mul.of(a, b))
    __truediv__, __rtruediv__ = _with_reflected(lambda a, b: _true_divide(a, b))
    __floordiv__, __rfloordiv__ = _with_reflected(lambda a, b: FloorDiv.of(a, b))
    __mod__, __rmod__ = _with_reflected(lambda a, b: FloorMod.of(a, b))
    __and__, __rand__ = _with_reflected(lambda a, b: _bitwise("bitwise_and", a, b, And))
    __or__, __ror__ = _with_reflected(lambda a, b: _bitwise("bitwise_or", a, b, Or))
    __xor__, __rxor__ = _with_reflected(lambda a, b: _bitwise("bitwise_xor", a, b, NE))
    __lshift__, __rlshift__ = _with_reflected(lambda a, b: _bitwise("shift_left", a, b))
    __rshift__, __rrshift__ = _with_reflected(lambda a, b: _bitwise("shift_right", a, b))
    __lt__ = _operator(lambda a, b: LT.of(a, b))
    __le__ = _operator(lambda a, b: LE.of(a, b))
    __gt__ = _operator(lambda a, b: GT.of(a, b))
    __ge__ = _operator(lambda a, b: GE.of(a, b))
    __eq__ = _operator(lambda a, b: EQ.of(a, b))  # type: ignore[assignment]
    __ne__ = _operator(lambda a, b: NE.of(a, b))  # type: ignore[assignment]

    __hash__ = object.__hash__

    def _own_bits(self) -> int:
        return Node._own_bits(self) | _dtype_bits(self.dtype)

    def __neg__(self) -> PrimExpr:
        if dtypes.is_integer(self.dtype) and not dtypes.is_signed(self.dtype):
            return 0 - self
        return self * -1

    def __invert__(self) -> PrimExpr:
        if dtypes.is_bool(self.dtype):
            return Not.of(self)
        dtypes.check_arithmetic(self.dtype)
        return Call(self.dtype, "tir.bitwise_not", [self])

    def __bool__(self) -> bool:
        raise ModelError(
            "a symbolic expression has no truth value in Python: "
            "combine conditions with tir.all and tir.any, or prove them with arith.Analyzer"
        )

    def equal(self, other: ExprLike) -> PrimExpr:
        return EQ.of(self, other)

    def astype(self, dtype: str) -> PrimExpr:
        return Cast.of(dtype, self)


_SCALARS = PrimExpr, int, float, np.number, np.bool_


class Var(PrimExpr, key="tir.Var", hints=("name",), variable=True, marks=summary.VARIABLE):
    """A scalar variable. Variables are distinct by identity, whatever their names."""

    name: str
    dtype: str

    def __init__(self, name: str, dtype: str = "int32", span: Span | None = None) -> None:
        self._assign(name=name, dtype=dtypes.canonical(dtype), span=span)

    @property
    def name_hint(self) -> str:
        return self.name


class SizeVar(Var, key="tir.SizeVar"):
    """A variable that is never negative."""


class IntImm(PrimExpr, key="ir.IntImm"):
    """An integer or boolean constant."""

    dtype: str
    value: int

    def __init__(self, dtype: str, value: int, span: Span | None = None) -> None:
        (low, high), value = _range_of_constants(dtype), int(value)
        if not low <= value <= high:
            raise ModelError(f"{value} does not fit in {dtype}")
        # Constants and binary operations are most of all nodes, so both bypass `_assign`.
        self.__dict__.update(dtype=dtype, value=value, span=span, _summary=_dtype_bits(dtype))

    def __hash__(self) -> int:
        return hash(self.value)

    def __index__(self) -> int:
        return self.value

    def __bool__(self) -> bool:
        return self.value != 0


@cache
def _range_of_constants(dtype: str) -> tuple[int, int]:
    if dtypes.parse(dtype)[::2] not in (("int", 1), ("uint", 1), ("bool", 1)):
        raise ModelError(f"an integer constant cannot have dtype {dtype!r}")
    return dtypes.integer_range(dtype)


class FloatImm(PrimExpr, key="ir.FloatImm"):
    """A floating-point constant, held rounded to its dtype."""

    dtype: str
    value: float

    def __init__(self, dtype: str, value: float, span: Span | None = None) -> None:
        if not dtypes.is_float(dtype) or dtypes.lanes(dtype) != 1:
            raise ModelError(f"a floating-point constant cannot have dtype {dtype!r}")
        with np.errstate(over="ignore"):
            rounded = float(dtypes.to_numpy(dtype).type(float(value)))
        self._assign(dtype=dtype, value=rounded, span=span)

    def __float__(self) -> float:
        return self.value


_CONSTANTS = IntImm, FloatImm


class StringImm(PrimExpr, key="tir.StringImm"):
    value: str

    def __init__(self, value: str, span: Span | None = None) -> None:
        self._assign(value=value, dtype="handle", span=span)


def const(value: Any, dtype: str | None = None) -> PrimExpr:
    """A constant. With no dtype, a Python number is bool, int32 (int64 if too big) or float32."""
    if dtype is None:
        if isinstance(value, np.generic):
            dtype = value.dtype.name
        elif isinstance(value, bool):
            dtype = "bool"
        elif isinstance(value, int):
            dtype = "int32" if -(2**31) <= value < 2**31 else "int64"
        elif isinstance(value, float):
            dtype = "float32"
        else:
            raise ModelError(
                f"expected a scalar expression or a number, not {type(value).__name__}"
            )
    if (lanes := dtypes.lanes(dtype)) > 1:
        return Broadcast(const(value, dtypes.element(dtype)), lanes)
    if dtypes.is_narrow(dtype):
        return Cast(dtype, const(value, dtypes.widened(dtype)))
    return FloatImm(dtype, value) if dtypes.is_float(dtype) else IntImm(dtype, value)


def as_expr(value: Any, integer: str | None = None) -> PrimExpr:
    """`value` as an expression. A Python or NumPy integer takes the dtype `integer`, if given."""
    if isinstance(value, PrimExpr):
        return value.as_operand() if value._is_axis else value  # type: ignore[attr-defined]
    if value.__class__ is int and value in _SMALL_INTEGERS:
        return _small_integer(value, integer)
    is_integer = isinstance(value, int | np.integer) and not isinstance(value, bool)
    return const(value, integer if is_integer else None)


# These are most of the constants in index arithmetic, so one node stands for each.
_SMALL_INTEGERS = range(-8, 65)


@cache
def _small_integer(value: int, dtype: str | None) -> PrimExpr:
    constant = const(value, dtype)
    constant._assign(_is_shared=True)
    return constant


def is_constant(expr: object, value: int) -> bool:
    """Whether `expr` is written as this integer."""
    return isinstance(expr, IntImm) and expr.value == value


def is_plainly_positive(expr: PrimExpr) -> bool:
    """Whether an integer is a positive constant, or is written as the maximum of one and more."""
    least = expr.b if isinstance(expr, Max) else expr
    return isinstance(least, IntImm) and least.value > 0


def _as_expr_like(number: Any, dtype: str) -> PrimExpr:
    """`number` as an expression. A Python number takes `dtype` if it fits."""
    if number.__class__ is int and dtype == "int64" and number in _SMALL_INTEGERS:
        return _small_integer(number, dtype)
    if isinstance(number, PrimExpr | bool | np.bool_) or dtypes.is_bool(dtype):
        return as_expr(number)
    if dtypes.is_float(dtype) or dtypes.is_narrow(dtype):
        return const(number, dtype)
    low, high = dtypes.integer_range(dtype)
    fits = isinstance(number, int | np.integer) and low <= number <= high
    return const(number, dtype if fits else None)


def _as_operands(a: ExprLike, b: ExprLike) -> tuple[PrimExpr, PrimExpr]:
    """Two operands as expressions. A Python number takes the other operand's dtype if it fits."""
    if isinstance(a, PrimExpr):
        return as_expr(a), as_expr(b) if isinstance(b, PrimExpr) else _as_expr_like(b, a.dtype)
    b = as_expr(b)
    return _as_expr_like(a, b.dtype), b


def promote(a: ExprLike, b: ExprLike) -> tuple[PrimExpr, PrimExpr]:
    """Both operands in one dtype: floats win over integers, then wide over narrow."""
    if not (isinstance(a, PrimExpr) and isinstance(b, PrimExpr)) or a._is_axis or b._is_axis:
        a, b = _as_operands(a, b)
    if a.dtype == b.dtype:
        return a, b

    def rank(dtype: str) -> tuple[bool, int, bool]:
        return dtypes.is_float(dtype), dtypes.bits(dtype), not dtypes.is_signed(dtype)

    if dtypes.element(a.dtype) != dtypes.element(b.dtype):
        dtypes.check_arithmetic(a.dtype)
        dtypes.check_arithmetic(b.dtype)
    lanes = max(dtypes.lanes(a.dtype), dtypes.lanes(b.dtype))
    dtype = max(a.dtype, b.dtype, key=rank)
    if {dtypes.element(a.dtype), dtypes.element(b.dtype)} == {"float16", "bfloat16"}:
        dtype = "float32"  # Neither holds all values of the other.
    dtype = dtypes.with_lanes(dtype, lanes)
    return Cast.of(dtype, a), Cast.of(dtype, b)


class Cast(PrimExpr, key="tir.Cast"):
    """A conversion. Floats become integers by truncation, saturating, with NaN as 0.

    Conversions to a narrow dtype give the same results as ml_dtypes.
    """

    dtype: str
    value: PrimExpr

    def __init__(self, dtype: str, value: ExprLike, span: Span | None = None) -> None:
        value = as_expr(value)
        if dtypes.lanes(dtype) != dtypes.lanes(value.dtype):
            raise ModelError(f"cannot cast {value.dtype} to {dtype}: the lanes differ")
        self._assign(dtype=dtype, value=value, span=span)

    @staticmethod
    def of(dtype: str, value: ExprLike) -> PrimExpr:
        value = as_expr(value)
        if value.dtype == dtype:
            return value
        if (lanes := dtypes.lanes(dtype)) > 1 and dtypes.lanes(value.dtype) == 1:
            return Broadcast(Cast.of(dtypes.element(dtype), value), lanes)
        if isinstance(value, IntImm | FloatImm) and not dtypes.is_narrow(dtype):
            if dtypes.is_bool(dtype):
                return IntImm(dtype, value.value != 0)
            if dtype == "float32" and isinstance(value, IntImm):  # Rounds once, not through double.
                return FloatImm(dtype, float(np.array(value.value, value.dtype).astype(dtype)))
            if dtypes.is_float(dtype):
                return FloatImm(dtype, value.value)
            if isinstance(value, IntImm):
                return IntImm(dtype, dtypes.wrap(value.value, dtype))
        return Cast(dtype, value)


class BinaryOp(PrimExpr):
    """An operation on two operands of one dtype."""

    __match_args__ = ("a", "b")

    a: PrimExpr
    b: PrimExpr

    symbol: ClassVar[str]
    # The operation on Python integers, for constant folding.
    evaluate: ClassVar[Callable[[Any, Any], Any]]
    # The right identity, which is also the left one if the operation is commutative.
    neutral: ClassVar[int | None] = None
    commutative: ClassVar[bool] = False

    def __init__(self, a: ExprLike, b: ExprLike, span: Span | None = None) -> None:
        if not (isinstance(a, PrimExpr) and isinstance(b, PrimExpr)) or a._is_axis or b._is_axis:
            a, b = _as_operands(a, b)
        if a.dtype != b.dtype:
            name = type(self).__name__
            raise ModelError(f"{name} needs operands of one dtype, not {a.dtype} and {b.dtype}")
        dtype, marks = _result_of(type(self), a.dtype)  # type: ignore[arg-type]
        bits = a._summary | b._summary | marks
        self.__dict__.update(a=a, b=b, dtype=dtype, span=span, _children=(a, b), _summary=bits)

    def _with_children(self, children: list[Any]) -> Self:
        return type(self)(children[0], children[1], self.span)

    @classmethod
    def _result_dtype(cls, operand: str) -> str:
        return operand

    @classmethod
    def of(cls, a: ExprLike, b: ExprLike) -> PrimExpr:
        """Builds the operation after promoting the operands, folding constants where possible."""
        a, b = promote(a, b)
        has_constant = isinstance(b, _CONSTANTS) or isinstance(a, _CONSTANTS)
        folded = cls._fold(a, b) if has_constant else None
        return cls(a, b) if folded is None else folded

    @classmethod
    def _fold(cls, a: PrimExpr, b: PrimExpr) -> PrimExpr | None:
        if isinstance(a, IntImm) and isinstance(b, IntImm):
            dtype = cls._result_dtype(a.dtype)
            return IntImm(dtype, dtypes.wrap(int(cls.evaluate(a.value, b.value)), dtype))
        if cls.neutral is not None:
            if is_constant(b, cls.neutral):
                return a
            if cls.commutative and is_constant(a, cls.neutral):
                return b
        return None


@cache
def _result_of(kind: type[BinaryOp], operand: str) -> tuple[str, int]:
    """The dtype of an operation, and what it adds to its operands' summaries."""
    dtypes.check_arithmetic(operand)
    return kind._result_dtype(operand), kind._marks or 0


class Add(BinaryOp, key="tir.Add"):
    symbol, evaluate, neutral, commutative = "+", operator.add, 0, True


class Sub(BinaryOp, key="tir.Sub"):
    symbol, evaluate, neutral = "-", operator.sub, 0


class Mul(BinaryOp, key="tir.Mul"):
    symbol, evaluate, neutral, commutative = "*", operator.mul, 1, True

    @classmethod
    def _fold(cls, a: PrimExpr, b: PrimExpr) -> PrimExpr | None:
        if is_constant(a, 0) or is_constant(b, 0):
            return IntImm(a.dtype, 0)
        if isinstance(a, FloatImm) and isinstance(b, FloatImm):
            return FloatImm(a.dtype, a.value * b.value)
        return super()._fold(a, b)


class Division(BinaryOp, marks=summary.DIVISION):
    """A quotient or remainder. An integer divisor of 0 is an error when the code runs."""

    @classmethod
    def _fold(cls, a: PrimExpr, b: PrimExpr) -> PrimExpr | None:
        if cls.neutral is None and is_constant(b, 1):
            return IntImm(a.dtype, 0)
        return None if is_constant(b, 0) else super()._fold(a, b)


def _truncated_quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _truncated_remainder(a: int, b: int) -> int:
    return a - b * _truncated_quotient(a, b)


class Div(Division, key="tir.Div"):
    """Division of floats, or of integers rounding toward zero."""

    symbol, evaluate, neutral = "/", _truncated_quotient, 1


class Mod(Division, key="tir.Mod"):
    """The remainder with the sign of the dividend."""

    symbol, evaluate = "truncmod", _truncated_remainder


class FloorDiv(Division, key="tir.FloorDiv"):
    symbol, evaluate, neutral = "//", operator.floordiv, 1


class FloorMod(Division, key="tir.FloorMod"):
    """The remainder with the sign of the divisor."""

    symbol, evaluate = "%", operator.mod


class Min(BinaryOp, key="tir.Min"):
    """The lesser operand, or NaN if either is."""

    symbol, evaluate, commutative = "min", min, True


class Max(BinaryOp, key="tir.Max"):
    """The greater operand, or NaN if either is."""

    symbol, evaluate, commutative = "max", max, True


class Comparison(BinaryOp):
    @classmethod
    def _result_dtype(cls, operand: str) -> str:
        return dtypes.with_element(operand, "bool")


def _are_alike(a: PrimExpr, b: PrimExpr) -> bool:
    if type(a) is not type(b) or isinstance(a, Var):
        return False
    if isinstance(a, IntImm):
        return is_constant(b, a.value)
    # Without a `Let`, equal expressions have the same variables.
    may_be_equal = a._summary == b._summary or bool((a._summary | b._summary) & summary.BINDER)
    return may_be_equal and structural_equal(a, b)


class EQ(Comparison, key="tir.EQ"):
    """Equality. Python's `if` sees whether both sides are written alike, and does no algebra."""

    symbol, evaluate = "==", operator.eq

    def __bool__(self) -> bool:
        return self.a is self.b or _are_alike(self.a, self.b)


class NE(Comparison, key="tir.NE"):
    symbol, evaluate = "!=", operator.ne

    def __bool__(self) -> bool:
        return self.a is not self.b and not _are_alike(self.a, self.b)


class LT(Comparison, key="tir.LT"):
    symbol, evaluate = "<", operator.lt


class LE(Comparison, key="tir.LE"):
    symbol, evaluate = "<=", operator.le


class GT(Comparison, key="tir.GT"):
    symbol, evaluate = ">", operator.gt


class GE(Comparison, key="tir.GE"):
    symbol, evaluate = ">=", operator.ge


class Logical(BinaryOp):
    """`and` or `or`, without short-circuiting. Use `if_then_else` to guard an operand."""

    commutative = True

    @classmethod
    def _result_dtype(cls, operand: str) -> str:
        return _boolean(operand, cls.__name__)

    @classmethod
    def _fold(cls, a: PrimExpr, b: PrimExpr) -> PrimExpr | None:
        for known, other in (a, b), (b, a):
            if isinstance(known, IntImm) and known.dtype == "bool":
                return other if known.value == cls.neutral else known
        return None


class And(Logical, key="tir.And"):
    symbol, evaluate, neutral = "and", operator.and_, 1


class Or(Logical, key="tir.Or"):
    symbol, evaluate, neutral = "or", operator.or_, 0


def _boolean(dtype: str, user: str) -> str:
    if not dtypes.is_bool(dtype):
        raise ModelError(f"{user} needs a boolean, not {dtype}")
    return dtype


class Not(PrimExpr, key="tir.Not"):
    a: PrimExpr

    def __init__(self, a: ExprLike, span: Span | None = None) -> None:
        a = as_expr(a)
        self._assign(a=a, dtype=_boolean(a.dtype, "Not"), span=span)

    @staticmethod
    def of(a: ExprLike) -> PrimExpr:
        a = as_expr(a)
        return IntImm("bool", not a.value) if isinstance(a, IntImm) else Not(a)


class Select(PrimExpr, key="tir.Select"):
    """One of two values, both of which may be evaluated."""

    condition: PrimExpr
    true_value: PrimExpr
    false_value: PrimExpr

    def __init__(
        self,
        condition: ExprLike,
        true_value: ExprLike,
        false_value: ExprLike,
        span: Span | None = None,
    ) -> None:
        condition = as_expr(condition)
        _boolean(condition.dtype, "Select")
        a, b = _as_operands(true_value, false_value)
        if a.dtype != b.dtype:
            raise ModelError(f"Select needs values of one dtype, not {a.dtype} and {b.dtype}")
        self._assign(condition=condition, true_value=a, false_value=b, dtype=a.dtype, span=span)

    @staticmethod
    def of(condition: ExprLike, true_value: ExprLike, false_value: ExprLike) -> PrimExpr:
        condition, (a, b) = as_expr(condition), promote(true_value, false_value)
        if isinstance(condition, IntImm):
            return a if condition.value else b
        return Select(condition, a, b)


class Let(PrimExpr, key="tir.Let", binds=("var",)):
    """`body`, with `value` computed once and named `var`."""

    var: Var
    value: PrimExpr
    body: PrimExpr

    def __init__(self, var: Var, value: ExprLike, body: ExprLike, span: Span | None = None) -> None:
        body = as_expr(body)
        self._assign(var=var, value=bound_value(var, value), body=body, dtype=body.dtype, span=span)


def bound_value(var: Var, value: ExprLike) -> PrimExpr:
    """`value` as an expression to bind to `var`. Raises unless their dtypes match."""
    value = _as_expr_like(value, var.dtype)
    if value.dtype != var.dtype:
        raise ModelError(f"{var.name} is {var.dtype}, but its value is {value.dtype}")
    return value


class Call(PrimExpr, key="tir.Call", marks=summary.CALL):
    """A call of an intrinsic, or of another loop function of the module."""

    dtype: str
    op: Op | GlobalVar
    args: tuple[PrimExpr, ...]

    def __init__(
        self,
        dtype: str,
        op: Op | GlobalVar | str,
        args: Iterable[ExprLike],
        span: Span | None = None,
    ) -> None:
        op = Op.get(op) if isinstance(op, str) else op
        self._assign(dtype=dtype, op=op, args=tuple(map(as_expr, args)), span=span)

    def _own_bits(self) -> int:
        return super()._own_bits() | (summary.DRAW if self.intrinsic in ("rand", "rand_at") else 0)

    def _with_children(self, children: list[Any]) -> Self:
        return type(self)(self.dtype, children[0], children[1:], self.span)

    @property
    def intrinsic(self) -> str | None:
        """The intrinsic's name without its prefix, such as "exp"."""
        return self.op.name.removeprefix("tir.") if isinstance(self.op, Op) else None


class Ramp(PrimExpr, key="tir.Ramp"):
    """The vector `base, base + stride, ...`."""

    base: PrimExpr
    stride: PrimExpr
    lanes: int

    def __init__(
        self, base: ExprLike, stride: ExprLike, lanes: int, span: Span | None = None
    ) -> None:
        base, stride = promote(base, stride)
        dtype = dtypes.with_lanes(base.dtype, int(lanes))
        self._assign(base=base, stride=stride, lanes=int(lanes), dtype=dtype, span=span)


class Broadcast(PrimExpr, key="tir.Broadcast"):
    """A vector with one value in every lane."""

    value: PrimExpr
    lanes: int

    def __init__(self, value: ExprLike, lanes: int, span: Span | None = None) -> None:
        value = as_expr(value)
        dtype = dtypes.with_lanes(value.dtype, int(lanes))
        self._assign(value=value, lanes=int(lanes), dtype=dtype, span=span)


class Shuffle(PrimExpr, key="tir.Shuffle"):
    """Some lanes of a vector; a single lane gives a scalar."""

    vector: PrimExpr
    indices: tuple[int, ...]

    def __init__(self, vector: PrimExpr, indices: Iterable[int], span: Span | None = None) -> None:
        indices = tuple(map(int, indices))
        if not indices or not all(0 <= i < dtypes.lanes(vector.dtype) for i in indices):
            raise ModelError(f"{vector.dtype} has no lanes {indices}")
        dtype = dtypes.with_lanes(vector.dtype, len(indices))
        self._assign(vector=vector, indices=indices, dtype=dtype, span=span)


def _true_divide(a: ExprLike, b: ExprLike) -> PrimExpr:
    a, b = promote(a, b)
    if not dtypes.is_float(a.dtype):
        raise ModelError("'/' is ambiguous for integers: use '//' or tir.truncdiv")
    return Div(a, b)


def _bitwise(
    name: str, a: ExprLike, b: ExprLike, logical: type[BinaryOp] | None = None
) -> PrimExpr:
    """A call of a bitwise intrinsic, or for booleans the operation `logical`."""
    a, b = promote(a, b)
    if logical is not None and dtypes.is_bool(a.dtype):
        return logical.of(a, b)
    if not dtypes.is_integer(a.dtype):
        raise ModelError(f"{name} needs integers, not {a.dtype}")
    return Call(a.dtype, f"tir.{name}", [a, b])


BITWISE = "bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not", "shift_left", "shift_right"
for _name in BITWISE:
    Op.register(f"tir.{_name}")
