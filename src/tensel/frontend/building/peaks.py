"""Where the windows of a pool have their greatest elements."""

from __future__ import annotations

from collections.abc import Sequence

from tensel.frontend.building.node import dimension, dtype_of, shape_of
from tensel.ir import dtype as dtypes
from tensel.relax import Expr, const, op
from tensel.tir.expr import PrimExpr
from tensel.tir.op import product


def window_taps(count: PrimExpr, taps: int, stride: int, before: PrimExpr, dilation: int) -> Expr:
    """Along one axis, a row of positions for each window. Some may lie in the padding."""
    starts = op.multiply(op.arange(count), const(stride, "int64"))
    steps = op.arange(0, taps * dilation, dilation)
    return op.subtract(op.add(op.expand_dims(starts, 1), steps), dimension(before))


def peak_places(x: Expr, peaks: Expr, windows: Sequence[Expr]) -> Expr:
    """Where in its image, row by row, each window first has its peak.

    `windows` has the rows of positions of each spatial axis.
    """
    taps, sizes = x, shape_of(x)[2:]
    place: Expr = const(0, "int64")
    inside: Expr = const(True)
    for axis, (size, at) in enumerate(zip(sizes, windows, strict=True)):
        taps = op.take(taps, at, 2 + 2 * axis, "clip")
        at = op.expand_dims(at, range(2, 2 * (len(sizes) - axis)))
        fits = op.logical_and(op.greater_equal(at, const(0, "int64")), op.less(at, dimension(size)))
        place = op.add(op.multiply(place, dimension(size)), at)
        inside = op.logical_and(inside, fits)
    within = range(3, 2 + 2 * len(sizes), 2)
    is_peak = op.equal(taps, op.expand_dims(peaks, within))
    if dtypes.is_float(dtype_of(x)):
        is_peak = op.logical_or(is_peak, op.isnan(taps))
    past = dimension(product(sizes))
    return op.min(op.where(op.logical_and(inside, is_peak), place, past), within)
