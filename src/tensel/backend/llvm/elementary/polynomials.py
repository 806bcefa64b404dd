"""Polynomial approximations, whose coefficients are derived when a formula first needs them.

A function is given in decimal arithmetic, usually by its Taylor series, and is interpolated at
Chebyshev nodes. That is within a small factor of the minimax polynomial of the same degree.
"""

from __future__ import annotations

import decimal
import math
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from functools import cache
from itertools import count

from tensel import tir
from tensel.backend.llvm.elementary.floats import fma, format_of
from tensel.tir.expr import PrimExpr

RealFunction = Callable[[Decimal], Decimal]

# erf(6) differs from 1 in the 17th digit, and the difference is needed to 17 digits more.
_DIGITS = 60


def as_decimal(value: Fraction) -> Decimal:
    return Decimal(value.numerator) / value.denominator


def power_series(coefficient: Callable[[int], Fraction]) -> RealFunction:
    """The sum of `coefficient(k) * x**k` from k = 0. No coefficient may be 0."""
    known = cache(lambda k: as_decimal(coefficient(k)))

    def evaluate(x: Decimal) -> Decimal:
        total, power, k = known(0), x, 1
        while (following := total + known(k) * power) != total:
            total, power, k = following, power * x, k + 1
        return total

    return evaluate


def approximate(
    function: RealFunction, x: PrimExpr, low: float, high: float, roundoffs: float
) -> PrimExpr:
    """`function(x)` for `x` in [low, high], as a polynomial evaluated by Horner's rule.

    Before any rounding, its absolute error is about `roundoffs` unit roundoffs of the dtype.
    """
    *rest, leading = _fit(function, low, high, roundoffs * format_of(x).roundoff)
    total = tir.const(leading, x.dtype)
    for coefficient in reversed(rest):
        total = fma(total, x, coefficient)
    return total


@cache
def _fit(function: RealFunction, low: float, high: float, tolerance: float) -> tuple[float, ...]:
    """The coefficients of the first interpolant that is close enough, constant term first."""
    with decimal.localcontext(decimal.Context(_DIGITS, decimal.ROUND_HALF_EVEN)):
        # The error of a Chebyshev interpolant has extrema at the ends of the range.
        ends = {x: function(x) for x in (Decimal(low), Decimal(high))}
        for size in count(1):
            cosines = (math.cos(math.pi * (k + 0.5) / size) for k in range(size))
            nodes = [Decimal((high + low + (high - low) * each) / 2) for each in cosines]
            coefficients = _interpolate(function, nodes)
            if all(abs(_evaluate(coefficients, x) - y) < tolerance for x, y in ends.items()):
                break
    return tuple(map(float, coefficients))


def _evaluate(coefficients: list[Decimal], x: Decimal) -> Decimal:
    total = Decimal(0)
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def _interpolate(function: RealFunction, nodes: list[Decimal]) -> list[Decimal]:
    """Newton's interpolation: each node adds a multiple of a polynomial that is 0 at the others."""
    coefficients: list[Decimal] = []
    zero, basis = Decimal(0), [Decimal(1)]
    for node in nodes:
        weight = (function(node) - _evaluate(coefficients, node)) / _evaluate(basis, node)
        coefficients = [c + weight * b for c, b in zip([*coefficients, zero], basis, strict=True)]
        basis = [a - node * b for a, b in zip([zero, *basis], [*basis, zero], strict=True)]
    return coefficients
