"""The attention template: two matmuls with an online softmax between them, as in FlashAttention.

    for head, block of queries:                             # parallel: one task each
        for block of keys:
            pack the block's keys and values
            for register tile of queries:
                scores = formula(queries @ keys)            # scaling, masks, biases
                peak = max(old peak, max(scores))           # for each row
                total *= exp(old peak - peak); output *= exp(old peak - peak)
                weights = exp(scores - peak)
                total += sum(weights); output += weights @ values
        result = epilogue(output, total)

A row's peak is the running maximum of its scores. Only one tile's scores for one block of keys
exist at a time, so memory does not grow with queries times keys. Both matmuls call the micro-kernel
of the matmul template, or for a few queries are `streaming`. The constants below give the reason
for each block size.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container
from typing import NamedTuple

from tensel import tir
from tensel.backend.cpu.templates.inner_product import InnerProduct, choose_inner_product
from tensel.backend.cpu.templates.microkernel import (
    IndirectMatrix,
    StridedMatrix,
    TemplateNest,
    Tile,
    TileCall,
    call_micro_kernel,
    choose_tile,
)
from tensel.backend.cpu.templates.packing import Element, Size, pack, padded_steps
from tensel.backend.cpu.templates.streaming import MOST_STREAMED_ROWS, stream_columns, stream_rows
from tensel.ir.traversal import substitute
from tensel.optimize.machine import AddFunction
from tensel.stages.attention import Attention, exp_of_nonpositive, find_attention
from tensel.stages.contraction import analyzer_for, at, at_point, points, runs_along
from tensel.stages.epilogue import Nest
from tensel.target import Target
from tensel.tir.analysis import loads
from tensel.tir.compensation import CompensatedSums
from tensel.tir.expr import ExprLike, PrimExpr, Ramp, Var, as_expr, is_constant
from tensel.tir.op import fold_lanes
from tensel.tir.stage import Stage
from tensel.tir.stmt import ForKind

# With 64 features, a block's packed keys and values take 256 KiB, and a tile's scores 12 KiB.
_KEYS_PER_BLOCK = 512
# Each task packs all keys, at the cost of about three tiles of queries, so a task has many tiles.
_MAX_TILES_PER_TASK = 48
# With few heads, the queries are split further for the threads' sake, down to this many tiles.
_MIN_TILES_PER_TASK = 4
# Since each task packs, there are only this share of the usual number.
_FEWER_TASKS = 4
# Past this many keys, a row adds up so many blocks that it uses Kahan summation.
_COMPENSATED_KEYS = 8192


class _ScoreTile(NamedTuple):
    """The scores of `rows` queries from the row `top` on, for one block of keys."""

    scores: tir.Buffer
    top: PrimExpr
    rows: PrimExpr
    first_key: PrimExpr
    key_count: PrimExpr


class _Operand(NamedTuple):
    """A block of keys or of values: its packed panels, and its elements where they lie."""

    panels: tir.Buffer
    element: Element
    is_transposed: bool


def attention_nest(
    stages: list[Stage],
    outputs: Container[tir.Buffer],
    target: Target,
    add_function: AddFunction,
    operand_dtype: str,
) -> Nest | None:
    """The loop nest for the stages that form an attention, if there are such stages.

    The nest must run in the place of the last of its stages. The operands of both matmuls are
    rounded to `operand_dtype` if the target has a dot-product instruction for that dtype.
    """
    if (found := find_attention(stages, outputs)) is None:
        return None
    dtype = found.first.buffer.dtype
    inner = choose_inner_product(target, operand_dtype, operand_dtype, dtype)
    if inner.group == 1:  # Without a dot-product instruction, rounding would gain nothing.
        inner = InnerProduct.plain(dtype)
    writer = _AttentionWriter(TemplateNest(target, add_function), found, inner)
    return Nest(writer.write(), found.stages)


def raised_peak(peak: PrimExpr, score: PrimExpr) -> PrimExpr:
    """A maximum in one instruction. It ignores a NaN score, which still makes the total NaN."""
    return tir.Select(score > peak, score, peak)


def _stream(
    nest: TemplateNest,
    size: tuple[PrimExpr, PrimExpr, PrimExpr],
    left: tuple[tir.Buffer, ExprLike],
    right: _Operand,
    sums: tuple[tir.Buffer, ExprLike],
    accumulate: bool,
) -> None:
    """`_AttentionWriter._matmul` for a few queries."""

    def rows_of(buffer: tir.Buffer, first: ExprLike) -> Element:
        return lambda i, j: buffer[first + i, j]

    if not accumulate:
        with nest.rows([size[0], size[2]]) as (i, j):
            nest.assign(rows_of(*sums)(i, j), 0)
    operands = rows_of(*left), right.element, rows_of(*sums)
    if right.is_transposed:
        stream_columns(nest, size, *operands)
    else:
        stream_rows(nest, size, *operands, width=sums[0].shape[1])


class _AttentionWriter:
    """Writes the nest. Rows are counted from the first query of the task."""

    def __init__(self, nest: TemplateNest, attention: Attention, inner: InnerProduct) -> None:
        self._nest = nest
        self._attention = attention
        self._inner = inner
        self._dtype = inner.total
        *self._head_axes, query_axis, key_axis = attention.first.spatial
        self._query_count = query_axis.dom.extent
        self._key_count = key_axis.dom.extent
        self._key_features = attention.first.reduced[0].dom.extent
        self._value_features = attention.second.weighted_sum.spatial[-1].dom.extent
        self._key_tile = choose_tile(nest.target, inner, self._key_count)
        self._value_tile = choose_tile(nest.target, inner, self._value_features)
        self._tile_rows = min(self._key_tile.rows, self._value_tile.rows)
        self._block_size = _KEYS_PER_BLOCK // self._key_tile.width * self._key_tile.width
        self._is_compensated = self._key_count > _COMPENSATED_KEYS
        self._is_streamed = nest.settled(self._query_count <= MOST_STREAMED_ROWS)

    def write(self) -> tir.Stmt:
        """The parallel loop, which gives each task one head and a block of queries."""
        nest, heads, tile_rows = self._nest, points(self._head_axes), self._tile_rows
        with nest.unless_empty(self._attention.second.weighted_sum.spatial):
            tiles = nest.let("tiles", tir.ceildiv(self._query_count, tile_rows))
            wanted = tir.ceildiv(nest.wanted_tasks(), heads * _FEWER_TASKS)
            for_threads = tir.min(wanted, tiles // _MIN_TILES_PER_TASK)
            blocks = tir.max(tir.ceildiv(tiles, _MAX_TILES_PER_TASK), for_threads)
            blocks = nest.let("blocks", blocks)
            max_rows = nest.let("max_rows", tir.ceildiv(tiles, blocks) * tile_rows)
            features = self._key_features + self._value_features
            cost = {"cost": max_rows * (self._key_count + 64) * features // 16}
            with nest.loop(heads * blocks, "task", ForKind.PARALLEL, cost) as task:
                head, block = task // blocks, task % blocks
                self._head = [nest.let("head", i) for i in at_point(self._head_axes, head).values()]
                self._first_query = nest.let("top_query", block * tiles // blocks * tile_rows)
                end = tir.min((block + 1) * tiles // blocks * tile_rows, self._query_count)
                self._task(nest.let("task_rows", end - self._first_query), max_rows)
        return nest.finish()

    def _task(self, task_rows: PrimExpr, max_rows: PrimExpr) -> None:
        """The loops of one task, over blocks of keys and tiles of queries."""
        nest, key_tile, value_tile = self._nest, self._key_tile, self._value_tile
        queries = self._start_task(task_rows, max_rows)
        with nest.loop(tir.ceildiv(self._key_count, self._block_size), "block") as block:
            first_key = block * self._block_size
            key_count = nest.let("count", tir.min(self._key_count - first_key, self._block_size))
            keys, values = self._pack_keys_and_values(first_key, key_count)
            # One vector of padding makes the rows fall into different cache sets.
            shape = self._tile_rows, self._block_size + key_tile.lanes * self._inner.group
            weights = scores = nest.allocate(shape, self._dtype, "scores")
            if self._inner.left != self._dtype:
                weights = nest.allocate(shape, self._inner.left, "weights")
            with nest.loop(tir.ceildiv(task_rows, self._tile_rows), "tile") as tile:
                top = tile * self._tile_rows
                rows = nest.let("rows", tir.min(task_rows - top, self._tile_rows))
                size = rows, self._key_features, key_count
                self._matmul(key_tile, size, (queries, top), keys, (scores, 0), accumulate=False)
                score_tile = _ScoreTile(scores, top, rows, first_key, key_count)
                old_peaks = self._score_and_raise_peaks(score_tile)
                self._exponentiate(score_tile, weights, old_peaks)
                size = rows, key_count, self._value_features
                output = self._output, top
                self._matmul(value_tile, size, (weights, 0), values, output, accumulate=True)
            with nest.when(self._is_compensated), nest.loop(task_rows, "i") as i:
                self._compensate(lambda sums: sums.settle(nest, [i]))
        with nest.loop(task_rows, "i") as i:
            self._compensate(lambda sums: sums.finish(nest, [i]))
            self._apply_epilogue(i)

    def _start_task(self, task_rows: PrimExpr, max_rows: PrimExpr) -> tir.Buffer:
        """Allocates and clears the state of the online softmax. Returns a copy of the queries."""
        nest, inner, panel_width = self._nest, self._inner, self._value_tile.width
        output_width = tir.ceildiv(self._value_features, panel_width) * panel_width
        query_width = self._k_steps(self._key_features) * inner.group
        queries = nest.allocate([max_rows, query_width], inner.left, "queries")
        self._output = nest.allocate([max_rows, output_width], self._dtype, "output")
        self._peaks = nest.allocate([max_rows], self._dtype, "peaks")
        self._totals = nest.allocate([max_rows], self._dtype, "totals")
        running = [] if is_constant(self._is_compensated, 0) else [self._output, self._totals]
        self._kahan_sums = [CompensatedSums(nest, each, self._is_compensated) for each in running]
        with nest.loop(task_rows, "i") as i:
            self._compensate(lambda sums: sums.start(nest, [i]))
            nest.store(self._peaks, [i], -math.inf)
            nest.store(self._totals, [i], 0)
            with nest.loop(self._key_features, "f", ForKind.VECTORIZED) as f:
                query = substitute(self._attention.query, self._in_first(i, 0, f))
                nest.store(queries, [i, f], query.astype(inner.left))
            if inner.group > 1:
                with nest.loop(query_width - self._key_features, "f") as f:
                    nest.store(queries, [i, self._key_features + f], 0)
            with nest.loop(output_width, "f", ForKind.VECTORIZED) as f:
                nest.store(self._output, [i, f], 0)
        return queries

    def _k_steps(self, depth: PrimExpr) -> PrimExpr:
        return tir.ceildiv(depth, self._inner.group)

    def _in_first(self, row: ExprLike, key: ExprLike, feature: ExprLike) -> dict[Var, PrimExpr]:
        """Values for the axes of `queries @ keys`."""
        return at(self._attention.first.axes, [*self._head, self._first_query + row, key, feature])

    def _in_second(self, row: ExprLike, feature: ExprLike, key: ExprLike) -> dict[Var, PrimExpr]:
        """Values for the axes of `weights @ values`."""
        axes = self._attention.second.weighted_sum.axes
        return at(axes, [*self._head, self._first_query + row, feature, key])

    def _compensate(self, step: Callable[[CompensatedSums], None]) -> None:
        """Writes a step of Kahan summation for both running sums, the output and the totals."""
        with self._nest.when(self._is_compensated):
            for sums in self._kahan_sums:
                step(sums)

    def _pack_keys_and_values(
        self, first_key: PrimExpr, key_count: PrimExpr
    ) -> tuple[_Operand, _Operand]:
        max_keys = tir.min(self._key_count, self._block_size)
        keys = self._pack(
            self._key_tile,
            self._attention.key,
            self._attention.first,
            lambda k, j: self._in_first(0, first_key + j, k),
            size=(self._key_features, key_count),
            max_size=(self._key_features, max_keys),
        )
        values = self._pack(
            self._value_tile,
            self._attention.value,
            self._attention.second.weighted_sum,
            lambda k, j: self._in_second(0, j, first_key + k),
            size=(key_count, self._value_features),
            max_size=(max_keys, self._value_features),
        )
        return keys, values

    def _pack(
        self,
        tile: Tile,
        operand: PrimExpr,
        stage: Stage,
        axes_at: Callable[[PrimExpr, PrimExpr], dict[Var, PrimExpr]],
        size: Size,
        max_size: Size,
    ) -> _Operand:
        """Packs the right operand of the matmul `stage`, unless it is to be streamed."""
        nest = self._nest
        depth, columns = size
        max_depth, max_columns = max_size
        is_transposed = runs_along(operand, stage.reduced[0].var, analyzer_for(stage.axes))
        steps = padded_steps(tile, self._k_steps(max_depth))
        shape = tir.ceildiv(max_columns, tile.width), steps, tile.panel_width
        packed = nest.allocate(shape, tile.inner.right, "packed")

        def element(k: PrimExpr, j: PrimExpr) -> PrimExpr:
            return substitute(operand, axes_at(k, j)).astype(tile.inner.right)

        panels = tir.ceildiv(columns, tile.width)
        with nest.when(~self._is_streamed), nest.loop(panels, "panel") as panel:
            pack(
                nest,
                tile,
                lambda k, j: packed[panel, k, j],
                lambda k, j: element(k, panel * tile.width + j),
                (depth, tir.min(columns - panel * tile.width, tile.width)),
                is_transposed,
            )
        return _Operand(packed, element, is_transposed)

    def _matmul(
        self,
        tile: Tile,
        size: tuple[PrimExpr, PrimExpr, PrimExpr],
        left: tuple[tir.Buffer, ExprLike],
        right: _Operand,
        sums: tuple[tir.Buffer, ExprLike],
        accumulate: bool,
    ) -> None:
        """Multiplies one tile of rows by all panels.

        `size` is (M, K, N). `left` and `sums` are each a buffer and the first row to use in it.
        """
        nest, tile_rows = self._nest, self._tile_rows
        rows, depth, columns = size
        left_buffer, left_row = left
        sums_buffer, sums_row = sums
        with nest.when(self._is_streamed):
            _stream(nest, size, left, right, sums, accumulate)
        # The offset of each row, and then that of the only tap.
        offsets = nest.allocate([tile_rows + 1], "int64", "offsets")
        with nest.loop(tile_rows, "i", ForKind.UNROLLED) as i:
            nest.store(offsets, [i], left_buffer.offset_of([left_row + i, 0]))
        nest.store(offsets, [tile_rows], 0)
        indirect = IndirectMatrix(left_buffer, offsets[0], offsets[tile_rows], tile.inner.group)
        panels = tir.ceildiv(columns, tile.width)
        with nest.when(~self._is_streamed), nest.loop(panels, "panel") as panel:
            result = StridedMatrix(sums_buffer[sums_row, panel * tile.width], sums_buffer.shape[1])
            call = TileCall(rows, 1, self._k_steps(depth), indirect, result, accumulate)
            packed = StridedMatrix(right.panels[panel, 0, 0], tile.panel_width)
            call_micro_kernel(nest, tile, call, packed)

    def _score_and_raise_peaks(self, tile: _ScoreTile) -> tir.Buffer:
        """Applies the score formula in place, and updates each row's peak. Returns the old peaks.

        The exponentials have a loop over the rows of their own, so that the processor can start on
        the next row while it waits for this one's maximum.
        """
        scores, top, rows, first_key, key_count = tile
        nest, lanes = self._nest, self._key_tile.lanes
        old_peaks = nest.allocate([self._tile_rows], self._dtype, "old_peaks")
        formula = self._attention.score
        dot_products = loads(formula, self._attention.first.buffer)
        with nest.loop(rows, "i") as i:
            nest.store(old_peaks, [i], self._peaks[top + i])
            lane_peaks = nest.allocate([lanes], self._dtype, "lane_peaks")

            def score_vector(first: PrimExpr, is_full: bool) -> None:
                with nest.loop(lanes, "lane", ForKind.VECTORIZED) as lane:
                    j = first + lane
                    place = self._in_first(top + i, first_key + j, 0)
                    score = substitute(formula, dict.fromkeys(dot_products, scores[i, j]) | place)
                    # Lanes past the last key get -inf, and so a weight of 0.
                    score = tir.if_then_else(is_full or j < key_count, score, -math.inf)
                    score = nest.let("score", score)
                    nest.store(scores, [i, j], score)
                    nest.store(lane_peaks, [lane], raised_peak(lane_peaks[lane], score))

            with nest.loop(lanes, "lane", ForKind.VECTORIZED) as lane:
                nest.store(lane_peaks, [lane], old_peaks[i])
            with nest.loop(key_count // lanes, "v") as v:
                score_vector(v * lanes, is_full=True)
            with nest.when(key_count % lanes > 0):
                score_vector(key_count // lanes * lanes, is_full=False)
            peak = fold_lanes(lane_peaks[Ramp(as_expr(0, "int64"), 1, lanes)], raised_peak)
            nest.store(self._peaks, [top + i], peak)
        return old_peaks

    def _exponentiate(self, tile: _ScoreTile, weights: tir.Buffer, old_peaks: tir.Buffer) -> None:
        """Rescales each row's running sums to its new peak, and turns its scores into weights."""
        scores, top, rows, first_key, key_count = tile
        nest, peaks, totals, output = self._nest, self._peaks, self._totals, self._output
        lanes = self._key_tile.lanes
        with nest.loop(rows, "i") as i:
            row = top + i
            # While a row has seen only -inf, its weights must be 0, not NaN: later keys may count.
            peak = nest.let("peak", tir.Select.of(peaks[row] == -math.inf, 0, peaks[row]))
            with nest.when(first_key > 0):
                scale = nest.let("scale", exp_of_nonpositive(old_peaks[i] - peak))
                self._compensate(lambda sums: sums.scale(nest, [row], scale))
                nest.store(totals, [row], totals[row] * scale)
                with nest.loop(output.shape[1], "f", ForKind.VECTORIZED) as f:
                    nest.store(output, [row, f], output[row, f] * scale)
            with nest.loop(tir.ceildiv(key_count, lanes) * lanes, "j", ForKind.VECTORIZED) as j:
                weight = exp_of_nonpositive(scores[i, j] - peak).astype(weights.dtype)
                weight = nest.let("weight", weight)
                nest.store(weights, [i, j], weight)
                nest.store(totals, [row], totals[row] + weight.astype(self._dtype))

    def _apply_epilogue(self, i: PrimExpr) -> None:
        """Stores one finished row, through the epilogue, which may read the row's total."""
        nest, output = self._nest, self._output
        second, epilogue = self._attention.second, self._attention.epilogue
        # The softmax of a row whose scores are all -inf is NaN.
        is_fully_masked = (self._peaks[i] == -math.inf) & (self._key_count > 0)
        total = nest.let("total", tir.Select.of(is_fully_masked, math.nan, self._totals[i]))
        with nest.when(tir.isnan(total)), nest.loop(self._value_features, "f") as f:
            nest.store(output, [i, f], 0 if second.drops_nan else math.nan)
            # Weights that are replaced by 0 still give NaN where a value is infinite or NaN.
            with nest.loop(self._key_count if second.drops_nan else 0, "k") as k:
                value = substitute(self._attention.value, self._in_second(i, f, k))
                nest.store(output, [i, f], output[i, f] + value.astype(self._dtype) * 0)
        with nest.loop(self._value_features, "f", ForKind.VECTORIZED) as f:
            computed = dict.fromkeys(loads(epilogue, second.weighted_sum.buffer), output[i, f])
            computed |= dict.fromkeys(loads(epilogue, second.total.buffer), total)
            nest.emit(substitute(epilogue, computed | self._in_second(i, f, 0)))
