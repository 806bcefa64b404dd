"""The loop along a matmul's depth, which fetches later tiles while it multiplies the current ones.

Both operands pass through a ring of slots in shared memory. All threads fetch and multiply. Warps
that only fetch were measured on an H100, and gained nothing where shared memory sets the pace.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensel.backend.cuda.templates.block_product import (
    BlockProduct,
    ScalarProduct,
    WarpgroupProduct,
)
from tensel.backend.cuda.templates.feeds import Block, BoxFeed, ThreadFeed
from tensel.backend.cuda.templates.operands import Operand
from tensel.backend.cuda.templates.tiles import SharedTile, per_line, slot_of
from tensel.ir import dtype as dtypes
from tensel.tir.expr import PrimExpr
from tensel.tir.gpu import WARP_SIZE

# On scalar cores, sums are set aside after this many steps, and so have the error of a short sum.
_STEPS_PER_RUN = 4


class Work(NamedTuple):
    """What one block multiplies."""

    operands: Sequence[Operand]
    batch: PrimExpr
    # The tile's first row and column, and how many it has.
    corner: Sequence[PrimExpr]
    size: Sequence[int]
    first_step: PrimExpr
    steps: PrimExpr


def multiply(
    block: Block, work: Work, slots: int, new_sums: Callable[[], BlockProduct]
) -> BlockProduct:
    """Returns the sums. After a barrier, the shared memory that this has used is free."""
    nest, sums, dtype = block.nest, new_sums(), work.operands[0].dtype
    depth, is_asynchronous = per_line(dtype), isinstance(sums, WarpgroupProduct)
    with nest.section():
        a, b = tiles = [
            SharedTile(nest, slots, (extent, depth), dtype, operand.is_depth_major)
            for operand, extent in zip(work.operands, work.size, strict=True)
        ]
        feeds: list[BoxFeed | ThreadFeed] = []
        for tile, operand, first in zip(tiles, work.operands, work.corner, strict=True):
            if is_asynchronous and operand.as_tensor() is not None:
                leader = len(feeds) * WARP_SIZE
                feeds.append(BoxFeed(block, tile, operand, work.batch, first, leader))
            else:
                feeds.append(ThreadFeed(block, tile, operand, work.batch, first))
        boxes = [feed for feed in feeds if isinstance(feed, BoxFeed)]
        by_threads, ahead = len(boxes) < len(feeds), slots - 1
        is_in_runs = isinstance(sums, ScalarProduct) and dtypes.is_float(dtype)
        latest = new_sums() if is_in_runs else sums

        def fetch(step: PrimExpr) -> None:
            with nest.when(step < work.steps):
                slot = slot_of(nest, step, slots)
                for feed in feeds:
                    feed.start(slot, (work.first_step + step) * depth)
            if by_threads:
                nest.commit_copies()

        if boxes:
            nest.barrier()
        with nest.loop(ahead, "step") as step:
            fetch(step)
        with nest.loop(work.steps, "step") as step:
            for feed in boxes:
                feed.wait(step)
            if by_threads:
                nest.wait_copies(ahead - 1)
                if is_asynchronous:
                    nest.fence_async()
                nest.barrier()
            # The fetch overwrites the slot of the step before, which all must have multiplied.
            if is_asynchronous:
                latest.add(a, b, slot_of(nest, step, slots), depth)
                nest.barrier()
                fetch(step + ahead)
            else:
                fetch(step + ahead)
                latest.add(a, b, slot_of(nest, step, slots), depth)
            if is_in_runs:
                with nest.when(((step + 1) % _STEPS_PER_RUN == 0) | (step + 1 == work.steps)):
                    sums.absorb(latest)
                    latest.clear()
        if isinstance(sums, WarpgroupProduct):
            sums.finish()
    return sums
