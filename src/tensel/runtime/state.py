"""What a model keeps from one call to the next, such as the cache of a decoder."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tensel.runtime.artifact import Signature, TupleSpec
from tensel.runtime.executable import Functions
from tensel.runtime.keys import Keys


class Stateful:
    """A function whose last inputs are arrays of its own. Calls take turns.

    The code writes into some of them, and gives new values for the rest. The arrays stay the same.
    """

    def __init__(self, functions: Functions, initial: Mapping[str, np.ndarray]) -> None:
        self._functions, self._initial, self._lock = functions, initial, threading.Lock()
        self.threads, self.public = functions.threads, functions.public
        self.arrays = {name: array.copy() for name, array in initial.items()}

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
            results = self._functions.call(name, [*args, *self.arrays.values()], keys)
            count = len(results) - len(renewed)
            for key, new in zip(renewed, results[count:], strict=True):
                self.arrays[key][...] = new
        return results[:count]
