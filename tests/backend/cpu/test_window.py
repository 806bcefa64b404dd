"""Convolutions with few channels in a group, and pools, in either layout."""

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


def channels_last(convolve, w, **options):
    filters = const(w.transpose(2, 3, 1, 0).copy())
    return lambda x: convolve(x, filters, data_layout="NHWC", kernel_layout="HWIO", **options)


@pytest.mark.parametrize(
    ("weights", "options"),
    [
        ((40, 1, 3, 3), {"groups": 40, "padding": 1}),
        ((21, 1, 7, 7), {"groups": 21, "padding": 3, "strides": 2}),
        ((32, 4, 3, 3), {"groups": 8, "padding": (0, 4, 2, 1)}),
        ((48, 2, 2, 5), {"groups": 24, "strides": (1, 3), "dilation": (2, 1), "padding": 2}),
        ((1100, 1, 1, 3), {"groups": 1100, "padding": (0, 1)}),
    ],
)
@pytest.mark.sampled
def test_narrow_groups_with_the_channels_last(weights, options):
    w, channels = normal(*weights, seed=1), weights[1] * options["groups"]
    layer = channels_last(op.nn.conv2d, w, **options)
    module = graph(lambda x: op.nn.relu(layer(x)), x=tensor(2, n, m, channels))
    assert "window_" in show(module, "loops", "x86-64-v4")
    for target in "x86-64-v4", "aarch64":
        model = simulated(module, target)
        for height, width in (3, 1), (4, 7), (3, 8), (3, 9), (5, 150):
            x = normal(2, height, width, channels, seed=width)
            assert_close(model(x), np.maximum(meaning(layer, x), 0))


@np.errstate(invalid="ignore")
def test_an_infinite_weight_never_meets_another_groups_data():
    w, x = normal(32, 4, 3, 3), np.abs(normal(1, 6, 14, 32))
    w[5, 2, 1, 1], x[0, 2, 3, 20] = np.inf, np.nan
    layer = channels_last(op.nn.conv2d, w, groups=8)
    assert_close(tensel.compile(graph(layer, x=tensor(n, 6, 14, 32)))(x), meaning(layer, x))


@pytest.mark.parametrize("pool", [op.nn.max_pool2d, op.nn.avg_pool2d])
@pytest.mark.parametrize(("size", "stride", "padding"), [(3, 2, 1), (2, 2, 0), (5, 1, 2)])
@pytest.mark.sampled
def test_pools_with_the_channels_last(pool, size, stride, padding):
    def layer(x):
        return pool(x, size, stride, padding, ceil_mode=True, layout="NHWC")

    model = simulated(graph(layer, x=tensor(1, n, m, 37)), "host")
    for width in 2, 5, 8, 9, 33:
        x = normal(1, 4, width, 37, seed=width) - 3
        x[0, 1, 1, 36] = np.nan
        assert_close(model(x), definition_of(layer(const(x))).evaluate(x))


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
