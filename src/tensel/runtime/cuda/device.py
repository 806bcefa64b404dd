"""The GPU as the runtime uses it: its context, one stream, copies, and a pool of its memory."""

from __future__ import annotations

import bisect
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tensel.error import AllocationError
from tensel.runtime.native.abi import aligned
from tensel.runtime.platform import cuda

# Memory that this many calls have not needed goes back to the driver.
_IDLE_CALLS = 16
# The driver aligns its allocations so, and smaller steps would only make reuse rarer.
_GRANULE = 256


class Chunk(NamedTuple):
    size: int
    address: int


class Gpu:
    """The first GPU of a driver. All work goes to one stream, and threads take turns at it."""

    def __init__(self, driver: cuda.Driver) -> None:
        self.driver = driver
        self._context = driver.get("cuDevicePrimaryCtxRetain", driver.get("cuDeviceGet", 0))
        self._lock = threading.RLock()
        self._calls = 0
        # The free chunks in order of size, and the call in which each was last in use.
        self._free: list[Chunk] = []
        self._last_used: dict[Chunk, int] = {}
        # Finalizers leave their work here, since they may run in any thread and at any time.
        self._chores: deque[tuple[Any, ...]] = deque()
        with self.turn():
            self.stream = driver.get("cuStreamCreate", cuda.STREAM_NON_BLOCKING)
            self._event = driver.get("cuEventCreate", cuda.EVENT_WITHOUT_TIMING)

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Gives this thread the GPU. Every other method needs that, except for `later`."""
        with self._lock:
            self.driver.call("cuCtxPushCurrent_v2", self._context)
            try:
                yield
            finally:
                self.driver.get("cuCtxPopCurrent_v2")

    def later(self, function: Any, *args: Any) -> None:
        """Has the next call begin with `function(*args)`."""
        self._chores.append((function, *args))

    def begin_call(self) -> None:
        self._calls += 1
        while self._chores:
            function, *args = self._chores.popleft()
            function(*args)
        if self._calls % _IDLE_CALLS == 0:
            self._trim(self._calls - _IDLE_CALLS)

    def acquire(self, size: int) -> Chunk:
        """Memory for work on the stream, which runs after all that used this memory before."""
        size = aligned(max(size, 1), _GRANULE)
        place = bisect.bisect_left(self._free, (size, 0))
        if place < len(self._free) and self._free[place].size <= 2 * size:
            del self._last_used[self._free[place]]
            return self._free.pop(place)
        with suppress(AllocationError):
            return Chunk(size, self.driver.get("cuMemAlloc_v2", size))
        self.synchronize()  # Launches may still be due on the free chunks.
        self._trim(self._calls + 1)
        try:
            return Chunk(size, self.driver.get("cuMemAlloc_v2", size))
        except AllocationError:
            raise AllocationError(f"cannot allocate {size} bytes on the GPU") from None

    def release(self, chunk: Chunk) -> None:
        bisect.insort(self._free, chunk)
        self._last_used[chunk] = self._calls

    def _trim(self, call: int) -> None:
        """Frees the chunks that have been idle since before that call."""
        for chunk in [each for each in self._free if self._last_used[each] < call]:
            self._free.remove(chunk)
            del self._last_used[chunk]
            self.driver.call("cuMemFree_v2", chunk.address)

    def upload(self, array: np.ndarray) -> Chunk:
        """Copies a dense array to new memory. The array may change once the stream has finished."""
        chunk = self.acquire(array.nbytes)
        self.write(chunk.address, array.ctypes.data, array.nbytes)
        return chunk

    def write(self, address: int, source: int, size: int) -> None:
        if size:
            self.driver.call("cuMemcpyHtoDAsync_v2", address, source, size, self.stream)

    def read(self, target: int, address: int, size: int) -> None:
        """Waits for the stream, and copies from the device to a host address."""
        if size:
            self.driver.call("cuMemcpyDtoHAsync_v2", target, address, size, self.stream)
        self.synchronize()

    def copy(self, target: int, source: int, size: int) -> None:
        if size:
            self.driver.call("cuMemcpyDtoDAsync_v2", target, source, size, self.stream)

    def synchronize(self) -> None:
        self.driver.call("cuStreamSynchronize", self.stream)

    def wait_for(self, stream: int) -> None:
        """Makes later work wait for all that has been given to another stream so far."""
        self.driver.call("cuEventRecord", self._event, stream)
        self.driver.call("cuStreamWaitEvent", self.stream, self._event, 0)


_gpu_of = cache(Gpu)


def current_gpu() -> Gpu:
    return _gpu_of(cuda.driver())
