"""The operators behind the layers: convolutions, norms, attention, resizing and embeddings."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

from tensel import relax
from tensel.error import ModelError, UnsupportedError
from tensel.frontend.nn.op.arithmetic import where
from tensel.frontend.nn.tensor import IntExpr, Tensor, emit_tensor, get_default_dtype
from tensel.relax import op

__all__ = [
    "conv1d",
    "conv1d_transpose",
    "conv2d",
    "conv2d_transpose",
    "conv3d",
    "get_timestep_embedding",
    "group_norm",
    "interpolate",
    "layer_norm",
    "rms_norm",
    "scaled_dot_product_attention",
]

# One number for all axes, or one for each.
Sizes = int | Sequence[int]


def _with_bias(convolved: relax.Expr, bias: Tensor | None, layout: str, name: str) -> Tensor:
    if bias is not None:
        shape = [-1 if letter == "C" else 1 for letter in layout]
        convolved = op.add(convolved, op.reshape(bias._expr, shape))
    return emit_tensor(convolved, name)


def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    data_layout: str = "NCW",
    name: str = "conv1d",
) -> Tensor:
    options = stride, padding, dilation, groups, data_layout
    return _with_bias(op.nn.conv1d(x._expr, weight._expr, *options), bias, data_layout, name)


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    data_layout: str = "NCHW",
    name: str = "conv2d",
) -> Tensor:
    options = stride, padding, dilation, groups, data_layout
    return _with_bias(op.nn.conv2d(x._expr, weight._expr, *options), bias, data_layout, name)


def conv3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    data_layout: str = "NCDHW",
    name: str = "conv3d",
) -> Tensor:
    options = stride, padding, dilation, groups, data_layout
    return _with_bias(op.nn.conv3d(x._expr, weight._expr, *options), bias, data_layout, name)


def conv1d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    name: str = "conv1d_transpose",
) -> Tensor:
    options = stride, padding, output_padding, dilation, groups
    return _with_bias(op.nn.conv1d_transpose(x._expr, weight._expr, *options), bias, "NCW", name)


def conv2d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    name: str = "conv2d_transpose",
) -> Tensor:
    options = stride, padding, output_padding, dilation, groups
    return _with_bias(op.nn.conv2d_transpose(x._expr, weight._expr, *options), bias, "NCHW", name)


def _affine(
    weight: Tensor | None, bias: Tensor | None, shape: Sequence[IntExpr], dtype: str
) -> tuple[relax.Expr, relax.Expr]:
    """The scale and the shift of a norm. One that is absent changes nothing."""
    return (
        op.ones(shape, dtype) if weight is None else weight._expr,
        op.zeros(shape, dtype) if bias is None else bias._expr,
    )


def layer_norm(
    x: Tensor,
    normalized_shape: Sizes,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    name: str = "layer_norm",
) -> Tensor:
    """Normalises over the last axes, whose sizes are `normalized_shape`."""
    rank = len(normalized_shape) if isinstance(normalized_shape, Sequence) else 1
    affine = _affine(weight, bias, x.shape[-rank:], x.dtype)
    return emit_tensor(op.nn.layer_norm(x._expr, *affine, list(range(-rank, 0)), eps), name)


def rms_norm(
    x: Tensor, weight: Tensor, axes: Sizes, epsilon: float = 1e-5, name: str = "rms_norm"
) -> Tensor:
    return emit_tensor(op.nn.rms_norm(x._expr, weight._expr, axes, epsilon), name)


def group_norm(
    x: Tensor,
    num_groups: int,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float = 1e-5,
    channel_axis: int = 1,
    axes: Sequence[int] | None = None,
    name: str = "group_norm",
) -> Tensor:
    """Normalises each group of channels over `axes`: by default all but the batch and channels."""
    if axes is None:
        axes = [axis for axis in range(1, x.ndim) if axis != channel_axis % x.ndim]
    affine = _affine(weight, bias, [x.shape[channel_axis]], x.dtype)
    return emit_tensor(
        op.nn.group_norm(x._expr, *affine, num_groups, channel_axis, axes, eps), name
    )


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    is_causal: bool | None = False,
    scale: float | None = None,
    name: str = "scaled_dot_product_attention",
) -> Tensor:
    """Attention on (batch, position, head, feature). Query heads may share a head of keys.

    The mask broadcasts to (batch, head, query, key). A boolean one is true for the keys to attend
    to, and any other is added to the scores. `is_causal` aligns the first query and the first key.
    A query that the mask leaves no key gives zeros, as in PyTorch.
    """
    if attn_mask is not None and attn_mask.dtype == "bool":
        attn_mask = where(attn_mask, Tensor.from_scalar(0, query.dtype), -math.inf, "mask")
    bias = None if attn_mask is None else attn_mask._expr
    causal = "TopLeft" if is_causal else None
    attention = op.nn.attention(query._expr, key._expr, value._expr, bias, scale, causal)
    result = emit_tensor(attention, name)
    if attn_mask is None:
        return result
    shape = [*[1] * (4 - attn_mask.ndim), *attn_mask.shape]
    is_visible = op.reshape((attn_mask != -math.inf)._expr, relax.ShapeExpr(shape))
    if is_causal:
        is_visible = op.tril(
            op.broadcast_to(is_visible, [*shape[:2], query.shape[1], key.shape[1]])
        )
    sees_a_key = op.permute_dims(op.max(is_visible, -1, True), [0, 2, 1, 3])
    return where(emit_tensor(sees_a_key, "sees_a_key"), result, 0, name)


_METHODS = {"nearest": "nearest_neighbor", "bilinear": "linear", "bicubic": "cubic"}


def interpolate(
    x: Tensor,
    size: IntExpr | Sequence[IntExpr] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool | None = None,
    data_layout: str = "NCHW",
    name: str = "interpolate",
) -> Tensor:
    """Resizes images to `size`, or by `scale_factor`. `mode` is "nearest", "bilinear" or "bicubic".

    As in TVM, "nearest" rounds a coordinate to the nearest pixel, where PyTorch rounds it down.
    """
    if antialias or recompute_scale_factor is False:
        raise UnsupportedError("interpolate with antialias, or with recompute_scale_factor=False")
    if size is None:
        if scale_factor is None:
            raise ModelError("interpolate needs a size or a scale_factor")
        factors = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * 2
        dims = (x.shape[data_layout.index(letter)] for letter in "HW")
        size = [_scaled(dim, factor) for dim, factor in zip(dims, factors, strict=True)]
    method = _METHODS.get(mode, mode)
    coordinates = "align_corners" if align_corners else "half_pixel"
    if method == "nearest_neighbor":
        coordinates = "asymmetric"
    return emit_tensor(
        op.image.resize2d(x._expr, size, None, data_layout, method, coordinates), name
    )


def _scaled(dim: IntExpr, factor: float) -> IntExpr:
    """`dim * factor`, rounded down."""
    if isinstance(dim, int):
        return int(dim * factor)
    ratio = Fraction(factor).limit_denominator()
    return dim * ratio.numerator // ratio.denominator


def get_timestep_embedding(
    x: Tensor,
    embedding_dim: int,
    flip_sin_to_cos: bool = False,
    downscale_freq_shift: float = 1,
    scale: float = 1,
    max_period: int = 10000,
    name: str = "get_timestep_embedding",
) -> Tensor:
    """For each timestep of a vector, a row of sines and then cosines, in the default dtype.

    The frequencies fall geometrically from 1 to about `1 / max_period`. An odd `embedding_dim` ends
    with a zero.
    """

    def number(value: float) -> relax.Constant:
        return relax.const(value, "float32")

    count = embedding_dim // 2
    steps = op.expand_dims(op.astype(x._expr, "float32"), 1)
    logarithms = number(-math.log(max_period)) * op.arange(0, count, dtype="float32")
    frequencies = op.exp(logarithms / number(count - downscale_freq_shift))
    angles = steps * op.expand_dims(frequencies, 0)
    if scale != 1:
        angles = number(scale) * angles
    waves = [op.sin(angles), op.cos(angles)]
    rows = op.concat(waves[::-1] if flip_sin_to_cos else waves, -1)
    if embedding_dim % 2:
        rows = op.nn.pad(rows, (0, 0, 0, 1))
    return emit_tensor(op.astype(rows, get_default_dtype()), name)
