import warnings
from itertools import pairwise

import numpy as np
import pytest
from ml_dtypes import bfloat16
from programs import assert_close, graph, k, m, n, normal, simulated, tensor

import tensel
from tensel import relax
from tensel.backend.selection import backend_for
from tensel.driver.inspection import show
from tensel.driver.options import Options
from tensel.driver.pipeline import run_to
from tensel.error import ArgumentError, UnsupportedError
from tensel.ir.traversal import find_all
from tensel.optimize.precision.round_to_bfloat16 import RoundToBfloat16
from tensel.relax import Call, Constant, const, op
from tensel.target import Target

ZEN_4, ARM = "x86-64-v4+avx512vnni+avx512bf16", "aarch64+dotprod+bf16"

pytestmark = pytest.mark.filterwarnings("ignore:the target .* has no")


def rounded(x):
    return x.astype(bfloat16).astype(np.float64)


W = normal(45, 70, seed=1)


def layer():
    return graph(lambda x: op.nn.softmax(op.matmul(x, const(W)) + const(W[0])), x=tensor(m, n, 45))


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


@pytest.mark.parametrize("target", [ZEN_4, ARM, "x86-64-v3"])
@pytest.mark.sampled
def test_bfloat16_rounds_the_factors_and_nothing_else(target):
    x = normal(2, 9, 45)
    left = x if target == "x86-64-v3" else rounded(x)
    assert_close(simulated(layer(), target, "bfloat16")(x), softmax(left @ rounded(W) + W[0]))


def test_bfloat16_convolutions_and_products_of_two_inputs():
    w = normal(8, 5, 7)

    def body(image, a, b):
        return op.nn.conv1d(image, const(w)), op.matmul(a, b)

    model = simulated(
        graph(body, image=tensor(1, 5, 7), a=tensor(n, k), b=tensor(k, m)), ZEN_4, "bfloat16"
    )
    image, a, b = normal(1, 5, 7), normal(5, 33), normal(33, 9, seed=1)
    convolved, product = model(image, a, b)
    assert_close(convolved.ravel(), (rounded(image) * rounded(w)).sum((1, 2)))
    assert_close(product, rounded(a) @ rounded(b))


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
@pytest.mark.sampled
def test_products_of_positions_stay_exact(precision):
    module = graph(lambda x: op.matmul(x, const(W[:1])), x=tensor(n, 1))
    x = np.float32([[1001], [4097]])
    np.testing.assert_array_equal(simulated(module, ZEN_4, precision)(x), x * W[:1])


@pytest.mark.parametrize("target", [ZEN_4, ARM])
@pytest.mark.sampled
def test_both_products_of_an_attention_are_in_bfloat16(target):
    def body(q, keys, v, mask):
        return op.matmul(op.nn.softmax(op.matmul(q, op.permute_dims(keys, [0, 2, 1])) + mask), v)

    module = graph(
        body, q=tensor(2, n, k), keys=tensor(2, m, k), v=tensor(2, m, 20), mask=tensor(m)
    )
    assert show(module, "fused", target, precision="bfloat16").count("call_tir") == 1
    assert "tile_float32" not in show(module, "loops", target, precision="bfloat16")
    model = simulated(module, target, "bfloat16")
    for queries, count, features in (1, 1, 1), (7, 33, 17), (50, 1101, 64):
        q, keys = normal(2, queries, features) / 2, normal(2, count, features, seed=1) / 2
        v, mask = normal(2, count, 20, seed=2), np.where(np.arange(count) % 3 == 1, -np.inf, 0)
        weights = softmax(rounded(q) @ rounded(keys).mT + mask)
        wanted = weights @ rounded(v)
        # Each weight is rounded too, and their errors add up as independent ones do.
        noise = np.minimum(3 * np.sqrt(weights**2 @ v**2), np.abs(wanted).max())
        assert_close(model(q, keys, v, mask.astype(np.float32)), wanted, 2**-8, least=noise)


def factors_of(module, target=ZEN_4):
    """The dtype and the shape of the constant right factor of each product."""
    main = run_to("graph", module, Options(Target(target), "bfloat16"))["main"]
    products = [call for call in find_all(main, Call) if call.op.name == "relax.matmul"]
    weights = [call.args[1].array for call in products if isinstance(call.args[1], Constant)]
    return [(each.dtype.name, *each.shape) for each in weights]


@pytest.mark.parametrize("is_whole", [False, True])
def test_the_projection_of_values_stays_in_float32_and_the_other_two_are_merged(is_whole):
    def body(x):
        q, keys, v = (
            op.matmul(x, const(normal(32, 32, seed=i))) + const(W[i, :32]) for i in range(3)
        )
        if is_whole:
            mixed = op.nn.attention(*(op.reshape(each, [1, n, 2, 16]) for each in (q, keys, v)))
        else:
            mixed = op.matmul(op.nn.softmax(op.matmul(q, op.permute_dims(keys))), v)
        return op.matmul(op.reshape(mixed, [n, 32]), const(W[:32]))

    module, last = graph(body, x=tensor(n, 32)), ("bfloat16", 32, 70)
    assert factors_of(module) == [("bfloat16", 32, 64), ("float32", 32, 32), last]
    assert factors_of(module, "x86-64-v3") == [("bfloat16", 32, 96), last]


@pytest.mark.parametrize(
    ("sizes", "kept"),
    [
        ([16, 16, 2000, 16, 16], [0, 3]),
        ([16, 16, 2000, 16], [0]),
        ([2000, 16, 16, 2000], []),
    ],
)
def test_the_ends_of_a_model_stay_in_float32_where_they_are_small(sizes, kept):
    def body(x):
        for shape in pairwise(sizes):
            x = op.tanh(op.matmul(x, const(normal(*shape))))
        return x

    found = factors_of(graph(body, x=tensor(n, sizes[0])))
    assert [i for i, (dtype, *_) in enumerate(found) if dtype == "float32"] == kept


def test_each_block_rounds_an_input_for_itself():
    x, builder = relax.Var("x", tensor(n, 45)), relax.BlockBuilder()
    with builder.function("main", [x]):
        with builder.dataflow():
            first = builder.emit_output(op.matmul(x, const(W)))
        builder.emit_func_output([first, builder.emit(op.matmul(x, const(-W)))])
    assert relax.analysis.well_formed(RoundToBfloat16(backend_for(Target(ZEN_4)))(builder.get()))


def quantized(x, axis):
    step = np.abs(x).max(axis, keepdims=True) / 127
    return np.rint(x / step) * step.astype(np.float64)


@pytest.mark.parametrize("target", [ZEN_4, ARM, "x86-64-v3", "aarch64"])
@pytest.mark.sampled
def test_int8_has_a_scale_for_each_row_and_each_column(target):
    w = W * np.float32(10) ** (np.arange(70, dtype=np.float32) % 5)
    model = simulated(graph(lambda x: op.matmul(x, const(w)), x=tensor(n, 45)), target, "int8")
    x = normal(9, 45) * np.float32(100) ** np.arange(-4, 5, dtype=np.float32)[:, None]
    np.testing.assert_allclose(model(x), quantized(x, 1) @ quantized(w, 0), 1e-5)
    x[0], x[1, 3], x[2, 4] = 0, np.nan, np.inf
    found = model(x)
    assert not found[0].any() and not np.isfinite(found[1:3]).any() and np.isfinite(found[3:]).all()


def error(found, exact):
    return np.linalg.norm(found - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize("depth", [256, 48])
def test_int8_keeps_the_small_channels_beside_an_outlying_one(depth):
    w, x = normal(depth, 70, seed=1), normal(20, depth)
    w[7], x[:, 7] = w[7] / 60, x[:, 7] * 60
    module = graph(lambda x: op.matmul(x, const(w)), x=tensor(n, depth))
    found, unrotated = (
        tensel.compile(module, precision="int8")(x),
        quantized(x, 1) @ quantized(w, 0),
    )
    assert error(found, x @ w) < error(unrotated, x @ w) / 2


@pytest.mark.parametrize("least", [-0.5, 0])
@pytest.mark.parametrize("target", [ZEN_4, ARM])
@pytest.mark.sampled
def test_int8_convolutions_have_a_scale_for_each_image_and_each_filter(target, least):
    w = normal(24, 32, 3, 3, seed=1) * np.float32(10) ** (np.arange(24) % 4)[:, None, None, None]
    w, x = (
        w.astype(np.float32),
        normal(3, 32, 7, 9) * np.float32([1e-6, 1, 1e6])[:, None, None, None],
    )

    def body(x):
        x = op.nn.relu(x) if (target, least) == (ZEN_4, 0) else op.clip(x, least, 1e9)
        return op.nn.conv2d(x, const(w), padding=1)

    def rounded_to(array, most):
        scale = np.abs(array).max((1, 2, 3), keepdims=True) / most
        return np.rint(array / scale) * scale.astype(np.float64)

    data = rounded_to(np.maximum(x, least), 127 if least else 255)
    padded = np.pad(data, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    expected = np.einsum("ncyxij,fcij->nfyx", windows, rounded_to(w, 127))
    found = simulated(graph(body, x=tensor(n, 32, 7, 9)), target, "int8")(x)
    for image, exact in zip(found, expected, strict=True):
        assert max(map(error, image, exact)) < 1e-4


def test_weights_that_are_not_finite_stay_floats():
    w = np.where(np.eye(45, 70), np.inf, W)
    module = graph(lambda x: op.matmul(x, const(w)), x=tensor(n, 45))
    assert "int8" not in show(module, "graph", precision="int8")


@pytest.mark.parametrize(
    ("target", "precision", "told"),
    [
        ("x86-64-v3", "bfloat16", "all arithmetic is float32"),
        ("x86-64-v4", "int8", "multiplied as int16"),
        ("aarch64", "int8", "multiplied as int32"),
        (ZEN_4, "bfloat16", None),
        (ARM, "int8", None),
        ("x86-64", "float32", None),
    ],
)
def test_the_user_is_told_once_what_runs_instead(target, precision, told):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        show(layer(), "graph", target, precision=precision)
    assert [told in str(each.message) for each in caught] == [True] * bool(told)


def test_unknown_precisions_and_extensions_are_refused():
    with pytest.raises(UnsupportedError, match=r"'int4'.*'bfloat16', 'int8'"):
        tensel.compile(layer(), precision="int4")
    with pytest.raises(ArgumentError, match="x86-64-v3 has no extension 'dotprod'"):
        Target("x86-64-v3+dotprod")
    assert Target(Target("aarch64+bf16+dotprod")) == Target(ARM)


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_weights_near_the_end_of_the_range_give_finite_results(precision):
    w = np.full((32, 20), 1e37, np.float32)
    w[0, 0], x = np.finfo(np.float32).min, np.full((2, 32), 1e-30, np.float32)
    module = graph(lambda x: op.matmul(x, const(w)), x=tensor(n, 32))
    assert_close(tensel.compile(module, precision=precision)(x), x @ w, 2e-2)
