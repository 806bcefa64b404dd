"""Translates the expressions that touch no memory, scalar or vector, to LLVM instructions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from tensel import tir
from tensel.backend.llvm import formulas
from tensel.backend.llvm.conversions import Conversions
from tensel.backend.llvm.dot_products import dot_product
from tensel.backend.llvm.text import constant, type_suffix, value_type
from tensel.error import ModelError, UnsupportedError
from tensel.ir import dtype as dtypes
from tensel.ir.scoped_tables import scoped
from tensel.tir.expr import (
    BinaryOp,
    Comparison,
    Division,
    Logical,
    PrimExpr,
    Shuffle,
    is_plainly_positive,
)
from tensel.tir.op import FLOAT_FUNCTIONS

_PREDICATES = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_FOLDED = "add", "sub", "mul"
_VSCALEF = "@llvm.x86.avx512.mask.scalef.ps.512"
_BITWISE = {"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor"}
_LLVM_FUNCTIONS = {"round": "rint", **{n: n for n in ("fabs", "sqrt", "floor", "ceil", "trunc")}}

# Exponentiation by squaring. A negative power of anything but 1 and -1 is 0, which the caller
# handles.
_INTEGER_POWER = """define internal i64 @power(i64 %x, i64 %y) #0 {
start:
  br label %step
step:
  %result = phi i64 [ 1, %start ], [ %next, %step ]
  %base = phi i64 [ %x, %start ], [ %square, %step ]
  %rest = phi i64 [ %y, %start ], [ %half, %step ]
  %odd = trunc i64 %rest to i1
  %product = mul i64 %result, %base
  %next = select i1 %odd, i64 %product, i64 %result
  %square = mul i64 %base, %base
  %half = lshr i64 %rest, 1
  %more = icmp ne i64 %half, 0
  br i1 %more, label %step, label %done
done:
  ret i64 %next
}"""


class Arithmetic(Conversions):
    _checks_overflow = False

    def size(self, expr: PrimExpr) -> str:
        """Like `value`, but the generated code raises an error if int64 arithmetic overflows."""
        self._checks_overflow = True
        operand = self.value(expr)
        self._checks_overflow = False
        return operand

    def translate(self, expr: PrimExpr) -> str:
        match expr:
            case BinaryOp():
                return self._compare(expr) if isinstance(expr, Comparison) else self._binary(expr)
            case tir.Var():
                if expr not in self.names:
                    raise ModelError(f"the variable {expr.name!r} is used but never defined")
                return self.names[expr]
            case tir.IntImm() | tir.FloatImm():
                return constant(expr.value, expr.dtype)
            case tir.Cast():
                return self._cast(expr.value, expr.dtype)
            case tir.Not():
                return self.text.pure(f"xor {self.typed(expr.a)}, {constant(1, expr.dtype)}")
            case tir.Select():
                parts = expr.condition, expr.true_value, expr.false_value
                return self.text.pure(f"select {', '.join(map(self.typed, parts))}")
            case tir.Let():
                self.names[expr.var] = self.operand(expr.value)
                return self._in_scope(expr.body)
            case tir.Call():
                return self._intrinsic(expr)
            case tir.Broadcast():
                return self._splat(expr.value, expr.dtype)
            case tir.Ramp():
                return self._ramp(expr)
            case Shuffle(indices=(lane,)):
                return self.text.pure(f"extractelement {self.typed(expr.vector)}, i64 {lane}")
            case Shuffle() if dtypes.is_half(expr.dtype):
                bits = Shuffle(formulas.reinterpret("uint16", expr.vector), expr.indices)
                return self.widen(self.operand(bits), expr.dtype)
            case Shuffle():
                lanes = (
                    f"<{len(expr.indices)} x i32> <{', '.join(f'i32 {i}' for i in expr.indices)}>"
                )
                vector = self.typed(expr.vector)
                return self.text.pure(f"shufflevector {vector}, {vector}, {lanes}")
        raise UnsupportedError(f"there is no native code for {type(expr).__name__} here")

    def _splat(self, value: PrimExpr, dtype: str) -> str:
        if isinstance(value, tir.IntImm | tir.FloatImm):
            return constant(value.value, dtype)
        kind = value_type(dtype)
        first = self.text.pure(f"insertelement {kind} poison, {self.typed(value)}, i64 0")
        lanes = f"<{dtypes.lanes(dtype)} x i32> zeroinitializer"
        return self.text.pure(f"shufflevector {kind} {first}, {kind} poison, {lanes}")

    def _ramp(self, ramp: tir.Ramp) -> str:
        element = dtypes.element(ramp.dtype)
        lanes = (f"{value_type(element)} {constant(i, element)}" for i in range(ramp.lanes))
        steps = self.given(f"<{', '.join(lanes)}>", ramp.dtype)
        return self.operand(steps * ramp.stride + ramp.base)

    def _compare(self, expr: Comparison) -> str:
        predicate, dtype = _PREDICATES[expr.symbol], expr.a.dtype
        if dtypes.is_float(dtype):
            test = f"fcmp {'u' if predicate == 'ne' else 'o'}{predicate}"
        elif predicate in ("eq", "ne"):
            test = f"icmp {predicate}"
        else:
            test = f"icmp {'s' if dtypes.is_signed(dtype) else 'u'}{predicate}"
        return self._instruction(test, expr.a, expr.b)

    def _instruction(self, name: str, a: PrimExpr, b: PrimExpr) -> str:
        return self.text.pure(f"{name} {self.typed(a)}, {self.operand(b)}")

    def _llvm_call(self, name: str, *args: PrimExpr) -> str:
        dtype, typed = args[0].dtype, ", ".join(map(self.typed, args))
        return self.text.pure(
            f"call {value_type(dtype)} @llvm.{name}.{type_suffix(dtype)}({typed})"
        )

    def _binary(self, expr: BinaryOp) -> str:
        a, b, dtype = expr.a, expr.b, expr.dtype
        name = type(expr).__name__.lower()
        may_fold = dtype == "int64" and name in _FOLDED
        if may_fold and (folded := _folded(expr, self.operand(a), self.operand(b))):
            return folded
        if isinstance(expr, Logical):
            return self._instruction(name, a, b)
        if isinstance(expr, tir.Min | tir.Max):
            if dtypes.is_float(dtype):
                return self._float_extremum(expr)
            return self._llvm_call(("s" if dtypes.is_signed(dtype) else "u") + name, a, b)
        if dtypes.is_half(dtype):
            return self._in_float32(type(expr), [a, b])
        if isinstance(expr, Division):
            return self._divide(expr)
        if dtypes.is_float(dtype):
            return self._multiply_add(expr) or self._instruction(f"f{name}", a, b)
        if not self._checks_overflow or dtype != "int64":
            return self._instruction(name, a, b)
        operands = f"{self.typed(a)}, {self.typed(b)}"
        pair = self.text.pure(f"call {{i64, i1}} @llvm.s{name}.with.overflow.i64({operands})")
        wrapped = self.text.pure(f"extractvalue {{i64, i1}} {pair}, 1")
        fits = self.text.pure(f"xor i1 {wrapped}, true")
        self.text.require(fits, "a size does not fit in 64 bits", error="AllocationError")
        return self.text.pure(f"extractvalue {{i64, i1}} {pair}, 0")

    def _multiply_add(self, expr: BinaryOp) -> str | None:
        """An FMA, if one operand of a sum or a difference is itself a multiplication.

        No instruction has the flag that lets LLVM form FMAs itself. It would also fuse a
        multiplication that was stored or named, and so skip the rounding between two operators.
        """
        match expr:
            case tir.Add(addend, tir.Mul(a, b)) | tir.Add(tir.Mul(a, b), addend):
                return self._llvm_call("fmuladd", a, b, addend)
            case tir.Sub(addend, tir.Mul(a, b)):
                return self._llvm_call("fmuladd", self._negated(a), b, addend)
            case tir.Sub(tir.Mul(a, b), addend):
                return self._llvm_call("fmuladd", a, b, self._negated(addend))
        return None

    def _negated(self, x: PrimExpr) -> PrimExpr:
        return self.given(self.text.pure(f"fneg {self.typed(x)}"), x.dtype)

    def _float_extremum(self, expr: BinaryOp) -> str:
        """A minimum or maximum that propagates NaN.

        A comparison with NaN is false and so selects `b`. Only a NaN in `a` needs a test of its
        own, so a reduction is fastest with its running result as `b`. That test selects a constant,
        or LLVM would join both comparisons, and could not use the processor's own maximum.
        """
        a, b = (expr.b, expr.a) if _literal(expr.b) is not None else (expr.a, expr.b)
        chosen = tir.Select(a < b if isinstance(expr, tir.Min) else a > b, a, b)
        if (known := _literal(a)) is not None and known == known:
            return self.operand(chosen)
        return self.operand(tir.Select(a != a, tir.const(math.nan, expr.dtype), chosen))

    def _divide(self, expr: Division) -> str:
        a, b, dtype, known = expr.a, expr.b, expr.dtype, _literal(expr.b)
        is_quotient = isinstance(expr, tir.Div | tir.FloorDiv)
        is_signed = dtypes.is_signed(dtype)
        if isinstance(expr, tir.FloorDiv | tir.FloorMod) and (is_signed or dtypes.is_float(dtype)):
            if is_signed and (is_plainly_positive(b) or (isinstance(known, int) and known > 0)):
                if isinstance(known, int) and known.bit_count() == 1:
                    shift = known.bit_length() - 1
                    return self.operand(a >> shift if is_quotient else a & (known - 1))
                quotient = formulas.floordiv_by_positive(a, b)
                return self.operand(quotient if is_quotient else a - quotient * b)
            return self.operand((formulas.floordiv if is_quotient else formulas.floormod)(a, b))
        name = "div" if is_quotient else "rem"
        if dtypes.is_float(dtype):
            return self._instruction(f"f{name}", a, b)
        is_positive = is_plainly_positive(b)
        if isinstance(b, tir.Cast) and (b.value.dtype, dtype) == ("int64", "uint64"):
            is_positive = is_plainly_positive(b.value)
        if not known and not is_positive:
            self.text.require(
                self.reduced("and", b != tir.const(0, dtype)), "integer division by zero"
            )
        if not is_signed or is_positive or known not in (None, -1):
            return self._instruction(f"{'s' if is_signed else 'u'}{name}", a, b)
        # Dividing the least integer by -1 would trap, but must wrap. So -1 negates instead.
        negates = b == -1
        result = self._instruction(f"s{name}", a, tir.Select(negates, tir.const(1, dtype), b))
        if not is_quotient:
            return result
        return self.operand(tir.Select(negates, 0 - a, self.given(result, dtype)))

    def reduced(self, name: str, vector: PrimExpr) -> str:
        """The lanes combined by one of LLVM's reductions. A scalar is left as it is."""
        if dtypes.lanes(vector.dtype) == 1:
            return self.operand(vector)
        kind, suffix = value_type(dtypes.element(vector.dtype)), type_suffix(vector.dtype)
        return self.text.pure(
            f"call {kind} @llvm.vector.reduce.{name}.{suffix}({self.typed(vector)})"
        )

    def _intrinsic(self, call: tir.Call) -> str:
        name, args, dtype = call.intrinsic or "", call.args, call.dtype
        match name:
            case "if_then_else":
                return self._if_then_else(*args)
            case "broadcast_dim":
                return self.operand(formulas.broadcast_dim(*args))
            case "bitwise_and" | "bitwise_or" | "bitwise_xor":
                return self._instruction(_BITWISE[name], *args)
            case "bitwise_not":
                return self.text.pure(f"xor {self.typed(args[0])}, {constant(-1, dtype)}")
            case "shift_left" | "shift_right":
                return self._shift(name == "shift_left", *args)
            case "reinterpret":
                return self._reinterpret(args[0], dtype)
            case "dot_product":
                return dot_product(self, *args)
            case "pow" if not dtypes.is_float(dtype):
                return self._each_lane(self._integer_power, args)
            case "vscalef":
                # After the operands: the value of masked lanes, the mask, and the rounding mode.
                operands = ", ".join([*map(self.typed, [*args, args[0]]), "i16 -1", "i32 4"])
                return self.text.pure(f"call <16 x float> {_VSCALEF}({operands})")
        if name not in FLOAT_FUNCTIONS and name not in ("fabs", "pow"):
            raise UnsupportedError(f"there is no native code for a call of {call.op} here")
        if dtypes.is_half(dtype):
            return self._in_float32(lambda *wide: tir.Call(wide[0].dtype, call.op, wide), args)
        if name in _LLVM_FUNCTIONS:
            return self._llvm_call(_LLVM_FUNCTIONS[name], *args)
        if (name, dtype) == ("exp", "float32x16") and "avx512f" in self.text.module.target.features:
            formula = partial(formulas.exp, has_vscalef=True)
            return self._call_formula(formula, args[0], "float32", "exp")
        if name in formulas.FOR_FLOAT32 and dtypes.bits(dtype) == 32:
            return self._call_formula(formulas.FOR_FLOAT32[name], args[0], "float32")
        if name in formulas.FOR_ANY_FLOAT:
            return self.operand(formulas.FOR_ANY_FLOAT[name](*args))
        if dtypes.lanes(dtype) > 1 and self.text.module.target.has_fma:
            return self._vector_function(name, args)
        return self._by_library(name, args)

    def _by_library(self, name: str, args: Sequence[PrimExpr]) -> str:
        symbol = name.removesuffix("_below_zero")
        return self._each_lane(lambda *lane: self._library_call(symbol, lane), args)

    def _vector_function(self, name: str, args: Sequence[PrimExpr]) -> str:
        """An elementary function of all lanes at once. Only huge angles go to the library."""
        from tensel.backend.llvm import elementary  # Most models never need it.

        x, *others = args
        formula, element = elementary.ELEMENTARY[name], dtypes.element(x.dtype)
        result = self._call_formula(formula, x, element, others=others)
        if name not in elementary.PERIODIC:
            return result
        angles = self.given(self.operand(x), x.dtype)
        is_large, moderate = elementary.is_large_angle(angles), self.given(result, x.dtype)

        def with_large_lanes() -> PrimExpr:
            return tir.Select(
                is_large, self.given(self._by_library(name, [angles]), x.dtype), moderate
            )

        return self._choose(self.reduced("or", is_large), with_large_lanes, lambda: moderate)

    def _if_then_else(self, condition: PrimExpr, first: PrimExpr, second: PrimExpr) -> str:
        if dtypes.lanes(condition.dtype) > 1:
            raise UnsupportedError("if_then_else needs a scalar condition: use Select on vectors")
        return self._choose(self.operand(condition), lambda: first, lambda: second)

    def _choose(self, condition: str, *cases: Callable[[], PrimExpr]) -> str:
        """The value of one of two cases. Each is called in a branch of its own."""
        incoming, kinds = [], []

        def write(case: Callable[[], PrimExpr]) -> None:
            with scoped(self._translated):
                operand = self.operand(value := case())
            incoming.append(f"[ {operand}, %{self.text.label} ]")
            kinds.append(value_type(value.dtype))

        self.text.branch(condition, lambda: write(cases[0]), lambda: write(cases[1]))
        return self.text.assign(f"phi {kinds[0]} {', '.join(incoming)}")

    def _shift(self, is_left: bool, a: PrimExpr, count: PrimExpr) -> str:
        """A count that is negative, or the width or more, shifts everything out, as in NumPy."""
        bits, extends = dtypes.bits(a.dtype), dtypes.is_signed(a.dtype) and not is_left
        name = "shl" if is_left else "ashr" if extends else "lshr"
        if (known := _literal(count)) is not None and 0 <= known < bits:
            return self._instruction(name, a, count)
        fits = count.astype(dtypes.with_element(a.dtype, f"uint{bits}")) < bits
        shifted = self._instruction(name, a, tir.Select.of(fits, count, bits - 1))
        if extends:
            return shifted
        return self.operand(tir.Select.of(fits, self.given(shifted, a.dtype), 0))

    def _each_lane(self, write: Callable[..., str], args: Sequence[PrimExpr]) -> str:
        """Scalarises an operation: calls `write` for each lane, and gathers the results."""
        dtype, result = args[0].dtype, "poison"
        if dtypes.lanes(dtype) == 1:
            return write(*args)
        kind, element = value_type(dtype), value_type(dtypes.element(dtype))
        for lane in range(dtypes.lanes(dtype)):
            one = write(*(Shuffle(arg, [lane]) for arg in args))
            result = self.text.pure(f"insertelement {kind} {result}, {element} {one}, i64 {lane}")
        return result

    def _library_call(self, name: str, args: Sequence[PrimExpr]) -> str:
        """Calls a scalar function of the C maths library."""
        kind = value_type(args[0].dtype)
        symbol = name + "f" * (kind == "float")
        self.text.module.declare(
            symbol, kind, [kind] * len(args), "nobuiltin memory(none) willreturn"
        )
        return self.text.pure(f"call {kind} @{symbol}({', '.join(map(self.typed, args))})")

    def _integer_power(self, x: PrimExpr, y: PrimExpr) -> str:
        self.text.module.add("power", _INTEGER_POWER)
        operands = ", ".join(self.typed(each.astype("int64")) for each in (x, y))
        power = self.given(self.text.pure(f"call i64 @power({operands})"), "int64").astype(x.dtype)
        return self.operand(tir.Select.of((y < 0) & (tir.abs(x) != 1), 0, power))


def _folded(expr: BinaryOp, a: str, b: str) -> str | None:
    """The operand for int64 arithmetic that needs no instruction. Unrolling leaves much of that."""
    if a.isdigit() and b.isdigit():
        value = type(expr).evaluate(int(a), int(b))
        return str(value) if value.bit_length() < 64 else None
    neutral = str(expr.neutral)
    return a if b == neutral else b if a == neutral and expr.commutative else None


def _literal(expr: PrimExpr) -> float | None:
    """The value of a constant, or of a broadcast constant. None for any other expression."""
    if isinstance(expr, tir.Broadcast):
        return _literal(expr.value)
    return expr.value if isinstance(expr, tir.IntImm | tir.FloatImm) else None
