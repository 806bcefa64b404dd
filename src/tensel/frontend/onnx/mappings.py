"""Files of weights that are mapped, not copied. They must not change while arrays view them."""

from __future__ import annotations

import mmap
from typing import IO

import numpy as np

# Each keeps a file open, and a model may have a file for each tensor.
_MOST_FILES = 32


class Mappings:
    def __init__(self) -> None:
        self._files: dict[str, mmap.mmap] = {}

    def read(self, file: IO[bytes], dtype: np.dtype, count: int, offset: int) -> np.ndarray:
        """As `np.fromfile`, but a view if it can be."""
        if count and file.name not in self._files and len(self._files) < _MOST_FILES:
            self._files[file.name] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if file.name not in self._files or offset % dtype.itemsize:
            return np.fromfile(file, dtype, count, offset=offset)
        return np.frombuffer(self._files[file.name], dtype, count, offset)

    def release(self) -> None:
        """The pages that have been read leave the process. They return if they are read again."""
        for each in self._files.values():
            each.madvise(mmap.MADV_DONTNEED)
