"""Converters of `embedding_bag` and its gradients."""

from __future__ import annotations

import math

from tensel.error import UnsupportedError
from tensel.frontend.building.axes import slice_axis
from tensel.frontend.building.indices import require_non_negative
from tensel.frontend.building.node import dimension, scalar, shape_of
from tensel.frontend.torch.site import Converter, Site, Size
from tensel.frontend.torch.symbols import formula_of
from tensel.relax import Expr, const, op
from tensel.tir.expr import PrimExpr

_SUM, _MEAN, _MAX = range(3)


def _bags_of(site: Site, ids: Expr, offsets: Expr) -> Expr:
    """For each id, the last bag that starts at or before it."""
    after = op.bucketize(op.arange(shape_of(ids)[0]), site.operand(offsets, "int64"), right=True)
    return site.emit(op.subtract(after, const(1, "int64")))


def _without_padding(site: Site, ids: Expr, offsets: Expr, padding: Size, bags: PrimExpr) -> Expr:
    """As `_bags_of`, but padding goes to one more bag after the last."""
    is_padding = op.equal(site.operand(ids, "int64"), dimension(padding))
    return site.emit(op.where(is_padding, dimension(bags), _bags_of(site, ids, offsets)))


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
    """Reduces bags of embeddings.

    The other results serve the backward pass: each id's bag, the sizes of the bags, and the id
    from which each maximum came.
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
    bag_of_id = _without_padding(site, ids, offsets, padding, bags)
    rows = site.wide(op.take(table, ids, 0))
    if weights is not None:
        rows = site.emit(op.multiply(rows, op.expand_dims(site.wide(weights), [1])))
    places, shape = op.expand_dims(bag_of_id, [1]), [bags + 1, shape_of(table)[1]]
    start = op.full(shape, scalar(-math.inf if mode == _MAX else 0, rows))
    result: Expr = op.scatter_nd(start, places, rows, "max" if mode == _MAX else "add")
    sizes = op.scatter_nd(op.zeros([bags + 1], "int64"), places, op.ones_like(ids), "add")
    winners: Expr = op.zeros([_traced_length(site, 3, bags)], "int64")
    if mode == _MAX:
        is_beaten = op.less(rows, op.take(result, bag_of_id, 0, "clip"))
        entrants = op.where(is_beaten, dimension(count), op.expand_dims(op.arange(count), [1]))
        firsts = op.scatter_nd(op.full(shape, dimension(count)), places, entrants, "min")
        winners = slice_axis(site, op.take(op.concat([ids, zero]), firsts, 0, "clip"), 0, 0, bags)
    if mode != _SUM:
        column = site.wide(op.expand_dims(sizes, [1]))
        result = result if mode == _MAX else op.divide(result, column)
        result = op.where(op.greater(column, scalar(0, rows)), result, scalar(0, rows))
    return [
        slice_axis(site, result, 0, 0, bags),
        slice_axis(site, _bags_of(site, ids, offsets), 0, 0, _traced_length(site, 1, count)),
        slice_axis(site, sizes, 0, 0, _traced_length(site, 2, bags)),
        winners,
    ]


def _traced_length(site: Site, result: int, otherwise: PrimExpr) -> PrimExpr:
    """The length of a result. It depends on the device, and on the kernel that PyTorch chooses."""
    length = site.symbols.translate(formula_of(site.expected[result].shape[0]))
    return otherwise if length is None else length


def _adjoint_rows(site: Site, adjoint: Expr, bag_of_id: Expr) -> Expr:
    """The adjoint of each id's bag, which is zero for the bag after the last."""
    zeros = op.zeros([1, shape_of(adjoint)[1]], site.working)
    return site.emit(op.take(op.concat([site.wide(adjoint), zeros]), bag_of_id, 0, "clip"))


def _table_gradient(
    site: Site,
    adjoint: Expr,
    ids: Expr,
    offsets: Expr,
    stored_bags: Expr,
    sizes: Expr,
    winners: Expr,
    length: Size,
    scales_by_frequency: bool,
    mode: int,
    is_sparse: bool,
    weights: Expr | None,
    padding: Size,
) -> Expr:
    if scales_by_frequency or is_sparse:
        raise UnsupportedError("a sparse or frequency-scaled gradient of `embedding_bag`")
    bags, features = shape_of(adjoint)
    zeros, adjoint = op.zeros([length, features], site.working), site.wide(adjoint)
    column = site.wide(op.expand_dims(slice_axis(site, sizes, 0, 0, bags), [1]))
    if mode == _MAX:
        shares = op.where(op.greater(column, scalar(0, column)), adjoint, scalar(0, column))
        return op.scatter_elements(zeros, winners, shares, 0, "add")
    if mode == _MEAN:
        adjoint = site.emit(op.divide(adjoint, op.maximum(column, scalar(1, column))))
    rows = _adjoint_rows(site, adjoint, _without_padding(site, ids, offsets, padding, bags))
    if weights is not None:
        rows = op.multiply(rows, op.expand_dims(site.wide(weights), [1]))
    return op.scatter_nd(zeros, op.expand_dims(site.operand(ids, "int64"), [1]), rows, "add")


def _weights_gradient(
    site: Site,
    adjoint: Expr,
    table: Expr,
    ids: Expr,
    offsets: Expr,
    stored_bags: Expr,
    mode: int,
    padding: Size,
) -> Expr:
    bag_of_id = _without_padding(site, ids, offsets, padding, shape_of(adjoint)[0])
    rows = site.wide(op.take(table, ids, 0))
    return op.sum(op.multiply(_adjoint_rows(site, adjoint, bag_of_id), rows), [1])


CONVERTERS: dict[str, Converter] = {
    "_embedding_bag": _embedding_bag,
    "_embedding_bag_backward": _table_gradient,
    "_embedding_bag_forward_only": _embedding_bag,
    "_embedding_bag_per_sample_weights_backward": _weights_gradient,
}
