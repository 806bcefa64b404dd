"""The operators of com.microsoft agree with ONNX Runtime, or with their formulas where it has no
kernel for a CPU."""

import math

import numpy as np
import onnx
import pytest
from frontend.nodes import Nodes
from programs import assert_close

import tensel
from tensel.driver.inspection import show
from tensel.error import ArgumentError, UnsupportedError
from tensel.frontend import from_onnx

# A prompt, a token after a cache, and several. `t` is the total of past and new positions.
STEPS = [
    {"b": 2, "s": 5, "p": 0, "t": 5, "ends": 4},
    {"b": 3, "s": 1, "p": 20, "t": 21, "ends": 3},
    {"b": 1, "s": 3, "p": 4, "t": 7, "ends": 2},
]


class Fused(Nodes):
    def add(self, operator, *inputs, **options):
        return super().add(f"com.microsoft.{operator}", *inputs, **options)

    def integers(self, *shape, values=None):
        return self.input(*shape, dtype="int32", values=values)


def ends_and_starts(b, t, ends, **_):
    return np.r_[t - np.arange(b), np.arange(b) + 1][:ends]


@pytest.mark.slow
def test_attention_with_a_past_and_padding_on_either_side():
    nodes = Fused()
    inputs = nodes.input("b", "s", 8), nodes.weight(8, 48), nodes.weight(48)
    mask, past = nodes.integers("ends", values=ends_and_starts), nodes.input(2, "b", 2, "p", 8)
    options = {"num_heads": 2, "unidirectional": 1, "mask_filter_value": -3.0}
    nodes.add("Attention", *inputs, mask, past, outputs="yp", **options)
    nodes.check(STEPS)


@pytest.mark.slow
def test_quantized_attention():
    nodes, random = Fused(), np.random.default_rng(0)
    x = nodes.input(
        "b", "s", 8, dtype="uint8", values=lambda b, s, **_: random.integers(0, 256, (b, s, 8))
    )
    weights = nodes.constant(random.integers(-60, 60, (8, 48), np.int8)), nodes.weight(48)
    scales = nodes.constant(np.float32(0.01)), nodes.constant(random.random(48, np.float32) / 50)
    zeros = nodes.constant(np.uint8(120)), nodes.constant(random.integers(-3, 3, 48, np.int8))
    mask = nodes.integers("b", values=lambda b, s, **_: np.maximum(s - np.arange(b), 1))
    nodes.add("QAttention", x, *weights, *scales, mask, *zeros, num_heads=2)
    nodes.check(STEPS)


def test_multi_head_attention():
    nodes = Fused()
    inputs = *(nodes.input("b", "s", 16) for _ in "qkv"), nodes.weight(48)
    masks = nodes.integers("b", "t"), nodes.input(1, 2, "s", "t")
    past = (nodes.input("b", 2, "p", 8) for _ in "kv")
    options = {"num_heads": 2, "scale": 0.2, "mask_filter_value": -3.0}
    nodes.add("MultiHeadAttention", *inputs, *masks, *past, outputs="ykvs", **options)
    nodes.graph.output[-1].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    nodes.check(STEPS)


@pytest.mark.slow
def test_group_query_attention():
    nodes = Fused()
    inputs = nodes.input("b", "s", 256), "", "", *(nodes.input("b", 2, "p", 32) for _ in "kv")
    last = nodes.integers("b", values=lambda b, s, t, **_: t - 1 - np.arange(b) * (s == 1))
    lengths = last, nodes.integers(values=lambda t, **_: t)
    extras = nodes.weight(30, 8), nodes.weight(30, 8), "", "", nodes.weight(4)
    options = {"num_heads": 4, "kv_num_heads": 2, "local_window_size": 3, "softcap": 2.0}
    nodes.add(
        "GroupQueryAttention", *inputs, *lengths, *extras, outputs="ykv", do_rotary=1, **options
    )
    compiled = nodes.check([*STEPS, {"b": 2, "s": 1, "p": 12, "t": 7}])
    assert "peaks" in show(nodes.model, "loops")  # Only the kernel of an attention has those.
    for wrong, message in (-1, "cannot hold"), (7, "not below the total"):
        with pytest.raises(ArgumentError, match=message):
            compiled.run(nodes.arrays(STEPS[2]) | {last: np.int32([wrong])})


def test_group_query_attention_normalises_each_head_before_it_rotates():
    """ONNX Runtime has this only on a GPU, so the reference is the same with separate norms."""
    nodes = Fused()
    query, key, value = (nodes.input("b", "s", 8 * heads) for heads in (4, 2, 2))
    lengths = (
        nodes.integers("b", values=lambda b, s: [s - 1] * b),
        nodes.integers(values=lambda b, s: s),
    )
    rest = value, "", "", *lengths, nodes.weight(30, 4), nodes.weight(30, 4)
    norms = {"q_norm": nodes.input(8), "k_norm": nodes.input(8)}
    plain_query, plain_key = nodes.input("b", "s", 32), nodes.input("b", "s", 16)
    options = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1}
    nodes.add("GroupQueryAttention", plain_query, plain_key, *rest, **options)
    options |= {"qk_norm_epsilon": 0.5, "k_norm_epsilon": 0.125}
    nodes.add("GroupQueryAttention", query, key, *rest, *[""] * 5, *norms.values(), **options)
    arrays = nodes.arrays({"b": 2, "s": 5})

    def normalized(name, weight, epsilon):
        heads = arrays[name].reshape(2, 5, -1, 8)
        unit = heads / np.sqrt((heads**2).mean(-1, keepdims=True) + epsilon)
        return (unit * arrays[norms[weight]]).reshape(2, 5, -1)

    arrays[plain_query] = normalized(query, "q_norm", 0.5)
    arrays[plain_key] = normalized(key, "k_norm", 0.125)
    expected, found = tensel.compile(nodes.model).run(arrays).values()
    assert_close(found, expected, 1e-5)


def test_embeddings_and_norms():
    nodes = Fused()
    x, skip, weights = nodes.input("b", "s", 8), nodes.input("b", "s", 8), nodes.weight
    tables = weights(2, 8), weights(9, 8), weights(2, 8), weights(8), weights(8)
    ids = nodes.integers("b", "s"), nodes.integers("b", "s")
    mask = nodes.integers("b", "s", values=lambda b, s, **_: np.tri(b, s, 1))
    nodes.add("EmbedLayerNormalization", *ids, *tables, mask, outputs="yms", epsilon=0.01)
    nodes.add("SkipLayerNormalization", x, skip, weights(8), weights(8), weights(8), outputs="y  s")
    nodes.add("SkipSimplifiedLayerNormalization", x, skip, weights(8), weights(8), outputs="y  s")
    Nodes.add(nodes, "SimplifiedLayerNormalization", x, weights(8), epsilon=0.01)
    first = nodes.input(1, dtype="int64", values=lambda p, **_: p)
    nodes.add("RotaryEmbedding", x, first, weights(30, 2), weights(30, 2), interleaved=1)
    nodes.check(STEPS)


def test_activations_and_products():
    nodes = Fused()
    x, weights = nodes.input("b", "s", 8), nodes.weight
    nodes.add("Gelu", x)
    nodes.add("QuickGelu", x)
    nodes.add("FastGelu", x, weights(8))
    nodes.add("BiasGelu", x, weights(8))
    nodes.add("FusedMatMul", x, x, alpha=0.5, transA=1, transBatchA=1, transBatchB=1)
    gemm = {"transB": 1, "activation": "LeakyRelu", "activation_alpha": 0.2}
    nodes.add("FusedGemm", nodes.input("s", 8), weights(3, 8), weights(3), **gemm)
    image, skip = nodes.input("b", 2, 4, 4), nodes.input("b", 3, 4, 4)
    conv = {"pads": [1] * 4, "activation": "Clip", "activation_params": [-0.5, 1.0]}
    nodes.add("FusedConv", image, weights(3, 2, 3, 3), weights(3), skip, **conv)
    nodes.check(STEPS)


def test_operators_of_diffusion_models():
    nodes = Fused()
    x, image, bias = nodes.input("b", "s", 6), nodes.input("b", "s", 2, 6), nodes.input(6)
    nodes.add("BiasAdd", x, bias, x)
    nodes.add("BiasSplitGelu", x, bias)
    nodes.add("GroupNorm", image, bias, bias, groups=2, activation=1)

    def formulas(arrays):
        x, image, bias = arrays.values()
        left, right = np.split(x + bias, 2, -1)
        gelu = right * (1 + np.vectorize(math.erf, "f")(right / 2**0.5)) / 2
        groups = image.reshape(len(image), -1, 2, 3)
        centred = groups - groups.mean((1, 3), keepdims=True)
        unit = centred / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)
        normal = unit.reshape(image.shape) * bias + bias
        return 2 * x + bias, left * gelu, normal / (1 + np.exp(-normal))

    nodes.check(STEPS, lambda _: formulas)


def test_what_is_not_supported_is_refused_by_name():
    nodes = Fused()
    x, length = nodes.input("b", "s", 8), nodes.integers(1)
    nodes.add("Attention", x, nodes.weight(8, 24), num_heads=2, do_rotary=1)
    nodes.add("MultiHeadAttention", x, x, x, *[""] * 5, length, num_heads=2)
    counts = {"num_heads": 2, "kv_num_heads": 2}
    nodes.add(
        "GroupQueryAttention", x, x, x, "", "", length, length, k_quant_type="PER_TENSOR", **counts
    )
    with pytest.raises(UnsupportedError) as refusal:
        from_onnx(nodes.model)
    for name in "do_rotary", "past_sequence_length", "k_quant_type":
        assert name in str(refusal.value)
