"""Reading a file at an offset, and where caches belong."""

from __future__ import annotations

import os
import sys
import threading
from pathlib import Path
from typing import IO

_seeking = threading.Lock()


def read_into(buffer: memoryview, file: IO[bytes], offset: int) -> int:
    """Fills `buffer` from `offset` on. Several threads may read one open file at once.

    Returns the number of bytes read, which is less than the buffer's size only at the file's end.
    """
    if sys.platform == "win32":
        with _seeking:
            file.seek(offset)
            return int(file.readinto(buffer))  # type: ignore[attr-defined]
    done = 0
    while done < len(buffer):
        count = os.preadv(file.fileno(), [buffer[done:]], offset + done)
        if not count:
            break
        done += count
    return done


def user_cache_folder() -> Path:
    """Where the user's programs keep caches. It is a relative path if there is no home folder."""
    chosen = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME", "")
    # The XDG specification says to ignore a relative path: it would follow the working directory.
    if os.path.isabs(chosen):
        return Path(chosen)
    usual = {"darwin": "~/Library/Caches", "win32": "~/AppData/Local"}
    return Path(os.path.expanduser(usual.get(sys.platform, "~/.cache")))
