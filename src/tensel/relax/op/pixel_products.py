"""Convolutions with the channels innermost, as the stages that run fast."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import reduce

from tensel import te, tir
from tensel.relax.expr import static_shape
from tensel.relax.op.windows import Slide
from tensel.relax.struct_info import Dims
from tensel.tir.expr import ExprLike, PrimExpr, is_constant

# A depthwise window of up to so many taps is written out as one formula.
_MOST_TAPS = 49


def channels_last_convolution(
    shape: Dims, x: te.Tensor, w: te.Tensor, slides: list[Slide], groups: int
) -> te.Tensor:
    """`x` is (batch, space..., channels), and `w` is (taps..., channels of a group, outputs)."""
    *kernel, depth, outputs = w.shape
    window, share = static_shape(kernel), tir.max(outputs // groups, 1)

    def padded(batch: PrimExpr, positions: Sequence[PrimExpr], channel: ExprLike) -> PrimExpr:
        axes = list(zip(slides, positions, x.shape[1:-1], strict=True))
        inside = [i >= 0 for slide, i, _ in axes if slide.before]
        inside += [i < size for slide, i, size in axes if slide.after]
        return tir.if_then_else(
            tir.all(*inside), x[batch, *positions, channel], tir.const(0, x.dtype)
        )

    if groups > 1 and is_constant(depth, 1) and window and 0 < math.prod(window) <= _MOST_TAPS:

        def depthwise(batch: PrimExpr, *index: PrimExpr) -> PrimExpr:
            *pixel, output = index
            terms = (
                padded(batch, list(map(Slide.position, slides, pixel, tap)), output // share)
                * w[*tap, 0, output]
                for tap in itertools.product(*map(range, window))
            )
            return reduce(tir.Add, terms)

        return te.compute(shape, depthwise, "depthwise")

    # With the padding in memory, each tap of the product is a plain stretch of it.
    source = x
    if any(slide.before or slide.after for slide in slides):
        sizes = [size + (s.before + s.after) for s, size in zip(slides, x.shape[1:-1], strict=True)]

        def element(batch: PrimExpr, *index: PrimExpr) -> PrimExpr:
            return padded(
                batch, [i - s.before for s, i in zip(slides, index, strict=False)], index[-1]
            )

        source = te.compute([x.shape[0], *sizes, x.shape[-1]], element, "padded")
    taps = [te.reduce_axis((0, size), f"k{axis}") for axis, size in enumerate(kernel)]
    channel = te.reduce_axis((0, depth), "c")

    def total(
        batch: PrimExpr, pixel: Sequence[PrimExpr], group: ExprLike, output: PrimExpr
    ) -> PrimExpr:
        steps = [tap.var for tap in taps]
        positions = [
            i * s.stride + tap * s.dilation for s, i, tap in zip(slides, pixel, steps, strict=True)
        ]
        term = (
            source[batch, *positions, group * depth + channel.var] * w[*steps, channel.var, output]
        )
        return te.sum(term, [*taps, channel])

    if groups == 1:
        return te.compute(shape, lambda n, *i: total(n, i[:-1], 0, i[-1]), "convolution")
    if is_constant(depth, 1):
        return te.compute(shape, lambda n, *i: total(n, i[:-1], i[-1] // share, i[-1]), "depthwise")
    split: list[ExprLike] = [*shape[:-1], groups, outputs // groups]
    grouped = te.compute(
        split, lambda n, *i: total(n, i[:-2], i[-2], i[-2] * share + i[-1]), "grouped"
    )
    return te.compute(
        shape, lambda *i: grouped[*i[:-1], i[-1] // share, i[-1] % share], "convolution"
    )
