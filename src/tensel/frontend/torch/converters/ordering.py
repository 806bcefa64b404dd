"""Converters of the operators that sort, select extremes, or search sorted rows."""

from __future__ import annotations

from collections.abc import Callable

from tensel.frontend.building.indices import search_rows
from tensel.frontend.building.node import cast, dtype_of, shape_of
from tensel.frontend.torch.converters.indexing import at_least_vector
from tensel.frontend.torch.site import Converter, Operand, Site, Size
from tensel.relax import Expr, op
from tensel.relax.op.selection.sorting import Extremes
from tensel.relax.struct_info import as_dims


def _comparable(site: Site, x: Expr) -> Expr:
    """Makes a tensor fit for sorting: a scalar becomes a vector, and bools become bytes."""
    return at_least_vector(site, site.emit(cast(x, "uint8")) if dtype_of(x) == "bool" else x)


def _shaped(x: Expr, *results: Expr) -> list[Expr]:
    """Turns the results back into scalars if `x` is one."""
    return [each if shape_of(x) else op.reshape(each, []) for each in results]


def _search(find: Callable[..., Expr]) -> Converter:
    def convert(site: Site, x: Expr, dim: int | None, keepdim: bool) -> Expr:
        return _shaped(x, find(_comparable(site, x), dim, keepdim))[0]

    return convert


def _extreme(reduce: Callable[..., Expr], find: Callable[..., Expr]) -> Converter:
    def convert(site: Site, x: Expr, dim: int, keepdim: bool) -> list[Expr]:
        rows = _comparable(site, x)
        site.rules.require(shape_of(rows)[dim] > 0, "an empty axis has no extreme")
        return _shaped(x, reduce(rows, [dim], keepdim), find(rows, dim, keepdim))

    return convert


def _top(site: Site, x: Expr, k: Size, dim: int, largest: bool, is_sorted: bool) -> list[Expr]:
    both = Extremes(dim, largest).call(_comparable(site, x), *as_dims([k]))
    return _shaped(x, both[0], both[1])


def _sort(site: Site, x: Expr, *, dim: int, descending: bool, stable: bool = True) -> list[Expr]:
    rows = _comparable(site, x)
    return _shaped(x, op.sort(rows, dim, descending), op.argsort(rows, dim, descending, "int64"))


def _kth_value(site: Site, x: Expr, k: Size, dim: int, keepdim: bool) -> list[Expr]:
    (count,) = as_dims([k])
    site.rules.require(count > 0, "k must be at least 1, not {}", count)
    both = Extremes(dim, False).call(_comparable(site, x), count)
    last = (op.strided_slice(both[each], [dim], [count - 1], [count]) for each in range(2))
    return _shaped(x, *(each if keepdim else op.squeeze(each, [dim]) for each in last))


def _median(site: Site, x: Expr, dim: int, keepdim: bool) -> list[Expr]:
    """The lower of the two middle elements. As in PyTorch, any NaN makes the median NaN."""
    rows = _comparable(site, x)
    size = shape_of(rows)[dim]
    site.rules.require(size > 0, "an empty axis has no median")
    order, middle = op.argsort(rows, dim, False, "int64"), (size - 1) // 2
    at: Expr = op.strided_slice(order, [dim], [middle], [middle + 1], assume_inbound=True)
    peak = op.max(rows, [dim], True)
    at = op.where(op.not_equal(peak, peak), op.argmax(rows, dim, True), at)
    found = op.gather_elements(rows, at, dim), at
    return _shaped(x, *(each if keepdim else op.squeeze(each, [dim]) for each in found))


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
    "kthvalue.default": _kth_value,
    "max.dim": _extreme(op.max, op.argmax),
    "median.default": lambda site, x: _median(site, site.emit(op.flatten(x)), 0, False)[0],
    "median.dim": _median,
    "min.dim": _extreme(op.min, op.argmin),
    "searchsorted": _search_sorted,
    "sort.default": _sort,
    "sort.stable": _sort,
    "topk": _top,
}
