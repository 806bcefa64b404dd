"""Converters of the operators that read or write at tensors of indices, and of slice updates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensel import relax
from tensel.frontend.building.indices import (
    nonzero_coordinates,
    require_non_negative,
    strided_indices,
)
from tensel.frontend.building.node import dtype_of, has_no_elements, shape_of
from tensel.frontend.torch.converters.views import checked_index, slice_range
from tensel.frontend.torch.site import Converter, Site, Size
from tensel.relax import Expr, ShapeExpr, op
from tensel.relax.op.definition import operator_of
from tensel.relax.op.movement.scatters import IndexPut
from tensel.relax.struct_info import as_dims
from tensel.tir.expr import IntImm, PrimExpr, is_constant

Indices = Sequence[Expr | None]


def _integer_indices(site: Site, x: Expr, indices: Indices) -> list[Expr | None]:
    """Casts indices to int64, and replaces each mask by the coordinates of its true elements."""
    found: list[Expr | None] = []
    for each in indices:
        if each is None or dtype_of(each) not in ("bool", "uint8"):
            found.append(each and site.operand(each, "int64"))
            continue
        rank = len(shape := shape_of(each))
        site.rules.same_shape(shape_of(x)[len(found) :][:rank], shape, "the tensor and its mask")
        places = nonzero_coordinates(site, each)
        found += (site.emit(op.take(places, relax.const(a, "int64"), 0)) for a in range(rank))
    return found


def _advanced_indices(site: Site, x: Expr, indices: Indices) -> tuple[dict[int, Expr], int]:
    """The indices of each indexed axis, and the result's axis at which their axes start.

    As in NumPy, the indices' axes stay in place if the indexed axes are adjacent, and otherwise
    come first.
    """
    every = enumerate(_integer_indices(site, x, indices))
    given = {axis: each for axis, each in every if each is not None}
    is_adjacent = len(given) == max(given) - min(given) + 1
    return given, min(given) if is_adjacent else 0


def _index(site: Site, x: Expr, indices: Indices) -> Expr:
    given, start = _advanced_indices(site, x, indices)
    axes, tensors = list(given), list(given.values())
    rank = max(len(shape_of(each)) for each in tensors)
    if len(axes) == 1:
        return op.take(x, tensors[0], axes[0])
    rest = [axis for axis in range(len(shape_of(x))) if axis not in axes]
    picked = op.index_tensor(op.permute_dims(x, axes + rest), tensors)
    order = [*range(rank, rank + start), *range(rank), *range(rank + start, rank + len(rest))]
    return op.permute_dims(picked, order)


def _put(site: Site, x: Expr, given: dict[int, Expr], start: int, new: Expr, adds: bool) -> Expr:
    """Writes `new` at the indices `given` for some axes.

    Each earlier axis without indices gets an `arange`, so that `x` needs no transpose.
    """
    shape, rank = shape_of(x), max(len(shape_of(each)) for each in given.values())
    between = [axis for axis in range(max(given)) if axis not in given]
    total, spread = rank + len(between), {}
    for axis, each in given.items():
        after = [1] * (total - start - rank)
        spread[axis] = op.reshape(each, ShapeExpr([*shape_of(each), *after]))
    for count, axis in enumerate(between):
        after = [1] * (total - 1 - count - rank * (count >= start))
        every = op.arange(0, shape[axis], 1, "int64")
        spread[axis] = op.reshape(every, ShapeExpr([shape[axis], *after]))
    extra = len(shape_of(new)) - (total + len(shape) - len(spread))
    new = op.squeeze(new, range(extra)) if extra > 0 else new
    return op.index_put(x, [spread[axis] for axis in sorted(spread)], new, adds)


def index_put(site: Site, x: Expr, indices: Indices, new: Expr, accumulate: bool) -> Expr:
    new, mask = site.operand(new), indices[0] if len(indices) == 1 else None
    if mask is not None and dtype_of(mask) == "bool" and not accumulate and not shape_of(new):
        shape, rank = shape_of(x), len(shape_of(mask))
        site.rules.same_shape(shape[:rank], shape_of(mask), "the tensor and its mask")
        return op.where(op.expand_dims(mask, range(rank, len(shape))), new, x)
    given, start = _advanced_indices(site, x, indices)
    if accumulate and site.dtype == "bool":
        x, new = (site.operand(each, "int64") for each in (x, new))
    return _put(site, x, given, start, new, accumulate)


def _slice_scatter(
    site: Site, x: Expr, new: Expr, dim: int, start: Any, end: Any, step: Size
) -> Expr:
    axis, new = site.axis(x, dim), site.operand(new)
    first, count = slice_range(site, x, axis, start, end, step, site.traced(1).shape[axis])
    return _write_slice(site, x, new, axis, first, count, step)


def _write_slice(
    site: Site, x: Expr, new: Expr, axis: int, first: PrimExpr, count: PrimExpr, step: Size
) -> Expr:
    """Writes `new` to a slice of `x`.

    If `x` is a parameter or the result of an `index_put`, this uses `index_put` too, because only
    that form can update a session's state in place.
    """
    if site.rules.same(count, shape_of(x)[axis]) and is_constant(first, 0):
        return new
    source = site.builder.lookup_binding(x) if isinstance(x, relax.Var) else x
    if source is not None and not isinstance(operator_of(source), IndexPut):
        return op.slice_scatter(x, new, first, first + count * step, step, axis)
    places = strided_indices([count], [step], first)
    return _put(site, x, {axis: site.emit(places)}, axis, new, False)


def _select_scatter(site: Site, x: Expr, new: Expr, dim: int, index: Size) -> Expr:
    at = checked_index(site, x, axis := site.axis(x, dim), index)
    row = site.operand(op.expand_dims(new, [axis]))
    return _write_slice(site, x, row, axis, at, IntImm("int64", 1), 1)


def _index_select(site: Site, x: Expr, dim: int, index: Expr) -> Expr:
    if not shape_of(x):
        return x
    return op.take(x, op.flatten(require_non_negative(site, index)), dim)


def at_least_vector(site: Site, x: Expr) -> Expr:
    return x if shape_of(x) else site.emit(op.reshape(x, [1]))


def _gather(site: Site, x: Expr, dim: int, index: Expr) -> Expr:
    if has_no_elements(index):
        return op.zeros(shape_of(index), site.dtype)
    places = at_least_vector(site, require_non_negative(site, index))
    picked = op.gather_elements(at_least_vector(site, x), places, dim)
    return picked if shape_of(index) else op.reshape(picked, [])


def _masked_select(site: Site, x: Expr, mask: Expr) -> Expr:
    shape = ShapeExpr(site.rules.broadcast(shape_of(x), shape_of(mask)))
    x, mask = (site.emit(op.flatten(op.broadcast_to(each, shape))) for each in (x, mask))
    return _index(site, x, [mask])


def _repeated_indices(site: Site, counts: Expr, *, output_size: Size | None) -> Expr:
    counts = site.operand(counts, "int64")
    least, total = (site.single(each(counts), "a count") for each in (op.min, op.sum))
    site.rules.require(least >= 0, "cannot repeat {} times", least)
    (length,) = site.sizes(as_dims([total if output_size is None else output_size]))
    site.rules.require(length == total, "{} repeats cannot fill a size of {}", total, length)
    return op.bucketize(op.arange(length), op.cumsum(counts), right=True)


def _embedding(site: Site, table: Expr, ids: Expr, *for_gradients: object) -> Expr:
    return op.take(table, require_non_negative(site, ids), 0)


CONVERTERS: dict[str, Converter] = {
    "_unsafe_index.Tensor": _index,
    "embedding": _embedding,
    "gather.default": _gather,
    "index.Tensor": _index,
    "index_put.default": index_put,
    "index_select.default": _index_select,
    "masked_select": _masked_select,
    "nonzero": lambda site, x: op.permute_dims(nonzero_coordinates(site, x)),
    "repeat_interleave.Tensor": _repeated_indices,
    "select_scatter": _select_scatter,
    "slice_scatter": _slice_scatter,
    "take.default": lambda site, x, index: op.take(op.flatten(x), index, 0),
}
