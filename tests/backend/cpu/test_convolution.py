import numpy as np
import pytest
from programs import assert_close, graph, k, m, n, normal, runnable_targets, tensor

import tensel
from tensel.driver.inspection import show
from tensel.relax import ShapeExpr, const, op
from tensel.relax.op.definition import definition_of
from tensel.relax.op.nn.filter_gradient import FilterGradient


def meaning(call, *arrays):
    return definition_of(call).evaluate(*arrays)


def convolve(rank):
    return {1: op.nn.conv1d, 2: op.nn.conv2d, 3: op.nn.conv3d}[rank]


@pytest.mark.parametrize(
    ("weights", "options"),
    [
        ((40, 12, 1, 1), {"strides": 2}),
        ((24, 3, 7, 7), {"strides": 2, "padding": 3}),
        ((20, 3, 4, 4), {"strides": 4}),
        ((70, 16, 3, 2), {"dilation": (2, 3), "padding": (1, 0, 2, 2)}),
        ((64, 200, 3, 3), {"strides": 2, "padding": 1}),
        ((36, 1, 3, 3), {"groups": 36, "padding": 1, "strides": (1, 2)}),
        ((12, 1, 9, 9), {"groups": 6, "padding": 4}),
        ((30, 4, 3, 3), {"groups": 3, "padding": 1}),
        ((200, 24, 3, 3), {"groups": 2, "padding": 1}),
        ((17, 9, 5), {"padding": 2}),
        ((16, 8, 2, 3, 3), {"padding": 1}),
        ((48, 32, 3, 3), {"padding": (1, 0, 1, 2)}),
        ((16, 16, 3, 3), {"padding": 1}),
        ((1, 1, 3, 3), {"padding": 1}),
        ((50, 30, 1, 1), {}),
        ((20, 1, 5, 4), {"groups": 20, "strides": 2, "padding": (2, 1, 2, 3)}),
        ((16, 1, 4, 7), {"groups": 16, "strides": (1, 3), "dilation": (1, 2), "padding": 4}),
        ((24, 1, 4), {"strides": 3}),
        ((3, 40, 3, 3), {"padding": 1}),
    ],
)
@pytest.mark.sampled
def test_any_size_with_an_epilogue(weights, options):
    w, rank = normal(*weights, seed=1), len(weights) - 2
    channels, bias = weights[1] * options.get("groups", 1), normal(weights[0], *[1] * rank, seed=2)
    call = convolve(rank)(const(w), const(w), **options)

    def body(x):
        return op.nn.relu(convolve(rank)(x, const(w), **options) + const(bias))

    target = runnable_targets()[sum(weights) % len(runnable_targets())]
    model = tensel.compile(graph(body, x=tensor(k, channels, *[4, n, m][-rank:])), target)
    for batch, *sizes in (1, 4, 13, 9), (2, 4, 4, 23), (0, 4, 8, 8):
        x = normal(batch, channels, *sizes[-rank:])
        assert_close(model(x), np.maximum(meaning(call, x, w) + bias, 0), 2e-5)


@pytest.mark.parametrize(
    ("weights", "options"),
    [
        ((40, 24, 16), {"strides": 8, "padding": 4}),
        ((32, 32, 3, 3), {"padding": 1}),
        ((9, 70, 3, 4), {"strides": (2, 3), "padding": (1, 0, 0, 2), "output_padding": (1, 2)}),
        ((8, 5, 2, 3), {"strides": 2, "dilation": (2, 3), "groups": 2}),
        ((20, 1, 4, 4), {"strides": 2, "padding": 1, "groups": 20}),
        ((6, 4, 1, 2, 2), {"strides": 3}),
        ((24, 10, 4, 6), {"strides": (2, 3), "padding": (1, 4, 3, 2), "output_padding": (1, 1)}),
        ((16, 20, 2, 2), {"strides": 2}),
        ((12, 5, 4, 3), {"strides": (2, 3), "groups": 3}),
    ],
)
@pytest.mark.sampled
def test_transposed(weights, options):
    w, rank = normal(*weights, seed=1), len(weights) - 2
    spread = getattr(op.nn, f"conv{rank}d_transpose")
    module = graph(
        lambda x: spread(x, const(w), **options), x=tensor(k, len(w), *[2, n, m][-rank:])
    )
    model, call = tensel.compile(module), spread(const(w), const(w), **options)
    for batch, *sizes in (1, 2, 13, 9), (2, 2, 1, 1), (0, 2, 8, 8):
        x = normal(batch, len(w), *sizes[-rank:])
        assert_close(model(x), meaning(call, x, w), 2e-5)


def test_a_transposed_convolution_whose_stride_divides_its_filter_is_an_ordinary_one():
    def lowered(size):
        w = const(normal(32, 16, size, size))
        module = graph(lambda x: op.nn.conv2d_transpose(x, w, strides=2), x=tensor(1, 32, n, m))
        return show(module, "fused")

    assert "conv2d_transpose" in lowered(3)
    assert "conv2d_transpose" not in lowered(4)


def test_weights_that_are_inputs():
    module = graph(
        lambda x, w: op.nn.conv2d(x, w, padding=1), x=tensor(n, 20, 6, 7), w=tensor(m, 20, 3, 3)
    )
    x, w = normal(2, 20, 6, 7), normal(33, 20, 3, 3, seed=1)
    assert_close(
        tensel.compile(module)(x, w), meaning(op.nn.conv2d(const(w), const(w), padding=1), x, w)
    )


@pytest.mark.parametrize("special", [np.nan, np.inf, 3e38])
@pytest.mark.sampled
def test_winograd_keeps_what_is_not_finite_where_it_belongs(special):
    w, x = normal(32, 32, 3, 3) / 30, normal(1, 32, 17, 18, seed=1)
    module = graph(lambda x: op.nn.conv2d(x, const(w), padding=1), x=tensor(n, 32, 17, 18))
    assert "winograd" in show(module, "fused")
    x[0, 3, 5, 6] = special
    expected = meaning(op.nn.conv2d(const(w), const(w), padding=1), x, w)
    np.testing.assert_allclose(tensel.compile(module)(x), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("filters", ["per channel", "one ignores a channel", "middle row"])
def test_a_value_with_zero_weight_leaves_no_rounding_error(filters):
    w, x = normal(32, 32, 3, 3) / 30, normal(1, 32, 16, 16, seed=1)
    if filters == "middle row":
        w[:, :, ::2], x[:, :, ::3] = 0, -9999
    else:
        w[1, 0], x[0, 0], x[0, 1, 4, 4] = 0, -9999, -9999
        w *= np.eye(32, dtype=w.dtype)[..., None, None] if filters == "per channel" else 1
    module = graph(lambda x: op.nn.conv2d(x, const(w), padding=1), x=tensor(n, 32, 16, 16))
    expected = meaning(op.nn.conv2d(const(w), const(w), padding=1), x, w)
    found = tensel.compile(module)(x)
    np.testing.assert_allclose(found[0, 1, 7::3], expected[0, 1, 7::3], rtol=1e-5, atol=1e-5)


def test_a_network_changes_its_layout_only_at_the_edges():
    first, second, gate = (
        normal(16, 3, 3, 3),
        normal(32, 32, 1, 1, seed=1),
        normal(32, 32, 1, 1, seed=2) / 9,
    )
    steps = [
        lambda x, run: run(op.nn.conv2d, x, first, padding=1),
        lambda x, run: run(op.nn.max_pool2d, x, pool_size=3, strides=2, padding=1),
        lambda x, run: run(op.nn.pad, x, pad_width=[0, 0, 0, 0, 1, 2, 0, 1]),
        lambda x, run: run(op.concat, [x, run(op.nn.relu, x)], axis=1),
        lambda x, run: run(
            op.multiply,
            x,
            run(op.sigmoid, run(op.nn.conv2d, run(op.mean, x, axis=[2, 3], keepdims=True), gate)),
        ),
        lambda x, run: run(op.add, run(op.nn.conv2d, x, second), x),
        lambda x, run: run(op.mean, x, axis=[2, 3]),
    ]

    def network(x, run):
        for step in steps:
            x = step(x, run)
        return x

    def wrapped(arg):
        return (
            [wrapped(each) for each in arg]
            if isinstance(arg, list)
            else const(arg)
            if isinstance(arg, np.ndarray)
            else arg
        )

    def build(function, *args, **options):
        return function(*map(wrapped, args), **options)

    def evaluate(function, *args, **options):
        return meaning(build(function, *args, **options), *args).astype(np.float32)

    module, x = graph(lambda x: network(x, build), x=tensor(k, 3, n, m)), normal(2, 3, 11, 14)
    assert show(module, "graph").count("permute_dims") == 1
    assert_close(tensel.compile(module)(x), network(x, evaluate))


def test_shuffles_and_slices_of_channels_keep_the_layout():
    w = normal(12, 12, 1, 1)

    def body(x):
        groups = op.reshape(op.nn.conv2d(x, const(w)), [k, 3, 4, n, m])
        shuffled = op.reshape(op.permute_dims(groups, [0, 2, 1, 3, 4]), [k, 12, n, m])
        return op.nn.conv2d(op.strided_slice(op.flip(shuffled, 1), [2], [1], [5]), const(w))

    module, x = graph(body, x=tensor(k, 12, n, m)), normal(2, 12, 6, 7)
    assert show(module, "graph").count("permute_dims") == 2
    groups = np.einsum("nchw,oc->nohw", x, w[..., 0, 0]).reshape(2, 3, 4, 6, 7)
    between = groups.swapaxes(1, 2).reshape(x.shape)[:, ::-1, 1:5]
    assert_close(tensel.compile(module)(x), np.einsum("nchw,oc->nohw", between, w[..., 0, 0]))


@pytest.mark.parametrize(
    ("weights", "options"),
    [
        ((70, 300, 3, 3), {"padding": 1}),
        ((70, 300, 1, 1), {"strides": 2}),
        ((20, 3, 7, 7), {"strides": 2, "padding": 3}),
        ((40, 24, 1, 3), {"groups": 2, "dilation": 2}),
    ],
)
def test_weights_that_are_inputs_are_transposed_in_registers(weights, options):
    w, channels = normal(*weights, seed=1), weights[1] * options.get("groups", 1)
    module = graph(
        lambda x, w: op.nn.conv2d(x, w, **options), x=tensor(1, channels, n, m), w=tensor(*weights)
    )
    assert "transpose_float32" in show(module, "loops")
    model, call = tensel.compile(module), op.nn.conv2d(const(w), const(w), **options)
    for sizes in (5, 6), (40, 45):
        x = normal(1, channels, *sizes)
        assert_close(model(x, w), meaning(call, x, w), 2e-5)


def test_winograd_checks_the_weights_of_each_call():
    module = graph(
        lambda x, w: op.nn.conv2d(x, w, padding=1), x=tensor(1, 20, n, m), w=tensor(40, 20, 3, 3)
    )
    assert "winograd" in show(module, "fused")
    model, plain = tensel.compile(module), normal(40, 20, 3, 3) / 30
    for change in "none", "ignored channel", "ignored taps", "infinite", "zeros":
        w, x = plain.copy(), normal(1, 20, 16, 18, seed=1)
        if change == "ignored channel":
            w[1, 0], x[0, 0] = 0, -9999
        elif change == "ignored taps":
            w[:, :, ::2], x[:, :, ::3] = 0, -9999
        elif change != "none":
            w[0, 0, 1, 1], w[1:] = (np.inf, w[1:]) if change == "infinite" else (0, 0)
        expected = meaning(op.nn.conv2d(const(w), const(w), padding=1), x, w)
        np.testing.assert_allclose(model(x, w)[0, 1, 7::3], expected[0, 1, 7::3], 1e-5, 1e-5)
        np.testing.assert_array_equal(np.isinf(model(x, w)), np.isinf(expected))


@pytest.mark.parametrize("batch", [0, 3])
def test_the_filter_gradient_of_large_images_is_summed_image_by_image(batch):
    def gradient(x, g):
        return FilterGradient((2, 1), (1, 1, 1, 1), (1, 1), 1).call(x, g, ShapeExpr([3, 3]))

    module = graph(gradient, x=tensor(n, 24, 14, 5), g=tensor(n, 12, 14, 20))
    assert "by_image" in show(module, "fused")
    x, g = normal(batch, 24, 14, 5), normal(batch, 12, 14, 20, seed=1)
    expected = meaning(gradient(const(x), const(g)), x, g, (3, 3))
    assert_close(tensel.compile(module)(x, g), expected.astype("float32"))


def test_a_pool_after_a_norm_stays_channels_last():
    def body(x, shift, scale, bias):
        return op.nn.max_pool2d(op.nn.relu((x - shift) * scale + bias), 3, 2, 1, layout="NHWC")

    vectors = dict.fromkeys(["shift", "scale", "bias"], tensor(32))
    module = graph(body, x=tensor(2, 12, 12, 32), **vectors)
    assert "for task in T.parallel" in show(module, "loops")  # The window template took it.
    x, a, b, c = normal(2, 12, 12, 32), *normal(3, 32, seed=1)
    pool = op.nn.max_pool2d(const(x), 3, 2, 1, layout="NHWC")
    assert_close(tensel.compile(module)(x, a, b, c), meaning(pool, np.maximum((x - a) * b + c, 0)))
