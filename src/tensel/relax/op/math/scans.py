"""Prefix scans such as `cumsum`, and `argmax` and `argmin`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from tensel import te, tir
from tensel.ir import dtype as dtypes
from tensel.relax.expr import Call, Expr
from tensel.relax.op.definition import Shape
from tensel.relax.op.math.arithmetic import AsType, log_of_exp_sum
from tensel.relax.op.math.reductions import (
    Reduction,
    reduce_over,
    widened,
    widened_array,
)
from tensel.relax.op.portable_nest import NestOperator, PortableNest
from tensel.relax.op.shape_rules import ShapeRules, normalize_axis, replaced
from tensel.relax.op.terms import Term, ops
from tensel.relax.struct_info import UNKNOWN_RANK
from tensel.tir.expr import PrimExpr
from tensel.tir.op import product, ravel, unravel


class Scan(NestOperator):
    """A prefix scan. Subclasses give its operation as `combiner` and as NumPy's `ufunc`."""

    axis: int | None
    dtype: str
    exclusive: bool

    ufunc: ClassVar[np.ufunc]
    combiner: ClassVar[Callable[[PrimExpr, PrimExpr], PrimExpr]]
    domain = "numbers"

    def identity(self, dtype: str) -> Any:
        """The total of no elements."""
        return self.ufunc.identity

    def result_dtype(self, *operands: str) -> Any:
        return super().result_dtype(self.dtype or operands[0])

    def result_rank(self, *ranks: int) -> int:
        return 1 if self.axis is None else UNKNOWN_RANK

    def shaped_like(self, *args: Expr) -> int | None:
        return None if self.axis is None else 0

    def result_shape(self, rules: ShapeRules, x: te.Tensor) -> Shape:
        if self.axis is None:
            return [product(x.shape)]
        normalize_axis(self.axis, x.ndim)
        return x.shape

    def write(
        self, nest: PortableNest, result: te.Tensor, x: te.Tensor, *, is_by_rows: bool = True
    ) -> None:
        """With `is_by_rows`, the scans of adjacent columns advance together."""
        shape, dtype = result.shape, result.dtype
        axis = normalize_axis(self.axis or 0, len(shape))
        # Floats accumulate in float64, because a large float32 total would round late terms away.
        start = tir.const(self.identity(dtype), "float64" if dtypes.is_float(dtype) else dtype)
        # Unless the last axis is the scanned one, each of its positions has an independent total.
        across = shape[axis + 1 :][-1:] if is_by_rows else ()
        others = replaced(shape, axis, 1)[: len(shape) - len(across)]
        with nest.grid(others) as row:
            total = nest.allocate(across, start.dtype, "total")
            with nest.rows(across) as column:
                nest.store(total, column, start)
            with nest.loop(shape[axis], "k") as k, nest.rows(across) as column:
                at = *replaced(row, axis, k), *column
                term = x[unravel(k, x.shape) if self.axis is None else at].astype(dtype)
                before = nest.let("before", total[tuple(column)])
                after = nest.let("after", type(self).combiner(before, term.astype(start.dtype)))
                nest.store(total, column, after)
                nest.store(result, at, before if self.exclusive else after)

    def evaluate(self, x: np.ndarray) -> Any:
        x = widened_array(AsType(self.dtype).evaluate(x) if self.dtype else x)
        rows = x.ravel() if self.axis is None else x.swapaxes(self.axis, -1)
        totals = self.ufunc.accumulate(np.insert(rows, 0, self.identity(x.dtype.name), -1), -1)
        totals = totals[..., :-1] if self.exclusive else totals[..., 1:]
        return totals.swapaxes(self.axis or 0, -1)

    def _later_sums(self, terms: Term) -> Any:
        """For each element, the sum of `terms` over the results that it is a part of."""
        axis = self.axis or 0
        return ops.flip(ops.cumsum(ops.flip(terms, axis), axis, None, self.exclusive), axis)


class CumSum(Scan, name="cumsum"):
    ufunc = np.add
    combiner = operator.add

    def gradient(self, g: Term, y: Term, x: Term) -> Any:
        return self._later_sums(g).reshape(x.shape)


class CumProd(Scan, name="cumprod"):
    ufunc = np.multiply
    combiner = operator.mul

    def gradient(self, g: Term, y: Term, x: Term) -> Any:
        """A row's first zero is scanned as a 1. After it, every gradient is 0."""
        axis, row = self.axis or 0, x.astype(y.dtype).reshape(y.shape)
        is_zero = ops.equal(row, 0)
        is_reached = ops.equal(ops.cumsum(is_zero, axis, "int64", True), 0)
        skipping = ops.cumprod(ops.where(is_zero & is_reached, 1, row), axis, None, self.exclusive)
        found = ops.where(is_zero, self._later_sums(g * skipping), self._later_sums(g * y) / row)
        return ops.where(is_reached, found, 0).reshape(x.shape)


class LogCumSumExp(Scan, name="log_cumsum_exp"):
    """The logarithm of the running sum of exponentials."""

    ufunc = np.logaddexp
    combiner = log_of_exp_sum
    domain = "floats"


class CumMax(Scan, name="cummax"):
    """The running maximum. From a NaN on, it is NaN."""

    ufunc = np.maximum
    combiner = tir.max  # type: ignore[assignment]

    def identity(self, dtype: str) -> Any:
        return -np.inf if dtypes.is_float(dtype) else np.iinfo(dtype).min


def cumsum(
    data: Expr, axis: int | None = None, dtype: str | None = None, exclusive: bool = False
) -> Call:
    """The cumulative sum along `axis`, or of the flattened tensor if that is None.

    With `exclusive`, each sum leaves out its own element. The result has `dtype` if that is given,
    and otherwise the dtype of `data`.
    """
    return CumSum(axis, dtypes.canonical(dtype), bool(exclusive)).call(data)


def cumprod(
    data: Expr, axis: int | None = None, dtype: str | None = None, exclusive: bool = False
) -> Call:
    """The cumulative product, with the options of `cumsum`."""
    return CumProd(axis, dtypes.canonical(dtype), bool(exclusive)).call(data)


class ArgExtreme(Reduction):
    """Two plain reductions: the extreme value, then the first position that holds it or a NaN."""

    axis: int | None  # type: ignore[assignment]

    domain = None
    fixed_dtype = "int64"

    def axes(self, rank: int) -> list[int]:
        return list(range(rank)) if self.axis is None else [normalize_axis(self.axis, rank)]

    def result_shape(self, rules: ShapeRules, x: te.Tensor) -> Shape:
        for axis in self.axes(x.ndim):
            rules.require(x.shape[axis] > 0, f"axis {axis} has no elements to choose from")
        return super().result_shape(rules, x)

    def reduce(self, x: te.Tensor, axes: list[int]) -> Callable[..., PrimExpr]:
        extreme, dims = super().reduce(x, axes), [x.shape[axis] for axis in axes]

        def position(*i: PrimExpr) -> PrimExpr:
            is_extreme = (widened(x[i]) == extreme(*i)) | tir.isnan(x[i])
            return tir.Select.of(is_extreme, ravel([i[axis] for axis in axes], dims), product(dims))

        return reduce_over(te.min, x.shape, axes, position, "position")


class ArgMax(ArgExtreme, name="argmax"):
    reducer = te.max

    def evaluate(self, x: np.ndarray) -> Any:
        return np.argmax(widened_array(x), self.axis, keepdims=self.keepdims)


class ArgMin(ArgExtreme, name="argmin"):
    reducer = te.min

    def evaluate(self, x: np.ndarray) -> Any:
        return np.argmin(widened_array(x), self.axis, keepdims=self.keepdims)


def argmax(x: Expr, axis: int | None = None, keepdims: bool = False) -> Call:
    """The int64 index of the first maximum along `axis`, or in the flattened tensor.

    NaN counts as the maximum. An empty axis is an error.
    """
    return ArgMax(axis, bool(keepdims)).call(x)


def argmin(x: Expr, axis: int | None = None, keepdims: bool = False) -> Call:
    """The int64 index of the first minimum along `axis`, or in the flattened tensor.

    NaN counts as the minimum. An empty axis is an error.
    """
    return ArgMin(axis, bool(keepdims)).call(x)
