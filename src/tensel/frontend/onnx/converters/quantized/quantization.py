"""Converters that quantise and dequantise, and QLinear operators that compute in floats."""

from __future__ import annotations

from functools import partial

import numpy as np

from tensel.error import ModelError
from tensel.frontend.building.node import Converter, Node, cast, dtype_of, shape_of
from tensel.frontend.onnx.converters.nn.sliding_windows import spatial_axes
from tensel.frontend.onnx.files import dtype_of_code
from tensel.ir import dtype as dtypes
from tensel.relax import Constant, Expr, const, op


def zero_point_of(given: Expr | None, dtype: str) -> Expr:
    """A zero point for codes of `dtype`, which is 0 if it is left out."""
    if given is None:
        return const(0, dtype)
    if dtype_of(given) != dtype:
        raise ModelError(f"the zero point of {dtype} cannot be {dtype_of(given)}")
    return given


def per_tensor(value: Expr) -> Expr:
    """A scale or zero point as a scalar, where the operator allows only one for the tensor."""
    return op.reshape(value, []) if shape_of(value) else value


def _quantize(
    x: Expr,
    scale: Expr,
    zero_point: Expr | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Expr:
    implied = "uint8" if zero_point is None else dtype_of(zero_point)
    dtype = dtype_of_code(output_dtype) if output_dtype else implied
    working = dtype_of_code(precision) if precision else dtypes.widened(dtype_of(scale))
    if not dtypes.is_float(working):
        working = "float64"
    if zero_point is None:  # Unlike 0.0, adding this leaves the sign of a zero alone.
        zero_point = Constant(np.array(-0.0).astype(dtypes.to_numpy(dtype)))
    zero_point = zero_point_of(zero_point, dtype)
    return op.quantize(cast(x, working), scale, zero_point, axis, dtype, block_size, bool(saturate))


def _dequantize(
    x: Expr,
    scale: Expr,
    zero_point: Expr | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Expr:
    dtype = dtype_of_code(output_dtype) if output_dtype else dtype_of(scale)
    return op.dequantize(x, scale, zero_point_of(zero_point, dtype_of(x)), axis, dtype, block_size)


def dynamic_quantize(x: Expr, *, node: Node) -> list[Expr]:
    """The codes, scale and zero point that span the data and 0. All-zero data has the scale 1."""
    # Take -min and max of each row first, so that threads split the rows and read each once.
    last = list(range(rank := len(shape_of(x))))[-1:]
    ends = op.where(const([True, False]), op.negative(op.min(x, last, True)), op.max(x, last, True))
    extents = node.emit(op.maximum(op.max(ends, range(rank - 1)), const(0, "float32")))
    span = node.emit(op.sum(extents))
    step = op.divide(span, const(255, "float32"))
    scale = node.emit(op.where(op.equal(span, const(0, "float32")), const(1, "float32"), step))
    below = op.take(extents, const(0, "int64"), 0)
    zero_point = node.emit(op.quantize(below, scale, const(0, "uint8"), -1, "uint8"))
    return [node.emit(op.quantize(x, scale, zero_point, -1, "uint8")), scale, zero_point]


def _dequantized(x: Expr, scale: Expr, zero_point: Expr | None) -> Expr:
    return op.dequantize(x, per_tensor(scale), per_tensor(zero_point_of(zero_point, dtype_of(x))))


def quantized(x: Expr, scale: Expr, zero_point: Expr | None, dtype: str) -> Expr:
    """The codes of `x` in `dtype`, with one scale and zero point for the whole tensor."""
    return op.quantize(
        x, per_tensor(scale), per_tensor(zero_point_of(zero_point, dtype)), -1, dtype
    )


def _binary(
    combine: Converter,
    a: Expr,
    a_scale: Expr,
    a_zero_point: Expr | None = None,
    b: Expr | None = None,
    b_scale: Expr | None = None,
    b_zero_point: Expr | None = None,
    scale: Expr | None = None,
    zero_point: Expr | None = None,
) -> Expr:
    if b is None or b_scale is None or scale is None:
        raise ModelError("needs two operands and three scales")
    result = combine(_dequantized(a, a_scale, a_zero_point), _dequantized(b, b_scale, b_zero_point))
    return quantized(result, scale, zero_point, dtype_of(a))


def _global_average_pool(
    x: Expr,
    x_scale: Expr,
    x_zero_point: Expr,
    scale: Expr,
    zero_point: Expr,
    *,
    channels_last: int = 0,
) -> Expr:
    """Averages the codes before scaling. They are whole numbers, so any order of sums agrees."""
    axes = [axis - bool(channels_last) for axis in spatial_axes(x)]
    mean_code = op.mean(_dequantized(x, const(1, "float32"), x_zero_point), axes, keepdims=True)
    return quantized(op.multiply(mean_code, per_tensor(x_scale)), scale, zero_point, dtype_of(x))


CONVERTERS: dict[str, Converter] = {
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": dynamic_quantize,
    "QuantizeLinear": _quantize,
    "com.microsoft.DequantizeLinear": _dequantize,
    "com.microsoft.QLinearAdd": partial(_binary, op.add),
    "com.microsoft.QLinearGlobalAveragePool": _global_average_pool,
    "com.microsoft.QLinearMul": partial(_binary, op.multiply),
    "com.microsoft.QuantizeLinear": _quantize,
}
