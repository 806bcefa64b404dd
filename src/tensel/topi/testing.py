"""References on NumPy arrays, under the names and argument orders of TVM's `topi.testing`.

Each runs the "NumPy meaning" that the operator table has for its operators.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensel import relax
from tensel.importing import facades
from tensel.relax.op.shape_rules import among
from tensel.topi import nn, transform
from tensel.topi.tracing import apply
from tensel.topi.windows import Padding, Sizes

# A NumPy array, where the functions of `topi` declare a tensor.
Array = Any


def softmax_python(a_np: Array, axis: int = 1) -> Array:
    return nn.softmax(a_np, axis)


def log_softmax_python(a_np: Array, axis: int = 1) -> Array:
    return nn.log_softmax(a_np, axis)


def dense(
    x: Array,
    y: Array,
    bias: Array,
    use_bias: bool = False,
    use_relu: bool = False,
    out_dtype: str | None = None,
) -> Array:
    result = nn.dense(x, y, bias if use_bias else None, out_dtype)
    return nn.relu(result) if use_relu else result


def batch_matmul(
    x: Array, y: Array, out_dtype: str | None = None, trans_x: bool = False, trans_y: bool = True
) -> Array:
    return nn.batch_matmul(x, y, None, out_dtype, trans_x, trans_y)


def conv1d_ncw_python(
    a_np: Array, w_np: Array, stride: Sizes, padding: Padding, dilation: Sizes
) -> Array:
    return nn.conv1d(a_np, w_np, stride, padding, dilation)


def conv2d_nchw_python(
    a_np: Array, w_np: Array, stride: Sizes, padding: Padding, groups: int = 1
) -> Array:
    return nn.conv(a_np, w_np, stride, padding, 1, groups, "NCHW")


def conv2d_nhwc_python(
    a_np: Array, w_np: Array, stride: Sizes, padding: Padding, groups: int = 1
) -> Array:
    return nn.conv(a_np, w_np, stride, padding, 1, groups, "NHWC")


def conv3d_ncdhw_python(
    a_np: Array, w_np: Array, stride: Sizes, padding: Padding, groups: int = 1
) -> Array:
    return nn.conv(a_np, w_np, stride, padding, 1, groups, "NCDHW")


def depthwise_conv2d_python_nchw(
    input_np: Array, filter_np: Array, stride: Sizes, padding: Padding
) -> Array:
    return nn.depthwise_conv2d_nchw(input_np, filter_np, stride, padding, 1)


def conv2d_transpose_nchw_python(
    a_np: Array, w_np: Array, stride: Sizes, padding: Padding, output_padding: Sizes
) -> Array:
    return nn.conv2d_transpose_nchw(a_np, w_np, stride, padding, None, output_padding)


def lrn_python(a_np: Array, size: int, axis: int, bias: float, alpha: float, beta: float) -> Array:
    return nn.lrn(a_np, size, axis, alpha, beta, bias)


def nll_loss(
    predictions: Array,
    targets: Array,
    weights: Array,
    reduction: str = "mean",
    ignore_index: int = -100,
) -> Array:
    return nn.nll_loss(predictions, targets, weights, reduction, ignore_index)


def attention_python(
    q: Array,
    k: Array,
    v: Array,
    bias: Array,
    qk_scale: float | str | None,
    causal: str | None,
    window_size: int | None = None,
    layout: str = "BSNH",
) -> Array:
    """The layout orders batch, sequence, number of heads and head size. "none" stands for None."""
    among("the layout", layout, ("BSNH", "BNSH", "SBNH"))
    operands = [np.transpose(each, [layout.index(axis) for axis in "BSNH"]) for each in (q, k, v)]
    options = [None if each == "none" else each for each in (qk_scale, causal)]
    attention = relax.op.nn.attention
    result: Array = apply("attention", attention, *operands, bias, *options, window_size)
    return np.transpose(result, ["BSNH".index(axis) for axis in layout])


def strided_slice_python(
    data: Array,
    begin: Sequence[int],
    end: Sequence[int],
    strides: Sequence[int] | None,
    slice_mode: str = "end",
    axes: Sequence[int] | None = None,
) -> Array:
    return transform.strided_slice(data, begin, end, strides, axes, slice_mode)


def gather_nd_python(a_np: Array, indices_np: Array) -> Array:
    return transform.gather_nd(a_np, indices_np)


__all__ = facades.defined_names(globals())

# These have the same parameters for arrays as for tensors.
batch_norm, gather_python, one_hot = nn.batch_norm, transform.gather, transform.one_hot
group_norm_python, instance_norm_python = nn.group_norm, nn.instance_norm
layer_norm_python, rms_norm_python = nn.layer_norm, nn.rms_norm

__all__ += ["batch_norm", "gather_python", "group_norm_python", "instance_norm_python"]
__all__ += ["layer_norm_python", "one_hot", "rms_norm_python"]
