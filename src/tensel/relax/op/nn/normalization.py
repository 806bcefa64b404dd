"""The base classes of all norms, then layer and RMS normalisation, which are public in `nn`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from tensel import te, tir
from tensel.relax.expr import Call, Expr
from tensel.relax.op.adjoints import adjoints_of
from tensel.relax.op.definition import Operator, in_domain
from tensel.relax.op.math.reductions import (
    Reader,
    mean_square,
    moment_arrays,
    moments,
    per_row,
    widened,
    widened_array,
    widening_reader,
)
from tensel.relax.op.nn.standardization import Standardize
from tensel.relax.op.shape_rules import ShapeRules, as_axes, need_rank, normalize_axes
from tensel.relax.op.terms import Term, apply, ops
from tensel.relax.struct_info import Dims
from tensel.tir.expr import PrimExpr

Axes = Sequence[int]


class Norm(Operator):
    """Operands: the data, then weights whose shape is the data's dimensions at some axes."""

    epsilon: float

    like: ClassVar[int | tuple[int, ...]] = 0

    def result_dtype(self, *operands: str) -> str:
        in_domain("floats", *operands)
        return max(operands)  # The known dtypes are equal, and an unknown one is "", the least.

    def _check_weights(self, rules: ShapeRules, x: te.Tensor, axes: Axes, weights: Any) -> None:
        dims = [x.shape[axis] for axis in normalize_axes(axes, x.ndim)]
        for weight in weights:
            need_rank("the weights", weight.shape, len(dims))
            rules.same_shape(dims, weight.shape, "the data and the weights")

    def _normalized(self, shape: Dims, axes: Axes, value: Reader, variance: Reader) -> Reader:
        """A reader of `value / sqrt(variance + epsilon)`, with one square root for each row."""
        factor = per_row(shape, axes, lambda *i: tir.rsqrt(variance(*i) + self.epsilon), "factor")
        return lambda *i: value(*i) * factor(*i)


def _weight(weight: te.Tensor, axes: Axes, index: Dims) -> PrimExpr:
    return widened(weight[[index[axis] for axis in axes]])


def _weight_array(weight: np.ndarray, axes: Axes, rank: int) -> np.ndarray:
    padded = widened_array(weight).reshape(weight.shape + (1,) * (rank - weight.ndim))
    return np.moveaxis(padded, range(weight.ndim), axes)


def spread(weight: Term, axes: Axes, rank: int) -> Term:
    """A weight in a shape that broadcasts against the data, whose `axes` it runs along."""
    ordered = weight.permute(sorted(range(weight.ndim), key=axes.__getitem__))
    dims = iter(ordered.shape)
    return ordered.reshape(
        [next(dims) if axis in axes else 1 for axis in range(min(axes, default=rank), rank)]
    )


def gathered(adjoint: Term, axes: Axes) -> Term:
    """The adjoint of a weight, from that of its `spread` form broadcast to the data."""
    total: Term = ops.sum(adjoint, [axis for axis in range(adjoint.ndim) if axis not in axes])
    return total.permute(map(sorted(axes).index, axes))


class AffineNorm(Norm):
    """Standardises the data, multiplies it by gamma if `scale`, and adds beta if `center`."""

    center: bool
    scale: bool

    def _standardized(
        self, shape: Dims, axes: Axes, value: Reader, mean: Reader, variance: Reader
    ) -> Reader:
        return self._normalized(shape, axes, lambda *i: value(*i) - mean(*i), variance)

    def _affine(self, shape: Dims, axes: Axes, value: Reader, gamma: Any, beta: Any) -> te.Tensor:
        def at(*i: PrimExpr) -> PrimExpr:
            scaled = value(*i) * _weight(gamma, axes, i) if self.scale else value(*i)
            return (scaled + _weight(beta, axes, i) if self.center else scaled).astype(beta.dtype)

        return te.compute(shape, at, self.op.name.rpartition(".")[2])

    def _standardized_array(self, x: np.ndarray, mean: Any, variance: Any) -> Any:
        return (x - mean) / np.sqrt(variance + self.epsilon)

    def _affine_array(self, x: np.ndarray, axes: Axes, gamma: np.ndarray, beta: np.ndarray) -> Any:
        x = x * _weight_array(gamma, axes, x.ndim) if self.scale else x
        return x + _weight_array(beta, axes, x.ndim) if self.center else x

    def _affine_gradient(self, g: Term, axes: Axes, standard: Term, gamma: Term) -> list[Any]:
        """The adjoints of the standardised data, of gamma and of beta."""
        return [
            g * spread(gamma.widened(), axes, g.ndim) if self.scale else g,
            gathered(g * standard, axes) if self.scale else None,
            gathered(g, axes) if self.center else None,
        ]


class LayerNorm(AffineNorm, name="nn.layer_norm"):
    axes: tuple[int, ...]

    operands = ("tensor", "tensor", "tensor")

    def check_shapes(self, rules: ShapeRules, x: te.Tensor, *weights: te.Tensor) -> None:
        self._check_weights(rules, x, self.axes, weights)

    def compute(self, shape: Dims, x: te.Tensor, gamma: te.Tensor, beta: te.Tensor) -> te.Tensor:
        axes, value = normalize_axes(self.axes, x.ndim), widening_reader(x)
        standard = self._standardized(shape, axes, value, *moments(shape, axes, value))
        return self._affine(shape, axes, standard, gamma, beta)

    def evaluate(self, x: np.ndarray, gamma: np.ndarray, beta: np.ndarray) -> Any:
        x = widened_array(x)
        standard = self._standardized_array(x, *moment_arrays(x, self.axes))
        return self._affine_array(standard, self.axes, gamma, beta)

    def gradient(self, g: Term, y: Term, x: Term, gamma: Term, beta: Term) -> Any:
        axes, x = normalize_axes(self.axes, x.ndim), x.widened()
        standard = apply(Standardize(tuple(axes), self.epsilon, True), x)
        of_standard, *of_weights = self._affine_gradient(g.widened(), axes, standard, gamma)
        return adjoints_of(standard, of_standard, [x]) + of_weights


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
    norm = LayerNorm(float(epsilon), bool(center), bool(scale), as_axes(axes))
    return norm.call(data, gamma, beta)


class RMSNorm(Norm, name="nn.rms_norm"):
    axes: tuple[int, ...]

    operands = ("tensor", "tensor")

    def check_shapes(self, rules: ShapeRules, x: te.Tensor, weight: te.Tensor) -> None:
        self._check_weights(rules, x, self.axes, [weight])

    def compute(self, shape: Dims, x: te.Tensor, weight: te.Tensor) -> te.Tensor:
        axes, value = normalize_axes(self.axes, x.ndim), widening_reader(x)
        normalized = self._normalized(shape, axes, value, mean_square(shape, axes, value))

        def at(*i: PrimExpr) -> PrimExpr:
            return (normalized(*i) * _weight(weight, axes, i)).astype(x.dtype)

        return te.compute(shape, at, "rms_norm")

    def evaluate(self, x: np.ndarray, weight: np.ndarray) -> Any:
        x, count = widened_array(x), math.prod(x.shape[axis] for axis in self.axes)
        root = np.sqrt(np.square(x).sum(self.axes, keepdims=True) / count + self.epsilon)
        return x / root * _weight_array(weight, self.axes, x.ndim)

    def gradient(self, g: Term, y: Term, x: Term, weight: Term) -> Any:
        axes, x, g = normalize_axes(self.axes, x.ndim), x.widened(), g.widened()
        normalized = apply(Standardize(tuple(axes), self.epsilon, False), x)
        (of_data,) = adjoints_of(normalized, g * spread(weight.widened(), axes, x.ndim), [x])
        return of_data, gathered(g * normalized, axes)


def rms_norm(
    data: Expr, weight: Expr, axes: int | Iterable[int] = -1, epsilon: float = 1e-5
) -> Call:
    """`data / sqrt(mean(data ** 2) + epsilon) * weight`, with the mean taken over `axes`."""
    return RMSNorm(float(epsilon), as_axes(axes)).call(data, weight)
