"""The gradients that TVM's programs call as operators. Each is a `pullback` of a forward one."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tensel import relax
from tensel.error import ModelError
from tensel.relax import op as R
from tensel.relay.expr import Call, Expr, Tuple
from tensel.relay.op.nn import convolution, pooling
from tensel.relay.op.pullback import PullbackAttrs, pullback
from tensel.relay.op.table import CallSite, dtype_of, register

Sizes = int | Iterable[int]


def _of_data(out_grad: Expr, forward: Any) -> Call:
    return pullback(
        Tuple(forward.args), out_grad, operator=forward.op.name, operand=0, attrs=forward.attrs
    )


def max_pool2d_grad(
    out_grad: Expr,
    data: Expr,
    pool_size: Sizes = 1,
    strides: Sizes = 1,
    padding: Sizes = 0,
    layout: str = "NCHW",
    out_layout: str = "",
    ceil_mode: bool = False,
) -> Call:
    """The gradient for the data of `max_pool2d`, from that of its result."""
    options = padding, layout, out_layout, ceil_mode
    return _of_data(out_grad, pooling.max_pool2d(data, pool_size, strides, 1, *options))


def avg_pool2d_grad(
    out_grad: Expr,
    data: Expr,
    pool_size: Sizes = 1,
    strides: Sizes = 1,
    padding: Sizes = 0,
    layout: str = "NCHW",
    out_layout: str = "",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
) -> Call:
    """The gradient for the data of `avg_pool2d`, from that of its result."""
    options = padding, layout, out_layout, ceil_mode, count_include_pad
    return _of_data(out_grad, pooling.avg_pool2d(data, pool_size, strides, 1, *options))


@register("nn.conv2d_backward_weight", convolution.Conv2DAttrs, arity=2)
def _backward_weight(
    site: CallSite, attrs: convolution.Conv2DAttrs, grad: relax.Expr, x: relax.Expr
) -> Any:
    outputs = convolution.axis_size(attrs.out_layout or attrs.data_layout, site.dims(grad), "C")
    if attrs.kernel_size is None:
        raise ModelError("needs kernel_size")
    # A convolution is linear in its weight, so the gradient is the same at any weight.
    shape = convolution.weight_shape(attrs.replace(channels=1), site.dims(x))
    shape[attrs.kernel_layout.index("O")] = outputs
    weight = site.emit(R.zeros(site.shape(shape), dtype_of(x)))
    forward = PullbackAttrs(
        operator="nn.conv2d", operand=1, attrs=attrs.replace(channels=None, out_dtype="")
    )
    found = pullback.translation(site, forward, site.emit(relax.Tuple([x, weight])), grad)
    return R.astype(found, attrs.out_dtype) if attrs.out_dtype else found


def conv2d_backward_weight(
    grad: Expr,
    data: Expr,
    strides: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    channels: int | None = None,
    kernel_size: Sizes | None = None,
    grad_layout: str = "NCHW",
    data_layout: str = "NCHW",
    kernel_layout: str = "OIHW",
    out_dtype: str = "",
) -> Call:
    """The gradient for the weight of `conv2d`, from that of its result."""
    window = {
        "strides": strides,
        "padding": padding,
        "dilation": dilation,
        "kernel_size": kernel_size,
    }
    layouts = {
        "out_layout": grad_layout,
        "data_layout": data_layout,
        "kernel_layout": kernel_layout,
    }
    return _backward_weight(
        grad, data, groups=groups, channels=channels, out_dtype=out_dtype, **window, **layouts
    )
