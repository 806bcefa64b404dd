"""Tensor expressions for convolutions with the channels innermost. Sums are in `dtype`.

In this layout a convolution is a matmul whose rows are pixels, or a window if its groups are
narrow. The stages here are written so that a scheduler can recognise them as such.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tensel import te, tir
from tensel.relax.expr import static_shape
from tensel.relax.op.math.reductions import tap_axes, window_sum
from tensel.relax.op.nn.sliding_windows import Slide
from tensel.relax.op.shape_rules import ShapeRules
from tensel.relax.struct_info import Dims
from tensel.tir.expr import ExprLike, PrimExpr, as_expr, is_constant

# Up to this many contributions to one output of a transposed convolution are written out.
_MOST_CONTRIBUTIONS = 4
_NARROW = 1, 2, 4, 8


def has_narrow_groups(groups: int, depth: ExprLike, outputs: ExprLike) -> bool:
    """Whether a group is too small for a matmul, so that a vector should span several groups.

    `depth` counts the inputs of a group. A single filter on a single channel is narrow too.
    """
    match static_shape([as_expr(depth), as_expr(outputs)]):
        case (1, 1):
            return True
        case (int(inputs), int(filters)) if groups > 1:
            own = filters // groups
            return inputs == 1 or (inputs in _NARROW and own in _NARROW and inputs <= 2 * own)
    return groups > 1 and is_constant(as_expr(depth), 1)


def pixel_or_zero(
    x: te.Tensor,
    slides: list[Slide],
    batch: PrimExpr,
    positions: Sequence[PrimExpr],
    channel: ExprLike,
) -> PrimExpr:
    """An element of the image, or 0 in its padding."""
    inside = map(Slide.is_inside, slides, positions, x.shape[1:-1])
    return tir.if_then_else(tir.all(*inside), x[batch, *positions, channel], tir.const(0, x.dtype))


def padded_image(x: te.Tensor, slides: list[Slide]) -> te.Tensor:
    """The image with its padding, as a stage of its own."""
    if not any(slide.before or slide.after for slide in slides):
        return x
    sizes = [size + (s.before + s.after) for s, size in zip(slides, x.shape[1:-1], strict=True)]

    def element(batch: PrimExpr, *index: PrimExpr) -> PrimExpr:
        positions = [i - s.before for s, i in zip(slides, index, strict=False)]
        return pixel_or_zero(x, slides, batch, positions, index[-1])

    return te.compute([x.shape[0], *sizes, x.shape[-1]], element, "padded")


def channels_last_convolution(
    shape: Dims, x: te.Tensor, w: te.Tensor, slides: list[Slide], groups: int, dtype: str
) -> te.Tensor:
    """`x` is (batch, space..., channels), and `w` is (taps..., channels of a group, outputs)."""
    *kernel, depth, outputs = w.shape
    per_group = tir.max(outputs // groups, 1)

    taps = tap_axes(kernel)
    channel = te.reduce_axis((0, depth), "c")

    def narrow(batch: PrimExpr, *index: PrimExpr) -> PrimExpr:
        *pixel, output = index
        offsets, summed = [tap.var for tap in taps], [] if is_constant(depth, 1) else [channel]
        own = channel.var if summed else 0
        positions = list(map(Slide.position, slides, pixel, offsets))
        a = pixel_or_zero(x, slides, batch, positions, output // per_group * depth + own)
        return te.sum(a.astype(dtype) * w[*offsets, own, output].astype(dtype), [*taps, *summed])

    if has_narrow_groups(groups, depth, outputs):
        return te.compute(shape, narrow, "depthwise")

    # The padding is materialised, so that the matmul reads each filter tap without a bounds test.
    source = padded_image(x, slides)

    def total(
        batch: PrimExpr, pixel: Sequence[PrimExpr], group: ExprLike, output: PrimExpr
    ) -> PrimExpr:
        offsets = [tap.var for tap in taps]
        positions = [
            i * s.stride + tap * s.dilation
            for s, i, tap in zip(slides, pixel, offsets, strict=True)
        ]
        a = source[batch, *positions, group * depth + channel.var]
        b = w[*offsets, channel.var, output]
        return te.sum(a.astype(dtype) * b.astype(dtype), [*taps, channel])

    if groups == 1:
        return te.compute(shape, lambda n, *i: total(n, i[:-1], 0, i[-1]), "convolution")
    split: list[ExprLike] = [*shape[:-1], groups, outputs // groups]
    grouped = te.compute(
        split, lambda n, *i: total(n, i[:-2], i[-2], i[-2] * per_group + i[-1]), "grouped"
    )
    return te.compute(
        shape, lambda *i: grouped[*i[:-1], i[-1] // per_group, i[-1] % per_group], "convolution"
    )


def channels_last_transposed(
    shape: Dims, x: te.Tensor, w: te.Tensor, slides: list[Slide], groups: int, dtype: str
) -> te.Tensor:
    """A transposed convolution. `w` is (taps..., channels, outputs of a group).

    A matmul multiplies each input pixel by each filter tap. Each output then gathers and adds the
    few results that fall on it, which is known as col2im.
    """
    batch, *counts, channels = x.shape
    *kernel, _, outputs = w.shape
    rank = len(slides)
    depth = channels // groups
    per_group = tir.max(outputs, 1)

    def term(index: Sequence[PrimExpr], group: ExprLike, c: ExprLike, output: PrimExpr) -> PrimExpr:
        at = group * depth + c
        a, b = x[*index[: rank + 1], at], w[*index[rank + 1 :], at, output]
        return a.astype(dtype) * b.astype(dtype)

    products = None
    if not (groups > 1 and ShapeRules().same(depth, 1)):
        c = te.reduce_axis((0, depth), "c")
        axes: list[ExprLike] = [batch, *counts, *kernel, groups, outputs]
        products = te.compute(
            axes, lambda *i: te.sum(term(i[:-2], i[-2], c.var, i[-1]), c), "products"
        )

    def contribution(index: Sequence[PrimExpr], *offsets: PrimExpr) -> PrimExpr:
        """One of the products that may fall on the output at `index`, or 0 if it does not."""
        n, *pixel, output = index
        covering = map(Slide.covering, slides, pixel, offsets, counts, kernel)
        windows, taps, conditions = zip(*covering, strict=True)
        group, own = (0, output) if groups == 1 else (output // per_group, output % per_group)
        place = [n, *windows, *taps]
        value = term(place, group, 0, own) if products is None else products[*place, group, own]
        return tir.if_then_else(tir.all(*conditions), value, tir.const(0, dtype))

    overlaps = ShapeRules().simplify(map(Slide.overlap, slides, kernel))

    def landed(*index: PrimExpr) -> PrimExpr:
        return window_sum(overlaps, partial(contribution, index), _MOST_CONTRIBUTIONS)

    return te.compute(shape, landed, "landed")
