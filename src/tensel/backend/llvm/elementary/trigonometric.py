"""The sine, cosine and tangent. Each reduces |x| to n pi / 2 + r, with |r| about pi / 4 at most."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from itertools import pairwise

from tensel import tir
from tensel.backend.llvm.elementary.constants import PI, split
from tensel.backend.llvm.elementary.double_word import DoubleWord, two_product, two_sum
from tensel.backend.llvm.elementary.floats import (
    bits_of,
    fma,
    format_of,
    nearest_integer,
    odd_extension,
)
from tensel.backend.llvm.elementary.polynomials import approximate, power_series
from tensel.backend.llvm.formulas import convert
from tensel.ir import dtype as dtypes
from tensel.tir.expr import PrimExpr, Select

# (sin(r) - r) / r^3 and (cos(r) - 1 + r^2 / 2) / r^4, as functions of r^2.
_SIN_TAIL = power_series(lambda k: Fraction(-((-1) ** k), math.factorial(2 * k + 3)))
_COS_TAIL = power_series(lambda k: Fraction((-1) ** k, math.factorial(2 * k + 4)))
_GREATEST_SQUARE = 0.625  # A little over (pi / 4)^2, as n comes from a rounded 2 / pi.

# Up to here, three floats hold enough of pi / 2, even for an argument next to a multiple of it.
_CODY_WAITE_LIMIT = {"float32": 2.0**16, "float64": 2.0**40}

# Long integers are lists of 32-bit words, each held in a uint64 so that a product fits.
_WORD_MASK = 2**32 - 1


def _cody_waite(x: PrimExpr) -> tuple[PrimExpr, DoubleWord]:
    """n and r for a moderate `x`, by subtracting n pi / 2 in three parts."""
    first, second, third = split(-PI / 2, x.dtype, 3)
    multiple, n = nearest_integer(x, 2 / math.pi)
    r = two_product(multiple, second) + fma(multiple, first, x)  # The FMA is exact.
    return n, DoubleWord(r.high, fma(multiple, third, r.low)).normalized()


def _window(x: PrimExpr, count: int) -> list[PrimExpr]:
    """`count` words of 2 / pi, lowest first. The top two bits times an ulp of `x` weigh 2 and 1.

    The bits above these add only whole turns to the angle. `x` must be at least 1.
    """
    form = format_of(x)
    exponent = convert("uint32", (bits_of(x) >> form.fraction_bits) - form.bias)
    index_bits = (form.bias // 32).bit_length()
    length = 2**index_bits + count
    digits = int(2 / PI * 2 ** (32 * length - form.fraction_bits - 2))
    words = [
        tir.const((digits >> 32 * k) & _WORD_MASK, exponent.dtype) for k in reversed(range(length))
    ]
    # A barrel shifter drops `exponent // 32` leading words, so that no table is in memory.
    for step in (2**bit for bit in reversed(range(index_bits))):
        skips = (exponent & 32 * step) != 0
        words = [Select(skips, b, a) for a, b in zip(words, words[step:], strict=False)]
    shift = convert("uint64", 32 - (exponent & 31))
    pairs = pairwise(convert("uint64", word) for word in words)
    return [(((high << 32) | low) >> shift) & _WORD_MASK for high, low in pairs][::-1]


def _wrapping_product(a: list[PrimExpr], b: list[PrimExpr]) -> list[PrimExpr]:
    """The low `len(a)` words of the product of two long integers, lowest first."""
    zero = tir.const(0, a[0].dtype)
    words = [zero] * len(a)
    for offset, factor in enumerate(b):
        carry = zero
        for k in range(offset, len(a)):
            total = a[k - offset] * factor + words[k] + carry
            words[k], carry = total & _WORD_MASK, total >> 32
    return words


def _payne_hanek(x: PrimExpr) -> tuple[PrimExpr, DoubleWord]:
    """n and r for a large `x`, by multiplying its significand with 2 / pi in integers, modulo 4.

    Three times the width of a float is enough, with the leading bits that can cancel.
    """
    form, width = format_of(x), dtypes.bits(x.dtype) // 32
    leading_one = 2**form.fraction_bits
    significand = convert("uint64", (bits_of(x) & (leading_one - 1)) | leading_one)
    factor = [(significand >> 32 * k) & _WORD_MASK for k in range(width)]
    product = _wrapping_product(_window(x, 3 * width), factor)
    # The top word has two bits before the point. Four words hold all the digits that r needs.
    top, *rest = (convert("int64", word) for word in product[::-1][:4])
    n = (top + 2**29) >> 30
    first, second, *others = (
        convert("float64", word) * 2.0 ** (-30 - 32 * k)
        for k, word in enumerate([top - (n << 30), *rest])
    )
    fraction = two_sum(first, second)
    for other in others:
        fraction += other
    r = fraction * DoubleWord.constant(PI / 2, first.dtype)
    if form.dtype == "float32":
        high = r.high.astype(x.dtype)
        r = DoubleWord(high, (r.high - high).astype(x.dtype))
    return convert(form.integer, n), r


def is_large_angle(x: PrimExpr) -> PrimExpr:
    size = tir.abs(x)
    return (size > _CODY_WAITE_LIMIT[format_of(x).dtype]) & (size < math.inf)


def _periodic(x: PrimExpr, finish: Callable[[PrimExpr, DoubleWord], PrimExpr]) -> PrimExpr:
    """`finish(n, r)` for |x|. Only the last two bits of n count. If `x` is infinite, r is NaN.

    In a vector, the lanes with a large angle are left for the caller to compute one by one.
    """
    size = tir.abs(x)
    moderate = finish(*_cody_waite(size))
    if dtypes.lanes(x.dtype) > 1:
        return moderate
    return tir.if_then_else(is_large_angle(x), finish(*_payne_hanek(size)), moderate)


def _sine_and_cosine(r: DoubleWord) -> tuple[DoubleWord, DoubleWord]:
    square, minus_half = r.high * r.high, r.high * -0.5
    parabola = fma(minus_half, r.high, 1)
    parabola_error = fma(minus_half, r.high, 1 - parabola)
    sin_tail = approximate(_SIN_TAIL, square, 0, _GREATEST_SQUARE, 0.5)
    cos_tail = approximate(_COS_TAIL, square, 0, _GREATEST_SQUARE, 0.5)
    # `r.low` enters through the derivatives.
    return (
        DoubleWord(r.high, fma(r.high * square, sin_tail, r.low * parabola)),
        DoubleWord(parabola, fma(square * square, cos_tail, parabola_error - r.high * r.low)),
    )


def _sine(n: PrimExpr, r: DoubleWord) -> PrimExpr:
    sine, cosine = _sine_and_cosine(r)
    value = Select((n & 1) == 0, sine.rounded(), cosine.rounded())
    return Select((n & 2) == 0, value, -value)


def _tangent(n: PrimExpr, r: DoubleWord) -> PrimExpr:
    sine, cosine = (each.normalized() for each in _sine_and_cosine(r))
    is_even = (n & 1) == 0
    numerator = DoubleWord.select(is_even, sine, cosine.scaled(-1))
    return (numerator / DoubleWord.select(is_even, cosine, sine)).rounded()


def sin(x: PrimExpr) -> PrimExpr:
    return odd_extension(_periodic(x, _sine), x)


def cos(x: PrimExpr) -> PrimExpr:
    return _periodic(x, lambda n, r: _sine(n + 1, r))


def tan(x: PrimExpr) -> PrimExpr:
    return odd_extension(_periodic(x, _tangent), x)
