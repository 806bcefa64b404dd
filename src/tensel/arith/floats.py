"""Casts, and the few rules that hold for every float: NaN, the infinities and -0.0 too."""

from __future__ import annotations

import math

import ml_dtypes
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

# These have one right answer, which double precision and one more rounding give. `exp` and its
# like have not: native code may differ from NumPy in the last places.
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
    """An operation on two simplified floats."""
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
    """An intrinsic of simplified operands."""
    match call.args:
        case (FloatImm(value=value),) if call.intrinsic in _FUNCTIONS:
            with np.errstate(all="ignore"):
                return FloatImm(call.dtype, _FUNCTIONS[call.intrinsic](value))
        case (Call() as inner,) if inner.op is call.op and call.intrinsic != "sqrt":
            return inner if call.intrinsic in _FUNCTIONS else call
    return call


def cast(dtype: str, value: PrimExpr) -> PrimExpr:
    """A cast of a simplified scalar."""
    if isinstance(value, FloatImm) and dtypes.is_integer(dtype):
        low, high = dtypes.integer_range(dtype)
        return IntImm(
            dtype, 0 if math.isnan(value.value) else int(min(max(value.value, low), high))
        )
    if isinstance(value, Cast) and _is_needless(value.value.dtype, value.dtype, dtype):
        return cast(dtype, value.value)
    return Cast.of(dtype, value)


def exact_integers(dtype: str) -> tuple[int, int]:
    """The range in which a float dtype holds every integer."""
    limit = 2 << ml_dtypes.finfo(dtypes.to_numpy(dtype)).nmant
    return -limit, limit


def _is_needless(source: str, middle: str, target: str) -> bool:
    """Whether a cast gives the same with and without a stop at `middle`."""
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
