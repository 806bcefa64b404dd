"""MobileNet (Howard et al., "MobileNets: Efficient Convolutional Neural Networks", 2017)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensel.relax.op.shape_rules import among
from tensel.relay.analysis.variables import as_function
from tensel.relay.expr import Expr, var
from tensel.relay.op import nn
from tensel.relay.testing import layers
from tensel.relay.testing.init import Workload, create_workload

# The output channels of each separable block. From the second on, one that widens has stride 2.
_CHANNELS = 64, 128, 128, 256, 256, *[512] * 6, 1024, 1024


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
    layout: str = "NCHW",
) -> Workload:
    """The network's module, and random parameters. `image_shape` is in the order of `layout`."""
    kernel_layout = "OIHW" if among("the layout", layout, ("NCHW", "NHWC")) == "NCHW" else "HWIO"

    def block(x: Expr, name: str, channels: int, size: int, **options: Any) -> Any:
        options |= {"data_layout": layout, "kernel_layout": kernel_layout, "padding": size // 2}
        x = layers.conv2d(x, name=f"{name}_conv", channels=channels, kernel_size=size, **options)
        return nn.relu(layers.batch_norm_infer(x, axis=layout.index("C"), name=f"{name}_bn"))

    data = var("data", shape=(batch_size, *image_shape), dtype=dtype)
    x, inputs = block(data, "conv_block_1", 32, 3, strides=2), 32
    for index, outputs in enumerate(_CHANNELS, 1):
        name, stride = f"separable_conv_block_{index}", 2 if index > 1 and outputs > inputs else 1
        x = block(x, f"{name}_depthwise", inputs, 3, strides=stride, groups=inputs)
        x, inputs = block(x, f"{name}_pointwise", outputs, 1), outputs
    x = nn.batch_flatten(nn.global_avg_pool2d(x, layout))
    scores = layers.dense_add_bias(x, units=num_classes, name="fc")
    return create_workload(as_function(nn.softmax(scores)))
