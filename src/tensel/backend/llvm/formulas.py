"""Operations that processors lack, as expressions in those they have, for vectors of any width.

The polynomials are minimax fits for relative error, over the range that each function clamps to.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence

from tensel import tir
from tensel.ir import dtype as dtypes
from tensel.ir.expr import Op
from tensel.tir.expr import PrimExpr, Select


def convert(dtype: str, x: PrimExpr) -> PrimExpr:
    """Casts each lane to the element type `dtype`."""
    return x.astype(dtypes.with_element(x.dtype, dtype))


def reinterpret(dtype: str, x: PrimExpr) -> PrimExpr:
    return tir.reinterpret(dtypes.with_element(x.dtype, dtype), x)


def _clamp(x: PrimExpr, low: float, high: float) -> PrimExpr:
    return tir.min(tir.max(x, low), high)


def _polynomial(x: PrimExpr, coefficients: Sequence[float]) -> PrimExpr:
    """Horner's rule. The coefficients start with the constant term."""
    total = tir.const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


# ln 2 in two parts. The first has so few digits that its product with an exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH

# Adding this leaves a float32 no bits for a fraction, so its last bits hold the nearest integer.
_ROUNDER = 1.5 * 2**23

_EXP_SERIES = [1, 1, 0.499999935, 0.166665207, 0.0416683874, 0.00836871, 0.00138146]


# x * 2^n for a whole float n, which AVX-512 has as an instruction for 16 lanes.
_SCALE = Op.register("tir.vscalef")


def exp(x: PrimExpr, has_vscalef: bool = False) -> PrimExpr:
    """e^x = 2^n e^r, with |r| <= ln 2 / 2. With `vscalef` the bits are the same."""
    # Results that underflow are selected and not computed: masked attention has many, and they are
    # very slow on some processors.
    vanishes = x < -104.0
    x = tir.min(Select.of(vanishes, 0.0, x), 89.0)
    rounded = x * math.log2(math.e) + _ROUNDER
    n = rounded - _ROUNDER
    series = _polynomial(x - n * _LN2_HIGH - n * _LN2_LOW, _EXP_SERIES)
    if has_vscalef:
        return Select.of(vanishes, 0.0, tir.Call(x.dtype, _SCALE, [series, n]))
    # 2^n may be out of range when the result is not, so it is applied in two halves.
    whole = reinterpret("int32", rounded)
    first = (whole >> 1) << 23
    second = (whole << 23) - first
    halves = [reinterpret("float32", half + (127 << 23)) for half in (first, second)]
    return Select.of(vanishes, 0.0, series * halves[0] * halves[1])


def sigmoid(x: PrimExpr) -> PrimExpr:
    """1 / (1 + e^-x). A tiny e^-x does not matter, so 2^(n - 1) is always in range."""
    x = tir.min(tir.max(x, -89.0), 30.0)
    rounded = x * -math.log2(math.e) + (_ROUNDER + 126)
    n = rounded - (_ROUNDER + 126)
    twice = [2 * each * (-1) ** power for power, each in enumerate(_EXP_SERIES)]
    series = _polynomial(x + n * _LN2_HIGH + n * _LN2_LOW, twice)
    return 1 / (1 + series * reinterpret("float32", reinterpret("int32", rounded) << 23))


def exp_below_zero(x: PrimExpr) -> PrimExpr:
    """`exp` for x <= 0. It cannot overflow and flushes subnormals, so 2^n is a single factor."""
    vanishes = x < -87.0
    x = tir.max(x, -87.0)
    rounded = x * math.log2(math.e) + (_ROUNDER + 127)
    n = rounded - (_ROUNDER + 127)
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    series = _polynomial(r, [1, 1, 0.499992318, 0.166671145, 0.0418901151, 0.00831252545])
    return Select.of(
        vanishes, 0.0, series * reinterpret("float32", reinterpret("int32", rounded) << 23)
    )


def log(x: PrimExpr) -> PrimExpr:
    """x = 2^n m with m near 1, and ln m = 2 atanh((m - 1) / (m + 1))."""
    is_subnormal = x < 2.0**-126
    bits = reinterpret("int32", Select.of(is_subnormal, x * 2.0**24, x))
    exponent = (bits - 0x3F3504F3) >> 23  # The constant is the square root of a half.
    m = reinterpret("float32", bits - (exponent << 23))
    n = convert("float32", Select.of(is_subnormal, exponent - 24, exponent))
    s = (m - 1) / (m + 1)
    z = s * s
    tail = s * z * _polynomial(z, [2 / 3, 2 / 5, 2 / 7, 2 / 9]) + n * _LN2_LOW
    special = Select.of(x == 0, -math.inf, Select.of(x < 0, math.nan, x))
    return Select.of((x > 0) & (x < math.inf), n * _LN2_HIGH + (s * 2 + tail), special)


def expm1(x: PrimExpr) -> PrimExpr:
    """e^x - 1. Near 0, where the subtraction would cancel, it uses the Taylor series."""
    series = _polynomial(x, [1 / math.factorial(power) for power in range(1, 10)])
    return Select.of(tir.abs(x) < 0.7, x * series, tir.exp(x) - 1)


def log1p(x: PrimExpr) -> PrimExpr:
    """ln(1 + x). The ratio ln(1 + x) / x changes slowly, so it is taken at the rounded 1 + x."""
    total = x + 1
    return Select.of((total == 1) | (x == math.inf), x, tir.log(total) * (x / (total - 1)))


Divide = Callable[[PrimExpr, PrimExpr], PrimExpr]


def _saturating(
    x: PrimExpr,
    limit: float,
    numerator: Sequence[float],
    denominator: Sequence[float],
    divide: Divide,
) -> PrimExpr:
    """An odd rational function, clamped to [-1, 1]. It must have reached 1 at `limit`."""
    x = _clamp(x, -limit, limit)
    square = x * x
    ratio = divide(_polynomial(square, numerator), _polynomial(square, denominator))
    return _clamp(x * ratio, -1.0, 1.0)


def erf(x: PrimExpr, divide: Divide = operator.truediv) -> PrimExpr:
    numerator = [1.12837915, 0.190407053, 0.0527488054, 0.00376564342, 2.84883546e-4, 2.05008569e-6]
    denominator = [1, 0.502076598, 0.114109358, 0.0149692694, 0.00116254235, 3.80917416e-5]
    return _saturating(x, 4.2, numerator, denominator, divide)


def tanh(x: PrimExpr, divide: Divide = operator.truediv) -> PrimExpr:
    numerator = [1, 0.133810265, 0.00349558913, 2.06090979e-5, 1.33546812e-8]
    denominator = [1, 0.467143421, 0.0258769861, 3.28563642e-4, 7.77656679e-7]
    return _saturating(x, 10.0, numerator, denominator, divide)


FOR_FLOAT32: dict[str, Callable[[PrimExpr], PrimExpr]] = {
    each.__name__: each for each in (exp, exp_below_zero, sigmoid, expm1, log, log1p, erf, tanh)
}

FOR_ANY_FLOAT: dict[str, Callable[[PrimExpr], PrimExpr]] = {
    "rsqrt": lambda x: 1 / tir.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + tir.exp(-x)),
}


def _rounds_up(remainder: PrimExpr, divisor: PrimExpr) -> PrimExpr:
    """Whether truncating division gave a quotient above the floor."""
    return (remainder != 0) & ((remainder < 0) != (divisor < 0))


def floordiv_by_positive(a: PrimExpr, b: PrimExpr) -> PrimExpr:
    """Floor division of a signed `a` by a positive `b`. For a negative `a` it is `~(~a / b)`."""
    bits = dtypes.bits(a.dtype)
    sign, unsigned = a >> (bits - 1), dtypes.with_element(a.dtype, f"uint{bits}")
    return tir.Div((a ^ sign).astype(unsigned), b.astype(unsigned)).astype(a.dtype) ^ sign


def floormod(a: PrimExpr, b: PrimExpr) -> PrimExpr:
    remainder = tir.Mod(a, b)
    return Select(_rounds_up(remainder, b), remainder + b, remainder)


def floordiv(a: PrimExpr, b: PrimExpr) -> PrimExpr:
    remainder, quotient = tir.Mod(a, b), tir.Div(a, b)
    correction = _rounds_up(remainder, b).astype(a.dtype)
    if not dtypes.is_float(a.dtype):
        return quotient - correction
    return Select(b == 0, quotient, tir.round((a - remainder) / b - correction))


def saturated(x: PrimExpr, truncated: PrimExpr) -> PrimExpr:
    """A float as an integer, given that where it is in range. NaN gives 0."""
    low, high = dtypes.integer_range(dtypes.element(truncated.dtype))
    clamped = Select.of(x >= float(high + 1), high, Select.of(x <= float(low), low, truncated))
    return Select.of(x != x, 0, clamped)


def clamp_to_integer_range(dtype: str, x: PrimExpr) -> PrimExpr:
    """The nearest float in the range of an integer dtype, and 0 for NaN."""
    low, high = dtypes.integer_range(dtype)
    x = Select.of(x != x, 0, x) if low else x
    x = Select.of(x > low, x, low)
    return Select.of(x < high, x, high)


def broadcast_dim(a: PrimExpr, b: PrimExpr) -> PrimExpr:
    return Select.of((a == 0) | (b == 0), 0, tir.max(a, b))


# The 16-bit floats are uint16 in memory. LLVM's own conversions may call routines that a process
# lacks, so these are integer code. Narrowing rounds to the nearest value, and ties to even.
# A NaN keeps its payload, so that moving an element changes none of its bits.


def round_to_odd(x: PrimExpr) -> PrimExpr:
    """Rounds a float64 to a float32 whose last bit is set if the result is inexact.

    Rounding that again to a narrower float gives the same result as rounding the float64 directly.
    """
    nearest = convert("float32", x)
    bits, back = reinterpret("uint32", nearest), convert("float64", nearest)
    truncated = bits - convert("uint32", tir.abs(back) > tir.abs(x))
    return reinterpret("float32", Select(back != x, truncated | 1, bits))


def widen_bfloat16(bits: PrimExpr) -> PrimExpr:
    return reinterpret("float32", convert("uint32", bits) << 16)


def narrow_bfloat16(x: PrimExpr) -> PrimExpr:
    bits = reinterpret("uint32", x)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    nan = tir.max((bits >> 16) & 0x7FFF, 0x7F81) | ((bits >> 16) & 0x8000)
    return convert("uint16", Select.of(x != x, nan, rounded))


def widen_float16(bits: PrimExpr) -> PrimExpr:
    word = convert("uint32", bits)
    magnitude = word & 0x7FFF
    rebiased = (magnitude << 13) + (112 << 23)
    normal = Select.of(magnitude >= 0x7C00, rebiased + (112 << 23), rebiased)
    subnormal = reinterpret("uint32", convert("float32", magnitude) * 2.0**-24)
    sign = (word & 0x8000) << 16
    return reinterpret("float32", Select.of(magnitude < 0x400, subnormal, normal) | sign)


def narrow_float16(x: PrimExpr) -> PrimExpr:
    bits, size = reinterpret("uint32", x), tir.abs(x)
    magnitude = reinterpret("uint32", size)
    normal = (magnitude - (112 << 23) + 0xFFF + ((magnitude >> 13) & 1)) >> 13
    # Adding 0.5 rounds the value to a multiple of the least subnormal float16, and leaves its code
    # in the low bits.
    subnormal = reinterpret("uint32", size + 0.5) & 0x7FF
    finite = tir.min(Select.of(size < 2.0**-14, subnormal, normal), 0x7C00)
    nan = tir.max((magnitude >> 13) & 0x7FFF, 0x7C01)
    return convert("uint16", Select.of(x != x, nan, finite) | ((bits >> 16) & 0x8000))


HALF_CONVERSIONS = {
    "float16": (widen_float16, narrow_float16),
    "bfloat16": (widen_bfloat16, narrow_bfloat16),
}
