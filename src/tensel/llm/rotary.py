"""The angles of rotary position embeddings, with the scalings that extend a model's context.

An angle is a position times a frequency, so a frequency's rounding error grows with the position.
Models are trained with both in float32, so this code rounds at the same steps as transformers.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensel.error import ModelError, UnsupportedError
from tensel.llm.checkpoint import Rotation
from tensel.llm.settings import Settings


class Scaling(NamedTuple):
    # The frequency of each pair. If they change as a sequence grows, a function from the lengths of
    # sequences, a column, to a row of frequencies for each.
    frequencies: np.ndarray | Callable[[np.ndarray], np.ndarray]
    # What the cosines and sines are multiplied by.
    amplitude: float = 1.0
    # The positions that the scaling is meant to reach, if the configuration may state fewer.
    context: int = 0
    # See `Checkpoint`.
    short_context: int = 0


def make_rotation(parameters: Settings, pairs: int, context: int) -> tuple[Rotation, int, int]:
    """The rotation of transformers' `rope_parameters`, with its context and its short context."""
    kind = parameters.text("rope_type")
    if kind not in _SCALINGS:
        raise UnsupportedError(
            f"{parameters.origin}: the rotary scaling {kind!r} is not supported; "
            f"these are: {', '.join(_SCALINGS)}"
        )
    if parameters.number("rope_theta") <= 1:
        raise ModelError(f"{parameters.origin}: the rotary base, rope_theta, must be more than 1")
    frequencies, amplitude, extended, short_context = _SCALINGS[kind](parameters, pairs, context)

    def rotation(positions: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chosen = frequencies(lengths[:, None]) if callable(frequencies) else frequencies
        angles = np.multiply(positions[:, None], chosen, dtype=np.float32)
        if amplitude == 1:
            return np.cos(angles), np.sin(angles)
        return np.cos(angles) * amplitude, np.sin(angles) * amplitude

    return rotation, max(context, extended), short_context


def _power(base: float | np.ndarray, exponent: float | np.ndarray) -> np.ndarray:
    """A float32 power that is correctly rounded, whichever vector instructions NumPy uses."""
    return np.asarray(np.power(np.float32(base), exponent, dtype=np.float64), np.float32)


def _periods(base: float | np.ndarray, pairs: int) -> np.ndarray:
    """The positions in which each pair turns by one radian, before scaling."""
    return _power(base, np.arange(pairs, dtype=np.float32) / pairs)


def _unscaled(parameters: Settings, pairs: int) -> np.ndarray:
    frequencies: np.ndarray = 1 / _periods(parameters.number("rope_theta"), pairs)
    # GGUF has no name for Llama 3's scaling, and stores what it divides each frequency by.
    if "frequency_divisors" in parameters:
        frequencies /= parameters.numbers("frequency_divisors", pairs)
    return frequencies


def _default(parameters: Settings, pairs: int, context: int) -> Scaling:
    return Scaling(_unscaled(parameters, pairs))


def _linear(parameters: Settings, pairs: int, context: int) -> Scaling:
    return Scaling(_unscaled(parameters, pairs) / parameters.number("factor"))


def _llama3(parameters: Settings, pairs: int, context: int) -> Scaling:
    """Slows the pairs that turn few times in the original context, and keeps the fast ones."""
    few, many = parameters.number("low_freq_factor"), parameters.number("high_freq_factor")
    original = parameters.size("original_max_position_embeddings", context)
    factor, unscaled = parameters.number("factor"), _unscaled(parameters, pairs)
    # PyTorch divides a number by a tensor by multiplying with the reciprocal.
    wavelengths = 1 / unscaled * (2 * math.pi)
    turns = 1 / wavelengths * original
    kept = np.clip((turns - few) / (many - few or 1e-9), 0, 1)
    return Scaling((1 - kept) * unscaled / factor + kept * unscaled)


def _yarn(parameters: Settings, pairs: int, context: int) -> Scaling:
    """Like Llama 3's, but blends by the number of the pair, and sharpens attention."""
    base = parameters.number("rope_theta")
    original = parameters.size("original_max_position_embeddings", context)
    factor = parameters.number("factor", context / original)

    def pair_that_turns(times: float) -> float:
        return pairs * math.log(original / (times * 2 * math.pi)) / math.log(base)

    def sharpening(weight: float) -> float:
        return 0.1 * weight * math.log(max(factor, 1)) + 1

    first = pair_that_turns(parameters.number("beta_fast", 32))
    last = pair_that_turns(parameters.number("beta_slow", 1))
    if parameters.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    kept = 1 - np.clip((np.arange(pairs, dtype=np.float32) - first) / (last - first or 1e-3), 0, 1)
    periods = _periods(base, pairs)
    amplitude = sharpening(1)
    if parameters.get("mscale") and parameters.get("mscale_all_dim"):
        amplitude = sharpening(parameters.number("mscale"))
        amplitude /= sharpening(parameters.number("mscale_all_dim"))
    return Scaling(
        1 / (factor * periods) * (1 - kept) + 1 / periods * kept,
        parameters.number("attention_factor", amplitude),
        int(original * factor),
    )


def _longrope(parameters: Settings, pairs: int, context: int) -> Scaling:
    """Has one list of divisors for sequences within the original context, and one for the rest."""
    original = parameters.size("original_max_position_embeddings", context)
    factor = max(parameters.number("factor", context / original), 1)
    periods = _periods(parameters.number("rope_theta"), pairs)
    short = 1 / (parameters.numbers("short_factor", pairs) * periods)
    long = 1 / (parameters.numbers("long_factor", pairs) * periods)
    return Scaling(
        lambda lengths: np.where(lengths > original, long, short),
        parameters.number("attention_factor", math.sqrt(1 + math.log(factor, max(original, 2)))),
        short_context=original,
    )


def _dynamic(parameters: Settings, pairs: int, context: int) -> Scaling:
    """Raises the base as a sequence grows past the original context."""
    base, factor = parameters.number("rope_theta"), parameters.number("factor")
    unscaled = _unscaled(parameters, pairs)

    def frequencies(lengths: np.ndarray) -> np.ndarray:
        if lengths.max(initial=0) <= context:
            return unscaled
        growth = factor * np.maximum(lengths, context).astype(np.float32) / context - (factor - 1)
        return np.asarray(1 / _periods(base * _power(growth, pairs / max(pairs - 1, 1)), pairs))

    return Scaling(frequencies, context=int(context * factor))


_SCALINGS = {
    "default": _default,
    "linear": _linear,
    "llama3": _llama3,
    "yarn": _yarn,
    "longrope": _longrope,
    "dynamic": _dynamic,
}
