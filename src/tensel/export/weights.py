"""A library's file of weights: a label that ties it to the code, the weights, then the state."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tensel.cache import digest
from tensel.runtime.abi import ALIGNMENT
from tensel.runtime.artifact import Artifact
from tensel.runtime.stored import bytes_of


class Layout(NamedTuple):
    label: bytes
    pieces: list[memoryview]
    # Each array of the state, with its place from the start of the weights.
    state: dict[str, tuple[int, np.ndarray]]


def lay_out(artifact: Artifact, state: Mapping[str, np.ndarray]) -> Layout:
    pieces, places, size = [bytes_of(artifact.weights)], {}, artifact.weights.nbytes
    for name, array in state.items():
        places[name] = size, array
        pieces += bytes_of(array), (padding := memoryview(bytes(-array.nbytes % ALIGNMENT)))
        size += array.nbytes + len(padding)
    whole = digest("".join([*map(digest, artifact.objects), *map(digest, pieces)]).encode())
    label = f"Tensel weights {whole}".encode()[:ALIGNMENT]
    return Layout(label, [memoryview(label), *pieces], places)
