"""Converters of the operators that reshape, slice, join, repeat or transpose."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch

from tensel.error import UnsupportedError
from tensel.frontend.building.axes import reshaped, split_by_sizes, tiled, with_inferred_dim
from tensel.frontend.building.indices import wrapped_index
from tensel.frontend.building.node import dtype_of, shape_of
from tensel.frontend.torch.aliases import example_layout
from tensel.frontend.torch.site import Converter, Site, Size
from tensel.frontend.torch.symbols import formula_of
from tensel.relax import Expr, ShapeExpr, op
from tensel.relax.op.math.arithmetic import Reinterpret
from tensel.relax.op.movement.slices import Cut, bounded
from tensel.relax.struct_info import as_dims
from tensel.tir.expr import PrimExpr, is_constant


def _view(site: Site, x: Expr, sizes: Sequence[Size]) -> Expr:
    dims = as_dims(sizes)
    if any(is_constant(dim, -1) for dim in dims):
        dims = site.stated_shape or with_inferred_dim(site.rules, shape_of(x), dims)
    return reshaped(x, *site.rules.simplify(dims))


def _expand(site: Site, x: Expr, sizes: Sequence[Size]) -> Expr:
    dims, shape = as_dims(sizes), shape_of(x)
    kept = (
        shape[axis] if is_constant(dims[axis], -1) else dims[axis] for axis in range(-len(dims), 0)
    )
    return op.broadcast_to(x, kept)


def _squeeze(site: Site, x: Expr, dims: int | Sequence[int] | None = None) -> Expr:
    """Drops the axes that PyTorch's trace dropped, and checks that just those have size 1."""
    chosen = [] if dims == [] else site.axes(x, dims)
    traced = site.traced(0)
    units = {axis for axis in chosen if formula_of(traced.shape[axis]) == 1}
    if traced.ndim - len(units) > site.expected.ndim:  # A formula such as `n - 1` was 1.
        units = {axis for axis in chosen if example_layout(traced)[0][axis] == 1}
    for axis in chosen:
        size = shape_of(x)[axis]
        is_as_traced = size == 1 if axis in units else size != 1
        site.rules.require(is_as_traced, "squeeze was traced for a size other than {}", size)
    return op.reshape(x, ShapeExpr(d for axis, d in enumerate(shape_of(x)) if axis not in units))


def slice_range(site: Site, x: Expr, axis: int, start: Any, end: Any, step: Size, like: Any) -> Any:
    """The first position and the length of a slice, for which PyTorch traced the length `like`.

    PyTorch knows the ranges of its symbols, so its formula is preferred, and checked at run time.
    """
    size = shape_of(x)[axis]
    given = as_dims([0 if start is None else start, 2**62 if end is None else end, step])
    begin, stop, stride = map(bounded, given)
    first, _, count = Cut.clamped(begin, stop, stride, size)
    stated = site.symbols.translate(like)
    first, count = site.rules.simplify([first, count])
    if stated is None or site.rules.same(stated, count):
        return first, count
    site.rules.require(
        stated == count, "a slice has {} elements, but was traced with {}", count, stated
    )
    return first, site.rules.simplify([stated])[0]


def _learn_offset(site: Site, axis: int, first: PrimExpr) -> None:
    """Binds the symbol that PyTorch makes for the offset of a view whose start comes from data."""
    if not isinstance(offset := site.expected.storage_offset(), torch.SymInt):
        return
    operand = site.traced(0)
    start, stride = map(site.symbols.translate, (operand.storage_offset(), operand.stride(axis)))
    if start is not None and stride is not None:
        site.symbols.learn(offset, start + first * stride)


def _slice(site: Site, x: Expr, dim: int, start: Any, end: Any, step: Size) -> Expr:
    axis = site.axis(x, dim)
    first, count = slice_range(site, x, axis, start, end, step, site.expected.shape[axis])
    _learn_offset(site, axis, first)
    if site.rules.same(count, shape_of(x)[axis]) and is_constant(first, 0):
        return x
    return op.strided_slice(x, [axis], [first], [first + count * step], [step], True)


def checked_index(site: Site, x: Expr, axis: int, index: Size) -> PrimExpr:
    """An index along an axis, checked to be in range and made non-negative."""
    (at,), size = as_dims([index]), shape_of(x)[axis]
    return wrapped_index(site, at, size, "index {} is outside a size of {}")


def _select(site: Site, x: Expr, dim: int, index: Size) -> Expr:
    at = checked_index(site, x, axis := site.axis(x, dim), index)
    _learn_offset(site, axis, at)
    return op.squeeze(op.strided_slice(x, [axis], [at], [at + 1], assume_inbound=True), [axis])


def _split(site: Site, x: Expr, sizes: Sequence[Size], dim: int) -> list[Expr]:
    return split_by_sizes(site, x, dim, as_dims(sizes))


def _cat(site: Site, tensors: Sequence[Expr], dim: int) -> Expr:
    """PyTorch allows an empty vector among tensors of any rank."""
    parts = [site.operand(x) for x in tensors if len(shape_of(x)) == site.expected.ndim]
    filled = [x for x in parts if not is_constant(shape_of(x)[dim], 0)] or parts[:1]
    return op.concat(filled, dim) if len(filled) > 1 else filled[0]


def _flip(site: Site, x: Expr, dims: Sequence[int]) -> Expr:
    return reduce(op.flip, dims, x) if shape_of(x) else x


def _view_as_dtype(site: Site, x: Expr, dtype: object) -> Expr:
    traced = site.traced(0).dtype
    if traced.itemsize != site.expected.dtype.itemsize or "bool" in (dtype_of(x), site.dtype):
        raise UnsupportedError(f"a view of {dtype_of(x)} as {site.dtype}")
    return Reinterpret(site.dtype).call(x)


def _same(site: Site, x: Expr) -> Expr:
    return x


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(("alias", "clone", "detach", "lift_fresh_copy"), _same),
    # These change the dtype, but the importer casts every result to its traced dtype anyway.
    **dict.fromkeys(("_to_copy", "prims.convert_element_type"), _same),
    "_unsafe_view": _view,
    "cat.default": _cat,
    "copy.default": lambda site, x, new: op.broadcast_to(site.operand(new), shape_of(x)),
    "expand": _expand,
    "flip": _flip,
    "permute": lambda site, x, dims: op.permute_dims(x, dims),
    "prims.copy_strided": lambda site, x, strides: x,
    "repeat": lambda site, x, repeats: tiled(site, x, as_dims(repeats)),
    "select.int": _select,
    "slice.Tensor": _slice,
    "split_with_sizes": _split,
    "squeeze": _squeeze,
    "tril": lambda site, x, k: op.tril(x, k),
    "triu": lambda site, x, k: op.triu(x, k),
    "unsqueeze": lambda site, x, dim: op.expand_dims(x, [dim]),
    "view.default": _view,
    "view.dtype": _view_as_dtype,
}
