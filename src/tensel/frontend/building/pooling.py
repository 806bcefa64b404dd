"""What the graph's pools lack: the positions of the maxima, and means with one divisor."""

from __future__ import annotations

from collections.abc import Sequence

from tensel.frontend.building.indices import strided_indices
from tensel.frontend.building.node import Node, dimension, shape_of
from tensel.relax import Expr, const, op
from tensel.tir.expr import PrimExpr
from tensel.tir.op import product


def window_positions(
    count: PrimExpr, taps: int, stride: int, before: PrimExpr | int, dilation: int
) -> Expr:
    """A matrix with a row for each of `count` windows along one axis: the positions that it reads.

    `before` is the padding in front of the axis. Positions in the padding are out of range.
    """
    return strided_indices([count, taps], [stride, dilation], -before)


def max_pool_indices(x: Expr, maxima: Expr, windows: Sequence[Expr]) -> Expr:
    """The row-major index, within its image, of each window's first maximum or last NaN.

    `maxima` is the result of the pooling, and `windows` holds the `window_positions` of each
    spatial axis.
    """
    taps, sizes = x, shape_of(x)[2:]
    index: Expr = const(0, "int64")
    inside: Expr = const(True)
    for axis, (size, at) in enumerate(zip(sizes, windows, strict=True)):
        taps = op.take(taps, at, 2 + 2 * axis, "clip")
        at = op.expand_dims(at, range(2, 2 * (len(sizes) - axis)))
        fits = op.logical_and(op.greater_equal(at, const(0, "int64")), op.less(at, dimension(size)))
        index = op.add(op.multiply(index, dimension(size)), at)
        inside = op.logical_and(inside, fits)
    window_axes = range(3, 2 + 2 * len(sizes), 2)
    is_maximum = op.equal(taps, op.expand_dims(maxima, window_axes))
    past = dimension(product(sizes))
    # Negated, the index of the last NaN is the least. No tap equals the maximum of such a window.
    rank = op.where(op.isnan(taps), op.negative(index), op.where(is_maximum, index, past))
    return op.abs(op.min(op.where(inside, rank, past), window_axes))


def whole_window_means(
    node: Node,
    x: Expr,
    kernel: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[int],
    dilations: int | Sequence[int],
    ceil_mode: bool,
) -> Expr:
    """Average pooling that divides by the size of a whole window, with zeros outside the image.

    `pads` lists the amounts before each spatial axis, then the amounts after.
    """
    rank = len(kernel)
    pool = getattr(op.nn, f"avg_pool{rank}d")
    means = node.emit(pool(x, kernel, strides, pads, dilations, ceil_mode, True))
    if not ceil_mode:
        return means
    # The last window may overhang the padding, and `means` leaves the overhang out of its divisor.
    # So pad further, and keep as many windows.
    after = [pad + stride - 1 for pad, stride in zip(pads[rank:], strides, strict=True)]
    whole = pool(x, kernel, strides, [*pads[:rank], *after], dilations, False, True)
    counts = shape_of(means)[2:]
    return op.strided_slice(whole, range(2, 2 + rank), [0] * rank, counts, assume_inbound=True)
