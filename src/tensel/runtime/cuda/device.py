"""The GPU as the runtime uses it: its context, one stream, copies, and a pool of its memory."""

from __future__ import annotations

import bisect
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from tensel.error import AllocationError, TenselError, UnsupportedError
from tensel.runtime.native.abi import aligned
from tensel.runtime.platform import cuda, fork

# Memory that this many calls have not needed goes back to the driver.
_IDLE_CALLS = 64
# The driver aligns its allocations so, and smaller steps would only make reuse rarer.
_GRANULE = 256
# From this size on, chunks grow by up to an eighth, so that slowly growing inputs seldom allocate.
_LARGE = 1 << 20

# The drivers that the parent of this process had initialised. CUDA does not survive a fork.
_INHERITED: list[cuda.Driver] = []
fork.call_in_child(lambda: _INHERITED.extend(cuda.DRIVERS))


class Chunk(NamedTuple):
    size: int
    address: int


class Gpu:
    """The first GPU of a driver. All work goes to one stream, and threads take turns at it."""

    def __init__(self, driver: cuda.Driver) -> None:
        self.driver = driver
        self._check_process()
        self._context = driver.get("cuDevicePrimaryCtxRetain", driver.get("cuDeviceGet", 0))
        self._lock, self._is_taken = threading.RLock(), False
        self._calls = 0
        # The size and address of each free chunk, in order, and the call that last used it.
        self._free: list[tuple[int, int, int]] = []
        # Finalizers leave their work here, since they may run in any thread and at any time.
        self._chores: deque[tuple[Any, ...]] = deque()
        with self.turn():
            self.stream = driver.get("cuStreamCreate", cuda.STREAM_NON_BLOCKING)
            self._event = driver.get("cuEventCreate", cuda.EVENT_WITHOUT_TIMING)

    def _check_process(self) -> None:
        if self.driver in _INHERITED:
            raise UnsupportedError(
                "this process was forked from one that had used the GPU, so it cannot use it: "
                "start processes with the method 'spawn'"
            )

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Gives this thread the GPU. Every other method needs that, but for `later` and `soon`."""
        self._check_process()
        with self._lock:
            was_taken = self._is_taken
            self.driver.call("cuCtxPushCurrent_v2", self._context)
            try:
                self._is_taken = True
                if not was_taken:
                    while self._chores:
                        function, *args = self._chores.popleft()
                        function(*args)
                yield
            finally:
                self._is_taken = was_taken
                self.driver.call("cuCtxPopCurrent_v2", None)

    @contextmanager
    def helping(self) -> Iterator[None]:
        """Lets another thread call the driver for the thread whose turn it is."""
        self.driver.call("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            self.driver.call("cuCtxPopCurrent_v2", None)

    def later(self, function: Callable[..., None], *args: Any) -> None:
        """Has the next turn begin with `function(*args)`."""
        self._chores.append((function, *args))

    def soon(self, function: Callable[..., None], *args: Any) -> None:
        """Like `later`, but takes that turn now if the GPU is idle."""
        self.later(function, *args)
        if self.driver not in _INHERITED and self._lock.acquire(blocking=False):
            try:
                with suppress(TenselError), self.turn():  # A finalizer has no caller to tell.
                    pass
            finally:
                self._lock.release()

    def begin_call(self) -> None:
        self._calls += 1
        if self._calls % _IDLE_CALLS == 0:
            self._discard([each for each in self._free if each[2] < self._calls - _IDLE_CALLS])

    def allocate(self, size: int) -> int:
        """The address of memory from the driver itself, which `free` gives back."""
        if (address := self._try_to_allocate(size)) is None:
            self.trim()
            if (address := self._try_to_allocate(size)) is None:
                raise AllocationError(f"cannot allocate {size} bytes on the GPU")
        return address

    def _try_to_allocate(self, size: int) -> int | None:
        if size < 2**63:  # ctypes would wrap a larger one.
            with suppress(AllocationError):
                return self.driver.get("cuMemAlloc_v2", aligned(size or 1, _GRANULE))
        return None

    def free(self, address: int) -> None:
        self.synchronize()  # Launches may still be due on it.
        self.driver.call("cuMemFree_v2", address)

    def acquire(self, size: int) -> Chunk:
        """Memory for work on the stream, which runs after all that used this memory before."""
        free, wanted = self._free, aligned(size or 1, _GRANULE)
        place = bisect.bisect_left(free, (wanted,))
        if place < len(free) and free[place][0] <= 2 * wanted:
            return Chunk(*free.pop(place)[:2])
        # The new chunk can stand in for these, so growing sizes leave no trail of chunks.
        outgrown = free[bisect.bisect_left(free, (wanted // 2,)) : place]
        self._discard([each for each in outgrown if each[2] < self._calls])
        if wanted >= _LARGE:
            wanted = aligned(wanted, 1 << wanted.bit_length() - 4)
        if (address := self._try_to_allocate(wanted)) is not None:
            return Chunk(wanted, address)
        return Chunk(aligned(size or 1, _GRANULE), self.allocate(size))

    def release(self, chunk: Chunk) -> None:
        bisect.insort(self._free, (*chunk, self._calls))

    def trim(self) -> None:
        """Gives all free chunks back to the driver."""
        self._discard(self._free.copy())

    def _discard(self, entries: list[tuple[int, int, int]]) -> None:
        for entry in entries:
            self._free.remove(entry)
            self.free(entry[1])

    def write_array(self, address: int, array: np.ndarray) -> None:
        """Starts a copy of a dense array, which must live unchanged until `synchronize`."""
        self.write(address, array.ctypes.data, array.nbytes)

    def write(self, address: int, source: int, size: int) -> None:
        if size:
            self.driver.call("cuMemcpyHtoDAsync_v2", address, source, size, self.stream)

    def read(self, target: int, address: int, size: int) -> None:
        """Waits for the stream, and copies from the device to a host address."""
        try:
            if size:
                self.driver.call("cuMemcpyDtoHAsync_v2", target, address, size, self.stream)
        finally:
            self.synchronize()

    def read_array(self, address: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        array = np.empty(shape, dtype)
        self.read(array.ctypes.data, address, array.nbytes)
        return array

    def copy(self, target: int, source: int, size: int, stream: int = 0) -> None:
        if size:
            self.driver.call("cuMemcpyDtoDAsync_v2", target, source, size, stream or self.stream)

    def synchronize(self) -> None:
        self.driver.call("cuStreamSynchronize", self.stream)

    def wait_for(self, stream: int) -> None:
        """Makes later work wait for all that has been given to another stream so far."""
        self.driver.call("cuEventRecord", self._event, stream)
        self.driver.call("cuStreamWaitEvent", self.stream, self._event, 0)

    def wait_for_past_users(self, streams: Iterable[int]) -> None:
        """Like `wait_for`, for streams that were named some time ago.

        Only the legacy stream's handle is sure to be valid still. For others, the whole GPU waits.
        """
        if (named := set(streams)) == {cuda.LEGACY_STREAM}:
            self.wait_for(cuda.LEGACY_STREAM)
        elif named:
            self.driver.call("cuCtxSynchronize")


_GPUS: dict[cuda.Driver, Gpu] = {}
_creating = threading.Lock()
fork.wait_for(_creating)


def current_gpu() -> Gpu:
    if (driver := cuda.driver()) not in _GPUS:
        with _creating:
            if driver not in _GPUS:
                _GPUS[driver] = Gpu(driver)
    return _GPUS[driver]
