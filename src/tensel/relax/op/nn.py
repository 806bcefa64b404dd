"""Operators of neural networks."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from tensel import te, tir
from tensel.relax.expr import Call, Expr
from tensel.relax.op.arithmetic import erf_array
from tensel.relax.op.definition import Operator, Shape
from tensel.relax.op.elementwise import Elementwise, in_domain, unary
from tensel.relax.op.normalization import layer_norm, rms_norm
from tensel.relax.op.shape_rules import ShapeRules, normalize_axis
from tensel.relax.op.statistical import per_row, reduce_over, widened, widened_array
from tensel.relax.struct_info import Dims
from tensel.tir.expr import PrimExpr

__all__ = [
    "gelu",
    "gelu_tanh",
    "layer_norm",
    "leakyrelu",
    "log_softmax",
    "relu",
    "rms_norm",
    "silu",
    "softmax",
    "softplus",
]


def _activation(name: str, formula: Callable[[Any, Any], Any]) -> Callable[[Expr], Call]:
    """`formula(x, f)` serves for both meanings: `f` holds the functions that suit `x`."""
    return unary(
        f"nn.{name}",
        lambda x: formula(widened(x), tir).astype(x.dtype),
        lambda x: formula(widened_array(x), _NUMPY),
    )


_NUMPY = SimpleNamespace(erf=erf_array, tanh=np.tanh, sigmoid=lambda x: 1 / (1 + np.exp(-x)))

relu = unary("nn.relu", lambda x: tir.max(x, 0), lambda x: np.maximum(x, 0), takes="numbers")
silu = _activation("silu", lambda x, f: x * f.sigmoid(x))
gelu = _activation("gelu", lambda x, f: x * (0.5 + 0.5 * f.erf(x * math.sqrt(0.5))))
gelu_tanh = _activation(
    "gelu_tanh",
    lambda x, f: x * (0.5 + 0.5 * f.tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x))),
)


class LeakyRelu(Elementwise, name="nn.leakyrelu"):
    alpha: float

    domain = "floats"

    def element(self, x: PrimExpr) -> PrimExpr:
        return tir.Select.of(x < 0, (widened(x) * self.alpha).astype(x.dtype), x)

    def evaluate(self, x: np.ndarray) -> Any:
        return np.where(x < 0, widened_array(x) * self.alpha, widened_array(x))


def leakyrelu(data: Expr, alpha: float = 0.01) -> Call:
    """Scales the negative elements by `alpha`."""
    return LeakyRelu(float(alpha)).call(data)


class Softplus(Elementwise, name="nn.softplus"):
    beta: float
    threshold: float

    domain = "floats"

    def element(self, x: PrimExpr) -> PrimExpr:
        scaled = widened(x) * self.beta
        smooth = (tir.max(scaled, 0) + tir.log1p(tir.exp(-tir.abs(scaled)))) / self.beta
        return tir.Select.of(scaled > self.threshold, x, smooth.astype(x.dtype))

    def evaluate(self, x: np.ndarray) -> Any:
        x = widened_array(x)
        return np.where(
            x * self.beta > self.threshold, x, np.logaddexp(0, x * self.beta) / self.beta
        )


def softplus(data: Expr, beta: float = 1.0, threshold: float = 20.0) -> Call:
    """`log(1 + exp(beta * x)) / beta`, or `x` itself where `beta * x` exceeds the threshold."""
    return Softplus(float(beta), float(threshold)).call(data)


class Softmax(Operator, name="nn.softmax"):
    axis: int

    def result_dtype(self, *operands: str) -> str:
        return in_domain("floats", *operands)

    def result_shape(self, rules: ShapeRules, x: te.Tensor) -> Shape:
        normalize_axis(self.axis, x.ndim)
        return x.shape

    def compute(self, shape: Dims, x: te.Tensor) -> te.Tensor:
        axes = [normalize_axis(self.axis, x.ndim)]
        peak = reduce_over(te.max, shape, axes, lambda *i: widened(x[i]), "peak")
        weights = te.compute(shape, lambda *i: tir.exp(widened(x[i]) - peak(*i)), "weights")
        total = reduce_over(te.sum, shape, axes, weights, "total")
        return te.compute(shape, lambda *i: (weights[i] / total(*i)).astype(x.dtype), "softmax")

    def evaluate(self, x: np.ndarray) -> Any:
        x = widened_array(x)
        weights = np.exp(x - x.max(self.axis, keepdims=True, initial=-np.inf))
        return weights / weights.sum(self.axis, keepdims=True)


def softmax(data: Expr, axis: int = -1) -> Call:
    """The exponentials along an axis, scaled to sum to 1."""
    return Softmax(axis).call(data)


class LogSoftmax(Softmax, name="nn.log_softmax"):
    def compute(self, shape: Dims, x: te.Tensor) -> te.Tensor:
        axes = [normalize_axis(self.axis, x.ndim)]
        peak = reduce_over(te.max, shape, axes, lambda *i: widened(x[i]), "peak")

        def shifted(*i: PrimExpr) -> PrimExpr:
            return widened(x[i]) - peak(*i)

        total = reduce_over(te.sum, shape, axes, lambda *i: tir.exp(shifted(*i)), "total")
        offset = per_row(shape, axes, lambda *i: tir.log(total(*i)), "offset")
        return te.compute(
            shape, lambda *i: (shifted(*i) - offset(*i)).astype(x.dtype), "log_softmax"
        )

    def evaluate(self, x: np.ndarray) -> Any:
        x = widened_array(x)
        shifted = x - x.max(self.axis, keepdims=True, initial=-np.inf)
        return shifted - np.log(np.exp(shifted).sum(self.axis, keepdims=True))


def log_softmax(data: Expr, axis: int = -1) -> Call:
    """The logarithm of the softmax, exact even where that is too small to hold."""
    return LogSoftmax(axis).call(data)
