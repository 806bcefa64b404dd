"""The RNG keys from which compiled code derives its random draws."""

from __future__ import annotations

import hashlib
import itertools
import numbers
from contextlib import suppress

from tensel.error import ArgumentError

# Within a call, each kernel that draws takes the next key, so the keys of calls are this far apart.
KEYS_IN_CALL = 1 << 32


class Keys:
    """Hands out an RNG key for each native call: a counter that starts at a hash of the seed."""

    seed: int
    _counter: itertools.count[int]
    _returned: list[int]

    def __init__(self, seed: int, start: int | None = None) -> None:
        self.restart(seed, start)

    def restart(self, seed: int, start: int | None = None) -> None:
        """Starts again from the seed, or from `start`, which is a key that `peek` gave."""
        if not isinstance(seed, numbers.Integral):
            raise ArgumentError(f"a seed must be an integer, not {seed!r}")
        if start is None:
            start = int.from_bytes(hashlib.sha256(b"%d" % seed).digest()[:8])
        self._counter = itertools.count(start, KEYS_IN_CALL)
        self.seed, self._returned = seed, []

    def take(self) -> int:
        if self._returned:
            with suppress(IndexError):  # Another thread may have been first.
                return self._returned.pop()
        return next(self._counter)

    def give_back(self, key: int) -> None:
        """Returns the key of a failed call, so that the next call makes the same draws."""
        self._returned.append(key)

    def peek(self) -> int:
        """The next key, without taking it."""
        # `itertools.count` needs no lock between threads, but shows its value only in its repr.
        key = int(repr(self._counter).removeprefix("count(").partition(",")[0])
        while key - KEYS_IN_CALL in self._returned:
            key -= KEYS_IN_CALL
        return key
