"""Separable resizing: one axis after the other, each through a table of positions and weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tensel import te, tir
from tensel.error import ModelError
from tensel.relax.op.definition import Operator, in_domain
from tensel.relax.op.math.reductions import converted, reduce_over
from tensel.relax.op.movement.layouts import filler, filler_array
from tensel.relax.op.shape_rules import ShapeRules, among, normalize_axes, replaced
from tensel.relax.op.terms import Term, apply, ops
from tensel.relax.op.vision.interpolation import (
    KERNEL_RADIUS,
    TIR,
    clamped,
    kernel_weight,
    rounded,
    rounded_array,
    weighted_sum,
    weighted_sum_array,
    working_dtype,
)
from tensel.relax.struct_info import Dims, ShapeExpr
from tensel.tir.expr import PrimExpr


def _float(value: Any) -> Any:
    return value.astype("float64") if isinstance(value, PrimExpr) else np.float64(value)


class AxisResize(NamedTuple):
    """The resizing of one axis from `old` to `new` elements.

    Without a `scale`, the scale is the exact ratio of the sizes. `start` and `end` are the region
    to crop, as fractions of the axis.
    """

    axis: int
    old: Any
    new: Any
    scale: Any = None
    start: Any = 0.0
    end: Any = 1.0

    def extent(self) -> Any:
        """The new size before it was rounded."""
        return _float(self.new) if self.scale is None else _float(self.old) * _float(self.scale)

    def to_source(self, i: Any) -> Any:
        """Scales a distance in the result to one in the operand. Dividing last keeps ties exact."""
        return i * _float(self.old) / self.extent()

    def corner_aligned(self, xp: Any, i: Any, if_single: Any) -> Any:
        """Like `to_source`, with the end elements aligned. A result of size 1 gives `if_single`."""
        return xp.where(self.new > 1, i * _float(self.old - 1) / _float(self.new - 1), if_single)


# For each coordinate transformation mode: where element `i` of the result lies in the operand.
_COORDINATES: dict[str, Any] = {
    "half_pixel": lambda xp, i, resize: resize.to_source(i + 0.5) - 0.5,
    "half_pixel_symmetric": lambda xp, i, resize: (
        resize.to_source(i - _float(resize.new - 1) / 2) + _float(resize.old - 1) / 2
    ),
    "pytorch_half_pixel": lambda xp, i, resize: xp.where(
        resize.new > 1, resize.to_source(i + 0.5) - 0.5, 0.0
    ),
    "tf_half_pixel_for_nn": lambda xp, i, resize: xp.where(
        resize.extent() == resize.old, i, resize.to_source(i + 0.5)
    ),
    "asymmetric": lambda xp, i, resize: resize.to_source(i),
    "align_corners": lambda xp, i, resize: resize.corner_aligned(xp, i, 0.0),
    "tf_crop_and_resize": lambda xp, i, resize: (
        _float(resize.old - 1) * resize.start
        + resize.corner_aligned(xp, i, _float(resize.old - 1) / 2) * (resize.end - resize.start)
    ),
}

# How the method "nearest" rounds a coordinate to an element.
_ROUNDINGS: dict[str, Any] = {
    "round": lambda xp, x, resize: xp.floor(x + 0.5),
    "round_prefer_ceil": lambda xp, x, resize: xp.floor(x + 0.5),
    "round_prefer_floor": lambda xp, x, resize: xp.ceil(x - 0.5),
    "floor": lambda xp, x, resize: xp.floor(x),
    "ceil": lambda xp, x, resize: xp.ceil(x),
    "ceil_to_shrink": lambda xp, x, resize: xp.where(
        resize.extent() < resize.old, xp.ceil(x), xp.floor(x)
    ),
}


class Resample(Operator, name="resample"):
    """Operands: the data, the new sizes, optionally the scales, and then optionally the region.

    The region has the start of each axis, then the ends, as fractions. Filter taps outside the data
    read its edge. With `exclude_outside` they get no weight, and the others are renormalised.
    """

    axes: tuple[int, ...]
    method: str = "linear"
    coordinates: str = "half_pixel"
    rounding: str = "floor"
    cubic_alpha: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False
    extrapolation_value: float = 0.0

    operands, optional = ("tensor", "shape", "tensor", "tensor"), 2

    def result_dtype(self, *operands: str) -> str:
        among("the coordinate mode", self.coordinates, _COORDINATES)
        among("the rounding", self.rounding, _ROUNDINGS)
        is_copy = among("the method", self.method, KERNEL_RADIUS) == "nearest"
        return in_domain("any" if is_copy else "numbers", operands[0])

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

    def _axis_resizes(
        self, shape: Sequence[Any], sizes: Sequence[Any], scales: Any = None, region: Any = None
    ) -> list[AxisResize]:
        """Outer axes come first, so that a row stays in the cache for all the later resizes."""
        found = []
        for k, axis in enumerate(normalize_axes(self.axes, len(shape))):
            ends = [] if region is None else [_float(region[j]) for j in (k, k + len(sizes))]
            scale = None if scales is None else scales[k]
            found.append(AxisResize(axis, shape[axis], sizes[k], scale, *ends))
        return sorted(found, key=lambda resize: resize.axis)

    def _coordinate(self, xp: Any, resize: AxisResize, i: Any) -> Any:
        return _COORDINATES[self.coordinates](xp, _float(i), resize)

    def _nearest(self, xp: Any, resize: AxisResize, i: Any) -> Any:
        x = self._coordinate(xp, resize, i)
        if resize.scale is not None:
            # Round to the precision of the scale, so that 1 / float32(1 / 3) is exactly 3.
            x = _float(x.astype(resize.scale.dtype))
        return _ROUNDINGS[self.rounding](xp, x, resize)

    @property
    def repeats_elements(self) -> bool:
        """Whether enlarging an axis by a whole factor repeats each element that many times."""
        if self.method != "nearest":
            return False
        if self.coordinates in ("asymmetric", "tf_half_pixel_for_nn"):
            return self.rounding in ("floor", "ceil_to_shrink")
        return "half_pixel" in self.coordinates and self.rounding.startswith("round")

    def _radius(self, xp: Any, resize: AxisResize) -> Any:
        """The number of filter taps on each side. Antialiasing widens the kernel when shrinking.

        With a scale, the new size may be up to a half above the exact `extent`.
        """
        radius = KERNEL_RADIUS[self.method]
        if not self.antialias:
            return radius
        halves = xp.maximum(2 * resize.new - (resize.scale is not None), 1)
        return xp.maximum((2 * radius * resize.old + halves - 1) // halves, radius)

    def _tap(self, xp: Any, resize: AxisResize, x: Any, k: Any) -> tuple[Any, Any]:
        """The position of one tap for the coordinate `x`, and its weight before normalising."""
        position = xp.floor(x) + _float(k + 1 - self._radius(xp, resize))
        narrowing = xp.minimum(resize.extent() / _float(resize.old), 1.0) if self.antialias else 1.0
        weight = kernel_weight(xp, self.method, (position - x) * narrowing, self.cubic_alpha)
        if self.exclude_outside:
            weight = xp.where((position >= 0) & (position < resize.old), weight, 0.0)
        return position, weight

    def _is_outside(self, xp: Any, resize: AxisResize, i: Any) -> Any:
        x = self._coordinate(xp, resize, i)
        return (x < 0) | (x > resize.old - 1)

    def _resized_axis(self, x: te.Tensor, resize: AxisResize, dtype: str) -> te.Tensor:
        shape, axis = replaced(x.shape, resize.axis, resize.new), resize.axis

        def index(position: PrimExpr) -> Any:
            return clamped(TIR, position.astype("int64"), resize.old)

        if self.method == "nearest":
            nearest = te.compute(
                [resize.new], lambda i: index(self._nearest(TIR, resize, i)), "nearest"
            )
            return te.compute(shape, lambda *i: x[replaced(i, axis, nearest[i[axis]])], "resized")
        (taps,) = ShapeRules().simplify([2 * self._radius(TIR, resize)])
        coordinates = te.compute([resize.new], lambda i: self._coordinate(TIR, resize, i), "places")

        def tap(k: PrimExpr, i: PrimExpr) -> tuple[Any, Any]:
            return self._tap(TIR, resize, coordinates[i], k)

        positions = te.compute([taps, resize.new], lambda k, i: index(tap(k, i)[0]), "positions")
        exact_weights = te.compute([taps, resize.new], lambda k, i: tap(k, i)[1], "shares")
        if self.antialias or self.exclude_outside:
            shares = exact_weights
            total = reduce_over(te.sum, shares.shape, [0], shares, "totals")
            exact_weights = te.compute(shares.shape, lambda *i: shares[i] / total(*i), "normalized")
        weights = converted(exact_weights, dtype)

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
            x = x.swapaxes(resize.axis, -1)
            if self.method == "nearest":
                x = x[..., clamped(np, self._nearest(np, resize, i).astype(np.int64), resize.old)]
            else:
                coordinates = self._coordinate(np, resize, i[:, None])
                taps = 2 * self._radius(np, resize)
                positions, exact_weights = self._tap(np, resize, coordinates, np.arange(taps))
                elements = x[..., clamped(np, positions.astype(np.int64), resize.old)]
                x = weighted_sum_array(
                    exact_weights / exact_weights.sum(-1, keepdims=True), elements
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
        """Resizing is linear along each axis, so resizing the identity gives its matrix."""
        of_rows, count = replace(self, axes=(0,), extrapolation_value=0.0), len(self.axes)
        for k, axis in enumerate(normalize_axes(self.axes, x.ndim)):
            own = (ops.strided_slice(each, [0], [k], [2 * count], [count]) for each in vectors)
            identity = ops.eye(x.shape[axis], dtype=g.dtype)
            matrix = apply(of_rows, identity, ShapeExpr([sizes[k]]), *own)
            swapped = replaced(replaced(range(x.ndim), axis, x.ndim - 1), x.ndim - 1, axis)
            g = (g.permute(swapped) @ matrix).permute(swapped)
        return g
