"""Writing a file atomically; and reading or hashing a large one on all cores."""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TypeVar

from tensel.error import AllocationError, ArgumentError
from tensel.runtime.background import Background
from tensel.runtime.platform import memory
from tensel.runtime.platform.files import read_into
from tensel.runtime.thread_count import thread_count

T = TypeVar("T")

# The bytes that one thread reads or hashes at a time, and that one checksum of an archive covers.
PIECE = 1 << 24


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Opens a temporary file that replaces `path` if the `with` block succeeds."""
    try:
        destination = path.resolve()
        if destination.exists() and not destination.is_file():
            raise ArgumentError(f"cannot write {path}: it is not an ordinary file")
        # A file in a temporary folder gets ordinary permissions; a temporary file would be private.
        with tempfile.TemporaryDirectory(prefix=".tensel-", dir=destination.parent) as folder:
            draft = Path(folder, "draft")
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if destination.exists():
                shutil.copymode(destination, draft)
            draft.replace(destination)
    except OSError as error:
        raise ArgumentError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def reading(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file, and turns any `OSError` into an `ArgumentError` that names it."""
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}") from None


def contents(file: IO[bytes]) -> memoryview:
    """A page-aligned copy of a file's bytes, which later changes to the file do not affect."""
    size = os.fstat(file.fileno()).st_size
    try:
        copy = memory.zeros(size).data
    except OSError:
        raise AllocationError(f"cannot allocate {size} bytes to read {file.name}") from None
    counts = on_all_cores(
        lambda at: read_into(copy[at : at + PIECE], file, at), range(0, size, PIECE)
    )
    return copy[: sum(counts)].toreadonly()


def digest(data: bytes | memoryview) -> str:
    """The SHA-256 of the SHA-256 hashes of the pieces of `data`, which threads compute at once."""
    pieces = by_pieces(lambda piece: hashlib.sha256(piece).digest(), memoryview(data))
    return hashlib.sha256(b"".join(pieces)).hexdigest()


def by_pieces(function: Callable[[memoryview], T], data: memoryview) -> list[T]:
    """Applies `function` to each 16 MiB of `data`, in parallel."""
    return on_all_cores(lambda at: function(data[at : at + PIECE]), range(0, len(data), PIECE))


def on_all_cores(task: Callable[[int], T], starts: range) -> list[T]:
    """Runs `task` for each start offset, in parallel. The task should release the GIL."""
    if len(starts) < 2:
        return list(map(task, starts))
    with Background(thread_count(None)) as threads:
        return [each.result() for each in [threads.submit(task, start) for start in starts]]
