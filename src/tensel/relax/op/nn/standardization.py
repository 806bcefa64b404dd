"""The part that all norms share, and its gradient. The gradients of the norms are made of these."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensel import te, tir
from tensel.relax.op.definition import Operator
from tensel.relax.op.math.reductions import (
    Reader,
    mean_square,
    moment_arrays,
    moments,
    per_row,
    reduce_over,
    widened_array,
    widening_reader,
)
from tensel.relax.op.shape_rules import ShapeRules, normalize_axes
from tensel.relax.op.terms import Term, apply
from tensel.relax.struct_info import Dims
from tensel.tir.expr import PrimExpr
from tensel.tir.op import product


class Standardizing(Operator):
    """A row is the elements that differ only along `axes`. Unless it `centers`, its mean is 0."""

    axes: tuple[int, ...]
    epsilon: float
    centers: bool

    like = 0
    domain = "floats"

    def check_shapes(self, rules: ShapeRules, x: te.Tensor, *others: te.Tensor) -> None:
        normalize_axes(self.axes, x.ndim)
        for other in others:
            rules.same_shape(x.shape, other.shape, "the data and the adjoint")

    def _standardized(self, x: te.Tensor) -> tuple[Reader, Reader]:
        """Readers of the standardised data, and of the factor by which each row is scaled."""
        axes, value = normalize_axes(self.axes, x.ndim), widening_reader(x)
        if self.centers:
            mean, variance = moments(x.shape, axes, value)
        else:
            variance = mean_square(x.shape, axes, value)
        factor = per_row(x.shape, axes, lambda *i: tir.rsqrt(variance(*i) + self.epsilon), "factor")
        return lambda *i: (value(*i) - mean(*i) if self.centers else value(*i)) * factor(*i), factor

    def _standardized_array(self, x: np.ndarray) -> tuple[Any, Any]:
        x = widened_array(x)
        deviation = x - self._mean_array(x) if self.centers else x
        factor = 1 / np.sqrt(self._mean_array(np.square(deviation)) + self.epsilon)
        return deviation * factor, factor

    def _mean_array(self, x: np.ndarray) -> Any:
        return moment_arrays(x, self.axes)[0]


class Standardize(Standardizing, name="standardize"):
    """`(x - mean) / sqrt(variance + epsilon)`, for each row."""

    def compute(self, shape: Dims, x: te.Tensor) -> te.Tensor:
        standard, _ = self._standardized(x)
        return te.compute(shape, lambda *i: standard(*i).astype(x.dtype), "standardized")

    def evaluate(self, x: np.ndarray) -> Any:
        return self._standardized_array(x)[0]

    def gradient(self, g: Term, y: Term, x: Term) -> Any:
        return apply(StandardizeGradient(**vars(self)), x, g)


class StandardizeGradient(Standardizing, name="standardize_gradient"):
    """Takes the data and the adjoint `g` of its standardised form `y`, and gives its own.

    That is `(g - mean(g) - y * mean(g * y)) * factor`. All its stages run on one row at a time.
    """

    operands = ("tensor", "tensor")

    def compute(self, shape: Dims, x: te.Tensor, g: te.Tensor) -> te.Tensor:
        axes, adjoint = normalize_axes(self.axes, x.ndim), widening_reader(g)
        standard, factor = self._standardized(x)

        def mean(term: Reader, name: str) -> Reader:
            total, count = (
                reduce_over(te.sum, shape, axes, term, name),
                product(shape[a] for a in axes),
            )
            return per_row(shape, axes, lambda *i: total(*i) / count, f"mean_{name}")

        aligned = mean(lambda *i: adjoint(*i) * standard(*i), "aligned")
        common = mean(adjoint, "adjoint") if self.centers else None

        def at(*i: PrimExpr) -> PrimExpr:
            own = adjoint(*i) if common is None else adjoint(*i) - common(*i)
            return ((own - standard(*i) * aligned(*i)) * factor(*i)).astype(x.dtype)

        return te.compute(shape, at, "standardize_gradient")

    def evaluate(self, x: np.ndarray, g: np.ndarray) -> Any:
        (standard, factor), g = self._standardized_array(x), widened_array(g)
        own = g - self._mean_array(g) if self.centers else g
        return (own - standard * self._mean_array(g * standard)) * factor
