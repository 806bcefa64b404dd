"""Converters of the operators that count values in bins."""

from __future__ import annotations

from collections.abc import Sequence

from tensel import tir
from tensel.frontend.building.axes import along, reshaped, slice_axis
from tensel.frontend.building.indices import require_non_negative, require_true
from tensel.frontend.building.node import dimension, scalar, shape_of
from tensel.frontend.torch.site import Converter, Operand, Site, Size
from tensel.ir import dtype as dtypes
from tensel.relax import Expr, const, op
from tensel.relax.struct_info import as_dims
from tensel.tir.op import product


def _bincount(site: Site, x: Expr, weights: Expr | None, least: Size) -> Expr:
    x = site.operand(require_non_negative(site, x), "int64")
    last = site.single(op.maximum(op.max(x), const(-1, "int64")), "an index")
    empty = op.zeros(site.sizes([tir.max(last + 1, *as_dims([least]))]), site.dtype)
    shares = op.ones_like(x, site.dtype) if weights is None else site.operand(weights)
    return op.scatter_elements(empty, x, shares, 0, "add")


def _totals(site: Site, bins: Expr, is_inside: Expr, count: Size, weights: Expr | None) -> Expr:
    """The total weight in each bin. What is outside goes to one more, which is sliced off."""
    places = site.emit(op.where(is_inside, bins, dimension(count)))
    shares = op.ones_like(places) if weights is None else op.flatten(site.wide(weights))
    zeros = op.zeros([count + 1], "int64" if weights is None else site.working)
    return slice_axis(site, op.scatter_elements(zeros, places, shares, 0, "add"), 0, 0, count)


def _is_between(x: Expr, low: Expr, high: Expr) -> Expr:
    return op.logical_and(op.greater_equal(x, low), op.less_equal(x, high))


def _widened_range(site: Site, low: Expr, high: Expr, margin: float) -> tuple[Expr, Expr]:
    """Checks a histogram's range, and gives it the `margin` on both sides if it is one point."""
    low, high = site.emit(low), site.emit(high)
    is_finite = op.isfinite(op.subtract(*(site.operand(x, "float64") for x in (high, low))))
    is_valid = op.logical_and(is_finite, op.less_equal(low, high))
    require_true(site, is_valid, "the range of a histogram must be finite, and not descend")
    more = op.where(op.equal(low, high), scalar(margin, low), scalar(0, low))
    return site.emit(op.subtract(low, more)), site.emit(op.add(high, more))


def _extremes(site: Site, x: Expr, low: Expr, high: Expr) -> tuple[Expr, Expr]:
    """The least and the greatest element of a vector, or `low` and `high` if it is empty."""
    is_empty = site.operand(shape_of(x)[0] == 0, "bool")
    return op.where(is_empty, low, op.min(x)), op.where(is_empty, high, op.max(x))


def _histc(site: Site, x: Expr, count: Size, least: Operand, most: Operand) -> Expr:
    """Bins of equal width. If the bounds are equal, they are those of the data."""
    is_float = dtypes.is_float(site.dtype)
    x, low, high, factor = (
        site.operand(each, site.dtype if is_float else "int64")
        for each in (op.flatten(x), least, most, count)
    )
    if not (isinstance(least, int | float) and isinstance(most, int | float) and least < most):
        pairs = zip(_extremes(site, x, low, high), (low, high), strict=True)
        low, high = [op.where(op.equal(low, high), *pair) for pair in pairs]
        low, high = _widened_range(site, low, high, 1)
    # The steps are PyTorch's, so that a value next to an edge falls on the same side of it.
    position = op.divide(op.multiply(op.subtract(x, low), factor), op.subtract(high, low))
    bins = op.minimum(site.operand(position, "int64"), dimension(count - 1))
    return _totals(
        site, op.maximum(bins, const(0, "int64")), _is_between(x, low, high), count, None
    )


def _even_edges(site: Site, x: Expr, count: Size, bounds: Sequence[float] | None) -> Expr:
    """The edges of bins of equal width, by default from the least of `x` to the greatest."""
    low, high = map(site.operand, bounds or (0, 1))
    low, high = _widened_range(
        site, *((low, high) if bounds else _extremes(site, x, low, high)), 0.5
    )
    step, index = op.divide(op.subtract(high, low), site.operand(count)), op.arange(count + 1)
    # As in `linspace`, each half counts from its own end, so that both ends are exact.
    rising = op.add(low, op.multiply(step, site.operand(index)))
    falling = op.subtract(high, op.multiply(step, site.operand(op.flip(index, 0))))
    return site.emit(op.where(op.less(index, dimension((count + 1) // 2)), rising, falling))


def _histogram_of(
    site: Site, columns: Sequence[Expr], edges: Sequence[Expr], weight: Expr | None, density: bool
) -> Expr:
    """Takes a vector of coordinates and one of edges for each axis of the result."""
    counts = site.rules.simplify(shape_of(each)[0] - 1 for each in edges)
    bins: Expr = const(0, "int64")
    is_inside: Expr = const(True)
    for x, own, count in zip(columns, edges, counts, strict=True):
        inner = op.bucketize(x, slice_axis(site, own, 0, 1, count), right=True)
        bins = op.add(op.multiply(bins, dimension(count)), inner)
        ends = (op.take(own, const(at, "int64"), 0) for at in (0, -1))
        is_inside = op.logical_and(is_inside, _is_between(x, *ends))
    result = site.wide(reshaped(_totals(site, bins, is_inside, product(counts), weight), *counts))
    if density:
        result = op.divide(result, op.sum(result))
        for axis, (own, count) in enumerate(zip(edges, counts, strict=True)):
            widths = op.subtract(*(slice_axis(site, own, 0, at, at + count) for at in (1, 0)))
            result = op.divide(result, along(site.wide(widths), axis, len(counts)))
    return result


def _histogram(
    site: Site,
    x: Expr,
    bins: Expr | Size,
    *,
    weight: Expr | None,
    density: bool,
    range: Sequence[float] | None = None,
) -> list[Expr]:
    x = site.emit(op.flatten(x))
    edges = bins if isinstance(bins, Expr) else _even_edges(site, x, bins, range)
    return [_histogram_of(site, [x], [edges], weight, density), edges]


def _columns(site: Site, points: Expr, count: int) -> list[Expr]:
    return [site.emit(op.flatten(op.take(points, const(at, "int64"), -1))) for at in range(count)]


def _edges_of_points(
    site: Site,
    points: Expr,
    bins: Sequence[Expr | Size],
    *,
    range: Sequence[float] | None,
    weight: Expr | None = None,
    density: bool = False,
) -> list[Expr]:
    """The edges along each axis, where `bins` has either those or their number."""
    return [
        own if isinstance(own, Expr) else _even_edges(site, x, own, range and range[2 * at :][:2])
        for at, (x, own) in enumerate(zip(_columns(site, points, len(bins)), bins, strict=True))
    ]


def _histogram_of_points(
    site: Site,
    points: Expr,
    bins: Sequence[Expr | Size],
    *,
    weight: Expr | None,
    density: bool,
    range: Sequence[float] | None = None,
) -> Expr:
    edges = _edges_of_points(site, points, bins, range=range)
    return _histogram_of(site, _columns(site, points, len(bins)), edges, weight, density)


CONVERTERS: dict[str, Converter] = {
    "_histogramdd_bin_edges": _edges_of_points,
    "_histogramdd_from_bin_cts": _histogram_of_points,
    "_histogramdd_from_bin_tensors": _histogram_of_points,
    "bincount": _bincount,
    "histc": _histc,
    "histogram": _histogram,
}
