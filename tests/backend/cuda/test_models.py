"""Whole models agree with the CPU."""

import numpy as np
import pytest
from frontend.conformance import PASSED, chosen, judge
from frontend.other_cases import CHECKS
from programs import assert_close, graph, k, m, n, normal, tensor
from ptxas import assert_no_spills

import tensel
from tensel import relax
from tensel.frontend.onnx.converters import CONVERTERS
from tensel.ir.dtype import to_numpy
from tensel.relax import op

each_precision = pytest.mark.parametrize("precision", ["float32", "bfloat16"])


def assert_agrees(actual, expected, precision):
    """In bfloat16, each layer rounds its operands to 8 bits, so only the whole can be compared."""
    if precision == "float32":
        assert_close(actual, expected, 1e-4)
    else:
        assert actual.shape == expected.shape
        assert 0 < np.linalg.norm(actual - expected) < 0.015 * np.linalg.norm(expected)


@pytest.mark.parametrize("name", sorted(CONVERTERS.keys() - CHECKS.keys()))
@pytest.mark.sampled
def test_a_conformance_case_of_each_operator(target, name):
    assert judge(chosen()[name], target) == (PASSED, "")


@pytest.fixture(scope="module")
def minilm_on_cpu(minilm_path):
    return tensel.compile(minilm_path)


@each_precision
def test_minilm(target, precision, minilm_path, minilm_on_cpu, reports):
    model = tensel.compile(minilm_path, target, precision=precision)
    for batch, length in (1, 19), (3, 7):
        random = np.random.default_rng(length)
        ids = random.integers(30522, size=(batch, length))
        mask = np.arange(length) < np.arange(length, length - batch, -1)[:, None]
        inputs = ids, mask.astype(np.int64), ids % 2
        assert_agrees(model(*inputs), minilm_on_cpu(*inputs), precision)
    assert_no_spills(reports)


def residual_network(x):
    seeds = iter(range(99))

    def convolution(x, filters, channels, size, **settings):
        weights = normal(filters, channels, size, size, seed=next(seeds)) / (size * channels**0.5)
        y = op.nn.conv2d(x, relax.const(weights), padding=size // 2, **settings)
        return y + relax.const(normal(filters, 1, 1, seed=next(seeds)) / 4)

    x = op.nn.max_pool2d(op.nn.relu(convolution(x, 16, 3, 5, strides=2)), 3, 2, 1)
    y = op.nn.relu(convolution(op.nn.relu(convolution(x, 32, 16, 1)), 32, 1, 3, groups=32))
    x = op.nn.relu(convolution(y, 16, 32, 3) + x)
    return op.matmul(op.mean(x, [2, 3]), relax.const(normal(16, 10))), x


@each_precision
def test_a_small_convolutional_network(target, precision, reports):
    module = graph(lambda x: relax.Tuple(residual_network(x)), x=tensor(k, 3, n, m))
    model, on_cpu = tensel.compile(module, target, precision=precision), tensel.compile(module)
    for shape in (1, 3, 5, 5), (1, 3, 32, 32), (3, 3, 19, 26):
        for actual, expected in zip(model(normal(*shape)), on_cpu(normal(*shape)), strict=True):
            assert_agrees(actual, expected, precision)
    assert_no_spills(reports)


def test_a_layer_that_computes_each_operator_in_float32_is_few_launches(simulator):
    """This is how a PyTorch layer in bfloat16 arrives."""
    half, seeds = to_numpy("bfloat16"), iter(range(9))

    def linear(x):
        w = relax.const((normal(16, 16, seed=next(seeds)) / 4).astype(half))
        flat = op.matmul(op.reshape(x, [n * m, 16]), w, "float32") + relax.const(normal(16))
        return op.reshape(op.astype(flat, "bfloat16"), [n, m, 16])

    def layer(x):
        q, key, v = (op.reshape(linear(x), [n, m, 1, 16]) for _ in range(3))
        y = linear(op.reshape(op.nn.attention(q, key, v), [n, m, 16]))
        return op.nn.gelu(op.astype(y, "float32") + op.astype(x, "float32"))

    module = graph(layer, x=tensor(n, m, 16, dtype="bfloat16"))
    x = normal(2, 5, 16).astype(half)
    assert_agrees(tensel.compile(module, "cuda")(x), tensel.compile(module)(x), "bfloat16")
    assert len(simulator.launches) == 3
