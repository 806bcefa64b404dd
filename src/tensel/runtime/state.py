"""What a model keeps from one call to the next, such as the cache of a decoder."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from tensel.runtime.artifact import Signature, TupleSpec
from tensel.runtime.executable import Functions
from tensel.runtime.keys import Keys

_ALIGNMENT = 64


class Stateful:
    """A function whose last inputs are arrays of its own. Calls take turns.

    The code writes into some of them, and gives new values for the rest. The arrays stay the same.
    """

    def __init__(self, functions: Functions, initial: Mapping[str, np.ndarray]) -> None:
        self._functions, self._initial, self._lock = functions, initial, threading.Lock()
        self.threads, self.public = functions.threads, functions.public
        # All lie in one block, so one test tells whether an argument is a view of any.
        spans = [-(-array.nbytes // _ALIGNMENT) * _ALIGNMENT for array in initial.values()]
        self._block = np.empty(sum(spans) + _ALIGNMENT, np.uint8)
        starts = accumulate(spans, initial=-self._block.ctypes.data % _ALIGNMENT)
        self.arrays: dict[str, np.ndarray] = {}
        for (name, array), start in zip(initial.items(), starts, strict=False):
            self.arrays[name] = np.ndarray(array.shape, array.dtype, self._block, start)
            self.arrays[name][...] = array

    def fresh(self) -> Stateful:
        return Stateful(self._functions, self._initial)

    def signature(self, name: str) -> Signature:
        whole = self._functions.signature(name)
        result = whole.result
        assert isinstance(result, TupleSpec)
        own = result.fields[: len(result.fields) - len(whole.renewed)]
        inputs = whole.inputs[: -len(self.arrays)]
        return replace(whole, inputs=inputs, result=result._replace(fields=own), renewed=())

    def call(self, name: str, args: Sequence[Any], keys: Keys) -> Any:
        renewed = self._functions.signature(name).renewed
        with self._lock:
            results = self._functions.call(
                name, [*map(self._apart, args), *self.arrays.values()], keys
            )
            count = len(results) - len(renewed)
            for key, new in zip(renewed, results[count:], strict=True):
                self.arrays[key][...] = new
        return results[:count]

    def _apart(self, value: Any) -> Any:
        is_view = isinstance(value, np.ndarray) and np.may_share_memory(value, self._block)
        return value.copy() if is_view else value
