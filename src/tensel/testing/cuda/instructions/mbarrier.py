"""Barriers in shared memory, whose phases count arrivals and the bytes of bulk copies."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from tensel.testing.cuda.fault import Array, Fault, forbid, require
from tensel.testing.cuda.instructions.operands import Operands
from tensel.testing.cuda.instructions.table import Step, instruction
from tensel.testing.cuda.races import MAX_MBARRIERS
from tensel.testing.cuda.threads import Threads, blaming

_SHARED = ".shared(?:::cta)?"
_ORDER = "(?:.release|.acquire)?(?:.cta)?"


@dataclass
class MBarrier:
    agent: int
    expected: int
    pending: int
    # Vector clocks of the arrivals so far, and of those in completed phases.
    arrived: Array
    completed: Array
    pending_bytes: int = 0
    phase: int = 0
    # Offsets written by the copies of this phase, and of completed phases that no one waited for.
    copies: list[Array] = field(default_factory=list)
    unseen_copies: list[Array] = field(default_factory=list)

    def advance(self) -> None:
        if self.pending == 0 and self.pending_bytes == 0:
            self.phase, self.pending = self.phase + 1, self.expected
            self.completed = np.maximum(self.completed, self.arrived)
            self.unseen_copies += self.copies
            self.copies = []


class MBarriers:
    def __init__(self, t: Threads) -> None:
        self.by_offset: dict[int, MBarrier] = {}
        self.agents: dict[int, int] = {}

    def named(self, t: Threads, addresses: Array) -> Iterator[tuple[MBarrier, Array]]:
        """Each mbarrier that active threads name, with the positions of those threads."""
        offsets = t.shared_offsets(t.active, addresses, 8)
        order = np.argsort(offsets, kind="stable")
        for positions in np.split(order, np.flatnonzero(np.diff(offsets[order])) + 1):
            if (barrier := self.by_offset.get(int(offsets[positions[0]]))) is None:
                raise Fault("the mbarrier is not initialised", position=int(positions[0]))
            yield barrier, positions

    def used(self, t: Threads, addresses: Array) -> Iterator[tuple[MBarrier, Array]]:
        """Like `named`, and checks that a barrier has followed the initialisation."""
        t.races.read(t.active, t.shared_offsets(t.active, addresses, 8), 8)
        return self.named(t, addresses)


@instruction(f"mbarrier.init{_SHARED}.b64")
def _initialize(o: Operands) -> Step:
    address, read_count = o.address(o[0]), o.reader(o[1], "u32")

    def run(t: Threads) -> None:
        unit, counts = t.unit(MBarriers), t.each(read_count(t))
        forbid((counts == 0) | (counts >= 2**20), "an mbarrier cannot expect {} arrivals", counts)
        offsets = t.shared_offsets(t.active, address(t), 8)
        t.races.write(t.active, offsets, 8)
        for offset, count in zip(offsets.tolist(), counts.tolist(), strict=True):
            number = unit.agents.setdefault(offset % t.shared_bytes, len(unit.agents))
            require(number < MAX_MBARRIERS, f"at most {MAX_MBARRIERS} mbarriers are simulated")
            clock, agent = np.zeros_like(t.races.clocks[0]), t.races.first_mbarrier + number
            unit.by_offset[offset] = MBarrier(agent, count, count, clock, clock.copy())

    return Step(run)


@instruction(f"mbarrier.arrive(.expect_tx)?{_ORDER}{_SHARED}.b64")
def _arrive(o: Operands, expects_bytes: str | None) -> Step:
    if expects_bytes:
        o.require_target("sm_90", "sm_90a")
    write, address = o.writer(o[0], "b64"), o.address(o[1])
    read_amount = o.reader(o[2] if len(o) > 2 else "1", "u32")

    def run(t: Threads) -> None:
        amounts, phases = t.each(read_amount(t)), np.empty(len(t.active), np.uint64)
        for barrier, positions in t.unit(MBarriers).used(t, address(t)):
            amount, phases[positions] = int(amounts[positions].sum()), barrier.phase
            barrier.pending_bytes += amount if expects_bytes else 0
            barrier.pending -= len(positions) if expects_bytes else amount
            with blaming(positions):
                require(barrier.pending >= 0, "more arrivals than the mbarrier's phase expects")
            barrier.arrived = np.maximum(barrier.arrived, t.races.release(t.active[positions]))
            barrier.advance()
        write(t, phases)

    return Step(run)


@instruction(f"mbarrier.try_wait(.parity)?{_ORDER}{_SHARED}.b64")
def _wait(o: Operands, by_parity: str | None) -> Step:
    """Suspends the thread, as the hardware may, but with no time limit: it never gives false."""
    o.require_target("sm_90", "sm_90a")
    write, address = o.writer(o[0], "pred"), o.address(o[1])
    read_phase = o.reader(o[2], "u32" if by_parity else "u64")

    def gate(t: Threads) -> Array:
        phases, over = t.each(read_phase(t)), np.empty(len(t.active), bool)
        for barrier, positions in t.unit(MBarriers).named(t, address(t)):
            over[positions] = phases[positions] & 1 != barrier.phase & 1
        return over

    def run(t: Threads) -> None:
        for barrier, positions in t.unit(MBarriers).used(t, address(t)):
            while barrier.unseen_copies:
                t.races.stamp_write(barrier.unseen_copies.pop(), 16, t.races.now, barrier.agent)
                barrier.completed[barrier.agent] = t.races.tick()
            t.races.acquire(t.active[positions], barrier.completed)
        write(t, np.ones(1, bool))

    return Step(run, gate)
