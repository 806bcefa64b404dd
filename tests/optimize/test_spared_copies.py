"""Tensors that the compiler does not store, or not copy."""

import numpy as np
import pytest
from programs import assert_close, graph, n, normal, tensor

import tensel
from tensel import relax
from tensel.driver.inspection import show
from tensel.relax import op


def test_a_cheap_call_joins_each_kernel_that_reads_it():
    def body(x, mean):
        centred = relax.BlockBuilder.current().emit(x - mean)
        return relax.Tuple([op.sum(centred * centred, [0]), op.exp(centred)])

    module = graph(body, x=tensor(n, 40), mean=tensor(40))
    assert show(module, "fused").count("R.call_tir") == 2
    x, mean = normal(7, 40), normal(40, seed=1)
    sums, powers = tensel.compile(module)(x, mean)
    assert_close(sums, np.square(x - mean).sum(0))
    assert_close(powers, np.exp(x - mean))


@pytest.mark.parametrize(
    ("later", "in_place"), [("nothing", 2), ("result", 1), ("view", 1), ("update", 1)]
)
def test_a_scatter_overwrites_only_a_value_that_is_dead(later, in_place):
    def body(x, at):
        emit = relax.BlockBuilder.current().emit
        old = emit(op.exp(x))
        view = emit(op.reshape(old, [4, 6]))
        first = emit(op.index_put(old, [at], old if later == "update" else x))
        second = op.index_put(first, [at], x, True)
        others = {"result": old, "view": op.negative(view)}
        return relax.Tuple([second, op.index_put(x, [at], -x), others.get(later, at)])

    module = graph(body, x=tensor(6, 4), at=tensor(6, dtype="int64"))
    assert show(module, "fused").count("R.call_in_place") == in_place
    x, at = normal(6, 4), np.array([5, 4, 3, 2, 1, 0])
    second, third, other = tensel.compile(module)(given := x.copy(), at)
    assert_close(second, (x + (np.exp(x) if later == "update" else x))[::-1])
    assert np.array_equal(given, x) and np.array_equal(third, -x[::-1])
    if later in ("result", "view"):
        assert_close(np.abs(other).ravel(), np.exp(x).ravel())
