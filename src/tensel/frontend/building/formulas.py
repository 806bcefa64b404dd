"""Elementwise formulas without a graph operator of their own, such as `atan2`, and p-norms."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

from tensel.frontend.building.node import Node, dtype_of, scalar, shape_of
from tensel.relax import Expr, op


def times(x: Expr, factor: float, like: Expr | None = None) -> Expr:
    """`x * factor`. If `x` has not been emitted, `like` gives its dtype."""
    return x if factor == 1 else op.multiply(x, scalar(factor, like or x))


def add_terms(node: Node, x: Expr, *terms: Expr | None) -> Expr:
    """Adds the terms that are not None. Each must broadcast to the shape of `x`."""
    given = [node.emit(term) for term in terms if term is not None]
    for term in given:
        node.rules.broadcast_to(shape_of(term), shape_of(node.emit(x)))
    return node.emit(reduce(op.add, given, x))


def is_negative(x: Expr) -> Expr:
    """Whether `x` is below zero or is -0.0, whose reciprocal shows its sign."""
    zero = scalar(0, x)
    return op.logical_or(op.less(x, zero), op.less(op.divide(scalar(1, x), x), zero))


def copysign(x: Expr, other: Expr) -> Expr:
    """The magnitude of `x` with the sign of `other`."""
    return op.where(is_negative(other), op.negative(op.abs(x)), op.abs(x))


def atan2(y: Expr, x: Expr) -> Expr:
    """C's `atan2`. Equal magnitudes are a special case, since 0 / 0 and inf / inf are NaN."""
    abs_y, abs_x = op.abs(y), op.abs(x)
    equal_ratio = op.astype(op.not_equal(y, scalar(0, x)), dtype_of(x))
    acute = op.atan(op.where(op.equal(abs_y, abs_x), equal_ratio, op.divide(abs_y, abs_x)))
    return copysign(op.where(is_negative(x), op.subtract(scalar(math.pi, x), acute), acute), y)


def clamped(x: Expr, low: Expr | None, high: Expr | None) -> Expr:
    """`x` limited by the bounds that are given. `high` wins if they cross."""
    x = x if low is None else op.maximum(x, low)
    return x if high is None else op.minimum(x, high)


def p_norm(x: Expr, p: float, total: Callable[[Expr], Expr]) -> Expr:
    """The norm for a finite `p` other than 0. The function `total` sums the p-th powers."""
    if p == 1:
        return total(op.abs(x))
    if p == 2:
        return op.sqrt(total(op.square(x)))
    return op.power(total(op.power(op.abs(x), scalar(p, x))), scalar(1 / p, x))
