"""The records by which programs written for TVM choose how a built module runs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from tensel.error import UnsupportedError


class _Choice:
    _names: ClassVar[tuple[str, ...]]

    def __init__(self, name: str, options: Mapping[str, Any] | None = None) -> None:
        if name not in self._names:
            kind = type(self).__name__.lower()
            raise UnsupportedError(f"there is no {kind} {name!r}, only {', '.join(self._names)}")
        self.name, self._options = name, dict(options or {})

    def __contains__(self, option: str) -> bool:
        return option in self._options

    def __getitem__(self, option: str) -> Any:
        return self._options[option]


class Executor(_Choice):
    """Either "graph" or "aot". Both compile to the same native code, whatever the options."""

    _names = ("graph", "aot")


class Runtime(_Choice):
    """Only "cpp", which stands for Tensel's own. `Model.export` writes a library for C."""

    _names = ("cpp",)
