"""Functions that build scalar expressions, and the intrinsics behind them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce

from tensel.error import ModelError
from tensel.ir import dtype as dtypes
from tensel.ir.expr import Op
from tensel.tir.analysis import has_random_draw
from tensel.tir.buffer import BufferLoad
from tensel.tir.expr import (
    And,
    Call,
    Div,
    ExprLike,
    FloorDiv,
    FloorMod,
    IntImm,
    Let,
    Max,
    Min,
    Mod,
    Mul,
    Or,
    PrimExpr,
    Select,
    Shuffle,
    StringImm,
    Var,
    as_expr,
    const,
    promote,
)

# Intrinsics from one float to a float of the same dtype.
FLOAT_FUNCTIONS: dict[str, Callable[[ExprLike], PrimExpr]] = {}

for _name in ("fabs", "pow", "if_then_else", "reinterpret", "address_of", "prefetch"):
    Op.register(f"tir.{_name}")
for _name in ("broadcast_dim", "check_index", "dot_product", "rand", "rand_at", "rand_key"):
    Op.register(f"tir.{_name}")


Op.register("tir.thread_count")


def _float_function(name: str, keeps_integers: bool = False) -> Callable[[ExprLike], PrimExpr]:
    op = Op.register(f"tir.{name}")

    def build(x: ExprLike) -> PrimExpr:
        x = as_expr(x)
        dtypes.check_arithmetic(x.dtype)
        if not dtypes.is_float(x.dtype):
            if keeps_integers:
                return x
            x = x.astype(dtypes.with_element(x.dtype, "float32"))
        return Call(x.dtype, op, [x])

    build.__name__ = name
    FLOAT_FUNCTIONS[name] = build
    return build


exp = _float_function("exp")
log = _float_function("log")
sqrt = _float_function("sqrt")
rsqrt = _float_function("rsqrt")
erf = _float_function("erf")
tanh = _float_function("tanh")
sigmoid = _float_function("sigmoid")
sin = _float_function("sin")
cos = _float_function("cos")
tan = _float_function("tan")
asin = _float_function("asin")
acos = _float_function("acos")
atan = _float_function("atan")
sinh = _float_function("sinh")
cosh = _float_function("cosh")
asinh = _float_function("asinh")
acosh = _float_function("acosh")
atanh = _float_function("atanh")
expm1 = _float_function("expm1")
log1p = _float_function("log1p")
# `exp` for the weights of a softmax: x is not positive, and a subnormal result may be 0.
exp_below_zero = _float_function("exp_below_zero")
floor = _float_function("floor", keeps_integers=True)
ceil = _float_function("ceil", keeps_integers=True)
trunc = _float_function("trunc", keeps_integers=True)
round = _float_function("round", keeps_integers=True)  # Ties go to the even neighbour.

floordiv, floormod, truncdiv, truncmod = FloorDiv.of, FloorMod.of, Div.of, Mod.of
min, max = Min.of, Max.of


def ceildiv(a: ExprLike, b: ExprLike) -> PrimExpr:
    """The quotient rounded up, for a positive divisor."""
    a, b = promote(a, b)
    return (a + (b - 1)) // b


def abs(x: ExprLike) -> PrimExpr:
    x = as_expr(x)
    dtypes.check_arithmetic(x.dtype)
    if dtypes.is_float(x.dtype):
        return Call(x.dtype, "tir.fabs", [x])
    return evaluated_once(x, lambda x: Select.of(x < 0, -x, x)) if dtypes.is_signed(x.dtype) else x


def pow(x: ExprLike, y: ExprLike) -> PrimExpr:
    """`x` to the power `y`. For integers, a negative power is the truncated reciprocal."""
    x, y = promote(x, y)
    dtypes.check_arithmetic(x.dtype)
    return Call(x.dtype, "tir.pow", [x, y])


def isnan(x: ExprLike) -> PrimExpr:
    return evaluated_once(as_expr(x), lambda x: x != x)


def all(*conditions: ExprLike) -> PrimExpr:
    return reduce(And.of, conditions, const(True))


def any(*conditions: ExprLike) -> PrimExpr:
    return reduce(Or.of, conditions, const(False))


def if_then_else(cond: ExprLike, t: ExprLike, f: ExprLike) -> PrimExpr:
    """A choice that evaluates only the chosen value, so the condition can guard a load."""
    choice = Select.of(cond, t, f)
    if isinstance(as_expr(cond), IntImm):
        return choice
    assert isinstance(choice, Select)
    arguments = [choice.condition, choice.true_value, choice.false_value]
    return Call(choice.dtype, "tir.if_then_else", arguments)


def reinterpret(dtype: str, value: PrimExpr) -> PrimExpr:
    """The bits of `value`, read as another dtype of the same width. Lane 0 has the low bits."""
    to, given = dtypes.parse(dtype), dtypes.parse(value.dtype)
    kinds = {to.kind, given.kind}
    can_regroup_lanes = min(to.bits, given.bits) >= 8 and not kinds & {"narrow", "handle"}
    is_same_size = to.bits * to.lanes == given.bits * given.lanes
    if not is_same_size or not (to.bits == given.bits or can_regroup_lanes):
        raise ModelError(f"cannot reinterpret {value.dtype} as {dtype}: the widths differ")
    return Call(dtype, "tir.reinterpret", [value])


def dot_product(total: PrimExpr, a: PrimExpr, b: PrimExpr) -> PrimExpr:
    """Adds to lane i of `total` the inner product of `a` with the i-th group of lanes of `b`.

    If `a` is as long as several groups, the lanes take its groups in turn. The arithmetic is in the
    dtype of `total`. A processor may flush subnormal floats to zero, and saturate a group's sum in
    int16.
    """
    length = dtypes.lanes(b.dtype)
    group, rest = divmod(length, dtypes.lanes(total.dtype))
    if rest or dtypes.lanes(a.dtype) % group or length % dtypes.lanes(a.dtype):
        raise ModelError(f"{b.dtype} is not one {a.dtype} for each lane of {total.dtype}")
    return Call(total.dtype, "tir.dot_product", [total, a, b])


def address_of(element: BufferLoad) -> PrimExpr:
    """The address of an element. Nothing is read, so the element may be out of bounds."""
    return Call("handle", "tir.address_of", [element])


def prefetch(address: PrimExpr) -> PrimExpr:
    """Asks for an address to be brought into the second-level cache. Never faults."""
    return Call("int32", "tir.prefetch", [address])


def thread_count() -> PrimExpr:
    """The threads that may share a parallel loop. No result should depend on it."""
    return Call("int64", "tir.thread_count", [])


def rand(dtype: str = "float32") -> PrimExpr:
    """A number drawn uniformly from [0, 1), anew at each place where the expression is used."""
    if not dtypes.is_float(dtype := dtypes.canonical(dtype)) or dtypes.lanes(dtype) > 1:
        raise ModelError(f"rand draws a float from [0, 1), so its dtype cannot be {dtype}")
    return Call(dtype, "tir.rand", [])


def check_index(index: PrimExpr, size: PrimExpr, active: ExprLike, message: str) -> PrimExpr:
    """`index`, or a failure if it is outside `[0, size)` in a lane that is `active`."""
    return Call(index.dtype, "tir.check_index", [index, size, active, StringImm(message)])


def evaluated_once(x: PrimExpr, build: Callable[[PrimExpr], PrimExpr]) -> PrimExpr:
    """`build(x)`, with `x` bound by a `Let` if it holds a random draw that must not be repeated."""
    if not has_random_draw(x):
        return build(x)
    var = Var("drawn", x.dtype)
    return Let(var, x, build(var))


def broadcast_dim(a: ExprLike, b: ExprLike) -> PrimExpr:
    """The dimension that two dimensions broadcast to: 0 if either is, otherwise the greater."""
    a, b = promote(a, b)
    return Call(a.dtype, "tir.broadcast_dim", [a, b])


def min_value(dtype: str) -> PrimExpr:
    """The least finite value of a dtype."""
    if dtypes.is_float(dtype):
        return const(dtypes.float_info(dtype).min, dtype)
    return const(dtypes.integer_range(dtype)[0], dtype)


def max_value(dtype: str) -> PrimExpr:
    """The greatest finite value of a dtype."""
    if dtypes.is_float(dtype):
        return const(dtypes.float_info(dtype).max, dtype)
    return const(dtypes.integer_range(dtype)[1], dtype)


def fold_lanes(vector: PrimExpr, combine: Callable[[PrimExpr, PrimExpr], PrimExpr]) -> PrimExpr:
    """Reduces a vector to a scalar by repeatedly combining its lower and upper halves."""
    while (count := dtypes.lanes(vector.dtype)) > 1:
        halves = Shuffle(vector, range(count // 2)), Shuffle(vector, range(count // 2, count))
        vector = combine(*halves)
    return vector


def product(factors: Iterable[ExprLike]) -> PrimExpr:
    """The product of dimensions, as int64."""
    return reduce(Mul.of, factors, const(1, "int64"))


def ravel(indices: Sequence[ExprLike], shape: Sequence[ExprLike]) -> PrimExpr:
    """The row-major position of an element, as int64."""
    position = const(0, "int64")
    for index, extent in zip(indices, shape, strict=True):
        position = position * extent + index
    return position


def unravel(position: PrimExpr, shape: Sequence[ExprLike]) -> list[PrimExpr]:
    """The indices of the element at a row-major position."""
    indices = []
    for extent in reversed(shape[1:]):
        indices.append(position % extent)
        position //= extent
    return [position, *indices[::-1]] if shape else []
