"""Scans, searches and scatters, and the operators whose results are as long as the data says."""

import numpy as np
import pytest
from frontend.graphs import SIZES, check, model_of

import tensel
from tensel.error import ArgumentError, ModelError


def compiled(*args):
    return tensel.compile(model_of(*args))


def test_scans_match_onnx_runtime():
    body = """a = CumSum(x, 0); b = CumSum<exclusive = 1, reverse = 1>(x, -1)
        c = CumSum<reverse = 1>(z, 1); d = CumSum<exclusive = 1>(z, 0)"""
    check(model_of(body, "float[n, m] x, int64[2, n, m] z", 21, "a, b, c, d"))


def test_late_terms_count_in_a_running_log_sum_exp():
    found = compiled("y = LogCumSumExp(x)", "float[n] x", 29)(np.full(300_000, 90, np.float32))
    np.testing.assert_allclose(found, 90 + np.log(np.arange(1, 300_001)), 1e-7)


def test_searches_break_ties_as_onnx_runtime_does():
    body = """a = ArgMax<axis = -1, select_last_index = 1>(x); b = ArgMin<keepdims = 0>(x)
        c, d = TopK<largest = 0>(x, [1]); f = Cast<to = 1>(x); e = Hardmax<axis = 0>(f)"""
    check(model_of(body, "int32[n, m] x", 21, "a, b, c, d, e"), SIZES)


def test_old_opsets_keep_their_meaning():
    body = (
        "a = Hardmax(x); b, c = TopK<k = 2>(x); d = OneHot<axis = 0>([1, -1, 7], 3.5, [2.0, 5.0])"
    )
    a, b, c, d = compiled(body, "float[n, 2, m] x", 9, "a, b, c, d")([[[1, 3], [3, 4]]])
    assert (a.tolist(), c.tolist()) == ([[[0, 0], [0, 1]]], [[[1, 0], [1, 0]]])
    assert (b.tolist(), d.tolist()) == ([[[3, 1], [4, 3]]], [[2, 2, 2], [5, 2, 2], [2, 2, 2]])


def test_hardmax_of_nothing_is_empty():
    assert compiled("y = Hardmax(x)")(np.zeros((2, 0), np.float32)).shape == (2, 0)


def test_top_k_is_a_stable_sort_cut_short_for_any_k():
    model = compiled("y, at = TopK<axis = 0>(x, k)", "float[n, m] x, int64[1] k", 21, "y, at")
    x = np.random.default_rng(0).choice([np.nan, -np.inf, *range(20)], (200, 3)).astype(np.float32)
    order = np.argsort(-np.nan_to_num(x, nan=99), 0, "stable")
    for k in 0, 1, 2, 7, 64, 200:
        values, places = model(x, [k])
        np.testing.assert_array_equal(places, order[:k])
        np.testing.assert_array_equal(values, np.take_along_axis(x, order[:k], 0))
    for k in -1, 201:
        with pytest.raises(ArgumentError, match="cannot take"):
            model(x, [k])


def test_data_sized_results_match_onnx_runtime():
    body = """p = Greater(x, 0.0); a = NonZero(p); t = Transpose(a); b = GatherND(x, t)
        c = ScatterND<reduction = "mul">(x, t, b); d = Compress<axis = 1>(x, keep)
        e, f, g, h = Unique<sorted = 0>(z)"""
    inputs = "float[n, m] x, bool[m] keep, int64[n, m] z"
    check(model_of(body, inputs, 21, "a, b, c, d, e, f, g, h"), SIZES)


def test_nonzero_of_a_scalar_has_no_rows():
    model = compiled("y = NonZero(x)", "float x")
    assert [model(np.float32(x)).shape for x in (0, 3)] == [(0, 0), (0, 1)]


def test_a_mean_of_integers_rounds_down_and_does_not_wrap():
    body = 'y = ScatterElements<reduction = "mean">(x, [0, 1, 0, -2], u)'
    x, updates = np.array([2**63 - 1, -4, 5]), np.array([2**63 - 2, 1, 2**63 - 6, -2])
    found = compiled(body, "int64[n] x, int64[4] u", 29)(x, updates)
    assert found.tolist() == [2**63 - 3, -2, 5]


def test_scattering_with_no_indices_updates_the_whole_tensor():
    body = 'y = ScatterND<reduction = "mean">(x, i, u)'
    model = compiled(body, "float[n] x, int32[2, 0] i, float[2, n] u", 29)
    assert model([1, 2], np.zeros((2, 0), np.int32), [[2, 3], [6, 7]]).tolist() == [3, 4]


def test_a_cache_wraps_only_if_it_is_circular():
    inputs = "float[n, m] x, float[n, k] u, int64[n] at"
    ring, line = (
        compiled(f'y = TensorScatter<axis = 1, mode = "{mode}">(x, u, at)', inputs, 24)
        for mode in ("circular", "linear")
    )
    cache, update = np.zeros((2, 3), np.float32), [[1, 2], [3, 4]]
    assert ring(cache, update, [2, 7]).tolist() == [[2, 0, 1], [0, 3, 4]]
    assert line(cache, update, [0, 1]).tolist() == [[1, 2, 0], [0, 3, 4]]
    for wrong in 2, -1:
        with pytest.raises(ArgumentError, match=f"write index must be from 0 to .*not .*{wrong}"):
            line(cache, update, [0, wrong])


def test_sequences_are_reversed_up_to_their_lengths():
    body = "y = ReverseSequence<batch_axis = 0, time_axis = 1>(x, k)"
    model, x = compiled(body, "int32[n, m] x, int64[n] k"), np.int32([[1, 2, 3]] * 3)
    assert model(x, [0, 2, 3]).tolist() == [[1, 2, 3], [2, 1, 3], [3, 2, 1]]
    assert model(x[:0], np.int64([])).shape == (0, 3)
    with pytest.raises(ArgumentError, match="a length must be from 0 to"):
        model(x, [0, 4, 3])


def test_one_hot_takes_its_depth_at_run_time():
    model = compiled("y = OneHot(x, k, [0, 1])", "float[n] x, int32 k")
    assert model([1.9, -1, -4, 3], np.int32(3)).tolist() == [[0, 1, 0], [0, 0, 1], [0] * 3, [0] * 3]


def test_an_unknown_reduction_is_refused():
    with pytest.raises(ModelError, match="the reduction must be one of"):
        compiled('y = ScatterElements<reduction = "update">(x, [[0]], [[1.0]])')
