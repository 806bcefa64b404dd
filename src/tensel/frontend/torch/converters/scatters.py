"""Converters of the operators that scatter or accumulate values at tensors of indices."""

from __future__ import annotations

from collections.abc import Sequence

from tensel import tir
from tensel.frontend.building.axes import reshaped, slice_axis
from tensel.frontend.building.indices import require_non_negative
from tensel.frontend.building.node import dimension, has_no_elements, scalar, shape_of
from tensel.frontend.torch.converters.indexing import at_least_vector, index_put
from tensel.frontend.torch.site import Converter, Operand, Site, Size
from tensel.ir import dtype as dtypes
from tensel.relax import Expr, ShapeExpr, const, op
from tensel.relax.struct_info import as_dims
from tensel.tir.op import product

_REDUCTIONS = {
    "sum": "add",
    "mean": "add",
    "prod": "mul",
    "multiply": "mul",
    "amax": "max",
    "amin": "min",
}


def _scatter(
    site: Site,
    x: Expr,
    dim: int,
    index: Expr,
    source: Operand,
    *,
    reduce: str = "update",
    include_self: bool = True,
) -> Expr:
    """The source may be larger than the index, and then only its leading part is used."""
    if has_no_elements(index):
        return x
    index = at_least_vector(site, require_non_negative(site, index))
    result = at_least_vector(site, x)
    sizes, new = shape_of(index), site.operand(source)
    if shape_of(new):
        for size, most in zip(sizes, shape_of(new), strict=True):
            site.rules.require(size <= most, "{} indices have only {} values", size, most)
        new = op.strided_slice(new, range(len(sizes)), [0] * len(sizes), sizes, None, True)
    new, how = site.emit(op.broadcast_to(new, sizes)), _REDUCTIONS.get(reduce, reduce)
    if site.dtype == "bool":
        how = {"add": "max", "mul": "min"}.get(how, how)
    elif how != "update":
        result, new = site.wide(result), site.wide(new)
    # Replace the old elements by a neutral start. For a maximum or minimum, any new value serves.
    if not include_self:
        start = new if how in ("max", "min") else op.full_like(new, scalar(how == "mul", new))
        result = site.emit(op.scatter_elements(result, index, start, dim))
    result = site.emit(op.scatter_elements(result, index, new, dim, how))
    if reduce == "mean":
        own = op.full_like(result, scalar(include_self, new))
        counts = op.scatter_elements(own, index, op.ones_like(new), dim, "add")
        divide = op.divide if dtypes.is_float(site.dtype) else op.floor_divide
        result = divide(result, op.maximum(counts, scalar(1, new)))
    return op.reshape(result, ShapeExpr(shape_of(x)))


def _masked_scatter(site: Site, x: Expr, mask: Expr, source: Expr) -> Expr:
    shape = ShapeExpr(site.rules.broadcast(shape_of(x), shape_of(mask)))
    chosen = op.astype(op.flatten(op.broadcast_to(mask, shape)), "int64")
    wanted, given = site.single(op.sum(chosen), "a count"), product(shape_of(source))
    site.rules.require(wanted <= given, "the mask takes {} elements of only {}", wanted, given)
    # Append an element, so that even an empty source has one to read and discard.
    values = op.concat([op.flatten(source), op.zeros([1], site.dtype)])
    taken = op.take(values, op.cumsum(chosen, 0, exclusive=True), 0, "clip")
    return op.where(mask, op.reshape(taken, shape), x)


def _index_reduce(
    site: Site, x: Expr, dim: int, index: Expr, source: Expr, reduce: str, *, include_self: bool
) -> Expr:
    column = op.expand_dims(op.flatten(index), range(1, len(shape_of(x)) - site.axis(x, dim)))
    every = site.emit(op.broadcast_to(column, shape_of(at_least_vector(site, source))))
    return _scatter(site, x, dim, every, source, reduce=reduce, include_self=include_self)


def _put(site: Site, x: Expr, index: Expr, source: Expr, accumulate: bool) -> Expr:
    flat, places, new = (site.emit(op.flatten(each)) for each in (x, index, source))
    return reshaped(index_put(site, flat, [places], new, accumulate), *shape_of(x))


def _compacted(site: Site, x: Expr, mask: Expr, length: Size, fill: Expr) -> Expr:
    """The elements that `mask` chooses, cut or filled to a vector of this `length`."""
    chosen, end = op.flatten(mask), dimension(length)
    places = op.where(chosen, op.minimum(op.cumsum(chosen, 0, "int64", True), end), end)
    found = op.scatter_elements(op.full([length + 1], fill), places, op.flatten(x), 0)
    return slice_axis(site, found, 0, 0, length)


def _masked_scatter_backward(site: Site, adjoint: Expr, mask: Expr, sizes: Sequence[Size]) -> Expr:
    every, shape = op.broadcast_to(mask, shape_of(adjoint)), as_dims(sizes)
    return reshaped(_compacted(site, adjoint, every, product(shape), site.operand(0)), *shape)


def _nonzero_static(site: Site, x: Expr, *, size: Size, fill_value: int) -> Expr:
    if not (shape := shape_of(x)):
        return op.zeros([size, 0], "int64")
    every, missing = op.arange(product(shape)), const(-1, "int64")
    places = op.expand_dims(_compacted(site, every, site.operand(x, "bool"), size, missing), [1])
    sizes = [tir.max(each, 1) for each in shape]
    strides = [product(sizes[axis + 1 :]) for axis in range(len(sizes))]
    steps, periods = (site.known_tensor(each, [len(sizes)]) for each in (strides, sizes))
    coordinates = op.floor_mod(op.floor_divide(places, steps), periods)
    return op.where(op.equal(places, missing), const(fill_value, "int64"), coordinates)


CONVERTERS: dict[str, Converter] = {
    "index_reduce": _index_reduce,
    "masked_scatter": _masked_scatter,
    "masked_scatter_backward": _masked_scatter_backward,
    "nonzero_static": _nonzero_static,
    "put": _put,
    "scatter": _scatter,
    "scatter_add": lambda site, *args: _scatter(site, *args, reduce="add"),
    "scatter_reduce": _scatter,
}
