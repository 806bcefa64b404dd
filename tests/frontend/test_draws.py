"""Random operators, by their distributions and by what their draws may depend on."""

import math

import numpy as np
import pytest
from frontend.graphs import model_of
from frontend.texts import parsed

import tensel
from tensel.error import ArgumentError

COUNT = 200_000
# Kolmogorov's distance passes this once in a million samples.
GAP = 2.7 / math.sqrt(COUNT)


def distance(sample, distribution):
    return np.abs(distribution(np.sort(sample.ravel())) - np.linspace(0, 1, sample.size)).max()


def test_continuous_draws_have_their_distributions():
    body = f"""a = RandomNormalLike<mean = 3.0, scale = 2.0>(x)
        b = RandomUniformLike<low = -1.0, high = 3.0, dtype = 11>(x)
        c = RandomUniform<shape = [{COUNT}], low = 1.0, high = 2.0, dtype = 10>()
        d = RandomNormal<shape = [{COUNT}], dtype = 11>()"""
    a, b, c, d = tensel.compile(model_of(body, outputs="a, b, c, d"))(
        np.zeros((4, COUNT // 4), "f")
    )
    normal = np.vectorize(lambda x: (1 + math.erf(x / math.sqrt(2))) / 2)
    assert [each.dtype.name for each in (a, b, c, d)] == [
        "float32",
        "float64",
        "float16",
        "float64",
    ]
    assert max(distance((a - 3) / 2, normal), distance(d, normal)) < GAP
    assert max(distance(b, lambda x: (x + 1) / 4), distance(c, lambda x: x - 1)) < GAP
    assert (c.min(), c.max()) == (1, 2 - 2**-10)
    assert np.abs(np.corrcoef([*a, *b]) - np.eye(8)).max() < 5 / math.sqrt(COUNT // 4)


def test_discrete_draws_have_their_chances():
    body = f"a = Bernoulli<dtype = 9>(p); b = Multinomial<sample_size = {COUNT}>(x)"
    model = tensel.compile(model_of(body, "float[k, 3] p, float[n, m] x", outputs="a, b"))
    logits = np.float32([[-np.inf, 900, 900 + math.log(3), -np.inf], [0, 0, 0, 0]])
    a, b = model(np.tile(np.float32([0, 0.3, 1]), (COUNT, 1)), logits)
    assert (a.dtype, b.dtype, a[:, 0].any(), a[:, 2].all()) == (bool, np.int32, False, True)
    assert abs(a[:, 1].mean() - 0.3) < GAP
    shares = [np.bincount(row, minlength=4) / COUNT for row in b]
    np.testing.assert_allclose(shares, [[0, 0.25, 0.75, 0], [0.25] * 4], 0, GAP)
    assert set(b[0]) == {1, 2}


def test_dropout_drops_only_in_training():
    inputs, x = "float[n] x, float ratio, bool trains", np.full(COUNT, 3, np.float32)
    model = tensel.compile(model_of("y, mask = Dropout(x, ratio, trains)", inputs, 21, "y, mask"))
    y, mask = model(x, 0.25, True)
    assert abs(mask.mean() - 0.75) < GAP
    np.testing.assert_array_equal(y, mask * 4)
    y, mask = model(x, 1.0, False)
    assert (y == 3).all()
    assert mask.all()
    with pytest.raises(ArgumentError, match="ratio must be at least 0 and below 1"):
        model(x, 1.0, True)


def test_draws_depend_on_both_seeds_and_the_call_but_not_on_threads():
    def calls(seed, own, threads):
        body = f"a = RandomNormalLike<seed = {own}>(x); b = RandomNormalLike<seed = {own}>(x)"
        model = tensel.compile(model_of(body, outputs="a, b"), seed=seed, threads=threads)
        return [each.tobytes() for _ in range(2) for each in model(np.zeros((64, 999), "f"))]

    first = calls(1, 1.5, 1)
    assert calls(1, 1.5, 3) == first
    assert len({*first, *calls(2, 1.5, 1), *calls(1, 2.5, 1)}) == 12


def test_each_iteration_of_a_loop_draws_anew():
    model = parsed("""g (int64 k) => (y) {
        y = Loop<body = b (int64 i, bool go) => (bool on, double[3] drawn) {
            on = Identity(go)
            drawn = RandomUniform<shape = [3], dtype = 11, seed = 1.0>()
        }>(k, "")
    }""")
    assert len(set(tensel.compile(model)(50).flat)) == 150
