"""Separable resizing: one axis after the other, each through a table of positions and weights."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensel import te, tir
from tensel.error import ModelError
from tensel.relax.op.definition import in_domain
from tensel.relax.op.math.reductions import converted
from tensel.relax.op.movement.layouts import filler, filler_array
from tensel.relax.op.shape_rules import ShapeRules, normalize_axes, replaced
from tensel.relax.op.terms import Term, apply, ops
from tensel.relax.op.vision.interpolation import (
    TIR,
    rounded,
    rounded_array,
    weighted_sum,
    weighted_sum_array,
    working_dtype,
)
from tensel.relax.op.vision.resampling_taps import AxisResize, ResampleTaps, Resampling
from tensel.relax.struct_info import Dims, ShapeExpr
from tensel.tir.expr import PrimExpr

# Up to this factor, the gradient of repeating each element is a plain sum.
_MOST_REPEATS = 16


class Resample(Resampling, name="resample"):
    """Operands: the data, the new sizes, optionally the scales, and then optionally the region.

    The region has the start of each axis, then the ends, as fractions. Filter taps outside the data
    read its edge. With `exclude_outside` they get no weight, and the others are renormalised.
    """

    operands, optional = ("tensor", "shape", "tensor", "tensor"), 2

    def result_dtype(self, *operands: str) -> str:
        self._check_attributes()
        return in_domain("any" if self.method == "nearest" else "numbers", operands[0])

    def result_rank(self, *ranks: int) -> int:
        return ranks[0]

    def result_shape(self, rules: ShapeRules, x: te.Tensor, sizes: Dims, *more: te.Tensor) -> Dims:
        shape, count = x.shape, len(self.axes)
        if len(sizes) != count:
            raise ModelError(f"{count} axes need as many sizes, not {len(sizes)}")
        for vector, length in zip(more, (count, 2 * count), strict=False):
            rules.same_shape([length], vector.shape, "the axes and their scales or region")
        for axis, new in zip(normalize_axes(self.axes, x.ndim), sizes, strict=True):
            rules.require((shape[axis] > 0) | (new == 0), "cannot resize an empty axis to {}", new)
            shape = replaced(shape, axis, new)
        return shape

    def _resized_axis(self, x: te.Tensor, resize: AxisResize, dtype: str) -> te.Tensor:
        shape, axis = replaced(x.shape, resize.axis, resize.new), resize.axis
        positions, exact_weights = self._tap_tables(resize)
        if self.method == "nearest":
            return te.compute(
                shape, lambda *i: x[replaced(i, axis, positions[0, i[axis]])], "resized"
            )
        taps, weights = positions.shape[0], converted(exact_weights, dtype)

        def at(*i: PrimExpr) -> PrimExpr:
            j = i[axis]
            return weighted_sum(
                taps, lambda k: (weights[k, j], x[replaced(i, axis, positions[k, j])])
            )

        return te.compute(shape, at, "resized")

    def resampled(self, x: te.Tensor, dtype: str, *args: Any) -> te.Tensor:
        """`x` resized, in `dtype`. `args` are the sizes, and optionally the scales and region."""
        axis_resizes = self._axis_resizes(x.shape, *args)
        for resize in axis_resizes:
            x = self._resized_axis(x, resize, working_dtype(dtype))
        crops = axis_resizes if self.coordinates == "tf_crop_and_resize" else []
        outside = {
            resize.axis: te.compute(
                [resize.new], lambda i, resize=resize: self._is_outside(TIR, resize, i), "outside"
            )
            for resize in crops
        }

        def at(*i: PrimExpr) -> PrimExpr:
            value = rounded(x[i], dtype)
            for axis, table in outside.items():
                value = tir.Select.of(
                    table[i[axis]], filler(self.extrapolation_value, dtype), value
                )
            return value

        return te.compute(x.shape, at, "resample") if crops or x.dtype != dtype else x

    def resampled_array(self, x: np.ndarray, dtype: str, *args: Any) -> Any:
        outside: Any = np.array(False)
        for resize in self._axis_resizes(x.shape, *args):
            i = np.arange(resize.new)
            positions, weights = self._tap_arrays(resize)
            elements = x.swapaxes(resize.axis, -1)[..., positions]
            x = (
                elements[..., 0]
                if self.method == "nearest"
                else weighted_sum_array(weights, elements)
            )
            x = x.swapaxes(resize.axis, -1)
            if self.coordinates == "tf_crop_and_resize":
                column = i.reshape(resize.new, *[1] * (x.ndim - 1 - resize.axis))
                outside = outside | self._is_outside(np, resize, column)
        fill = filler_array((), self.extrapolation_value, dtype)
        return np.where(outside, fill, rounded_array(x, dtype))

    def compute(self, shape: Dims, x: te.Tensor, *args: Any) -> te.Tensor:
        return self.resampled(x, x.dtype, *args)

    def evaluate(self, x: np.ndarray, *args: Any) -> Any:
        return self.resampled_array(x, x.dtype.name, *args)

    def gradient(self, g: Term, y: Term, x: Term, sizes: Dims, *vectors: Term) -> Any:
        """Along each axis, every filter tap adds its share to the element that it read."""
        taps, count, g = ResampleTaps.of(self), len(self.axes), g.widened()
        for k, axis in enumerate(normalize_axes(self.axes, x.ndim)):
            old, new, shape = x.shape[axis], sizes[k], replaced(g.shape, axis, x.shape[axis])
            factor = _whole_factor(old, new) if self.repeats_elements and not vectors else None
            if factor:
                split = g.reshape([*shape[: axis + 1], factor, *shape[axis + 1 :]])
                g = ops.sum(split, [axis + 1])
                continue
            own = (ops.strided_slice(each, [0], [k], [2 * count], [count]) for each in vectors)
            positions, weights = apply(taps, ShapeExpr([old, new]), *own)
            # With a given scale, the sizes do not bound how many elements read each one.
            g = (_scattered if vectors else _gathered)(g, axis, old, positions, weights)
        return g


def _times(weights: Term, values: Term, following: int) -> Term:
    """A filter tap of weight 0 adds nothing. The values have `following` more axes at the end."""
    spread = ops.expand_dims(weights.astype(values.dtype), range(-following, 0))
    product: Term = ops.where(ops.equal(spread, 0), 0, spread * values)
    return product


def _scattered(g: Term, axis: int, old: PrimExpr, positions: Term, weights: Term) -> Term:
    """The transpose of a resize along one axis, which goes first, so that whole rows are added."""
    swapped = replaced(replaced(range(g.ndim), axis, 0), 0, axis)
    rows = g.permute(swapped)
    zeros = ops.zeros([old, *rows.shape[1:]], g.dtype)
    totals: Term = ops.index_put(zeros, [positions], _times(weights, rows, g.ndim - 1), True)
    return totals.permute(swapped)


def _gathered(g: Term, axis: int, old: PrimExpr, positions: Term, weights: Term) -> Term:
    """Like `_scattered`, but faster. Positions ascend, so the readers of an element are a run.

    Their coordinates lie within a span of the filter's width, and at least (old - 1) / new apart.
    """
    taps, new = positions.shape
    (most,) = ShapeRules().simplify(
        [tir.min(tir.max(taps, 2) * new // tir.max(old - 1, 1) + 1, new)]
    )
    sources = ops.arange(0, old, 1, "int64")
    first = ops.bucketize(sources, ops.max(positions, [0]))
    readers = ops.expand_dims(ops.arange(0, most, 1, "int64"), [1]) + first
    read, shares = (ops.take(table, readers, 1, "clip") for table in (positions, weights))
    totals = ops.sum(ops.where(ops.equal(read, sources) & (readers < new), shares, 0), [0])
    found: Term = ops.sum(
        _times(totals, ops.take(g, readers, axis, "clip"), g.ndim - axis - 1), [axis]
    )
    return found


def _whole_factor(old: PrimExpr, new: PrimExpr) -> int | None:
    """The small integer that `new` is known to be times `old`, if there is one."""
    return next((k for k in range(1, _MOST_REPEATS + 1) if ShapeRules().same(old * k, new)), None)
