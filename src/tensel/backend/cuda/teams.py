"""Launches that give each index a thread, a warp or a block, and the sums that such a team shares.

The order of a sum follows from the shapes alone, so every launch gives the same bits.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tensel import tir
from tensel.ir import dtype as dtypes
from tensel.tir.analysis import identity_of
from tensel.tir.compensation import add_compensated
from tensel.tir.expr import BinaryOp, ExprLike, PrimExpr, as_expr, is_constant
from tensel.tir.gpu import WARP_SIZE, GpuNest, shuffle_xor
from tensel.tir.op import product, unravel

# The multiprocessors of a large GPU, the H100. It is not the actual GPU's number, so that
# the order of a sum does not depend on the GPU.
WANTED_BLOCKS = 132
# Few enough that a small tensor still spreads over many multiprocessors.
_THREADS = 128
# Fewer elements than half a warp's are not worth reading side by side.
_LEAST_RUN = WARP_SIZE // 2
# A thread's loop of up to this many steps is unrolled, so that all its loads start at once.
_MOST_UNROLLED_STEPS = 8
# A thread adds this many terms plainly. Longer sums are compensated, in runs of this length.
_PLAIN_TERMS = 16


def vector_width(extent: PrimExpr, dtype: str = "float32") -> int:
    """The elements that a thread takes at once along an axis. The widest load has 16 bytes."""
    widths = (8, 4) if dtypes.itemsize(dtype) == 2 else (4,)
    return next((width for width in widths if is_constant(extent % width, 0)), 1)


def in_vectors(extents: Sequence[PrimExpr], dtype: str) -> tuple[list[PrimExpr], int]:
    """The extents with the last counted in vectors, and the width of those."""
    width = vector_width(extents[-1], dtype) if extents else 1
    return [*extents[:-1], *(last // width for last in extents[-1:])], width


def in_lane(index: Sequence[PrimExpr], width: int, lane: PrimExpr) -> list[PrimExpr]:
    """The index of one element of a vector that `in_vectors` counts."""
    return [*index[:-1], *(last * width + lane for last in index[-1:])]


def is_short(extent: PrimExpr) -> bool:
    return is_constant(extent < _LEAST_RUN, 1)


@contextmanager
def each_team(
    nest: GpuNest, shape: Sequence[ExprLike], size: int
) -> Iterator[tuple[list[PrimExpr], PrimExpr]]:
    """A launch with `size` adjacent threads for each index. Yields that, and the team's member.

    A team that is larger than a warp is a whole block.
    """
    count, threads = product(shape), size if size > WARP_SIZE else _THREADS
    teams = threads // size
    with nest.blocks(tir.ceildiv(count, teams)) as block, nest.threads(threads) as thread:
        position = nest.let("position", block * teams + thread // size)
        with nest.when(teams == 1 or position < count):
            pairs = zip(unravel(position, shape), map(as_expr, shape), strict=True)
            index = [tir.const(0, "int64") if is_constant(n, 1) else i for i, n in pairs]
            yield index, nest.let("member", thread % size)


@contextmanager
def each_point(nest: GpuNest, shape: Sequence[ExprLike]) -> Iterator[list[PrimExpr]]:
    """A launch with one thread for each index of `shape`, the last axis in adjacent threads."""
    with each_team(nest, shape, 1) as (index, _):
        yield index


@contextmanager
def each_share(
    nest: GpuNest, count: PrimExpr, first: ExprLike, stride: ExprLike
) -> Iterator[tuple[PrimExpr, PrimExpr]]:
    """A thread's loop over the indices `first`, `first + stride` and so on, below `count`.

    `first` is less than `stride`. Yields the index, and whether the iteration is in range: an
    unrolled loop has no branch, so it clamps an index past the end, and the caller must mask it.
    """
    most = tir.ceildiv(count, stride)
    if isinstance(most, tir.IntImm) and most.value <= _MOST_UNROLLED_STEPS:
        with nest.unrolled(max(most.value, 0), "step") as step:
            number = step * stride + first
            if is_constant(count % stride, 0):
                yield nest.let("k", number), tir.const(True, "bool")
            else:
                yield nest.let("k", tir.min(number, count - 1)), number < count
    else:
        with nest.loop(tir.ceildiv(count - first, stride), "step") as step:
            yield nest.let("k", step * stride + first), tir.const(True, "bool")


def across_lanes(nest: GpuNest, combine: type[BinaryOp], value: PrimExpr, lanes: int) -> PrimExpr:
    """Combines the values of each `lanes` adjacent lanes pairwise. All of them get the result."""
    value = nest.let("value", value)
    for power in range(lanes.bit_length() - 1):
        value = nest.let("value", combine(value, nest.let("other", shuffle_xor(value, 1 << power))))
    return value


def across_team(
    nest: GpuNest, combine: type[BinaryOp], value: PrimExpr, member: PrimExpr, size: int
) -> PrimExpr:
    """Like `across_lanes`, for a team of `each_team`. Warps meet through shared memory."""
    value = across_lanes(nest, combine, value, min(size, WARP_SIZE))
    if size <= WARP_SIZE:
        return value
    warps = size // WARP_SIZE
    of_warps = nest.shared([warps], value.dtype, "of_warps")
    with nest.when(member % WARP_SIZE == 0):
        nest.store(of_warps, [member // WARP_SIZE], value)
    nest.barrier()
    return across_lanes(nest, combine, of_warps[member % warps], warps)


class Sum(NamedTuple):
    """The terms of one result of a reduction, in `vectors` of `width` lanes."""

    combine: type[BinaryOp]
    dtype: str
    vectors: PrimExpr
    # The term in a vector and a lane.
    term: Callable[[PrimExpr, PrimExpr], PrimExpr]
    width: int = 1

    def share(self, nest: GpuNest, first: ExprLike, stride: ExprLike) -> PrimExpr:
        """One thread's share: the vectors `first`, `first + stride` and so on, combined."""
        total = nest.allocate([], self.dtype, "total")[()]
        nest.assign(total, identity_of(self.combine, self.dtype))
        is_plain = is_constant(tir.ceildiv(self.vectors, stride) > 2 * _PLAIN_TERMS, 0)
        if is_plain or self.combine is not tir.Add or not dtypes.is_float(self.dtype):
            with each_share(nest, self.vectors, first, stride) as (number, is_own):
                self._add(nest, total, number, is_own)
            return total
        steps = nest.let("steps", tir.ceildiv(self.vectors - first, stride))
        part = nest.allocate([], self.dtype, "part")[()]
        nest.assign(part, 0)
        with nest.loop(tir.ceildiv(steps, _PLAIN_TERMS), "run") as run:
            with nest.loop(tir.min(steps - run * _PLAIN_TERMS, _PLAIN_TERMS), "step") as step:
                self._add(nest, part, (run * _PLAIN_TERMS + step) * stride + first)
            add_compensated(nest, total, part)
        return nest.let("total", total + part)

    def _add(
        self, nest: GpuNest, total: PrimExpr, number: PrimExpr, is_own: ExprLike = True
    ) -> None:
        number, nothing = nest.let("k", number), identity_of(self.combine, self.dtype)
        with nest.lanes(self.width) as lane:
            term = tir.Select.of(is_own, self.term(number, lane), nothing)
            nest.assign(total, self.combine(total, term))
