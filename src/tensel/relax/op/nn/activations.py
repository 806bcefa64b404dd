"""Activation functions, and dropout. They are public in `nn`."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from tensel import te, tir
from tensel.relax.expr import Call, Expr, Tuple
from tensel.relax.op.definition import Operator, in_domain
from tensel.relax.op.elementwise import Elementwise, unary
from tensel.relax.op.math.arithmetic import clip, erf_array
from tensel.relax.op.math.reductions import widened, widened_array
from tensel.relax.op.movement.creation import ones_like
from tensel.relax.op.shape_rules import ShapeRules, broadcast_indices, need_rank, normalize_axis
from tensel.relax.op.terms import Term, ops
from tensel.relax.struct_info import Dims
from tensel.tir.expr import PrimExpr


def _activation(
    name: str, formula: Callable[[Any, Any], Any], slope: Callable[[Term], Term], doc: str
) -> Callable[[Expr], Call]:
    """Defines an activation by `formula(x, xp)`, where `xp` is `tir` or `_NUMPY`, to suit `x`."""
    return unary(
        f"nn.{name}",
        lambda x: formula(widened(x), tir).astype(x.dtype),
        lambda x: formula(widened_array(x), _NUMPY),
        doc=doc,
        gradient=lambda g, y, x: g.widened() * slope(x.widened()),
    )


_NUMPY = SimpleNamespace(erf=erf_array, tanh=np.tanh, sigmoid=lambda x: 1 / (1 + np.exp(-x)))

_TANH_SCALE, _TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715


def _silu_slope(x: Term) -> Term:
    gate: Term = ops.sigmoid(x)
    return gate * (1 + x * (1 - gate))


def _gelu_slope(x: Term) -> Term:
    density: Term = ops.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))
    below: Term = 0.5 + 0.5 * ops.erf(x * math.sqrt(0.5))
    return x * density + below


def _gelu_tanh_slope(x: Term) -> Term:
    square = x * x
    gate: Term = ops.tanh(_TANH_SCALE * x * (1 + _TANH_CUBIC * square))
    inner_slope = _TANH_SCALE * (1 + 3 * _TANH_CUBIC * square)
    return 0.5 * (1 + gate + x * (1 - gate * gate) * inner_slope)


relu = unary(
    "nn.relu",
    lambda x: tir.max(x, 0),
    lambda x: np.maximum(x, 0),
    takes="numbers",
    doc="`max(x, 0)`.",
    gradient=lambda g, y, x: ops.where(x < 0, 0, g),  # At 0 it is TVM's, not PyTorch's.
)
silu = _activation(
    "silu", lambda x, xp: x * xp.sigmoid(x), _silu_slope, "`x * sigmoid(x)`, also called swish."
)
gelu = _activation(
    "gelu",
    lambda x, xp: x * (0.5 + 0.5 * xp.erf(x * math.sqrt(0.5))),
    _gelu_slope,
    "The Gaussian error linear unit: `x * (1 + erf(x / sqrt(2))) / 2`.",
)
gelu_tanh = _activation(
    "gelu_tanh",
    lambda x, xp: x * (0.5 + 0.5 * xp.tanh(_TANH_SCALE * x * (1 + _TANH_CUBIC * x * x))),
    _gelu_tanh_slope,
    "The approximation of `gelu` by `tanh`.",
)


_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _selu(x: PrimExpr) -> PrimExpr:
    wide = widened(x)
    below = tir.tanh(wide * 0.5) * (tir.exp(wide) + 1)  # It is exp(x) - 1, without cancellation.
    return (tir.Select.of(wide > 0, wide, below * _SELU_ALPHA) * _SELU_SCALE).astype(x.dtype)


def _selu_array(x: np.ndarray) -> Any:
    x = widened_array(x)
    return np.where(x > 0, x, np.expm1(x) * _SELU_ALPHA) * _SELU_SCALE


selu = unary(
    "nn.selu",
    _selu,
    _selu_array,
    doc="The scaled exponential linear unit.",
    gradient=lambda g, y, x: (
        g * ops.where(x > 0, _SELU_SCALE, ops.exp(x) * (_SELU_SCALE * _SELU_ALPHA))
    ),
)


class LeakyRelu(Elementwise, name="nn.leakyrelu"):
    alpha: float

    domain = "floats"

    def element(self, x: PrimExpr) -> PrimExpr:
        return tir.Select.of(x < 0, (widened(x) * self.alpha).astype(x.dtype), x)

    def evaluate(self, x: np.ndarray) -> Any:
        return np.where(x < 0, widened_array(x) * self.alpha, widened_array(x))

    def derivative(self, g: Term, y: Term, x: Term) -> Any:
        return ops.where(x > 0, g, g * self.alpha)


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

    def derivative(self, g: Term, y: Term, x: Term) -> Any:
        scaled = x * self.beta
        return ops.where(scaled > self.threshold, g, g * ops.sigmoid(scaled))


def softplus(data: Expr, beta: float = 1.0, threshold: float = 20.0) -> Call:
    """`log(1 + exp(beta * x)) / beta`, or `x` itself where `beta * x` exceeds the threshold."""
    return Softplus(float(beta), float(threshold)).call(data)


class PRelu(Operator, name="nn.prelu"):
    axis: int

    operands, like = ("tensor", "tensor"), 0

    def result_dtype(self, *operands: str) -> str:
        in_domain("floats", *operands)
        return operands[0]

    def check_shapes(self, rules: ShapeRules, x: te.Tensor, alpha: te.Tensor) -> None:
        need_rank("alpha", alpha.shape, 1)
        rules.broadcast_to(alpha.shape, [x.shape[normalize_axis(self.axis, x.ndim)]])

    def compute(self, shape: Dims, x: te.Tensor, alpha: te.Tensor) -> te.Tensor:
        def at(*i: PrimExpr) -> PrimExpr:
            slope = alpha[broadcast_indices([i[self.axis]], alpha.shape, [shape[self.axis]])]
            return tir.Select.of(x[i] < 0, x[i] * slope, x[i])

        return te.compute(shape, at, "prelu")

    def evaluate(self, x: np.ndarray, alpha: np.ndarray) -> Any:
        return np.where(x < 0, (x.swapaxes(self.axis, -1) * alpha).swapaxes(self.axis, -1), x)

    def gradient(self, g: Term, y: Term, x: Term, alpha: Term) -> Any:
        slopes = alpha.reshape([*alpha.shape, *[1] * (x.ndim - 1 - self.axis % x.ndim)])
        of_slopes = ops.where(x > 0, 0, g * x).collapsed(slopes.shape)
        return ops.where(x > 0, g, g * slopes), of_slopes.reshape(alpha.shape)


def prelu(data: Expr, alpha: Expr, axis: int = 1) -> Call:
    """Scales the negative elements by `alpha`: a vector along `axis`, or one of length 1."""
    return PRelu(axis).call(data, alpha)


def relu6(data: Expr) -> Call:
    """`clip` between 0 and 6."""
    return clip(data, 0, 6)


class Dropout(Operator, name="nn.dropout"):
    rate: float

    like = 0
    fixed_outputs = 2

    def decompose(self, builder: Any, x: Expr) -> Expr:
        return Tuple([x, ones_like(x)])

    def evaluate(self, x: np.ndarray) -> Any:
        return x, np.ones_like(x)


def dropout(data: Expr, rate: float = 0.5) -> Call:
    """Dropout at inference time, which drops nothing: a tuple of `data` and a mask of ones."""
    return Dropout(float(rate)).call(data)
