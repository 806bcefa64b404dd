"""The inverse trigonometric functions."""

from __future__ import annotations

import math
from decimal import Decimal
from fractions import Fraction

from tensel import tir
from tensel.backend.llvm.elementary.constants import PI
from tensel.backend.llvm.elementary.double_word import DoubleWord
from tensel.backend.llvm.elementary.floats import rounded_product, times_sign
from tensel.backend.llvm.elementary.polynomials import approximate, power_series
from tensel.tir.expr import PrimExpr, Select

# (asin(s) - s) / s^3, as a function of s^2.
_ASIN_TAIL = power_series(
    lambda k: Fraction(math.comb(2 * k + 2, k + 1), 4 ** (k + 1) * (2 * k + 3))
)


def _atan_tail(z: Decimal) -> Decimal:
    """(atan(t) - t) / t^3, where z = t^2 <= 1.

    Taylor's series is too slow near 1, so this uses atan(t) = asin(t / sqrt(1 + z)).
    """
    square = z / (1 + z)
    return ((1 + square * _ASIN_TAIL(square)) / (1 + z).sqrt() - 1) / z if z else Decimal(-1) / 3


def _subtracted_from(constant: Fraction, angle: DoubleWord) -> PrimExpr:
    return (DoubleWord.constant(constant, angle.high.dtype) - angle).rounded()


def _reduced_asin(size: PrimExpr) -> tuple[PrimExpr, DoubleWord]:
    """Whether `size` is at most 1/2, and asin(size) if so. If not, asin(sqrt((1 - size) / 2)).

    The latter is half of acos(size).
    """
    is_small = size <= 0.5
    square = Select(is_small, size * size, 0.5 - size * 0.5)
    s = Select(is_small, size, tir.sqrt(square))
    tail = rounded_product(s * square, approximate(_ASIN_TAIL, square, 0, 0.25, 0.5))
    return is_small, DoubleWord(s, tail)


def asin(x: PrimExpr) -> PrimExpr:
    is_small, angle = _reduced_asin(tir.abs(x))
    value = Select(is_small, angle.rounded(), _subtracted_from(PI / 2, angle.scaled(2)))
    return times_sign(value, x)


def acos(x: PrimExpr) -> PrimExpr:
    is_small, angle = _reduced_asin(tir.abs(x))
    middle = _subtracted_from(PI / 2, angle.scaled(times_sign(tir.const(1, x.dtype), x)))
    outer = Select(x > 0, angle.rounded() * 2, _subtracted_from(PI, angle.scaled(2)))
    return Select(is_small, middle, outer)


def atan(x: PrimExpr) -> PrimExpr:
    """A polynomial up to 1, and pi / 2 - atan(1 / x) above."""
    size = tir.abs(x)
    is_large = size > 1
    t = Select(is_large, 1 / size, size)
    square = t * t
    tail = rounded_product(t * square, approximate(_atan_tail, square, 0, 1, 0.25))
    angle = DoubleWord(t, tail)
    return times_sign(Select(is_large, _subtracted_from(PI / 2, angle), angle.rounded()), x)
