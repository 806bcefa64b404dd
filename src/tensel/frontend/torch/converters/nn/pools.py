"""Converters of max and average pooling, with fixed or adaptive windows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tensel import tir
from tensel.frontend.building.axes import reshaped
from tensel.frontend.building.node import dimension, scalar, shape_of
from tensel.frontend.building.pooling import max_pool_indices, whole_window_means, window_positions
from tensel.frontend.torch.site import Converter, Site, Size
from tensel.relax import Expr, const, op
from tensel.relax.expr import static_shape
from tensel.relax.struct_info import as_dims
from tensel.tir.expr import PrimExpr
from tensel.tir.op import product

Sizes = Sequence[Size]


def batched(rank: int, convert: Converter) -> Converter:
    """Extends a converter for images of `rank` spatial axes to an input without a batch axis."""

    def converted(site: Site, x: Expr, *args: Any) -> Any:
        if len(shape_of(x)) == rank + 2:
            return convert(site, x, *args)
        found = convert(site, site.emit(op.expand_dims(x, [0])), *args)
        if isinstance(found, Expr):
            return op.squeeze(found, [0])
        return [op.squeeze(each, [0]) for each in found]

    return converted


def window_settings(site: Site, rank: int, kernel: Sizes, stride: Sizes, *rest: Sizes) -> list[Any]:
    """A window's size, stride and further settings, each as one integer for every axis.

    The stride defaults to the window's size.
    """
    given = (
        [each] if isinstance(each, int) else each for each in (kernel, stride or kernel, *rest)
    )
    return [(site.fixed(each, "the settings of a pool") * rank)[:rank] for each in given]


def _max_pool(site: Site, x: Expr, *args: Any) -> list[Expr]:
    *window, ceil_mode = args
    rank = len(shape_of(x)) - 2
    kernel, stride, padding, dilation = window_settings(site, rank, *window)
    pool = getattr(op.nn, f"max_pool{rank}d")
    maxima = site.emit(pool(x, kernel, stride, padding, dilation, ceil_mode))
    rows = map(window_positions, shape_of(maxima)[2:], kernel, stride, padding, dilation)
    return [maxima, max_pool_indices(x, maxima, list(rows))]


def _average_pool(site: Site, x: Expr, *args: Any) -> Expr:
    *window, ceil_mode, counts_padding, divisor = args
    rank = len(shape_of(x)) - 2
    kernel, stride, padding = window_settings(site, rank, *window)
    pool, x = getattr(op.nn, f"avg_pool{rank}d"), site.wide(x)
    if divisor is None:
        return site.emit(pool(x, kernel, stride, padding, 1, ceil_mode, counts_padding))
    wide = site.operand(x, "float32" if site.working == "float32" else "float64")
    means = whole_window_means(site, wide, kernel, stride, padding * 2, 1, ceil_mode)
    totals = op.multiply(means, scalar(math.prod(kernel), wide))
    return op.divide(op.round(totals) if site.dtype == "int64" else totals, scalar(divisor, wide))


def _adaptive_bounds(size: PrimExpr, count: PrimExpr) -> tuple[Expr, Expr]:
    """The start and the exclusive end of each of `count` adaptive windows, as columns."""
    index, parts = op.expand_dims(op.arange(count), [1]), dimension(tir.max(count, 1))
    start = op.multiply(index, dimension(size))
    end = op.floor_divide(op.add(start, dimension(size + count - 1)), parts)
    return op.floor_divide(start, parts), end


def _adaptive_positions(site: Site, size: PrimExpr, count: PrimExpr) -> tuple[Expr, Expr]:
    """A row of positions for each window, and a mask of those that lie inside it.

    Windows differ in length, so a shorter one repeats its last position.
    """
    site.rules.require(size > 0, "cannot pool an empty image")
    start, end = _adaptive_bounds(size, count)
    at = op.add(start, op.arange(size // tir.max(count, 1) + 2))
    return op.minimum(at, op.subtract(end, const(1, "int64"))), op.less(at, end)


def _adaptive_average(site: Site, x: Expr, sizes: Sizes) -> Expr:
    counts, rank = site.rules.simplify(sizes), len(sizes)
    x = site.wide(x)
    if (fixed := static_shape(counts)) is not None and all(fixed):
        return site.emit(getattr(op.nn, f"adaptive_avg_pool{rank}d")(x, fixed))
    for axis, count in enumerate(counts, 2):
        at, is_own = _adaptive_positions(site, shape_of(x)[axis], count)
        is_own = op.expand_dims(is_own, range(2, 3 + rank - axis))
        taps = op.where(is_own, op.take(x, at, axis, "clip"), scalar(0, x))
        lengths = op.sum(op.astype(is_own, site.working), [1])
        x = site.emit(op.divide(op.sum(taps, [axis + 1]), lengths))
    return x


def _adaptive_max(site: Site, x: Expr, sizes: Sizes) -> list[Expr]:
    pairs = zip(shape_of(x)[2:], as_dims(sizes), strict=True)
    maxima, rows = x, [_adaptive_positions(site, *pair)[0] for pair in pairs]
    for axis, at in enumerate(rows, 2):
        maxima = op.max(op.take(maxima, at, axis, "clip"), [axis + 1])
    return [maxima, max_pool_indices(x, maxima, rows)]


def _fractional_starts(site: Site, draws: Expr, size: PrimExpr, taps: Size, count: Size) -> Expr:
    """Where the windows along one axis start, for each plane. The last one ends with the axis."""
    site.rules.require(size - taps + 1 >= count, "the windows of a pool do not fit in {}", size)
    gaps = site.wide(tir.max(*as_dims([count - 1, 1])))
    step, index = op.divide(site.wide(size - taps), gaps), op.arange(count)
    moved, first = (
        site.operand(op.multiply(each, step), "int64")
        for each in (op.add(site.wide(index), draws), draws)
    )
    is_last = op.equal(index, dimension(count - 1))
    return op.where(is_last, dimension(size - taps), op.subtract(moved, first))


def _fractional_max(site: Site, x: Expr, kernel: Sizes, sizes: Sizes, draws: Expr) -> list[Expr]:
    """`draws` places the windows of each plane. In an image, its first entry is for the width."""
    batch, channels, *space = shape_of(x)
    rank, index = len(space), site.emit(const(0, "int64"))
    for axis, (size, taps, count) in enumerate(zip(space, kernel, sizes, strict=True)):
        own = op.take(site.wide(draws), const([1 - axis if rank == 2 else axis], "int64"), -1)
        starts = op.expand_dims(_fractional_starts(site, own, size, taps, count), [-1])
        # The axes are those of the result, and then those of a window.
        others = [2 + each for each in range(2 * rank) if each % rank != axis]
        at = op.expand_dims(op.add(starts, op.arange(taps)), others)
        index = op.add(op.multiply(index, dimension(size)), at)
    windows = batch, channels, *sizes, product(as_dims(kernel))
    index, planes = reshaped(index, *windows), reshaped(x, batch, channels, product(space))
    flat = reshaped(index, batch, channels, product(as_dims(windows[2:])))
    values = reshaped(op.gather_elements(planes, flat, 2), *windows)
    maxima, first = op.max(values, [-1]), op.gather_elements(index, op.argmax(values, -1, True), -1)
    last_nan = op.max(op.where(op.isnan(values), index, const(0, "int64")), [-1])
    return [maxima, op.where(op.isnan(maxima), last_nan, op.squeeze(first, [-1]))]


_POOLS: dict[str, Converter] = {
    "_adaptive_avg_pool{}d": _adaptive_average,
    "adaptive_max_pool{}d": _adaptive_max,
    "avg_pool{}d": _average_pool,
    "fractional_max_pool{}d": _fractional_max,
    "max_pool{}d_with_indices": _max_pool,
}

CONVERTERS = {
    name.format(rank): batched(rank, convert) for rank in (2, 3) for name, convert in _POOLS.items()
}
