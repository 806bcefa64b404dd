"""The second half of attention, `softmax(scores) @ values`, for all attention operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensel import te, tir
from tensel.error import ModelError
from tensel.relax.op.definition import Operator, Shape
from tensel.relax.op.linalg.matmuls import Matmul
from tensel.relax.op.math.reductions import (
    accumulator_of,
    converted,
    reduce_over,
    widened_array,
)
from tensel.relax.op.nn.softmaxes import Softmax
from tensel.relax.op.shape_rules import ShapeRules, broadcast_indices
from tensel.relax.op.terms import Term, ops
from tensel.relax.struct_info import Dims
from tensel.tir.expr import PrimExpr


def attend(
    scores: te.Tensor, value: Callable[..., PrimExpr], width: PrimExpr, drops_nan: bool = False
) -> te.Tensor:
    """`softmax(scores) @ values`. `value(*batch, key, column)` is an element of the values.

    The division by each row's total comes last, so that a kernel can sum one block of keys after
    another. `stages.softmax_matmul` checks for exactly these stages.
    """
    shape, last = scores.shape, [scores.ndim - 1]
    row_max = reduce_over(te.max, shape, last, scores, "peak")
    weights = te.compute(shape, lambda *i: tir.exp(scores[i] - row_max(*i)), "weights")
    total, kept = reduce_over(te.sum, shape, last, weights, "total"), weights
    if drops_nan:
        kept = te.compute(
            shape, lambda *i: tir.Select.of(tir.isnan(total(*i)), 0, weights[i]), "kept"
        )
    key = te.reduce_axis((0, shape[-1]), "key")

    def weighted_sum(*i: PrimExpr) -> PrimExpr:
        return te.sum(kept[*i[:-1], key.var] * value(*i[:-2], key.var, i[-1]), key)

    weighted = te.compute([*shape[:-1], width], weighted_sum, "mixed")

    def normalized(*i: PrimExpr) -> PrimExpr:
        """Divides by the row's total, which is at least 1 unless it is NaN or there are no keys."""
        return weighted[i] / tir.Select.of(total(*i) > 0, total(*i), 1)

    return te.compute(weighted.shape, normalized, "attended")


class SoftmaxMatmul(Operator, name="softmax_matmul"):
    """`matmul(softmax(scores), values)`. With `drops_nan`, weights that are NaN count as 0."""

    drops_nan: bool

    operands = ("tensor", "tensor")
    domain = "floats"

    def result_shape(self, rules: ShapeRules, scores: te.Tensor, values: te.Tensor) -> Shape:
        if not 2 <= values.ndim <= scores.ndim:
            raise ModelError("needs matrices of scores, and as many of values or fewer")
        rules.equal(scores.shape[-1], values.shape[-2], "the contracted dimensions")
        rules.broadcast_to(values.shape[:-2], scores.shape[:-2])
        return *scores.shape[:-1], values.shape[-1]

    def compute(self, shape: Dims, scores: te.Tensor, values: te.Tensor) -> te.Tensor:
        wide = accumulator_of(scores.dtype)
        matrices = converted(values, wide)

        def value(*i: PrimExpr) -> PrimExpr:
            return matrices[*broadcast_indices(i[:-2], values.shape[:-2], shape[:-2]), *i[-2:]]

        attended = attend(converted(scores, wide), value, shape[-1], self.drops_nan)
        return converted(attended, scores.dtype)

    def evaluate(self, scores: np.ndarray, values: np.ndarray) -> Any:
        weights = Softmax(-1).evaluate(scores)
        return np.where(np.isnan(weights) & self.drops_nan, 0, weights) @ widened_array(values)

    def gradient(self, g: Term, y: Term, scores: Term, values: Term) -> Any:
        """A query that sees no key passes nothing on, so that its NaN stays in its own row."""
        weights = ops.nn.softmax(scores)
        weights = ops.where(ops.isnan(weights), 0, weights)
        of_weights, of_values = Matmul("").gradient(g, y, weights, values)
        return Softmax(-1).gradient(of_weights, weights, scores), of_values
