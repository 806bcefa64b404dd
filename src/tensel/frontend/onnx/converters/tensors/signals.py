"""Converters of Fourier transforms, window functions and the mel scale."""

from __future__ import annotations

import math

from tensel import tir
from tensel.frontend.building.axes import along
from tensel.frontend.building.indices import require_true, strided_indices
from tensel.frontend.building.inverse_fft import inverse_real_fft, is_own_mirror
from tensel.frontend.building.node import (
    Converter,
    Node,
    cast,
    dimension,
    dtype_of,
    scalar,
    shape_of,
)
from tensel.frontend.onnx.files import dtype_of_code
from tensel.relax import Expr, const, op
from tensel.relax.op.linalg.fourier import Fourier
from tensel.relax.op.math.reductions import accumulator_of
from tensel.relax.op.shape_rules import need_rank, normalize_axis
from tensel.tir.expr import PrimExpr


def _read_size(node: Node, value: Expr, what: str, least: int = 1) -> PrimExpr:
    """Reads a scalar tensor as a size, which must be at least `least`."""
    count = node.single(value, what).astype("int64")
    node.rules.require(count >= least, f"{what} must be at least {least}, not {{}}", count)
    return count if isinstance(count, tir.IntImm) else node.size(count)


def _spectrum(
    node: Node, x: Expr, axis: int, size: PrimExpr, inverse: bool, onesided: bool
) -> Expr:
    """A Fourier transform whose zeros are exact and positive, so that phases are stable.

    For a real signal, bin 0 and the Nyquist bin are real. A rounding error in their imaginary part
    would decide between the phases pi and -pi, so it is set to 0. Likewise -0.0 becomes 0.0, so
    that silence has the phase 0.
    """
    x = node.emit(x)
    spectrum = node.emit(Fourier(axis, inverse, onesided).call(x, size))
    shape = shape_of(spectrum)
    is_real = along(is_own_mirror(shape[axis], size), axis, len(shape))
    is_imaginary_of_real_input = op.equal(
        op.multiply(op.arange(2), dimension(2 - shape_of(x)[-1])), const(1, "int64")
    )
    nothing = scalar(0, spectrum)
    is_zero = op.logical_or(
        op.logical_and(is_real, is_imaginary_of_real_input), op.equal(spectrum, nothing)
    )
    return op.where(is_zero, nothing, spectrum)


def _dft(
    x: Expr,
    length: Expr | None = None,
    axis: Expr | int | None = None,
    *,
    inverse: int,
    onesided: int,
    node: Node,
) -> Expr:
    shape = shape_of(x)
    if isinstance(axis, Expr):
        (axis,) = node.specialize([node.single(axis, "an axis")], "an axis")
    axis = normalize_axis(-2 if axis is None else axis, len(shape))
    size = (shape[axis] - 1) * 2 if inverse and onesided else shape[axis]
    if length is not None:
        size = _read_size(node, length, "dft_length")
    if onesided:
        kind = "complex" if inverse else "real"
        node.rules.require(
            shape[-1] == 1 + bool(inverse), f"a one-sided transform needs {kind} input"
        )
    if not (inverse and onesided):
        return _spectrum(node, x, axis, size, bool(inverse), bool(onesided))
    return inverse_real_fft(node, x, axis, size)


def _stft(
    signal: Expr,
    frame_step: Expr,
    window: Expr | None = None,
    frame_length: Expr | None = None,
    *,
    onesided: int,
    node: Node,
) -> Expr:
    # PyTorch exports a real signal without the last axis.
    if len(shape_of(signal)) == 2:
        signal = node.emit(op.expand_dims(signal, [2]))
    need_rank("the signal", shape_of(signal), 3)
    size = total = shape_of(signal)[1]
    if window is not None:
        need_rank("the window", shape_of(window), 1)
        (size,) = shape_of(window)
    if frame_length is not None:
        given = _read_size(node, frame_length, "frame_length")
        size = (
            given if window is None else node.rules.equal(size, given, "the window and the frame")
        )
    node.rules.require(size <= total, "a frame of {} does not fit in a signal of {}", size, total)
    step = _read_size(node, frame_step, "frame_step")
    places = strided_indices([(total - size) // step + 1, size], [step, 1], 0)
    wide = accumulator_of(dtype_of(signal))
    frames = op.take(cast(signal, wide), places, 1, "clip")
    if window is not None:
        frames = op.multiply(frames, op.expand_dims(cast(window, wide), [1]))
    return op.astype(_spectrum(node, frames, 2, size, False, bool(onesided)), dtype_of(signal))


def _double(value: float) -> Expr:
    return const(value, "float64")


def _size_as_double(size: PrimExpr) -> Expr:
    return op.astype(dimension(size), "float64")


def _cosine_window(*weights: float) -> Converter:
    """The converter of a window that is a sum of cosines with these weights.

    ONNX's function bodies compute the same, but only to float32's precision.
    """

    def convert(
        size: Expr, *, periodic: int, output_datatype: int, node: Node, **given: float
    ) -> Expr:
        terms = (given["alpha"], -given["beta"]) if given else weights
        count = _read_size(node, size, "the size", 0)
        period = _size_as_double(count if periodic else count - 1)
        turns, total = op.divide(op.arange(0, count, 1, "float64"), period), _double(terms[0])
        for order, weight in enumerate(terms[1:], 1):
            wave = op.cos(op.multiply(turns, _double(math.tau * order)))
            total = op.add(total, op.multiply(wave, _double(weight)))
        return op.astype(total, dtype_of_code(output_datatype))

    return convert


def _mel_weight_matrix(
    bands: Expr,
    length: Expr,
    rate: Expr,
    low: Expr,
    high: Expr,
    *,
    output_datatype: int,
    node: Node,
) -> Expr:
    """Triangular filters with corners evenly spaced on the mel scale, rounded down to a bin."""
    count, size = _read_size(node, bands, "num_mel_bins", 0), _read_size(node, length, "dft_length")
    samples = _size_as_double(_read_size(node, rate, "sample_rate"))
    knee, one = _double(700), _double(1)
    low, high = (op.reshape(cast(each, "float64"), []) for each in (low, high))

    def bin_of(hertz: Expr) -> Expr:
        scaled = op.multiply(hertz, _size_as_double(size + 1))
        return op.floor(op.divide(scaled, samples))

    last = _size_as_double(size // 2)
    for edge in low, high:
        fits = op.logical_and(op.greater_equal(edge, _double(0)), op.less_equal(bin_of(edge), last))
        require_true(node, fits, "the edges must be from 0 to half the sample rate")
    # Up to a factor and an offset, a mel is log(700 + hertz).
    base, parts = op.add(low, knee), _size_as_double(count + 2)
    step = op.divide(op.log(op.divide(op.add(high, knee), base)), parts)

    def corners(first: int) -> Expr:
        growth = op.exp(op.multiply(op.arange(first, count + first, 1, "float64"), step))
        return bin_of(op.add(low, op.multiply(base, op.subtract(growth, one))))

    left, centre, right = map(corners, range(3))
    bins = op.expand_dims(op.arange(0, size // 2 + 1, 1, "float64"), [1])
    foot = op.where(op.less(bins, centre), left, right)
    slope = op.divide(op.abs(op.subtract(bins, foot)), op.abs(op.subtract(centre, foot)))
    is_inside = op.logical_and(op.greater(bins, left), op.less(bins, right))
    weights = op.where(op.equal(bins, centre), one, op.where(is_inside, slope, _double(0)))
    return op.astype(weights, dtype_of_code(output_datatype))


CONVERTERS: dict[str, Converter] = {
    "BlackmanWindow": _cosine_window(0.42, -0.5, 0.08),
    "DFT": _dft,
    "HammingWindow": _cosine_window(25 / 46, -21 / 46),
    "HannWindow": _cosine_window(0.5, -0.5),
    "MelWeightMatrix": _mel_weight_matrix,
    "STFT": _stft,
}
