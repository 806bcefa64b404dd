"""Grid sampling: interpolating images at coordinates that a tensor gives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from tensel import te, tir
from tensel.error import ModelError
from tensel.relax.expr import const
from tensel.relax.op.definition import Operator, Shape, in_domain
from tensel.relax.op.math.reductions import converted
from tensel.relax.op.shape_rules import ShapeRules, among, need_rank, replaced
from tensel.relax.op.terms import Term, ops
from tensel.relax.op.vision.interpolation import (
    KERNEL_RADIUS,
    TERMS,
    TIR,
    clamped,
    cubic_slope,
    kernel_weight,
    weighted_sum,
    weighted_sum_array,
    working_dtype,
)
from tensel.relax.struct_info import Dims
from tensel.tir.expr import IntImm, PrimExpr
from tensel.tir.op import product, unravel

_CUBIC_ALPHA = -0.75
# For the modes that mirror: how far the mirror stands beyond the outermost element.
_MIRRORS = {"reflect": 0.0, "symmetric": 0.5}


class SamplePoints(Operator, name="sample_points"):
    """Interpolates flattened images (batch, channel, pixel), and gives (batch, channel, point).

    Operands: the images, their spatial shape, and for each axis the coordinates as (batch, point).
    `outside` says what filter taps outside the image read: "zeros", or as in NumPy's `pad`, "edge",
    "reflect" or "symmetric". The method "nearest" rounds ties to even.
    """

    method: str
    outside: str

    operands = ("tensor", "shape", "tensors")
    fixed_rank = 3

    def result_dtype(self, *operands: str) -> str:
        among("the padding", self.outside, ("zeros", "edge", *_MIRRORS))
        in_domain("floats", *operands[1:])
        is_copy = among("the method", self.method, ("nearest", "linear", "cubic")) == "nearest"
        return in_domain("any" if is_copy else "floats", operands[0])

    def result_shape(
        self, rules: ShapeRules, x: te.Tensor, sizes: Dims, points: Sequence[te.Tensor]
    ) -> Shape:
        need_rank("the flattened images", x.shape, 3)
        if not sizes or len(points) != len(sizes):
            raise ModelError(f"{len(points)} coordinates do not suit {len(sizes)} dimensions")
        batch, channels, elements = x.shape
        count = product(points[0].shape[1:])
        for each in points:
            rules.same_shape([batch, count], each.shape, "the images and the points")
        rules.equal(elements, product(sizes), "the image and its size")
        rules.require((elements > 0) | (count == 0), "an empty image has no points to read")
        return batch, channels, count

    @property
    def _taps(self) -> int:
        return max(2 * KERNEL_RADIUS[self.method], 1)

    def _tap(self, xp: Any, x: Any, k: Any, size: Any) -> tuple[Any, Any]:
        """The position and the weight of a tap along one axis. All numbers are floats."""
        if self.outside not in _MIRRORS:
            # All coordinates farther out read the same, and clamping removes infinities.
            x = xp.maximum(xp.minimum(x, size + 2), -3)
        if self.method == "nearest":
            position, weight = xp.rint(x), k + 1
        else:
            position = xp.floor(x) + (k + (1 - KERNEL_RADIUS[self.method]))
            weight = kernel_weight(xp, self.method, position - x, _CUBIC_ALPHA)
        if self.outside == "zeros":
            weight = xp.where((position >= 0) & (position < size), weight, 0)
        elif self.outside in _MIRRORS:
            margin = _MIRRORS[self.outside]
            period = xp.maximum(2 * (size - 1 + 2 * margin), 1)
            position = position - xp.floor(position / period) * period
            position = xp.minimum(position, period - 2 * margin - position)
        return position, weight

    def compute(
        self, shape: Dims, x: te.Tensor, sizes: Dims, points: Sequence[te.Tensor]
    ) -> te.Tensor:
        dtype, taps = working_dtype(points[0].dtype), IntImm("int64", self._taps ** len(sizes))

        def tap(n: PrimExpr, k: PrimExpr, p: PrimExpr) -> tuple[PrimExpr, PrimExpr]:
            offset, weight = tir.const(0, "int64"), tir.const(1, dtype)
            axis_taps = unravel(k, [self._taps] * len(sizes))
            for size, each, axis_tap in zip(sizes, points, axis_taps, strict=True):
                numbers = (value.astype(dtype) for value in (each[n, p], axis_tap, size))
                position, axis_weight = self._tap(TIR, *numbers)
                offset = offset * size + clamped(TIR, position.astype("int64"), size)
                weight = weight * axis_weight
            return offset, weight.astype(working_dtype(x.dtype))

        table = [shape[0], taps, shape[2]]
        offsets = te.compute(table, lambda *i: tap(*i)[0], "offsets")
        weights = te.compute(table, lambda *i: tap(*i)[1], "weights")

        def at(n: PrimExpr, c: PrimExpr, p: PrimExpr) -> PrimExpr:
            if self.method != "nearest":
                return weighted_sum(taps, lambda k: (weights[n, k, p], x[n, c, offsets[n, k, p]]))
            nearest = x[n, c, offsets[n, 0, p]]
            return tir.Select.of(weights[n, 0, p] == 0, tir.const(0, x.dtype), nearest)

        return converted(te.compute(shape, at, "samples"), x.dtype)

    def evaluate(self, x: np.ndarray, sizes: tuple[int, ...], points: Sequence[np.ndarray]) -> Any:
        offsets: Any = 0
        weights: Any = 1
        axis_taps = np.indices([self._taps] * len(sizes)).reshape(len(sizes), -1)
        for size, each, axis_tap in zip(sizes, points, axis_taps, strict=True):
            position, axis_weight = self._tap(
                np, each[:, None, :, None].astype(np.float64), axis_tap, size
            )
            offsets = offsets * size + clamped(np, np.nan_to_num(position), size).astype(np.int64)
            weights = weights * axis_weight
        n, c = np.ogrid[: x.shape[0], : x.shape[1]]
        elements = x[n[..., None, None], c[..., None, None], offsets]
        if self.method != "nearest":
            return weighted_sum_array(weights, elements)
        return np.where(weights == 0, x.dtype.type(0), elements)[..., 0]

    def _tap_with_slope(self, x: Term, k: Term, size: Term) -> tuple[Term, Term, Any]:
        """`_tap`, and the derivative of the weight by the coordinate.

        At a whole coordinate, a linear sample has the slope toward the next element of the image,
        as in PyTorch. So the coordinate is first brought inside, where it has no slope at an edge.
        """
        if self.method == "nearest":
            return *self._tap(TERMS, x, k, size), None
        if self.method == "linear" and self.outside != "zeros":
            direction: Any = 1
            if (margin := _MIRRORS.get(self.outside)) is not None:
                period = ops.maximum(2 * (size - 1 + 2 * margin), 1)
                x = x + margin - ops.floor((x + margin) / period) * period
                direction = 2 * (2 * x < period).astype(x.dtype) - 1
                x = ops.minimum(x, period - x) - margin
            taps = replace(self, outside="zeros")._tap(TERMS, clamped(TERMS, x, size), k, size)
            return *taps, ops.where((x > 0) & (x < size - 1), (2 * k - 1) * direction, 0)
        position, weight = self._tap(TERMS, x, k, size)
        slope = 2 * k - 1
        if self.method == "cubic":
            fraction = ops.where(ops.isinf(x), 0, x - ops.floor(x))
            rise = cubic_slope(TERMS, ops.abs(k - 1 - fraction), _CUBIC_ALPHA)
            slope = ops.where(k < 2, rise, -rise)
        if self.outside == "zeros":
            slope = ops.where((position >= 0) & (position < size), slope, 0)
        return position, weight, slope

    def gradient(self, g: Term, y: Term, x: Term, sizes: Dims, points: Sequence[Term]) -> Any:
        """The tables of the filter taps have the axes (batch, 1, tap, point)."""
        (batch, channels, count), dtype = g.shape, working_dtype(points[0].dtype)
        numbers = np.indices([self._taps] * len(sizes)).reshape(len(sizes), -1, 1)
        offsets, weights, slopes = ops.zeros([], "int64"), [], []
        for size, each, k in zip(sizes, points, numbers, strict=True):
            coordinates = each.astype(dtype).reshape([batch, 1, 1, count])
            position, weight, slope = self._tap_with_slope(
                coordinates, Term(const(k, dtype)), ops.from_scalars([size], [], dtype)
            )
            index = ops.clip(position.astype("int64"), 0, size - 1)
            offsets = offsets * size + index
            weights.append(weight)
            slopes.append(slope)

        def weighted(factors: Sequence[Term], values: Term) -> Term:
            weight = reduce(Term.__mul__, factors).astype(values.dtype)
            found: Term = ops.where(ops.equal(weight, 0), 0, weight * values)
            return found

        taps = self._taps ** len(sizes)
        table, flat = (batch, channels, taps, count), (batch, channels, taps * count)
        places, g = offsets.broadcast(table).reshape(flat), ops.expand_dims(g.widened(), [2])
        shares = weighted(weights, g).broadcast(table).reshape(flat)
        of_images = ops.scatter_elements(ops.zeros(x.shape, g.dtype), places, shares, 2, "add")
        if self.method == "nearest":
            return [of_images, None, None]
        elements = ops.gather_elements(x, places, 2).astype(g.dtype).reshape(table)
        totals = ops.sum(elements * g, [1], True)
        of_points = [
            ops.sum(weighted(replaced(weights, axis, slope), totals), [1, 2])
            for axis, slope in enumerate(slopes)
        ]
        return [of_images, None, of_points]
