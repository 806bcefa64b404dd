"""The inverse Fourier transform of a one-sided spectrum."""

from __future__ import annotations

from tensel.frontend.building.axes import along
from tensel.frontend.building.node import Node, dimension, dtype_of, scalar, shape_of, widened
from tensel.relax import Expr, const, op
from tensel.relax.op.linalg.fourier import Fourier
from tensel.tir.expr import PrimExpr


def is_own_mirror(bins: PrimExpr, size: PrimExpr) -> Expr:
    """For a transform of length `size`: which of the first `bins` are bin 0 or the Nyquist bin."""
    twice = op.multiply(op.arange(bins), const(2, "int64"))
    return op.logical_or(op.equal(twice, const(0, "int64")), op.equal(twice, dimension(size)))


def inverse_real_fft(node: Node, x: Expr, axis: int, size: PrimExpr) -> Expr:
    """The real signal of length `size` along `axis` that has the one-sided spectrum `x`.

    The last axis of `x` holds the real and imaginary parts. That axis has length 1 in the result.
    """
    # A frequency and its mirror image add up to twice the real part of either. So each bin counts
    # twice, except for bin 0 and the Nyquist bin, which are their own mirror images.
    kept = node.emit(op.strided_slice(widened(node, x), [axis], [0], [size // 2 + 1]))
    shape = shape_of(kept)
    weights = op.where(is_own_mirror(shape[axis], size), scalar(1, kept), scalar(2, kept))
    weighted = op.multiply(kept, along(weights, axis, len(shape)))
    signal = Fourier(axis, True, False).call(weighted, size)
    return op.astype(op.strided_slice(signal, [-1], [0], [1]), dtype_of(x))
