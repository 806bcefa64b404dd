"""The disk cache. An entry is an archive, named after a digest of all that decides its content.

Entries appear whole, by renaming, and one that is damaged counts as absent. So processes share the
folder without locks, and may be killed at any time. A cache that cannot be written is ignored.

An entry holds code that will be run, and a user's weights. So only its owner may read it, and
nothing is taken from a folder or a file that anyone else could have written.
"""

from __future__ import annotations

import hashlib
import json
import os
import stat
import sys
import tempfile
import time
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite

from tensel.error import ArgumentError, TenselError
from tensel.importing import installation
from tensel.runtime.formats import archive
from tensel.runtime.formats.archive import Archive
from tensel.runtime.formats.files import PIECE, contents, digest, on_all_cores, reading
from tensel.runtime.native import loader
from tensel.runtime.platform import files, permissions
from tensel.target import Target

_KEY = "[0-9a-f]" * 64
_ENTRIES, _DRAFTS = f"{_KEY}.entry", f"{_KEY}.*.draft"
_MEGABYTE = 1_000_000
_DEFAULT_MEGABYTES = 4000
# Each write scans all entries, so their number is bounded too.
_MOST_ENTRIES = 8000
# A draft is an entry that is being written. One older than this was left by a killed process.
_DRAFT_SECONDS = 600
# A file is hashed in chunks of this size, which stay in the CPU cache after they are read.
_READ_BYTES = 1 << 18


def folder() -> Path:
    if chosen := os.environ.get("TENSEL_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    return files.user_cache_folder() / "tensel" / "compiled"


def limit() -> int:
    """The cache's size limit in bytes. 0 turns it off."""
    text = os.environ.get("TENSEL_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    if not text.isdecimal():
        raise ArgumentError(f"TENSEL_CACHE_MB must be a whole number of megabytes, not {text!r}")
    return int(text) * _MEGABYTE


def why_unusable() -> str:
    """Why the cache folder must not be used, or "" if it may be."""
    if not folder().is_absolute() and not os.environ.get("TENSEL_CACHE_DIR"):
        return "there is no home folder; set TENSEL_CACHE_DIR"
    try:
        access = permissions.access(folder(), folder().stat())
    except OSError:
        return ""
    if not access.is_own:
        return "it belongs to another user; set TENSEL_CACHE_DIR"
    if access.others_can_write:
        return f"others can write to it; {permissions.HOW_TO_STOP_OTHERS_WRITING}"
    return ""


def _may_use_folder() -> bool:
    if cause := why_unusable():
        warnings.warn(f"the cache in {folder()} is not used: {cause}", stacklevel=1)
    return not cause


def file_digest(path: Path) -> str:
    """The `digest` of a file's bytes. It is not mapped, since another process may truncate it."""

    def of_piece(start: int) -> bytes:
        hashed = hashlib.sha256()
        buffer = memoryview(bytearray(_READ_BYTES))
        for at in range(start, min(start + PIECE, size), _READ_BYTES):
            hashed.update(buffer[: files.read_into(buffer, file, at)])
        return hashed.digest()

    with reading(path) as file:
        size = os.fstat(file.fileno()).st_size
        return hashlib.sha256(b"".join(on_all_cores(of_piece, range(0, size, PIECE)))).hexdigest()


def key_of(*parts: object) -> str:
    """The key for JSON-serialisable `parts`. It also covers Python, llvmlite and Tensel itself."""
    versions = sys.version_info[:2], llvmlite.__version__, _source_digest()
    return digest(json.dumps([*versions, *parts]).encode())


@cache
def _source_digest() -> str:
    """A hash of Tensel's files. Unlike a version number, it changes when a developer edits them."""
    hashed = hashlib.sha256()
    with suppress(FileNotFoundError):  # Then Tensel has changed, and no key is used.
        for name, path in installation.files().items():
            with open(path, "rb", buffering=0) as file:
                data = file.readall()
            hashed.update(b"%b\0%d\0%b" % (os.fsencode(name), len(data), data))
    return hashed.hexdigest()


def get(key: str) -> Archive | None:
    """The entry, or None. It is copied into memory, so its file may change afterwards."""
    is_there = os.path.isfile(folder() / f"{key}.entry")
    return _read(key) if is_there and installation.is_unchanged() and _may_use_folder() else None


def _read(key: str) -> Archive | None:
    if not os.path.isfile(path := folder() / f"{key}.entry"):
        return None
    try:
        with reading(path) as file:
            # Check the open file too: others may be able to swap a folder above the cache.
            if not permissions.access(path, os.fstat(file.fileno())).is_trusted:
                return None
            (stored_key, description), blocks = archive.read(contents(file), path)
    except (TenselError, TypeError, ValueError):  # The last two are for an archive of another kind.
        return None
    with suppress(OSError):
        os.utime(path)
    return Archive(description, blocks) if stored_key == key else None


def put(new: Mapping[str, Archive]) -> None:
    """Stores the entries, or none of them if together they would fill the cache."""
    if not new:
        return
    most_bytes = limit()
    if sum(len(block) for entry in new.values() for block in entry.blocks) >= most_bytes:
        return
    if not installation.is_unchanged() or not _may_use_folder():
        return
    with suppress(OSError):
        permissions.create_private_folder(folder())
        for key, entry in new.items():
            _write(key, entry)
        if not _is_tidy(most_bytes):
            _evict(most_bytes, _DRAFT_SECONDS)


def _is_tidy(most_bytes: int) -> bool:
    """Whether `_evict` has nothing to do. It would open every file to find that out."""
    with os.scandir(folder()) as listing:
        found = {Path(each): each.stat(follow_symlinks=False) for each in listing}
    accesses = (permissions.access(path, status) for path, status in found.items())
    is_private = all(each.is_trusted and not each.is_too_open for each in accesses)
    fits = len(found) <= _MOST_ENTRIES and sum(x.st_size for x in found.values()) < most_bytes
    return is_private and fits and not any(path.suffix == ".draft" for path in found)


def _write(key: str, entry: Archive) -> None:
    # Only its owner can read a file that `mkstemp` makes.
    descriptor, draft = tempfile.mkstemp(".draft", f"{key}.", folder())
    try:
        with open(descriptor, "wb") as file:
            archive.write(file, Archive([key, entry.description], entry.blocks))
        os.replace(draft, folder() / f"{key}.entry")
    finally:
        Path(draft).unlink(missing_ok=True)


def entries() -> dict[Path, os.stat_result]:
    """The files of the entries, most recently used first."""
    return dict(sorted(_own_files(_ENTRIES).items(), key=lambda item: -item[1].st_mtime_ns))


def _own_files(pattern: str) -> dict[Path, os.stat_result]:
    """The user's regular files that match `pattern` and start like an archive, or are empty."""
    found = {}
    for path in folder().glob(pattern):
        with suppress(OSError):
            status = path.lstat()
            if stat.S_ISREG(status.st_mode) and permissions.access(path, status).is_own:
                with open(path, "rb", buffering=0) as file:
                    if archive.MAGIC.startswith(file.read(len(archive.MAGIC))):
                        found[path] = status
    return found


def clear() -> int:
    """Removes all entries, and returns their number. Other files in the folder stay."""
    return _evict(0, 0)


def _evict(most_bytes: int, draft_seconds: float) -> int:
    """Removes untrusted entries, the least recently used beyond the limits, and stale drafts."""
    total = removed = 0
    # Make room for many entries at once, or each later write would have to evict too.
    most = _MOST_ENTRIES * 3 // 4 if len(found := entries()) > _MOST_ENTRIES else _MOST_ENTRIES
    for count, (path, status) in enumerate(found.items()):
        total += status.st_size
        with suppress(FileNotFoundError):  # Another process may be evicting too.
            access = permissions.access(path, status)
            if total >= most_bytes or count >= most or not access.is_trusted:
                path.unlink()
                removed += 1
            elif access.is_too_open:  # Release 0.1.0 left them readable.
                permissions.make_private(path)
    for draft, status in _own_files(_DRAFTS).items():
        if status.st_mtime <= time.time() - draft_seconds:
            draft.unlink(missing_ok=True)
    return removed


class ObjectFiles:
    """The cache as one compilation's `ObjectCache`. An entry has a block for each module."""

    def __init__(self) -> None:
        self._is_usable = installation.is_unchanged() and _may_use_folder()

    def key_of(self, *parts: object) -> str:
        return key_of(*parts)

    def get(self, key: str) -> tuple[Sequence[bytes], Any] | None:
        entry = _read(key) if self._is_usable else None
        return (list(map(bytes, entry.blocks)), entry.description) if entry else None

    def put(self, objects: Mapping[str, tuple[Sequence[bytes], Any]]) -> None:
        entries = objects.items()
        put({key: Archive(about, [memoryview(x) for x in code]) for key, (code, about) in entries})


def object_cache(is_wanted: bool) -> ObjectFiles | None:
    return ObjectFiles() if is_wanted and limit() else None


def compile_support(source: str) -> bytes:
    """The runtime's own native code, which every process needs and is slow to compile."""
    key = key_of("support", Target().triple, source)
    if (entry := get(key)) is None:
        put({key: (entry := Archive(None, [memoryview(loader.compile_support(source))]))})
    return bytes(entry.blocks[0])
