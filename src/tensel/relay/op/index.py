"""Gathers and scatters: operators that read or write elements at computed indices."""

from __future__ import annotations

from typing import Any

from tensel import relax
from tensel.error import ModelError
from tensel.relax import op as R
from tensel.relax.op.shape_rules import normalize_axis
from tensel.relay.op.op_attrs import TakeAttrs
from tensel.relay.op.table import CallSite, operator, rank_of
from tensel.tir.expr import IntImm
from tensel.tir.op import product


@operator("take", TakeAttrs)
def take(site: CallSite, data: relax.Expr, indices: relax.Expr, attrs: TakeAttrs) -> Any:
    """The elements at `indices` along an axis, or in the flattened data.

    The first `batch_dims` axes of both are paired. "clip" clamps indices and "wrap" takes them
    modulo the size. In mode "fast" they may count from the end, and one out of range is an error.
    """
    if attrs.axis is None:
        return R.take(R.flatten(data), indices, 0, attrs.mode)
    dims, counts = site.dims(data), site.dims(indices)
    axis = normalize_axis(attrs.axis, len(dims))
    batch = attrs.batch_dims + len(counts) * (attrs.batch_dims < 0)
    if not 0 <= batch <= min(axis, len(counts)):
        room = f"axis {axis} and indices of rank {len(counts)}"
        raise ModelError(f"batch_dims={attrs.batch_dims} does not fit {room}")
    if not batch:
        return R.take(data, indices, axis, attrs.mode)
    # Flatten the axes up to `axis` into one. Each index is then offset by the start of its row.
    shared = site.same_shape(dims[:batch], counts[:batch], "the batches")
    outer, own, total = (*shared, *dims[batch:axis]), counts[batch:], product(dims[: axis + 1])
    within = R.take(R.arange(dims[axis]), indices, 0, attrs.mode)
    within = R.reshape(within, site.shape([*shared, *[1] * (axis - batch), *own]))
    starts = R.multiply(R.arange(product(outer)), R.from_scalars([dims[axis]], [], "int64"))
    starts = R.reshape(starts, site.shape([*outer, *[1] * len(own)]))
    rows = R.reshape(data, site.shape([total, *dims[axis + 1 :]]))
    return R.take(rows, R.add(starts, within), 0, "clip")


@operator("gather", "GatherAttrs")
def gather(site: CallSite, data: relax.Expr, axis: int, indices: relax.Expr) -> Any:
    """As `torch.gather`: each index replaces the coordinate along `axis` of its own position."""
    return R.gather_elements(data, indices, axis)


def _coordinates_last(indices: relax.Expr) -> relax.Expr:
    """Moves the axis of coordinates from first, as Relay has it, to last, as the graph does."""
    return R.permute_dims(indices, [*range(1, rank_of(indices)), 0])


@operator("gather_nd", "GatherNDAttrs")
def gather_nd(
    site: CallSite,
    data: relax.Expr,
    indices: relax.Expr,
    batch_dims: int = 0,
    index_rank: int | None = None,
) -> Any:
    """`data[*indices]`. The first `batch_dims` axes of the data and of each index are paired."""
    rows = site.emit(_coordinates_last(indices))
    *shape, depth = site.dims(rows)
    if index_rank is not None:
        rows = R.reshape(rows, site.shape([*shape, index_rank]))
    elif not isinstance(depth, IntImm):
        raise ModelError("the first dimension of the indices must be a constant, or index_rank")
    return R.gather_nd(data, rows, batch_dims)


@operator("adv_index")
def adv_index(site: CallSite, inputs: relax.Expr) -> Any:
    """The first tensor, indexed as in NumPy by the others, which broadcast together."""
    if len(tensors := site.fields(inputs)) < 2:
        raise ModelError("needs a tensor and its indices")
    return R.index_tensor(tensors[0], tensors[1:])


@operator("scatter_elements", "ScatterElementsAttrs")
def scatter_elements(
    site: CallSite,
    data: relax.Expr,
    indices: relax.Expr,
    updates: relax.Expr,
    axis: int = 0,
    reduction: str = "update",
) -> Any:
    """A copy of `data` with the updates at the places that `gather` would read."""
    return R.scatter_elements(data, indices, updates, axis, reduction)


@operator("scatter_nd", "ScatterNDAttrs")
def scatter_nd(
    site: CallSite, data: relax.Expr, indices: relax.Expr, updates: relax.Expr, mode: str = "update"
) -> Any:
    """A copy of `data` with the updates at the places that `gather_nd` would read."""
    return R.scatter_nd(data, _coordinates_last(indices), updates, mode)
