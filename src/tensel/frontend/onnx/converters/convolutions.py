"""Convolutions and their transposes. They stay in ONNX's layout, and a bias is an addition."""

from __future__ import annotations

from tensel.frontend.onnx.converters.windows import PerAxis, Window, per_channel
from tensel.frontend.onnx.node import Converter, Node, scalar, shape_of
from tensel.relax import Expr, op
from tensel.relax.expr import static_shape
from tensel.relax.struct_info import Dims, as_dims


def _kernel(weight: Expr, stated: PerAxis, node: Node) -> Dims:
    taps = shape_of(weight)[2:]
    if stated:
        return node.rules.same_shape(as_dims(stated), taps, "kernel_shape and the weights")
    return taps


def _biased(result: Expr, bias: Expr | None, node: Node) -> Expr:
    result = node.emit(result)
    return result if bias is None else op.add(result, per_channel(bias, shape_of(result), node))


def _conv(
    x: Expr,
    weight: Expr,
    bias: Expr | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: PerAxis = None,
    kernel_shape: PerAxis = None,
    pads: PerAxis = None,
    strides: PerAxis = None,
    node: Node,
) -> Expr:
    kernel = _kernel(weight, kernel_shape, node)
    window = Window(node, x, kernel, auto_pad, pads, strides, dilations)
    x, padding = window.operand(x, scalar(0, x))
    convolve = window.operator("conv{}d")
    result = convolve(x, weight, window.strides, padding, window.dilations, group)
    return _biased(result, bias, node)


def _conv_transpose(
    x: Expr,
    weight: Expr,
    bias: Expr | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: PerAxis = None,
    kernel_shape: PerAxis = None,
    output_padding: PerAxis = None,
    output_shape: PerAxis = None,
    pads: PerAxis = None,
    strides: PerAxis = None,
    node: Node,
) -> Expr:
    """Before opset 11 the formula swaps the two SAME modes, and the attribute's text does not."""
    kernel = _kernel(weight, kernel_shape, node)
    window = Window(node, x, kernel, auto_pad, pads, strides, dilations)
    extra = window.per_axis("output_padding", output_padding, 0)
    if output_shape or window.mode.startswith("SAME"):
        wanted = [size * stride for size, stride in zip(window.sizes, window.strides, strict=True)]
        if output_shape:  # Some exporters put the batch and the channels before it.
            stated = output_shape[2:] if len(output_shape) == window.rank + 2 else output_shape
            wanted = list(as_dims(window.per_axis("output_shape", stated, 0)))
        axes = zip(window.sizes, window.strides, window.spans, extra, wanted, strict=True)
        window.share(
            [(n - 1) * stride + span + more - size for n, stride, span, more, size in axes]
        )

    def transposed(padding: tuple[int, ...]) -> Expr:
        convolve = window.operator("conv{}d_transpose")
        call = convolve(x, weight, window.strides, padding, extra, window.dilations, group)
        return node.emit(call)

    if (fixed := static_shape(window.pads)) is not None and min(fixed) >= 0:
        return _biased(transposed(fixed), bias, node)
    cropped = window.widened(transposed((0,)), [-pad for pad in window.pads], scalar(0, x))
    return _biased(cropped, bias, node)


CONVERTERS: dict[str, Converter] = {"Conv": _conv, "ConvTranspose": _conv_transpose}
