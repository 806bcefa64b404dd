"""The logarithm and the functions built on it: the inverse hyperbolic functions and powers."""

from __future__ import annotations

import math
from fractions import Fraction

from tensel import tir
from tensel.backend.llvm.elementary.constants import LN2
from tensel.backend.llvm.elementary.double_word import (
    DoubleWord,
    fast_two_sum,
    two_product,
    two_sum,
)
from tensel.backend.llvm.elementary.exponential import exp
from tensel.backend.llvm.elementary.floats import (
    bits_of,
    fma,
    format_of,
    from_bits,
    odd_extension,
    rounded_product,
    scale,
    times_sign,
)
from tensel.backend.llvm.elementary.polynomials import approximate, power_series
from tensel.backend.llvm.formulas import convert
from tensel.tir.expr import PrimExpr, Select

# (2 atanh(s) - 2s) / s^3 and (2 atanh(s) - 2s - 2s^3 / 3) / s^5, as functions of s^2.
_FROM_CUBE = power_series(lambda k: Fraction(2, 2 * k + 3))
_FROM_FIFTH_POWER = power_series(lambda k: Fraction(2, 2 * k + 5))
_GREATEST_SQUARE = 0.0295  # Of s = (m - 1) / (m + 1), at m = sqrt(2).


def _decompose(x: PrimExpr) -> tuple[PrimExpr, PrimExpr]:
    """An integer n and a float m between sqrt(1/2) and sqrt(2) such that x = 2^n m."""
    form = format_of(x)
    is_subnormal = x < 2.0 ** (1 - form.bias)
    bits = bits_of(Select(is_subnormal, x * 2.0**form.fraction_bits, x))
    n = (bits - bits_of(tir.const(math.sqrt(0.5), x.dtype))) >> form.fraction_bits
    m = from_bits(bits - (n << form.fraction_bits))
    return Select(is_subnormal, n - form.fraction_bits, n), m


def _times_ln2(n: PrimExpr, dtype: str) -> DoubleWord:
    return DoubleWord.constant(LN2, dtype) * convert("int32", n).astype(dtype)


def _log(x: DoubleWord | PrimExpr, doublings: PrimExpr | int = 0) -> PrimExpr:
    """ln(2^doublings x) for a finite, positive `x`. It uses ln m = 2 atanh((m - 1) / (m + 1))."""
    if isinstance(x, DoubleWord):
        x = x.normalized()
        n, m = _decompose(x.high)
        low = scale(x.low, 0 - n)
        s = two_sum(m - 1, low) / (two_sum(m, 1) + low)
    else:
        n, m = _decompose(x)
        s = _atanh_argument(m)
    square = s.high * s.high
    series = approximate(_FROM_CUBE, square, 0, _GREATEST_SQUARE, 8)
    log_m = DoubleWord(s.high * 2, fma(s.high * square, series, s.low * 2))
    return (_times_ln2(n + doublings, m.dtype) + log_m).rounded()


def _atanh_argument(m: PrimExpr) -> DoubleWord:
    return DoubleWord(m - 1, tir.const(0, m.dtype)) / two_sum(m, 1)


def _precise_log(x: PrimExpr) -> DoubleWord:
    """Like `_log`, with some ten more bits, which a large exponent moves into a power's digits."""
    n, m = _decompose(x)
    s = _atanh_argument(m)
    square = s * s
    z = square.rounded()
    rest = rounded_product(z, approximate(_FROM_FIFTH_POWER, z, 0, _GREATEST_SQUARE, 0.25))
    tail = s * square * (DoubleWord.constant(Fraction(2, 3), x.dtype) + rest)
    return (_times_ln2(n, x.dtype) + (s.scaled(2) + tail)).normalized()


def _with_special_cases(x: PrimExpr, value: PrimExpr) -> PrimExpr:
    """`value` if `x` is finite and positive, and otherwise ln x."""
    special = Select.of(x == 0, -math.inf, Select.of(x < 0, math.nan, x))
    return Select((x > 0) & (x < math.inf), value, special)


def log(x: PrimExpr) -> PrimExpr:
    return _with_special_cases(x, _log(x))


def log1p(x: PrimExpr) -> PrimExpr:
    total = two_sum(x, 1)
    value = _with_special_cases(total.high, _log(total))
    return Select(tir.abs(x) < format_of(x).roundoff, x, value)


def _log_of_sum_with_root(x: PrimExpr, offset: int) -> PrimExpr:
    """ln(x + sqrt(x^2 + offset)) for x >= 0. That is ln 2x long before the square overflows."""
    is_large = x > 2.0**30
    total = (two_product(x, x) + offset).normalized().sqrt() + x
    argument = DoubleWord.select(is_large, DoubleWord(x, tir.const(0, x.dtype)), total)
    return Select(x < math.inf, _log(argument, convert(format_of(x).integer, is_large)), x)


def asinh(x: PrimExpr) -> PrimExpr:
    return odd_extension(_log_of_sum_with_root(tir.abs(x), 1), x)


def acosh(x: PrimExpr) -> PrimExpr:
    return Select.of(x < 1, math.nan, _log_of_sum_with_root(x, -1))


def atanh(x: PrimExpr) -> PrimExpr:
    """ln((1 + x) / (1 - x)) / 2."""
    size = tir.abs(x)
    value = _log(fast_two_sum(1, size) / fast_two_sum(1, -size)) * 0.5
    special = Select.of(size == 1, tir.const(math.inf, x.dtype), math.nan)
    return odd_extension(Select(size < 1, value, special), x)


def power(x: PrimExpr, y: PrimExpr) -> PrimExpr:
    """e^(y ln |x|), with the sign and the special cases of C's `pow`."""
    size = tir.abs(x)
    logarithm = _precise_log(size)
    exponent = DoubleWord(_with_special_cases(size, logarithm.high), logarithm.low) * y
    value = exp(exponent.high, exponent.low)
    is_integer, half = tir.floor(y) == y, y * 0.5
    value = Select(is_integer & (tir.floor(half) != half), times_sign(value, x), value)
    value = Select.of((x < 0) & (size < math.inf) & ~is_integer, math.nan, value)
    return Select.of((y == 0) | (x == 1) | ((size == 1) & (tir.abs(y) == math.inf)), 1.0, value)
