"""`softmax` and `log_softmax`. They are public in `nn`."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensel import te, tir
from tensel.relax.expr import Call, Expr
from tensel.relax.op.definition import Operator
from tensel.relax.op.math.reductions import (
    accumulator_of,
    per_row,
    reduce_over,
    widened,
    widened_array,
)
from tensel.relax.op.shape_rules import ShapeRules, normalize_axis
from tensel.relax.op.terms import Term, ops
from tensel.relax.struct_info import Dims
from tensel.tir.expr import PrimExpr


class Softmax(Operator, name="nn.softmax"):
    axis: int

    like = 0
    domain = "floats"

    def check_shapes(self, rules: ShapeRules, x: te.Tensor) -> None:
        normalize_axis(self.axis, x.ndim)

    def compute(self, shape: Dims, x: te.Tensor) -> te.Tensor:
        axes = [normalize_axis(self.axis, x.ndim)]
        peak = reduce_over(te.max, shape, axes, lambda *i: widened(x[i]), "peak")
        weights = te.compute(shape, lambda *i: tir.exp(widened(x[i]) - peak(*i)), "weights")
        total = reduce_over(te.sum, shape, axes, weights, "total")
        # The total is at least 1, and at most the length of the axis, so its reciprocal is normal.
        factor = per_row(shape, axes, lambda *i: 1 / total(*i), "factor")
        return te.compute(shape, lambda *i: (weights[i] * factor(*i)).astype(x.dtype), "softmax")

    def evaluate(self, x: np.ndarray) -> Any:
        x = widened_array(x)
        weights = np.exp(x - x.max(self.axis, keepdims=True, initial=-np.inf))
        return weights / weights.sum(self.axis, keepdims=True)

    def gradient(self, g: Term, y: Term, x: Term) -> Any:
        g, y = g.widened(), y.widened()
        return (g - ops.sum(g * y, self.axis, True)) * y


def softmax(data: Expr, axis: int = -1) -> Call:
    """`exp(data) / sum(exp(data))` along an axis, computed without overflow."""
    return Softmax(axis).call(data)


class LogSoftmax(Softmax, name="nn.log_softmax"):
    def compute(self, shape: Dims, x: te.Tensor) -> te.Tensor:
        axes = [normalize_axis(self.axis, x.ndim)]
        peak = reduce_over(te.max, shape, axes, lambda *i: widened(x[i]), "peak")

        def shifted(*i: PrimExpr) -> PrimExpr:
            return widened(x[i]) - peak(*i)

        def exp_below_peak(*i: PrimExpr) -> PrimExpr:
            return tir.Select.of(shifted(*i) == 0, 0.0, tir.exp(shifted(*i)))

        def is_peak(*i: PrimExpr) -> PrimExpr:
            return (shifted(*i) == 0).astype(accumulator_of(x.dtype))

        # The maximum contributes exp(0) = 1 to the sum, which would round away much smaller terms.
        # So the maxima are counted apart, and `log1p` gets the sum without one of them.
        rest = reduce_over(te.sum, shape, axes, exp_below_peak, "rest")
        peaks = reduce_over(te.sum, shape, axes, is_peak, "peaks")
        offset = per_row(shape, axes, lambda *i: tir.log1p(rest(*i) + (peaks(*i) - 1)), "offset")
        return te.compute(
            shape, lambda *i: (shifted(*i) - offset(*i)).astype(x.dtype), "log_softmax"
        )

    def evaluate(self, x: np.ndarray) -> Any:
        x = widened_array(x)
        shifted = x - x.max(self.axis, keepdims=True, initial=-np.inf)
        return shifted - np.logaddexp.reduce(shifted, self.axis, keepdims=True)

    def gradient(self, g: Term, y: Term, x: Term) -> Any:
        g = g.widened()
        return g - ops.sum(g, self.axis, True) * ops.exp(y.widened())


def log_softmax(data: Expr, axis: int = -1) -> Call:
    """The logarithm of `softmax`. It stays accurate where the softmax itself would underflow."""
    return LogSoftmax(axis).call(data)
