"""Operators on batches of sequences and on signals: masks, reversal, windows and spectra."""

from __future__ import annotations

import math
from typing import Any

from tensel import relax
from tensel.error import ModelError
from tensel.relax import op as R
from tensel.relax.op.definition import in_domain
from tensel.relax.op.linalg.fourier import Fourier
from tensel.relax.op.shape_rules import (
    among,
    need_at_least,
    need_least_rank,
    need_rank,
    normalize_axis,
)
from tensel.relay.expr import Call, Expr
from tensel.relay.op.create import ones
from tensel.relay.op.elementwise import as_dtype
from tensel.relay.op.positions import along, as_scalar, positions_along
from tensel.relay.op.record import Attrs, Ints
from tensel.relay.op.table import CallSite, dtype_of, operator, rank_of, register


def _lengths_along(site: CallSite, lengths: relax.Expr, data: relax.Expr, axis: int) -> relax.Expr:
    """A length for each position along `axis`, in a shape that broadcasts against `data`."""
    in_domain("numbers", dtype_of(lengths))
    batch = site.dims(data)[axis]
    site.same_shape([batch], site.dims(lengths), "the batch and its lengths")
    return along(site, as_dtype(lengths, "int64"), batch, axis, rank_of(data))


@operator("sequence_mask", "SequenceMaskAttrs")
def sequence_mask(
    site: CallSite, data: relax.Expr, valid_length: relax.Expr, mask_value: float = 0, axis: int = 0
) -> Any:
    """Replaces the steps past each sequence's length. Of the first two axes, `axis` is time."""
    need_least_rank("the data", site.dims(data), 2)
    lengths = _lengths_along(site, valid_length, data, 1 - among("the axis", axis, (0, 1)))
    is_valid = R.less(positions_along(site, site.dims(data), axis), lengths)
    return R.where(is_valid, data, relax.const(mask_value, dtype_of(data)))


@operator("reverse_sequence", "ReverseSequenceAttrs")
def reverse_sequence(
    site: CallSite,
    data: relax.Expr,
    seq_lengths: relax.Expr,
    seq_axis: int = 1,
    batch_axis: int = 0,
) -> Any:
    """Reverses the first `seq_lengths[i]` steps of sequence `i`."""
    dims = site.dims(data)
    seq_axis, batch_axis = (normalize_axis(axis, len(dims)) for axis in (seq_axis, batch_axis))
    lengths = R.minimum(
        _lengths_along(site, seq_lengths, data, batch_axis), as_scalar(dims[seq_axis])
    )
    steps = positions_along(site, dims, seq_axis)
    mirrored = R.subtract(R.subtract(lengths, as_scalar(1)), steps)
    sources = R.where(R.less(steps, lengths), mirrored, steps)
    return R.gather_elements(data, R.broadcast_to(sources, site.shape(dims)), seq_axis)


def _frames(site: CallSite, x: relax.Expr, axis: int, size: int, stride: int) -> relax.Expr:
    """Replaces an axis by two: one for the windows along it, and one for the steps in each."""
    need_at_least("a window's size", size, 1)
    need_at_least("a stride", stride, 1)
    length = site.dims(x)[axis]
    site.require(length >= size, f"a window of {size} does not fit a dimension of {{}}", length)
    (count,) = site.simplify([(length - size) // stride + 1])
    starts = R.expand_dims(R.multiply(R.arange(count), as_scalar(stride)), 1)
    return site.emit(R.take(x, R.add(starts, R.arange(size)), axis, "clip"))


@operator("sliding_window", "SlidingWindowAttrs")
def sliding_window(
    site: CallSite, data: relax.Expr, axis: int, window_shape: Ints, strides: Ints
) -> Any:
    """Every window over the axes from `axis` on. The window's own axes come last."""
    rank = rank_of(data)
    axis = normalize_axis(axis, rank)
    if not len(window_shape) == len(strides) == rank - axis:
        raise ModelError(f"{rank - axis} axes need as many window sizes and strides")
    for index, (size, stride) in enumerate(zip(window_shape, strides, strict=True)):
        data = _frames(site, data, axis + 2 * index, size, stride)
    end = 2 * rank - axis
    return R.permute_dims(data, [*range(axis), *range(axis, end, 2), *range(axis + 1, end, 2)])


@operator("dft", "DFTAttrs", outputs=lambda attrs: 2)
def dft(site: CallSite, re_data: relax.Expr, im_data: relax.Expr, inverse: bool = False) -> Any:
    """The real and the imaginary part of the discrete Fourier transform along the last axis."""
    need_least_rank("the data", dims := site.dims(re_data), 1)
    parts = R.stack([re_data, im_data], len(dims))
    spectrum = site.emit(Fourier(-2, inverse, False).call(parts, dims[-1]))
    return [R.take(spectrum, as_scalar(part), -1, "clip") for part in (0, 1)]


class StftAttrs(Attrs):
    n_fft: int
    hop_length: int
    win_length: int
    normalized: bool = False
    onesided: bool = True


@register("stft", StftAttrs, arity=2)
def _stft(site: CallSite, attrs: StftAttrs, x: relax.Expr, window: relax.Expr) -> Any:
    need_rank("the data", site.dims(x), 2)
    site.same_shape([attrs.win_length], site.dims(window), "win_length and the window")
    need_at_least("n_fft", attrs.n_fft, attrs.win_length)
    margin = attrs.n_fft - attrs.win_length
    weights = R.nn.pad(as_dtype(window, dtype_of(x)), [margin // 2, margin - margin // 2])
    frames = R.multiply(_frames(site, x, 1, attrs.n_fft, attrs.hop_length), weights)
    spectra = Fourier(2, False, attrs.onesided).call(R.expand_dims(frames, -1), attrs.n_fft)
    if attrs.normalized:
        spectra = R.multiply(spectra, relax.const(1 / math.sqrt(attrs.n_fft), dtype_of(x)))
    return R.permute_dims(spectra, [0, 2, 1, 3])


def stft(
    data: Expr,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Expr | None = None,
    normalized: bool = False,
    onesided: bool = True,
) -> Call:
    """Short-time spectra as (batch, frequency, frame, 2), like `torch.stft` with no centring."""
    hop = n_fft // 4 if hop_length is None else hop_length
    size = n_fft if win_length is None else win_length
    window = ones([size], "float32") if window is None else window
    options = {"normalized": normalized, "onesided": onesided}
    return _stft(data, window, n_fft=n_fft, hop_length=hop, win_length=size, **options)
