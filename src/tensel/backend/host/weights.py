"""Lays out the constants of a module in one array, into which the generated code has offsets."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from tensel.relax.expr import memory_of
from tensel.runtime.native.abi import aligned
from tensel.runtime.platform import memory

# How many elements of an array are read to find another that may equal it.
_SAMPLED = 32


class Weights:
    """Gives each array an aligned offset. Arrays with the same bits share one."""

    def __init__(self) -> None:
        # By `memory_of`. Holding every array keeps its address from being used again.
        self._places: dict[Hashable, tuple[int, np.ndarray]] = {}
        self._stored: dict[int, np.ndarray] = {}
        # The first stored array with each sample. Comparing with it alone keeps the time linear.
        self._samples: dict[Hashable, tuple[int, np.ndarray]] = {}
        self.size = 0

    def offset_of(self, array: np.ndarray) -> int:
        if (key := memory_of(array)) not in self._places:
            self._places[key] = self._place(array), array
        return self._places[key][0]

    def _place(self, array: np.ndarray) -> int:
        sample = array.shape, array.dtype, array.flat[:: array.size // _SAMPLED + 1].tobytes()
        offset, first = self._samples.setdefault(sample, (self.size, array))
        if first is not array and first.tobytes() == array.tobytes():
            return offset
        offset, self.size = self.size, self.size + aligned(array.nbytes)
        self._stored[offset] = array
        return offset

    def finish(self) -> np.ndarray:
        """Copies all the arrays into one new array of bytes."""
        packed = memory.zeros(self.size)
        for offset, array in self._stored.items():
            view_of(packed, offset, array)[...] = array
        return packed


def view_of(weights: np.ndarray, offset: int, like: np.ndarray) -> np.ndarray:
    """The part of the packed weights at `offset`, with the shape and dtype of `like`."""
    return np.ndarray(like.shape, like.dtype.newbyteorder("="), weights, offset)
