"""Converters of the operators that sort, select extremes, or search sorted rows."""

from __future__ import annotations

import math
from collections.abc import Callable

from tensel.frontend.building.axes import along
from tensel.frontend.building.indices import search_rows
from tensel.frontend.building.node import cast, dimension, dtype_of, has_no_elements, shape_of
from tensel.frontend.torch.converters.indexing import at_least_vector
from tensel.frontend.torch.site import Converter, Operand, Site, Size
from tensel.ir import dtype as dtypes
from tensel.relax import Expr, const, op
from tensel.relax.op.math.scans import CumMax
from tensel.relax.op.selection.sorting import Extremes
from tensel.relax.struct_info import as_dims


def comparable(site: Site, x: Expr) -> Expr:
    """Makes a tensor fit for sorting: a scalar becomes a vector, and bools become bytes."""
    return at_least_vector(site, site.emit(cast(x, "uint8")) if dtype_of(x) == "bool" else x)


def _shaped(x: Expr, *results: Expr) -> list[Expr]:
    """Turns the results back into scalars if `x` is one."""
    return [each if shape_of(x) else op.reshape(each, []) for each in results]


def _search(find: Callable[..., Expr]) -> Converter:
    def convert(site: Site, x: Expr, dim: int | None, keepdim: bool) -> Expr:
        return _shaped(x, find(comparable(site, x), dim, keepdim))[0]

    return convert


def _extreme(reduce: Callable[..., Expr], find: Callable[..., Expr]) -> Converter:
    def convert(site: Site, x: Expr, dim: int, keepdim: bool) -> list[Expr]:
        rows = comparable(site, x)
        site.rules.require(shape_of(rows)[dim] > 0, "an empty axis has no extreme")
        return _shaped(x, reduce(rows, [dim], keepdim), find(rows, dim, keepdim))

    return convert


def _top(site: Site, x: Expr, k: Size, dim: int, largest: bool, is_sorted: bool) -> list[Expr]:
    both = Extremes(dim, largest).call(comparable(site, x), *as_dims([k]))
    return _shaped(x, both[0], both[1])


def _sort(site: Site, x: Expr, *, dim: int, descending: bool, stable: bool = True) -> list[Expr]:
    rows = comparable(site, x)
    return _shaped(x, op.sort(rows, dim, descending), op.argsort(rows, dim, descending, "int64"))


def _kth_value(site: Site, x: Expr, k: Size, dim: int, keepdim: bool) -> list[Expr]:
    (count,) = as_dims([k])
    site.rules.require(count > 0, "k must be at least 1, not {}", count)
    both = Extremes(dim, False).call(comparable(site, x), count)
    last = (op.strided_slice(both[each], [dim], [count - 1], [count]) for each in range(2))
    return _shaped(x, *(each if keepdim else op.squeeze(each, [dim]) for each in last))


def _median(site: Site, x: Expr, dim: int, keepdim: bool) -> list[Expr]:
    """The lower of the two middle elements. As in PyTorch, any NaN makes the median NaN."""
    rows = comparable(site, x)
    size = shape_of(rows)[dim]
    site.rules.require(size > 0, "an empty axis has no median")
    order, middle = op.argsort(rows, dim, False, "int64"), (size - 1) // 2
    at: Expr = op.strided_slice(order, [dim], [middle], [middle + 1], assume_inbound=True)
    peak = op.max(rows, [dim], True)
    at = op.where(op.not_equal(peak, peak), op.argmax(rows, dim, True), at)
    return _picked(x, rows, at, dim, keepdim)


def _picked(x: Expr, rows: Expr, at: Expr, dim: int, keepdim: bool) -> list[Expr]:
    """The element of each row at the index `at`, and that index."""
    found = op.gather_elements(rows, at, dim), at
    return _shaped(x, *(each if keepdim else op.squeeze(each, [dim]) for each in found))


def _median_of_numbers(site: Site, x: Expr, dim: int, keepdim: bool) -> list[Expr]:
    """The median of the elements that are not NaN, which sort before those that are."""
    rows = comparable(site, x)
    site.rules.require(shape_of(rows)[dim] > 0, "an empty axis has no median")
    count = op.sum(op.astype(op.equal(rows, rows), "int64"), [dim], True)
    count = op.where(op.greater(count, const(0, "int64")), count, dimension(shape_of(rows)[dim]))
    middle = op.right_shift(op.subtract(count, const(1, "int64")), const(1, "int64"))
    at = op.gather_elements(op.argsort(rows, dim, False, "int64"), middle, dim)
    return _picked(x, rows, at, dim, keepdim)


def _of_all(median: Converter) -> Converter:
    """A median of all elements. That of none is NaN."""

    def convert(site: Site, x: Expr) -> Expr:
        if has_no_elements(x) and dtypes.is_float(site.dtype):
            return site.operand(math.nan)
        found: Expr = median(site, site.emit(op.flatten(x)), 0, False)[0]
        return found

    return convert


def _positions(site: Site, rows: Expr, dim: int) -> Expr:
    return along(op.arange(shape_of(rows)[dim]), site.axis(rows, dim), len(shape_of(rows)))


def _mode(site: Site, x: Expr, dim: int, keepdim: bool) -> list[Expr]:
    """The least of the most frequent values, and its last index."""
    rows = comparable(site, x)
    site.rules.require(shape_of(rows)[dim] > 0, "an empty axis has no mode")
    order, index = op.argsort(rows, dim, False, "int64"), _positions(site, rows, dim)
    values, axis = op.gather_elements(rows, order, dim), site.axis(rows, dim)
    earlier = op.take(values, op.arange(-1, shape_of(rows)[dim] - 1), axis, "clip")
    starts = op.where(op.equal(values, earlier), const(0, "int64"), index)
    repeats = op.subtract(index, CumMax(axis, "", False).call(starts))
    at = op.gather_elements(order, op.argmax(repeats, dim, True), dim)
    return _picked(x, rows, at, dim, keepdim)


def _running_extreme(is_least: bool) -> Converter:
    """The converter of `cummax` or `cummin`. Of equal values, and of NaNs, the last one wins."""

    def convert(site: Site, x: Expr, dim: int) -> list[Expr]:
        keys = rows = comparable(site, x)
        if is_least:
            keys = (op.negative if dtypes.is_float(site.dtype) else op.bitwise_not)(rows)
        scan = CumMax(site.axis(rows, dim), "", False)
        wins = op.logical_or(op.equal(keys, scan.call(keys)), op.not_equal(keys, keys))
        at = scan.call(op.where(wins, _positions(site, rows, dim), const(0, "int64")))
        return _picked(x, rows, at, dim, True)

    return convert


def _search_sorted(
    site: Site,
    rows: Expr,
    x: Operand,
    *,
    right: bool,
    side: str | None = None,
    sorter: Expr | None = None,
) -> Expr:
    if not isinstance(x, Expr):
        x = site.operand(x, "int64" if isinstance(x, int) else "float64")
    rows = rows if sorter is None else site.emit(op.gather_elements(rows, sorter, -1))
    return search_rows(site, rows, x, right or side == "right")


CONVERTERS: dict[str, Converter] = {
    "argmax": _search(op.argmax),
    "argmin": _search(op.argmin),
    "bucketize": lambda site, x, edges, *, right: _search_sorted(site, edges, x, right=right),
    "cummax.default": _running_extreme(is_least=False),
    "cummin.default": _running_extreme(is_least=True),
    "kthvalue.default": _kth_value,
    "max.dim": _extreme(op.max, op.argmax),
    "median.default": _of_all(_median),
    "median.dim": _median,
    "min.dim": _extreme(op.min, op.argmin),
    "mode.default": _mode,
    "nanmedian.default": _of_all(_median_of_numbers),
    "nanmedian.dim": _median_of_numbers,
    "searchsorted": _search_sorted,
    "sort.default": _sort,
    "sort.stable": _sort,
    "topk": _top,
}
