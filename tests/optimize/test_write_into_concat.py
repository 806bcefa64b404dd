import numpy as np
import pytest
from programs import assert_close, graph, m, n, normal, simulated, tensor

from tensel.driver.inspection import show
from tensel.relax import const, op

FIRST, SECOND = normal(24, 40, seed=1), normal(24, 19, seed=2)


def writers(module):
    return show(module, "fused").count("R.call_in_place(")


def test_matmuls_write_their_parts_and_the_rest_is_computed_in_place():
    def body(x):
        first, second = op.matmul(x, const(FIRST)), op.matmul(op.tanh(x), const(SECOND))
        return op.concat([op.nn.relu(first), op.negative(x), second], -1)

    module = graph(body, x=tensor(n, m, 24))
    assert writers(module) == 2
    model = simulated(module, "host")
    for sizes in (1, 1), (3, 50), (0, 4):
        x = normal(*sizes, 24)
        parts = np.maximum(x @ FIRST, 0), -x, np.tanh(x) @ SECOND
        assert_close(model(x), np.concatenate(parts, -1))


@pytest.mark.parametrize("other_use", ["result", "twice"])
def test_a_value_with_another_reader_keeps_its_own_array(other_use):
    def body(x):
        y = op.matmul(x, const(FIRST))
        return (op.concat([y, x], 1), y) if other_use == "result" else (op.concat([y, x, y], 1), x)

    x = normal(7, 24)
    joined, other = simulated(graph(body, x=tensor(n, 24)), "host")(x)
    y = x @ FIRST
    assert_close(joined, np.hstack([y, x] if other_use == "result" else [y, x, y]))
    assert_close(other, y if other_use == "result" else x)


@pytest.mark.parametrize("target", ["host", "aarch64"])
@pytest.mark.sampled
def test_each_kind_of_convolution_writes_its_channels(target):
    filters = [((20, 32, 1, 1), 1), ((32, 32, 3, 3), 1), ((32, 1, 3, 3), 32), ((3, 32, 5, 5), 1)]

    def branches(x):
        return tuple(
            op.nn.conv2d(x, const(normal(*shape) / 9), padding=shape[2] // 2, groups=groups)
            for shape, groups in filters
        )

    def body(x):
        joined = op.concat(branches(x), 1)
        return op.nn.conv2d(joined, const(np.eye(87, dtype=np.float32)[..., None, None]))

    module, x = graph(body, x=tensor(1, 32, n, m)), normal(1, 32, 17, 14, seed=3)
    assert writers(module) == len(filters)
    apart = simulated(graph(branches, x=tensor(1, 32, n, m)), target)(x)
    assert_close(simulated(module, target)(x), np.concatenate(apart, 1))
