"""Conversions to and from the narrow dtypes (such as float8 and int4), each element in one byte.

They are written as expressions, give the same bits as ml_dtypes, and work on vectors of any width.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tensel import tir
from tensel.backend.llvm.formulas import convert, reinterpret
from tensel.ir import dtype as dtypes
from tensel.tir.expr import PrimExpr, Select

_INFINITY, _NAN = 0x7F800000, 0x7FC00000


class _Format(NamedTuple):
    """The bit layout of a narrow float. A code is the exponent and fraction, without the sign."""

    sign: int
    fraction_bits: int
    least_exponent: int
    greatest_code: int
    has_infinity: bool
    has_nan: bool
    # If false, the code of negative zero is the only NaN.
    has_negative_zero: bool

    @property
    def bias_difference(self) -> int:
        """float32's exponent bias minus this format's, shifted to float32's exponent field."""
        return (126 + self.least_exponent) << 23


def _format(dtype: str) -> _Format:
    info, sign = dtypes.float_info(dtype), 1 << (dtypes.bits(dtype) - 1)
    values = np.arange(2 * sign, dtype=np.uint8).view(info.dtype).astype(np.float32)
    greatest = int(np.isfinite(values[:sign]).sum()) - 1
    specials = np.isinf(values).any(), np.isnan(values).any(), values[sign] == 0
    return _Format(sign, info.nmant, info.minexp, greatest, *map(bool, specials))


def decode(dtype: str, byte: PrimExpr) -> PrimExpr:
    """The value of an element, in `dtypes.widened(dtype)`."""
    if dtypes.is_integer(wide := dtypes.widened(dtype)):
        unused_bits = 8 - dtypes.bits(dtype)
        return convert(wide, byte << unused_bits) >> unused_bits
    word = convert("int32", byte)
    if dtype == "float8_e8m0fnu":
        return reinterpret("float32", Select.of(word == 0xFF, _NAN, tir.max(word << 23, 1 << 22)))
    layout = _format(dtype)
    code, fraction = word & (layout.sign - 1), layout.fraction_bits
    subnormal = convert("float32", code) * 2.0 ** (layout.least_exponent - fraction)
    normal = (code << (23 - fraction)) + layout.bias_difference
    bits = Select.of(code < 1 << fraction, reinterpret("int32", subnormal), normal)
    if layout.has_nan:
        is_nan = code > layout.greatest_code if layout.has_negative_zero else word == layout.sign
        bits = Select.of(is_nan, _NAN, bits)
    if layout.has_infinity:
        bits = Select.of(code == layout.greatest_code + 1, _INFINITY, bits)
    return reinterpret("float32", Select.of(word >= layout.sign, bits | -(2**31), bits))


def encode(dtype: str, x: PrimExpr) -> PrimExpr:
    """The byte for `x`, which is a float32, or may be an integer if `dtype` is an integer type."""
    if dtypes.is_integer(dtypes.widened(dtype)):
        return _encode_integer(dtype, x)
    bits = reinterpret("int32", x)
    if dtype == "float8_e8m0fnu":  # Ties go up, and the least code is a subnormal float32.
        code = Select.of(bits < 3 << 21, 0, (bits + (1 << 22)) >> 23)
        return convert("uint8", Select.of((x > 0) & (x < math.inf), code, 0xFF))
    layout = _format(dtype)
    size = tir.abs(x)
    magnitude = tir.min(reinterpret("int32", size), _INFINITY)
    dropped_bits = 23 - layout.fraction_bits
    # Round to nearest, with ties to even.
    below_half = (1 << (dropped_bits - 1)) - 1
    is_odd = (magnitude >> dropped_bits) & 1
    normal = (magnitude - layout.bias_difference + below_half + is_odd) >> dropped_bits
    # Adding this power of two rounds the value to a multiple of the least subnormal, and leaves its
    # code in the low bits.
    subnormal = reinterpret("int32", size + 2.0 ** (layout.least_exponent + dropped_bits)) & 0xFF
    code = Select.of(size < 2.0**layout.least_exponent, subnormal, normal)
    code = tir.min(code, layout.greatest_code + layout.has_nan)
    is_negative = bits < 0
    if layout.has_infinity:
        code = Select.of(x != x, code | (1 << (layout.fraction_bits - 1)), code)
    elif not layout.has_nan:  # NaN becomes the zero of the other sign.
        code, is_negative = Select.of(x != x, 0, code), is_negative ^ (x != x)
    if not layout.has_negative_zero:
        is_negative &= code != 0
    return convert("uint8", Select.of(is_negative, code | layout.sign, code))


def _encode_integer(dtype: str, x: PrimExpr) -> PrimExpr:
    """An integer wraps. A float is truncated, and becomes 0 if it is then out of range."""
    if dtypes.is_float(x.dtype):
        low, high = dtypes.integer_range(dtype)
        x = convert("int32", Select.of((x > low - 1) & (x < high + 1), x, 0.0))
    return convert("uint8", x) & ((1 << dtypes.bits(dtype)) - 1)
