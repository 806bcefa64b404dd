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
from contextlib import ExitStack
from functools import partial, reduce

from tensel import tir
from tensel.backend.cuda.teams import WANTED_BLOCKS, Sum, each_point, vector_width
from tensel.backend.cuda.templates.block_product import (
    BlockProduct,
    ScalarProduct,
    WarpgroupProduct,
    WarpProduct,
    uses_tensor_cores,
)
from tensel.backend.cuda.templates.feeds import Block
from tensel.backend.cuda.templates.operands import Operand, without_padding
from tensel.backend.cuda.templates.padded_channels import with_padded_channels
from tensel.backend.cuda.templates.pipeline import Work, multiply
from tensel.backend.cuda.templates.tile_sizes import (
    MMA_TILES,
    SCALAR_TILES,
    WGMMA_TILES,
    Shape,
    Tile,
    tiles_to_compile,
)
from tensel.backend.cuda.templates.tiles import per_line
from tensel.ir import dtype as dtypes
from tensel.ir.traversal import substitute
from tensel.schedule.placement import inline
from tensel.stages.contraction import (
    Contraction,
    as_contraction,
    at,
    at_point,
    nontrivial_axes,
    points,
)
from tensel.stages.epilogue import Nest, find_epilogue, readers_of
from tensel.target import Target
from tensel.tir.analysis import loads, uses
from tensel.tir.expr import PrimExpr, is_constant
from tensel.tir.gpu import GpuNest
from tensel.tir.op import product, unravel
from tensel.tir.stage import Stage

# K is split only from this many steps on, which repay the second launch. Each part then gets at
# least a quarter of this number. A step on scalar cores takes far longer.
_LEAST_STEPS, _LEAST_SCALAR_STEPS = 16, 4
# A part has at most this depth, which bounds the rounding error of its sum.
_LONGEST_PART = 8192
# With fewer columns or less depth, most of a tile would be padding.
_LEAST_EXTENT = 8
# The rows of tiles in a band. See `_in_bands`.
_BAND = 16
# For a symbolic shape, this many tile sizes are compiled, and the launcher picks one.
_MOST_TILE_SIZES = 3
# The loads of an epilogue, such as of a residual, are started for this many runs at once.
_RUNS_AT_ONCE = 8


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
    # On scalar cores, a single row is a reduction. Tensor cores still read its weights faster.
    is_single = is_constant(points(matmul.rows), 1)
    is_on_tensor_cores = _has_tensor_cores(matmul.left.dtype, matmul.right.dtype, dtype)
    return dtypes.itemsize(dtype) >= 4 and (not is_single or is_on_tensor_cores)


def _has_tensor_cores(left: str, right: str, total: str) -> bool:
    return left == right and uses_tensor_cores(left, total)


def _is_padding_of(
    stage: Stage, matmul: Contraction, stages: list[Stage], outputs: Container[tir.Buffer]
) -> bool:
    """Whether a stage only pads the left operand with zeros, as a feed can while it fetches."""
    buffer = matmul.left.buffer
    if stage.buffer is not buffer or stage.reduced or buffer in outputs:
        return False
    is_private = len(readers_of(buffer, stages)) == 1 and not loads(matmul.right, buffer)
    return is_private and isinstance(without_padding(stage.value)[1], tir.BufferLoad)


def _in_bands(
    nest: GpuNest, position: PrimExpr, down: PrimExpr, across: PrimExpr
) -> list[PrimExpr]:
    """The row and the column of a tile. Bands of rows are walked column by column.

    The tiles that run at once then form a square, and so share most of their operands in the cache.
    """
    if is_constant(across <= _BAND // 2, 1):
        return unravel(position, [down, across])
    first = nest.let("first", position // (across * _BAND) * _BAND)
    height = nest.let("height", tir.max(tir.min(down - first, _BAND), 1))
    within = nest.let("within", position - first * across)
    return [first + within % height, within // height]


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
        self._tiles: Sequence[Tile] = SCALAR_TILES
        dtype = result.dtype  # That of the tiles in shared memory.
        if _has_tensor_cores(left.dtype, matmul.right.dtype, result.dtype):
            dtype, self._tiles = left.dtype, WGMMA_TILES if target.gpu == "sm_90a" else MMA_TILES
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
            if self._kind is WGMMA_TILES:  # The coordinates of a box have 32 bits.
                longest = tir.max(tir.max(self._batches, self._m), tir.max(self._n, self._k))
                nest.require(longest < 2**30, "a matmul's dimension of {0} is too long", longest)
            plain = self._operands = with_padded_channels(nest, *self._operands)
            self._k = points(plain[0].depths)
            (left, if_left), (right, if_right) = (each.if_rows_are_aligned() for each in plain)
            if (left, right) == plain:
                self._choose(_MOST_TILE_SIZES)
            else:
                with nest.when(if_left & if_right):
                    self._operands = left, right
                    self._choose(_MOST_TILE_SIZES)
                with nest.otherwise():
                    self._operands = plain
                    self._choose(_MOST_TILE_SIZES - 1)
        return nest.finish()

    @property
    def _shape(self) -> Shape:
        is_gathered = self._kind is WGMMA_TILES and self._operands[0].as_tensor() is None
        return Shape(self._batches, self._m, self._n, tir.ceildiv(self._k, self._step), is_gathered)

    def _choose(self, most: int) -> None:
        """Compiles up to `most` tile sizes, and launches the one with the least estimated time."""
        nest, shape = self._nest, self._shape
        tiles = self._tiles[len(self._tiles) // 2 :] if self._needs_many_registers else self._tiles
        if not isinstance(self._k, tir.IntImm) or any(
            x.as_tensor() is None for x in self._operands
        ):
            tiles = [tile for tile in tiles if not tile.is_tight]
        *larger, last = chosen = tiles_to_compile(shape, tiles, most)
        times = [nest.let("time", shape.time_with(tile)) for tile in chosen]
        with ExitStack() as branches:
            for position, tile in enumerate(larger):
                with nest.when(times[position] < reduce(tir.min, times[position + 1 :])):
                    self._launch_in_parts(tile, shape)
                branches.enter_context(nest.otherwise())
            self._launch_in_parts(last, shape)

    @property
    def _needs_many_registers(self) -> bool:
        """Fetching takes many registers if it converts elements, or indexes a 3-D convolution."""
        are_copied = all(each.is_copyable for each in self._operands)
        return not are_copied or len(nontrivial_axes(self._matmul.depths)) > 3

    def _launch_in_parts(self, tile: Tile, whole: Shape) -> None:
        """K is split if it is very long, or if even the smallest tiles are too few."""
        nest, shape = self._nest, [self._batches, self._m, self._n]
        parts = tir.max(tir.ceildiv(self._k, _LONGEST_PART), 1)
        least = _LEAST_SCALAR_STEPS if self._kind is SCALAR_TILES else _LEAST_STEPS
        possible = tir.Select.of(whole.steps >= least, whole.steps // (least // 4), 1)
        if tile is self._tiles[-1] and not is_constant(possible, 1):
            wanted = WANTED_BLOCKS // tir.max(product(whole.grid(tile)), 1)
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

    def _launch(self, tile: Tile, parts: PrimExpr, partials: tir.Buffer | None) -> None:
        nest, size = self._nest, (tile.rows, tile.columns)
        grid = [parts, *(nest.let("count", each) for each in self._shape.grid(tile))]
        steps = nest.let("steps", tir.ceildiv(tir.ceildiv(self._k, self._step), parts))
        at_once = 1 if self._needs_many_registers else tile.at_once
        with nest.blocks(product(grid), at_once) as number, nest.threads(tile.threads) as thread:
            *outer, position = unravel(number, [*grid[:2], grid[2] * grid[3]])
            index = *outer, *_in_bands(nest, position, *grid[2:])
            part, batch, down, across = (nest.let("index", each) for each in index)
            block = Block(nest, thread, tile.threads)
            top, left = down * tile.rows, across * tile.columns
            work = Work(self._operands, batch, (top, left), size, part * steps, steps)
            sums = multiply(block, work, tile.slots, partial(self._new_sums, block, size))
            nest.barrier()
            staged, lanes = sums.staged(), vector_width(self._n)

            def finish(row: PrimExpr, column: PrimExpr) -> None:
                with nest.lanes(lanes) as lane:
                    index = [batch, top + row, left + column + lane]
                    self._apply_epilogue(index, staged[row, column + lane])

            def set_aside(row: PrimExpr, column: PrimExpr) -> None:
                assert partials is not None
                with nest.lanes(lanes) as lane:
                    index = [part, batch, top + row, left + column + lane]
                    nest.store(partials, index, staged[row, column + lane])

            valid = self._m - top, self._n - left
            with nest.when(parts == 1):
                sums.each_run(lanes, valid, finish, _RUNS_AT_ONCE if self._reads_a_matrix else 1)
            if partials is not None:
                with nest.otherwise():
                    sums.each_run(lanes, valid, set_aside)

    @property
    def _reads_a_matrix(self) -> bool:
        """Whether the epilogue loads more than a bias, which is the same for every row."""
        others = [each for each in loads(self._epilogue.value) if each.buffer is not self._result]
        return uses(others, {axis.var for axis in self._matmul.rows})

    def _new_sums(self, block: Block, size: tuple[int, int]) -> BlockProduct:
        a, b = self._operands
        if self._kind is WGMMA_TILES:
            return WarpgroupProduct(block, size)
        if self._kind is MMA_TILES:
            return WarpProduct(block, size, across=2)
        return ScalarProduct(block, size, a.dtype, (a.is_depth_major, b.is_depth_major))

    def _apply_epilogue(self, index: Sequence[PrimExpr], value: PrimExpr) -> None:
        matmul, (batch, i, j) = self._matmul, index
        place = (
            at_point(matmul.batches, batch) | at_point(matmul.rows, i) | at([matmul.column], [j])
        )
        from_value = dict.fromkeys(loads(self._epilogue, self._result), value)
        self._nest.emit(substitute(self._epilogue, from_value | place))
