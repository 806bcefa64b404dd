"""TVM's temporary folders. The module has TVM's name."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Self

__all__ = ["TempDirectory", "tempdir"]


class TempDirectory:
    """A new folder. It is removed at the end of a `with` block, or else along with this object."""

    def __init__(self, custom_path: str | None = None, keep_for_debug: bool | None = None) -> None:
        if custom_path:
            Path(custom_path).mkdir()
        self.temp_dir = os.path.abspath(custom_path or tempfile.mkdtemp())
        self._remove = weakref.finalize(self, _remove_if_owner, self.temp_dir, os.getpid())
        if keep_for_debug:
            self._remove.detach()

    @property
    def path(self) -> Path:
        return Path(self.temp_dir)

    def relpath(self, name: str) -> str:
        """The full path of a name in the folder."""
        return os.path.join(self.temp_dir, name)

    def listdir(self) -> list[str]:
        return [each.name for each in self.path.iterdir()]

    def remove(self) -> None:
        self._remove()

    def __truediv__(self, name: str | os.PathLike[str]) -> Path:
        return self.path / name

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


def _remove_if_owner(folder: str, owner: int) -> None:
    """A forked child must leave its parent's folder when it exits."""
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def tempdir(custom_path: str | None = None, keep_for_debug: bool | None = None) -> TempDirectory:
    """A new folder, at `custom_path` if that is given."""
    return TempDirectory(custom_path, keep_for_debug)
