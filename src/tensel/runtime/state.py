"""The state that a model keeps between calls, such as the key-value cache of a decoder."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from tensel.runtime.artifact import Artifact, Signature
from tensel.runtime.executable import Functions
from tensel.runtime.native.abi import aligned
from tensel.runtime.platform import fork, memory
from tensel.runtime.rng_keys import Keys
from tensel.runtime.undo_log import Transaction

_SESSIONS: weakref.WeakSet[Stateful] = weakref.WeakSet()


def _after_fork() -> None:
    """In a child process, unlocks every session and undoes any call that was in progress."""
    for each in _SESSIONS:
        each._lock = threading.Lock()
        each._transaction.roll_back()


fork.call_in_child(_after_fork)


class Stateful:
    """Wraps a function whose last inputs are state arrays, and supplies them. Calls are serialised.

    The code updates some arrays in place. For the others it returns new values, which are copied
    in, so the array objects never change. A call that fails leaves the state as it was.
    """

    def __init__(
        self,
        functions: Functions,
        initial: Mapping[str, np.ndarray],
        current: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self.inner, self.initial = functions, initial
        self._lock = threading.Lock()
        self.threads, self.public = functions.threads, functions.public
        # The arrays share one allocation, so one test tells whether an argument overlaps any.
        padded_sizes = [aligned(array.nbytes) for array in initial.values()]
        self._block = memory.zeros(sum(padded_sizes))
        starts = accumulate(padded_sizes, initial=0)
        self.arrays: dict[str, np.ndarray] = {}
        for (name, array), start in zip((current or initial).items(), starts, strict=False):
            self.arrays[name] = np.ndarray(array.shape, array.dtype, self._block, start)
            self.arrays[name][...] = array
        self._transaction = Transaction(self.arrays, functions.signature("main"))
        self._own_inputs = [*self.arrays.values(), *self._transaction.logs]
        _SESSIONS.add(self)

    def fresh(self) -> Stateful:
        return Stateful(self.inner, self.initial)

    def snapshot(self) -> dict[str, np.ndarray]:
        with self._lock:
            self._transaction.roll_back()
            return {name: array.copy() for name, array in self.arrays.items()}

    def native_artifact(self, action: str) -> Artifact:
        return self.inner.native_artifact(action)

    def signature(self, name: str) -> Signature:
        """The signature that users see, without the state's inputs, undo logs and new values."""
        full = self.inner.signature(name)
        inputs = full.inputs[: -len(self._own_inputs)]
        return replace(full.without_last_results(len(full.renewed)), inputs=inputs, renewed=())

    def call(self, name: str, args: Sequence[Any], keys: Keys) -> Any:
        renewed = self.inner.signature(name).renewed
        with self._lock:
            try:
                self._transaction.begin()
                results = self.inner.call(
                    name, [*map(self._copy_if_state_view, args), *self._own_inputs], keys
                )
                count = len(results) - len(renewed)
                for key, new in zip(renewed, results[count:], strict=True):
                    self.arrays[key][...] = new
                self._transaction.commit()
            except BaseException:
                self._transaction.roll_back()
                raise
        return results[:count]

    def _copy_if_state_view(self, value: Any) -> Any:
        """An argument that views the state would change under the code that reads it."""
        is_view = isinstance(value, np.ndarray) and np.may_share_memory(value, self._block)
        return value.copy() if is_view else value
