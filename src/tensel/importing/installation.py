"""Detects whether Tensel's files have changed since this process imported it.

Modules are imported, and .ll files read, long after `import tensel`. If the files are upgraded or
edited meanwhile, the process runs a mixture that no files on disk describe. So the status of every
file is noted at the first import, and the cache is used only while it holds.
"""

from __future__ import annotations

import os
from collections.abc import Iterator

_FOLDER = os.path.dirname(os.path.dirname(__file__))  # That of the whole package.


def stamp(status: os.stat_result) -> object:
    """A value that changes whenever the file is modified or replaced."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _stamps_under(folder: str) -> Iterator[tuple[str, object]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name == "__pycache__" or entry.name.startswith("."):
                continue
            if entry.is_dir():
                yield from _stamps_under(entry.path)
            else:
                yield entry.path, stamp(entry.stat())


def _stamps() -> dict[str, object]:
    """The stamp of each of Tensel's files. Empty in a zip archive or a frozen application."""
    try:
        stamps = dict(_stamps_under(_FOLDER))
    except OSError:
        return {}
    return stamps if __file__ in stamps else {}


_AT_IMPORT = _stamps()
_is_unchanged = bool(_AT_IMPORT)


def is_unchanged() -> bool:
    """Whether the files on disk are known to be those that this process runs.

    It stays false if they are put back, since others may have been imported meanwhile.
    """
    global _is_unchanged
    if _is_unchanged and _stamps() != _AT_IMPORT:
        _is_unchanged = False
    return _is_unchanged


def files() -> dict[str, str]:
    """The full path of each file, by its path within the package, in a fixed order."""
    return {path.removeprefix(_FOLDER): path for path in sorted(_AT_IMPORT)}


def stamps_at_import() -> dict[str, object]:
    """Two processes for which this is equal run the same Tensel, while `is_unchanged` holds."""
    return _AT_IMPORT
