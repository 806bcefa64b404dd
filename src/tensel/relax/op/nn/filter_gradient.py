"""The gradient of a channels-last convolution with respect to its weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensel import te, tir
from tensel.relax.op.definition import Operator, Shape
from tensel.relax.op.math.reductions import accumulator_of, converted, tap_axes, widened_array
from tensel.relax.op.nn.channels_last_convolution import (
    has_narrow_groups,
    padded_image,
    pixel_or_zero,
)
from tensel.relax.op.nn.sliding_windows import Slide
from tensel.relax.op.shape_rules import ShapeRules, need_rank
from tensel.relax.struct_info import Dims
from tensel.tir.expr import ExprLike, PrimExpr
from tensel.tir.op import product


class FilterGradient(Operator, name="filter_gradient"):
    """Takes the image, the adjoint of the convolution's result, and the number of filter taps.

    The images are (batch, space..., channels), and the result (taps..., inputs of a group,
    outputs). It is a matmul with a row for each tap and input, whose depth is all pixels.
    """

    strides: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int

    operands = ("tensor", "tensor", "shape")
    domain = "floats"

    def _slides(self) -> list[Slide]:
        after = self.padding[len(self.strides) :]
        return list(map(Slide, self.strides, self.dilation, self.padding, after))

    def result_rank(self, *ranks: int) -> int:
        return len(self.strides) + 2

    def result_shape(self, rules: ShapeRules, x: te.Tensor, g: te.Tensor, taps: Dims) -> Shape:
        need_rank("the taps", taps, len(self.strides))
        for image in x, g:
            need_rank("each image", image.shape, len(taps) + 2)
            rules.require_groups(image.shape[-1], self.groups)
        rules.equal(x.shape[0], g.shape[0], "the batch sizes")
        for slide, size, count, k in zip(
            self._slides(), x.shape[1:], g.shape[1:], taps, strict=False
        ):
            fits = (count - 1) * slide.stride <= slide.slack(size, k)
            rules.require(fits, "{} windows do not fit in {}", count, size)
        return *taps, x.shape[-1] // self.groups, g.shape[-1]

    def compute(self, shape: Dims, x: te.Tensor, g: te.Tensor, _: Dims) -> te.Tensor:
        (*kernel, depth, outputs), slides = shape, self._slides()
        dtype, per_group = accumulator_of(x.dtype), tir.max(outputs // self.groups, 1)
        axes = tap_axes(g.shape[:-1])
        batch, *pixel = (axis.var for axis in axes)

        def total(element: PrimExpr, output: PrimExpr) -> PrimExpr:
            return te.sum(element.astype(dtype) * g[batch, *pixel, output].astype(dtype), axes)

        def narrow(*index: PrimExpr) -> PrimExpr:
            *taps, own, output = index
            positions = list(map(Slide.position, slides, pixel, taps))
            channel = output // per_group * depth + own
            return total(pixel_or_zero(x, slides, batch, positions, channel), output)

        if has_narrow_groups(self.groups, depth, outputs):
            return converted(te.compute(shape, narrow, "depthwise"), x.dtype)
        source = padded_image(x, slides)

        def dense(group: ExprLike, index: Sequence[PrimExpr]) -> PrimExpr:
            *taps, own, output = index
            steps = zip(slides, pixel, taps, strict=True)
            positions = [i * slide.stride + tap * slide.dilation for slide, i, tap in steps]
            return total(source[batch, *positions, group * depth + own], group * per_group + output)

        # With so many pixels, the result's few tiles would each stream all images from memory. The
        # sums of one image keep it in the cache, and give more threads work.
        is_deep = product(g.shape[1:-1]) >= 2 * product(shape[:-1])
        if self.groups == 1 and ShapeRules().analyzer.can_prove(is_deep):
            return converted(_by_image(shape, source, g, slides, dtype), x.dtype)
        if self.groups == 1:
            return converted(te.compute(shape, lambda *i: dense(0, i), "filters"), x.dtype)
        split: list[ExprLike] = [self.groups, *kernel, depth, outputs // self.groups]
        grouped = te.compute(split, lambda group, *i: dense(group, i), "grouped")

        def merged(*i: PrimExpr) -> PrimExpr:
            return grouped[i[-1] // per_group, *i[:-1], i[-1] % per_group].astype(x.dtype)

        return te.compute(shape, merged, "filters")

    def evaluate(self, x: np.ndarray, g: np.ndarray, taps: tuple[int, ...]) -> Any:
        slides = self._slides()
        padded = np.pad(widened_array(x), [(0, 0), *((s.before, s.after) for s in slides), (0, 0)])
        result = np.empty([*taps, x.shape[-1] // self.groups, g.shape[-1]])
        adjoints, summed = np.split(widened_array(g), self.groups, -1), range(g.ndim - 1)
        for tap in np.ndindex(taps):
            axes = zip(slides, tap, g.shape[1:], strict=False)
            reads: Any = [
                slice(k * s.dilation, k * s.dilation + n * s.stride, s.stride) for s, k, n in axes
            ]
            pairs = zip(np.split(padded[:, *reads], self.groups, -1), adjoints, strict=True)
            result[tap] = np.hstack([np.tensordot(a, b, (summed, summed)) for a, b in pairs])
        return result


def _by_image(
    shape: Dims, padded: te.Tensor, g: te.Tensor, slides: list[Slide], dtype: str
) -> te.Tensor:
    """The gradient as the sum of each image's own."""
    pixel, image = tap_axes(g.shape[1:-1]), te.reduce_axis((0, g.shape[0]), "image")

    def own(batch: PrimExpr, *index: PrimExpr) -> PrimExpr:
        *taps, channel, output = index
        steps = zip(slides, pixel, taps, strict=True)
        positions = [i.var * slide.stride + tap * slide.dilation for slide, i, tap in steps]
        adjoint = g[batch, *(i.var for i in pixel), output].astype(dtype)
        return te.sum(padded[batch, *positions, channel].astype(dtype) * adjoint, pixel)

    parts = te.compute([g.shape[0], *shape], own, "by_image")
    return te.compute(shape, lambda *i: te.sum(parts[image.var, *i], [image]), "filters")
