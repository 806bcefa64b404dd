"""Reductions such as `sum` and `max`, and the building blocks of operators that contain one."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from tensel import te, tir
from tensel.ir import dtype as dtypes
from tensel.relax.expr import Call, Expr, static_shape
from tensel.relax.op.definition import Operator, Shape
from tensel.relax.op.math.arithmetic import AsType, truncated_quotient
from tensel.relax.op.shape_rules import ShapeRules, as_axes, normalize_axes
from tensel.relax.op.terms import Term, ops
from tensel.relax.struct_info import UNKNOWN_RANK, Dims, as_dims
from tensel.te import reduction
from tensel.tir.expr import Div, PrimExpr
from tensel.tir.op import product

Axes = int | Iterable[int] | None
Reducer = Callable[[PrimExpr, Any], PrimExpr]
# Takes an index, with one argument for each axis, and gives the element there.
Reader = Callable[..., PrimExpr]


def accumulator_of(dtype: str) -> str:
    """The dtype in which to accumulate: float32 for 16-bit floats, and otherwise `dtype` itself."""
    return "float32" if dtypes.is_half(dtype) else dtype


def widened(value: PrimExpr) -> PrimExpr:
    """`value` in the dtype of its accumulator."""
    return value.astype(accumulator_of(value.dtype))


def widening_reader(x: te.Tensor) -> Reader:
    return lambda *index: widened(x[index])


def converted(x: te.Tensor, dtype: str) -> te.Tensor:
    """`x` in `dtype`. A stage is added only if the dtype changes."""
    if x.dtype == dtype:
        return x
    return te.compute(x.shape, lambda *index: x[index].astype(dtype), "converted")


def widened_array(array: np.ndarray) -> np.ndarray:
    """Converts floats to float64, so that the NumPy meaning is more exact than compiled code."""
    return array.astype(np.float64) if dtypes.is_float(array.dtype.name) else array


def mean_summand(value: PrimExpr) -> PrimExpr:
    """`value` in the dtype in which the terms of a mean are summed: int64 for integers."""
    return widened(value) if dtypes.is_float(value.dtype) else value.astype("int64")


def mean_summands(x: np.ndarray) -> np.ndarray:
    """The NumPy meaning of `mean_summand`."""
    return widened_array(x) if dtypes.is_float(x.dtype.name) else x.astype(np.int64)


def tap_axes(kernel: Iterable[Any]) -> list[tir.IterVar]:
    """One reduction axis for each axis of a window."""
    return [te.reduce_axis((tir.const(0, "int64"), n), f"k{a}") for a, n in enumerate(kernel)]


def window_sum(extents: Dims, term: Reader, most_unrolled: int) -> PrimExpr:
    """The sum of `term(*tap)` over all taps of a window, as the whole formula of a stage.

    Up to `most_unrolled` terms are written out. More, or a symbolic number, make a reduction.
    """
    known = static_shape(extents)
    if known is not None and 0 < math.prod(known) <= most_unrolled:
        return reduce(tir.Add, (term(*as_dims(tap)) for tap in np.ndindex(known)))
    taps = tap_axes(extents)
    return te.sum(term(*(tap.var for tap in taps)), taps)


def reduce_over(
    reducer: Reducer, shape: Sequence[PrimExpr], axes: Sequence[int], term: Reader, name: str
) -> Reader:
    """Adds a stage that reduces `term(*index)` over `axes` of `shape`, and returns its reader.

    The reader takes an index with all axes of `shape`, and ignores the reduced ones.
    """
    loops = {axis: te.reduce_axis((0, shape[axis]), f"k{axis}") for axis in sorted(axes)}

    def row(*index: PrimExpr) -> PrimExpr:
        inside = (loops[axis].var if axis in loops else i for axis, i in enumerate(index))
        return reducer(term(*inside), loops.values())

    return per_row(shape, axes, row, name)


def per_row(shape: Sequence[PrimExpr], axes: Sequence[int], value: Reader, name: str) -> Reader:
    """Adds a stage for a `value` that does not vary along `axes`, and returns its reader.

    Both `value` and the reader take an index with all axes of `shape`.
    """
    kept = [axis for axis in range(len(shape)) if axis not in axes]

    def at(*outer: PrimExpr) -> PrimExpr:
        index = dict(zip(kept, outer, strict=True))
        return value(*(index.get(axis, 0) for axis in range(len(shape))))

    result = te.compute([shape[axis] for axis in kept], at, name)
    return lambda *index: result[[index[axis] for axis in kept]]


def moments(shape: Sequence[PrimExpr], axes: Sequence[int], value: Reader) -> tuple[Reader, Reader]:
    """Readers of the mean and the variance over `axes`.

    The variance takes a second pass, because `E[x^2] - E[x]^2` loses its digits to cancellation.
    """
    count = product(shape[axis] for axis in axes)
    total = reduce_over(reduction.sum, shape, axes, value, "total")
    mean = per_row(shape, axes, lambda *i: total(*i) / count, "mean")
    return mean, mean_square(shape, axes, lambda *i: value(*i) - mean(*i))


def mean_square(shape: Sequence[PrimExpr], axes: Sequence[int], value: Reader) -> Reader:
    """A reader of the mean of `value ** 2` over `axes`."""

    def square(*index: PrimExpr) -> PrimExpr:
        element = value(*index)
        return element * element

    squares = reduce_over(reduction.sum, shape, axes, square, "squares")
    return lambda *index: squares(*index) / product(shape[axis] for axis in axes)


def moment_arrays(x: np.ndarray, axes: Sequence[int]) -> tuple[Any, Any]:
    """The NumPy meaning of `moments`. The reduced axes are kept, with size 1."""
    count = np.float64(math.prod(x.shape[axis] for axis in axes))
    mean = x.sum(tuple(axes), keepdims=True) / count
    return mean, np.square(x - mean).sum(tuple(axes), keepdims=True) / count


class Reduction(Operator):
    """A reduction over `axis`. Subclasses set `reducer`, or override `reduce`."""

    axis: tuple[int, ...] | None
    keepdims: bool

    domain: ClassVar[str | None] = "numbers"
    reducer: ClassVar[Reducer]

    def axes(self, rank: int) -> list[int]:
        return list(range(rank)) if self.axis is None else normalize_axes(self.axis, rank)

    def result_rank(self, *ranks: int) -> int:
        return 0 if self.axis is None and not self.keepdims else UNKNOWN_RANK

    def result_shape(self, rules: ShapeRules, x: te.Tensor) -> Shape:
        axes = self.axes(x.ndim)
        dims = [(axis, 1 if axis in axes else dim) for axis, dim in enumerate(x.shape)]
        return [dim for axis, dim in dims if self.keepdims or axis not in axes]

    def reduce(self, x: te.Tensor, axes: list[int]) -> Reader:
        """Adds the stages of the reduction, and returns a reader like that of `reduce_over`."""
        return reduce_over(type(self).reducer, x.shape, axes, widening_reader(x), "reduced")

    def compute(self, shape: Dims, x: te.Tensor) -> te.Tensor:
        axes, dtype = self.axes(x.ndim), self.result_dtype(x.dtype)
        reduced = self.reduce(x, axes)

        def at(*index: PrimExpr) -> PrimExpr:
            outer = iter(index)
            full = [next(outer) if self.keepdims or a not in axes else 0 for a in range(x.ndim)]
            return reduced(*full).astype(dtype)

        return te.compute(shape, at, self.op.name.rpartition(".")[2])

    def with_kept_axes(self, reduced: Term, x: Term) -> Term:
        """The result or its adjoint, in a shape that broadcasts against the operand `x`."""
        if self.keepdims or not reduced.ndim:
            return reduced
        expanded: Term = ops.expand_dims(reduced, sorted(self.axes(x.ndim)))
        return expanded

    def count(self, x: Term) -> PrimExpr:
        """How many elements of `x` each result is made of."""
        return product(x.shape[axis] for axis in self.axes(x.ndim))


def reduction_function(kind: type[Reduction], doc: str) -> Callable[..., Call]:
    """The public function that builds a call of the reduction `kind`."""

    def build(x: Expr, axis: Axes = None, keepdims: bool = False) -> Call:
        return kind(None if axis is None else as_axes(axis), bool(keepdims)).call(x)

    build.__name__ = kind.op.name.rpartition(".")[2]
    build.__doc__ = (
        f"{doc}\n\n`axis` is one axis, several, or None for all. "
        "With `keepdims` the reduced axes stay, with size 1."
    )
    return build


class Sum(Reduction, name="sum"):
    reducer = reduction.sum

    def evaluate(self, x: np.ndarray) -> Any:
        return widened_array(x).sum(self.axis, keepdims=self.keepdims)

    def gradient(self, g: Term, y: Term, x: Term) -> Any:
        return self.with_kept_axes(g, x).broadcast(x.shape)


class Mean(Sum, name="mean"):
    def reduce(self, x: te.Tensor, axes: list[int]) -> Reader:
        total = reduce_over(reduction.sum, x.shape, axes, lambda *i: mean_summand(x[i]), "total")
        return lambda *i: Div.of(total(*i), product(x.shape[axis] for axis in axes))

    def evaluate(self, x: np.ndarray) -> Any:
        count = math.prod(x.shape[axis] for axis in self.axes(x.ndim))
        return truncated_quotient(super().evaluate(mean_summands(x)), np.asarray(count))

    def gradient(self, g: Term, y: Term, x: Term) -> Any:
        return super().gradient((g.widened() / self.count(x)).astype(x.dtype), y, x)


class Variance(Reduction, name="variance"):
    """The variance is computed in float64, and truncated if the data is integer.

    In float32 the square of the mean's rounding error would be added to the result, which ruins the
    variance of data whose spread is a few units in the last place, such as timestamps.
    """

    def reduce(self, x: te.Tensor, axes: list[int]) -> Reader:
        variance = moments(x.shape, axes, lambda *i: x[i].astype("float64"))[1]
        return lambda *index: self.finish(tir, variance(*index))

    def finish(self, xp: Any, variance: Any) -> Any:
        return variance

    def evaluate(self, x: np.ndarray) -> Any:
        axes = self.axes(x.ndim)
        value = np.asarray(self.finish(np, moment_arrays(x.astype(np.float64), axes)[1]))
        return AsType(x.dtype.name).evaluate(value if self.keepdims else value.squeeze(tuple(axes)))

    def gradient(self, g: Term, y: Term, x: Term) -> Any:
        deviation = x.widened() - ops.mean(x.widened(), self.axis, True)
        return deviation * (self.with_kept_axes(g.widened(), x) * 2 / self.count(x))


class Std(Variance, name="std"):
    def finish(self, xp: Any, variance: Any) -> Any:
        return xp.sqrt(variance)

    def gradient(self, g: Term, y: Term, x: Term) -> Any:
        return super().gradient(ops.where(ops.equal(y, 0), 0, g / (2 * y)), y, x)


class Prod(Reduction, name="prod"):
    reducer = reduction.prod

    def evaluate(self, x: np.ndarray) -> Any:
        return widened_array(x).prod(self.axis, keepdims=self.keepdims)

    def gradient(self, g: Term, y: Term, x: Term) -> Any:
        """The product of the other elements. Zeros are counted apart, so that none is a divisor."""
        is_zero = ops.equal(x, 0)
        factors, own = ops.where(is_zero, 1, x.widened()), is_zero.astype("int64")
        others = ops.prod(factors, self.axis, True) / factors
        has_other_zero = ops.sum(own, self.axis, True) > own
        return self.with_kept_axes(g.widened(), x) * ops.where(has_other_zero, 0, others)


def extremes(x: np.ndarray) -> tuple[Any, Any]:
    """The least and the greatest value of the array's dtype: the identities of `max` and `min`."""
    dtype = x.dtype.name
    return (-np.inf, np.inf) if dtypes.is_float(dtype) else dtypes.integer_range(dtype)


class Extremum(Reduction):
    domain = "any"

    def gradient(self, g: Term, y: Term, x: Term) -> Any:
        """Elements that tie share the adjoint evenly."""
        is_chosen = ops.equal(x, self.with_kept_axes(y, x))
        ties = ops.sum(is_chosen.astype(g.widened().dtype), self.axis, True)
        return ops.where(is_chosen, self.with_kept_axes(g.widened(), x) / ties, 0)


class Max(Extremum, name="max"):
    reducer = reduction.max

    def evaluate(self, x: np.ndarray) -> Any:
        return np.max(widened_array(x), self.axis, keepdims=self.keepdims, initial=extremes(x)[0])


class Min(Extremum, name="min"):
    reducer = reduction.min

    def evaluate(self, x: np.ndarray) -> Any:
        return np.min(widened_array(x), self.axis, keepdims=self.keepdims, initial=extremes(x)[1])


sum = reduction_function(Sum, "The sum of the elements.")
mean = reduction_function(Mean, "The mean. For integers it is rounded toward zero.")
variance = reduction_function(Variance, "The population variance: the mean squared deviation.")
std = reduction_function(Std, "The standard deviation: the square root of `variance`.")
prod = reduction_function(Prod, "The product of the elements.")
max = reduction_function(
    Max, "The maximum. NaN propagates. No elements give the dtype's least value."
)
min = reduction_function(
    Min, "The minimum. NaN propagates. No elements give the dtype's greatest value."
)
