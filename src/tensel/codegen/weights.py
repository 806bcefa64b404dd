"""The constants of a module, laid out in one aligned array that the code indexes."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator

import numpy as np

from tensel.relax.expr import memory_of
from tensel.runtime import pages
from tensel.runtime.abi import ALIGNMENT
from tensel.runtime.stored import bytes_of


class Weights:
    """Gives each distinct array a place."""

    def __init__(self) -> None:
        self._places: dict[Hashable, tuple[int, np.ndarray]] = {}
        self.size = 0

    def stretches(self, arrays: Iterable[np.ndarray]) -> list[slice]:
        """Where those of these arrays lie that are here."""
        places = (self._places[key] for key in map(memory_of, arrays) if key in self._places)
        return [slice(offset, offset + array.nbytes) for offset, array in places]

    def offset_of(self, array: np.ndarray) -> int:
        if (key := memory_of(array)) not in self._places:
            self._places[key] = self.size, array
            self.size += -(-array.nbytes // ALIGNMENT) * ALIGNMENT
        return self._places[key][0]

    def finish(self) -> np.ndarray:
        """The bytes of them all, which no longer depend on the arrays they came from."""
        packed = pages.zeros(self.size)
        for offset, array in self._places.values():
            view_of(packed, offset, array)[...] = array
        return packed

    def pieces(self) -> Iterator[memoryview | bytes]:
        """The same bytes, without ever holding them all."""
        for _, array in self._places.values():
            yield bytes_of(np.asarray(array, array.dtype.newbyteorder("="), "C"))
            yield bytes(-array.nbytes % ALIGNMENT)


def view_of(weights: np.ndarray, offset: int, like: np.ndarray) -> np.ndarray:
    return np.ndarray(like.shape, like.dtype.newbyteorder("="), weights, offset)
