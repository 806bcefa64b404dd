"""Converters of the operators that scatter or accumulate values at tensors of indices."""

from __future__ import annotations

import math

from tensel import tir
from tensel.frontend.building.indices import require_non_negative
from tensel.frontend.building.node import dimension, has_no_elements, scalar, shape_of
from tensel.frontend.torch.converters.indexing import at_least_vector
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


def _bincount(site: Site, x: Expr, weights: Expr | None, least: Size) -> Expr:
    x = site.operand(require_non_negative(site, x), "int64")
    last = site.single(op.maximum(op.max(x), const(-1, "int64")), "an index")
    empty = op.zeros(site.sizes([tir.max(last + 1, *as_dims([least]))]), site.dtype)
    shares = op.ones_like(x, site.dtype) if weights is None else site.operand(weights)
    return op.scatter_elements(empty, x, shares, 0, "add")


def _embedding_bag(
    site: Site,
    table: Expr,
    ids: Expr,
    offsets: Expr,
    for_gradients: bool,
    mode: int,
    is_sparse: bool,
    weights: Expr | None,
    has_last_offset: bool,
    padding: int,
) -> list[Expr]:
    """Reduces bags of embeddings. Modes 0, 1 and 2 are the sum, the mean and the maximum.

    Padding entries go to one extra bag, which is sliced off at the end.
    """
    ids, offsets = (
        site.operand(each, "int64") for each in (require_non_negative(site, ids), offsets)
    )
    (count,), bags = shape_of(ids), shape_of(offsets)[0] - int(has_last_offset)
    zero, end = op.zeros([1], "int64"), op.reshape(dimension(count), [1])
    gaps = op.subtract(op.concat([offsets, end]), op.concat([zero, offsets]))
    first, least = (site.single(x, "an offset") for x in (op.take(gaps, const(0), 0), op.min(gaps)))
    site.rules.require(
        (first == 0) & (least >= 0), "the offsets must rise from 0 to at most {}", count
    )
    bag_of_id = op.subtract(op.bucketize(op.arange(count), offsets, right=True), const(1, "int64"))
    bag_of_id = op.where(op.equal(ids, const(padding, "int64")), dimension(bags), bag_of_id)
    rows = site.wide(op.take(table, ids, 0))
    if weights is not None:
        rows = site.emit(op.multiply(rows, op.expand_dims(site.wide(weights), [1])))
    places, how = op.expand_dims(bag_of_id, [1]), "max" if mode == 2 else "add"
    start = op.full([bags + 1, shape_of(table)[1]], scalar(-math.inf if mode == 2 else 0, rows))
    result: Expr = op.scatter_nd(start, places, rows, how)
    ones = op.ones([count, 1], site.working)
    sizes = op.scatter_nd(op.zeros([bags + 1, 1], site.working), places, ones, "add")
    if mode:
        result = result if mode == 2 else op.divide(result, sizes)
        result = op.where(op.greater(sizes, scalar(0, rows)), result, scalar(0, rows))
    return [op.strided_slice(result, [0], [0], [bags], assume_inbound=True)]


CONVERTERS: dict[str, Converter] = {
    "_embedding_bag": _embedding_bag,
    "_embedding_bag_forward_only": _embedding_bag,
    "bincount": _bincount,
    "index_reduce": _index_reduce,
    "masked_scatter": _masked_scatter,
    "scatter": _scatter,
    "scatter_add": lambda site, *args: _scatter(site, *args, reduce="add"),
    "scatter_reduce": _scatter,
}
