"""Which elements each element of a resized axis reads, and with what weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tensel import te, tir
from tensel.relax.op.definition import Operator
from tensel.relax.op.math.reductions import reduce_over
from tensel.relax.op.shape_rules import ShapeRules, among, need_rank, normalize_axes
from tensel.relax.op.vision.interpolation import KERNEL_RADIUS, TIR, clamped, kernel_weight
from tensel.relax.struct_info import Dims
from tensel.tir.expr import PrimExpr


def _float(value: Any) -> Any:
    return value.astype("float64") if isinstance(value, PrimExpr) else np.float64(value)


def _single(value: Any) -> Any:
    """Rounds a float64 to the precision of a float32."""
    return _float(value.astype("float32"))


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
    # For PyTorch's antialiasing with aligned corners, whose scale is (new - 1) / (old - 1).
    "half_pixel_corner_scale": lambda xp, i, resize: resize.to_source(i + 0.5) - 0.5,
    "pytorch_half_pixel": lambda xp, i, resize: xp.where(
        resize.new > 1, resize.to_source(i + 0.5) - 0.5, 0.0
    ),
    "tf_half_pixel_for_nn": lambda xp, i, resize: xp.where(
        resize.extent() == resize.old, i, resize.to_source(i + 0.5)
    ),
    "asymmetric": lambda xp, i, resize: resize.to_source(i),
    "align_corners": lambda xp, i, resize: resize.corner_aligned(xp, i, 0.0),
    # PyTorch rounds the step and the coordinate, which moves a large image's results visibly.
    "half_pixel_in_float32": lambda xp, i, resize: _single(
        _single(resize.to_source(1.0)) * (i + 0.5) - 0.5
    ),
    "align_corners_in_float32": lambda xp, i, resize: _single(
        _single(resize.corner_aligned(xp, 1.0, 0.0)) * i
    ),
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


class Resampling(Operator):
    """The attributes of a resize, and the filter taps that follow from them."""

    axes: tuple[int, ...]
    method: str = "linear"
    coordinates: str = "half_pixel"
    rounding: str = "floor"
    cubic_alpha: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False
    extrapolation_value: float = 0.0

    def _check_attributes(self) -> None:
        among("the coordinate mode", self.coordinates, _COORDINATES)
        among("the rounding", self.rounding, _ROUNDINGS)
        among("the method", self.method, KERNEL_RADIUS)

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

        With a scale, the new size may be up to a half above the exact `extent`, and with the scale
        of aligned corners up to 1.
        """
        radius = KERNEL_RADIUS[self.method]
        if not self.antialias:
            return radius
        slack = (resize.scale is not None) + (self.coordinates == "half_pixel_corner_scale")
        halves = xp.maximum(2 * resize.new - slack, 1)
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

    def _tap_count(self, resize: AxisResize) -> PrimExpr:
        count = 1 if self.method == "nearest" else 2 * self._radius(TIR, resize)
        return ShapeRules().simplify([count])[0]

    def _tap_tables(self, resize: AxisResize) -> tuple[te.Tensor, te.Tensor]:
        """The positions and the float64 weights, each with the axes (tap, element)."""
        shape = [self._tap_count(resize), resize.new]

        def index(position: PrimExpr) -> Any:
            return clamped(TIR, position.astype("int64"), resize.old)

        if self.method == "nearest":
            nearest = te.compute(
                shape, lambda _, i: index(self._nearest(TIR, resize, i)), "nearest"
            )
            return nearest, te.compute(shape, lambda *_: tir.const(1, "float64"), "ones")
        coordinates = te.compute([resize.new], lambda i: self._coordinate(TIR, resize, i), "places")

        def tap(k: PrimExpr, i: PrimExpr) -> tuple[Any, Any]:
            return self._tap(TIR, resize, coordinates[i], k)

        positions = te.compute(shape, lambda k, i: index(tap(k, i)[0]), "positions")
        shares = te.compute(shape, lambda k, i: tap(k, i)[1], "shares")
        if not (self.antialias or self.exclude_outside):
            return positions, shares
        total = reduce_over(te.sum, shares.shape, [0], shares, "totals")
        return positions, te.compute(shape, lambda *i: shares[i] / total(*i), "normalized")

    def _tap_arrays(self, resize: AxisResize) -> tuple[Any, Any]:
        """The NumPy meaning of `_tap_tables`, with the axes swapped."""
        i = np.arange(resize.new)[:, None]
        if self.method == "nearest":
            positions, weights = self._nearest(np, resize, i), np.ones(i.shape)
        else:
            taps = np.arange(2 * self._radius(np, resize))
            positions, weights = self._tap(np, resize, self._coordinate(np, resize, i), taps)
        inside = clamped(np, positions.astype(np.int64), resize.old)
        return inside, weights / weights.sum(-1, keepdims=True)


class ResampleTaps(Resampling, name="resample_taps"):
    """The filter taps of `Resample` on a vector: positions and weights, as (tap, element).

    Operands: the old and the new size as one shape, optionally the scale, and then optionally the
    region. An element outside the region has no weights.
    """

    operands, optional = ("shape", "tensor", "tensor"), 2
    fixed_outputs, fixed_rank = 2, 2

    def result_dtype(self, *operands: str) -> Any:
        self._check_attributes()
        return "int64", "float64"

    @staticmethod
    def of(resize: Resampling) -> ResampleTaps:
        """The operator for the taps of any one of a resize's axes."""
        return replace(ResampleTaps(**vars(resize)), axes=(0,))

    def _resize(self, sizes: Sequence[Any], *more: Any) -> AxisResize:
        (resize,) = self._axis_resizes(sizes[:1], sizes[1:], *more)
        return resize

    def result_shape(self, rules: ShapeRules, sizes: Dims, *more: te.Tensor) -> list[Dims]:
        need_rank("the old and the new size", sizes, 2)
        for vector, length in zip(more, (1, 2), strict=False):
            rules.same_shape([length], vector.shape, "the axis and its scale or region")
        return [(self._tap_count(self._resize(sizes, *more)), sizes[1])] * 2

    def compute(self, shapes: Any, *args: Any) -> Any:
        positions, weights = self._tap_tables(resize := self._resize(*args))
        if self.coordinates != "tf_crop_and_resize":
            return [positions, weights]

        def kept(k: PrimExpr, i: PrimExpr) -> Any:
            return TIR.where(self._is_outside(TIR, resize, i), 0.0, weights[k, i])

        return [positions, te.compute(weights.shape, kept, "kept")]

    def evaluate(self, *args: Any) -> Any:
        positions, weights = self._tap_arrays(resize := self._resize(*args))
        if self.coordinates == "tf_crop_and_resize":
            weights[self._is_outside(np, resize, np.arange(resize.new))] = 0
        return positions.T, weights.T
