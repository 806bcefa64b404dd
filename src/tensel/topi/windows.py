"""Convolutions, pooling and upsampling. They are public in `topi.nn`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensel import te, tir
from tensel.error import ModelError
from tensel.relax import Expr, op
from tensel.relax.op.definition import known_dims
from tensel.relax.op.shape_rules import among, need_rank
from tensel.tir.expr import ExprLike, as_expr
from tensel.topi.tracing import apply
from tensel.topi.utils import get_const_int

# One number for all spatial axes, or one for each.
Sizes = int | Sequence[int]
# Also "VALID", "SAME", or the amounts before all the axes and then those after them.
Padding = Sizes | str

_CONVOLUTIONS = {3: op.nn.conv1d, 4: op.nn.conv2d, 5: op.nn.conv3d}


def _spatial_axes(layout: str) -> list[int]:
    return [layout.index(letter) for letter in "DHW" if letter in layout]


def _padding(padding: Padding, kernel: Sequence[ExprLike], dilation: Sizes = 1) -> Sizes:
    """`padding` as numbers. As in TVM, "SAME" ignores strides and puts an odd element first."""
    if not isinstance(padding, str):
        return padding
    if among("the padding", padding, ("VALID", "SAME")) == "VALID":
        return 0
    dilations = dilation if isinstance(dilation, Sequence) else [dilation] * len(kernel)
    totals = [
        (get_const_int(size) - 1) * step for size, step in zip(kernel, dilations, strict=True)
    ]
    return [(total + 1) // 2 for total in totals] + [total // 2 for total in totals]


def conv(
    inp: te.Tensor,
    filt: te.Tensor,
    stride: Sizes,
    padding: Padding,
    dilation: Sizes,
    groups: int,
    data_layout: str,
    kernel_layout: str = "",
    out_dtype: str | None = None,
) -> te.Tensor:
    """A convolution over one to three axes. Filters are like OIHW for NCHW, and else like HWIO."""
    space = "".join(letter for letter in data_layout if letter in "DHW")
    layout = kernel_layout or (f"OI{space}" if data_layout.startswith("NC") else f"{space}IO")
    build = _CONVOLUTIONS[among("the rank", len(space) + 2, _CONVOLUTIONS)]
    if isinstance(padding, str):
        need_rank("the filter", filt.shape, len(layout))
        padding = _padding(padding, [filt.shape[axis] for axis in _spatial_axes(layout)], dilation)
    options = stride, padding, dilation, groups, data_layout, layout, None, out_dtype or None
    return apply(f"conv{len(space)}d_{data_layout.lower()}", build, inp, filt, *options)


def conv1d(
    data: te.Tensor,
    kernel: te.Tensor,
    strides: Sizes = 1,
    padding: Padding = "VALID",
    dilation: Sizes = 1,
    groups: int = 1,
    data_layout: str = "NCW",
    kernel_layout: str = "",
    out_dtype: str | None = None,
) -> te.Tensor:
    layouts = data_layout, kernel_layout
    return conv(data, kernel, strides, padding, dilation, groups, *layouts, out_dtype)


def conv2d(
    input: te.Tensor,
    filter: te.Tensor,
    strides: Sizes,
    padding: Padding,
    dilation: Sizes,
    data_layout: str = "NCHW",
    kernel_layout: str = "",
    out_dtype: str | None = None,
) -> te.Tensor:
    return conv(input, filter, strides, padding, dilation, 1, data_layout, kernel_layout, out_dtype)


def _in_layout(layout: str) -> tuple[Any, Any]:
    """The convolution for one layout of the data, and its variant with groups."""

    def grouped(
        Input: te.Tensor,
        Filter: te.Tensor,
        stride: Sizes,
        padding: Padding,
        dilation: Sizes,
        groups: int,
        out_dtype: str | None = None,
    ) -> te.Tensor:
        return conv(Input, Filter, stride, padding, dilation, groups, layout, "", out_dtype)

    def plain(
        Input: te.Tensor,
        Filter: te.Tensor,
        stride: Sizes,
        padding: Padding,
        dilation: Sizes,
        out_dtype: str | None = None,
    ) -> te.Tensor:
        return grouped(Input, Filter, stride, padding, dilation, 1, out_dtype)

    plain.__name__ = f"conv{len(layout) - 2}d_{layout.lower()}"
    grouped.__name__ = f"group_{plain.__name__}"
    return plain, grouped


conv2d_nchw, group_conv2d_nchw = _in_layout("NCHW")
conv2d_nhwc, group_conv2d_nhwc = _in_layout("NHWC")
_, conv3d_ncdhw = _in_layout("NCDHW")
_, conv3d_ndhwc = _in_layout("NDHWC")


def depthwise_conv2d_nchw(
    Input: te.Tensor,
    Filter: te.Tensor,
    stride: Sizes,
    padding: Padding,
    dilation: Sizes,
    out_dtype: str | None = None,
) -> te.Tensor:
    """Convolves each channel by itself. The filter is (channels, multiplier, height, width)."""
    need_rank("the filter", Filter.shape, 4)
    padding = _padding(padding, Filter.shape[2:], dilation)

    def build(x: Expr, weight: Expr) -> Expr:
        channels, multiplier, *kernel = known_dims(weight)
        weight = op.reshape(weight, [channels * multiplier, 1, *kernel])
        groups = get_const_int(channels)
        return op.nn.conv2d(x, weight, stride, padding, dilation, groups, out_dtype=out_dtype)

    return apply("DepthwiseConv2d", build, Input, Filter)


def conv2d_transpose_nchw(
    Input: te.Tensor,
    Filter: te.Tensor,
    strides: Sizes,
    padding: Padding,
    out_dtype: str | None,
    output_padding: Sizes,
) -> te.Tensor:
    """The filter's layout is IOHW."""
    options = strides, _padding(padding, Filter.shape[2:]), output_padding

    def build(x: Expr, weight: Expr) -> Expr:
        return op.nn.conv2d_transpose(x, weight, *options, out_dtype=out_dtype)

    return apply("compute", build, Input, Filter)


def _pooling(default_layout: str, maximum: Any, average: Any) -> Any:
    def pool(
        data: te.Tensor,
        kernel: Sizes,
        stride: Sizes,
        dilation: Sizes,
        padding: Sizes,
        pool_type: str,
        ceil_mode: bool = False,
        layout: str = default_layout,
        count_include_pad: bool = True,
    ) -> te.Tensor:
        """The "max" or "avg" of each window."""
        is_max = among("the pool type", pool_type, ("max", "avg")) == "max"
        options = kernel, stride, padding, dilation, ceil_mode, count_include_pad and not is_max
        return apply(f"pool_{pool_type}", maximum if is_max else average, data, *options, layout)

    pool.__name__ = f"pool{len(default_layout) - 2}d"
    return pool


pool1d = _pooling("NCW", op.nn.max_pool1d, op.nn.avg_pool1d)
pool2d = _pooling("NCHW", op.nn.max_pool2d, op.nn.avg_pool2d)
pool3d = _pooling("NCDHW", op.nn.max_pool3d, op.nn.avg_pool3d)


def global_pool(data: te.Tensor, pool_type: str, layout: str = "NCHW") -> te.Tensor:
    """The "max" or "avg" over the spatial axes, which stay as dimensions of 1."""
    build = op.max if among("the pool type", pool_type, ("max", "avg")) == "max" else op.mean
    return apply(f"adaptive_pool_{pool_type}", build, data, _spatial_axes(layout), True)


def adaptive_pool(
    data: te.Tensor, output_size: Sequence[int], pool_type: str, layout: str = "NCHW"
) -> te.Tensor:
    """Pools to a given height and width. "max" is supported only for a size of 1 by 1."""
    if among("the pool type", pool_type, ("max", "avg")) == "avg":
        return apply("adaptive_pool_avg", op.nn.adaptive_avg_pool2d, data, output_size, layout)
    if any(size != 1 for size in output_size):
        raise ModelError("adaptive max pooling supports only an output size of 1 by 1")
    return global_pool(data, pool_type, layout)


def upsampling(
    data: te.Tensor,
    scale_h: ExprLike,
    scale_w: ExprLike,
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    align_corners: bool = False,
) -> te.Tensor:
    """Scales images by "nearest_neighbor", "bilinear" or "bicubic" interpolation."""

    def scaled(dim: tir.PrimExpr, scale: ExprLike) -> ExprLike:
        factor = getattr(scale, "value", scale)
        if isinstance(factor, int | float) and factor == int(factor):
            return dim * int(factor)
        if isinstance(factor, float) and isinstance(dim, tir.IntImm):
            return round(dim.value * factor)
        return tir.round(dim.astype("float64") * scale).astype(dim.dtype)

    height, width = (as_expr(data.shape[axis]) for axis in _spatial_axes(layout))
    size = scaled(height, scale_h), scaled(width, scale_w)
    mode = "align_corners" if align_corners else "asymmetric"
    options = layout, method.removeprefix("bi"), mode, ""
    return apply("resize", op.image.resize2d, data, size, None, *options)
