import numpy as np
import pytest

from tensel.error import ArgumentError, ModelError
from tensel.llm.sampling import Sampler


def probabilities(logits, temperature=1.0, top_k=None, top_p=1.0):
    order = np.argsort(-logits, kind="stable")[:top_k]
    weights = np.exp((logits[order].astype(np.float64) - logits.max()) / temperature)
    above = (weights > weights[:, None]) @ weights
    weights[above >= top_p * weights.sum()] = 0
    result = np.zeros(len(logits))
    result[order] = weights / weights.sum()
    return result


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 0.5},
        {"top_k": 4},
        {"top_k": 5000},
        {"top_p": 0.7},
        {"temperature": 2, "top_k": 7, "top_p": 0.8},
    ],
    ids=str,
)
def test_tokens_are_drawn_as_often_as_they_are_likely(options):
    logits = np.full(1300, -np.inf, np.float32)
    logits[[0, 1, 511, 512, 513, 700, 1023, 1024, 1298, 1299]] = [1, 0, 2, 1, -1, 0.5, 1, 3, -2, 2]
    sampler, before, draws = Sampler(**options, seed=0), logits.copy(), 3000
    counts = np.bincount([sampler.choose(logits) for _ in range(draws)], minlength=len(logits))
    expected = draws * probabilities(logits, **options)
    assert np.all(np.abs(counts - expected) <= 4 * np.sqrt(expected))
    np.testing.assert_array_equal(logits, before)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "options",
    [{}, {"temperature": 0, "seed": 1}, {"top_k": 1}, {"top_p": 1e-9}, {"temperature": 1e-300}],
    ids=str,
)
def test_the_narrowest_options_take_the_likeliest_token(options):
    for logits in np.random.default_rng(0).standard_normal((20, 999), np.float32):
        assert Sampler(**options).choose(logits) == logits.argmax()


def test_a_seed_repeats_its_draws():
    def draws(seed):
        sampler = Sampler(1.0, seed=seed)
        return [sampler.choose(np.zeros(1000, np.float32)) for _ in range(10)]

    assert draws(1) == draws(1) != draws(2)
    assert draws(None) != draws(None)


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize("logits", [[9, np.nan, 0], [0, np.inf], [-np.inf, -np.inf]])
def test_logits_that_give_no_distribution_are_an_error(logits, temperature):
    with pytest.raises(ModelError, match="a logit of"):
        Sampler(temperature).choose(np.array(logits, np.float32))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("temperature", [-1, np.nan, np.inf, "1"]),
        ("top_k", [-1, 1.5, True]),
        ("top_p", [0, 1.1, np.nan]),
        ("seed", [-1, 0.5, "a"]),
    ],
)
def test_an_invalid_option_is_refused_by_name(name, values):
    for value in values:
        with pytest.raises(ArgumentError, match=name):
            Sampler(**{name: value})
