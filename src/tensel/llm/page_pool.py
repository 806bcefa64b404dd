"""The key-value cache of a model: pages that its sessions take as they grow, and give back."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensel.runtime.platform import memory

_GROWTH = 1.5


class PagePool:
    """An array of pages for each layer. A session has the same pages in all of them."""

    def __init__(
        self, layers: int, page_shape: Sequence[int], dtype: str, place: Callable[[np.ndarray], Any]
    ) -> None:
        """`place` moves an array to where the kernels run."""
        self._page_shape, self._dtype, self._place = page_shape, np.dtype(dtype), place
        self.arrays: list[Any] = [None] * layers
        self._capacity = 0
        # The next page to hand out comes last.
        self._free: list[int] = []

    def take(self, count: int) -> list[int]:
        """Some free pages. This may replace `arrays`, so no step may be running."""
        if (lacking := count - len(self._free)) > 0:
            self._grow(max(self._capacity + lacking, int(self._capacity * _GROWTH)))
        return [self._free.pop() for _ in range(count)]

    def give_back(self, pages: Sequence[int]) -> None:
        """Safe on any thread, and in the garbage collector."""
        self._free.extend(pages[::-1])

    def _grow(self, capacity: int) -> None:
        """Goes layer by layer, so that only one is ever held twice."""
        shape = capacity, *self._page_shape
        for layer, old in enumerate(self.arrays):
            new = memory.zeros(math.prod(shape) * self._dtype.itemsize)
            new = new.view(self._dtype).reshape(shape)
            if self._capacity:
                held = old if isinstance(old, np.ndarray) else old.numpy()
                new[: self._capacity] = held[: self._capacity]
            self.arrays[layer] = self._place(new)
        self._free[:0] = reversed(range(self._capacity, capacity))
        self._capacity = capacity
