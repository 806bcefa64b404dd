"""Operators that sort, search and scan."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensel import relax
from tensel.relax import op as R
from tensel.relax.op.selection.sorting import Bucketize, SearchRows
from tensel.relax.op.selection.unique_and_nonzero import GroupEqual
from tensel.relax.op.shape_rules import need_rank
from tensel.relay.expr import Call
from tensel.relay.op.record import Attrs
from tensel.relay.op.table import CallSite, operator, rank_of
from tensel.tir.op import product


class ArgsortAttrs(Attrs):
    axis: int = -1
    is_ascend: bool = True
    dtype: str = "int32"


@operator("sort", ArgsortAttrs)
def sort(site: CallSite, data: relax.Expr, axis: int = -1, is_ascend: bool = True) -> Any:
    """The elements in order along an axis."""
    return R.sort(data, axis, not is_ascend)


@operator("argsort", ArgsortAttrs)
def argsort(site: CallSite, data: relax.Expr, attrs: ArgsortAttrs) -> Any:
    """The indices that sort the elements along an axis. The sort is stable."""
    return R.argsort(data, attrs.axis, not attrs.is_ascend, attrs.dtype)


@operator("topk", "TopkAttrs", outputs=lambda attrs: 2 if attrs.ret_type == "both" else None)
def topk(
    site: CallSite,
    data: relax.Expr,
    k: int = 1,
    axis: int = -1,
    ret_type: str = "both",
    is_ascend: bool = False,
    dtype: str = "int32",
) -> Any:
    """The `k` largest or smallest "values", their "indices", or "both". A `k` below 1 is all."""
    return R.topk(data, k, axis, ret_type, not is_ascend, dtype)


@operator("argwhere")
def argwhere(site: CallSite, condition: relax.Expr) -> Any:
    """A row of int32 coordinates for each element that is not 0."""
    rank = rank_of(condition)
    found = site.with_symbolic_shape(R.nonzero(condition if rank else R.flatten(condition)))
    columns = R.strided_slice(found, [0], [0], [rank], assume_inbound=True)
    return R.astype(R.permute_dims(columns), "int32")


class ScanopAttrs(Attrs):
    axis: int | None = None
    dtype: str | None = None
    exclusive: bool | None = None


def _scan(name: str, formula: Callable[..., relax.Expr], noun: str) -> Callable[..., Call]:
    def translation(site: CallSite, data: relax.Expr, attrs: ScanopAttrs) -> Any:
        return formula(data, attrs.axis, attrs.dtype, bool(attrs.exclusive))

    translation.__doc__ = f"The running {noun} along an axis, or along the flattened tensor."
    return operator(name, ScanopAttrs)(translation)


cumsum, cumprod = _scan("cumsum", R.cumsum, "sum"), _scan("cumprod", R.cumprod, "product")


@operator("searchsorted", "SearchSortedAttrs")
def searchsorted(
    site: CallSite,
    sorted_sequence: relax.Expr,
    values: relax.Expr,
    right: bool = False,
    dtype: str = "int32",
) -> Any:
    """Where each value would go in a sorted vector, or in its own row of a sorted tensor."""
    bounds, dims = site.dims(sorted_sequence), site.dims(values)
    if len(bounds) < 2:
        return R.astype(Bucketize(False, right).call(values, sorted_sequence), dtype)
    rows = product(site.same_shape(bounds[:-1], dims[:-1], "the sequences and the values"))
    operands = (
        R.reshape(x, site.shape([rows, site.dims(x)[-1]])) for x in (values, sorted_sequence)
    )
    return R.astype(R.reshape(SearchRows(False, right).call(*operands), site.shape(dims)), dtype)


@operator("unique", "UniqueAttrs", outputs=lambda attrs: 4 + attrs.return_counts)
def unique(
    site: CallSite, data: relax.Expr, is_sorted: bool = True, return_counts: bool = False
) -> Any:
    """The distinct elements of a vector, in ascending order or as they first occur.

    Gives those, the position where each first occurs, the index of each element among them, their
    number, and optionally their counts. Every list is padded to the length of `data`.
    """
    need_rank("the data", site.dims(data), 1)
    firsts, groups, sizes, total = site.fields(site.emit(GroupEqual(0).call(data, is_sorted)))
    indices = [firsts, groups, total, *[sizes] * return_counts]
    return [R.take(data, firsts, 0, "clip"), *(R.astype(each, "int32") for each in indices)]
