"""Matrix fragments and their products: `ldmatrix`, `mma` and `wgmma`.

Every fragment is made of 8x8 matrices. Lane l holds row l / 4 of each, columns 2 * (l % 4) and the
next. Products are summed in float32, in an order that PTX leaves unspecified.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tensel.testing.cuda.fault import Array, forbid, require
from tensel.testing.cuda.instructions.operands import Operands, dtype_of
from tensel.testing.cuda.instructions.synchronization import whole
from tensel.testing.cuda.instructions.table import Step, instruction
from tensel.testing.cuda.memory import WINDOW_BITS, WINDOWS
from tensel.testing.cuda.races import IN_FLIGHT, WARP, WARPGROUP
from tensel.testing.cuda.tensor_map import swizzle
from tensel.testing.cuda.threads import Threads, blaming


def _to_matrices(fragments: Array, rows: int) -> Array:
    """Each warp's matrix, from its lanes' elements, whose 8x8 matrices go down and then across."""
    warps = len(fragments) // WARP
    # The axes: warp, row, pair of columns, matrix across, matrix down, column of the pair.
    parts = fragments.reshape(warps, 8, 4, -1, rows // 8, 2)
    return parts.transpose(0, 4, 1, 3, 2, 5).reshape(warps, rows, -1)


def _to_fragments(matrices: Array) -> Array:
    warps, rows, columns = matrices.shape
    parts = matrices.reshape(warps, rows // 8, 8, columns // 8, 4, 2)
    return np.ascontiguousarray(parts.transpose(0, 2, 4, 3, 1, 5)).reshape(warps * WARP, -1)


def _widen(bits: Array, type_: str) -> Array:
    return bits.view(dtype_of(type_)).astype(np.float32)


@instruction("ldmatrix.sync.aligned.m8n8.x([124])(.trans)?(.shared(?:::cta)?)?.b16")
def _load_matrices(o: Operands, number: str, transposed: str | None, shared: str | None) -> Step:
    """Lane 8 * i + r gives the address of row r of matrix i."""
    count, base = int(number), 0 if shared else WINDOWS["shared"] << WINDOW_BITS
    require(len(o.items(0)) == count, f"it loads {count} registers")
    write, address = o.vector_writer(o.items(0), "b32"), o.address(o[1])

    def run(t: Threads) -> None:
        givers = np.flatnonzero(t.active % WARP < 8 * count)
        with blaming(givers):
            offsets = t.shared_offsets(t.active[givers], t.each(address(t))[givers] - base, 16)
            t.races.read(t.active[givers], offsets, 16)
        rows = t.spaces["shared"].view("V16").take(offsets // 16)
        matrices = rows.view(np.uint16).reshape(-1, count, 8, 8)
        if transposed:
            matrices = matrices.swapaxes(2, 3)
        write(t, _to_fragments(matrices.reshape(-1, 8 * count, 8)))

    return Step(run, whole(WARP))


@instruction(r"mma.sync.aligned.m16n8k(8|16).row.col.f32.(b?f16).\2.f32")
def _multiply(o: Operands, depth: str, type_: str) -> Step:
    counts = [4, int(depth) // 4, int(depth) // 8, 4]
    require([len(o.items(i)) for i in range(4)] == counts, f"its fragments have {counts} registers")
    write, read_c = o.vector_writer(o.items(0), "f32"), o.vector_reader(o.items(3), "f32")
    read_a, read_b = (o.vector_reader(o.items(i), "b32") for i in (1, 2))

    def run(t: Threads) -> None:
        a = _to_matrices(_widen(t.each(read_a(t)), type_), 16)
        # The fragment of B holds its transpose: lane l has column l / 4.
        b = _to_matrices(_widen(t.each(read_b(t)), type_), 8)
        write(t, _to_fragments(a @ b.swapaxes(1, 2)) + read_c(t))

    return Step(run, whole(WARP))


@dataclass
class _Product:
    """A `wgmma` in flight, with a row of each array for every warpgroup that issued it."""

    leaders: Array
    groups: Array
    offsets: Array
    accumulators: set[str]


class _Products:
    """Results are computed at once. Using them or changing the factors before the wait faults."""

    def __init__(self, t: Threads) -> None:
        self.commits = np.zeros(t.count, np.int64)
        self.fenced = np.zeros(t.count, bool)
        self.in_flight: list[_Product] = []

    def watch(self, t: Threads, text: str, registers: set[str]) -> None:
        # LLVM ties accumulators to inline assembly with moves, which ptxas removes.
        if text.startswith(("wgmma", "mov")):
            return
        for product in self.in_flight:
            if not registers.isdisjoint(product.accumulators):
                leaders = t.active - t.active % t.block_size % WARPGROUP
                cause = "it uses an accumulator of a wgmma that has not been waited for"
                forbid(np.isin(leaders, product.leaders), cause)


def _piece_addresses(descriptors: Array, extent: int, mn_major: bool) -> Array:
    """The addresses of the 16-byte pieces of a factor with `extent` rows and a depth of 16.

    These are the manual's canonical layouts. A K-major piece is 8 elements of one row, and the
    result's axes are (row, depth / 8). An MN-major piece is one element of each of 8 rows, and the
    axes are (depth, row / 8).
    """
    fields = descriptors[:, None, None]
    start, leading, stride = ((fields >> shift & 0x3FFF) << 4 for shift in (0, 16, 32))
    require(not (fields >> 49 & 7).any(), "a descriptor's base offset is not simulated")
    span = np.array([16, 128, 64, 32])[fields >> 62 & 3]
    plain = span == 16
    if mn_major:
        k, piece = np.arange(16)[:, None], np.arange(extent // 8) * 16
        across, down = np.where(plain, stride, leading), np.where(plain, leading, stride)
        offsets = piece % span + piece // span * across + k % 8 * span + k // 8 * down
    else:
        row, piece = np.arange(extent)[:, None], np.arange(2)
        offsets = row % 8 * span + row // 8 * stride + piece * np.where(plain, leading, 16)
    return swizzle(start + offsets, span).reshape(len(descriptors), -1)


def _shared_factor(
    t: Threads, descriptors: Array, extent: int, mn_major: bool, type_: str
) -> tuple[Array, Array]:
    """Each warpgroup's `extent` x 16 matrix, and the offsets that it is read from."""
    descriptors = t.each(descriptors).reshape(-1, WARPGROUP)
    forbid((descriptors != descriptors[:, :1]).ravel(), "a warpgroup's descriptors differ")
    addresses = _piece_addresses(descriptors[:, 0], extent, mn_major)
    # Every warp must be ordered after the writes, so the first lane of each is checked.
    for first in range(0, WARPGROUP, WARP):
        positions = np.arange(first, len(t.active), WARPGROUP).repeat(addresses.shape[1])
        with blaming(positions):
            offsets = t.shared_offsets(t.active[positions], addresses.ravel(), 16)
            t.races.check_async_read(t.active[positions], offsets)
    values = _widen(t.spaces["shared"].view("V16").take(offsets // 16), type_)
    if mn_major:
        return values.reshape(-1, 16, extent).swapaxes(1, 2), offsets.reshape(addresses.shape)
    return values.reshape(-1, extent, 16), offsets.reshape(addresses.shape)


@instruction(r"wgmma.mma_async.sync.aligned.m64n(\d+)k16.f32.(b?f16).\2")
def _multiply_async(o: Operands, width: str, type_: str) -> Step:
    """The operands: D, A, B, whether to add D, the signs of A and B, and whether each is MN-major.

    If A is in registers, its last flag is left out. Warp w has rows 16 * w onwards of A and D.
    """
    o.require_target("sm_90a")
    columns, a_in_registers = int(width), o[1].startswith("{")
    require(columns % 8 == 0 and 8 <= columns <= 256, f"there is no width {columns}")
    require(len(o.items(0)) == columns // 2, f"it has {columns // 2} accumulators")
    require(len(o) == 8 - a_in_registers, f"it takes {8 - a_in_registers} operands")
    require(o[4] in ("1", "-1") and o[5] in ("1", "-1"), "the scales of A and B must be 1 or -1")
    write, read_d = o.vector_writer(o.items(0), "f32"), o.vector_reader(o.items(0), "f32")
    accumulators = set(o.registers)
    read_a = o.vector_reader(o.items(1), "b32") if a_in_registers else o.reader(o[1], "s64")
    read_b, adds = o.reader(o[2], "s64"), o.reader(o[3], "pred")
    sign, a_mn_major, b_mn_major = int(o[4]) * int(o[5]), o[6] == "1", o[len(o) - 1] == "1"

    def run(t: Threads) -> None:
        unit, leaders = t.unit(_Products), t.active[::WARPGROUP]
        forbid(~unit.fenced[t.active], "no wgmma.fence comes before it")
        b, offsets = _shared_factor(t, read_b(t), columns, b_mn_major, type_)
        if a_in_registers:
            a = _to_matrices(_widen(t.each(read_a(t)), type_), 16).reshape(-1, 64, 16)
        else:
            a, a_offsets = _shared_factor(t, read_a(t), 64, a_mn_major, type_)
            offsets = np.hstack([a_offsets, offsets])
        product = _to_fragments((sign * a @ b.swapaxes(1, 2)).reshape(-1, 16, columns))
        write(t, product + np.where(adds(t)[:, None], read_d(t), 0))
        t.races.stamp_wgmma_read(leaders, offsets, IN_FLIGHT)
        unit.in_flight.append(_Product(leaders, unit.commits[leaders], offsets, accumulators))
        t.watch_registers = unit.watch

    return Step(run, whole(WARPGROUP))


@instruction("wgmma.(fence|commit_group).sync.aligned")
def _fence_or_commit(o: Operands, name: str) -> Step:
    o.require_target("sm_90a")

    def run(t: Threads) -> None:
        if name == "fence":
            t.unit(_Products).fenced[t.active] = True
        else:
            t.unit(_Products).commits[t.active] += 1

    return Step(run, whole(WARPGROUP))


@instruction("wgmma.wait_group.sync.aligned")
def _wait(o: Operands) -> Step:
    o.require_target("sm_90a")
    allowed = o.reader(o[0], "s64")

    def run(t: Threads) -> None:
        unit, races, complete_below = t.unit(_Products), t.races, np.zeros(t.count, np.int64)
        complete_below[t.active] = unit.commits[t.active] - allowed(t)
        for each in unit.in_flight:
            left = each.groups >= complete_below[each.leaders]
            if not left.all():
                races.stamp_wgmma_read(each.leaders[~left], each.offsets[~left], races.now)
                each.leaders, each.groups = each.leaders[left], each.groups[left]
                each.offsets = each.offsets[left]
        unit.in_flight = [each for each in unit.in_flight if len(each.leaders)]
        # Later products may still be reading some of the same bytes.
        for each in unit.in_flight:
            races.stamp_wgmma_read(each.leaders, each.offsets, IN_FLIGHT)
        agents = races.first_warpgroup + t.active % t.block_size // WARPGROUP
        races.clocks[t.active, agents] = races.tick()
        t.watch_registers = unit.watch if unit.in_flight else None

    return Step(run, whole(WARPGROUP))
