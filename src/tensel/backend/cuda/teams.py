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
from tensel.tir.expr import BinaryOp, ExprLike, PrimExpr, is_constant
from tensel.tir.gpu import WARP_SIZE, GpuNest, shuffle_xor
from tensel.tir.op import product, unravel

# The multiprocessors of a large GPU, the H100. It is not the actual GPU's number, so that
# the order of a sum does not depend on the GPU.
WANTED_BLOCKS = 132
# Few enough that a small tensor still spreads over many multiprocessors.
_THREADS = 128
# Four float32 are the widest load.
_VECTOR = 4
# A thread adds this many terms plainly. Longer sums are compensated, in runs of this length.
_PLAIN_TERMS = 16


def vector_width(extent: PrimExpr) -> int:
    """The elements that a thread takes at once along an axis."""
    return _VECTOR if is_constant(extent % _VECTOR, 0) else 1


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
            yield list(unravel(position, shape)), nest.let("member", thread % size)


@contextmanager
def each_point(nest: GpuNest, shape: Sequence[ExprLike]) -> Iterator[list[PrimExpr]]:
    """A launch with one thread for each index of `shape`, the last axis in adjacent threads."""
    with each_team(nest, shape, 1) as (index, _):
        yield index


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
        steps = nest.let("steps", tir.ceildiv(self.vectors - first, stride))
        is_short = is_constant(tir.ceildiv(self.vectors, stride) > 2 * _PLAIN_TERMS, 0)
        if is_short or self.combine is not tir.Add or not dtypes.is_float(self.dtype):
            with nest.loop(steps, "step") as step:
                self._add(nest, total, step * stride + first)
            return total
        part = nest.allocate([], self.dtype, "part")[()]
        nest.assign(part, 0)
        with nest.loop(tir.ceildiv(steps, _PLAIN_TERMS), "run") as run:
            with nest.loop(tir.min(steps - run * _PLAIN_TERMS, _PLAIN_TERMS), "step") as step:
                self._add(nest, part, (run * _PLAIN_TERMS + step) * stride + first)
            add_compensated(nest, total, part)
        return nest.let("total", total + part)

    def _add(self, nest: GpuNest, total: PrimExpr, number: PrimExpr) -> None:
        number = nest.let("k", number)
        with nest.lanes(self.width) as lane:
            nest.assign(total, self.combine(total, self.term(number, lane)))
