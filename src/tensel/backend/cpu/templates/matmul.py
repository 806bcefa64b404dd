"""The matmul template: the loops around the micro-kernel. It also runs convolutions.

    for batch, M block, panel, part of the M block:         # parallel: one task each
        for K block:
            panel = right[K block, columns]                 # in place, or packed here
            for register tile in the task's rows:
                sums[tile] += left[rows, K block] @ panel   # the micro-kernel
                if this is the last K block:
                    result[rows, columns] = epilogue(sums[tile])

The block sizes:

- A register tile fills the vector registers (`microkernel.choose_tile`).
- A K block of a panel fills a quarter of the cache, so that each tile finds it there.
- An M block of the left operand fills another quarter, so that each panel finds it there.
- An M block is split into parts only if the threads would otherwise have too few tasks.

A matmul of a few rows whose right operand would have to be packed is `streaming` instead.

In a convolution, M counts the output pixels, N the filters, and K the filter taps times the input
channels. `left_operand` and `right_operand` decide whether each operand is read in place or copied.
"""

from __future__ import annotations

from collections.abc import Callable, Container

from tensel import tir
from tensel.backend.cpu.templates.inner_product import choose_inner_product
from tensel.backend.cpu.templates.left_operand import prepare_left
from tensel.backend.cpu.templates.microkernel import (
    IndirectMatrix,
    StridedMatrix,
    TemplateNest,
    TileCall,
)
from tensel.backend.cpu.templates.packing import IndexFunction
from tensel.backend.cpu.templates.right_operand import RightOperand, Task
from tensel.backend.cpu.templates.streaming import MOST_STREAMED_ROWS, stream_rows
from tensel.ir import dtype as dtypes
from tensel.ir.traversal import substitute
from tensel.optimize.machine import AddFunction
from tensel.stages.contraction import (
    Contraction,
    as_contraction,
    at,
    at_point,
    constant_points,
    nontrivial_axes,
    points,
    runs_along,
    strided_axes,
)
from tensel.stages.epilogue import Nest, find_epilogue
from tensel.target import Target
from tensel.tir.analysis import loads
from tensel.tir.builder import NestBuilder
from tensel.tir.compensation import CompensatedSums
from tensel.tir.expr import ExprLike, PrimExpr, Var, is_constant
from tensel.tir.op import product, thread_count, unravel
from tensel.tir.stage import Stage
from tensel.tir.stmt import ForKind

# With fewer register tiles than this, a task would not repay loading its panel.
_MIN_TILES_PER_TASK = 2
# A task that packs its panel has at least this many, or a quarter as many on many threads.
_MIN_TILES_TO_PACK = 32
# The register tiles in an M block if the right operand is cheap to read again.
_SMALL_M_BLOCK = 8
# The same for a shallow K: the hardware prefetches only a few rows of the result at once.
_SHALLOW_M_BLOCK = 4
# With a K up to this, writing the result takes longer than computing it.
_SHALLOW = 16
# A task of a streamed matmul has at most this many columns, so that its sums stay in the L1 cache.
_MOST_STREAMED_COLUMNS = 1024
# With this many rows in an M block, loading a panel is a small part of the block's work.
_MIN_ROWS_PER_M_BLOCK = 288
# Past this many K steps, a tile adds up so many micro-kernel calls that it uses Kahan summation.
_COMPENSATED_DEPTH = 16384
_TINY = 4

# A method of `CompensatedSums`, which acts on one row of sums.
_KahanStep = Callable[[CompensatedSums, NestBuilder, list[ExprLike]], None]


def is_tiny_matmul(stage: Stage) -> bool:
    """Whether K and N are so small, as when points are rotated, that vectors should run along M."""
    is_small = all(0 < constant_points(x) <= _TINY for x in (stage.reduced, stage.spatial[-1:]))
    return is_small and as_contraction(stage) is not None


def matmul_nest(
    stages: list[Stage], outputs: Container[tir.Buffer], target: Target, add_function: AddFunction
) -> Nest | None:
    """The loop nest for the first stage and its epilogue, if that stage is a contraction."""
    stage, *later = stages
    if (contraction := as_contraction(stage)) is None:
        return None
    # With a few columns, an epilogue would fill few lanes of each vector.
    is_narrow = 0 < constant_points([contraction.column]) < _TINY
    epilogue = find_epilogue(stage, [] if is_narrow else later, outputs)
    nest = TemplateNest(target, add_function)
    writer = _MatmulWriter(nest, contraction, stage.buffer, epilogue.store)
    return Nest(writer.write(), [stage, *epilogue.stages])


class _MatmulWriter:
    def __init__(
        self, nest: TemplateNest, matmul: Contraction, result: tir.Buffer, epilogue: tir.BufferStore
    ) -> None:
        self._nest = nest
        self._result = result
        self._epilogue = epilogue
        right = matmul.right
        if matmul.batches and isinstance(right, tir.BufferLoad):
            # In a grouped convolution, this separates the group from the column within the group.
            right = right.replace(indices=list(map(matmul.analyzer().simplify, right.indices)))
        inner = choose_inner_product(nest.target, matmul.left.dtype, right.dtype, result.dtype)
        left, self._left_layout = prepare_left(nest, matmul, inner)
        self._matmul = matmul._replace(left=left, right=right)
        self._right = RightOperand(nest, self._matmul, self._left_layout, inner)
        self._tile = self._right.tile
        self._m = points(matmul.rows)
        self._n = matmul.column.dom.extent

    def write(self) -> tir.Stmt:
        nest, matmul, right = self._nest, self._matmul, self._right
        is_streamed: PrimExpr = tir.const(False)
        if not right.is_in_place and runs_along(matmul.right, matmul.column.var, matmul.analyzer()):
            is_short = (self._m <= MOST_STREAMED_ROWS) & (
                points(matmul.depths) <= _COMPENSATED_DEPTH
            )
            is_streamed = nest.settled(is_short & (self._n >= self._tile.lanes))
        with nest.unless_empty([*matmul.batches, *matmul.rows, matmul.column]):
            if isinstance(is_streamed, tir.IntImm):
                (self._streamed if is_streamed.value else self._tiled)()
            else:
                with nest.when(is_streamed):
                    self._streamed()
                with nest.otherwise():
                    self._tiled()
        return nest.finish()

    def _streamed(self) -> None:
        """The parallel loop for a few rows, which gives each task a range of columns."""
        nest, matmul, rows, width = self._nest, self._matmul, self._m, self._tile.width
        batches, depth = points(matmul.batches), points(matmul.depths)
        shares = tir.ceildiv(tir.max(nest.let("threads", thread_count()), 1), batches)
        widest = tir.min(tir.ceildiv(self._n, shares * width) * width, _MOST_STREAMED_COLUMNS)
        widest = nest.let("widest", widest)
        grid = [batches, tir.ceildiv(self._n, widest)]
        cost = {"cost": depth * widest // 4}
        with nest.loop(product(grid), "task", ForKind.PARALLEL, cost) as task:
            batch, piece = map(nest.let, ("batch", "piece"), unravel(task, grid))
            place, first = at_point(matmul.batches, batch), piece * widest
            columns = nest.let("columns", tir.min(self._n - first, widest))
            sums = nest.allocate([MOST_STREAMED_ROWS, widest], self._result.dtype, "sums")

            def left(i: PrimExpr, k: PrimExpr) -> PrimExpr:
                at_k = place | at_point(matmul.depths, k)
                return substitute(matmul.left, at_k | at_point(matmul.rows, i))

            def right(k: PrimExpr, j: PrimExpr) -> PrimExpr:
                at_k = place | at_point(matmul.depths, k)
                return substitute(matmul.right, at_k | at([matmul.column], [first + j]))

            with nest.rows([rows, columns]) as (i, j):
                nest.store(sums, [i, j], 0)
            stream_rows(nest, (rows, depth, columns), left, right, lambda i, j: sums[i, j], widest)
            with nest.loop(rows, "i") as i:
                row = place | at_point(matmul.rows, i)
                self._apply_epilogue(row, first, columns, lambda j: sums[i, j])

    def _tiled(self) -> None:
        """The parallel loop that gives each task one panel and a range of register tiles."""
        nest, tile, batches = self._nest, self._tile, self._matmul.batches
        panels = tir.ceildiv(self._n, tile.width)
        tiles = nest.let("tiles", tir.ceildiv(self._m, tile.rows))
        m_blocks = nest.let("blocks", tir.ceildiv(tiles, self._tiles_per_m_block()))
        block_tiles = nest.let("block_tiles", tir.ceildiv(tiles, m_blocks))
        wanted, whole_blocks = nest.wanted_tasks(), points(batches) * m_blocks * panels
        min_tiles: ExprLike = _MIN_TILES_PER_TASK
        if not self._right.is_in_place:  # Every part packs the panel for itself.
            min_tiles = tir.Select.of(wanted > 8 * whole_blocks, 1, 4) * _MIN_TILES_TO_PACK // 4
        parts = tir.min(tir.ceildiv(wanted, whole_blocks), tiles // (m_blocks * min_tiles))
        parts = nest.let("parts", tir.max(parts, 1))
        row_ranges = m_blocks * parts
        max_tiles = nest.let("most_tiles", tir.ceildiv(tiles, row_ranges))
        # A thread takes consecutive tasks. Where batches share the rows of the result, the
        # M block is outermost, so that two threads seldom write to the same row.
        m_block_axis = 0 if self._matmul.is_interleaved else len(batches)
        grid = [*(axis.dom.extent for axis in batches), panels, parts]
        grid.insert(m_block_axis, m_blocks)
        cost = {"cost": max_tiles * (self._right.depth + 16) * tile.cycles}
        with nest.loop(product(grid), "task", ForKind.PARALLEL, cost) as task:
            indices = list(unravel(task, grid))
            m_block = nest.let("block", indices.pop(m_block_axis))
            names = [*(axis.var.name for axis in batches), "panel", "part"]
            *batch, panel, part = map(nest.let, names, indices)
            row_range = m_block * parts + part
            first = nest.let("first_tile", row_range * tiles // row_ranges)
            count = nest.let("count", (row_range + 1) * tiles // row_ranges - first)
            # The parts of an M block share the prefetch of the next panel. With several
            # K blocks they cannot: each part needs the whole of the next K block itself.
            prefetch_share = (part, parts) if is_constant(self._right.k_blocks, 1) else (0, 1)
            self._task(
                Task(
                    at(batches, batch), panel, first, count, max_tiles, block_tiles, *prefetch_share
                )
            )

    def _tiles_per_m_block(self) -> PrimExpr:
        right, tile = self._right, self._tile
        # The windows of a convolution overlap, so a row adds only one tap to the working set.
        row_size = tir.max(right.tap_depth, tile.width)
        fitting = tir.max(right.cache_budget // row_size, _MIN_ROWS_PER_M_BLOCK) // tile.rows
        if not right.is_in_place:
            return self._nest.settled(
                tir.Select.of(right.depth <= _SHALLOW, _SHALLOW_M_BLOCK, fitting)
            )
        # If the whole right operand stays in the cache, reading it again is cheap. Small M blocks
        # are then better: they finish each row of the result while that row is in the cache.
        is_resident = right.depth * self._n <= right.cache_budget
        return tir.Select.of(is_resident, _SMALL_M_BLOCK, fitting)

    def _task(self, task: Task) -> None:
        """The loops of one task, over K blocks and register tiles."""
        nest, tile, layout, right = self._nest, self._tile, self._left_layout, self._right
        # With one K block a tile is finished before the next starts, so all use the same sums.
        has_one_k_block = right.k_blocks == 1
        live_tiles = tir.Select.of(has_one_k_block, 1, task.max_tiles)
        sums = nest.allocate([live_tiles, tile.rows, tile.width], tile.inner.total, "sums")
        is_compensated = nest.settled(right.depth > _COMPENSATED_DEPTH) & dtypes.is_float(
            sums.dtype
        )
        kahan = (
            None if is_constant(is_compensated, 0) else CompensatedSums(nest, sums, is_compensated)
        )
        tap_offsets = nest.allocate([points(layout.taps)], "int64", "tap_offsets")
        row_offsets = nest.allocate([tile.rows], "int64", "row_offsets")
        k_stride = substitute(layout.within_tap.stride, task.batch) * tile.inner.group
        left = IndirectMatrix(self._matmul.left.buffer, row_offsets[0], tap_offsets[0], k_stride)
        whole_panel = right.pack_whole_panel(task)
        with nest.loop(right.k_blocks, "reduction_block") as k_index:
            is_last = k_index == right.k_blocks - 1
            k_block = right.k_block(k_index)
            with nest.loop(k_block.taps, "tap") as tap:
                place = task.batch | at_point(layout.taps, k_block.first_tap + tap)
                offset = substitute(layout.tap_offset, place)
                nest.store(tap_offsets, [tap], offset + k_block.first_step * k_stride)
            strategies = right.strategies(task, k_block, whole_panel)
            with nest.loop(task.tiles, "tile") as tile_index:
                top_row = nest.let("top_row", (task.first_tile + tile_index) * tile.rows)
                rows = nest.let("rows", tir.min(self._m - top_row, tile.rows))
                self._fill_row_offsets(task, row_offsets, top_row, rows)
                slot = nest.let("slot", tir.Select.of(has_one_k_block, 0, tile_index))

                def compensate(step: _KahanStep, when: ExprLike = True) -> None:
                    if kahan is not None:
                        with nest.when(is_compensated & when), nest.loop(rows, "i") as i:
                            step(kahan, nest, [slot, i])

                compensate(CompensatedSums.start, k_index == 0)
                call = TileCall(
                    rows,
                    k_block.taps,
                    k_block.steps,
                    left,
                    StridedMatrix(sums[slot, 0, 0], tile.width),
                    accumulate=k_index > 0,
                    after_call=lambda: compensate(CompensatedSums.settle),
                )
                for multiply in strategies:
                    multiply(call, tile_index)
                compensate(CompensatedSums.finish, is_last)
                with nest.when(is_last), nest.loop(rows, "i") as i:
                    row, left_edge = self._at_row(task, top_row + i), task.panel * tile.width
                    columns = right.columns(task)
                    self._apply_epilogue(row, left_edge, columns, lambda j: sums[slot, i, j])

    def _fill_row_offsets(
        self, task: Task, table: tir.Buffer, top_row: PrimExpr, rows: PrimExpr
    ) -> None:
        """Finding a pixel takes divisions, so a tile within one row of an image finds only one."""
        nest, axes, offset = self._nest, self._matmul.rows, self._left_layout.row_offset

        def fill(place_of: Callable[[PrimExpr], dict[Var, PrimExpr]]) -> None:
            with nest.loop(rows, "i") as i:
                # Lowering simplifies the value of a let, but not a stored value.
                nest.store(table, [i], nest.let("offset", substitute(offset, place_of(i))))

        even = strided_axes(self._matmul.analyzer(), offset, axes, {axis.var for axis in axes})
        if len(even.axes) == len(axes):
            fill(lambda i: self._at_row(task, top_row + i))
            return
        first = {var: nest.let(var.name, i) for var, i in self._at_row(task, top_row).items()}
        x = nontrivial_axes(axes)[-1]
        with nest.when(first[x.var] + rows <= x.dom.extent):
            fill(lambda i: first | {x.var: first[x.var] + i})
        with nest.otherwise():
            fill(lambda i: self._at_row(task, top_row + i))

    def _at_row(self, task: Task, row: PrimExpr) -> dict[Var, PrimExpr]:
        return task.batch | at_point(self._matmul.rows, row)

    def _apply_epilogue(
        self, row: dict[Var, PrimExpr], first: PrimExpr, columns: PrimExpr, sums: IndexFunction
    ) -> None:
        """Stores some `columns` of a finished row, from the `first` on, through the epilogue."""
        # An epilogue is a long chain of dependent instructions. Taking two vectors at a time, where
        # the tile has an even number, lets the processor overlap two chains.
        annotations = {"vectors": 2 - self._tile.vectors % 2}
        with self._nest.loop(columns, "j", ForKind.VECTORIZED, annotations) as j:
            from_sums = dict.fromkeys(loads(self._epilogue, self._result), sums(j))
            place = row | at([self._matmul.column], [first + j])
            store = substitute(self._epilogue, from_sums | place)
            self._nest.emit_prefetching(store, self._prefetch_distance())

    def _prefetch_distance(self) -> PrimExpr:
        """To the elements that are stored soon: further down, or after a short M block, right."""
        down, right = self._tile.rows * 2 * self._n, self._right
        if right.is_in_place:
            return down
        return self._nest.settled(
            tir.Select.of(right.depth <= _SHALLOW, 2 * self._tile.width, down)
        )
