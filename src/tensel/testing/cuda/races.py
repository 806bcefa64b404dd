"""Finds races on shared memory, whatever order the threads happened to run in.

Every access is stamped with a logical time and an agent: a thread of the block, or an asynchronous
unit. An earlier access is ordered before a thread if it is older than the block's last barrier,
than their common warp's last barrier, or than the thread's vector clock for that agent. The vector
clocks are made only when a kernel synchronises part of a block.

Memory is tracked in cells as large as the smallest access so far. A cell keeps its last writer, and
its last reader in each warp. If several lanes of a warp read it, all 32 count as readers.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from tensel.testing.cuda.fault import Array, Fault, forbid

WARP, WARPGROUP = 32, 128
MAX_MBARRIERS = 128
IN_FLIGHT = np.iinfo(np.int32).max
_SEVERAL_LANES = -1


class RaceDetector:
    """Threads are numbered through all blocks, and offsets run through all blocks' memory."""

    def __init__(self, blocks: int, block_size: int, shared_bytes: int) -> None:
        self.block_size, self.warps = block_size, block_size // WARP
        warpgroups = block_size // WARPGROUP
        # After the threads, the agents are each mbarrier's copies, each warpgroup's wgmma, and
        # all atomic operations together.
        self.first_mbarrier = block_size
        self.first_warpgroup = block_size + MAX_MBARRIERS
        self.atomics = self.first_warpgroup + warpgroups
        self.now, self.cell_bytes = 1, 16
        self.block_time = np.ones(blocks, np.int32)
        self.warp_time = np.ones(blocks * self.warps, np.int32)
        self.proxy_fence_time = np.ones(blocks, np.int32)
        cells, columns = blocks * shared_bytes // self.cell_bytes, self.warps + warpgroups
        self.write_time, self.writer = np.zeros(cells, np.int32), np.zeros(cells, np.int16)
        self.read_time = np.zeros((cells, columns), np.int32)
        self.reader = np.zeros((cells, columns), np.int16)

    @cached_property
    def clocks(self) -> Array:
        return np.zeros((len(self.block_time) * self.block_size, self.atomics + 1), np.int32)

    def tick(self) -> int:
        self.now += 1
        return self.now

    def sync_blocks(self, blocks: Array) -> None:
        self.block_time[blocks] = self.tick()

    def sync_warps(self, warps: Array) -> None:
        self.warp_time[warps] = self.tick()
        if "clocks" in vars(self):
            by_warp = self.clocks.reshape(len(self.warp_time), WARP, -1)
            by_warp[warps] = by_warp[warps].max(axis=1, keepdims=True)

    def release(self, threads: Array) -> Array:
        """The vector clock of all that is ordered before any of these threads of one block."""
        clock: Array = self.clocks[threads].max(axis=0)
        warps = np.unique(threads // WARP)
        by_warp, rows = clock[: self.block_size].reshape(-1, WARP), warps % self.warps
        by_warp[rows] = np.maximum(by_warp[rows], self.warp_time[warps, None])
        clock[threads % self.block_size] = self.tick()
        return clock

    def acquire(self, threads: Array, clock: Array) -> None:
        self.clocks[threads] = np.maximum(self.clocks[threads], clock)

    def cells(self, offsets: Array, size: int) -> Array:
        """The cells of each access, one access to a row."""
        if size < self.cell_bytes:
            for table in ("write_time", "writer", "read_time", "reader"):
                setattr(self, table, getattr(self, table).repeat(self.cell_bytes // size, axis=0))
            self.cell_bytes = size
        first = offsets[:, None] >> self.cell_bytes.bit_length() - 1
        return first if size == self.cell_bytes else first + np.arange(size // self.cell_bytes)

    def read(self, threads: Array, offsets: Array, size: int) -> None:
        cells = self.cells(offsets, size)
        self._check_writes(threads, cells, "reads")
        agents = (threads % self.block_size).astype(np.int16)[:, None]
        slots = cells * self.reader.shape[1] + agents // WARP
        times, readers = self.read_time.reshape(-1), self.reader.reshape(-1)
        synced = np.maximum(self.block_time.repeat(self.warps), self.warp_time)[threads // WARP]
        several = (times[slots] >= synced[:, None]) & (readers[slots] != agents)
        times[slots], readers[slots] = self.now, agents
        several |= readers[slots] != agents
        readers[slots[several]] = _SEVERAL_LANES

    def write(self, threads: Array, offsets: Array, size: int, atomic: bool = False) -> None:
        cells = self.cells(offsets, size)
        self._check_writes(threads, cells, "writes", atomic)
        self._check_reads(threads, cells)
        agents = self.atomics if atomic else (threads % self.block_size)[:, None]
        self.write_time[cells], self.writer[cells] = self.now, agents
        cause = "a race on shared memory: another thread writes the same bytes at the same time"
        forbid(self.writer[cells] != agents, cause)

    def stamp_write(self, offsets: Array, size: int, time: int, agent: int | None = None) -> None:
        """Says that an asynchronous write is `IN_FLIGHT`, or when it was seen to be complete."""
        cells = self.cells(offsets, size)
        self.write_time[cells] = time
        if agent is not None:
            self.writer[cells] = agent

    def check_async_read(self, threads: Array, offsets: Array) -> None:
        """Checks reads of 16 bytes through the async proxy, which sees stores only past a fence."""
        cells = self.cells(offsets, 16)
        self._check_writes(threads, cells, "reads")
        fenced = self.proxy_fence_time[threads // self.block_size, None]
        unfenced = (self.write_time[cells] >= fenced) & (self.writer[cells] < self.block_size)
        forbid(unfenced, "shared memory was written with no fence.proxy.async before this read")

    def stamp_wgmma_read(self, leaders: Array, offsets: Array, time: int) -> None:
        """Like `stamp_write`, for a row of 16-byte reads for each warpgroup's first thread."""
        cells = self.cells(offsets.ravel(), 16).reshape(len(leaders), -1)
        groups = (leaders % self.block_size // WARPGROUP)[:, None]
        self.read_time[cells, self.warps + groups] = time
        self.reader[cells, self.warps + groups] = self.first_warpgroup + groups

    def _check_writes(self, threads: Array, cells: Array, verb: str, atomic: bool = False) -> None:
        times = self.write_time[cells]
        recent = times >= self.block_time[threads // self.block_size, None]
        if atomic:
            recent &= self.writer[cells] != self.atomics
        if recent.any():
            rows, agents = np.nonzero(recent)[0], self.writer[cells[recent]]
            self._check_order(threads, rows, agents, times[recent], f"{verb} bytes written")

    def _check_reads(self, threads: Array, cells: Array) -> None:
        times = self.read_time.take(cells, axis=0)
        recent = times >= self.block_time[threads // self.block_size, None, None]
        if not recent.any():
            return
        rows, pieces, warps = np.nonzero(recent)
        agents, times = self.reader[cells[rows, pieces], warps], times[recent]
        one = agents != _SEVERAL_LANES
        self._check_order(threads, rows[one], agents[one], times[one], "writes bytes read")
        rows, times = rows[~one].repeat(WARP), times[~one].repeat(WARP)
        lanes = (warps[~one, None] * WARP + np.arange(WARP)).ravel()
        self._check_order(threads, rows, lanes, times, "writes bytes read")

    def _check_order(
        self, threads: Array, rows: Array, agents: Array, times: Array, conflict: str
    ) -> None:
        """Faults unless each access by `agents` at `times` is ordered before `threads[rows]`."""
        threads = threads[rows]
        own = threads % self.block_size
        ordered = (agents == own) & (times != IN_FLIGHT)
        ordered |= (agents // WARP == own // WARP) & (times < self.warp_time[threads // WARP])
        if "clocks" in vars(self):
            ordered |= times < self.clocks[threads, agents]
        if ordered.all():
            return
        first = int(ordered.argmin())
        if times[first] == IN_FLIGHT:
            other = "an asynchronous operation that has not been waited for"
        elif agents[first] < self.block_size:
            other = f"thread {agents[first]}, with no barrier between them"
        else:
            other = "an asynchronous or atomic operation, with no barrier between them"
        raise Fault(f"a race on shared memory: it {conflict} by {other}", position=int(rows[first]))
