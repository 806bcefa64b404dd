"""Device addresses, and the checks of bounds and alignment.

The high bits of a generic address number a window. The first windows show shared, local and
parameter memory. Every global allocation gets a window of its own that is never reused, so neither
a stray index nor a freed pointer can reach another allocation.
"""

from __future__ import annotations

import bisect
import itertools

import numpy as np

from tensel.testing.cuda.fault import Array, Fault, Status, forbid, require

POISON = 0xFF
WINDOW_BITS = 38
WINDOWS = {"shared": 1, "local": 2, "param": 3}
# Allocations start in mid-window, with no more than the 256-byte alignment that CUDA promises.
_START = (1 << WINDOW_BITS - 1) + 256
# One count for all simulated GPUs, so that each refuses the addresses of another. Windows from
# 2 ** 10 on lie above the 48 bits of a host address.
_next_window = itertools.count(1 << 10)


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def poisoned(size: int) -> Array:
    """Fresh bytes, padded so that they can be viewed as elements of any access's size."""
    return np.full(round_up(size, 32), POISON, np.uint8)


def check_alignment(addresses: Array, alignment: int) -> None:
    if int(np.bitwise_or.reduce(addresses)) & alignment - 1:
        cause = f"the address {{:#x}} is misaligned: it must be a multiple of {alignment}"
        forbid(addresses & alignment - 1 != 0, cause, addresses)


class GlobalMemory:
    def __init__(self, capacity: int) -> None:
        self.capacity, self.allocated_bytes = capacity, 0
        self._windows: dict[int, tuple[Array, int]] = {}

    def allocate(self, size: int) -> int:
        left = self.capacity - self.allocated_bytes
        require(size <= left, f"out of memory: {size} bytes, {left} left", Status.OUT_OF_MEMORY)
        window = next(_next_window)
        self._windows[window] = poisoned(size), size
        self.allocated_bytes += size
        return (window << WINDOW_BITS) + _START

    def free(self, address: int) -> None:
        window, offset = divmod(address, 1 << WINDOW_BITS)
        require(window in self._windows and offset == _START, f"{address:#x} is not allocated")
        self.allocated_bytes -= self._windows.pop(window)[1]

    def bytes_at(self, address: int, size: int) -> Array:
        data, offsets = self.locate(np.array([address], np.uint64).view(np.int64), size)
        return data[offsets[0] : offsets[0] + size]

    def locate(self, addresses: Array, size: int | Array) -> tuple[Array, Array]:
        """The allocation that the first address is in, and the offsets of all of them in it."""
        window = int(addresses[0]) >> WINDOW_BITS
        if window not in self._windows:
            raise Fault(f"the address {int(addresses[0]):#x} is in no allocation of global memory")
        data, length = self._windows[window]
        offsets = addresses - ((window << WINDOW_BITS) + _START)
        cause = f"an access at offset {{}} is out of bounds of an allocation of {length} bytes"
        forbid((offsets < 0) | (offsets > length - size), cause, offsets)
        return data, offsets


class Layout:
    """Where the variables of a shared, local or parameter space lie.

    A `gap` before each variable makes an access just past its neighbour a fault.
    """

    def __init__(self, space: str, gap: int) -> None:
        self.space, self.gap = space, gap
        self.starts, self.ends = [0], [0]

    @property
    def size(self) -> int:
        return round_up(self.ends[-1], 32)

    @property
    def used_bytes(self) -> int:
        return sum(self.ends) - sum(self.starts)

    def add(self, size: int, alignment: int) -> int:
        self.starts.append(start := round_up(self.ends[-1] + self.gap, alignment))
        self.ends.append(start + size)
        return start

    def check(self, addresses: Array, size: int) -> None:
        low, high = int(addresses.min()), int(addresses.max())
        if low < 0 or high + size > self.ends[bisect.bisect(self.starts, low) - 1]:
            ends = np.take(self.ends, np.searchsorted(self.starts, addresses, "right") - 1)
            cause = f"the address {{:#x}} is out of bounds of every {self.space} variable"
            forbid((addresses < 0) | (addresses > ends - size), cause, addresses)
