"""Reads a log once, so that carrying it out again takes few steps of Python."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from typing import NamedTuple

from tensel.runtime.cuda.recorder import PLACEHOLDER_BYTES, commands_in
from tensel.runtime.native.abi import ALLOCATE, COPY, FREE, LAUNCH, MAP_AXES, READ, WRITE, aligned

# The number of the placeholder that stands for a plan's arena. Host code never uses it.
ARENA = 0
# A transaction of the GPU's memory has up to this many bytes.
_ALIGNMENT = 128


class Kernel(NamedTuple):
    """The operands of a LAUNCH. Its addresses are placeholders."""

    number: int
    sizes: Sequence[int]
    site: int
    addresses: list[int]
    scalars: Sequence[int]
    # For each tensor map, the extent, the stride and the box's size of each axis.
    maps: list[list[Sequence[int]]]


class Transfer(NamedTuple):
    kind: int
    target: int
    source: int
    size: int


class Plan:
    """A log's work. Whatever it both allocates and frees lies in one arena."""

    def __init__(self, log: bytes) -> None:
        commands = list(commands_in(log))
        freed = {words[0] // PLACEHOLDER_BYTES for kind, words in commands if kind == FREE}
        # The size of each placeholder to allocate before the steps, and those to free after them.
        self.allocated: dict[int, int] = {ARENA: 0}
        self.freed = [ARENA]
        # Each step is a transfer, or kernels that follow each other.
        self.steps: list[Transfer | list[Kernel]] = []
        # The start and the end in the arena of each live placeholder there, and the same in order.
        self._spans: dict[int, tuple[int, int]] = {}
        self._live: list[tuple[int, int]] = []
        for kind, words in commands:
            number = words[0] // PLACEHOLDER_BYTES
            if kind == ALLOCATE and number in freed:
                self._place(number, words[1])
            elif kind == ALLOCATE:
                self.allocated[number] = words[1]
            elif kind == FREE and number in self._spans:
                self._live.remove(self._spans.pop(number))
            elif kind == FREE:
                self.freed.append(number)
            elif kind == LAUNCH:
                self._add_kernel(words)
            else:
                target = self._moved(words[0]) if kind in (COPY, WRITE) else words[0]
                source = self._moved(words[1]) if kind in (COPY, READ) else words[1]
                self.steps.append(Transfer(kind, target, source, words[2]))

    def _place(self, number: int, size: int) -> None:
        """Takes the first gap that is large enough."""
        start, size = 0, aligned(max(size, 1), _ALIGNMENT)
        for begin, end in self._live:
            if begin - start >= size:
                break
            start = end
        self._spans[number] = start, start + size
        bisect.insort(self._live, self._spans[number])
        self.allocated[ARENA] = max(self.allocated[ARENA], start + size)

    def _moved(self, placeholder: int) -> int:
        number, offset = divmod(placeholder, PLACEHOLDER_BYTES)
        return self._spans[number][0] + offset if number in self._spans else placeholder

    def _add_kernel(self, words: Sequence[int]) -> None:
        number, *sizes, site, address_count, map_count = words[:11]
        addresses = list(map(self._moved, words[11 : 11 + address_count]))
        first_map = len(words) - map_count * MAP_AXES * 3
        axes = [words[start : start + 3] for start in range(first_map, len(words), 3)]
        maps = [
            [axis for axis in axes[start : start + MAP_AXES] if axis[0]]
            for start in range(0, len(axes), MAP_AXES)
        ]
        if not self.steps or not isinstance(run := self.steps[-1], list):
            self.steps.append(run := [])
        run.append(
            Kernel(number, sizes, site, addresses, words[11 + address_count : first_map], maps)
        )
