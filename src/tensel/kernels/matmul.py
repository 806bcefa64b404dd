"""The loops around the micro-kernel of a matrix product, with the epilogue on each tile.

for batch, block of rows, panel of columns, part of the block:      # parallel
    panel = right[:, columns], packed here unless it already is
    for tile of rows:
        sums = left[rows, :] @ panel                                # the micro-kernel
        result[rows, columns] = epilogue(sums)
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensel import tir
from tensel.arith import Analyzer
from tensel.ir import dtype as dtypes
from tensel.ir.expr import GlobalVar
from tensel.ir.structural import exact_key
from tensel.ir.traversal import substitute
from tensel.kernels.contraction import Contraction, as_contraction
from tensel.kernels.microkernel import line_elements, micro_kernel
from tensel.kernels.operands import find_panels, find_rows, points
from tensel.target import Target
from tensel.tir.analysis import loads
from tensel.tir.builder import NestBuilder
from tensel.tir.expr import ExprLike, PrimExpr, Var, as_expr, is_constant
from tensel.tir.op import address_of, product, unravel
from tensel.tir.stage import Stage
from tensel.tir.stmt import ForKind

# A product is cut into at least this many tasks where it can be, so that threads finish together.
# A task keeps at least so many tiles, so that it is worth fetching the panel for.
_TASKS, _TILES_IN_TASK = 24, 4


class Nest(NamedTuple):
    body: tir.Stmt
    # The later stage that the nest computes too.
    epilogue: Stage | None


def matmul_nest(
    stage: Stage,
    later: list[Stage],
    outputs: set[tir.Buffer],
    target: Target,
    share: Callable[[tir.PrimFunc, str], GlobalVar],
) -> Nest | None:
    """The nest for `stage`, if that is a matrix product."""
    if (contraction := as_contraction(stage)) is None:
        return None
    epilogue = None if stage.buffer in outputs else _epilogue(stage, later)
    finish = tir.BufferStore(stage.buffer, stage.buffer[stage.store.indices], stage.store.indices)
    if epilogue is not None:
        read = loads(epilogue.value, stage.buffer)[0]
        axes = dict(zip(read.indices, stage.store.indices, strict=True))
        finish = substitute(epilogue.store, {a: b for a, b in axes.items() if isinstance(a, Var)})
        finish = substitute(finish, {axis.var: axis.dom.min for axis in epilogue.axes})
    writer = _Writer(contraction, stage.buffer, finish, target)
    return Nest(writer.write(share(micro_kernel(writer.tile), writer.tile.name)), epilogue)


def _epilogue(stage: Stage, later: list[Stage]) -> Stage | None:
    """The one reader of a product, if each of its elements needs just its own element of that."""
    readers = [each for each in later if loads(each.value, stage.buffer)]
    if len(readers) != 1 or readers[0].reduced:
        return None
    unfinished = {each.buffer for each in later}
    if any(load.buffer in unfinished for load in loads(readers[0].value)):
        return None
    return readers[0] if reads_each_once(readers[0], stage.buffer) else None


def reads_each_once(stage: Stage, buffer: tir.Buffer) -> bool:
    """Whether the stage's points and the buffer's elements pair off, in any order of the axes."""
    reads = loads(stage.value, buffer)
    if stage.reduced or len({exact_key(read.indices) for read in reads}) != 1:
        return False
    extents: dict[PrimExpr, PrimExpr] = {axis.var: axis.dom.extent for axis in stage.axes}
    for index, dim in zip(reads[0].indices, buffer.shape, strict=True):
        if is_constant(index, 0) and is_constant(dim, 1):
            continue
        if index not in extents or not Analyzer().can_prove_equal(extents.pop(index), dim):
            return False
    return all(is_constant(extent, 1) for extent in extents.values())


def _with_dense_left(nest: NestBuilder, contraction: Contraction) -> Contraction:
    """Gives a left operand that no strides describe a copy."""
    axes = [*contraction.batches, *contraction.rows, contraction.depth]
    shape = [axis.dom.extent for axis in axes]
    copy = nest.allocate(shape, contraction.left.dtype, "left")
    with (
        nest.loop(product(shape[:-1]), "row", ForKind.PARALLEL) as row,
        nest.loop(shape[-1], "k", ForKind.VECTORIZED) as k,
    ):
        index = [*unravel(row, shape[:-1]), k]
        nest.store(copy, index, substitute(contraction.left, _at(axes, index)))
    return contraction._replace(left=tir.BufferLoad(copy, [axis.var for axis in axes]))


def _at(axes: Sequence[tir.IterVar], indices: Sequence[ExprLike]) -> dict[Var, PrimExpr]:
    return {axis.var: as_expr(i, "int64") for axis, i in zip(axes, indices, strict=True)}


class _Task(NamedTuple):
    """Some tiles of rows, against one panel."""

    batch: dict[Var, PrimExpr]
    panel: PrimExpr
    first_tile: PrimExpr
    tiles: PrimExpr
    # Which of how many tasks this is, among those of one block and panel.
    part: PrimExpr
    parts: PrimExpr


class _Writer:
    def __init__(
        self, contraction: Contraction, result: tir.Buffer, finish: tir.BufferStore, target: Target
    ) -> None:
        self._nest = NestBuilder()
        if find_rows(contraction) is None:
            contraction = _with_dense_left(self._nest, contraction)
        rows = find_rows(contraction)
        assert rows is not None
        self._product, self._rows, self._result, self._finish = contraction, rows, result, finish
        self._cache_bytes = target.cache_bytes
        self.tile, self._panel_stride = find_panels(contraction, target)
        self._depth, self._columns = contraction.depth.dom.extent, contraction.column.dom.extent
        self._panels = tir.ceildiv(self._columns, self.tile.width)

    def write(self, kernel: GlobalVar) -> tir.Stmt:
        nest, tile, depth = self._nest, self.tile, self._depth
        merged = set(self._rows.axes)
        batches = [a for a in self._product.batches + self._product.rows if a not in merged]
        with nest.when(points(batches) * points(self._rows.axes) * self._columns > 0):
            tiles = nest.let("tiles", tir.ceildiv(points(self._rows.axes), tile.rows))
            # A block of rows is read again for each panel, so it gets a quarter of the cache.
            tile_bytes = tir.max(depth, 1) * (tile.rows * dtypes.itemsize(tile.dtype))
            fitting = tir.max(self._cache_bytes // 4 // tile_bytes, 2 * _TILES_IN_TASK)
            blocks = nest.let("blocks", tir.ceildiv(tiles, fitting))
            wanted = tir.ceildiv(_TASKS, points(batches) * blocks * self._panels)
            # Each part packs the panel again, if it has to be packed.
            least = _TILES_IN_TASK * (8 if self._panel_stride is None else 1)
            parts = nest.let("parts", tir.max(tir.min(wanted, tiles // (blocks * least)), 1))
            pieces = blocks * parts
            grid = [*(axis.dom.extent for axis in batches), blocks, self._panels, parts]
            cost = {"cost": tiles // pieces * (depth + 16) * (tile.rows * tile.vectors // 2)}
            with nest.loop(product(grid), "task", ForKind.PARALLEL, cost) as task:
                names = [*(axis.var.name for axis in batches), "block", "panel", "part"]
                *batch, block, panel, part = map(nest.let, names, unravel(task, grid))
                first = nest.let("first", (block * parts + part) * tiles // pieces)
                count = nest.let("count", (block * parts + part + 1) * tiles // pieces - first)
                self._task(kernel, _Task(_at(batches, batch), panel, first, count, part, parts))
        return nest.finish()

    def _right(self, task: _Task, k: ExprLike, column: PrimExpr) -> tir.BufferLoad:
        place = _at([self._product.depth, self._product.column], [k, column])
        return substitute(self._product.right, task.batch | place)

    def _row(self, task: _Task, row: PrimExpr) -> dict[Var, PrimExpr]:
        axes = self._rows.axes
        return task.batch | _at(axes, unravel(row, [axis.dom.extent for axis in axes]))

    def _task(self, kernel: GlobalVar, task: _Task) -> None:
        nest, tile, depth, rows = self._nest, self.tile, self._depth, self._rows
        start = task.panel * tile.width
        width = tir.min(self._columns - start, tile.width)
        stride, pace = self._panel_stride, as_expr(0, "int64")
        panel = upcoming = self._right(task, 0, start)
        if stride is None:
            panel = upcoming = tir.BufferLoad(self._pack(task, start, width), [0, 0])
            stride = as_expr(tile.width, "int64")
        elif is_constant(stride, tile.width):
            # The next panel is one stretch of memory. Fetching it is spread over this one.
            upcoming = self._right(task, 0, (task.panel + 1) % self._panels * tile.width)
            even = tir.ceildiv(tile.width, task.tiles * task.parts)
            pace = nest.let("pace", tir.min(even, line_elements(tile.dtype)))
        strides = substitute([rows.stride, rows.depth_stride, stride], task.batch)
        sums = nest.allocate([tile.rows, tile.width], tile.dtype, "sums")
        with nest.loop(task.tiles, "tile") as step:
            top = nest.let("top", (task.first_tile + step) * tile.rows)
            height = nest.let("rows", tir.min(points(rows.axes) - top, tile.rows))
            corner = self._row(task, top) | _at([self._product.depth], [0])
            *outer, last = upcoming.indices
            fetched = (task.part * task.tiles + step) * pace * depth
            ahead = tir.BufferLoad(upcoming.buffer, [*outer, last + fetched])
            left, sum_tile = substitute(self._product.left, corner), tir.BufferLoad(sums, [0, 0])
            addresses = map(address_of, (left, panel, sum_tile, ahead))
            nest.evaluate(tir.Call("int32", kernel, [*addresses, height, depth, *strides, pace]))
            with nest.loop(height, "i") as i, nest.loop(width, "j", ForKind.VECTORIZED) as j:
                taken = dict.fromkeys(loads(self._finish, self._result), sums[i, j])
                place = self._row(task, top + i) | _at([self._product.column], [start + j])
                nest.emit(substitute(self._finish, taken | place))

    def _pack(self, task: _Task, start: PrimExpr, width: PrimExpr) -> tir.Buffer:
        nest, tile = self._nest, self.tile
        packed = nest.allocate([self._depth, tile.width], tile.dtype, "packed")
        with nest.loop(self._depth, "k") as k:
            with nest.loop(tile.width, "j", ForKind.VECTORIZED) as j:
                nest.store(packed, [k, j], 0)
            with nest.loop(width, "j", ForKind.VECTORIZED) as j:
                nest.store(packed, [k, j], self._right(task, k, start + j))
        return packed
