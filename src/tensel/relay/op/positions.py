"""The int64 tensors of positions from which translations compute indices and masks."""

from __future__ import annotations

from tensel import relax
from tensel.relax import op as R
from tensel.relax.struct_info import Dims
from tensel.relay.op.table import CallSite
from tensel.tir.expr import PrimExpr


def as_scalar(size: int | PrimExpr) -> relax.Expr:
    """A number or a dimension as a tensor of rank 0."""
    if isinstance(size, int):
        return relax.const(int(size), "int64")
    return R.from_scalars([size], [], "int64")


def along(site: CallSite, vector: relax.Expr, size: PrimExpr, axis: int, rank: int) -> relax.Expr:
    """A vector of this size, reshaped to broadcast along `axis` of a tensor of that rank."""
    return R.reshape(vector, site.shape([size, *[1] * (rank - 1 - axis)]))


def positions_along(site: CallSite, dims: Dims, axis: int) -> relax.Expr:
    """Each element's coordinate along `axis`, in a shape that broadcasts to `dims`."""
    return along(site, R.arange(dims[axis]), dims[axis], axis, len(dims))
