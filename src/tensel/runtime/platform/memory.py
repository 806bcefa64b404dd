"""Taking memory from the operating system, and returning it."""

from __future__ import annotations

import ctypes
import mmap
import sys
from contextlib import suppress
from typing import IO

import numpy as np

from tensel.runtime.platform import win32

_C_LIBRARY = win32.library("ucrtbase") if sys.platform == "win32" else ctypes.pythonapi
_malloc_trim = getattr(_C_LIBRARY, "malloc_trim", lambda _: 0)
# The C library's `free`, for memory that a native library has allocated.
free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("free", _C_LIBRARY))


def zeros(size: int) -> np.ndarray:
    """Page-aligned zero bytes, on huge pages if possible. The last view of them unmaps them."""
    return np.frombuffer(_anonymous_pages(size, "MADV_HUGEPAGE"), np.uint8, size)


def sparse_zeros(size: int) -> memoryview:
    """Zero bytes of which few will be written: on small pages, only those take up memory."""
    return memoryview(_anonymous_pages(size, "MADV_NOHUGEPAGE"))


def _anonymous_pages(size: int, advice: str) -> mmap.mmap:
    if sys.platform == "win32":
        return mmap.mmap(-1, max(size, 1))
    pages = mmap.mmap(-1, max(size, 1), access=mmap.ACCESS_COPY)  # Or a fork would share them.
    with suppress(AttributeError, OSError):  # Not every system has huge pages.
        pages.madvise(getattr(mmap, advice))
    return pages


def map_file(file: IO[bytes]) -> memoryview:
    """Maps a file that is not empty, read-only. All processes that do so share its pages.

    They change if the file is overwritten, and reading them ends the process if it is truncated.
    """
    return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def discard_pages(view: memoryview) -> None:
    """Frees the physical memory behind a result of `sparse_zeros` or `map_file`.

    The view stays usable. A file is read again on demand; other contents become undefined.
    """
    assert isinstance(view.obj, mmap.mmap)
    if sys.platform == "win32":
        win32.leave_working_set(np.frombuffer(view, np.uint8).ctypes.data, len(view))
    else:
        with suppress(OSError):  # The process may have locked its memory.
            view.obj.madvise(mmap.MADV_DONTNEED)


def trim() -> None:
    """Returns the heap's free memory to the system. glibc keeps it until it is asked."""
    _malloc_trim(0)
