"""The binary formats of float32 and float64, and operations on a float's sign and exponent."""

from __future__ import annotations

from typing import NamedTuple

from tensel import tir
from tensel.backend.llvm.formulas import reinterpret
from tensel.ir import dtype as dtypes
from tensel.tir.expr import PrimExpr, Select


class Format(NamedTuple):
    dtype: str
    integer: str  # The signed integer dtype of the same width.
    fraction_bits: int
    bias: int

    @property
    def roundoff(self) -> float:
        """The greatest relative error of one rounding."""
        return 2.0 ** -(self.fraction_bits + 1)

    @property
    def tiny(self) -> float:
        """A bound below which the square of a number is negligible beside 1."""
        return 2.0 ** -(self.fraction_bits // 2 + 1)


_FORMATS = {
    "float32": Format("float32", "int32", 23, 127),
    "float64": Format("float64", "int64", 52, 1023),
}


def format_of(x: PrimExpr) -> Format:
    return _FORMATS[dtypes.element(x.dtype)]


def bits_of(x: PrimExpr) -> PrimExpr:
    """The bits of a float, as a signed integer."""
    return reinterpret(format_of(x).integer, x)


def from_bits(bits: PrimExpr) -> PrimExpr:
    return reinterpret(f"float{dtypes.bits(bits.dtype)}", bits)


def fma(a: PrimExpr, b: PrimExpr | float, c: PrimExpr | float) -> PrimExpr:
    """`a * b + c` with one rounding, even if `c` is a product too."""
    return c + a * b  # Of two products, `Arithmetic` fuses the one on the right.


def opaque(x: PrimExpr) -> PrimExpr:
    """`x`, wrapped at no cost so that it is neither fused into an FMA nor folded as a constant."""
    return tir.reinterpret(x.dtype, x)


def rounded_product(a: PrimExpr, b: PrimExpr | float) -> PrimExpr:
    """`a * b`, rounded even if a sum uses it."""
    return opaque(a * b)


def times_sign(value: PrimExpr, x: PrimExpr) -> PrimExpr:
    """`value`, negated if the sign bit of `x` is set."""
    return from_bits(bits_of(value) ^ bits_of(x) ^ bits_of(tir.abs(x)))


def odd_extension(value: PrimExpr, x: PrimExpr) -> PrimExpr:
    """f(x) from `value` = f(|x|), for an odd function whose slope at 0 is 1."""
    return Select(tir.abs(x) < format_of(x).tiny, x, times_sign(value, x))


def nearest_integer(x: PrimExpr, factor: float) -> tuple[PrimExpr, PrimExpr]:
    """The integer nearest to `x * factor`, as a float and as an integer. It must be small."""
    # Adding this leaves no bits for a fraction, so the last bits of the sum hold the integer.
    rounder = tir.const(1.5 * 2 ** format_of(x).fraction_bits, x.dtype)
    total = fma(x, factor, rounder)
    return total - rounder, bits_of(total) - bits_of(rounder)


def power_of_two(n: PrimExpr) -> PrimExpr:
    """2^n, in the float dtype as wide as the integer `n`. It must be a normal number."""
    form = _FORMATS[f"float{dtypes.bits(n.dtype)}"]
    return from_bits((n + form.bias) << form.fraction_bits)


def scale(x: PrimExpr, n: PrimExpr) -> PrimExpr:
    """x 2^n. The power may be out of range when the result is not, so it comes in two halves."""
    half = n >> 1
    return rounded_product(x * power_of_two(half), power_of_two(n - half))
