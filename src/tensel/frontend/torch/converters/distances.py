"""Converters of vector norms, and of the distances between rows."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensel import tir
from tensel.frontend.building.formulas import p_norm
from tensel.frontend.building.node import dimension, scalar, shape_of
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


def _cdist(site: Site, a: Expr, b: Expr, p: float, mode: int | None = None) -> Expr:
    a, b = site.wide(a), site.wide(b)
    return _norm(site, op.subtract(op.expand_dims(a, [-2]), op.expand_dims(b, [-3])), p, [-1])


def _pdist(site: Site, x: Expr, p: float) -> Expr:
    """The distances of all pairs of rows, in the row-major order of the upper triangle.

    A binary search of where each row of the triangle starts gives a pair's first row.
    """
    count, x = shape_of(x)[0], site.wide(x)
    pairs, one = op.arange(count * tir.max(count - 1, 0) // 2), const(1, "int64")
    starts = op.cumsum(op.subtract(dimension(count - 1), op.arange(count)), 0, exclusive=True)
    second_row = op.bucketize(pairs, starts, right=True)
    first = op.subtract(second_row, one)
    second = op.add(op.subtract(pairs, op.take(starts, first, 0, "clip")), second_row)
    return _norm(site, op.subtract(*(op.take(x, i, 0, "clip") for i in (first, second))), p, [-1])


CONVERTERS: dict[str, Converter] = {
    "_cdist_forward": _cdist,
    "_pdist_forward": _pdist,
    "linalg_vector_norm": _norm,
}
