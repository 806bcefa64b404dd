import re

import numpy as np
import pytest
from programs import assert_close, graph, k, m, n, normal, tensor
from ptxas import assert_no_spills

import tensel
from tensel import tir
from tensel.driver.inspection import show
from tensel.ir.dtype import to_numpy
from tensel.relax import const, op

# Weights are rounded to the operands' dtype, and so is a result of 16 bits.
TOLERANCES = {"float32": 1e-5, "float16": 2e-3, "bfloat16": 2e-2}


def softmax(x):
    with np.errstate(all="ignore"):
        weights = np.exp(x.astype(np.float64) - x.max(-1, keepdims=True, initial=-np.inf))
        return weights / weights.sum(-1, keepdims=True)


def attention(weigh, features=24, width=40, **more):
    def body(q, key, v, *rest):
        return op.matmul(weigh(op.matmul(q, op.permute_dims(key, [0, 2, 1])), *rest), v)

    return graph(
        body, q=tensor(k, n, features), key=tensor(k, m, features), v=tensor(k, m, width), **more
    )


def operands(queries, keys, features=24, width=40):
    """Values that bfloat16 holds exactly."""
    shapes = (2, queries, features), (2, keys, features), (2, keys, width)
    arrays = (normal(*shape, seed=seed) for seed, shape in enumerate(shapes))
    return [each.astype(to_numpy("bfloat16")).astype(np.float32) for each in arrays]


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_any_lengths_with_an_additive_mask(target, precision, reports):
    module = attention(lambda s, mask: op.nn.softmax(s / const(4.0) + mask), mask=tensor(n, m))
    assert "peaks" in show(module, "loops", target=target, precision=precision)
    model = tensel.compile(module, target, precision=precision)
    for queries, keys in (1, 1), (0, 3), (3, 0), (7, 65), (1, 700), (70, 130), (17, 520):
        (q, key, v), mask = operands(queries, keys), normal(queries, keys, seed=9) * 5
        expected = softmax(q @ key.swapaxes(1, 2) / 4 + mask) @ v
        assert_close(model(q, key, v, mask), expected, TOLERANCES[precision])
    assert_no_spills(reports)


@pytest.mark.parametrize("has_guard", [False, True])
def test_rows_that_see_nothing_or_nothing_at_first(gpu, has_guard):
    def weigh(scores, visible):
        weights = op.nn.softmax(op.where(visible, scores, const(-np.inf)))
        return op.where(op.isnan(weights), const(0.0), weights) if has_guard else weights

    module = attention(weigh, 7, 5, visible=tensor(n, m, dtype="bool"))
    model, on_cpu = tensel.compile(module, "cuda"), tensel.compile(module)
    for keys in 90, 600:
        (q, key, v), visible = operands(5, keys, 7, 5), np.ones((5, keys), bool)
        visible[0], visible[1, :-10], visible[2, 3:] = False, False, False
        q[1, 4, 0], v[0, 5, 2] = np.nan, np.inf
        assert_close(model(q, key, v, visible), on_cpu(q, key, v, visible))


def grouped(dtype, features):
    def heads(length, count):
        return tensor(k, length, count, features, dtype=dtype)

    return graph(
        lambda *x: op.nn.attention(*x, causal_mask="BottomRight"),
        q=heads(n, 6),
        key=heads(m, 2),
        v=heads(m, 2),
    )


@pytest.mark.parametrize(
    ("dtype", "features"),
    [
        ("bfloat16", 64),
        ("float16", 128),
        ("float32", 64),
        *(
            pytest.param(*each, marks=pytest.mark.slow)
            for each in [("float32", 128), ("float32", 256), ("bfloat16", 256), ("bfloat16", 80)]
        ),
    ],
)
def test_grouped_heads_for_a_prompt_and_for_one_query(target, dtype, features, reports):
    module = grouped(dtype, features)
    model, on_cpu = tensel.compile(module, target), tensel.compile(module)
    for queries, keys in (30, 70), (1, 530):
        shapes = (1, queries, 6, features), (1, keys, 2, features), (1, keys, 2, features)
        arrays = [normal(*shape, seed=i).astype(to_numpy(dtype)) for i, shape in enumerate(shapes)]
        assert_close(model(*arrays), on_cpu(*arrays), TOLERANCES[dtype])
    assert_no_spills(reports)


def test_halves_are_copied_to_the_tensor_cores_as_they_are():
    assembly = show(grouped("float16", 64), "asm", target="cuda:sm_80")
    assert "mma.sync" in assembly
    assert "cp.async" in assembly


def test_heads_that_share_their_keys_share_a_block():
    blocks = re.findall(
        r"for block in .*", show(grouped("float16", 64), "loops", target="cuda:sm_80")
    )
    assert "parts * (k * 2) * tiles" in blocks[0]


def test_features_that_are_not_constant_take_the_general_way(gpu):
    module = attention(op.nn.softmax, tir.SizeVar("d", "int64"), 8)
    q, key, v = operands(9, 11, 5, 8)
    assert_close(tensel.compile(module, "cuda")(q, key, v), softmax(q @ key.swapaxes(1, 2)) @ v)
