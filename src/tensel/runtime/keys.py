"""The keys from which compiled code derives its random draws."""

from __future__ import annotations

import hashlib
import itertools
import numbers
from collections.abc import Callable

from tensel.error import ArgumentError

# Each kernel of a call that draws takes the next key, so calls are this far apart.
KEYS_IN_CALL = 1 << 32


class Keys:
    """A key for each native call, from a seed and the number of the call."""

    seed: int
    take: Callable[[], int]
    _counter: itertools.count[int]

    def __init__(self, seed: int, start: int | None = None) -> None:
        self.restart(seed, start)

    def restart(self, seed: int, start: int | None = None) -> None:
        if not isinstance(seed, numbers.Integral):
            raise ArgumentError(f"a seed must be an integer, not {seed!r}")
        if start is None:
            start = int.from_bytes(hashlib.sha256(b"%d" % seed).digest()[:8])
        self._counter = itertools.count(start, KEYS_IN_CALL)
        self.seed, self.take = seed, self._counter.__next__

    def peek(self) -> int:
        """The next key. A counter, which threads share without a lock, shows it only as text."""
        return int(repr(self._counter).removeprefix("count(").partition(",")[0])
