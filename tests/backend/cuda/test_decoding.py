"""The GPU's templates for packed weights and a paged cache, against their NumPy meanings."""

import numpy as np
import pytest
from packed_matrices import assert_close, compiled, inputs, linear, tensor
from ptxas import assert_no_spills

import tensel
from tensel.relax.op.nn.paged_attention import PagedAttention, StoreInPages
from tensel.weights.formats import FILE_FORMATS, FORMATS
from tensel.weights.pages import PAGE

slow = pytest.mark.slow


@pytest.mark.parametrize(
    "name", [x if x == "Q4_0" else pytest.param(x, marks=slow) for x in FILE_FORMATS]
)
def test_each_format_multiplies_any_number_of_rows(name, target, reports):
    depth = 512 if FORMATS[name].size > 32 else 288
    run, meaning = linear([name], [70], depth, target)
    for rows in 0, 1, 3, 709:
        assert_close(run(inputs(rows, depth)), meaning(inputs(rows, depth)))
    assert_no_spills(reports)


@pytest.mark.parametrize(
    ("name", "columns", "depth"),
    [
        ("bfloat16", [33, 5, 64], 77),
        pytest.param("bfloat16", [4300], 576, marks=slow),
        pytest.param("float32", [4300, 10], 2080, marks=slow),
        pytest.param("Q8_0", [40, 4300], 2080, marks=slow),
        pytest.param("Q6_K", [4300], 2304, marks=slow),
    ],
)
def test_matrices_of_any_size_share_a_launch(name, columns, depth, gpu, reports):
    run, meaning = linear([name] * len(columns), columns, depth, "cuda")
    for rows in 1, 9:
        assert_close(run(inputs(rows, depth)), meaning(inputs(rows, depth)))
    assert_no_spills(reports)


def test_each_row_has_its_own_expert_and_scale(gpu):
    run, meaning = linear(["Q4_1", "float16", "Q4_1"], [33, 5, 64], 64, "cuda", experts=3)
    x, chosen = inputs(7, 64), np.int64([0, 0, 1, 2, 0, 7, -1])
    assert_close(before := run(x, chosen), meaning(x, chosen))
    x[0, 40], x[1, 7], x[2] = np.nan, np.inf, 0
    after = run(x, chosen)
    assert not np.isfinite(after[:2]).any()
    assert not after[2].any()
    np.testing.assert_array_equal(after[3:], before[3:])


@pytest.mark.parametrize(
    ("group", "key_heads", "features", "window", "dtype", "chunk"),
    [
        (3, 2, 10, 70, "float16", 1),
        pytest.param(3, 3, 64, 0, "float32", 100, marks=slow),
        pytest.param(8, 1, 96, 300, "float32", 5, marks=slow),
        pytest.param(7, 2, 128, 1, "float16", 5, marks=slow),
        pytest.param(4, 1, 256, 0, "float16", 5, marks=slow),
        pytest.param(22, 1, 8, 0, "float16", 30, marks=slow),
    ],
)
def test_tokens_join_the_cache_and_attend_to_it(
    group, key_heads, features, window, dtype, chunk, target, reports
):
    rng, all_heads = np.random.default_rng(0), (group + 2) * key_heads
    page = key_heads, 2, features * PAGE
    operands = [tensor(["n", all_heads, features]), tensor(["n", 2], "int64")]
    operands += [tensor(["s", "p"], "int64")]
    pool, attention = tensor(["pages", *page], dtype), PagedAttention(0.3, window)
    call = attention.call(*operands, StoreInPages().call(*operands, pool))
    model = compiled([*operands, pool], call, target)
    page_table = rng.permutation(72).reshape(2, 36)

    def step(width, *spans):
        places = np.int64([(i, at) for i, span in enumerate(spans) for at in span]).reshape(-1, 2)
        heads = rng.standard_normal((len(places), all_heads, features), "f")
        return heads, places, page_table[:, :width].copy()

    # What no token has written must reach no result.
    empty = np.full((72, *page), np.nan, dtype)
    cache = StoreInPages().evaluate(*step(36, range(2200), range(60)), empty)
    resident = tensel.runtime.tensor(cache, tensel.cuda())
    for arguments in (
        step(1, [], [60]),
        step(3, [], range(61, 61 + chunk)),
        step(36, [2200], [61 + chunk]),
        step(36),
    ):
        cache = StoreInPages().evaluate(*arguments, cache)
        found = model(*arguments, resident).numpy()
        np.testing.assert_array_equal(resident.numpy(), cache)
        np.testing.assert_allclose(found, attention.evaluate(*arguments, cache), atol=2e-5)
    assert_no_spills(reports)
