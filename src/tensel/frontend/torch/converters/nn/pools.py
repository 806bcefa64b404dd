"""Converters of max and average pooling, with fixed or adaptive windows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tensel import tir
from tensel.frontend.building.node import dimension, scalar, shape_of
from tensel.frontend.building.pooling import max_pool_indices, whole_window_means, window_positions
from tensel.frontend.torch.site import Converter, Site, Size
from tensel.relax import Expr, const, op
from tensel.relax.expr import static_shape
from tensel.relax.struct_info import as_dims
from tensel.tir.expr import PrimExpr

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


_POOLS: dict[str, Converter] = {
    "_adaptive_avg_pool{}d": _adaptive_average,
    "adaptive_max_pool{}d": _adaptive_max,
    "avg_pool{}d": _average_pool,
    "max_pool{}d_with_indices": _max_pool,
}

CONVERTERS = {
    name.format(rank): batched(rank, convert) for rank in (2, 3) for name, convert in _POOLS.items()
}
