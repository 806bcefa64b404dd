"""Matmuls, and convolutions as matmuls whose left operand is gathered tile by tile.

    for each tile of the result, and each part of K:            # a block
        for each step along K:
            start to fetch the operands' tiles for a later step
            sums += left tile @ right tile                      # in shared memory
        pass the sums through shared memory to the epilogue

The launcher picks the tile's size from the shape. With few tiles it also splits K, and a second
launch then adds the parts and applies the epilogue.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from functools import partial
from typing import NamedTuple

from tensel import tir
from tensel.backend.cuda.teams import WANTED_BLOCKS, Sum, each_point, vector_width
from tensel.backend.cuda.templates.block_product import (
    BlockProduct,
    ScalarProduct,
    WarpgroupProduct,
    WarpProduct,
    uses_tensor_cores,
)
from tensel.backend.cuda.templates.feeds import Block, BoxFeed, ThreadFeed
from tensel.backend.cuda.templates.operands import Operand, without_padding
from tensel.backend.cuda.templates.tiles import SharedTile, per_line, slot_of
from tensel.ir import dtype as dtypes
from tensel.ir.traversal import substitute
from tensel.schedule.placement import inline
from tensel.stages.contraction import Contraction, as_contraction, at, at_point, points
from tensel.stages.epilogue import Nest, find_epilogue, readers_of
from tensel.target import Target
from tensel.tir.analysis import loads
from tensel.tir.expr import PrimExpr, is_constant
from tensel.tir.gpu import GpuNest
from tensel.tir.op import product, unravel
from tensel.tir.stage import Stage


class _Tile(NamedTuple):
    rows: int
    columns: int
    threads: int
    # One slot is multiplied while the others are on their way.
    slots: int
    # The depth from which its epilogue, during which the tensor cores rest, is a small part.
    least_depth: int = 0
    # With two blocks on a multiprocessor, one's epilogue overlaps with the other's products.
    at_once: int = 1


# A large tile reads each operand least often. The last one gives a small result more blocks, and
# has more slots because fewer blocks hide each other's waits. Up to 96 KiB of slots fit on every
# GPU, and twice on Hopper. On scalar cores, a larger tile's two sets of sums would spill.
_SCALAR_TILES = _Tile(128, 64, 256, 3), _Tile(32, 64, 128, 3)
_MMA_TILES = _Tile(128, 128, 256, 3), _Tile(32, 64, 128, 4)
_WGMMA_TILES = (
    _Tile(128, 256, 256, 4, least_depth=2048),
    _Tile(128, 128, 256, 3, at_once=2),
    _Tile(64, 64, 128, 4),
)
# A part of K has enough steps to repay the second launch. A step on scalar cores takes far longer.
_LEAST_STEPS, _LEAST_SCALAR_STEPS = 8, 2
# A part has at most this depth, which bounds the rounding error of its sum.
_LONGEST_PART = 8192
# On scalar cores, sums are set aside after this many steps, and so have the error of a short sum.
_STEPS_PER_RUN = 4
# With fewer columns or less depth, most of a tile would be padding.
_LEAST_EXTENT = 8


def matmul_nest(stages: list[Stage], outputs: Container[tir.Buffer], target: Target) -> Nest | None:
    """The launches for the first matmul that tiles suit, with its padding and its epilogue."""
    for position, stage in enumerate(stages):
        if (matmul := as_contraction(stage)) is None or not _suits_tiles(
            matmul, stage.buffer.dtype
        ):
            continue
        left: PrimExpr = matmul.left
        padding = [each for each in stages if _is_padding_of(each, matmul, stages, outputs)]
        if padding:
            left = inline(left, padding[0].store)
        epilogue = find_epilogue(stage, stages[position + 1 :], outputs)
        body = _MatmulWriter(matmul, left, stage.buffer, epilogue.store, target).write()
        return Nest(body, [*padding, stage, *epilogue.stages])
    return None


def _suits_tiles(matmul: Contraction, dtype: str) -> bool:
    thin = matmul.column.dom.extent, points(matmul.depths)
    if any(isinstance(extent, tir.IntImm) and extent.value < _LEAST_EXTENT for extent in thin):
        return False
    return dtypes.itemsize(dtype) >= 4 and not is_constant(points(matmul.rows), 1)


def _is_padding_of(
    stage: Stage, matmul: Contraction, stages: list[Stage], outputs: Container[tir.Buffer]
) -> bool:
    """Whether a stage only pads the left operand with zeros, as a feed can while it fetches."""
    buffer = matmul.left.buffer
    if stage.buffer is not buffer or stage.reduced or buffer in outputs:
        return False
    is_private = len(readers_of(buffer, stages)) == 1 and not loads(matmul.right, buffer)
    return is_private and isinstance(without_padding(stage.value)[1], tir.BufferLoad)


class _MatmulWriter:
    def __init__(
        self,
        matmul: Contraction,
        left: PrimExpr,
        result: tir.Buffer,
        epilogue: tir.BufferStore,
        target: Target,
    ) -> None:
        self._nest = GpuNest()
        self._matmul, self._result, self._epilogue = matmul, result, epilogue
        self._batches, self._m = points(matmul.batches), points(matmul.rows)
        self._n, self._k = matmul.column.dom.extent, points(matmul.depths)
        self._tiles: Sequence[_Tile] = _SCALAR_TILES
        dtype = result.dtype  # That of the tiles in shared memory.
        if left.dtype == matmul.right.dtype and uses_tensor_cores(left.dtype, result.dtype):
            dtype, self._tiles = left.dtype, _WGMMA_TILES if target.gpu == "sm_90a" else _MMA_TILES
        self._kind, self._step = self._tiles, per_line(dtype)
        if dtypes.itemsize(dtype) > 4:  # Such sums take two registers each.
            self._tiles = self._tiles[-1:]
        self._operands = (
            Operand(left, matmul.batches, matmul.rows, matmul.depths, dtype),
            Operand(matmul.right, matmul.batches, [matmul.column], matmul.depths, dtype),
        )

    def write(self) -> tir.Stmt:
        nest = self._nest
        with nest.when(self._batches * self._m * self._n > 0):
            if self._kind is _WGMMA_TILES:  # The coordinates of a box have 32 bits.
                longest = tir.max(tir.max(self._batches, self._m), tir.max(self._n, self._k))
                nest.require(longest < 2**30, "a matmul's dimension of {0} is too long", longest)
            self._choose(self._tiles)
        return nest.finish()

    def _grid(self, tile: _Tile) -> list[PrimExpr]:
        return [self._batches, tir.ceildiv(self._m, tile.rows), tir.ceildiv(self._n, tile.columns)]

    def _choose(self, tiles: Sequence[_Tile]) -> None:
        """Launches with the first tile that the result mostly fills, and that fills the GPU."""
        nest, (tile, *smaller) = self._nest, tiles
        if not smaller:
            self._launch_in_parts(tile)
            return
        conditions = [
            self._m > tile.rows // 2,
            self._n > tile.columns // 2,
            self._k >= tile.least_depth,
            product(self._grid(tile)) >= WANTED_BLOCKS,
        ]
        if any(is_constant(each, 0) for each in conditions):
            self._choose(smaller)
        elif all(is_constant(each, 1) for each in conditions):
            self._launch_in_parts(tile, is_plenty=True)
        else:
            with nest.when(tir.all(*conditions)):
                self._launch_in_parts(tile, is_plenty=True)
            with nest.otherwise():
                self._choose(smaller)

    def _launch_in_parts(self, tile: _Tile, is_plenty: bool = False) -> None:
        """`is_plenty` says that there are enough tiles without a split of K."""
        nest, shape = self._nest, [self._batches, self._m, self._n]
        parts = tir.max(tir.ceildiv(self._k, _LONGEST_PART), 1)
        least_steps = _LEAST_SCALAR_STEPS if self._kind is _SCALAR_TILES else _LEAST_STEPS
        possible = self._k // (self._step * least_steps)
        if not is_plenty and not is_constant(possible > 1, 0):
            wanted = WANTED_BLOCKS // tir.max(product(self._grid(tile)), 1)
            parts = tir.max(parts, tir.min(possible, wanted))
        parts = nest.let("parts", parts)
        if is_constant(parts, 1):
            self._launch(tile, parts, None)
            return
        stored = tir.Select.of(parts > 1, parts, 0)
        partials = nest.allocate([stored, *shape], self._result.dtype, "partials")
        self._launch(tile, parts, partials)
        with nest.when(parts > 1), each_point(nest, shape) as index:
            terms = Sum(tir.Add, partials.dtype, parts, lambda part, _: partials[part, *index])
            self._apply_epilogue(index, nest.let("sum", terms.share(nest, 0, 1)))

    def _launch(self, tile: _Tile, parts: PrimExpr, partials: tir.Buffer | None) -> None:
        nest, lanes = self._nest, vector_width(self._n)
        grid = [parts, *(nest.let("count", each) for each in self._grid(tile))]
        steps = nest.let("steps", tir.ceildiv(tir.ceildiv(self._k, self._step), parts))
        # Operands that pass through registers leave too few of them for a second block.
        at_once = tile.at_once if all(each.is_copyable for each in self._operands) else 1
        with nest.blocks(product(grid), at_once) as number, nest.threads(tile.threads) as thread:
            block = Block(nest, thread, tile.threads)
            part, batch, down, across = (nest.let("index", i) for i in unravel(number, grid))
            top, left = down * tile.rows, across * tile.columns
            sums = self._new_product(block, tile)
            with nest.section():
                self._multiply(block, tile, sums, (batch, top, left), part * steps, steps)
            nest.barrier()
            with sums.each_run(lanes) as (row, column, staged):
                i, j = nest.let("i", top + row), left + column
                with nest.when((i < self._m) & (j < self._n)):
                    with nest.when(parts == 1), nest.lanes(lanes) as lane:
                        self._apply_epilogue([batch, i, j + lane], staged[row, column + lane])
                    if partials is not None:
                        with nest.otherwise(), nest.lanes(lanes) as lane:
                            index = [part, batch, i, j + lane]
                            nest.store(partials, index, staged[row, column + lane])

    def _new_product(self, block: Block, tile: _Tile) -> BlockProduct:
        size, (a, b) = (tile.rows, tile.columns), self._operands
        if self._kind is _WGMMA_TILES:
            return WarpgroupProduct(block, size)
        if self._kind is _MMA_TILES:
            return WarpProduct(block, size, across=2)
        return ScalarProduct(block, size, a.dtype, (a.is_depth_major, b.is_depth_major))

    def _multiply(
        self,
        block: Block,
        tile: _Tile,
        sums: BlockProduct,
        corner: Sequence[PrimExpr],
        first_step: PrimExpr,
        steps: PrimExpr,
    ) -> None:
        nest, depth, (batch, *firsts) = self._nest, self._step, corner
        a, b = (
            SharedTile(nest, tile.slots, (extent, depth), operand.dtype, operand.is_depth_major)
            for operand, extent in zip(self._operands, (tile.rows, tile.columns), strict=True)
        )
        feeds: list[BoxFeed | ThreadFeed] = []
        for shared, operand, first in zip((a, b), self._operands, firsts, strict=True):
            is_boxed = self._kind is _WGMMA_TILES and operand.as_tensor() is not None
            feeds.append(
                (BoxFeed if is_boxed else ThreadFeed)(block, shared, operand, batch, first)
            )
        boxes = [feed for feed in feeds if isinstance(feed, BoxFeed)]
        by_threads, ahead = len(boxes) < len(feeds), tile.slots - 1
        is_in_runs = isinstance(sums, ScalarProduct) and dtypes.is_float(a.dtype)
        latest = self._new_product(block, tile) if is_in_runs else sums

        def fetch(step: PrimExpr) -> None:
            with nest.when(step < steps):
                slot = slot_of(nest, step, tile.slots)
                for feed in feeds:
                    feed.start(slot, (first_step + step) * depth)
            if by_threads:
                nest.commit_copies()

        if boxes:
            nest.barrier()
        with nest.loop(ahead, "step") as step:
            fetch(step)
        with nest.loop(steps, "step") as step:
            multiply = partial(latest.add, a, b, slot_of(nest, step, tile.slots), depth)
            for feed in boxes:
                feed.wait(step)
            if by_threads:
                nest.wait_copies(ahead - 1)
                if isinstance(sums, WarpgroupProduct):
                    nest.fence_async()
                nest.barrier()
            # The fetch overwrites the slot of the step before, which all must have multiplied.
            if isinstance(sums, WarpgroupProduct):
                multiply()
                nest.barrier()
                fetch(step + ahead)
            else:
                fetch(step + ahead)
                multiply()
            if is_in_runs:
                with nest.when(((step + 1) % _STEPS_PER_RUN == 0) | (step + 1 == steps)):
                    sums.absorb(latest)
                    latest.clear()
        if isinstance(sums, WarpgroupProduct):
            sums.finish()

    def _apply_epilogue(self, index: Sequence[PrimExpr], value: PrimExpr) -> None:
        matmul, (batch, i, j) = self._matmul, index
        place = (
            at_point(matmul.batches, batch) | at_point(matmul.rows, i) | at([matmul.column], [j])
        )
        from_value = dict.fromkeys(loads(self._epilogue, self._result), value)
        self._nest.emit(substitute(self._epilogue, from_value | place))
