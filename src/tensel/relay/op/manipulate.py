"""Operators that join, permute, repeat and broadcast tensors."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tensel import relax
from tensel.relax import op as R
from tensel.relay.expr import Expr, TupleWrapper
from tensel.relay.op.op_attrs import ConcatenateAttrs, StackAttrs, TransposeAttrs
from tensel.relay.op.record import Ints
from tensel.relay.op.table import CallSite, operator, rank_of


@operator("concatenate", ConcatenateAttrs)
def concatenate(site: CallSite, data: relax.Expr, axis: int) -> Any:
    """Joins tensors along an axis. Their dtypes and other dimensions must agree."""
    return R.concat(site.fields(data), int(axis))


@operator("stack", StackAttrs)
def stack(site: CallSite, data: relax.Expr, axis: int) -> Any:
    """Joins tensors of one type along a new axis."""
    return R.stack(site.fields(data), int(axis))


@operator("transpose", TransposeAttrs)
def transpose(site: CallSite, data: relax.Expr, axes: Ints | None = None) -> Any:
    """Reorders all the axes; reverses them if none are given."""
    return R.permute_dims(data, axes)


@operator("repeat", "RepeatAttrs")
def repeat(site: CallSite, data: relax.Expr, repeats: int, axis: int | None = None) -> Any:
    """Repeats each element along an axis, or along the flattened tensor."""
    return R.repeat(data, repeats, axis)


@operator("tile", "TileAttrs")
def tile(site: CallSite, data: relax.Expr, reps: Ints) -> Any:
    """Repeats the whole tensor along each axis. The counts align with the last axes."""
    return R.tile(data, reps)


@operator("reverse", "ReverseAttrs")
def reverse(site: CallSite, data: relax.Expr, axis: int) -> Any:
    """Reverses the order of the elements along an axis."""
    return R.flip(data, axis)


@operator("trilu", "TriluAttrs")
def trilu(site: CallSite, data: relax.Expr, k: int = 0, upper: bool = True) -> Any:
    """The upper or lower triangle of each matrix, from the diagonal `k`, with zeros elsewhere."""
    return (R.triu if upper else R.tril)(data, k)


@operator("meshgrid", "MeshgridAttrs")
def _meshgrid(site: CallSite, parts: relax.Expr, indexing: str = "ij") -> Any:
    return R.meshgrid([x if rank_of(x) else R.flatten(x) for x in site.fields(parts)], indexing)


def meshgrid(data: Iterable[Expr], indexing: str = "ij") -> TupleWrapper:
    """Coordinate grids: each vector broadcast along the axes of all the others."""
    vectors = list(data)
    return TupleWrapper(_meshgrid(vectors, indexing=indexing), len(vectors))


@operator("einsum", "EinsumAttrs")
def einsum(site: CallSite, data: relax.Expr, equation: str) -> Any:
    """A sum of products in Einstein's notation."""
    return R.einsum(site.fields(data), equation)


@operator("broadcast_to_like")
def broadcast_to_like(site: CallSite, data: relax.Expr, broadcast_type: relax.Expr) -> Any:
    """`broadcast_to` the shape of another tensor."""
    return R.broadcast_to(data, site.dims(broadcast_type))


@operator("collapse_sum_like")
def collapse_sum_like(site: CallSite, data: relax.Expr, collapse_type: relax.Expr) -> Any:
    """Sums over the axes along which another tensor would broadcast to `data`."""
    return R.collapse_sum_to(data, site.dims(collapse_type))
