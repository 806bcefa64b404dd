"""The keys from which compiled code derives its random draws."""

from __future__ import annotations

import hashlib
import itertools
import numbers
from collections.abc import Callable

from tensel.error import ArgumentError

# Each kernel of a call that draws takes the next key, so calls are this far apart.
_KEYS_IN_CALL = 1 << 32


class Keys:
    """A key for each native call, from a seed and the number of the call."""

    seed: int
    take: Callable[[], int]

    def __init__(self, seed: int) -> None:
        self.restart(seed)

    def restart(self, seed: int) -> None:
        if not isinstance(seed, numbers.Integral):
            raise ArgumentError(f"a seed must be an integer, not {seed!r}")
        first = int.from_bytes(hashlib.sha256(b"%d" % seed).digest()[:8])
        self.seed, self.take = seed, itertools.count(first, _KEYS_IN_CALL).__next__
