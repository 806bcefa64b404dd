"""Asynchronous copies from global to shared memory.

The bytes move at once, but are marked as in flight: any access to them before the wait is a fault.
"""

from __future__ import annotations

import numpy as np

from tensel.testing.cuda import tensor_map
from tensel.testing.cuda.fault import Array, Fault, forbid, require
from tensel.testing.cuda.instructions.mbarrier import MBarriers
from tensel.testing.cuda.instructions.operands import Operands
from tensel.testing.cuda.instructions.table import Step, instruction
from tensel.testing.cuda.memory import WINDOW_BITS, WINDOWS, check_alignment
from tensel.testing.cuda.parser import split
from tensel.testing.cuda.races import IN_FLIGHT
from tensel.testing.cuda.threads import Threads, blaming


class _Copies:
    def __init__(self, t: Threads) -> None:
        self.commits = np.zeros(t.count, np.int64)
        # The threads, their group numbers, the offsets in shared memory, and the size.
        self.in_flight: list[tuple[Array, Array, Array, int]] = []


def _fetch(t: Threads, addresses: Array, lengths: Array, size: int) -> Array:
    """Elements of `size` bytes from global memory, of which those past `lengths` are zeros."""
    values = np.zeros(len(addresses), f"V{size}")
    windows, wanted = addresses >> WINDOW_BITS, lengths > 0
    while wanted.any():
        part = np.flatnonzero(wanted & (windows == windows[wanted.argmax()]))
        with blaming(part):
            data, offsets = t.launch.memory.locate(addresses[part], lengths[part])
            check_alignment(addresses[part], size)
        values[part], wanted[part] = data.view(values.dtype).take(offsets // size), False
    if (lengths % size).any():
        values.view(np.uint8).reshape(-1, size)[np.arange(size) >= lengths[:, None]] = 0
    return values


@instruction(r"cp.async.(ca|cg).shared(?:::cta)?.global(?:.L2::\d+B)?")
def _copy(o: Operands, cache: str) -> Step:
    require(o[2] in (("16",) if cache == "cg" else ("4", "8", "16")), f"cannot copy {o[2]} bytes")
    target, source, size = o.address(o[0]), o.address(o[1]), int(o[2])
    read_length = o.reader(o[3] if len(o) > 3 else o[2], "u32")

    def run(t: Threads) -> None:
        lengths, unit = t.each(read_length(t)).astype(np.int64), t.unit(_Copies)
        forbid(lengths > size, "the source size {} is larger than the copy", lengths)
        t.store("shared", target(t), _fetch(t, t.each(source(t)), lengths, size))
        offsets = t.shared_offsets(t.active, target(t), size)
        t.races.stamp_write(offsets, size, IN_FLIGHT)
        unit.in_flight.append((t.active, unit.commits[t.active], offsets, size))

    return Step(run)


@instruction("cp.async.commit_group")
def _commit(o: Operands) -> Step:
    def run(t: Threads) -> None:
        t.unit(_Copies).commits[t.active] += 1

    return Step(run)


@instruction("cp.async.wait_(group|all)")
def _wait(o: Operands, which: str) -> Step:
    allowed = o.reader(o[0] if which == "group" else "0", "s64")

    def run(t: Threads) -> None:
        unit, complete_below = t.unit(_Copies), np.zeros(t.count, np.int64)
        unit.commits[t.active] += which == "all"
        complete_below[t.active] = unit.commits[t.active] - allowed(t)
        copies, unit.in_flight = unit.in_flight, []
        for threads, groups, offsets, size in copies:
            left = groups >= complete_below[threads]
            t.races.stamp_write(offsets[~left], size, t.races.now)
            if left.any():
                unit.in_flight.append((threads[left], groups[left], offsets[left], size))

    return Step(run)


def _fetch_box(t: Threads, tensor: tensor_map.TensorMap, corner: list[int]) -> Array:
    """The box in pieces of 16 bytes, in row-major order, with zeros outside the tensor."""
    element = tensor.strides[0]
    require(corner[0] * element % 16 == 0, "a box must start at a multiple of 16 bytes in its row")
    addresses = corner[0] * element + np.arange(0, tensor.box[0] * element, 16)
    lengths = np.where(addresses < 0, 0, (tensor.dims[0] * element - addresses).clip(0, 16))
    for axis in range(1, len(corner)):
        index = corner[axis] + np.arange(tensor.box[axis])[:, None]
        addresses = (index * tensor.strides[axis] + addresses).ravel()
        lengths = (((index >= 0) & (index < tensor.dims[axis])) * lengths).ravel()
    return _fetch(t, tensor.address + addresses, lengths, 16)


@instruction(
    "cp.async.bulk.tensor.([1-5])d.shared::(?:cluster|cta).global(?:.tile)?"
    ".mbarrier::complete_tx::bytes"
)
def _copy_box(o: Operands, rank: str) -> Step:
    o.require_target("sm_90", "sm_90a")
    require(len(o.items(1)) == 2, "it takes a tensor map and coordinates")
    target, map_address, barrier_address = map(o.address, (o[0], o.items(1)[0], o[2]))
    read_corner = o.vector_reader(split(o.items(1)[1][1:-1]), "s32")

    def run(t: Threads) -> None:
        targets, maps, corners = (t.each(each(t)) for each in (target, map_address, read_corner))
        check_alignment(targets, 128)
        check_alignment(maps, tensor_map.ALIGNMENT)
        on_chip = np.isin(maps >> WINDOW_BITS, (WINDOWS["local"], WINDOWS["shared"]))
        forbid(on_chip, "a tensor map must be in parameter, constant or global memory")
        encoded = np.stack([t.load(None, maps + i, 32) for i in range(0, tensor_map.SIZE, 32)], 1)
        for barrier, positions in t.unit(MBarriers).used(t, barrier_address(t)):
            for i in positions:
                try:
                    tensor = tensor_map.TensorMap.decode(encoded[i].tobytes())
                    require(len(tensor.dims) == int(rank) == corners.shape[1], "the ranks differ")
                    pieces = _fetch_box(t, tensor, corners[i].tolist())
                    addresses = targets[i] + 16 * np.arange(len(pieces))
                    addresses = tensor_map.swizzle(addresses, tensor.swizzle_span)
                    threads = t.active[i].repeat(len(pieces))
                    offsets = t.shared_offsets(threads, addresses, 16)
                    t.races.write(threads, offsets, 16)
                except Fault as fault:
                    fault.position = int(i)
                    raise
                t.spaces["shared"].view(pieces.dtype).put(offsets // 16, pieces)
                t.races.stamp_write(offsets, 16, IN_FLIGHT)
                barrier.copies.append(offsets)
                barrier.pending_bytes -= pieces.nbytes
                barrier.advance()

    return Step(run)
