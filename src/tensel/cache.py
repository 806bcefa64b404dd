"""The disk cache. An entry is an archive, named after a digest of all that decides its content.

Entries appear whole, by renaming, and one that is damaged counts as absent. So processes share the
folder without locks, and may be killed at any time. A cache that cannot be written is passed over.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite

from tensel.error import ArgumentError, TenselError
from tensel.runtime import archive
from tensel.runtime.archive import Archive
from tensel.runtime.files import DRAFT, by_pieces, mapped, replacing

_ENTRIES = "[0-9a-f]" * 64 + ".entry"
_MEGABYTE = 1_000_000
_DEFAULT_MEGABYTES = 4000
# Each write looks at every entry.
_MOST_ENTRIES = 2000
# The writer of an older draft has been killed.
_DRAFT_SECONDS = 600


def folder() -> Path:
    if chosen := os.environ.get("TENSEL_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(usual), "tensel", "compiled")


def limit() -> int:
    """The most bytes that it holds. With 0 it is off."""
    text = os.environ.get("TENSEL_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    if not text.isdecimal():
        raise ArgumentError(f"TENSEL_CACHE_MB must be a whole number of megabytes, not {text!r}")
    return int(text) * _MEGABYTE


def digest(data: bytes | memoryview) -> str:
    pieces = by_pieces(lambda piece: hashlib.sha256(piece).digest(), memoryview(data))
    return hashlib.sha256(b"".join(pieces)).hexdigest()


def key_of(*parts: object) -> str:
    return digest(json.dumps([llvmlite.__version__, _own_source(), *parts]).encode())


@cache
def _own_source() -> str:
    """Unlike a version number, this changes when a developer edits the compiler."""
    files = sorted(map(str, Path(__file__).parent.rglob("*.py")))
    return digest(b"".join(Path(each).read_bytes() for each in files))


def get(key: str) -> Archive | None:
    path = folder() / f"{key}.entry"
    try:
        (stored_key, description), blocks = archive.read(mapped(path), path)
    except TenselError:
        return None
    with suppress(OSError):
        os.utime(path)
    return Archive(description, blocks) if stored_key == key else None


def put(new: Mapping[str, Archive]) -> None:
    """All of them, or none if they would fill the cache."""
    if not new or sum(len(b) for e in new.values() for b in e.blocks) >= (most := limit()):
        return
    with suppress(OSError, ArgumentError):
        folder().mkdir(0o700, parents=True, exist_ok=True)  # It holds code that will be run.
        for key, entry in new.items():
            with replacing(folder() / f"{key}.entry", is_durable=False) as file:
                archive.write(file, Archive([key, entry.description], entry.blocks))
        _shrink(most, _DRAFT_SECONDS)


def entries() -> dict[Path, os.stat_result]:
    """The one that was used last comes first."""
    found = {}
    for path in folder().glob(_ENTRIES):
        with suppress(FileNotFoundError):
            found[path] = path.stat()
    return dict(sorted(found.items(), key=lambda item: -item[1].st_mtime_ns))


def clear() -> None:
    """A model that is running on an entry keeps its pages. Other files in the folder stay."""
    _shrink(0, 0)


def _shrink(most: int, draft_seconds: float) -> None:
    total = 0
    for count, (path, status) in enumerate(entries().items()):
        total += status.st_size
        if total >= most or count >= _MOST_ENTRIES:
            path.unlink(missing_ok=True)
    for draft in folder().glob(f"{DRAFT}*"):
        with suppress(FileNotFoundError):
            if draft.stat().st_mtime <= time.time() - draft_seconds:
                shutil.rmtree(draft, ignore_errors=True)
