"""Who may read and write a file: by its mode, or on Windows by its access control list."""

from __future__ import annotations

import os
import stat
import sys
from pathlib import Path
from typing import NamedTuple

from tensel.runtime.platform import win32

# What to tell a user about a folder that others can write to.
HOW_TO_STOP_OTHERS_WRITING = (
    "set TENSEL_CACHE_DIR to a folder in your profile"
    if sys.platform == "win32"
    else "`chmod go-w` it"
)
# Windows' SYSTEM and administrators, who like root can do anything anyway; and "the owner".
_PRIVILEGED = "S-1-5-18", "S-1-5-32-544", "S-1-3-4"
# Writing or appending data, deleting a child, changing the list or the owner, and the generic ones.
_WRITING_RIGHTS = 0x2 | 0x4 | 0x40 | 0x40000 | 0x80000 | 0x10000000 | 0x40000000


class Access(NamedTuple):
    is_own: bool
    others_can_write: bool
    # Whether `make_private` would take anything from others.
    is_too_open: bool

    @property
    def is_trusted(self) -> bool:
        """Whether only this user can have written the file or folder."""
        return self.is_own and not self.others_can_write


def access(path: Path, status: os.stat_result) -> Access:
    """`status` is that of `path`, and may be taken from the open file.

    Windows is asked by the path, which cannot come to name another file while this one is open.
    """
    if sys.platform == "win32":
        return by_access_list(win32.user(), *win32.owner_and_grants(path))
    can_write, can_read = stat.S_IWGRP | stat.S_IWOTH, stat.S_IRGRP | stat.S_IROTH
    mode = status.st_mode
    return Access(status.st_uid == os.geteuid(), bool(mode & can_write), bool(mode & can_read))


def by_access_list(user: str, owner: str, grants: list[tuple[str, int]]) -> Access:
    """A file on Windows inherits its readers from its folder, so it is never too open itself."""
    own = user, *_PRIVILEGED
    others_can_write = any(rights & _WRITING_RIGHTS for who, rights in grants if who not in own)
    return Access(owner in own, others_can_write, is_too_open=False)


def make_private(file: Path) -> None:
    """Lets only its owner read and write a file."""
    file.chmod(0o600)


def create_private_folder(folder: Path) -> None:
    """Creates a folder that only its owner can enter. One that exists is left as it is.

    On Windows, Python gives this mode that meaning from 3.11.10 and 3.12.4 on.
    """
    folder.mkdir(0o700, parents=True, exist_ok=True)
