"""Converters of strided views: `as_strided`, `diagonal`, `unfold` and `resize`.

Tensel's tensors have no strides, so these become gathers and scatters at computed indices.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tensel import tir
from tensel.error import UnsupportedError
from tensel.frontend.building.axes import inverse_permutation, move_axis, reshaped
from tensel.frontend.building.indices import strided_indices
from tensel.frontend.building.node import shape_of
from tensel.frontend.torch.aliases import axes_by_stride, example_layout
from tensel.frontend.torch.site import Converter, Site, Size
from tensel.relax import Expr, ShapeExpr, op
from tensel.relax.struct_info import as_dims
from tensel.runtime.values.overlap import extent, may_repeat
from tensel.tir.op import product


def _in_storage_order(site: Site, x: Expr) -> tuple[Expr, list[int]]:
    """A tensor flattened in the order in which PyTorch stores it, and that order of its axes."""
    order, (sizes, strides) = axes_by_stride(site.traced(0)), example_layout(site.traced(0))
    if may_repeat(sizes, strides) or extent(sizes, strides) != math.prod(sizes):
        raise UnsupportedError("strides over a tensor that has gaps or repeats in memory")
    return site.emit(op.flatten(op.permute_dims(x, order))), order


def _view_indices(site: Site, x: Expr, sizes: Any, strides: Any, offset: Size | None) -> Expr:
    """The indices into `_in_storage_order` that an `as_strided` view reads, range-checked."""
    sizes, strides = as_dims(sizes), as_dims(strides)
    (first,) = as_dims([0])
    if offset is not None:
        if (start := site.symbols.translate(site.traced(0).storage_offset())) is None:
            raise UnsupportedError("an offset into a storage that the inputs' shapes do not tell")
        first = as_dims([offset])[0] - start
    last = first + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    is_inside = (first >= 0) & (last < product(shape_of(x)))
    site.rules.require(is_inside | (product(sizes) == 0), "the strides lead outside the tensor")
    return strided_indices(sizes, strides, first)


def _as_strided(site: Site, x: Expr, *view: Any) -> Expr:
    return op.take(_in_storage_order(site, x)[0], _view_indices(site, x, *view), 0, "clip")


def _as_strided_scatter(site: Site, x: Expr, new: Expr, *view: Any) -> Expr:
    flat, order = _in_storage_order(site, x)
    written = op.index_put(flat, [_view_indices(site, x, *view)], site.operand(new))
    stored = op.reshape(written, ShapeExpr(shape_of(x)[axis] for axis in order))
    return op.permute_dims(stored, inverse_permutation(order))


def _resize(site: Site, x: Expr, sizes: Sequence[Size]) -> Expr:
    """New elements, which PyTorch leaves uninitialised, are zeros."""
    flat, count = _in_storage_order(site, x)[0], product(as_dims(sizes))
    more = op.zeros([tir.max(count - shape_of(flat)[0], 0)], site.dtype)
    kept = op.strided_slice(op.concat([flat, more]), [0], [0], [count], assume_inbound=True)
    return reshaped(kept, *sizes)


def _diagonal_planes(site: Site, x: Expr, offset: int, *dims: int) -> tuple[list[int], Expr, Expr]:
    """Moves the two axes of a diagonal to the end, and flattens them into one.

    Returns the new order of axes, the flattened planes, and the diagonal's indices in a plane.
    """
    axes = [site.axis(x, dim) for dim in dims]
    rows, columns = (shape_of(x)[axis] for axis in axes)
    down, across = max(-offset, 0), max(offset, 0)
    count = site.rules.simplify([tir.max(tir.min(rows - down, columns - across), 0)])
    order = [axis for axis in range(len(shape_of(x))) if axis not in axes] + axes
    rest = [shape_of(x)[axis] for axis in order[:-2]]
    planes = reshaped(op.permute_dims(x, order), *rest, rows * columns)
    return order, planes, strided_indices(count, (columns + 1,), down * columns + across)


def _diagonal(site: Site, x: Expr, *where: int) -> Expr:
    _, planes, places = _diagonal_planes(site, x, *where)
    return op.take(planes, places, -1, "clip")


def _diagonal_scatter(site: Site, x: Expr, new: Expr, *where: int) -> Expr:
    order, planes, places = _diagonal_planes(site, x, *where)
    shape = [shape_of(x)[axis] for axis in order]
    every = op.broadcast_to(places, shape_of(new))
    written = reshaped(op.scatter_elements(planes, every, site.operand(new), -1), *shape)
    return op.permute_dims(written, inverse_permutation(order))


def _unfold(site: Site, x: Expr, dim: int, size: Size, step: Size) -> Expr:
    if not shape_of(x):
        return op.broadcast_to(x, [size])
    axis = site.axis(x, dim)
    length, whole = as_dims([size, shape_of(x)[axis]])
    site.rules.require(length <= whole, "a window of {} does not fit in {}", length, whole)
    counts = site.rules.simplify([(whole - length) // step + 1, length])
    windows = op.take(x, strided_indices(counts, (step, 1), 0), axis, "clip")
    rank = len(shape_of(x)) + 1
    return move_axis(windows, axis + 1, rank - 1, rank)


CONVERTERS: dict[str, Converter] = {
    "as_strided": _as_strided,
    "as_strided_scatter": _as_strided_scatter,
    "diagonal.default": _diagonal,
    "diagonal_scatter": _diagonal_scatter,
    "resize": _resize,
    "unfold": _unfold,
}
