"""Converters of Conv and ConvTranspose. They keep ONNX's layout, and add the bias separately."""

from __future__ import annotations

from typing import Any

from tensel import tir
from tensel.frontend.building.node import Converter, Node, scalar, shape_of
from tensel.frontend.onnx.converters.nn.sliding_windows import PerAxis, Window, per_channel
from tensel.frontend.onnx.widening import rounded_once, wide_dtype
from tensel.relax import Expr, ShapeExpr, op
from tensel.relax.expr import static_shape
from tensel.relax.struct_info import Dims, as_dims
from tensel.tir.expr import PrimExpr
from tensel.tir.op import product


def add_bias(result: Expr, bias: Expr | None, node: Node) -> Expr:
    result = node.emit(result)
    return result if bias is None else op.add(result, per_channel(bias, shape_of(result), node))


def check_groups(node: Node, channels: PrimExpr, weight: Expr, groups: int) -> None:
    outputs, depth = shape_of(weight)[:2]
    node.rules.require_groups(outputs, groups)
    node.rules.equal(channels, depth * groups, "the channels of the data and the weights")


def convolve_columns(
    columns: Expr, weight: Expr, groups: int, batch: PrimExpr, counts: Dims
) -> Expr:
    """A convolution as a matmul of the weights and the im2col `columns`.

    The axes of `columns` are in the order batch, channel, filter tap, window. `counts` is the
    number of windows along each spatial axis.
    """
    outputs, depth = shape_of(weight)[0], product(shape_of(weight)[1:])
    result = op.matmul(
        op.reshape(weight, ShapeExpr([groups, outputs // groups, depth])),
        op.reshape(columns, ShapeExpr([batch, groups, depth, product(counts)])),
        wide_dtype(weight),
    )
    return op.reshape(result, ShapeExpr([batch, outputs, *counts]))


def conv(
    x: Expr, weight: Expr, bias: Expr | None = None, *, group: int, node: Node, **attributes: Any
) -> Expr:
    """No graph operator has over three spatial axes, so those cases use im2col and a matmul."""
    window = Window(node, x, shape_of(weight)[2:], **attributes)
    if window.rank > 3:
        counts, (batch, channels) = window.counts(), shape_of(x)[:2]
        check_groups(node, channels, weight, group)
        wide = window.widened(x, window.pads, scalar(0, x))
        planes = op.reshape(wide, ShapeExpr([batch, channels, product(window.padded_sizes())]))
        columns = op.take(planes, window.offsets(counts), 2, "clip")
        return add_bias(convolve_columns(columns, weight, group, batch, counts), bias, node)
    x, padding = window.operand(x, scalar(0, x))
    convolve = window.operator("conv{}d")
    result = convolve(
        x, weight, window.strides, padding, window.dilations, group, out_dtype=wide_dtype(x)
    )
    return add_bias(result, bias, node)


def _conv_transpose(
    x: Expr,
    weight: Expr,
    bias: Expr | None = None,
    *,
    group: int,
    output_padding: PerAxis = None,
    output_shape: PerAxis = None,
    node: Node,
    **attributes: Any,
) -> Expr:
    """The SAME modes pad as in opset 11, for all opsets.

    In earlier opsets the specification's formula swaps the two modes, but the attribute's
    description does not.
    """
    window = Window(node, x, shape_of(weight)[2:], **attributes)
    extra = window.per_axis("output_padding", output_padding, 0)
    if output_shape or window.mode.startswith("SAME"):
        wanted = [size * stride for size, stride in zip(window.sizes, window.strides, strict=True)]
        # Some exporters include the batch and the channels in `output_shape`.
        if output_shape:
            stated = output_shape[2:] if len(output_shape) == window.rank + 2 else output_shape
            wanted = list(as_dims(window.per_axis("output_shape", stated, 0)))
        axes = zip(window.sizes, window.strides, window.spans, extra, wanted, strict=True)
        totals = [(n - 1) * stride + span + more - size for n, stride, span, more, size in axes]
        window.share(totals)
        # Output that the windows do not reach is added at the end of the axis.
        if not window.mode.startswith("SAME"):
            firsts = [tir.max(pad, 0) for pad in window.pads[: window.rank]]
            window.pads = node.rules.simplify([*firsts, *map(tir.Sub.of, totals, firsts)])
    # The graph operator crops only by constants that are not negative.
    fixed, convolve = static_shape(window.pads), window.operator("conv{}d_transpose")
    crops_itself = fixed is not None and min(fixed) >= 0
    settings = window.strides, fixed if crops_itself else 0, extra, window.dilations, group
    result = node.emit(convolve(x, weight, *settings, out_dtype=wide_dtype(x)))
    return add_bias(result if crops_itself else window.cropped(result), bias, node)


CONVERTERS: dict[str, Converter] = {
    "Conv": rounded_once(conv, factors=2),
    "ConvTranspose": rounded_once(_conv_transpose, factors=2),
}
