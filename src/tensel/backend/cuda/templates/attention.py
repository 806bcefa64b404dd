"""FlashAttention: two matmuls with an online softmax between them, whose scores stay in registers.

    for each head of keys, tile of queries and part of the keys:    # a block
        for each tile of keys:
            scores = formula(queries @ keys)                        # scaling, masks, biases
            peak = max(old peak, max(scores))                       # for each row
            total *= exp(old peak - peak); output *= exp(old peak - peak)
            weights = exp(scores - peak)
            total += sum(weights); output += weights @ values
        result = epilogue(output, total)

Heads that share their keys are rows of one tile, so even a single query reads those keys once.
With few tiles the keys are split, and a second launch combines the parts.
"""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from typing import NamedTuple

from tensel import tir
from tensel.backend.cuda.teams import WANTED_BLOCKS, Sum, across_lanes, each_point, vector_width
from tensel.backend.cuda.templates.block_product import (
    MMA_DEPTH,
    BlockProduct,
    ScalarProduct,
    WarpProduct,
    uses_tensor_cores,
)
from tensel.backend.cuda.templates.feeds import Block, ThreadFeed
from tensel.backend.cuda.templates.operands import Operand
from tensel.backend.cuda.templates.tiles import SharedTile, per_line
from tensel.ir import dtype as dtypes
from tensel.ir.traversal import find_all, substitute
from tensel.relax.expr import static_shape
from tensel.runtime.native.abi import aligned
from tensel.stages.attention import Attention, exp_of_nonpositive, find_attention
from tensel.stages.contraction import at, at_point, points
from tensel.stages.epilogue import Nest
from tensel.tir.analysis import loads, uses
from tensel.tir.expr import ExprLike, PrimExpr, is_constant
from tensel.tir.gpu import GpuNest
from tensel.tir.op import product, unravel
from tensel.tir.stage import Stage


class _Tile(NamedTuple):
    rows: int
    threads: int
    # The blocks that share a multiprocessor, and so hide each other's waits.
    at_once: int = 1


# A tall tile for prompts, and a flat one for a few queries. On tensor cores a warp has 16 rows.
_SCALAR_TILES = _Tile(64, 256), _Tile(16, 128)
_MMA_TILES = _Tile(64, 128, at_once=4), _Tile(16, 32)
# With more features, a thread's part of the output does not fit in its registers.
_MOST_FEATURES = 256
# With few features, a tile has a whole line of weights for each query.
_FEW_FEATURES, _KEYS_FOR_MANY = 64, 32
# A part has at least this many keys, to repay the second launch, and at most that many, which
# bounds the rounding error of its sums.
_LEAST_KEYS, _MOST_KEYS = 256, 8192


def attention_nest(
    stages: list[Stage], outputs: Container[tir.Buffer], precision: str
) -> Nest | None:
    """The launches for an attention among the stages, if it has few enough features for tiles."""
    if (found := find_attention(stages, outputs)) is None or found.first.buffer.dtype != "float32":
        return None
    axes = found.first.reduced[0], found.second.weighted_sum.spatial[-1]
    features = static_shape(axis.dom.extent for axis in axes)
    if features is None or not all(0 < size <= _MOST_FEATURES for size in features):
        return None
    return Nest(_AttentionWriter(found, features, precision).write(), found.stages)


def _axis(extent: ExprLike, name: str) -> tir.IterVar:
    return tir.IterVar(tir.Range(extent), name, tir.IterVar.DataPar)


class _Heads(NamedTuple):
    """The head axes, split into those that tell keys apart and those that share them."""

    batches: list[tir.IterVar]
    groups: list[tir.IterVar]
    # What to substitute for the variables of the old axes, and for their quotients.
    place: dict[PrimExpr, PrimExpr]


def _split_heads(axes: Sequence[tir.IterVar], shared: list[PrimExpr]) -> _Heads:
    """Finds the heads that the `shared` formulas do not use, or use only as `head // size`."""
    heads = _Heads([], [], {})
    for axis in axes:
        if not uses(shared, {axis.var}):
            heads.groups.append(axis)
            continue
        quotients = [each for each in find_all(shared, tir.FloorDiv) if each.a is axis.var]
        sizes = {getattr(each.b, "value", 0) for each in quotients}
        size = sizes.pop() if len(sizes) == 1 else 0
        if size > 0 and is_constant(axis.dom.extent % size, 0):
            outer, inner = _axis(axis.dom.extent // size, "head"), _axis(size, "member")
            place: dict[PrimExpr, PrimExpr] = dict.fromkeys(quotients, outer.var)
            if not uses(substitute(shared, place), {axis.var}):
                heads.batches.append(outer)
                heads.groups.append(inner)
                heads.place.update(place | {axis.var: outer.var * size + inner.var})
                continue
        heads.batches.append(axis)
    return heads


def _operand_dtype(formulas: list[PrimExpr], precision: str) -> str:
    """Operands that were widened from 16 bits are multiplied as they were."""
    narrow = {x.value.dtype if isinstance(x, tir.Cast) else x.dtype for x in formulas}
    if len(narrow) == 1 and dtypes.is_half(dtype := narrow.pop()):
        return dtype
    return "bfloat16" if precision == "bfloat16" else "float32"


class _Softmax(NamedTuple):
    """The running maximum of each of a thread's rows, and the thread's share of the row's total."""

    peaks: tir.Buffer
    totals: tir.Buffer


def finite_peak(peak: PrimExpr) -> PrimExpr:
    """While a row has seen only -inf, its weights must be 0, not NaN: later keys may count."""
    return tir.Select.of(peak == -math.inf, 0, peak)


class _AttentionWriter:
    def __init__(self, attention: Attention, features: Sequence[int], precision: str) -> None:
        """`features` are those of a key and of a value."""
        self._nest, self._attention = GpuNest(), attention
        *head_axes, query_axis, self._key, depth = attention.first.axes
        second = attention.second.weighted_sum
        self._feature = second.spatial[-1]
        # From here on, all formulas are over the axes of the first matmul and the feature.
        order = [*head_axes, query_axis, self._feature, self._key]
        renamed = at(second.axes, [axis.var for axis in order])
        value = substitute(attention.value, renamed)
        heads = _split_heads(head_axes, [attention.key, value])
        formulas = [attention.query, attention.key, value, attention.score]
        query, key, self._value, self._score = substitute(formulas, heads.place)
        self._dot_products = loads(self._score, attention.first.buffer)
        self._epilogue = substitute(substitute(attention.epilogue, renamed), heads.place)
        self._batches, self._rows = heads.batches, [*heads.groups, query_axis]
        self._keys = self._key.dom.extent

        self._dtype = dtype = _operand_dtype([query, key, self._value], precision)
        query, key, value = (
            x.value if isinstance(x, tir.Cast) and x.value.dtype == dtype else x
            for x in (query, key, self._value)
        )
        self._operands = (
            Operand(query, self._batches, self._rows, [depth], dtype, is_depth_major=True),
            Operand(key, self._batches, [self._key], [depth], dtype),
            Operand(value, self._batches, [self._feature], [self._key], dtype),
        )
        is_static = static_shape([points(self._rows), self._keys]) is not None
        # Symbolic lengths take many more registers, and so do operands that are converted.
        self._is_lean = is_static and all(each.is_copyable for each in self._operands)
        # More features leave fewer registers for scores.
        has_few_features = max(features) <= _FEW_FEATURES * (2 if self._is_lean else 1)
        self._keys_per_tile = per_line(dtype) if has_few_features else _KEYS_FOR_MANY
        self._depth, self._width = (aligned(size, MMA_DEPTH) for size in features)
        self._has_tensor_cores = uses_tensor_cores(dtype, "float32")
        self._tall, self._flat = _MMA_TILES if self._has_tensor_cores else _SCALAR_TILES
        if max(self._width, self._depth) > _MOST_FEATURES // 2:
            self._tall = self._flat

    def write(self) -> tir.Stmt:
        nest, rows = self._nest, points(self._rows)
        with nest.when(points(self._batches) * rows > 0):
            is_tall = rows > self._flat.rows
            if isinstance(is_tall, tir.IntImm) or self._tall is self._flat:
                self._launch_in_parts(self._flat if is_constant(is_tall, 0) else self._tall)
            else:
                with nest.when(is_tall):
                    self._launch_in_parts(self._tall)
                with nest.otherwise():
                    self._launch_in_parts(self._flat)
        return nest.finish()

    def _launch_in_parts(self, tile: _Tile) -> None:
        nest, batches, rows = self._nest, points(self._batches), points(self._rows)
        tiles = nest.let("tiles", tir.ceildiv(rows, tile.rows))
        parts = tir.max(tir.ceildiv(self._keys, _MOST_KEYS), 1)
        possible = self._keys // _LEAST_KEYS
        if not is_constant(possible > 1, 0):
            parts = tir.max(
                parts, tir.min(possible, 2 * WANTED_BLOCKS // tir.max(batches * tiles, 1))
            )
        parts = nest.let("parts", parts)
        if is_constant(parts, 1):
            self._launch(tile, [parts, batches, tiles], None)
            return
        shape = [tir.Select.of(parts > 1, parts, 0), batches, rows]
        outputs = nest.allocate([*shape, self._feature.dom.extent], "float32", "outputs")
        softmax = _Softmax(*(nest.allocate(shape, "float32", name) for name in _Softmax._fields))
        self._launch(tile, [parts, batches, tiles], (outputs, softmax))
        with nest.when(parts > 1):
            self._combine(parts, outputs, softmax)

    def _launch(
        self, tile: _Tile, grid: list[PrimExpr], partials: tuple[tir.Buffer, _Softmax] | None
    ) -> None:
        nest, parts, features = self._nest, grid[0], self._feature.dom.extent
        lanes = vector_width(features)
        steps = nest.let("steps", tir.ceildiv(tir.ceildiv(self._keys, self._keys_per_tile), parts))
        at_once = tile.at_once if self._needs_few_registers else 1
        with nest.blocks(product(grid), at_once) as number, nest.threads(tile.threads) as thread:
            block = Block(nest, thread, tile.threads)
            part, batch, down = (nest.let("index", i) for i in unravel(number, grid))
            top = down * tile.rows
            output = self._new_product(block, tile, self._width, self._operands[2])
            rows = _Softmax(
                *(nest.shared([tile.rows], "float32", name) for name in _Softmax._fields)
            )
            with nest.section():
                own = self._attend(block, tile, output, (batch, top), part * steps, steps)
                with nest.unrolled(output.height, "i") as each:
                    total = across_lanes(nest, tir.Add, own.totals[each], output.lanes_per_row)
                    with nest.when(thread % output.lanes_per_row == 0):
                        nest.store(rows.peaks, [output.row(each)], own.peaks[each])
                        nest.store(rows.totals, [output.row(each)], total)
            nest.barrier()
            staged, valid = output.staged(), [points(self._rows) - top, features]

            def finish(row: PrimExpr, column: PrimExpr) -> None:
                run = staged[row, tir.Ramp(column, 1, lanes) if lanes > 1 else column]
                self._finish([batch, top + row, column], run, rows.peaks[row], rows.totals[row])

            def set_aside(row: PrimExpr, column: PrimExpr) -> None:
                assert partials is not None
                (outputs, softmax), index = partials, [part, batch, top + row]
                with nest.lanes(lanes) as lane:
                    nest.store(outputs, [*index, column + lane], staged[row, column + lane])
                with nest.when(column == 0):
                    nest.store(softmax.peaks, index, rows.peaks[row])
                    nest.store(softmax.totals, index, rows.totals[row])

            with nest.when(parts == 1):
                output.each_run(lanes, valid, finish)
            if partials is not None:
                with nest.otherwise():
                    output.each_run(lanes, valid, set_aside)

    @property
    def _needs_few_registers(self) -> bool:
        """Whether several blocks can share a multiprocessor's registers without spills.

        They cannot if the mask has several loads, or is applied to a partial tile of keys.
        """
        score = substitute(
            self._score, dict.fromkeys(self._dot_products, tir.const(0.5, "float32"))
        )
        is_ragged = not is_constant(self._keys % self._keys_per_tile, 0)
        is_plain = len(loads(score)) <= 1 and not (is_ragged and uses(score, {self._key.var}))
        has_few_features = max(self._width, self._depth) <= _FEW_FEATURES
        return self._is_lean and is_plain and has_few_features

    def _new_product(self, block: Block, tile: _Tile, columns: int, right: Operand) -> BlockProduct:
        """A product in which each warp has whole rows, and the same for any number of columns."""
        if self._has_tensor_cores:
            return WarpProduct(block, (tile.rows, columns), across=1)
        return ScalarProduct(block, (tile.rows, columns), "float32", (True, right.is_depth_major))

    def _attend(
        self,
        block: Block,
        tile: _Tile,
        output: BlockProduct,
        corner: tuple[PrimExpr, PrimExpr],
        first_step: PrimExpr,
        steps: PrimExpr,
    ) -> _Softmax:
        """The loop over tiles of keys. Each operand is fetched while the other is multiplied."""
        nest, count, (batch, top) = self._nest, self._keys_per_tile, corner
        query, key, value = self._operands
        queries = SharedTile(nest, 1, (tile.rows, self._depth), self._dtype, is_depth_major=True)
        keys = SharedTile(nest, 1, (count, self._depth), self._dtype, key.is_depth_major)
        values = SharedTile(nest, 1, (self._width, count), self._dtype, value.is_depth_major)
        if not self._has_tensor_cores:
            weights = SharedTile(nest, 1, (tile.rows, count), self._dtype, is_depth_major=True)
        softmax = _Softmax(
            *(nest.allocate([output.height], "float32", n) for n in _Softmax._fields)
        )
        with nest.unrolled(output.height, "i") as i:
            nest.store(softmax.peaks, [i], -math.inf)
            nest.store(softmax.totals, [i], 0)

        def wait() -> None:
            nest.commit_copies()
            nest.wait_copies(0)
            nest.barrier()

        ThreadFeed(block, queries, query, batch, top).start(0, 0)
        # The round before the first step only fetches keys, which saves a copy of that code.
        with nest.loop(steps + 1, "round") as turn:
            first_key = nest.let("first_key", (first_step + turn - 1) * count)
            scores = self._new_product(block, tile, count, key)
            with nest.when(turn > 0):
                wait()
                ThreadFeed(block, values, value, batch, 0).start(0, first_key)
                scores.add(queries, keys, 0, self._depth)
                self._score_tile(scores, [batch, top, first_key])
                self._weigh(scores, output, softmax)
                if not self._has_tensor_cores:
                    with scores.each_sum() as (row, column):
                        place = weights.at(0, scores.row(row), scores.column(column))
                        nest.assign(place, scores.register(row, column))
                wait()
            with nest.when(turn < steps):
                ThreadFeed(block, keys, key, batch, first_key + count).start(0, 0)
            with nest.when(turn > 0):
                if isinstance(output, WarpProduct) and isinstance(scores, WarpProduct):
                    output.add_from_registers(scores, values, 0)
                else:  # Summed apart, each tile adds only one rounding to the output.
                    latest = self._new_product(block, tile, self._width, value)
                    latest.add(weights, values, 0, count)
                    output.absorb(latest)
        with nest.when(steps == 0):  # Nothing has waited for the queries.
            wait()
        return softmax

    def _score_tile(self, scores: BlockProduct, corner: Sequence[PrimExpr]) -> None:
        """Turns a tile of dot products into scores. Those of keys past the end are -inf."""
        nest, (batch, top, first_key) = self._nest, corner

        def write(is_whole: bool) -> None:
            with scores.each_sum() as (i, j):
                # Rows and keys past the end repeat the last, so that the formula needs no branch.
                row = nest.let("row", tir.min(top + scores.row(i), points(self._rows) - 1))
                key, register = first_key + scores.column(j), scores.register(i, j)
                place = at_point(self._batches, batch) | at_point(self._rows, row)
                place[self._key.var] = key if is_whole else tir.min(key, self._keys - 1)
                score = substitute(self._score, dict.fromkeys(self._dot_products, register) | place)
                is_key = tir.const(True, "bool") if is_whole else key < self._keys
                nest.assign(register, tir.Select.of(is_key, score, -math.inf))

        with nest.when(first_key + self._keys_per_tile <= self._keys):
            write(is_whole=True)
        with nest.otherwise():
            write(is_whole=False)

    def _weigh(self, scores: BlockProduct, output: BlockProduct, softmax: _Softmax) -> None:
        """Turns a tile of scores into weights, and rescales the sums to the new peaks."""
        nest, (peaks, totals) = self._nest, softmax
        with nest.unrolled(scores.height, "i") as i:
            old = nest.let("old_peak", peaks[i])
            with nest.unrolled(scores.width, "j") as j:
                nest.store(peaks, [i], tir.max(peaks[i], scores.register(i, j)))
            nest.store(peaks, [i], across_lanes(nest, tir.Max, peaks[i], scores.lanes_per_row))
            peak = nest.let("peak", finite_peak(peaks[i]))
            scale = nest.let("scale", exp_of_nonpositive(old - peak))
            with nest.unrolled(output.width, "j") as j:
                nest.assign(output.register(i, j), output.register(i, j) * scale)
            nest.store(totals, [i], totals[i] * scale)
            with nest.unrolled(scores.width, "j") as j:
                weight = scores.register(i, j)
                nest.assign(weight, exp_of_nonpositive(weight - peak))
                nest.store(totals, [i], totals[i] + weight)

    def _combine(self, parts: PrimExpr, outputs: tir.Buffer, softmax: _Softmax) -> None:
        """Adds the parts' sums, each rescaled to the peak of all."""
        nest = self._nest
        with each_point(nest, outputs.shape[1:]) as (*row, feature):
            peaks = Sum(tir.Max, "float32", parts, lambda part, _: softmax.peaks[part, *row])
            peak = nest.let("peak", peaks.share(nest, 0, 1))

            def rescaled(sums: tir.Buffer, *index: PrimExpr) -> PrimExpr:
                def term(part: PrimExpr, _: PrimExpr) -> PrimExpr:
                    scale = exp_of_nonpositive(softmax.peaks[part, *row] - finite_peak(peak))
                    return sums[part, *index] * scale

                return nest.let("sum", Sum(tir.Add, "float32", parts, term).share(nest, 0, 1))

            output, total = rescaled(outputs, *row, feature), rescaled(softmax.totals, *row)
            self._finish([*row, feature], output, peak, total)

    def _finish(
        self, index: Sequence[PrimExpr], run: PrimExpr, peak: PrimExpr, total: PrimExpr
    ) -> None:
        """Stores a run of one row's output through the epilogue, which may read the row's total."""
        nest, second, (batch, row, first) = self._nest, self._attention.second, index
        lanes = dtypes.lanes(run.dtype)
        place = at_point(self._batches, batch) | at_point(self._rows, row)
        output = nest.allocate([lanes], "float32", "output")
        zero = tir.const(0, "int64")
        nest.store(output, [tir.Ramp(zero, 1, lanes) if lanes > 1 else zero], run)
        # The softmax of a row whose scores are all -inf is NaN.
        is_fully_masked = (peak == -math.inf) & (self._keys > 0)
        total = nest.let("total", tir.Select.of(is_fully_masked, math.nan, total))
        with nest.when(tir.isnan(total)), nest.unrolled(lanes, "lane") as lane:
            nest.store(output, [lane], 0 if second.drops_nan else math.nan)
            # Weights that are replaced by 0 still give NaN where a value is infinite or NaN.
            with nest.loop(self._keys if second.drops_nan else 0, "k") as k:
                value = substitute(
                    self._value, place | at([self._feature, self._key], [first + lane, k])
                )
                nest.store(output, [lane], output[lane] + value.astype("float32") * 0)
        with nest.lanes(lanes) as lane:
            computed = dict.fromkeys(
                loads(self._epilogue, second.weighted_sum.buffer), output[lane]
            )
            computed |= dict.fromkeys(loads(self._epilogue, second.total.buffer), total)
            nest.emit(
                substitute(self._epilogue, computed | place | {self._feature.var: first + lane})
            )
