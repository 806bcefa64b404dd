"""The operators of neural networks. Convolutions and pooling come from `windows.py`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensel import te
from tensel.error import ModelError
from tensel.importing import facades
from tensel.relax import Expr, op
from tensel.relax.op.nn.local_response_norm import LocalResponseNorm
from tensel.relax.op.shape_rules import need_least_rank, need_rank
from tensel.tir.expr import ExprLike
from tensel.topi import windows
from tensel.topi.elementwise import add as add
from tensel.topi.tracing import apply, apply_all
from tensel.topi.utils import get_const_int, simplify
from tensel.topi.windows import adaptive_pool as adaptive_pool
from tensel.topi.windows import conv as conv
from tensel.topi.windows import conv1d as conv1d
from tensel.topi.windows import conv2d as conv2d
from tensel.topi.windows import conv2d_nchw as conv2d_nchw
from tensel.topi.windows import conv2d_nhwc as conv2d_nhwc
from tensel.topi.windows import conv2d_transpose_nchw as conv2d_transpose_nchw
from tensel.topi.windows import conv3d_ncdhw as conv3d_ncdhw
from tensel.topi.windows import conv3d_ndhwc as conv3d_ndhwc
from tensel.topi.windows import depthwise_conv2d_nchw as depthwise_conv2d_nchw
from tensel.topi.windows import global_pool as global_pool
from tensel.topi.windows import group_conv2d_nchw as group_conv2d_nchw
from tensel.topi.windows import group_conv2d_nhwc as group_conv2d_nhwc
from tensel.topi.windows import pool1d as pool1d
from tensel.topi.windows import pool2d as pool2d
from tensel.topi.windows import pool3d as pool3d
from tensel.topi.windows import upsampling as upsampling

Axes = int | Sequence[int]


def relu(x: te.Tensor) -> te.Tensor:
    return apply("compute", op.nn.relu, x)


def leaky_relu(x: te.Tensor, alpha: float) -> te.Tensor:
    return apply("compute", op.nn.leakyrelu, x, alpha)


def prelu(x: te.Tensor, slope: te.Tensor, axis: int = 1) -> te.Tensor:
    return apply("compute", op.nn.prelu, x, slope, axis)


def softplus(x: te.Tensor, beta: float = 1.0, threshold: float = 20.0) -> te.Tensor:
    return apply("compute", op.nn.softplus, x, beta, threshold)


def softmax(x: te.Tensor, axis: int = -1) -> te.Tensor:
    return apply("T_softmax_norm", op.nn.softmax, x, axis)


fast_softmax = softmax


def log_softmax(x: te.Tensor, axis: int = -1) -> te.Tensor:
    return apply("compute", op.nn.log_softmax, x, axis)


def flatten(data: te.Tensor) -> te.Tensor:
    """A matrix with one row for each index of the first axis."""
    return apply("compute", op.nn.batch_flatten, data)


def _matmul(
    name: str, a: te.Tensor, b: te.Tensor, transposes: Sequence[bool], out_dtype: str | None
) -> te.Tensor:
    def swapped(x: Expr, rank: int) -> Expr:
        return op.permute_dims(x, [*range(rank - 2), rank - 1, rank - 2])

    def build(x: Expr, y: Expr) -> Expr:
        x = swapped(x, a.ndim) if transposes[0] else x
        y = swapped(y, b.ndim) if transposes[1] else y
        return op.matmul(x, y, out_dtype or None)

    for operand in a, b:
        need_least_rank("an operand of matmul", operand.shape, 2)
    return apply(f"{name}_{''.join('T' if each else 'N' for each in transposes)}", build, a, b)


def matmul(
    tensor_a: te.Tensor,
    tensor_b: te.Tensor,
    bias: te.Tensor | None = None,
    out_dtype: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> te.Tensor:
    product = _matmul("T_matmul", tensor_a, tensor_b, (transpose_a, transpose_b), out_dtype)
    return product if bias is None else product + bias.astype(product.dtype)


def dense(
    data: te.Tensor, weight: te.Tensor, bias: te.Tensor | None = None, out_dtype: str | None = None
) -> te.Tensor:
    """`data @ weight.T + bias`."""
    return matmul(data, weight, bias, out_dtype, transpose_b=True)


def batch_matmul(
    tensor_a: te.Tensor,
    tensor_b: te.Tensor,
    oshape: Sequence[ExprLike] | None = None,
    out_dtype: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> te.Tensor:
    """Products of batches of matrices. The result's shape is inferred, so `oshape` is unused."""
    for operand in tensor_a, tensor_b:
        need_rank("an operand of batch_matmul", operand.shape, 3)
    return _matmul("T_batch_matmul", tensor_a, tensor_b, (transpose_a, transpose_b), out_dtype)


def pad(
    data: te.Tensor,
    pad_before: Sequence[ExprLike],
    pad_after: Sequence[ExprLike] | None = None,
    pad_value: ExprLike = 0.0,
    name: str = "PadInput",
) -> te.Tensor:
    """Pads by constant amounts, with a constant. `pad_after` is `pad_before` by default."""
    pairs = zip(pad_before, pad_after or pad_before, strict=True)
    widths = [get_const_int(width) for pair in pairs for width in pair]
    value = getattr(simplify(pad_value), "value", pad_value)
    if not isinstance(value, int | float | np.number):
        raise ModelError(f"pad needs a constant value, not {pad_value}")
    return apply(name, op.nn.pad, data, widths, "constant", value)


def layer_norm(
    data: te.Tensor, gamma: te.Tensor, beta: te.Tensor, axis: Axes, epsilon: float = 1e-5
) -> te.Tensor:
    return apply("T_layer_norm", op.nn.layer_norm, data, gamma, beta, axis, epsilon)


def rms_norm(data: te.Tensor, weight: te.Tensor, axis: Axes, epsilon: float = 1e-5) -> te.Tensor:
    return apply("T_rms_norm", op.nn.rms_norm, data, weight, axis, epsilon)


def group_norm(
    data: te.Tensor,
    gamma: te.Tensor,
    beta: te.Tensor,
    num_groups: int,
    channel_axis: int,
    axes: Axes,
    epsilon: float = 1e-5,
) -> te.Tensor:
    options = num_groups, channel_axis, axes, epsilon
    return apply("T_group_norm", op.nn.group_norm, data, gamma, beta, *options)


def instance_norm(
    data: te.Tensor,
    gamma: te.Tensor,
    beta: te.Tensor,
    channel_axis: int,
    axis: Axes,
    epsilon: float = 1e-5,
) -> te.Tensor:
    options = channel_axis, axis, epsilon
    return apply("T_instance_norm", op.nn.instance_norm, data, gamma, beta, *options)


def batch_norm(
    data: te.Tensor,
    gamma: te.Tensor,
    beta: te.Tensor,
    moving_mean: te.Tensor,
    moving_var: te.Tensor,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    training: bool = False,
    momentum: float = 0.1,
) -> list[te.Tensor]:
    """The normalised data, and the moving mean and variance, which only `training` updates."""
    tensors = data, gamma, beta, moving_mean, moving_var
    options = axis, epsilon, center, scale, momentum, training
    return apply_all("T_batch_norm", op.nn.batch_norm, *tensors, *options)


def lrn(
    data: te.Tensor,
    size: int,
    axis: int = 1,
    alpha: float = 0.0001,
    beta: float = 0.75,
    bias: float = 2,
) -> te.Tensor:
    """Local response normalisation, over windows of `size` channels."""
    operator = LocalResponseNorm(axis, size, float(alpha), float(beta), float(bias))
    return apply("T_lrn", operator.call, data)


def nll_loss(
    predictions: te.Tensor,
    targets: te.Tensor,
    weights: te.Tensor,
    reduction: str,
    ignore_index: int,
) -> te.Tensor:
    return apply("nll_loss", op.nn.nll_loss, predictions, targets, weights, reduction, ignore_index)


__all__ = ["add", *facades.defined_names(globals()), *facades.defined_names(vars(windows))]
