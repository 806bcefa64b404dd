"""One sequence of tokens, with its part of the key-value cache."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from tensel.error import ArgumentError
from tensel.weights.pages import PAGE

if TYPE_CHECKING:
    from tensel.llm.engine import Engine


class Session:
    """A sequence that grows as it is fed. A call that fails leaves it as it was."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._tokens: list[int] = []
        self._pages: list[int] = []
        # Whether the cache has the rotations of a long sequence. None while it is being rewritten.
        self._is_long: bool | None = None
        weakref.finalize(self, engine.pool.give_back, self._pages)

    @property
    def tokens(self) -> tuple[int, ...]:
        return tuple(self._tokens)

    def __len__(self) -> int:
        return len(self._tokens)

    def __reduce__(self) -> Any:
        # A copy would share the pages.
        raise TypeError("a session cannot be copied: feed its tokens to a new one")

    def feed(self, ids: Any, *, all_logits: bool = False) -> np.ndarray:
        """Appends tokens. Gives the logits after the last one, or with `all_logits` after each."""
        logits = self._engine.feed([self], [ids], all_logits=all_logits)
        return logits if all_logits else logits[0]

    def truncate(self, length: int) -> None:
        """Forgets all but the first `length` tokens."""
        with self._engine.lock:
            if not isinstance(length, int | np.integer) or not 0 <= length <= len(self):
                raise ArgumentError(f"cannot cut {len(self)} tokens to {length!r}")
            del self._tokens[length:]
            spare = self._pages[-(-length // PAGE) :]
            del self._pages[-(-length // PAGE) :]
            self._engine.pool.give_back(spare)

    def _reserve(self, length: int) -> None:
        """Takes the pages for this many tokens in all."""
        if (lacking := -(-length // PAGE) - len(self._pages)) > 0:
            self._pages += self._engine.pool.take(lacking)
