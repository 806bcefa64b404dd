"""Names that are unique within some scope."""

from __future__ import annotations

from collections.abc import Iterable


class NameSupply:
    """Hands out `x`, `x1`, `x2`, ... in constant time each."""

    def __init__(self, taken: Iterable[str] = (), separator: str = "") -> None:
        self._next_suffix = dict.fromkeys(taken, 1)
        self._separator = separator

    def reserve(self, name: str) -> None:
        self._next_suffix.setdefault(name, 1)

    def fresh(self, hint: str) -> str:
        name = hint
        while name in self._next_suffix:
            name = f"{hint}{self._separator}{self._next_suffix[hint]}"
            self._next_suffix[hint] += 1
        self.reserve(name)
        return name
