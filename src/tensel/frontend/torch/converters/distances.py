"""Converters of vector norms, and of the distances between rows."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensel import tir
from tensel.frontend.building.formulas import p_norm
from tensel.frontend.building.node import dimension, has_no_elements, scalar, shape_of
from tensel.frontend.torch.site import Converter, Site
from tensel.relax import Expr, const, op


def _norm(site: Site, x: Expr, p: float, dims: Sequence[int] | None, keepdim: bool = False) -> Expr:
    x = site.operand(x, site.working)
    axes = site.axes(x, dims)
    if math.isinf(p):
        return (op.max if p > 0 else op.min)(op.abs(x), axes, keepdim)
    if p == 0:
        return op.sum(op.astype(op.not_equal(x, scalar(0, x)), site.working), axes, keepdim)
    return p_norm(x, p, lambda powers: op.sum(powers, axes, keepdim))


def _differences(site: Site, a: Expr, b: Expr) -> Expr:
    """Each row of `a` less each row of `b`."""
    a, b = site.wide(a), site.wide(b)
    return site.emit(op.subtract(op.expand_dims(a, [-2]), op.expand_dims(b, [-3])))


def _cdist(site: Site, a: Expr, b: Expr, p: float, mode: int | None = None) -> Expr:
    return _norm(site, _differences(site, a, b), p, [-1])


def _pairs(site: Site, x: Expr) -> tuple[Expr, Expr, Expr]:
    """The indices of all pairs of rows, and their differences, in the upper triangle's order.

    A binary search of where each row of the triangle starts gives a pair's first row.
    """
    count, x = shape_of(x)[0], site.wide(x)
    pairs, one = op.arange(count * tir.max(count - 1, 0) // 2), const(1, "int64")
    starts = op.cumsum(op.subtract(dimension(count - 1), op.arange(count)), 0, exclusive=True)
    second_row = op.bucketize(pairs, starts, right=True)
    first = op.subtract(second_row, one)
    second = op.add(op.subtract(pairs, op.take(starts, first, 0, "clip")), second_row)
    rows = (op.take(x, each, 0, "clip") for each in (first, second))
    return first, second, site.emit(op.subtract(*rows))


def _norm_gradient(site: Site, adjoint: Expr, x: Expr, p: float, norms: Expr) -> Expr:
    """The gradient of the rows of `x`, from that of their `norms`. It is 0 where `x` is."""
    adjoint, norms = (op.expand_dims(site.wide(each), [-1]) for each in (adjoint, norms))
    if p in (0, 1):
        slopes = op.multiply(op.sign(x), scalar(p, x))
    elif p == 2:
        slopes = op.divide(x, norms)
    elif math.isinf(p):
        is_greatest = op.equal(op.abs(x), op.max(op.abs(x), [-1], True))
        slopes = op.where(is_greatest, op.sign(x), scalar(0, x))
    else:
        slopes = op.multiply(op.sign(x), op.power(op.divide(op.abs(x), norms), scalar(p - 1, x)))
    return op.multiply(op.where(op.equal(x, scalar(0, x)), x, slopes), adjoint)


def _cdist_backward(site: Site, adjoint: Expr, a: Expr, b: Expr, p: float, norms: Expr) -> Expr:
    """It has the batch axes of both operands. If any size is 0, it has the shape of `a` instead."""
    if has_no_elements(differences := _differences(site, a, b)):
        return op.zeros_like(a)
    return op.sum(_norm_gradient(site, adjoint, differences, p, norms), [-2])


def _pdist_backward(site: Site, adjoint: Expr, x: Expr, p: float, norms: Expr) -> Expr:
    first, second, differences = _pairs(site, x)
    shares = _norm_gradient(site, adjoint, differences, p, norms)
    totals = op.index_put(op.zeros_like(x, site.working), [first], shares, True)
    return op.index_put(totals, [second], op.negative(shares), True)


def _embedding_renorm(site: Site, table: Expr, ids: Expr, most: float, p: float) -> Expr:
    """Scales down the rows at `ids` whose norm is above `most`."""
    ids = site.operand(op.flatten(ids), "int64")
    rows = site.wide(op.take(table, ids, 0))
    norms, limit = _norm(site, rows, p, [1], True), scalar(most, rows)
    shrunk = op.multiply(rows, op.divide(limit, op.add(norms, scalar(1e-7, rows))))
    return op.index_put(
        table, [ids], site.operand(op.where(op.greater(norms, limit), shrunk, rows))
    )


CONVERTERS: dict[str, Converter] = {
    "_cdist_backward": _cdist_backward,
    "_cdist_forward": _cdist,
    "_pdist_backward": _pdist_backward,
    "_pdist_forward": lambda site, x, p: _norm(site, _pairs(site, x)[2], p, [-1]),
    "embedding_renorm": _embedding_renorm,
    "linalg_vector_norm": _norm,
}
