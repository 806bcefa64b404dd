"""Correctly rounded arithmetic that NumPy lacks.

Results for the narrow formats are computed in float64 and rounded to odd: an inexact result gets a
last bit of one. Rounding that again, to any narrower format, is the same as rounding only once.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import ml_dtypes
import numpy as np

from tensel.testing.cuda.fault import Array

TO_INTEGER: dict[str, Callable[[Array], Array]] = {
    "rn": np.rint,
    "rz": np.trunc,
    "rm": np.floor,
    "rp": np.ceil,
}


def round_to(dtype: np.dtype[Any], values: Array, mode: str) -> Array:
    """Rounds floats to `dtype` in one of the modes of `TO_INTEGER`."""
    if values.dtype == dtype:
        return values
    if mode == "rn" and (dtype.itemsize >= 4 or values.dtype == np.float32):
        return values.astype(dtype)
    values, limits = values.astype(np.float64), ml_dtypes.finfo(dtype)
    last_place = np.maximum(np.frexp(values)[1] - 1, limits.minexp) - limits.nmant
    rounded = np.ldexp(TO_INTEGER[mode](np.ldexp(values, -last_place)), last_place)
    # Rounding towards zero never overflows.
    low = -float(limits.max) if mode in ("rz", "rp") else -np.inf
    high = float(limits.max) if mode in ("rz", "rm") else np.inf
    return np.where(np.isinf(values), values, rounded.clip(low, high)).astype(dtype)


def canonical(a: Array) -> Array:
    """Below float64, the hardware gives one NaN: every bit but the sign is set."""
    if a.itemsize < 8 and (nan := np.isnan(a)).any():
        bits = np.dtype(f"i{a.itemsize}")
        return np.where(nan, np.iinfo(bits).max, a.view(bits)).view(a.dtype)
    return a


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """Knuth's sum with its exact error."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def sum_to_odd(a: Array, b: Array) -> Array:
    total, error = _two_sum(a, b)
    move = (error != 0) & np.isfinite(total) & (total.view(np.int64) & 1 == 0)
    return np.where(move, np.nextafter(total, np.copysign(np.inf, error)), total)


def add(dtype: np.dtype[Any], a: Array, b: Array, mode: str) -> Array:
    """The sum of two float64 values, rounded once to a narrower `dtype`."""
    # Terms that cancel give -0 when rounding down.
    return round_to(dtype, -sum_to_odd(-a, -b) if mode == "rm" else sum_to_odd(a, b), mode)


def fma_float32(a: Array, b: Array, c: Array) -> Array:
    """Rounds to nearest. Matmuls spend most of their time here, so it has a fast path."""
    product = a.astype(np.float64) * b
    total = product + c
    result: Array = total.astype(np.float32)
    # Rounding twice is harmless unless the first lands midway between two float32 values, where
    # the low 28 bits are zero. So are those of NaN, which is unequal to itself.
    suspects = total.view(np.int64).astype(np.uint32) << 4 == 0
    if np.count_nonzero(suspects) and len(at := np.flatnonzero(suspects & (result != total))):
        terms = (each.take(at, mode="clip").astype(np.float64) for each in (product, c))
        result[at] = canonical(sum_to_odd(*terms).astype(np.float32))
    return result


def _halves(a: Array) -> tuple[Array, Array]:
    scaled = a * (2.0**27 + 1)
    high = scaled - (scaled - a)
    return high, a - high


def fma_float64(a: Array, b: Array, c: Array) -> Array:
    """Boldo and Melquiond's emulation, with fractions where its terms could leave the range."""
    a, b, c = np.broadcast_arrays(a, b, c)
    product, (a_high, a_low), (b_high, b_low) = a * b, _halves(a), _halves(b)
    error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    high, low = _two_sum(c, product)
    result: Array = high + sum_to_odd(low, error)
    trivial = ~np.isfinite(a) | ~np.isfinite(b) | (a == 0) | (b == 0)
    result = np.where(trivial, product + c, np.where(np.isfinite(c), result, c))
    extreme = np.abs(np.frexp(np.stack([a, b, c]))[1]).max(axis=0) > 400
    for i in np.flatnonzero(extreme & ~trivial & np.isfinite(c)):
        exact = Fraction(a[i]) * Fraction(b[i]) + Fraction(c[i])
        try:
            result[i] = float(exact)
        except OverflowError:
            result[i] = math.inf if exact > 0 else -math.inf
    return result


def from_integer(dtype: np.dtype[Any], values: Array, mode: str) -> Array:
    if values.itemsize < 8:
        return round_to(dtype, values.astype(np.float64), mode)
    high, low = (values >> 32).astype(np.float64) * 2.0**32, (values & 0xFFFFFFFF).astype(float)
    if dtype != np.float64:
        return round_to(dtype, sum_to_odd(high, low), mode)
    total, error = _two_sum(high, low)
    if mode == "rn":
        return total
    direction = -total if mode == "rz" else np.array(1.0 if mode == "rp" else -1.0)
    return np.where(error * direction > 0, np.nextafter(total, direction * np.inf), total)
