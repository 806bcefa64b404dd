"""Maps with overlapping windows, whose pixels are computed several at a time."""

import re

import numpy as np
import pytest
from programs import assert_close, graph, m, n, normal, runnable_targets, simulated, tensor

import tensel
from tensel import te, tir
from tensel.driver.inspection import show
from tensel.relax import const, op
from tensel.relax.op.definition import definition_of


def depthwise(w, **options):
    convolve = {3: op.nn.conv1d, 4: op.nn.conv2d, 5: op.nn.conv3d}[w.ndim]
    return lambda x: convolve(x, const(w), groups=len(w), **options)


def meaning(layer, x):
    call = layer(const(x))
    return definition_of(call).evaluate(x, call.args[1].array)


@pytest.mark.parametrize(
    ("window", "options"),
    [
        ((3, 3), {"padding": 1}),
        ((3, 3), {"padding": (0, 0, 1, 1), "strides": 2}),
        ((3, 3), {"padding": (2, 7, 0, 1)}),
        ((2, 3), {}),
        ((5, 5), {"padding": 2}),
        ((3, 3), {"padding": 2, "strides": 2, "dilation": 2}),
        ((4,), {"padding": (3, 0)}),
        ((2, 1, 3), {"padding": 1}),
    ],
)
@pytest.mark.sampled
def test_every_width_stays_in_bounds_and_is_right(window, options):
    layer, bias = depthwise(normal(19, 1, *window), **options), normal(19, *[1] * len(window))
    module = graph(
        lambda x: op.nn.silu(layer(x) + const(bias)), x=tensor(2, 19, *[3, n, m][-len(window) :])
    )
    model = simulated(module, runnable_targets()[sum(window) % len(runnable_targets())])
    for width in range(3, 17):
        x = normal(2, 19, *[3, 2 + width % 5, width][-len(window) :], seed=width)
        expected = meaning(layer, x) + bias
        assert_close(model(x), expected / (1 + np.exp(-expected)))


@np.errstate(invalid="ignore")
def test_what_is_not_finite_reaches_its_own_windows_alone():
    layer, x = depthwise(normal(8, 1, 3, 3), padding=1), normal(1, 8, 6, 14)
    x[0, 1, 2, 5], x[0, 3, 0, 0], x[0, 5, 4, 12] = np.nan, np.inf, -np.inf
    result = tensel.compile(graph(layer, x=tensor(n, 8, 6, 14)))(x)
    np.testing.assert_allclose(result, meaning(layer, x), atol=1e-5)


def test_only_windows_that_overlap_are_grouped():
    def values(*window, **options):
        module = graph(depthwise(normal(8, 1, *window), **options), x=tensor(1, 8, n, m))
        return len(re.findall(r"value\w*: T.float32", show(module, "loops")))

    assert values(3, 3, padding=1) == 4 + 1  # A group, and a pixel at the border.
    assert values(3, 3, strides=3) == values(1, 2) == 0


def test_guards_on_data_and_on_the_channel_stay():
    x = te.placeholder([n + 2, m], "float32", "x")

    def formula(i, c):
        gated = tir.if_then_else(x[i, 0] > 0, x[i + 1, c], 1.0)
        return gated + tir.if_then_else(c < 3, x[i + 2, c], 2.0) + x[i, c]

    model = tensel.compile(te.create_prim_func([x, te.compute([n, m], formula)]))
    a, result = normal(23, 11), np.empty((21, 11), np.float32)
    model(a, result)
    expected = np.where(a[:-2, :1] > 0, a[1:-1], 1) + np.where(np.arange(11) < 3, a[2:], 2) + a[:-2]
    np.testing.assert_array_equal(result, expected)
