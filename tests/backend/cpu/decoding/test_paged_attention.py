"""Attention over a paged cache, against its NumPy meaning."""

import numpy as np
import pytest
from packed_matrices import compiled, tensor

from tensel.relax.op.nn.paged_attention import PagedAttention, StoreInPages
from tensel.weights.pages import PAGE

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("group", "key_heads", "features", "window", "dtype", "target"),
    [
        (3, 2, 64, 0, "float16", "host"),
        (1, 1, 10, 70, "float32", "x86-64-v3"),
        pytest.param(8, 1, 96, 300, "float32", "host", marks=slow),
        pytest.param(7, 2, 128, 1, "float16", "x86-64-v3", marks=slow),
        pytest.param(50, 1, 8, 0, "float16", "x86-64", marks=slow),
    ],
)
def test_sequences_grow_in_chunks_and_token_by_token(
    group, key_heads, features, window, dtype, target
):
    rng, all_heads = np.random.default_rng(0), (group + 2) * key_heads
    page = key_heads, 2, features * PAGE
    operands = [tensor(["n", all_heads, features]), tensor(["n", 2], "int64")]
    operands += [tensor(["s", "p"], "int64")]
    pool, attention = tensor(["pages", *page], dtype), PagedAttention(0.3, window)
    call = attention.call(*operands, StoreInPages().call(*operands, pool))
    model = compiled([*operands, pool], call, target)
    # What no token has written must reach no result.
    cache = np.full((30, *page), np.nan, dtype)
    page_table, lengths = rng.permutation(30).reshape(3, 10), [0, 0, 0]
    for counts in (1, 0, 0), (254, 3, 1), (1, 1, 1), (1, 300, 0), (300, 1, 2), (1, 1, 1), (0, 0, 0):
        spans = [range(start, start + n) for start, n in zip(lengths, counts, strict=True)]
        places = np.int64([(i, at) for i, span in enumerate(spans) for at in span]).reshape(-1, 2)
        lengths = [span.stop for span in spans]
        inputs = rng.standard_normal((len(places), all_heads, features), "f"), places, page_table
        stored = StoreInPages().evaluate(*inputs, cache)
        found = model(*inputs, cache)
        np.testing.assert_array_equal(cache, stored)
        np.testing.assert_allclose(found, attention.evaluate(*inputs, stored), atol=2e-5)
