"""Converters of the operators that are defined on the bits of a float."""

from __future__ import annotations

from collections.abc import Sequence

from tensel.error import UnsupportedError
from tensel.frontend.building.formulas import is_negative
from tensel.frontend.building.node import dtype_of, scalar
from tensel.frontend.torch.site import Converter, Site
from tensel.ir import dtype as dtypes
from tensel.relax import Expr, const, op
from tensel.relax.op.math.arithmetic import Reinterpret

# A float64 has 52 bits of fraction, under 11 of exponent. Values in [0.5, 1) have this exponent.
_FRACTION_BITS, _EXPONENT_MASK, _EXPONENT_OF_HALF = 52, 0x7FF, 1022


def _frexp(site: Site, x: Expr) -> list[Expr]:
    """In float64, where subnormal numbers are first scaled into the normal range."""
    x = site.operand(x, "float64")
    is_tiny = op.less(op.abs(x), const(2.0**-1022, "float64"))
    bits = Reinterpret("int64").call(op.where(is_tiny, op.multiply(x, scalar(2.0**64, x)), x))
    shift, mask, half, scale, zero = (
        const(each, "int64") for each in (_FRACTION_BITS, _EXPONENT_MASK, _EXPONENT_OF_HALF, 64, 0)
    )
    excess = op.subtract(op.bitwise_and(op.right_shift(bits, shift), mask), half)
    mantissa = Reinterpret("float64").call(op.subtract(bits, op.left_shift(excess, shift)))
    exponent = op.subtract(excess, op.where(is_tiny, scale, zero))
    is_plain = op.logical_and(op.isfinite(x), op.not_equal(x, scalar(0, x)))
    return [op.where(is_plain, mantissa, x), op.where(is_plain, exponent, zero)]


def _next_after(site: Site, x: Expr, target: Expr) -> Expr:
    """Floats of one sign are ordered by magnitude as their bits are."""
    x, target = site.operand(x), site.operand(target)
    integer = f"int{8 * dtypes.to_numpy(site.dtype).itemsize}"
    one, is_zero = const(1, integer), op.equal(x, scalar(0, x))
    is_outward = op.logical_xor(op.greater(target, x), is_negative(x))
    bits = op.add(Reinterpret(integer).call(x), op.where(is_outward, one, const(-1, integer)))
    sign = op.bitwise_xor(*(Reinterpret(integer).call(each) for each in (target, op.abs(target))))
    moved = Reinterpret(site.dtype).call(op.where(is_zero, op.bitwise_or(sign, one), bits))
    is_nan = op.logical_or(op.isnan(x), op.isnan(target))
    return op.where(is_nan, op.add(x, target), op.where(op.equal(x, target), target, moved))


def _hash(site: Site, x: Expr, dims: Sequence[int], *, keepdim: bool, mode: int) -> Expr:
    """The exclusive or of the elements, as 64 bits. Each of its bits is the parity of a sum."""
    if mode:
        raise UnsupportedError(f"the hash of mode {mode}")
    is_float, shifts = dtypes.is_float(dtype_of(x)), op.arange(64)
    wide = site.operand(x, "float64" if is_float else "int64")
    words = Reinterpret("int64").call(wide) if is_float else wide
    sums = op.sum(op.right_shift(op.expand_dims(words, [-1]), shifts), site.axes(x, dims), keepdim)
    parities = op.bitwise_and(sums, const(1, "int64"))
    return Reinterpret("uint64").call(op.sum(op.left_shift(parities, shifts), [-1]))


CONVERTERS: dict[str, Converter] = {
    "frexp.Tensor": _frexp,
    "hash_tensor": _hash,
    "nextafter": _next_after,
}
