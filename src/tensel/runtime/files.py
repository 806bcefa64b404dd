"""Writing a file whole or not at all, and mapping one."""

from __future__ import annotations

import mmap
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TypeVar

from tensel.error import ArgumentError
from tensel.runtime.cores import thread_count

T = TypeVar("T")

# How the name of a folder starts that holds an unfinished file.
DRAFT = ".tensel-"
_PIECE = 1 << 24


@contextmanager
def replacing(path: Path, *, is_durable: bool = True) -> Iterator[IO[bytes]]:
    """A new file that takes the place of `path` once it is whole."""
    try:
        place = path.resolve()
        if place.exists() and not place.is_file():
            raise ArgumentError(f"cannot write {path}: it is not an ordinary file")
        # A file in a temporary folder gets ordinary permissions; a temporary file would be private.
        with tempfile.TemporaryDirectory(prefix=DRAFT, dir=place.parent) as folder:
            with (draft := Path(folder, "draft")).open("wb") as file:
                yield file
                if is_durable:
                    file.flush()
                    os.fsync(file.fileno())
            if place.exists():
                shutil.copymode(place, draft)
            draft.replace(place)
    except OSError as error:
        raise ArgumentError(f"cannot write {path}: {error.strerror or error}") from error


def mapped(path: Path) -> memoryview:
    """The bytes of a file, in pages that all processes share."""
    try:
        with path.open("rb") as file:
            if not os.fstat(file.fileno()).st_size:
                return memoryview(b"")
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}") from None


def by_pieces(digest: Callable[[memoryview], T], data: memoryview) -> list[T]:
    """A digest of each 16 MiB, on all cores."""
    pieces = [data[start : start + _PIECE] for start in range(0, len(data), _PIECE)]
    if len(pieces) < 2:
        return list(map(digest, pieces))
    with ThreadPoolExecutor(thread_count(None)) as threads:
        return list(threads.map(digest, pieces))
