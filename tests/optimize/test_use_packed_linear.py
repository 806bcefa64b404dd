"""ONNX's MatMulNBits on integer kernels, against ONNX Runtime and against its exact meaning."""

import numpy as np
import pytest
from frontend.test_quantization import call, model_of, runtime
from programs import simulated

import tensel
from tensel.driver.inspection import show
from tensel.weights import panels
from tensel.weights.formats import AFFINE_FORMATS, affine_rows

pytestmark = pytest.mark.filterwarnings("ignore:the target .* has no")

# Every processor can run the loops of this target, which has integer kernels.
TARGET = "x86-64-v3+avxvnni"


def n_bits(x, bits=4, size=32, zero_points=None, columns=37, bias=False, level=4, seed=0):
    """A node. `zero_points` is "packed", "float" or None."""
    rng, depth = np.random.default_rng(seed), x.shape[-1]
    blocks = -(-depth // size)
    codes = rng.integers(0, 256, (columns, blocks, size * bits // 8), np.uint8)
    scales = (rng.normal(0, 1, (columns, blocks)) / 2**bits).astype(x.dtype)
    zeros = {
        None: None,
        "packed": rng.integers(0, 256, (columns, -(-blocks * bits // 8)), np.uint8),
        "float": rng.uniform(0, 2**bits, (columns, blocks)).astype(x.dtype),
    }[zero_points]
    added = rng.normal(0, 1, columns).astype(x.dtype) if bias else None
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": size, "accuracy_level": level}
    return call("ms.MatMulNBits", x, codes, scales, zeros, None, added, **sizes)


def normal(*shape, dtype="float32"):
    return np.random.default_rng(1).standard_normal(shape).astype(dtype)


def unharmed_by_rounding(*shape, dtype="float32"):
    """Small integers, with 127 among each 32, times a power of two."""
    x = np.random.default_rng(1).integers(-127, 128, shape)
    x[..., ::32] = 127
    return (x / 64).astype(dtype)


def packed_calls(model, target=TARGET, precision="float32"):
    return show(model, "graph", target, precision=precision).count("packed_linear(")


def error(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    return np.abs(found.astype(np.float64) - expected).max() / np.abs(expected).max()


@pytest.mark.parametrize("name", AFFINE_FORMATS)
def test_packing_keeps_the_weights(name):
    format, rng = AFFINE_FORMATS[name], np.random.default_rng(0)
    depth = 2 * format.size - 5
    codes = rng.integers(0, 2**format.bits, (7, depth), np.uint8)
    scales = rng.normal(0, 1, (7, 2)).astype(np.float16)
    zeros = rng.integers(0, 2**format.bits, (7, 2)) if format.offset else format.zero
    zeros = np.broadcast_to(np.float32(zeros), (7, 2))
    matrix = np.empty(panels.packed_shape(format, 7, 2 * format.size, 4), np.uint32)
    panels.pack(format, affine_rows(format, codes, scales, zeros), matrix)
    block = np.arange(depth) // format.size
    expected = scales[:, block] * (codes - zeros[:, block])
    np.testing.assert_array_equal(panels.unpack(format, matrix[None])[0, :7, :depth], expected)


@pytest.mark.parametrize(
    ("shape", "dtype", "settings"),
    [
        ((2, 5, 200), "float32", {"size": 64, "zero_points": "packed", "bias": True}),
        ((1, 64), "float32", {}),
        ((3, 256), "float16", {"size": 128, "bias": True}),
        ((2, 1, 9, 40), "float16", {"zero_points": "packed"}),
        ((9, 512), "float32", {"bits": 8, "size": 256, "zero_points": "packed"}),
        ((9, 96), "float32", {"bits": 8}),
        ((9, 96), "float32", {"zero_points": "float"}),
        ((9, 128), "float32", {"bits": 2, "size": 64}),
        ((9, 100), "float32", {"bits": 2, "zero_points": "packed"}),
    ],
)
@pytest.mark.parametrize("target", [TARGET, "x86-64-v3", "aarch64+dotprod"])
@pytest.mark.sampled
def test_only_the_rounding_of_the_input_differs_from_onnx_runtime(shape, dtype, settings, target):
    x = unharmed_by_rounding(*shape, dtype=dtype)
    model, _ = model_of([n_bits(x, **settings)])
    assert packed_calls(model, target) == 1
    compiled = simulated(model, target)
    exact = runtime(model_of([n_bits(x, **settings, level=1)])[0])
    (expected,) = exact.run(None, {"x0_0": x})
    assert error(compiled(x), expected) < (2e-3 if dtype == "float16" else 2e-6)
    assert compiled(x[:0]).shape == (0, *expected.shape[1:])
    x = normal(*shape, dtype=dtype)
    assert error(compiled(x), exact.run(None, {"x0_0": x})[0]) < 1e-2
    assert error(compiled(x), runtime(model).run(None, {"x0_0": x})[0]) < 2e-2


def test_a_vector_is_one_row():
    x = unharmed_by_rounding(64)
    model, feeds = model_of([n_bits(x)])
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 64
    assert packed_calls(model) == 1
    assert error(simulated(model, TARGET)(x), runtime(model).run(None, feeds)[0]) < 2e-6


@pytest.mark.parametrize(
    ("settings", "target", "precision", "expected"),
    [
        ({"level": 0}, TARGET, "float32", 0),
        ({"level": 3}, TARGET, "bfloat16", 0),
        ({"level": 0}, TARGET, "int8", 1),
        ({"size": 16}, TARGET, "int8", 0),
        ({"columns": 8}, TARGET, "int8", 0),
        ({}, "x86-64-v2", "float32", 0),
        ({}, "aarch64", "float32", 0),
        ({}, "cuda:sm_80", "float32", 0),
    ],
)
def test_the_input_is_rounded_only_on_request_and_for_a_gain(settings, target, precision, expected):
    model, _ = model_of([n_bits(normal(2, 64), **settings)])
    assert packed_calls(model, target, precision) == expected


def test_weights_that_are_inputs_stay_exact():
    model, feeds = model_of([n_bits(x := normal(2, 64))], fed=None)
    exact, _ = model_of([n_bits(x, level=1)], fed=None)
    found = tensel.compile(model).run(feeds)["y0_0"]
    assert error(found, runtime(exact).run(None, feeds)[0]) < 2e-6


def test_the_products_of_one_input_share_calls():
    x = unharmed_by_rounding(2, 3, 96)
    kinds = [{}, {"bits": 8, "bias": True}, {"level": 0}, {"size": 64}, {"columns": 64}, {}]

    def on_one_input(**override):
        model, _ = model_of([n_bits(x, seed=i, **each | override) for i, each in enumerate(kinds)])
        del model.graph.input[1:]
        for node in model.graph.node:
            node.input[0] = "x0_0"
        return model

    # Three share a call. One is beyond the limit, one is padded, and one must be exact.
    model = on_one_input()
    assert packed_calls(model) == 3
    expected = runtime(on_one_input(level=1)).run(None, {"x0_0": x})
    for found, wanted in zip(simulated(model, TARGET)(x), expected, strict=True):
        assert error(found, wanted) < 2e-6
