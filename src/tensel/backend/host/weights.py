"""Lays out the constants of a module in one array, into which the generated code has offsets."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from tensel.relax.expr import memory_of
from tensel.runtime.native.abi import aligned
from tensel.runtime.platform import memory


class Weights:
    """Gives each distinct array an aligned offset."""

    def __init__(self) -> None:
        self._places: dict[Hashable, tuple[int, np.ndarray]] = {}
        self.size = 0

    def offset_of(self, array: np.ndarray) -> int:
        if (key := memory_of(array)) not in self._places:
            self._places[key] = self.size, array
            self.size += aligned(array.nbytes)
        return self._places[key][0]

    def finish(self) -> np.ndarray:
        """Copies all the arrays into one new array of bytes."""
        packed = memory.zeros(self.size)
        for offset, array in self._places.values():
            view_of(packed, offset, array)[...] = array
        return packed


def view_of(weights: np.ndarray, offset: int, like: np.ndarray) -> np.ndarray:
    """The part of the packed weights at `offset`, with the shape and dtype of `like`."""
    return np.ndarray(like.shape, like.dtype.newbyteorder("="), weights, offset)
