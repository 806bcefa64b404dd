"""The loops around the micro-kernel of a matrix product, with the epilogue on each tile.

for batch, block of rows, panel of columns, part of the block:      # parallel
    panel = right[:, columns], packed here unless it already is
    for tile of rows:
        sums = left[rows, :] @ panel                                # the micro-kernel
        result[rows, columns] = epilogue(sums)
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tensel import tir
from tensel.arith import Analyzer
from tensel.ir import dtype as dtypes
from tensel.ir.expr import GlobalVar
from tensel.ir.structural import exact_key
from tensel.ir.traversal import rewrite, substitute
from tensel.kernels.contraction import Contraction, as_contraction
from tensel.kernels.microkernel import Tile, choose_tile, line_elements, micro_kernel, tile_of
from tensel.target import Target
from tensel.tir.analysis import loads, uses
from tensel.tir.builder import NestBuilder
from tensel.tir.expr import PrimExpr, Var, is_constant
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
    """Whether the stage's points and the buffer's elements pair off, up to the order of the axes."""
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


class _Writer:
    def __init__(
        self, contraction: Contraction, result: tir.Buffer, finish: tir.BufferStore, target: Target
    ) -> None:
        self._product, self._result, self._finish, self._target = (
            contraction,
            result,
            finish,
            target,
        )
        self._nest, self._analyzer = NestBuilder(), Analyzer()
        for axis in (
            *contraction.batches,
            *contraction.rows,
            contraction.column,
            contraction.depth,
        ):
            self._analyzer.bind(axis.var, axis.dom)
        self._depth, self._columns = contraction.depth.dom.extent, contraction.column.dom.extent
        self._left = contraction.left
        self.tile, self._panel_stride = self._choose_panels()

    def _stride(self, load: tir.BufferLoad, var: Var, others: set[Var]) -> PrimExpr | None:
        """How far a load moves with each step of `var`, if that does not depend on `others`."""
        split = self._analyzer.split_linear(load.buffer.offset_of(load.indices), var)
        return None if split is None or uses(split[0], others) else split[0]

    def _choose_panels(self) -> tuple[Tile, PrimExpr | None]:
        """The tile, and the stride of a panel's rows if the right operand can be read in place."""
        right, column, dtype = self._product.right, self._product.column.var, self._result.dtype
        tile = choose_tile(self._target, dtype, self._columns)
        match right.indices[-1]:
            case tir.FloorMod(a, tir.IntImm(value=width)) if (
                a is column and width % tile.lanes == 0
            ):
                if width <= tile.lanes * (self._target.vector_registers // 8):
                    tile = tile_of(self._target, dtype, width // tile.lanes)
        panel, lane = tir.SizeVar("panel", "int64"), tir.SizeVar("lane", "int64")
        read = substitute(right, {column: panel * tile.width + lane})
        with self._analyzer.constraint_scope(lane < tile.width):
            across = self._stride(read, lane, set())
            down = self._stride(read, self._product.depth.var, {lane})
            last = self._analyzer.simplify(read.indices[-1])
            # A last panel that is not full is still read whole, so its padding must be there.
            is_whole = self._analyzer.can_prove(self._columns % tile.width == 0)
            is_padded = last is lane and self._analyzer.can_prove(
                right.buffer.shape[-1] >= tile.width
            )
        if down is None or not is_constant(across, 1) or not (is_whole or is_padded):
            return tile, None
        # Rows that lie far apart share few cache sets, and cost more to read again than to pack.
        is_near = self._analyzer.can_prove(down * dtypes.itemsize(dtype) <= 2048)
        return tile, down if is_near else None

    def _rows(self) -> tuple[list[tir.IterVar], PrimExpr] | None:
        """The innermost row axes that the left operand walks with one stride, and that stride."""
        axes = self._product.rows
        moving = {axis.var for axis in axes} | {self._product.depth.var}
        if self._stride(self._left, self._product.depth.var, moving) is None:
            return None
        merged: list[tir.IterVar] = []
        stride = tir.const(0, "int64")
        for axis in reversed([axis for axis in axes if not is_constant(axis.dom.extent, 1)]):
            own, span = self._stride(self._left, axis.var, moving), _count(merged) * stride
            if own is None and not merged:
                return None
            if own is None or (merged and not self._analyzer.can_prove_equal(own, span)):
                break
            stride = stride if merged else own
            merged.insert(0, axis)
        return merged, stride

    def _copy_left(self) -> None:
        """Gives an operand that no strides describe a dense copy."""
        axes = [*self._product.batches, *self._product.rows, self._product.depth]
        shape, nest = [axis.dom.extent for axis in axes], self._nest
        copy = nest.allocate(shape, self._result.dtype, "left")
        with nest.loop(product(shape[:-1]), "row", ForKind.PARALLEL) as row:
            with nest.loop(shape[-1], "k", ForKind.VECTORIZED) as k:
                index = [*unravel(row, shape[:-1]), k]
                values = {axis.var: value for axis, value in zip(axes, index, strict=True)}
                nest.store(copy, index, substitute(self._left, values))
        self._left = tir.BufferLoad(copy, [axis.var for axis in axes])

    def write(self, kernel: GlobalVar) -> tir.Stmt:
        if self._rows() is None:
            self._copy_left()
        found = self._rows()
        assert found is not None
        (rows, row_stride), nest, tile, depth = found, self._nest, self.tile, self._depth
        batches = self._product.batches + self._product.rows
        batches = [axis for axis in batches if all(axis is not row for row in rows)]
        with nest.when(_count(batches) * _count(rows) * self._columns > 0):
            height = nest.let("height", _count(rows))
            tiles = nest.let("tiles", tir.ceildiv(height, tile.rows))
            panels = nest.let("panels", tir.ceildiv(self._columns, tile.width))
            # A block of rows is read again for each panel, so it gets a quarter of the cache.
            tile_bytes = tir.max(depth, 1) * (tile.rows * dtypes.itemsize(tile.dtype))
            fitting = tir.max(self._target.cache_bytes // 4 // tile_bytes, 2 * _TILES_IN_TASK)
            blocks = nest.let("blocks", tir.ceildiv(tiles, fitting))
            wanted = tir.ceildiv(_TASKS, _count(batches) * blocks * panels)
            most = tiles // (blocks * _TILES_IN_TASK)
            if self._panel_stride is None:
                most //= 8  # Each part packs the panel again.
            parts = nest.let("parts", tir.max(tir.min(wanted, most), 1))
            grid = [*(axis.dom.extent for axis in batches), blocks, panels, parts]
            cost = tiles // (blocks * parts) * (depth + 16) * (tile.rows * tile.vectors // 2)
            task = Var("task", "int64")

            def parallel(body: tir.Stmt) -> tir.Stmt:
                return tir.For(task, 0, product(grid), ForKind.PARALLEL, body, None, {"cost": cost})

            with nest.scope(parallel, None):
                names = [*(axis.var.name for axis in batches), "block", "panel", "part"]
                *batch, block, panel, part = map(nest.let, names, unravel(task, grid))
                piece, pieces = block * parts + part, blocks * parts
                first = nest.let("first", piece * tiles // pieces)
                count = nest.let("count", (piece + 1) * tiles // pieces - first)
                at = {axis.var: value for axis, value in zip(batches, batch, strict=True)}
                self._task(kernel, at, rows, row_stride, panel, panels, first, count, part, parts)
        return nest.finish()

    def _right(self, at: dict[Var, PrimExpr], k: PrimExpr | int, column: PrimExpr) -> PrimExpr:
        place = {
            self._product.depth.var: tir.const(0, "int64") + k,
            self._product.column.var: column,
        }
        return substitute(self._product.right, at | place)

    def _task(
        self,
        kernel: GlobalVar,
        at: dict[Var, PrimExpr],
        rows: list[tir.IterVar],
        row_stride: PrimExpr,
        panel: PrimExpr,
        panels: PrimExpr,
        first: PrimExpr,
        count: PrimExpr,
        part: PrimExpr,
        parts: PrimExpr,
    ) -> None:
        nest, tile, depth, k = self._nest, self.tile, self._depth, self._product.depth.var
        start = panel * tile.width
        width = tir.min(self._columns - start, tile.width)
        if self._analyzer.can_prove(self._columns % tile.width == 0):
            width = tir.const(tile.width, "int64")
        stride, pace = self._panel_stride, tir.const(0, "int64")
        source = upcoming = self._right(at, 0, start)
        if stride is None:
            source = upcoming = self._pack(at, start, width)[0, 0]
            stride = tir.const(tile.width, "int64")
        elif is_constant(stride, tile.width):
            # The next panel follows in memory, and its fetch is spread over the work on this one.
            upcoming = self._right(at, 0, (panel + 1) % panels * tile.width)
            pace = nest.let(
                "pace", tir.min(tir.ceildiv(tile.width, count * parts), line_elements(tile.dtype))
            )
        sums = nest.allocate([tile.rows, tile.width], tile.dtype, "sums")

        def row_at(row: PrimExpr) -> dict[Var, PrimExpr]:
            indices = unravel(row, [axis.dom.extent for axis in rows])
            return at | {axis.var: index for axis, index in zip(rows, indices, strict=True)}

        with nest.loop(count, "tile") as step:
            top = nest.let("top", (first + step) * tile.rows)
            height = nest.let("rows", tir.min(_count(rows) - top, tile.rows))
            left = substitute(self._left, row_at(top) | {k: tir.const(0, "int64")})
            ahead = _shifted(upcoming, (part * count + step) * pace * depth)
            strides = substitute([row_stride, self._stride(self._left, k, set())], at)
            addresses = [_address(each) for each in (left, source, sums[0, 0], ahead)]
            nest.evaluate(
                tir.Call(
                    "int32",
                    kernel,
                    [*addresses, height, depth, *strides, substitute(stride, at), pace],
                )
            )
            with nest.loop(height, "i") as i, nest.loop(width, "j", ForKind.VECTORIZED) as j:
                store = substitute(
                    self._finish, row_at(top + i) | {self._product.column.var: start + j}
                )
                value = rewrite(store.value, lambda n: sums[i, j] if _reads(n, self._result) else n)
                nest.emit(store.replace(value=value))

    def _pack(self, at: dict[Var, PrimExpr], start: PrimExpr, width: PrimExpr) -> tir.Buffer:
        nest, tile = self._nest, self.tile
        packed = nest.allocate([self._depth, tile.width], tile.dtype, "packed")
        with nest.loop(self._depth, "k") as k:
            with nest.loop(tile.width, "j", ForKind.VECTORIZED) as j:
                nest.store(packed, [k, j], 0)
            with nest.loop(width, "j", ForKind.VECTORIZED) as j:
                nest.store(packed, [k, j], self._right(at, k, start + j))
        return packed


def _count(axes: list[tir.IterVar]) -> PrimExpr:
    return product(axis.dom.extent for axis in axes)


def _reads(node: object, buffer: tir.Buffer) -> bool:
    return isinstance(node, tir.BufferLoad) and node.buffer is buffer


def _address(element: PrimExpr) -> PrimExpr:
    assert isinstance(element, tir.BufferLoad)
    return address_of(element)


def _shifted(element: PrimExpr, distance: PrimExpr) -> PrimExpr:
    assert isinstance(element, tir.BufferLoad)
    return element.buffer[*element.indices[:-1], element.indices[-1] + distance]
