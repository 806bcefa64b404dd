"""Random tensors. Each draw is a loop function, so no pass folds it or merges it with another."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from tensel import te
from tensel.frontend.building.indices import search_rows
from tensel.frontend.building.node import Node, dimension, scalar, shape_of
from tensel.ir import dtype as dtypes
from tensel.relax import Expr, ShapeExpr, op
from tensel.relax.op.definition import in_domain
from tensel.relax.op.math.reductions import accumulator_of
from tensel.relax.te_call import KernelScope
from tensel.tir.draws import rand_at
from tensel.tir.expr import ExprLike, PrimExpr


def draw(node: Node, shape: Iterable[ExprLike], dtype: str, seed: float | None) -> Expr:
    """A tensor that is uniform in [0, 1). A node's seed is an extra coordinate of each draw."""
    stream = [] if seed is None else [int(np.float64(seed).view(np.int64))]
    for dim in (dims := node.rules.simplify(shape)):
        node.rules.require_size(dim)
    scope = KernelScope()
    sizes = scope.convert(node.builder.normalize_argument(ShapeExpr(dims)))
    kernel = scope.trace(
        lambda: te.compute(sizes, lambda *i: rand_at(dtype, 0, [*stream, *i]), "drawn")
    )
    callee = node.builder.add_func(kernel.function, "draw")
    node.program.functions[callee] = kernel.function
    node.emit_requirements()
    return node.builder.emit(kernel.call(callee, scope.args).replace(span=node.span))


def integers(node: Node, shape: Sequence[ExprLike], low: PrimExpr, high: PrimExpr) -> Expr:
    """An int64 tensor that is uniform in [low, high).

    One float64 draw has 53 bits, too few to reach every number of a wide range. A second draw adds
    up to 2**32, modulo the range, which fills in the low bits without bias.
    """
    start, stop = (node.emit(op.astype(dimension(each), "uint64")) for each in (low, high))
    span = node.emit(op.subtract(stop, start))

    def below(limit: Expr) -> Expr:
        scaled = op.multiply(draw(node, shape, "float64", None), op.astype(limit, "float64"))
        return op.astype(scaled, "uint64")

    steps = op.mod(op.add(below(span), below(scalar(1 << 32, span))), span)
    return op.astype(op.add(start, steps), "int64")


def categorical(node: Node, weights: Expr, count: ExprLike, seed: float | None) -> Expr:
    """Draws `count` classes for each row, with replacement, in proportion to their `weights`.

    A sample is the first class at which the cumulative weight exceeds a uniform draw.
    """
    sums = node.emit(op.cumsum(weights, -1, "float64"))
    *rows, classes = shape_of(sums)
    thresholds = op.multiply(draw(node, [*rows, count], "float64", seed), op.max(sums, [-1], True))
    # Only NaN can make the search run past the last class.
    return op.minimum(search_rows(node, sums, thresholds, right=True), dimension(classes - 1))


def uniform(
    node: Node, shape: Sequence[ExprLike], dtype: str, seed: float | None, low: float, high: float
) -> Expr:
    """A tensor that is uniform in [low, high), also after rounding to `dtype`."""
    unit = draw(node, shape, accumulator_of(in_domain("floats", dtype)), seed)
    # Interpolate between the ends, because `high - low` could overflow.
    rest = op.subtract(scalar(1, unit), unit)
    value = op.add(op.multiply(rest, scalar(low, unit)), op.multiply(unit, scalar(high, unit)))
    # Rounding must not reach the upper end.
    first, end = np.array([low, high]).astype(dtypes.to_numpy(dtype))
    least, most = sorted([first, np.nextafter(end, first)])
    return op.clip(op.astype(value, dtype), float(least), float(most))


def normal(
    node: Node, shape: Sequence[ExprLike], dtype: str, seed: float | None, mean: float, scale: float
) -> Expr:
    """A normally distributed tensor, by the Box-Muller transform."""
    radial, angular = (
        draw(node, shape, accumulator_of(in_domain("floats", dtype)), seed) for _ in range(2)
    )
    radius = op.sqrt(
        op.multiply(op.log(op.subtract(scalar(1, radial), radial)), scalar(-2, radial))
    )
    unit = op.multiply(radius, op.cos(op.multiply(angular, scalar(math.tau, radial))))
    return op.astype(op.add(op.multiply(unit, scalar(scale, radial)), scalar(mean, radial)), dtype)
