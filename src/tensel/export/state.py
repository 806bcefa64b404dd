"""Lays out an instance's state and undo logs, and generates the routines that `state.ll` calls."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import accumulate

import numpy as np

from tensel.backend.host.values import Tensor
from tensel.backend.llvm.text import FunctionText, ModuleText
from tensel.runtime import undo_log
from tensel.runtime.artifact import TensorSpec
from tensel.runtime.native.abi import aligned

# The largest page that Linux has on either processor.
_PAGE = 1 << 16
_MADV_DONTNEED = 4


class StateLayout:
    """The offsets of the state's arrays and, after them, of an undo log or a backup for each."""

    def __init__(self, state: Mapping[str, np.ndarray], logs: Mapping[int, TensorSpec]) -> None:
        self.names, self._arrays = list(state), list(state.values())
        self._logs = logs
        *self._starts, self.state_bytes = accumulate(
            (aligned(array.nbytes) for array in self._arrays), initial=0
        )
        sizes = (
            undo_log.log_bytes(array) if position in self._logs else aligned(array.nbytes)
            for position, array in enumerate(self._arrays)
        )
        # The logs start on a new page, so that their pages can be discarded. The 1 keeps the size
        # above 0, as `mmap` requires.
        self._first_undo = aligned(self.state_bytes + 1, _PAGE)
        *self._undo_starts, self.own_bytes = accumulate(sizes, initial=self._first_undo)
        self.input_count = len(self._arrays) + len(self._logs)

    def inputs(self, text: FunctionText) -> Iterator[Tensor]:
        """The function's last inputs, in the memory at `%state`."""
        for start, array in zip(self._starts, self._arrays, strict=True):
            dims = tuple(map(str, array.shape))
            yield Tensor("null", text.offset("%state", start), dims, array.dtype.name)
        for position, spec in self._logs.items():
            data = text.offset("%state", self._undo_starts[position])
            yield Tensor("null", data, tuple(map(str, spec.shape or ())), spec.dtype)

    def renew(self, text: FunctionText, name: str, source: str) -> None:
        """Emits a copy of the new value at `source` into the state array `name`."""
        position = self.names.index(name)
        _copy(text, text.offset("%state", self._starts[position]), source, self._arrays[position])

    def write_routines(self, module: ModuleText) -> None:
        """Defines `model.begin`, which resets the logs and takes backups, and `model.roll_back`."""
        module.declare("tensel_undo", "void", ["ptr", "ptr", "i64"])
        module.declare("madvise", "i32", ["ptr", "i64", "i32"])
        begin, roll_back = FunctionText(module), FunctionText(module)

        def discard_logs() -> None:
            start = begin.offset("%state", self._first_undo)
            size = self.own_bytes - self._first_undo
            begin.assign(f"call i32 @madvise(ptr {start}, i64 {size}, i32 {_MADV_DONTNEED})")

        phase = begin.pure(f"urem i64 %calls, {undo_log.CALLS_PER_RELEASE}")
        begin.branch(begin.pure(f"icmp eq i64 {phase}, 0"), discard_logs)
        for position, array in enumerate(self._arrays):
            offsets = self._starts[position], self._undo_starts[position]
            data, undo = (begin.offset("%state", each) for each in offsets)
            target, source = (roll_back.offset("%state", each) for each in offsets)
            if position in self._logs:
                begin.line(f"store i64 0, ptr {undo}")
                passed = f"ptr {target}, ptr {source}, i64 {array.itemsize}"
                roll_back.line(f"call void @tensel_undo({passed})")
            else:
                _copy(begin, undo, data, array)
                _copy(roll_back, target, source, array)
        begin.finish("model.begin", "void", ["ptr %state", "i64 %calls"], "ret void", linkage="")
        roll_back.finish("model.roll_back", "void", ["ptr %state"], "ret void", linkage="")


def _copy(text: FunctionText, target: str, source: str, like: np.ndarray) -> None:
    passed = f"ptr {target}, ptr {source}, i64 {like.nbytes}, i1 false"
    text.line(f"call void @llvm.memcpy.p0.p0.i64({passed})")
