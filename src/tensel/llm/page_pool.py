"""The key-value cache of a model: pages that its sessions take as they grow, and give back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensel.runtime.cuda.tensor import extended_on_gpu
from tensel.runtime.platform import memory
from tensel.weights.pages import PAGE

_GROWTH = 1.5
# On a GPU, each new size of the pool or of a page table needs a new CUDA graph, which takes as long
# as several tokens. So there the pool starts with this many pages, and tables double.
_FIRST_PAGES_ON_GPU = 16


class PagePool:
    """An array of pages for each layer. A session has the same pages in all of them."""

    def __init__(self, layers: int, page_shape: Sequence[int], dtype: str, is_on_gpu: bool) -> None:
        self._page_shape, self._dtype, self._is_on_gpu = page_shape, np.dtype(dtype), is_on_gpu
        self.arrays: list[Any] = [None] * layers
        self._capacity = 0
        # The next page to hand out comes last.
        self._free: list[int] = []

    def table_width(self, length: int) -> int:
        """The columns of a page table for sequences of up to `length` tokens."""
        pages = -(-length // PAGE)
        return 1 << (pages - 1).bit_length() if self._is_on_gpu else pages

    def take(self, count: int) -> list[int]:
        """Some free pages. This may replace `arrays`, so no step may be running."""
        if (lacking := count - len(self._free)) > 0:
            least = max(int(self._capacity * _GROWTH), _FIRST_PAGES_ON_GPU * self._is_on_gpu)
            self._grow(max(self._capacity + lacking, least))
        return [self._free.pop() for _ in range(count)]

    def give_back(self, pages: Sequence[int]) -> None:
        """Safe on any thread, and in the garbage collector."""
        self._free.extend(pages[::-1])

    def _grow(self, capacity: int) -> None:
        """Goes layer by layer, so that only one is ever held twice."""
        for layer, old in enumerate(self.arrays):
            self.arrays[layer] = self._extended(old, (capacity, *self._page_shape))
        self._free[:0] = reversed(range(self._capacity, capacity))
        self._capacity = capacity

    def _extended(self, old: Any, shape: tuple[int, ...]) -> Any:
        if self._is_on_gpu:
            return extended_on_gpu(old, shape, self._dtype)
        new = memory.zeros(math.prod(shape) * self._dtype.itemsize).view(self._dtype).reshape(shape)
        if self._capacity:
            new[: self._capacity] = old[: self._capacity]
        return new
