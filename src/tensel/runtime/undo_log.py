"""Puts the state back after a call that fails, is interrupted, or loses its thread in a fork.

For each array of the state that it writes in place, a function has one more input, after the state:
an undo log, to which it adds the old values before it overwrites them. A log is a vector of
unsigned integers as wide as the array's elements, and a number in it takes 8 bytes:

    count | old values, start, length | old values, start, length | ...

`count` is the total length of the records, in elements. A record holds the `length` values that
were at `start` in the flattened array. Once the records would outgrow the array, one last record
holds the whole array. So a log costs what a call writes, and never needs more than twice the
array's size. Saved code relies on this format.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import accumulate

import numpy as np

from tensel.runtime.artifact import Signature, TensorSpec
from tensel.runtime.native.abi import ALIGNMENT, aligned
from tensel.runtime.native.loader import support_code
from tensel.runtime.platform import memory

NUMBER_BYTES = 8
# The logs' pages are discarded after this many calls, so that one large write does not keep them.
CALLS_PER_RELEASE = 256
_NAME = "undo log "


def log_name(position: int) -> str:
    """The input name of a state array's log. It has spaces, so it is never a user's name."""
    return f"{_NAME}{position}"


def log_length(size: int, itemsize: int) -> int:
    """The length in elements of the log for an array of `size` elements."""
    return 2 * size + 3 * NUMBER_BYTES // itemsize


def logs_of(signature: Signature) -> dict[int, TensorSpec]:
    """The last inputs of a function with state, by the position of the array that each one logs."""
    return {
        int(spec.name.removeprefix(_NAME)): spec
        for spec in signature.inputs
        if isinstance(spec, TensorSpec) and spec.name.startswith(_NAME)
    }


def log_bytes(array: np.ndarray) -> int:
    """The size of an array's log in bytes, padded so that the next one is aligned."""
    return aligned(log_length(array.size, array.itemsize) * array.itemsize)


class Transaction:
    """Makes each call's changes to the state undoable. An array without a log is copied first.

    An array has no log if each call replaces its whole value, or if the code is from a .tsl file or
    a pickle of format version 2 or earlier.
    """

    def __init__(self, state: Mapping[str, np.ndarray], signature: Signature) -> None:
        arrays, specs = list(state.values()), logs_of(signature)
        self._logged = [arrays[position] for position in specs]
        self._copied = [(a, np.empty_like(a)) for at, a in enumerate(arrays) if at not in specs]
        *starts, size = accumulate(map(log_bytes, self._logged), initial=0)
        self._pages = memory.sparse_zeros(max(size, ALIGNMENT))
        self.logs = [
            np.frombuffer(self._pages, spec.dtype, log_length(array.size, array.itemsize), start)
            for spec, array, start in zip(specs.values(), self._logged, starts, strict=True)
        ]
        self._numbers = np.frombuffer(self._pages, np.int64)
        self._count_positions = np.array(starts, np.intp) // NUMBER_BYTES
        self._calls, self._is_open = 0, False
        self._undo = support_code().undo

    def begin(self) -> None:
        self.roll_back()  # A second interrupt may have cut the previous rollback short.
        self._calls += 1
        if not self._calls % CALLS_PER_RELEASE:
            memory.discard_pages(self._pages)
        self._numbers[self._count_positions] = 0
        for array, copy in self._copied:
            copy[...] = array
        self._is_open = True

    def commit(self) -> None:
        self._is_open = False

    def roll_back(self) -> None:
        """Does nothing after a commit. It may itself be interrupted, and started again."""
        if self._is_open:
            for array, copy in self._copied:
                array[...] = copy
            for array, log in zip(self._logged, self.logs, strict=True):
                self._undo(array.ctypes.data, log.ctypes.data, log.itemsize)
            self._is_open = False
