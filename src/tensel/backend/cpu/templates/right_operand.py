"""How a matmul reads its right operand: the K blocks, and whether each is packed or read in place.

| The operand | is read |
|---|---|
| Packed at compile time, or row-major and narrow | in place |
| Transposed | in place by `dot_kernel` if an M block has few tiles, and otherwise packed |
| Of a few columns | by `dot_kernel`, from a transposed copy |
| Anything else | packed |

M may be symbolic, so the kernel holds the code of every strategy that may apply, and chooses at run
time.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tensel import tir
from tensel.backend.cpu.templates.dot_kernel import call_dot_kernel, most_dot_columns
from tensel.backend.cpu.templates.inner_product import InnerProduct
from tensel.backend.cpu.templates.microkernel import (
    K_STEPS_PER_CALL,
    StridedMatrix,
    TemplateNest,
    Tile,
    TileCall,
    advance,
    cache_line_elements,
    call_micro_kernel,
    on_matrix_unit,
)
from tensel.backend.cpu.templates.operand_layouts import (
    LeftLayout,
    depths_in_memory_order,
    find_right_layout,
    suits_dot_kernel,
    transposed_stride,
)
from tensel.backend.cpu.templates.packing import pack, pack_reordered, padded_steps
from tensel.ir import dtype as dtypes
from tensel.ir.traversal import substitute
from tensel.stages.contraction import Contraction, at, at_point, flat_position, points
from tensel.tir.expr import ExprLike, PrimExpr, Var, as_expr, is_constant

# From this many register tiles in a task, narrow weights such as float16 are widened once, into a
# packed panel. With fewer, it is cheaper to widen them in registers on each load.
_MIN_TILES_TO_WIDEN = 8
# The horizontal sums that end one tile of `dot_kernel` cost as much as packing this many K steps.
_HORIZONTAL_SUM_COST = 16


class Task(NamedTuple):
    """One iteration of a matmul's parallel loop: consecutive register tiles times one panel."""

    batch: dict[Var, PrimExpr]
    panel: PrimExpr
    first_tile: PrimExpr
    tiles: PrimExpr
    # The largest `tiles` of any task, and of any M block. Strategies differ in their rounding, so
    # they are chosen by the second, which does not depend on the number of threads.
    max_tiles: PrimExpr
    block_tiles: PrimExpr
    # Several tasks share the prefetch of the next panel. This one fetches share `part` of `parts`.
    part: ExprLike
    parts: ExprLike


class KBlock(NamedTuple):
    """A range of K: whole taps of a convolution, or some K steps of a matmul's only tap."""

    first_tap: ExprLike
    taps: ExprLike
    first_step: ExprLike
    steps: PrimExpr


# One way to read a K block. Given a register tile's call and its index within the task, it writes
# the call of a micro-kernel, under the run-time condition on which this way applies.
Strategy = Callable[[TileCall, PrimExpr], None]


class RightOperand:
    """Chooses the register tile and the K blocks of a matmul, and writes its packing and calls."""

    def __init__(
        self, nest: TemplateNest, matmul: Contraction, left_layout: LeftLayout, inner: InnerProduct
    ) -> None:
        self._nest = nest
        self._matmul = matmul
        self._taps = left_layout.taps
        tile, self._panel_stride = find_right_layout(matmul, nest.target, inner)
        self.tile = on_matrix_unit(nest.target, tile)
        # Packing may widen the operand. This tile reads it in place, in its own dtype.
        self._in_place_tile = self.tile._replace(inner=inner)
        is_packed = not self.is_in_place
        self._column_stride = transposed_stride(matmul, left_layout, inner) if is_packed else None
        self._is_narrow: PrimExpr = tir.const(False)
        if is_packed and self._column_stride is None and suits_dot_kernel(left_layout, inner):
            n, lanes = matmul.column.dom.extent, self.tile.lanes
            # Each column takes a horizontal sum, which a vector of K for each must repay.
            is_long = points(matmul.depths) >= n * lanes
            fills_vectors = points(left_layout.within_tap.axes) >= lanes // 2
            self._is_narrow = nest.settled((n <= most_dot_columns(lanes)) & is_long & fills_vectors)
        is_narrow_always = is_constant(self._is_narrow, 1)
        order = depths_in_memory_order(matmul) if is_packed and not is_narrow_always else None
        self._memory_order = order
        self._is_transposed = order == [axis for axis in matmul.depths if axis in (order or ())]
        # The dot kernel runs its vectors along K, so its K blocks start at whole vectors.
        self._k_alignment = 1 if self._column_stride is None else self.tile.lanes
        # Both depths count K steps, not elements.
        self.tap_depth = tir.ceildiv(points(left_layout.within_tap.axes), inner.group)
        self.depth = points(self._taps) * self.tap_depth
        # In elements. A K block of the panel, the next K block and an M block each get this much.
        self.cache_budget = nest.target.cache_bytes // 4 // dtypes.itemsize(inner.total)
        block_steps = self.cache_budget // self.tile.width
        if self._column_stride is not None or not is_constant(self._is_narrow, 0):
            # The dot kernel takes a K block in one call, and each lane's sum must stay short.
            block_steps = min(block_steps, K_STEPS_PER_CALL * self.tile.lanes)
        self.k_blocks = tir.max(tir.ceildiv(self.depth, block_steps), 1)
        if self._taps:
            self.k_blocks = tir.max(tir.min(self.k_blocks, points(self._taps)), 1)
        self.k_blocks = nest.settled(self.k_blocks)

    @property
    def is_in_place(self) -> bool:
        """Whether the operand's layout lets the micro-kernel read it in place for any M."""
        return self._panel_stride is not None

    def k_block(self, index: PrimExpr) -> KBlock:
        """Splits K evenly: between the taps if there are several, and otherwise between K steps."""
        total, unit = (points(self._taps), 1) if self._taps else (self.tap_depth, self._k_alignment)
        if is_constant(self.k_blocks, 1):
            return KBlock(0, points(self._taps), 0, self.tap_depth)

        def boundary(index: PrimExpr) -> PrimExpr:
            return index * tir.ceildiv(total, unit) // self.k_blocks * unit

        start = self._nest.let("start", boundary(index))
        end = boundary(index + 1) if unit == 1 else tir.min(boundary(index + 1), total)
        length = self._nest.let("length", end - start)
        if self._taps:
            return KBlock(start, length, 0, self.tap_depth)
        return KBlock(0, 1, start, length)

    def columns(self, task: Task) -> PrimExpr:
        """The width of the task's panel. The last panel may be narrower than the tile."""
        n = self._matmul.column.dom.extent
        if self._matmul.analyzer().can_prove_equal(n % self.tile.width, 0):
            return as_expr(self.tile.width, n.dtype)
        return tir.min(n - task.panel * self.tile.width, self.tile.width)

    def strategies(
        self, task: Task, k_block: KBlock, whole_panel: tir.Buffer | None
    ) -> list[Strategy]:
        """The ways to read a K block, of which exactly one applies at run time.

        Any packing that they need is written here, ahead of the loop over the tiles. `whole_panel`
        is the result of `pack_whole_panel`.
        """
        tile = self.tile
        if whole_panel is not None:
            origin = whole_panel[self._first_panel_row(k_block), 0]
            return [self._from_panel(True, tile, StridedMatrix(origin, tile.panel_width))]
        if self._panel_stride is not None:
            return self._in_place(task, k_block, substitute(self._panel_stride, task.batch))
        if is_constant(self._is_narrow, 1):
            return [self._narrow(task, k_block)]
        if self._column_stride is None:
            narrow = [] if is_constant(self._is_narrow, 0) else [self._narrow(task, k_block)]
            return [*narrow, self._packed(task, k_block, tile, ~self._is_narrow)]
        dots_are_cheaper = task.block_tiles * _HORIZONTAL_SUM_COST * self.k_blocks <= self.depth
        is_narrow = self._matmul.column.dom.extent <= most_dot_columns(tile.lanes)
        by_dots = self._nest.let("by_dots", dots_are_cheaper | is_narrow)
        stride = substitute(self._column_stride, task.batch)
        return [
            self._packed(task, k_block, tile, ~by_dots),
            self._by_dot_kernel(task, k_block, stride, by_dots),
        ]

    def _element(self, task: Task, k: ExprLike, column: PrimExpr) -> PrimExpr:
        place = at_point(self._matmul.depths, k) | at([self._matmul.column], [column])
        return substitute(self._matmul.right, task.batch | place)

    def _first_panel_row(self, k_block: KBlock) -> PrimExpr:
        return k_block.first_tap * self.tap_depth + k_block.first_step

    def _origin(self, task: Task, k_block: KBlock, k_stride: ExprLike) -> PrimExpr:
        """The first element of a K block of the task's panel, in the operand's own buffer."""
        panel_origin = self._element(task, 0, task.panel * self.tile.width)
        return advance(panel_origin, self._first_panel_row(k_block) * k_stride)

    def _from_panel(
        self,
        condition: ExprLike,
        tile: Tile,
        panel: StridedMatrix,
        upcoming: Callable[[PrimExpr], StridedMatrix | None] = lambda tile_index: None,
    ) -> Strategy:
        """Calls the micro-kernel on `panel`. `upcoming` says what each tile should prefetch."""

        def multiply(call: TileCall, tile_index: PrimExpr) -> None:
            with self._nest.when(condition):
                call_micro_kernel(self._nest, tile, call, panel, upcoming(tile_index))

        return multiply

    def _in_place(self, task: Task, k_block: KBlock, stride: PrimExpr) -> list[Strategy]:
        """Reads the operand where it lies, unless enough tiles share it to repay widening it."""
        nest, tile, inner = self._nest, self.tile, self.tile.inner
        panel = StridedMatrix(self._origin(task, k_block, stride), stride)
        is_direct: ExprLike = True
        widened = []
        if inner.group == 1 and inner.right != inner.total:
            is_direct = task.tiles < _MIN_TILES_TO_WIDEN
            wide_tile = tile._replace(inner=inner.plain(inner.total))
            widened.append(self._packed(task, k_block, wide_tile, ~is_direct))
        if not is_constant(stride, tile.panel_width):
            return [*widened, self._from_panel(is_direct, tile, panel)]
        # The panels are dense, so the next K block or panel follows this one in memory. Every tile
        # prefetches an equal share of it, and at most one cache line for each K step.
        share = tir.ceildiv(tile.panel_width, task.tiles * task.parts)
        per_step = nest.let("lookahead_stride", tir.min(share, cache_line_elements(inner.right)))
        steps = k_block.taps * k_block.steps

        def upcoming(tile_index: PrimExpr) -> StridedMatrix:
            fetched = (task.part * task.tiles + tile_index) * per_step * steps
            return StridedMatrix(advance(panel.origin, stride * steps + fetched), per_step)

        return [*widened, self._from_panel(is_direct, tile, panel, upcoming)]

    def _by_dot_kernel(
        self, task: Task, k_block: KBlock, column_stride: PrimExpr, condition: PrimExpr
    ) -> Strategy:
        """Reads a transposed operand where it lies."""
        tile = self._in_place_tile
        origin = self._origin(task, k_block, 1)
        # Prefetch the next K block, or after the last one, the first K block of the next panel.
        is_last = k_block.first_step + k_block.steps == self.depth
        to_next_panel = tile.width * column_stride - k_block.first_step
        to_next_block = tir.Select.of(is_last, to_next_panel, k_block.steps)
        # One call prefetches from one column in each group of `tile.vectors`. Where the task has
        # more tiles than a group has columns, several tiles share the prefetch of a column.
        tiles_per_column = self._nest.let("sharing", tir.max(task.tiles // tile.vectors, 1))
        per_step = tir.ceildiv(tile.lanes, tiles_per_column)

        def multiply(call: TileCall, tile_index: PrimExpr) -> None:
            column, share = tile_index // tiles_per_column, tile_index % tiles_per_column
            fetched = column * column_stride + share * per_step * (k_block.steps // tile.lanes)
            right = StridedMatrix(origin, column_stride)
            upcoming = StridedMatrix(advance(origin, to_next_block + fetched), per_step)
            with self._nest.when(condition):
                call_dot_kernel(self._nest, tile, call, self.columns(task), right, upcoming)

        return multiply

    def _narrow(self, task: Task, k_block: KBlock) -> Strategy:
        """Copies a K block of each column to a row of a buffer, and calls the dot kernel on it."""
        nest, tile, columns = self._nest, self.tile, self._matmul.column.dom.extent
        shape = most_dot_columns(tile.lanes), self._most_steps()
        copy = nest.allocate(shape, tile.inner.right, "columns")
        size = [columns, k_block.taps * k_block.steps]
        with nest.when(self._is_narrow), nest.rows(size) as (j, k):
            element = self._element(task, self._first_panel_row(k_block) + k, j)
            nest.store(copy, [j, k], element.astype(copy.dtype))
        right, nothing = StridedMatrix(copy[0, 0], shape[1]), StridedMatrix(copy[0, 0], 0)

        def multiply(call: TileCall, tile_index: PrimExpr) -> None:
            with nest.when(self._is_narrow):
                call_dot_kernel(nest, tile, call, columns, right, nothing)

        return multiply

    def _most_steps(self) -> PrimExpr:
        """The K steps in the largest K block."""
        unit = self.tap_depth if self._taps else self._k_alignment
        return tir.ceildiv(tir.ceildiv(self.depth, tir.max(unit, 1)), self.k_blocks) * unit

    def _packed(self, task: Task, k_block: KBlock, tile: Tile, condition: ExprLike) -> Strategy:
        """Packs a K block of the panel into a buffer of the task, and reads that."""
        nest, group = self._nest, tile.inner.group
        shape = padded_steps(tile, self._most_steps()), tile.panel_width
        packed = nest.allocate(shape, tile.inner.right, "packed")
        first_k = self._first_panel_row(k_block) * group
        depth = k_block.taps * k_block.steps * group
        if group > 1:  # The last group may reach past the end of K.
            depth = tir.min(depth, points(self._matmul.depths) - first_k)

        def read(k: PrimExpr, j: PrimExpr) -> PrimExpr:
            return self._element(task, first_k + k, task.panel * tile.width + j)

        size = depth, self.columns(task)
        with nest.when(condition):
            pack(nest, tile, lambda k, j: packed[k, j], read, size, self._is_transposed)
        return self._from_panel(condition, tile, StridedMatrix(packed[0, 0], tile.panel_width))

    def pack_whole_panel(self, task: Task) -> tir.Buffer | None:
        """Packs all of K at once, if memory has the K axes in another order than the loops do.

        That is the case for convolution weights with the filter taps innermost, where one K block
        would be scattered through the whole panel. For other operands this returns None.
        """
        tile, matmul, order = self.tile, self._matmul, self._memory_order
        if order is None or self._is_transposed or tile.inner.group > 1:
            return None
        packed = self._nest.allocate([self.depth, tile.width], tile.inner.right, "packed")

        def in_memory_order(k: PrimExpr) -> dict[Var, PrimExpr]:
            return at_point(matmul.depths, 0) | at_point(order, k)

        def read(k: PrimExpr, j: PrimExpr) -> PrimExpr:
            column = at([matmul.column], [task.panel * tile.width + j])
            return substitute(matmul.right, task.batch | in_memory_order(k) | column)

        def row_of(k: PrimExpr) -> PrimExpr:
            return substitute(flat_position(matmul.depths), in_memory_order(k))

        size = self.depth, self.columns(task)
        pack_reordered(self._nest, tile, lambda k, j: packed[k, j], read, size, row_of)
        return packed
