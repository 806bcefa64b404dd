"""Rules for casts and floats. Each holds for every value, including NaN, infinities and -0.0.

x * 1.0 = x / 1.0 = x - 0.0 = x + -0.0 = x      min(x, inf) = max(x, -inf) = x
min(x, x) = max(x, x) = x                       (x < x) = (x > x) = False
f(f(x)) = f(x), for fabs, floor, ceil, trunc and round
"""

from __future__ import annotations

import math

import numpy as np

from tensel.ir import dtype as dtypes
from tensel.ir.structural import structural_equal
from tensel.tir.expr import (
    GT,
    LT,
    Add,
    BinaryOp,
    Call,
    Cast,
    Comparison,
    Div,
    FloatImm,
    IntImm,
    Max,
    Min,
    Mod,
    Mul,
    PrimExpr,
    Sub,
    const,
)

# The operations that fold constants. They are correctly rounded, so computing in float64 and then
# rounding matches native code. For `exp` and the like, NumPy may differ in the last places.
_OPERATORS: dict[type, np.ufunc] = {
    Add: np.add,
    Sub: np.subtract,
    Mul: np.multiply,
    Div: np.divide,
    Mod: np.fmod,
    Min: np.minimum,
    Max: np.maximum,
}
_FUNCTIONS: dict[str | None, np.ufunc] = {
    "fabs": np.fabs,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": np.rint,
    "sqrt": np.sqrt,
}
# x + 0.0 is not among them: it turns -0.0 into 0.0.
_NEUTRAL: dict[type, float] = {
    Add: -0.0,
    Sub: 0.0,
    Mul: 1.0,
    Div: 1.0,
    Min: math.inf,
    Max: -math.inf,
}


def binary(kind: type[BinaryOp], a: PrimExpr, b: PrimExpr) -> PrimExpr:
    """Simplifies a binary operation on two floats that are already simplified."""
    if isinstance(a, FloatImm) and isinstance(b, FloatImm):
        if issubclass(kind, Comparison):
            return const(kind.evaluate(a.value, b.value))
        # Which of 0.0 and -0.0 is the lesser is left to the native code.
        if kind in _OPERATORS and not (kind in (Min, Max) and a.value == b.value == 0):
            with np.errstate(all="ignore"):
                return FloatImm(a.dtype, _OPERATORS[kind](a.value, b.value))
    for kept, other in [(a, b), (b, a)] if kind.commutative else [(a, b)]:
        if isinstance(other, FloatImm) and structural_equal(other.value, _NEUTRAL.get(kind)):
            return kept
    if kind in (Min, Max, LT, GT) and structural_equal(a, b):
        return a if kind in (Min, Max) else const(False)
    return kind(a, b)


def function(call: Call) -> PrimExpr:
    """Simplifies an intrinsic call whose operands are already simplified."""
    match call.args:
        case (FloatImm(value=value),) if call.intrinsic in _FUNCTIONS:
            with np.errstate(all="ignore"):
                return FloatImm(call.dtype, _FUNCTIONS[call.intrinsic](value))
        case (Call() as inner,) if inner.op is call.op and call.intrinsic != "sqrt":
            return inner if call.intrinsic in _FUNCTIONS else call
    return call


def cast(dtype: str, value: PrimExpr) -> PrimExpr:
    """Simplifies a cast of a scalar that is already simplified."""
    if isinstance(value, FloatImm) and dtypes.is_integer(dtype):
        low, high = dtypes.integer_range(dtype)
        return IntImm(
            dtype, 0 if math.isnan(value.value) else int(min(max(value.value, low), high))
        )
    if isinstance(value, Cast) and _can_skip_cast(value.value.dtype, value.dtype, dtype):
        return cast(dtype, value.value)
    return Cast.of(dtype, value)


def exact_integers(dtype: str) -> tuple[int, int]:
    """The range in which a float dtype holds every integer."""
    limit = 2 << dtypes.float_info(dtype).nmant
    return -limit, limit


def _can_skip_cast(source: str, middle: str, target: str) -> bool:
    """Whether casting `source` to `middle` and then to `target` equals the direct cast."""
    if any(map(dtypes.is_narrow, (source, middle, target))):
        return False
    if dtypes.is_float(source):
        return dtypes.is_float(middle) and dtypes.bits(middle) > dtypes.bits(source)
    low, high = dtypes.integer_range(source)
    if dtypes.is_float(middle):
        # From a float, an integer saturates; from another integer, it wraps.
        is_exact = max(-low, high) <= exact_integers(middle)[1]
        return is_exact and not dtypes.is_integer(target)
    least, greatest = dtypes.integer_range(middle)
    keeps_low_bits = dtypes.is_integer(target) and dtypes.bits(target) <= dtypes.bits(middle)
    return keeps_low_bits or (least <= low and high <= greatest)
