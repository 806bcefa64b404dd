"""Choosing the next token from its logits.

A step of a small model takes about a millisecond, so nothing here sorts the ids of a whole
vocabulary or takes a running sum over it.
"""

from __future__ import annotations

import math

import numpy as np

from tensel.error import ArgumentError, ModelError

# Weights stop falling at exp(-80), which is never drawn. Lower ones would be subnormal, and slow.
_LOWEST_EXPONENT = -80.0
# A draw picks one block of so many weights, and then a weight in it.
_BLOCK = 512

_NUMBER = (int, float, np.integer, np.floating)


def check_count(name: str, value: object) -> None:
    """Refuses all but None and the integers from 0 up."""
    if value is None:
        return
    if not isinstance(value, int | np.integer) or isinstance(value, bool) or value < 0:
        raise ArgumentError(f"{name} must be an integer of 0 or more, not {value!r}")


class Sampler:
    """Draws the tokens of one text: temperature first, then `top_k`, then `top_p`.

    With no option at all, or at temperature 0, it takes the likeliest token.
    """

    def __init__(
        self,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> None:
        check_count("top_k", top_k)
        check_count("seed", seed)
        if temperature is None:
            temperature = 0.0 if top_k is None and top_p is None and seed is None else 1.0
        if not (isinstance(temperature, _NUMBER) and 0 <= temperature < math.inf):
            raise ArgumentError(f"temperature must be a number of 0 or more, not {temperature!r}")
        if top_p is not None and not (isinstance(top_p, _NUMBER) and 0 < top_p <= 1):
            raise ArgumentError(f"top_p must be a number above 0 and at most 1, not {top_p!r}")
        self._top_k, self._top_p = int(top_k or 0), float(top_p or 1)
        # These bounds keep the scaled logits within float32.
        self._temperature = min(max(float(temperature), 1e-30), 1e30)
        self._random = np.random.default_rng(seed) if temperature else None

    def choose(self, logits: np.ndarray) -> int:
        best = int(logits.argmax())  # It is the first NaN, if there is one.
        if not math.isfinite(logits[best]):
            raise ModelError(
                f"the model gave a logit of {logits[best]}: its weights are damaged, or they are "
                "quantised and its keys or values overflow float16"
            )
        if self._random is None:
            return best
        ids = _largest(logits, self._top_k) if 0 < self._top_k < len(logits) else None
        weights = (logits if ids is None else logits[ids]) - logits[best]
        np.maximum(weights, _LOWEST_EXPONENT * self._temperature, out=weights)
        weights *= 1 / self._temperature
        np.exp(weights, out=weights)
        drawn = _draw_from_nucleus(weights, self._top_p, self._random)
        return drawn if ids is None else int(ids[drawn])


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """The indices of the `count` largest values. Of equal ones, the first are taken."""
    # Each of `count` parts has a value as large as the least of their maxima.
    parts = values[: len(values) // count * count].reshape(count, -1)
    candidates = np.flatnonzero(values >= parts.max(axis=1).min())
    return np.sort(candidates[np.argsort(-values[candidates], kind="stable")[:count]])


def _draw_from_nucleus(weights: np.ndarray, share: float, random: np.random.Generator) -> int:
    """Draws until the weights above the drawn one are less than `share` of the total.

    A miss rules out its weight and all lower ones, so even a small nucleus takes few draws.
    """
    if share == 1:
        return _draw(weights, random)
    limit = share * float(weights.sum())
    while True:
        drawn = _draw(weights, random)
        weights *= weights > weights[drawn]
        if float(weights.sum()) < limit:
            return drawn


def _draw(weights: np.ndarray, random: np.random.Generator) -> int:
    """An index, with a probability in proportion to its weight."""

    def among(few: np.ndarray) -> int:
        sums = few.cumsum(dtype=np.float64)
        return int(np.searchsorted(sums[:-1], random.random() * sums[-1], side="right"))

    start = _BLOCK * among(np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK)))
    return start + among(weights[start : start + _BLOCK])
