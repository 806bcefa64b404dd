"""Converters of the three transforms into which PyTorch decomposes `torch.fft` and `stft`."""

from __future__ import annotations

from collections.abc import Sequence

from tensel.frontend.building.inverse_fft import inverse_real_fft
from tensel.frontend.building.node import shape_of
from tensel.frontend.torch.complex_values import Complex, pairs_of
from tensel.frontend.torch.site import Converter, Operand, Site, Size
from tensel.relax import Expr, const, op
from tensel.relax.op.linalg.fourier import Fourier
from tensel.relax.op.terms import Term, ops
from tensel.relax.struct_info import as_dims
from tensel.tir.expr import PrimExpr
from tensel.tir.op import product


def _normalized(site: Site, x: Expr, sizes: Sequence[PrimExpr], mode: int, inverse: bool) -> Expr:
    """Scales a Fourier transform. Modes 0, 1 and 2 divide by 1, by sqrt(n) and by n.

    An inverse `Fourier` has already divided by n.
    """
    if not (power := inverse - mode / 2):
        return x
    factor = op.power(site.operand(product(sizes), "float64"), const(power, "float64"))
    return op.multiply(x, site.operand(factor))


def _transformed(site: Site, pairs: Expr, axes: Sequence[int], inverse: bool) -> Expr:
    for axis in axes:
        pairs = site.emit(pairs)
        pairs = Fourier(axis, inverse, False).call(pairs, shape_of(pairs)[axis])
    return site.emit(pairs)


def _real_to_complex(site: Site, x: Expr, dims: Sequence[Size], mode: int, onesided: bool) -> Expr:
    axes = _axes(site, x, dims)
    sizes = [shape_of(x)[axis] for axis in axes]
    pairs = Fourier(axes[-1], False, onesided).call(op.expand_dims(x, [-1]), sizes[-1])
    return _normalized(site, _transformed(site, pairs, axes[:-1], False), sizes, mode, False)


def _complex_to_complex(
    site: Site, z: Complex, dims: Sequence[Size], mode: int, forward: bool
) -> Expr:
    axes = _axes(site, z.real.expr, dims)
    pairs = _transformed(site, pairs_of(site, z), axes, not forward)
    return _normalized(site, pairs, [z.real.shape[axis] for axis in axes], mode, not forward)


def _complex_to_real(site: Site, z: Complex, dims: Sequence[Size], mode: int, length: Size) -> Expr:
    axes = _axes(site, z.real.expr, dims)
    pairs = _transformed(site, pairs_of(site, z), axes[:-1], True)
    signal = site.emit(
        op.squeeze(inverse_real_fft(site, pairs, axes[-1], *as_dims([length])), [-1])
    )
    return _normalized(site, signal, [shape_of(signal)[axis] for axis in axes], mode, True)


def _axes(site: Site, x: Expr, dims: Sequence[Size]) -> list[int]:
    return [site.axis(x, dim) for dim in site.fixed(dims, "axes")]


def _frequencies(onesided: bool) -> Converter:
    """The converter of `fftfreq`, or with `onesided` of `rfftfreq`."""

    def convert(site: Site, count: Size, spacing: Operand) -> Term:
        (size,) = as_dims([count])
        bins = ops.arange(0, size // 2 + 1 if onesided else size, 1, "float64")
        length = site.term(size, "float64")
        signed: Term = bins if onesided else ops.where(bins * 2 < length, bins, bins - length)
        return signed / (length * site.term(spacing, "float64"))

    return convert


ON_COMPLEX: dict[str, Converter] = {
    "_fft_c2c": _complex_to_complex,
    "_fft_c2r": _complex_to_real,
    "_fft_r2c": _real_to_complex,
}
CONVERTERS: dict[str, Converter] = {
    "fft_fftfreq": _frequencies(onesided=False),
    "fft_rfftfreq": _frequencies(onesided=True),
}
