"""What a source gives the engine: a configuration, and tensors that are read piece by piece."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tensel.llm.config import Config


class StoredTensor(NamedTuple):
    """A tensor in a file. Its *rows* lie along the last axis, and are numbered in C order."""

    # A key of `tensel.weights.formats.FORMATS`: "float32", "float16", "bfloat16", "Q4_0" and so on.
    format: str
    shape: tuple[int, ...]
    # From the first row and the end: a new uint8 array with the stored bytes of each row between.
    # Several threads may call it at once.
    read: Callable[[int, int], np.ndarray]


# From int64 positions, and for each the length that its sequence is being extended to: the cosines
# and sines of the rotary angles, in float32, each of shape (positions, `Config.rotary_pairs`).
Rotation = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Checkpoint(NamedTuple):
    config: Config
    # The most positions that the model was made for.
    context: int
    # By the names of transformers, such as "model.layers.0.self_attn.q_proj.weight", and with its
    # order of rows. "lm_head.weight" is absent if it is tied to the embeddings.
    tensors: Mapping[str, StoredTensor]
    rotations: Sequence[Rotation]
    # If not 0, a sequence that is longer than this has other rotations for all its positions.
    short_context: int = 0
