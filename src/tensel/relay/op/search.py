"""Operators that sort, search and scan."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensel import relax
from tensel.relax import op as R
from tensel.relay.expr import Call
from tensel.relay.op.record import Attrs
from tensel.relay.op.table import CallSite, operator, rank_of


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
