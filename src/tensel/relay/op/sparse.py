"""Operators on lists of coordinates: sparse tensors, segments, and flat indices."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tensel import relax
from tensel.error import ModelError
from tensel.relax import op as R
from tensel.relax.op.definition import in_domain
from tensel.relax.op.shape_rules import need_least_rank, need_rank
from tensel.relay.expr import Call, Expr, const
from tensel.relay.op.elementwise import as_dtype
from tensel.relay.op.positions import as_scalar
from tensel.relay.op.record import Attrs, Sizes
from tensel.relay.op.table import CallSite, dtype_of, operator, rank_of, register
from tensel.tir.expr import ExprLike


def _wide(site: CallSite, indices: relax.Expr) -> relax.Expr:
    in_domain("integers", dtype_of(indices))
    return site.emit(as_dtype(indices, "int64"))


def _row_major_strides(shape: relax.Expr) -> relax.Expr:
    return R.flip(R.cumprod(R.flip(shape, 0), 0, exclusive=True), 0)


def _coordinates(flat: relax.Expr, shape: relax.Expr) -> relax.Expr:
    """The coordinates of each flat index, along a new last axis."""
    return R.floor_mod(R.floor_divide(R.expand_dims(flat, -1), _row_major_strides(shape)), shape)


@operator("unravel_index")
def unravel_index(site: CallSite, indices: relax.Expr, shape: relax.Expr) -> Any:
    """The coordinates of flat indices in a tensor of that shape, with a row for each axis."""
    need_rank("the shape", site.dims(shape), 1)
    rank = rank_of(indices)
    found = _coordinates(_wide(site, indices), _wide(site, shape))
    return R.astype(R.permute_dims(found, [rank, *range(rank)]), dtype_of(indices))


@operator("invert_permutation")
def invert_permutation(site: CallSite, data: relax.Expr) -> Any:
    """The vector `y` for which `y[data[i]]` is `i`."""
    need_rank("the permutation", dims := site.dims(data), 1)
    return R.scatter_elements(R.zeros_like(data), data, R.arange(dims[0], dtype=dtype_of(data)))


class SparseToDenseAttrs(Attrs):
    output_shape: Sizes


@register("sparse_to_dense", SparseToDenseAttrs, arity=3)
def _sparse_to_dense(
    site: CallSite,
    attrs: SparseToDenseAttrs,
    indices: relax.Expr,
    values: relax.Expr,
    default: relax.Expr,
) -> Any:
    if (rank := rank_of(indices)) > 2:
        raise ModelError(f"the indices cannot have rank {rank}")
    rows = site.emit(R.expand_dims(indices, range(rank, 2)))
    count = site.dims(rows)[0]
    rows = R.reshape(rows, site.shape([count, len(attrs.output_shape)]))
    updates = R.broadcast_to(values, [count])
    background = R.full(site.shape(attrs.output_shape), default, dtype_of(values))
    return R.scatter_nd(background, rows, updates)


def sparse_to_dense(
    sparse_indices: Expr,
    output_shape: Iterable[ExprLike] | Expr,
    sparse_values: Expr,
    default_value: float | Expr = 0,
) -> Call:
    """A tensor with each value at its row of coordinates, and `default_value` elsewhere."""
    default = default_value if isinstance(default_value, Expr) else const(default_value, "float64")
    return _sparse_to_dense(sparse_indices, sparse_values, default, output_shape=output_shape)


@operator("sparse_reshape", outputs=lambda attrs: 2)
def sparse_reshape(
    site: CallSite, sparse_indices: relax.Expr, prev_shape: relax.Expr, new_shape: relax.Expr
) -> Any:
    """The rows of coordinates after a reshape, and `new_shape` with its -1 worked out."""
    need_rank("the indices", dims := site.dims(sparse_indices), 2)
    site.same_shape(dims[1:], site.dims(prev_shape), "a row of indices and the old shape")
    need_rank("the new shape", site.dims(new_shape), 1)
    old, new, one = _wide(site, prev_shape), _wide(site, new_shape), as_scalar(1)
    is_inferred = R.equal(new, as_scalar(-1))
    known = R.maximum(R.prod(R.where(is_inferred, one, new)), one)
    new = site.emit(R.where(is_inferred, R.floor_divide(R.prod(old), known), new))
    flat = R.sum(R.multiply(_wide(site, sparse_indices), _row_major_strides(old)), 1)
    rows = _coordinates(flat, new)
    return [R.astype(rows, dtype_of(sparse_indices)), R.astype(new, dtype_of(new_shape))]


@operator("sparse_fill_empty_rows", outputs=lambda attrs: 3)
def sparse_fill_empty_rows(
    site: CallSite,
    sparse_indices: relax.Expr,
    sparse_values: relax.Expr,
    dense_shape: relax.Expr,
    default_value: relax.Expr,
) -> Any:
    """Adds `default_value` at the start of each row that has no entry, and sorts by row.

    Gives the int64 coordinates, the values, and whether each row was empty.
    """
    need_rank("the indices", dims := site.dims(sparse_indices), 2)
    site.same_shape(dims[:1], site.dims(sparse_values), "the indices and the values")
    indices = _wide(site, sparse_indices)
    (height,) = site.symbols_for(site.emit(R.take(_wide(site, dense_shape), R.arange(1))))
    used = R.take(indices, as_scalar(0), 1)
    is_empty = site.emit(
        R.scatter_elements(R.ones([height], "bool"), used, R.zeros_like(used, "bool"))
    )
    found = site.with_symbolic_shape(R.nonzero(is_empty))
    count = site.dims(found)[1]
    in_first_column = R.astype(R.equal(R.arange(dims[1]), as_scalar(0)), "int64")
    added = R.multiply(R.reshape(found, site.shape([count, 1])), in_first_column)
    default = R.reshape(as_dtype(default_value, dtype_of(sparse_values)), site.shape([]))
    rows, values = R.concat([indices, added]), R.concat([sparse_values, R.full([count], default)])
    order = R.argsort(R.take(rows, as_scalar(0), 1), dtype="int64")
    return [R.take(rows, order, 0, "clip"), R.take(values, order, 0, "clip"), is_empty]


@operator("segment_sum", "SegmentSumAttrs")
def segment_sum(
    site: CallSite, data: relax.Expr, segment_ids: relax.Expr, num_segments: int | None = None
) -> Any:
    """Sums the rows that have the same id, and leaves out any after the last id.

    By default, the greatest id is the last segment.
    """
    need_least_rank("the data", dims := site.dims(data), 1)
    need_rank("the ids", site.dims(segment_ids), 1)
    rows = R.strided_slice(data, [0], [0], site.dims(segment_ids), assume_inbound=True)
    ids = _wide(site, segment_ids)
    count: Any = num_segments
    if count is None:
        greatest = R.max(R.nn.pad(ids, [0, 1], "constant", -1), keepdims=True)
        (count,) = site.symbols_for(site.emit(R.add(greatest, as_scalar(1))))
    totals = R.zeros(site.shape([count, *dims[1:]]), dtype_of(data))
    return R.scatter_nd(totals, R.expand_dims(ids, 1), rows, "add")
