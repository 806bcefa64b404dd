"""Operators that join, permute, repeat and broadcast tensors."""

from __future__ import annotations

import string
from collections.abc import Iterable
from typing import Any

from tensel import relax, te, tir
from tensel.error import ModelError
from tensel.relax import op as R
from tensel.relax.op.movement.layouts import Layout
from tensel.relax.op.shape_rules import among, need_least_rank
from tensel.relay.expr import Expr, TupleWrapper
from tensel.relay.op.op_attrs import ConcatenateAttrs, StackAttrs, TransposeAttrs
from tensel.relay.op.positions import as_scalar
from tensel.relay.op.record import Ints
from tensel.relay.op.table import CallSite, operator, rank_of
from tensel.relay.op.windows import axis_letters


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


@operator("layout_transform", "LayoutTransformAttrs")
def layout_transform(site: CallSite, data: relax.Expr, src_layout: str, dst_layout: str) -> Any:
    """Reorders and blocks the axes, as from "NCHW" to "NCHW16c"."""
    letters = "".join(filter(str.isupper, src_layout))
    source, _ = Layout(src_layout, letters), Layout(dst_layout, letters)
    plain = source.check(site, te.Tensor(site.dims(data)))
    if not source.is_plain:
        order = axis_letters(src_layout, site.dims(data))
        places = [order.index(c) for axis in letters for c in (axis, axis.lower()) if c in order]
        data = R.reshape(R.permute_dims(data, places), site.shape(plain))
    # The graph's operator calls the axes of its operand A, B, C and so on.
    own = string.ascii_uppercase[: len(letters)]
    renaming = str.maketrans(letters + letters.lower(), own + own.lower())
    return R.layout_transform(data, dst_layout.translate(renaming))


@operator("matrix_set_diag", "MatrixSetDiagAttrs")
def matrix_set_diag(
    site: CallSite,
    data: relax.Expr,
    diagonal: relax.Expr,
    k: Ints = (0,),
    align: str = "RIGHT_LEFT",
) -> Any:
    """Replaces diagonal `k` of each matrix, or those from `k[1]` down to `k[0]` by one row each.

    `align` gives the end of its row at which a short diagonal lies: above the main one, and below.
    """
    need_least_rank("the data", dims := site.dims(data), 2)
    among("align", align, ("LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"))
    if len(k) not in (1, 2) or k[0] > k[-1]:
        raise ModelError(f"{list(k)} is neither a diagonal nor a range of them")
    (low, high), (*batch, height, width) = (k[0], k[-1]), dims
    (longest,) = site.simplify([tir.min(height + min(high, 0), width - max(low, 0))])
    counts = [high - low + 1] * (low != high)
    site.same_shape([*batch, *counts, longest], site.dims(diagonal), "the band and its values")
    rows, columns = R.expand_dims(R.arange(height), 1), R.arange(width)
    offsets, zero = R.subtract(columns, rows), as_scalar(0)
    lengths = R.minimum(
        R.add(as_scalar(height), R.minimum(offsets, zero)),
        R.subtract(as_scalar(width), R.maximum(offsets, zero)),
    )
    above, below = (relax.const(side == "RIGHT") for side in align.split("_"))
    is_right = R.where(R.greater_equal(offsets, zero), above, below)
    margins = R.where(is_right, R.subtract(as_scalar(longest), lengths), zero)
    starts = R.multiply(R.subtract(as_scalar(high), offsets), as_scalar(longest))
    flat = R.reshape(diagonal, site.shape([*batch, longest * (high - low + 1)]))
    values = R.take(flat, R.add(R.add(starts, margins), R.minimum(rows, columns)), -1, "clip")
    return R.where(R.equal(R.clip(offsets, low, high), offsets), values, data)
