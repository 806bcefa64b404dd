"""Memory that comes from the system, and goes back to it."""

from __future__ import annotations

import ctypes
import mmap
import struct
import sys
import tempfile
from contextlib import suppress
from typing import Any

import numpy as np

from tensel.error import AllocationError

_trim = getattr(ctypes.pythonapi, "malloc_trim", lambda _: 0)

# Of an ELF segment: its kind, its flags, and where and how large it is in memory.
_SEGMENT, _LOAD, _WRITE = struct.Struct("II8xQ16xQ8x"), 1, 2
_MAP_FIXED = 0x10


def zeros(size: int) -> np.ndarray:
    """Bytes that start on a page, and are given back with the last array that views them."""
    pages = mmap.mmap(-1, max(size, 1), access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):  # Not every system has large pages.
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8, size)


def move_to_file(array: np.ndarray) -> None:
    """Moves a stretch of `zeros` to a nameless file. Only the pages that are read return.

    They cannot be written afterwards. Without room for the file, nothing changes.
    """
    array = array[-array.ctypes.data % mmap.PAGESIZE :]
    size, remap = array.size & -mmap.PAGESIZE, ctypes.CDLL(None).mmap
    remap.restype = ctypes.c_void_p
    with suppress(OSError), tempfile.TemporaryFile() as file:
        file.write(array[:size].data)
        file.flush()
        mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ).close()  # Some file systems cannot.
        place = ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(size)
        how = mmap.PROT_READ, mmap.MAP_SHARED | _MAP_FIXED, file.fileno(), ctypes.c_int64(0)
        if remap(*place, *how) != array.ctypes.data:
            raise AllocationError("cannot map the model's weights")


def trim() -> None:
    """glibc keeps the memory that has been freed until it is asked to give it back."""
    _trim(0)


def release_library(function: Any) -> None:
    """Gives back the code and constants of a C function's library. They return as they are used."""
    if sys.platform != "linux":
        return
    ctypes.pythonapi.dladdr(function, found := (ctypes.c_size_t * 4)())
    base = found[1]
    table, count = struct.unpack("32xQ16xH", ctypes.string_at(base, 58))  # ELF's header
    segments = ctypes.string_at(base + table, count * _SEGMENT.size)
    for kind, flags, start, size in _SEGMENT.iter_unpack(segments):
        first, end = start + -start % mmap.PAGESIZE, (start + size) & -mmap.PAGESIZE
        if kind == _LOAD and not flags & _WRITE and first < end:
            stretch = map(ctypes.c_size_t, (base + first, end - first))
            ctypes.pythonapi.madvise(*stretch, mmap.MADV_DONTNEED)
