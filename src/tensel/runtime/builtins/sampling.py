"""Built-in functions with which language models choose a token. The caller draws the number."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensel.error import ArgumentError
from tensel.runtime.values.tensor import Tensor

# Below this temperature, the most likely token is taken.
_GREEDY = 1e-6


def _first_to_reach(totals: np.ndarray, samples: Any) -> np.ndarray:
    """In each row of running totals, where they first exceed the sample; or else the last place."""
    places: np.ndarray = (totals[..., :-1] <= samples).sum(axis=-1, keepdims=True, dtype=np.int64)
    return places


def _multinomial_from_uniform(prob: Any, uniform_sample: Any) -> Tensor:
    totals = np.cumsum(np.asarray(prob), axis=-1, dtype=np.float64)
    return Tensor(_first_to_reach(totals, np.asarray(uniform_sample).reshape(-1, 1)))


def _one_row(values: Any) -> np.ndarray:
    array = np.asarray(values, np.float64)
    if not array.ndim or not array.size or array.size != array.shape[-1]:
        raise ArgumentError(f"expected one row of scores, not the shape {array.shape}")
    return array.reshape(-1)


def _softmax(logits: np.ndarray, temperature: float) -> np.ndarray:
    weights: np.ndarray = np.exp((logits - logits.max()) / temperature)
    weights /= weights.sum()
    return weights


def _sample_top_p_from_prob(prob: Any, top_p: float, uniform_sample: float) -> int:
    """Samples from the fewest tokens whose probabilities reach `top_p`."""
    row = _one_row(prob)
    if np.isnan(row).any():
        raise ArgumentError("cannot sample from probabilities that hold NaN")
    order = np.argsort(-row, kind="stable")
    totals = np.cumsum(row[order])
    kept = totals[: int(np.searchsorted(totals, top_p)) + 1]
    return int(order[_first_to_reach(kept, uniform_sample * kept[-1]).item()])


def _sample_top_p_from_logits(
    logits: Any, temperature: float, top_p: float, uniform_sample: float
) -> int:
    row = _one_row(logits)
    if temperature < _GREEDY:
        return int(row.argmax())
    return _sample_top_p_from_prob(_softmax(row, temperature), top_p, uniform_sample)


def _apply_repetition_penalty(logits: Any, token_ids: Any, penalty: float) -> None:
    row = np.array(logits).reshape(-1)
    for token in np.asarray(token_ids).reshape(-1):
        row[token] = row[token] * penalty if row[token] <= 0 else row[token] / penalty
    logits.copyfrom(row.reshape(logits.shape))


def _apply_softmax_with_temperature(logits: Any, temperature: float) -> None:
    probabilities = _softmax(_one_row(logits), temperature)
    logits.copyfrom(probabilities.astype(logits.dtype).reshape(logits.shape))


BUILTINS: dict[str, Callable[..., Any]] = {
    "vm.builtin.apply_repetition_penalty": _apply_repetition_penalty,
    "vm.builtin.apply_softmax_with_temperature": _apply_softmax_with_temperature,
    "vm.builtin.multinomial_from_uniform": _multinomial_from_uniform,
    "vm.builtin.sample_top_p_from_logits": _sample_top_p_from_logits,
    "vm.builtin.sample_top_p_from_prob": _sample_top_p_from_prob,
}
