"""Converters of matmuls and convolutions on quantised tensors.

A matmul becomes one `integer_matmul`. A convolution is written by its definition, on the codes less
their zero points, so that it can change layout. `UseIntegerMatmuls` then multiplies the bytes.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from tensel.error import ModelError
from tensel.frontend.building.formulas import add_terms
from tensel.frontend.building.node import Converter, Node, cast, dtype_of, shape_of
from tensel.frontend.onnx.converters.nn.convolutions import add_bias
from tensel.frontend.onnx.converters.nn.sliding_windows import Window
from tensel.frontend.onnx.converters.quantized.quantization import (
    dynamic_quantize,
    per_tensor,
    quantized,
    zero_point_of,
)
from tensel.ir import dtype as dtypes
from tensel.relax import Expr, const, op
from tensel.relax.op.linalg.quantized_matmuls import IntegerMatmul
from tensel.relax.op.shape_rules import need_least_rank, need_rank, replaced


class _Codes(NamedTuple):
    """An operand. Its scale and its zero point broadcast against it and against the result."""

    data: Expr
    scale: Expr
    zero_point: Expr


_ONE = const(1, "float32")


def _centered(x: Expr, zero_point: Expr, dtype: str = "int32") -> Expr:
    return op.subtract(op.astype(x, dtype), op.astype(zero_point, dtype))


def _scaled(total: Expr, scale: Expr) -> Expr:
    return op.multiply(op.astype(total, "float32"), scale)


def _requantized(total: Expr, scale: Expr, y_scale: Expr, y_zero_point: Expr) -> Expr:
    """Combines the scales before quantising, as integer kernels do, so that ties round alike."""
    factor = op.divide(scale, op.astype(per_tensor(y_scale), "float32"))
    return quantized(_scaled(total, factor), _ONE, y_zero_point, dtype_of(y_zero_point))


def _matrix(node: Node, x: Expr, scale: Expr, zero_point: Expr | None, depth_axis: int) -> _Codes:
    """An operand as a matrix, or a stack of them, that is contracted along axis -1 or -2."""
    need_least_rank("each factor", shape_of(x), 1)
    if len(shape_of(x)) == 1:
        x = node.emit(op.expand_dims(x, -3 - depth_axis))
    parameter_shape = replaced(shape_of(x), len(shape_of(x)) + depth_axis, 1)

    def aligned(parameter: Expr) -> Expr:
        if len(shape_of(parameter)) == 1 and depth_axis == -1:
            parameter = node.emit(op.expand_dims(parameter, -1))
        node.rules.broadcast_to(shape_of(parameter), parameter_shape)
        return parameter

    scale = node.emit(cast(scale, "float32"))
    return _Codes(x, aligned(scale), aligned(zero_point_of(zero_point, dtype_of(x))))


def _matmul_of_codes(a: _Codes, b: _Codes) -> Expr:
    """The matmul of the codes less their zero points: int32, or float32 for 8-bit floats."""
    if all(dtypes.is_integer(dtype_of(each.data)) for each in (a, b)):
        return IntegerMatmul().call(a.data, a.zero_point, b.data, b.zero_point)
    left, right = (_centered(each.data, each.zero_point, "float32") for each in (a, b))
    return op.matmul(left, right)


def _without_vector_axes(result: Expr, a: Expr, b: Expr) -> Expr:
    added = [axis for axis, x in ((-2, a), (-1, b)) if len(shape_of(x)) == 1]
    return op.squeeze(result, added) if added else result


def matmul_integer(
    a: Expr,
    b: Expr,
    a_zero_point: Expr | None = None,
    b_zero_point: Expr | None = None,
    *,
    node: Node,
) -> Expr:
    left, right = _matrix(node, a, _ONE, a_zero_point, -1), _matrix(node, b, _ONE, b_zero_point, -2)
    return _without_vector_axes(_matmul_of_codes(left, right), a, b)


def _qlinear_matmul(
    a: Expr,
    a_scale: Expr,
    a_zero_point: Expr,
    b: Expr,
    b_scale: Expr,
    b_zero_point: Expr,
    y_scale: Expr,
    y_zero_point: Expr,
    *,
    node: Node,
) -> Expr:
    left = _matrix(node, a, a_scale, a_zero_point, -1)
    right = _matrix(node, b, b_scale, b_zero_point, -2)
    scale = op.multiply(left.scale, right.scale)
    result = _requantized(_matmul_of_codes(left, right), scale, y_scale, y_zero_point)
    return _without_vector_axes(result, a, b)


def _matmul_to_float(
    a: Expr,
    b: Expr,
    a_scale: Expr,
    b_scale: Expr,
    a_zero_point: Expr | None = None,
    b_zero_point: Expr | None = None,
    bias: Expr | None = None,
    *,
    node: Node,
) -> Expr:
    left = _matrix(node, a, a_scale, a_zero_point, -1)
    right = _matrix(node, b, b_scale, b_zero_point, -2)
    result = _scaled(_matmul_of_codes(left, right), op.multiply(left.scale, right.scale))
    if bias is not None:
        node.rules.same_shape(shape_of(bias), shape_of(right.data)[-1:], "the bias and a row")
        result = op.add(result, cast(bias, "float32"))
    return cast(node.emit(_without_vector_axes(result, a, b)), dtype_of(a_scale))


def _dynamic_matmul(
    a: Expr,
    b: Expr,
    b_scale: Expr,
    b_zero_point: Expr | None = None,
    bias: Expr | None = None,
    *,
    node: Node,
) -> Expr:
    codes, scale, zero_point = dynamic_quantize(a, node=node)
    return _matmul_to_float(codes, b, scale, b_scale, zero_point, b_zero_point, bias, node=node)


def _gemm(
    a: Expr,
    a_scale: Expr,
    a_zero_point: Expr,
    b: Expr,
    b_scale: Expr,
    b_zero_point: Expr | None = None,
    c: Expr | None = None,
    y_scale: Expr | None = None,
    y_zero_point: Expr | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    node: Node,
) -> Expr:
    for x in a, b:
        need_rank("each operand", shape_of(x), 2)
    left = _matrix(node, node.emit(op.permute_dims(a)) if transA else a, a_scale, a_zero_point, -1)
    right = _matrix(node, node.emit(op.permute_dims(b)) if transB else b, b_scale, b_zero_point, -2)
    total = add_terms(node, _matmul_of_codes(left, right), c)
    scale = op.multiply(op.multiply(left.scale, const(alpha, "float32")), right.scale)
    if y_scale is None and y_zero_point is None:
        return _scaled(total, scale)
    if y_scale is None or y_zero_point is None:
        raise ModelError("the result needs both a scale and a zero point, or neither")
    return _requantized(total, scale, y_scale, y_zero_point)


def _per_filter(node: Node, parameter: Expr, weight: Expr, trailing: int) -> Expr:
    """A single value or one for each output channel, with axes of 1 after it."""
    node.rules.broadcast_to(shape_of(parameter), shape_of(weight)[:1])
    return node.emit(op.expand_dims(parameter, range(-trailing, 0)))


def _conv_integer(
    x: Expr,
    weight: Expr,
    x_zero_point: Expr | None = None,
    w_zero_point: Expr | None = None,
    *,
    group: int,
    node: Node,
    **attributes: Any,
) -> Expr:
    window = Window(node, x, shape_of(weight)[2:], **attributes)
    x_zero = node.emit(per_tensor(zero_point_of(x_zero_point, dtype_of(x))))
    w_zero = _per_filter(
        node, zero_point_of(w_zero_point, dtype_of(weight)), weight, window.rank + 1
    )
    x, padding = window.operand(x, x_zero)
    operands = _centered(x, x_zero), _centered(weight, w_zero)
    return window.operator("conv{}d")(*operands, window.strides, padding, window.dilations, group)


def _qlinear_conv(
    x: Expr,
    x_scale: Expr,
    x_zero_point: Expr,
    weight: Expr,
    w_scale: Expr,
    w_zero_point: Expr,
    y_scale: Expr,
    y_zero_point: Expr,
    bias: Expr | None = None,
    *,
    node: Node,
    **attributes: Any,
) -> Expr:
    sums = _conv_integer(x, weight, x_zero_point, w_zero_point, node=node, **attributes)
    total = add_bias(sums, bias, node)
    scale = op.multiply(
        per_tensor(x_scale), _per_filter(node, w_scale, weight, len(shape_of(x)) - 2)
    )
    return _requantized(total, scale, y_scale, y_zero_point)


CONVERTERS: dict[str, Converter] = {
    "ConvInteger": _conv_integer,
    "MatMulInteger": matmul_integer,
    "QLinearConv": _qlinear_conv,
    "QLinearMatMul": _qlinear_matmul,
    "com.microsoft.DynamicQuantizeMatMul": _dynamic_matmul,
    "com.microsoft.MatMulIntegerToFloat": _matmul_to_float,
    "com.microsoft.QGemm": _gemm,
}
