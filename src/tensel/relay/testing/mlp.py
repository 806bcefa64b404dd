"""A perceptron with hidden layers of 128 and 64 units, by default for MNIST's images."""

from __future__ import annotations

from collections.abc import Sequence

from tensel.relay.analysis.variables import as_function
from tensel.relay.expr import var
from tensel.relay.function import Function
from tensel.relay.op import nn
from tensel.relay.testing.init import Workload, create_workload
from tensel.relay.testing.layers import dense_add_bias


def get_net(
    batch_size: int,
    num_classes: int = 10,
    image_shape: Sequence[int] = (1, 28, 28),
    dtype: str = "float32",
) -> Function:
    x = nn.batch_flatten(var("data", shape=(batch_size, *image_shape), dtype=dtype))
    for name, units in ("fc1", 128), ("fc2", 64):
        x = nn.relu(dense_add_bias(x, units=units, name=name))
    return as_function(nn.softmax(dense_add_bias(x, units=num_classes, name="fc3")))


def get_workload(
    batch_size: int,
    num_classes: int = 10,
    image_shape: Sequence[int] = (1, 28, 28),
    dtype: str = "float32",
) -> Workload:
    """The network's module, and random parameters."""
    return create_workload(get_net(batch_size, num_classes, image_shape, dtype))
