"""The registers and memory of the blocks that run together.

Each block is padded to whole warps, and threads are numbered through all the blocks. A value is an
array with one element for each active thread, or a single element if all have the same. Values are
never changed in place, so registers may share them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from tensel.testing.cuda.fault import Array, Fault
from tensel.testing.cuda.memory import (
    WINDOW_BITS,
    WINDOWS,
    GlobalMemory,
    Layout,
    check_alignment,
    poisoned,
    round_up,
)
from tensel.testing.cuda.races import WARP, RaceDetector

_Unit = TypeVar("_Unit")
_SPACES = {window: space for space, window in WINDOWS.items()}


@dataclass
class Launch:
    grid: tuple[int, ...]
    block: tuple[int, ...]
    params: Array
    layouts: dict[str, Layout]
    memory: GlobalMemory
    random: np.random.Generator

    @property
    def padded_block_size(self) -> int:
        return round_up(math.prod(self.block), WARP)


@contextmanager
def blaming(positions: Array) -> Iterator[None]:
    """For work on a subset or rearrangement: its item i belongs to active thread `positions[i]`."""
    try:
        yield
    except Fault as fault:
        fault.position = int(positions[fault.position])
        raise


class Threads:
    def __init__(self, launch: Launch, blocks: Array) -> None:
        self.launch, self.blocks, self.block_size = launch, blocks, launch.padded_block_size
        self.count = len(blocks) * self.block_size
        self.active = np.arange(self.count)
        self.alive = self.active % self.block_size < math.prod(launch.block)
        self.shared_bytes = launch.layouts["shared"].size
        self.spaces = {
            "shared": poisoned(len(blocks) * self.shared_bytes),
            "local": poisoned(self.count * launch.layouts["local"].size),
            "param": launch.params,
        }
        self.races = RaceDetector(len(blocks), self.block_size, self.shared_bytes)
        # Called before each instruction with its text and the registers that it names.
        self.watch_registers: Callable[[Threads, str, set[str]], None] | None = None
        self._units: dict[Any, Any] = {}
        # Registers of all threads. While only some are active, their values are gathered once,
        # and written back when other threads become active.
        self._registers: dict[str, Array] = {}
        self._gathered: dict[str, Array] = {}
        self._written: dict[str, Array] = {}

    def unit(self, kind: Callable[[Threads], _Unit]) -> _Unit:
        """The state that a family of instructions keeps, made on first use."""
        if kind not in self._units:
            self._units[kind] = kind(self)
        unit: _Unit = self._units[kind]
        return unit

    def activate(self, threads: Array) -> None:
        """Makes `threads`, which are sorted, the ones that instructions apply to."""
        if threads is self.active:
            return
        for name, value in self._written.items():
            merged = np.empty(self.count, value.dtype)
            merged[:] = self._registers.get(name, ~np.zeros(1, value.dtype))
            merged[self.active] = value
            self._registers[name] = merged
        self.active, self._gathered, self._written = threads, {}, {}

    def exit(self, threads: Array) -> None:
        self.alive[threads] = False
        if threads is self.active:
            self._written = {}

    def get(self, name: str, dtype: np.dtype[Any]) -> Array:
        if (value := self._gathered.get(name)) is not None:
            return value
        if (value := self._registers.get(name)) is None:
            return ~np.zeros(1, dtype)
        if len(value) > len(self.active):
            value = self._gathered[name] = value[self.active]
        return value

    def put(self, name: str, value: Array) -> None:
        if len(self.active) == self.count:
            self._registers[name] = value
        else:
            self._gathered[name] = self._written[name] = value

    def each(self, value: Array) -> Array:
        """`value` with an element for every active thread, even if all have the same."""
        return value if len(value) == len(self.active) else value.repeat(len(self.active), axis=0)

    def describe(self, position: int) -> str:
        block, thread = divmod(int(self.active[position]), self.block_size)

        def coordinates(index: int, extents: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(int(each) for each in np.unravel_index(index, extents, order="F"))

        where = coordinates(self.blocks[block], self.launch.grid)
        return f"block {where}, thread {coordinates(thread, self.launch.block)}"

    def shared_offsets(self, threads: Array, addresses: Array, size: int) -> Array:
        """Checks addresses of shared memory, and gives their offsets in `spaces["shared"]`."""
        check_alignment(addresses, size)
        self.launch.layouts["shared"].check(addresses, size)
        offsets: Array = threads // self.block_size * self.shared_bytes + addresses
        return offsets

    def locate(
        self, space: str | None, addresses: Array, size: int, access: str
    ) -> list[tuple[Array | slice, Array, Array]]:
        """Checks a "read", "write" or "atomic" access. A `space` of None is the generic one.

        For each memory that is touched, it gives the positions of the active threads that touch it,
        the memory as rows of `size` bytes, and the row of each of those threads.
        """
        if space in (None, "global"):
            windows = addresses >> WINDOW_BITS
            if (windows != windows[0]).any():
                parts: list[tuple[Array | slice, Array, Array]] = []
                for window in np.unique(windows):
                    part = np.flatnonzero(windows == window)
                    with blaming(part):
                        found = self._rows(self.active[part], space, addresses[part], size, access)
                    parts.append((part, *found))
                return parts
        return [(slice(None), *self._rows(self.active, space, addresses, size, access))]

    def _rows(
        self, threads: Array, space: str | None, addresses: Array, size: int, access: str
    ) -> tuple[Array, Array]:
        if space is None:
            space = _SPACES.get(int(addresses[0]) >> WINDOW_BITS, "global")
            if space != "global":
                addresses = addresses & (1 << WINDOW_BITS) - 1
        if space == "global":
            data, offsets = self.launch.memory.locate(addresses, size)
            check_alignment(addresses, size)
        elif space == "shared":
            data, offsets = self.spaces[space], self.shared_offsets(threads, addresses, size)
            if access == "read":
                self.races.read(threads, offsets, size)
            else:
                self.races.write(threads, offsets, size, access == "atomic")
        else:
            check_alignment(addresses, size)
            self.launch.layouts[space].check(addresses, size)
            data, offsets = self.spaces[space], addresses
            if space == "local":
                offsets = threads * self.launch.layouts[space].size + addresses
            elif access != "read":
                raise Fault("a kernel's parameters are read-only")
        return data.view(f"V{size}"), offsets >> size.bit_length() - 1

    def load(self, space: str | None, addresses: Array, size: int) -> Array:
        """One element of `size` raw bytes for each thread."""
        parts = self.locate(space, addresses, size, "read")
        if len(parts) == 1:
            return parts[0][1].take(parts[0][2])
        values = np.empty(len(addresses), f"V{size}")
        for part, data, rows in parts:
            values[part] = data.take(rows)
        return values

    def store(self, space: str | None, addresses: Array, values: Array) -> None:
        addresses, values = self.each(addresses), self.each(values)
        for part, data, rows in self.locate(space, addresses, values.itemsize, "write"):
            data.put(rows, values[part].view(data.dtype))
