"""ONNX's attention operators, at symbolic sizes."""

import numpy as np
import pytest
from frontend.nodes import Nodes, reference

from tensel.driver.inspection import show
from tensel.error import ModelError

SIZES = [
    {"b": 2, "s": 3, "t": 5, "p": 4, "m": 7},
    {"b": 1, "s": 1, "t": 1, "p": 0, "m": 1},
    {"b": 3, "s": 19, "t": 7, "p": 30, "m": 1},
]


def operands(nodes, dtype="float32"):
    shapes = (4, "s", 8), (2, "t", 8), (2, "t", 6)
    return [nodes.input("b", *shape, dtype=dtype) for shape in shapes]


def test_cache_short_mask_and_softcap():
    nodes = Nodes(24)
    joined = nodes.input("b", "s", 32), nodes.input("b", "t", 16), nodes.input("b", "t", 12)
    past = nodes.input("b", 2, "p", 8), nodes.input("b", 2, "p", 6)
    mask = nodes.input("b", 1, "s", "m", dtype="bool")
    options = {"q_num_heads": 4, "kv_num_heads": 2, "softcap": 1.5, "is_causal": 1}
    nodes.add("Attention", *joined, mask, *past, outputs="ykv", **options)
    nodes.check(SIZES, reference)


def test_padded_cache_and_window():
    nodes = Nodes(25)
    lengths = nodes.input("b", dtype="int64", values=lambda b, t, **_: t - 2 * np.arange(b))
    options = {"left_window_size": 2, "right_window_size": 1, "qk_matmul_output_mode": 3}
    nodes.add("Attention", *operands(nodes), "", "", "", lengths, outputs="y  w", **options)
    nodes.graph.node[0].output[1:3] = "key", "value"  # The reference skips no output.
    nodes.check(SIZES, reference)


def test_a_masked_query_gives_zeros_and_nan_stays():
    nodes = Nodes(23)
    nodes.add("Attention", *operands(nodes), nodes.input("s", "t", dtype="bool"))
    query, key, value, mask = nodes.arrays(SIZES[0]).values()
    query[:, :, :2], mask[0], mask[1:] = np.nan, False, True
    result = nodes.compile()(query, key, value, mask)
    assert (result[:, :, 0] == 0).all()
    assert np.isnan(result[:, :, 1]).all()
    assert np.isfinite(result[:, :, 2]).all()


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_no_scores_are_stored(dtype):
    nodes = Nodes(23)
    nodes.add("Attention", *operands(nodes, dtype), is_causal=1, softcap=2.0)
    main = show(nodes.model, "fused").partition("def main")[2]
    assert "fused_attention" in main
    assert "s, t)" not in main
    assert "peaks" in show(nodes.model, "loops")


def test_rotary_embedding():
    nodes = Nodes(23)
    ids = nodes.input("b", "s", dtype="int64", values=lambda s, **_: np.arange(s) % 7)
    tables = nodes.weight(20, 2), nodes.weight(20, 2)
    options = {"num_heads": 3, "rotary_embedding_dim": 4, "interleaved": 1}
    nodes.add("RotaryEmbedding", nodes.input("b", "s", 18), *tables, ids, **options)
    nodes.add(
        "RotaryEmbedding", nodes.input("b", 2, "s", 8), *[nodes.input("b", "s", 4) for _ in "cs"]
    )
    nodes.check(SIZES)


@pytest.mark.parametrize(
    ("width", "columns", "cause"),
    [(3, 1, "features to rotate"), (4, 3, "features to rotate"), (12, 6, "cannot rotate 12 of 8")],
)
def test_rotary_tables_must_suit_the_rotated_features(width, columns, cause):
    nodes = Nodes(23)
    tables = [nodes.input("b", "s", columns) for _ in "cs"]
    nodes.add("RotaryEmbedding", nodes.input("b", 2, "s", 8), *tables, rotary_embedding_dim=width)
    with pytest.raises(ModelError, match=cause):
        nodes.check(SIZES)


@pytest.mark.slow
def test_linear_attention_and_its_convolution():
    nodes = Nodes(29)
    inputs = [nodes.input("b", "s", width) for width in (16, 8, 6)]
    gates = [nodes.input("b", "s", 2, values=lambda v=v, **_: v) for v in (-0.7, 0.1)]
    state = nodes.input("b", 2, 4, 3)
    nodes.add(
        "LinearAttention", *inputs, state, *gates, outputs="ys", q_num_heads=4, kv_num_heads=2
    )
    weights = nodes.weight(3, 1, 4), nodes.weight(3), nodes.input("b", 3, 3)
    nodes.add(
        "CausalConvWithState", nodes.input("b", 3, "s"), *weights, outputs="ys", activation="silu"
    )
    nodes.check(SIZES, reference)
