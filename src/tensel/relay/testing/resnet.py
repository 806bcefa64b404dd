"""ResNet with pre-activation (He et al., "Identity Mappings in Deep Residual Networks", 2016)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensel.relax.op.shape_rules import among
from tensel.relay.analysis.variables import as_function
from tensel.relay.expr import Expr, var
from tensel.relay.function import Function
from tensel.relay.op import nn
from tensel.relay.testing import layers
from tensel.relay.testing.init import Workload, create_workload

# For each depth, the number of residual units in each of the four stages.
_UNITS = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
    200: (3, 24, 36, 3),
}


def get_net(
    batch_size: int,
    num_classes: int,
    num_layers: int = 50,
    image_shape: Sequence[int] = (3, 224, 224),
    layout: str = "NCHW",
    dtype: str = "float32",
) -> Function:
    """`image_shape` is in the order of `layout`. From 50 layers on, the units are bottlenecks."""
    units = _UNITS[among("num_layers", num_layers, _UNITS)]
    kernel_layout = "OIHW" if among("the layout", layout, ("NCHW", "NHWC")) == "NCHW" else "HWIO"

    def norm(x: Expr, name: str) -> Any:
        return layers.batch_norm_infer(x, axis=layout.index("C"), epsilon=2e-5, name=name)

    def convolve(x: Expr, name: str, channels: int, size: int, stride: int) -> Any:
        window = {"kernel_size": size, "strides": stride, "padding": size // 2}
        layouts = {"data_layout": layout, "kernel_layout": kernel_layout}
        return layers.conv2d(x, None, name=name, channels=channels, **window, **layouts)

    def unit(x: Expr, name: str, width: int, stride: int, projects: bool) -> Expr:
        bottleneck = (width, 1, stride), (width, 3, 1), (4 * width, 1, 1)
        shapes = bottleneck if num_layers >= 50 else ((width, 3, stride), (width, 3, 1))
        shortcut = x
        for index, shape in enumerate(shapes, 1):
            x = nn.relu(norm(x, f"{name}_bn{index}"))
            if projects and index == 1:
                shortcut = convolve(x, f"{name}_sc", shapes[-1][0], 1, stride)
            x = convolve(x, f"{name}_conv{index}", *shape)
        return x + shortcut

    x = norm(var("data", shape=(batch_size, *image_shape), dtype=dtype), "bn_data")
    if image_shape[layout.index("H") - 1] <= 32:
        x = convolve(x, "conv0", 64, 3, 1)
    else:
        x = nn.relu(norm(convolve(x, "conv0", 64, 7, 2), "bn0"))
        x = nn.max_pool2d(x, pool_size=3, strides=2, padding=1, layout=layout)
    for stage, count in enumerate(units):
        for index in range(count):
            stride = 2 if stage and not index else 1
            x = unit(x, f"stage{stage + 1}_unit{index + 1}", 64 << stage, stride, not index)
    x = nn.batch_flatten(nn.global_avg_pool2d(nn.relu(norm(x, "bn1")), layout))
    return as_function(nn.softmax(layers.dense_add_bias(x, units=num_classes, name="fc1")))


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    num_layers: int = 18,
    image_shape: Sequence[int] = (3, 224, 224),
    layout: str = "NCHW",
    dtype: str = "float32",
) -> Workload:
    """The network's module, and random parameters."""
    return create_workload(get_net(batch_size, num_classes, num_layers, image_shape, layout, dtype))
