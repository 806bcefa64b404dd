"""Runs a kernel: chooses which threads take the next step.

Threads at the same step run it together, across blocks. After a branch the group at the earliest
step runs first, so that it catches up with the others and they merge. Threads wait at a step that
has a gate, such as a barrier, until nothing else can run; then those that the gate lets through
go on.
"""

from __future__ import annotations

import math

import numpy as np

from tensel.testing.cuda.fault import Array, Fault, Status
from tensel.testing.cuda.instructions import EXIT
from tensel.testing.cuda.linker import Kernel
from tensel.testing.cuda.races import WARP
from tensel.testing.cuda.threads import Launch, Threads

# Blocks run in chunks, wide enough to hide the cost of calling NumPy, but of bounded memory.
_CHUNK_THREADS, _CHUNK_BYTES = 1 << 14, 1 << 28
# After so many jumps back, other threads get a turn, in case the loop is waiting for them.
_TURN = 1024
# A loop that goes on for this long is taken to be waiting for something that never happens.
MAX_JUMPS_BACK = 1 << 22


def run(kernel: Kernel, launch: Launch, cohorts: int) -> None:
    """Runs the blocks in a random order.

    The warps are dealt at random into `cohorts`. Each runs as far as it can before the next starts.
    """
    size, layouts = launch.padded_block_size, launch.layouts
    race_tables = layouts["shared"].size * 3 * (size // WARP + 2)
    block_bytes = size * (kernel.register_bytes + layouts["local"].size) + race_tables
    width = max(1, min(_CHUNK_THREADS // size, _CHUNK_BYTES // block_bytes))
    blocks = launch.random.permutation(math.prod(launch.grid))
    with np.errstate(all="ignore"):
        for first in range(0, len(blocks), width):
            _Scheduler(kernel, Threads(launch, blocks[first : first + width]), cohorts).run()


def _merge(first: Array | None, second: Array) -> Array:
    return second if first is None else np.sort(np.concatenate([first, second]), kind="stable")


class _Scheduler:
    def __init__(self, kernel: Kernel, threads: Threads, cohorts: int) -> None:
        self.kernel, self.threads, self.cohorts = kernel, threads, cohorts
        self.cohort = threads.launch.random.integers(cohorts, size=threads.count // WARP)
        # Groups of threads by their cohort and step, and by the step whose gate they wait at.
        self.ready: dict[tuple[int, int], Array] = {}
        self.waiting: dict[int, Array] = {}
        self.at, self.jumps_back, self.next_turn = kernel.entry, 0, _TURN

    def run(self) -> None:
        self._schedule(self.at, np.flatnonzero(self.threads.alive))
        try:
            while self.ready or self.waiting:
                if self.jumps_back >= self.next_turn:
                    self._give_others_a_turn()
                elif self.ready:
                    self._run_group(min(self.ready))
                elif not self._open_gates():
                    raise Fault("deadlock: it waits for something that no thread is left to do")
        except Fault as fault:
            where = (
                f"`{self.kernel.steps[self.at].text}` in {self.threads.describe(fault.position)}"
            )
            message = f"kernel {self.kernel.function.name} faults at {where}: {fault}"
            raise Fault(message, Status.LAUNCH_FAILED) from None

    def _schedule(self, at: int, group: Array) -> None:
        if at == EXIT or self.kernel.steps[at].exits:
            self.threads.exit(group)
            return
        for cohort in range(self.cohorts):
            part = group if self.cohorts == 1 else group[self.cohort[group // WARP] == cohort]
            if len(part):
                part = group if len(part) == len(group) else part
                self.ready[cohort, at] = _merge(self.ready.get((cohort, at)), part)

    def _run_group(self, key: tuple[int, int]) -> None:
        """Runs a group until it jumps, waits, or reaches another group."""
        threads, steps, ready = self.threads, self.kernel.steps, self.ready
        (cohort, self.at), group = key, ready.pop(key)
        threads.activate(group)
        while True:
            step = steps[self.at]
            if step.guard is not None:
                enabled = step.guard(threads)
                if not enabled.any():
                    return self._schedule(self.at + 1, group)
                if not enabled.all():
                    self._schedule(self.at + 1, group[~enabled])
                    threads.activate(group := group[enabled])
            if step.gate is not None and (ready or self.waiting or not step.gate(threads).all()):
                self.waiting[self.at] = _merge(self.waiting.get(self.at), group)
                return None
            if threads.watch_registers is not None:
                threads.watch_registers(threads, step.text, step.registers)
            if (targets := step.run(threads)) is not None:
                return self._jump(targets, group)
            self.at += 1
            if ready and (cohort, self.at) in ready:
                return self._schedule(self.at, group)

    def _jump(self, targets: Array, group: Array) -> None:
        distinct = targets.tolist() if len(targets) == 1 else np.unique(targets).tolist()
        self.jumps_back += EXIT < distinct[0] <= self.at
        for target in distinct:
            self._schedule(target, group if len(distinct) == 1 else group[targets == target])

    def _open_gates(self) -> bool:
        """Runs each gated step for the threads that may pass, and says whether there were any."""
        opened = False
        for at, group in sorted(self.waiting.items()):
            self.at, step = at, self.kernel.steps[at]
            assert step.gate is not None
            self.threads.activate(group)
            passing = self.threads.each(step.gate(self.threads))
            if passing.all():
                del self.waiting[self.at]
            elif passing.any():
                self.waiting[self.at] = group[~passing]
                self.threads.activate(group := group[passing])
            else:
                continue
            step.run(self.threads)
            self._schedule(self.at + 1, group)
            opened = True
        return opened

    def _give_others_a_turn(self) -> None:
        if self.jumps_back >= MAX_JUMPS_BACK:
            raise Fault(f"deadlock: loops have gone round {self.jumps_back} times with no end")
        self.next_turn = self.jumps_back + _TURN
        self._open_gates()
        for key in sorted(self.ready, reverse=True):
            self._run_group(key)
