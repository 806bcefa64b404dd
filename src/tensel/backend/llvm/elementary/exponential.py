"""The exponential function and those built on it: the hyperbolic functions and erf."""

from __future__ import annotations

import math
from decimal import Decimal
from fractions import Fraction

from tensel import tir
from tensel.backend.llvm.elementary.constants import LN2, PI, split
from tensel.backend.llvm.elementary.double_word import DoubleWord, fast_two_sum
from tensel.backend.llvm.elementary.floats import (
    fma,
    format_of,
    nearest_integer,
    odd_extension,
    power_of_two,
    scale,
    times_sign,
)
from tensel.backend.llvm.elementary.polynomials import approximate, as_decimal, power_series
from tensel.tir.expr import PrimExpr, Select

# (e^r - 1 - r) / r^2
_EXP_TAIL = power_series(lambda k: Fraction(1, math.factorial(k + 2)))
# erf(x) e^z sqrt(pi) / 2x, where z = x^2. Its terms are positive, so nothing cancels.
_ERF_SERIES = power_series(lambda k: Fraction(2**k, math.prod(range(1, 2 * k + 2, 2))))

# From here on, 2^-n is negligible beside 1 in both dtypes.
_NEGLIGIBLE_EXPONENT = 60


def _limit(x: PrimExpr) -> float:
    """A bound past which e^x / 2 overflows and e^-x rounds to 0."""
    form = format_of(x)
    return (form.bias + form.fraction_bits + 2) * math.log(2)


def _reduce(x: PrimExpr, correction: PrimExpr | float = 0.0) -> tuple[PrimExpr, DoubleWord]:
    """An integer n and a number m such that e^(x + correction) = 2^n (1 + m).

    It takes 1 + m = e^r, with r = x + correction - n ln 2 and |r| <= ln 2 / 2.
    """
    ln2_high, ln2_low = split(LN2, x.dtype, 2)
    multiple, n = nearest_integer(x, 1 / math.log(2))
    high, low = fma(multiple, -ln2_high, x), fma(multiple, -ln2_low, correction)  # `high` is exact.
    r = high + low
    return n, DoubleWord(high, fma(r * r, approximate(_EXP_TAIL, r, -0.35, 0.35, 0.25), low))


def _one_plus(m: DoubleWord) -> DoubleWord:
    total = fast_two_sum(1, m.high)
    return DoubleWord(total.high, total.low + m.low)


def _inverse_power_of_two(n: PrimExpr) -> PrimExpr:
    """2^-n, or another negligible number if that is one."""
    return power_of_two(0 - tir.min(n, _NEGLIGIBLE_EXPONENT))


def exp(x: PrimExpr, correction: PrimExpr | float = 0.0) -> PrimExpr:
    """e^(x + correction). The correction is about an ulp of `x`, and ignored if `x` is huge."""
    limit = _limit(x)
    if isinstance(correction, PrimExpr):
        correction = Select.of(tir.abs(x) < limit, correction, 0.0)
    n, m = _reduce(tir.min(tir.max(x, -limit), limit), correction)
    return scale(_one_plus(m).rounded(), n)


def expm1(x: PrimExpr) -> PrimExpr:
    """e^x - 1 = 2^n (1 + m - 2^-n)."""
    n, m = _reduce(tir.min(tir.max(x, -_NEGLIGIBLE_EXPONENT * math.log(2)), _limit(x)))
    difference = _one_plus(m) + -_inverse_power_of_two(n)
    return Select(x == 0, x, scale(difference.rounded(), n))


def _exponentials(x: PrimExpr) -> tuple[PrimExpr, DoubleWord, DoubleWord]:
    """An integer n, and e^|x| and e^-|x|, both divided by 2^n."""
    n, m = _reduce(tir.min(tir.abs(x), _limit(x)))
    rising = _one_plus(m).normalized()
    falling = DoubleWord.constant(Fraction(1), x.dtype) / rising
    return n, rising, falling.scaled(_inverse_power_of_two(n + n))


def sinh(x: PrimExpr) -> PrimExpr:
    n, rising, falling = _exponentials(x)
    return odd_extension(scale((rising - falling).rounded(), n - 1), x)


def cosh(x: PrimExpr) -> PrimExpr:
    n, rising, falling = _exponentials(x)
    return scale((rising + falling).rounded(), n - 1)


def tanh(x: PrimExpr) -> PrimExpr:
    """(e^2x - 1) / (e^2x + 1), with both terms divided by 2^n."""
    n, m = _reduce(tir.min(tir.abs(x) * 2, _limit(x)))
    rising, one = _one_plus(m), _inverse_power_of_two(n)
    return odd_extension(((rising + -one) / (rising + one).normalized()).rounded(), x)


def _erf_ratio(z: Decimal) -> Decimal:
    """erf(x) / x, where z = x^2."""
    return _ERF_SERIES(z) * (-z).exp() * 2 / as_decimal(PI).sqrt()


def _erf_tail(z: Decimal) -> Decimal:
    return _erf_ratio(z) - 1


def _scaled_erfc(t: Decimal) -> Decimal:
    """erfc(x) e^(x^2), where t = (x - 2) / (x + 2). It needs a lower degree in t than in x."""
    x = 2 * (1 + t) / (1 - t)
    return (1 - x * _erf_ratio(x * x)) * (x * x).exp()


def erf(x: PrimExpr) -> PrimExpr:
    """A polynomial below 1, and 1 - erfc(x) from there to 6, where it has rounded to 1."""
    size = tir.min(tir.abs(x), 6.0)
    square = size * size
    near = fma(size, approximate(_erf_tail, square, 0, 1, 0.25), size)
    scaled_erfc = approximate(_scaled_erfc, (size - 2) / (size + 2), -1 / 3, 1 / 2, 0.5)
    return times_sign(Select(size < 1, near, 1 - scaled_erfc * exp(-square)), x)
