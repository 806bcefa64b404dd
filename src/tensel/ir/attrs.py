"""Immutable named attributes of calls, functions, loops and modules."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tensel.ir.node import Node


class DictAttrs(Node, key="ir.DictAttrs", marks=0):
    """A frozen mapping, sorted by name, whose entries also read as attributes."""

    entries: tuple[tuple[str, Any], ...]

    def __init__(self, entries: Any = None, span: None = None) -> None:
        pairs = sorted(dict(entries or ()).items())
        self._assign(entries=tuple((name, _freeze(value)) for name, value in pairs))

    def __getattr__(self, name: str) -> Any:
        for key, value in self.__dict__.get("entries", ()):
            if key == name:
                return value
        raise AttributeError(f"no attribute named {name!r}")

    def __getitem__(self, name: str) -> Any:
        return dict(self.entries)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self.entries)

    def get(self, name: str, default: Any = None) -> Any:
        for key, value in self.entries:
            if key == name:
                return value
        return default

    def keys(self) -> list[str]:
        return [name for name, _ in self.entries]

    def items(self) -> tuple[tuple[str, Any], ...]:
        return self.entries


AttrsLike = DictAttrs | Mapping[str, Any] | None

_EMPTY = DictAttrs()


def as_attrs(attrs: AttrsLike) -> DictAttrs:
    if isinstance(attrs, DictAttrs):
        return attrs
    return DictAttrs(attrs) if attrs else _EMPTY


def _freeze(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(_freeze(item) for item in value)
    if isinstance(value, Mapping):
        return DictAttrs(value)
    return value.item() if isinstance(value, np.generic) else value
