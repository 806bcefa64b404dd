import numpy as np
import pytest
from programs import graph, k, m, n, runnable_targets, tensor

import tensel
from tensel.driver.inspection import show
from tensel.relax import op


@pytest.mark.parametrize("target", runnable_targets())
@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("order", [(0, 2, 1), (2, 1, 0), (1, 2, 0)])
@pytest.mark.sampled
def test_any_sizes_with_a_formula_around_the_transposed_operand(target, dtype, order):
    def body(x, bias):
        moved = op.permute_dims(x, order)
        return moved * moved + bias

    dims = k, n, m
    module = graph(body, x=tensor(*dims, dtype=dtype), bias=tensor(dims[order[-1]], dtype=dtype))
    assert "transpose_" in show(module, "loops", target)
    model = tensel.compile(module, target)
    for shape in (1, 1, 1), (2, 0, 3), (3, 8, 64), (33, 65, 7), (2, 131, 129):
        x = (np.arange(np.prod(shape)) % 1009).reshape(shape).astype(dtype)
        bias = np.arange(shape[order[-1]]).astype(dtype)
        np.testing.assert_array_equal(model(x, bias), x.transpose(order) ** 2 + bias)


def test_a_transpose_keeps_every_bit():
    bits = np.random.default_rng(0).integers(0, 2**32, (70, 90), dtype=np.uint32)
    found = tensel.compile(graph(op.permute_dims, x=tensor(n, m)))(bits.view(np.float32))
    np.testing.assert_array_equal(found.view(np.uint32), bits.T)


@pytest.mark.parametrize(
    ("shape", "order"), [((3, 3, 21, 70), (3, 2, 0, 1)), ((70, 21, 3, 3), (2, 3, 1, 0))]
)
def test_the_taps_of_filters_join_a_side_of_the_block(shape, order):
    module = graph(lambda x: op.permute_dims(x, order), x=tensor(*shape))
    assert "transpose_" in show(module, "loops")
    x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    np.testing.assert_array_equal(tensel.compile(module)(x), x.transpose(order))
