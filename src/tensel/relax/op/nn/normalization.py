"""Layer normalisation and RMS normalisation. They are public in `nn`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tensel import te, tir
from tensel.relax.expr import Call, Expr
from tensel.relax.op.definition import Operator, in_domain
from tensel.relax.op.math.reductions import per_row, reduce_over, widened, widened_array
from tensel.relax.op.shape_rules import ShapeRules, as_axes, need_rank, normalize_axes
from tensel.relax.struct_info import Dims
from tensel.tir.expr import PrimExpr
from tensel.tir.op import product

Formula = Callable[..., PrimExpr]


class Norm(Operator):
    """Operands: the data, then weights whose shape is the data's dimensions at `axes`, in order."""

    axes: tuple[int, ...]
    epsilon: float

    like = 0

    def result_dtype(self, *operands: str) -> str:
        in_domain("floats", *operands)
        return max(operands)  # The known dtypes are equal, and an unknown one is "", the least.

    def check_shapes(self, rules: ShapeRules, x: te.Tensor, *weights: te.Tensor) -> None:
        axes = normalize_axes(self.axes, x.ndim)
        for weight in weights:
            need_rank("the weights", weight.shape, len(axes))
            for axis, dim in zip(axes, weight.shape, strict=True):
                rules.equal(x.shape[axis], dim, "the dimensions of the data and the weights")

    def _mean(self, shape: Dims, term: Formula, name: str) -> Formula:
        axes = normalize_axes(self.axes, len(shape))
        total = reduce_over(te.sum, shape, axes, term, name)
        return lambda *i: total(*i) / product(shape[axis] for axis in axes)

    def _normalized(self, shape: Dims, value: Formula) -> Formula:
        """`value` divided by its root mean square."""

        def square(*i: PrimExpr) -> PrimExpr:
            element = value(*i)
            return element * element

        axes = normalize_axes(self.axes, len(shape))
        mean_square = self._mean(shape, square, "squares")
        factor = per_row(
            shape, axes, lambda *i: tir.rsqrt(mean_square(*i) + self.epsilon), "factor"
        )
        return lambda *i: value(*i) * factor(*i)

    def _weight(self, weight: te.Tensor, index: Dims) -> PrimExpr:
        return widened(weight[[index[axis] for axis in self.axes]])

    def _mean_array(self, x: np.ndarray) -> Any:
        return x.sum(self.axes, keepdims=True) / math.prod(x.shape[axis] for axis in self.axes)

    def _normalized_array(self, x: np.ndarray) -> Any:
        return x / np.sqrt(self._mean_array(x * x) + self.epsilon)

    def _weight_array(self, weight: np.ndarray, rank: int) -> np.ndarray:
        padded = widened_array(weight).reshape(weight.shape + (1,) * (rank - weight.ndim))
        return np.moveaxis(padded, range(weight.ndim), self.axes)


class LayerNorm(Norm, name="nn.layer_norm"):
    center: bool
    scale: bool

    operands = ("tensor", "tensor", "tensor")

    def compute(self, shape: Dims, x: te.Tensor, gamma: te.Tensor, beta: te.Tensor) -> te.Tensor:
        # The variance takes a pass of its own: a mean of squares would cancel around a large mean.
        axes = normalize_axes(self.axes, x.ndim)
        mean = per_row(shape, axes, self._mean(shape, lambda *i: widened(x[i]), "total"), "mean")
        normalized = self._normalized(shape, lambda *i: widened(x[i]) - mean(*i))

        def at(*i: PrimExpr) -> PrimExpr:
            value = normalized(*i) * self._weight(gamma, i) if self.scale else normalized(*i)
            return (value + self._weight(beta, i) if self.center else value).astype(x.dtype)

        return te.compute(shape, at, "layer_norm")

    def evaluate(self, x: np.ndarray, gamma: np.ndarray, beta: np.ndarray) -> Any:
        x = widened_array(x)
        value = self._normalized_array(x - self._mean_array(x))
        value = value * self._weight_array(gamma, x.ndim) if self.scale else value
        return value + self._weight_array(beta, x.ndim) if self.center else value


def layer_norm(
    data: Expr,
    gamma: Expr,
    beta: Expr,
    axes: int | Iterable[int],
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Call:
    """Normalises to mean 0 and variance 1 over `axes`. `epsilon` is added to the variance.

    The result is multiplied by `gamma` if `scale`, and `beta` is added if `center`. Both have the
    data's dimensions at `axes`.
    """
    norm = LayerNorm(as_axes(axes), float(epsilon), bool(center), bool(scale))
    return norm.call(data, gamma, beta)


class RMSNorm(Norm, name="nn.rms_norm"):
    operands = ("tensor", "tensor")

    def compute(self, shape: Dims, x: te.Tensor, weight: te.Tensor) -> te.Tensor:
        normalized = self._normalized(shape, lambda *i: widened(x[i]))
        return te.compute(
            shape, lambda *i: (normalized(*i) * self._weight(weight, i)).astype(x.dtype), "rms_norm"
        )

    def evaluate(self, x: np.ndarray, weight: np.ndarray) -> Any:
        return self._normalized_array(widened_array(x)) * self._weight_array(weight, x.ndim)


def rms_norm(
    data: Expr, weight: Expr, axes: int | Iterable[int] = -1, epsilon: float = 1e-5
) -> Call:
    """`data / sqrt(mean(data ** 2) + epsilon) * weight`, with the mean taken over `axes`."""
    return RMSNorm(as_axes(axes), float(epsilon)).call(data, weight)
