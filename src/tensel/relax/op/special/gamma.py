"""The gamma function's logarithm and derivatives, Hurwitz's zeta, and the incomplete gammas."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from tensel.relax.op.special.error_functions import erfcx
from tensel.relax.op.special.notation import NUMPY, polynomial

# From this argument on, the asymptotic series with so many Bernoulli numbers are exact in float64.
_ASYMPTOTIC, _BERNOULLI_TERMS = 9, 10
# The series of `lgamma` around 2 gains a factor of 4 with each term, within a distance of 1/2.
_TAYLOR_TERMS = 26
# From this `a` on, the incomplete gammas use Temme's expansion. Their loops take about
# 10 * sqrt(a) steps, so the limit on the steps only ensures an end.
_LARGE_SHAPE, _MOST_STEPS = 1e5, 10_000
_EPSILON = 2.0**-52


@cache
def _bernoulli() -> dict[int, float]:
    """B(2), B(4) and so on, by their index. The sum of C(n + 1, k) * B(k) up to k = n is zero."""
    numbers = [Fraction(1)]
    for n in range(1, 2 * _BERNOULLI_TERMS + 1):
        numbers.append(
            Fraction(-1, n + 1) * sum(math.comb(n + 1, k) * numbers[k] for k in range(n))
        )
    return {n: float(numbers[n]) for n in range(2, len(numbers), 2)}


@cache
def _series_at_two() -> list[float]:
    """Of `lgamma(2 + t)`. The k-th derivative of `lgamma` is a multiple of `zeta(k, x)`."""
    k = np.arange(2.0, _TAYLOR_TERMS + 1)
    return [0, 1 - np.euler_gamma, *((-1) ** k * _zeta_of_positive(NUMPY, k, 2.0) / k).tolist()]


def _is_pole(xp: Any, x: Any) -> Any:
    return (x <= 0) & (x == xp.floor(x))


def _lgamma_of_positive(xp: Any, x: Any) -> Any:
    """Stirling's series, or the series around 2, which keeps the zeros at 1 and 2 exact."""
    whole = xp.rint(x)
    t, product = x - whole, xp.where(whole == 0, x * (1 + x), xp.where(whole == 1, x, 1))
    for j in range(2, _ASYMPTOTIC):
        product = product * xp.where(whole > j, t + j, 1)
    is_large = x >= _ASYMPTOTIC
    logarithm = xp.log(xp.where(is_large, x, product))
    near = polynomial(t, _series_at_two()) + xp.where(whole < 2, -logarithm, logarithm)
    inverse, terms = 1 / x, [b / (n * (n - 1)) for n, b in _bernoulli().items()]
    correction = polynomial(inverse * inverse, terms) * inverse + (math.log(math.tau) - 1) / 2
    return xp.where(is_large, (x - 0.5) * (logarithm - 1) + correction, near)


def lgamma(xp: Any, x: Any) -> Any:
    """`log(abs(gamma(x)))`. A negative x is reflected."""
    size = xp.abs(x)
    positive, sine = _lgamma_of_positive(xp, size), xp.sin(math.pi * xp.abs(x - xp.rint(x)))
    reflected = -xp.log(sine / math.pi) - xp.log(size) - positive
    return xp.where(
        _is_pole(xp, x) | (x == math.inf), math.inf, xp.where(x < 0, reflected, positive)
    )


def digamma(xp: Any, x: Any) -> Any:
    """As in PyTorch, a zero gives an infinity, and the other poles give NaN."""
    z = xp.where(x < 0, 1 - x, x)
    inverse, terms = 1 / (z + _ASYMPTOTIC), [0, *(b / n for n, b in _bernoulli().items())]
    value = xp.log(z + _ASYMPTOTIC) - inverse / 2 - polynomial(inverse * inverse, terms)
    for j in range(_ASYMPTOTIC - 1, 0, -1):
        value = value - 1 / (z + j)
    value = value - 1 / z
    reflected = value - math.pi / xp.tan(math.pi * (x - xp.rint(x)))
    return xp.where(x < 0, xp.where(_is_pole(xp, x), math.nan, reflected), value)


def trigamma(xp: Any, x: Any) -> Any:
    z = xp.where(x < 0, 1 - x, x)
    inverse = 1 / (z + _ASYMPTOTIC)
    value = (polynomial(inverse * inverse, [1, *_bernoulli().values()]) + inverse / 2) * inverse
    for j in reversed(range(_ASYMPTOTIC)):
        shifted = z + j
        value = value + 1 / (shifted * shifted)
    pole = math.pi / xp.sin(math.pi * (x - xp.rint(x)))
    return xp.where(x < 0, pole * pole - value, value)


def _zeta_of_positive(xp: Any, s: Any, q: Any) -> Any:
    """The first terms of the sum, and the Euler-Maclaurin formula for the rest."""
    _, head = xp.iterate(
        lambda j, _: j < _ASYMPTOTIC, lambda j, total: (j + 1, total + xp.power(q + j, -s)), 0, 0
    )
    start = q + _ASYMPTOTIC
    tail, term = 1 / (s - 1) + 0.5 / start, s / (start * start)
    for n, b in _bernoulli().items():
        tail = tail + term * (b / math.factorial(n))
        term = term * ((s + (n - 1)) / start) * ((s + n) / start)
    power = xp.power(start, 1 - s)
    return head + xp.where(power == 0, 0, power * tail)


def zeta(xp: Any, s: Any, q: Any) -> Any:
    """The sum of `(q + j)**-s` over all j from 0. As in PyTorch, an infinite q gives NaN.

    For a negative q with the fraction f, the negative terms are a difference of two such sums:
    `zeta(s, q) = zeta(s, f) + (-1)**s * (zeta(s, 1 - f) - zeta(s, 1 - q))`.
    """
    fraction, sign = q - xp.floor(q), 1 - 2 * (s - 2 * xp.floor(s / 2))

    def add_sum(k: Any, total: Any) -> tuple[Any, Any]:
        start = xp.where(
            k == 0, xp.where(q < 0, fraction, q), xp.where(k == 1, 1 - fraction, 1 - q)
        )
        factor = xp.where(k == 0, 1, xp.where(k == 1, sign, -sign))
        return k + 1, total + factor * _zeta_of_positive(xp, s, start)

    _, value = xp.iterate(lambda k, _: k < xp.where(q < 0, 3, 1), add_sum, 0, 0)
    value = xp.where(((q < 0) & (s != xp.floor(s))) | (q == math.inf), math.nan, value)
    value = xp.where(s < 1, math.nan, xp.where(_is_pole(xp, q), math.inf, value))
    return xp.where(s == 1, math.inf, value)


def _lower_series(xp: Any, a: Any, x: Any, is_wanted: Any) -> Any:
    """The sum of `x**n / (a * (a + 1) * ... * (a + n))`."""

    def step(n: Any, term: Any, total: Any) -> tuple[Any, ...]:
        term = term * x / (a + n)
        return n + 1, term, total + term

    def goes_on(n: Any, term: Any, total: Any) -> Any:
        return is_wanted & (term > total * _EPSILON) & (n < _MOST_STEPS)

    return xp.iterate(goes_on, step, 1, 1, 1)[2] / a


def _upper_fraction(xp: Any, a: Any, x: Any, is_wanted: Any) -> Any:
    """Legendre's continued fraction, as the sum of the differences of its convergents."""

    def step(n: Any, ratio: Any, change: Any, total: Any) -> tuple[Any, ...]:
        numerator = n * (a - n)
        following = 1 / (x - a + 2 * n + 1 + numerator * ratio)
        change = -change * (numerator * ratio * following)
        return n + 1, following, change, total + change

    def goes_on(n: Any, ratio: Any, change: Any, total: Any) -> Any:
        return is_wanted & (xp.abs(change) > total * _EPSILON) & (n < _MOST_STEPS)

    first = 1 / (x - a + 1)
    return xp.iterate(goes_on, step, 1, first, first, first)[3]


def _upper_of_small_shape(xp: Any, a: Any, x: Any) -> Any:
    """Q for an `a` below 1/2 and an x below 3/2, where 1 - P would cancel."""
    exponent = a * xp.log(x) - polynomial(a, _series_at_two()) + xp.log1p(a)

    def step(n: Any, power: Any, total: Any) -> tuple[Any, ...]:
        power = -power * x / n
        return n + 1, power, total + power / (a + n)

    is_wanted = (a < 0.5) & (x < 1.5)
    total = xp.iterate(lambda n, *_: is_wanted & (n < _TAYLOR_TERMS), step, 1, 1, 0)[2]
    return -xp.expm1(exponent) - xp.exp(exponent) * a * total


def _lesser_of_large_shape(xp: Any, a: Any, x: Any) -> Any:
    """P below x = a and Q above, by two terms of Temme's uniform expansion."""
    excess = xp.minimum((x - a) / a, 1)  # Farther out, the result underflows in any case.
    half_square, sign = xp.maximum(excess - xp.log1p(excess), 0), xp.where(x < a, -1, 1)
    eta = xp.sqrt(2 * xp.minimum(half_square, 1)) * sign
    first = polynomial(eta, [-1 / 3, 1 / 12, -2 / 135, 1 / 864, 1 / 2835, -139 / 777600])
    rest = (first + polynomial(eta, [-1 / 540, -1 / 288]) / a) / xp.sqrt(math.tau * a)
    return xp.exp(-a * half_square) * (erfcx(xp, xp.sqrt(a * half_square)) / 2 + rest * sign)


def _incomplete(xp: Any, a: Any, x: Any, is_upper: bool) -> Any:
    is_moderate = a < _LARGE_SHAPE
    is_below = x < xp.where(is_moderate, a + 1, a)
    series = _lower_series(xp, a, x, is_moderate & is_below)
    fraction = _upper_fraction(xp, a, x, is_moderate & ~is_below)
    factor = xp.exp(a * xp.log(x) - x - _lgamma_of_positive(xp, a))
    moderate = factor * xp.where(is_below, series, fraction)
    # This is P below, and Q above.
    part = xp.where(is_moderate, moderate, _lesser_of_large_shape(xp, a, x))
    value = xp.where(is_below, 1 - part, part) if is_upper else xp.where(is_below, part, 1 - part)
    if is_upper:
        value = xp.where((a < 0.5) & (x < 1.5), _upper_of_small_shape(xp, a, x), value)
    is_none = (x == 0) | (a == math.inf)
    is_all = (a == 0) | (x == math.inf)
    value = xp.where(is_none, int(is_upper), xp.where(is_all, int(not is_upper), value))
    is_undefined = (a < 0) | (x < 0) | ((a == 0) & ~(x > 0)) | ((a == x) & is_none)
    return xp.where(is_undefined, math.nan, value)


def igamma(xp: Any, a: Any, x: Any) -> Any:
    """P(a, x), the regularised lower incomplete gamma function."""
    return _incomplete(xp, a, x, is_upper=False)


def igammac(xp: Any, a: Any, x: Any) -> Any:
    """Q(a, x), which is 1 - P(a, x)."""
    return _incomplete(xp, a, x, is_upper=True)
