"""Barriers, fences, and the exchanges between the lanes of a warp."""

from __future__ import annotations

import numpy as np

from tensel.testing.cuda.fault import Array, forbid
from tensel.testing.cuda.instructions.operands import Operands, Reader
from tensel.testing.cuda.instructions.table import Step, instruction
from tensel.testing.cuda.races import WARP
from tensel.testing.cuda.threads import Threads

_NO_BARRIER, _RELEASED = -1, -2


def whole(size: int) -> Reader:
    """The gate that waits until all of a warp or warpgroup is at this instruction."""

    def gate(t: Threads) -> Array:
        if len(t.active) == t.count and t.block_size % size == 0:
            return np.ones(1, bool)
        block, thread = np.divmod(t.active, t.block_size)
        group = block * t.block_size + thread // size
        return np.asarray(np.bincount(group)[group] == size)

    return gate


def _lane_masks(flags: Array) -> Array:
    """For each warp, a mask with a bit for the flag of each lane."""
    return np.packbits(flags, bitorder="little").view(np.uint32)


def _active_masks(t: Threads, flags: Array | bool = True) -> Array:
    """For each active thread, the mask of its warp's active lanes whose flag is set."""
    every = np.zeros(t.count, bool)
    every[t.active] = flags
    return _lane_masks(every).take(t.active // WARP)


def _members(read_mask: Reader) -> Reader:
    """The gate that waits for the lanes of a member mask, except those that have exited."""

    def gate(t: Threads) -> Array:
        mask = read_mask(t)
        forbid(mask >> t.active % WARP & 1 == 0, "the thread is not in its own member mask")
        alive = _lane_masks(t.alive).take(t.active // WARP)
        return np.asarray(mask & alive & ~_active_masks(t) == 0)

    return gate


class _Barriers:
    """The barrier that each thread waits at. Threads may reach one from different instructions."""

    def __init__(self, t: Threads) -> None:
        self.waiting_at = np.full(t.count, _NO_BARRIER, np.int8)

    def arrive(self, t: Threads, numbers: Array, expected: int | None) -> Array:
        forbid(numbers > 15, "there is no barrier {}", numbers)
        state = self.waiting_at[t.active]
        self.waiting_at[t.active] = np.where(state == _RELEASED, state, numbers.astype(np.int8))
        by_block, alive = (each.reshape(-1, t.block_size) for each in (self.waiting_at, t.alive))
        for number in np.unique(numbers).tolist():
            here = by_block == number
            complete = everyone = (here == alive).all(axis=1) & here.any(axis=1)
            if expected is not None:
                # A warp counts as 32 threads once all its lanes that are alive have arrived.
                lanes, live = (each.reshape(len(here), -1, WARP) for each in (here, alive))
                warps = (lanes == live).all(axis=2) & lanes.any(axis=2)
                complete = warps.sum(axis=1) * WARP >= expected
                warps &= warps.cumsum(axis=1) * WARP <= expected
                here = here & warps.repeat(WARP, axis=1)
                everyone = complete & (expected == t.block_size)
            t.races.sync_blocks(everyone)
            for block in np.flatnonzero(complete & ~everyone):
                group = block * t.block_size + np.flatnonzero(here[block])
                t.races.acquire(group, t.races.release(group))
            by_block[here & complete[:, None]] = _RELEASED
        return np.asarray(self.waiting_at[t.active] == _RELEASED)


@instruction("(?:bar|barrier)(?:.cta)?.sync(?:.aligned)?")
def _barrier(o: Operands) -> Step:
    number, count = o.reader(o[0], "u32"), o.reader(o[1], "u32") if len(o) > 1 else None

    def gate(t: Threads) -> Array:
        if count:
            forbid(count(t) % WARP != 0, "a barrier's thread count must be a multiple of 32")
        return t.unit(_Barriers).arrive(t, number(t), int(count(t)[0]) if count else None)

    def run(t: Threads) -> None:
        t.unit(_Barriers).waiting_at[t.active] = _NO_BARRIER

    return Step(run, gate)


@instruction("bar.warp.sync")
def _warp_barrier(o: Operands) -> Step:
    read_mask = o.reader(o[0], "b32")

    def run(t: Threads) -> None:
        masks, warps = t.each(read_mask(t)), t.active // WARP
        full = masks == 0xFFFFFFFF
        t.races.sync_warps(np.unique(warps[full]))
        groups = warps << 32 | masks
        for each in np.unique(groups[~full]):
            group = t.active[groups == each]
            t.races.acquire(group, t.races.release(group))

    return Step(run, _members(read_mask))


@instruction("fence.proxy.async(?:.global|.shared::cta|.shared::cluster)?")
def _proxy_fence(o: Operands) -> Step:
    o.require_target("sm_90", "sm_90a")

    def run(t: Threads) -> None:
        t.races.proxy_fence_time[t.active // t.block_size] = t.races.tick()

    return Step(run)


@instruction("fence(?:.sc|.acq_rel)?.(?:cta|cluster|gpu|sys)|membar.(?:cta|gl|sys)")
@instruction("fence.mbarrier_init.release.cluster|nanosleep.u32")
@instruction("prefetch(?:.global|.const|.param)?.(?:L1|L2|tensormap)")
@instruction("setmaxnreg.(?:inc|dec).sync.aligned.u32")
def _no_effect(o: Operands) -> Step:
    """Memory is sequentially consistent here, and there are no caches or register limits."""
    return Step(lambda t: None)


@instruction("shfl.sync.(up|down|bfly|idx).b32")
def _shuffle(o: Operands, mode: str) -> Step:
    names = [each.strip() for each in (*o[0].split("|"), "_")]
    write, write_in_range = o.writer(names[0], "b32"), o.writer(names[1], "pred")
    value, operand, control, mask = (o.reader(o[i], "b32") for i in range(1, 5))

    def run(t: Threads) -> None:
        lane, b, c = t.active % WARP, operand(t).astype(int) & 31, control(t).astype(int)
        segment = c >> 8 & 31
        first = lane & segment
        bound = first | c & 31 & ~segment
        if mode == "idx":
            source = first | b & ~segment
        else:
            source = lane - b if mode == "up" else lane + b if mode == "down" else lane ^ b
        in_range = source >= bound if mode == "up" else source <= bound
        source = np.where(in_range, source, lane)
        # The value of a lane that takes no part is undefined, so it is poison.
        values = np.full(t.count, 0xFFFFFFFF, np.uint32)
        values[t.active] = value(t)
        is_member = mask(t) >> source & 1
        write(t, np.where(is_member, values[t.active - lane + source], 0xFFFFFFFF))
        write_in_range(t, in_range)

    return Step(run, _members(mask))


@instruction("vote.sync.(all|any|uni).(pred)")
@instruction("vote.sync.(ballot).(b32)")
def _vote(o: Operands, mode: str, type_: str) -> Step:
    write, predicate, mask = o.writer(o[0], type_), o.reader(o[1], "pred"), o.reader(o[2], "b32")

    def run(t: Threads) -> None:
        ayes, voters = _active_masks(t, predicate(t)) & mask(t), _active_masks(t) & mask(t)
        every, some = ayes == voters, ayes != 0
        write(t, {"ballot": ayes, "all": every, "any": some, "uni": every | ~some}[mode])

    return Step(run, _members(mask))
