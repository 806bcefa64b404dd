"""Mathematical constants, to more digits than a float has."""

from __future__ import annotations

from fractions import Fraction

from tensel.ir import dtype as dtypes

# Reducing the greatest float64 modulo pi / 2 takes about 1,200 bits of pi.
_BITS = 1400


def _odd_series(n: int, sign: int) -> Fraction:
    """atan(1 / n) if `sign` is -1 and atanh(1 / n) if it is 1, by Taylor series in fixed point."""
    total, power, k = 0, 2**_BITS // n, 0
    while power:
        total += sign**k * (power // (2 * k + 1))
        power, k = power // n**2, k + 1
    return Fraction(total, 2**_BITS)


PI = 16 * _odd_series(5, -1) - 4 * _odd_series(239, -1)  # Machin's formula.
LN2 = 2 * _odd_series(3, 1)


def split(value: Fraction, dtype: str, count: int) -> list[float]:
    """`count` floats of `dtype`, each the rounding of what those before it leave of `value`."""
    parts = []
    for _ in range(count):
        parts.append(float(dtypes.to_numpy(dtypes.element(dtype)).type(float(value))))
        value -= Fraction(parts[-1])
    return parts
