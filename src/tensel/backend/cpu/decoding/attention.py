"""The template of `paged_attention`.

A *job* is some consecutive tokens of one sequence, with a range of its keys. A task is a job for
one head of keys, and for all the queries that share that head. A lone token, as in decoding, has a
job for each part of a long context, which threads share. The parts depend only on its position.

Each task leaves an unnormalised softmax for each query, and a second loop merges those of a token.
"""

from __future__ import annotations

import math

from tensel import te, tir
from tensel.backend.cpu.decoding.float_tile import FloatTile
from tensel.backend.cpu.templates.attention import raised_peak
from tensel.backend.cpu.templates.microkernel import (
    StridedMatrix,
    TemplateNest,
    advance,
    vector_index,
)
from tensel.relax.op.nn.paged_attention import KEYS, VALUES, Paged, PagedAttention
from tensel.relax.struct_info import Dims
from tensel.stages.attention import exp_of_nonpositive
from tensel.te.tensor import extern
from tensel.tir.expr import PrimExpr
from tensel.tir.op import fold_lanes
from tensel.tir.stmt import ForKind
from tensel.weights.pages import PAGE

_TILE_ROWS = 6
# The softmax is updated once for each block of keys. A block is also a lone token's part.
_BLOCK = 4 * PAGE
# A job has up to this many tiles of queries, which find a block in the cache after the first.
_TILES_PER_JOB = 8
# The fields of a job: its first token, their number, its first block, their number, and where in
# the partial results it starts.
_FIELDS = 5


def attention(
    nest: TemplateNest, operator: PagedAttention, shape: Dims, *operands: te.Tensor
) -> te.Tensor:
    writer = _Attention(nest, operator, Paged(*operands))
    return extern([(shape, "float32")], writer.write, "result")[0]


class _Attention:
    def __init__(self, nest: TemplateNest, operator: PagedAttention, paged: Paged) -> None:
        self._nest, self._operator, self._paged = nest, operator, paged
        self._tokens, self._features = paged.heads.shape[0], paged.features
        self._group = paged.query_heads // paged.key_heads
        self._lanes = nest.target.lanes("float32")
        self._most_tokens = max(_TILES_PER_JOB * _TILE_ROWS // self._group, 1)
        # A lone token's queries are cut into equal tiles.
        self._lone_rows = -(-self._group // -(-self._group // _TILE_ROWS))
        self._most_rows = self._most_tokens * self._group + _TILE_ROWS

    def write(self, result: te.Tensor) -> tir.Stmt:
        nest, paged = self._nest, self._paged
        jobs, partials, blocks = self._find_jobs()
        self._outputs = nest.allocate([partials, *result.shape[1:]], "float32", "outputs")
        # The peak and the total of each output.
        self._weights = nest.allocate([partials, paged.query_heads, 2], "float32", "weights")
        cost = {"cost": blocks * (self._group * self._features * 16) // tir.max(jobs, 1)}
        with nest.loop(paged.key_heads * jobs, "task", ForKind.PARALLEL, cost) as task:
            self._following = self._first_page((task + 1) % jobs, (task + 1) // jobs)
            self._task(nest.let("job", task % jobs), nest.let("key_head", task // jobs))
        merging = {"cost": paged.query_heads * (self._features // 4 + 32)}
        with (
            nest.loop(self._tokens, "token", ForKind.PARALLEL, merging) as token,
            nest.loop(paged.query_heads, "head") as head,
        ):
            self._merge(result, token, head)
        return nest.finish()

    def _find_jobs(self) -> tuple[PrimExpr, PrimExpr, PrimExpr]:
        """Fills the tables. Gives the number of jobs, of partial results, and of blocks read."""
        nest, paged, tokens = self._nest, self._paged, self._tokens
        most_blocks = tir.ceildiv(paged.page_table.shape[1] * PAGE, _BLOCK)
        self._jobs = nest.allocate([tokens * most_blocks, _FIELDS], "int64", "jobs")
        # For each token: its first partial result, and their number.
        self._partials = nest.allocate([tokens, 2], "int64", "partials")
        counters = nest.allocate([5], "int64", "counters")
        jobs, partials, work, first, end = (counters[i] for i in range(5))
        for each in jobs, partials, work, first:
            nest.assign(each, 0)
        with nest.repeat_while(first < tokens):
            limit = nest.let("limit", tir.min(first + self._most_tokens, tokens))
            position = nest.let("position", paged.position(first))
            nest.assign(end, first + 1)
            follows = paged.sequence(end) == paged.sequence(first)
            follows &= paged.position(end) == position + end - first
            with nest.repeat_while(tir.if_then_else(end < limit, follows, False)):
                nest.assign(end, end + 1)
            count = nest.let("count", end - first)
            block = nest.let("block", self._operator.first_seen(position) // _BLOCK)
            blocks = nest.let("blocks", (position + count - 1) // _BLOCK + 1 - block)
            parts = nest.let("parts", tir.Select.of(count == 1, blocks, 1))
            with nest.loop(parts, "part") as part:
                fields = first, count, block + part, blocks + 1 - parts, partials + part
                for field, value in enumerate(fields):
                    nest.store(self._jobs, [jobs + part, field], value)
            with nest.loop(count, "i") as i:
                nest.store(self._partials, [first + i, 0], partials + i)
                nest.store(self._partials, [first + i, 1], parts)
            nest.assign(work, work + count * blocks)
            nest.assign(jobs, jobs + parts)
            nest.assign(partials, partials + count * parts)
            nest.assign(first, end)
        return nest.let("jobs", jobs), nest.let("partials", partials), nest.let("work", work)

    def _first_page(self, job: PrimExpr, key_head: PrimExpr) -> PrimExpr:
        """The offset in the cache of the first keys that a task reads, for prefetching."""
        nest, paged = self._nest, self._paged
        job = nest.let("job", job)
        token, _, block, *_ = (self._jobs[job, field] for field in range(_FIELDS))
        page = paged.page(paged.sequence(nest.let("token", token)), block * _BLOCK)
        return nest.let("following", paged.cache.offset_of([page, key_head, KEYS, 0]))

    def _task(self, job: PrimExpr, key_head: PrimExpr) -> None:
        """A row of its queries is a token's, for one head of the group."""
        nest, paged, group, features = self._nest, self._paged, self._group, self._features
        token, count, block, blocks, partial = (
            nest.let("field", self._jobs[job, field]) for field in range(_FIELDS)
        )
        self._key_head, self._is_lone = key_head, nest.let("is_lone", count == 1)
        self._sequence = nest.let("sequence", paged.sequence(token))
        self._position = nest.let("position", paged.position(token))
        height = tir.Select.of(self._is_lone, self._lone_rows, _TILE_ROWS).astype("int64")
        height, rows = nest.let("height", height), nest.let("rows", count * group)
        tiles = nest.let("tiles", tir.ceildiv(rows, height))
        self._queries = nest.allocate([self._most_rows, features], "float32", "queries")
        self._sums = nest.allocate([self._most_rows, features], "float32", "sums")
        self._peaks = nest.allocate([self._most_rows], "float32", "peaks")
        self._totals = nest.allocate([self._most_rows], "float32", "totals")
        self._scores = nest.allocate([_TILE_ROWS, _BLOCK], "float32", "scores")
        with nest.loop(tiles * height, "row") as row:
            own = nest.let("own", tir.min(row, rows - 1))  # The last row fills up its tile.
            source = nest.let("token", token + own // group)
            head = nest.let("head", key_head * group + own % group)
            nest.store(self._peaks, [row], -math.inf)
            nest.store(self._totals, [row], 0)
            with nest.rows([features]) as (f,):
                query = paged.heads[source, head, f] * self._operator.scale
                nest.store(self._queries, [row, f], query)
                nest.store(self._sums, [row, f], 0)
        with nest.loop(blocks, "block") as step, nest.loop(tiles, "tile") as tile:
            top = nest.let("top", tile * height)
            self._tile((block + step) * _BLOCK, top, nest.let("own", tir.min(rows - top, height)))
        with nest.loop(rows, "row") as row:
            at = nest.let("at", partial + row // group), key_head * group + row % group
            nest.store(self._weights, [*at, 0], self._peaks[row])
            nest.store(self._weights, [*at, 1], self._totals[row])
            with nest.rows([features]) as (f,):
                nest.store(self._outputs, [*at, f], self._sums[row, f])

    def _tile(self, start: PrimExpr, top: PrimExpr, rows: PrimExpr) -> None:
        """Adds a block of keys, from the position `start`, to the softmaxes of a tile's rows."""
        nest, paged, features = self._nest, self._paged, self._features
        last = self._position + (top + rows - 1) // self._group
        keys = nest.let("keys", tir.min(last + 1 - start, _BLOCK))
        pages = nest.let("pages", tir.ceildiv(keys, PAGE))
        with nest.when(keys > 0):
            # The offsets in the cache of what is read in turn: keys, values, the next task's keys.
            reads = nest.allocate([2 * _BLOCK // PAGE + 1], "int64", "reads")
            with nest.loop(pages, "step") as step:
                page = nest.let("page", paged.page(self._sequence, start + step * PAGE))
                for kind in KEYS, VALUES:
                    offset = paged.cache.offset_of([page, self._key_head, kind, 0])
                    nest.store(reads, [kind * pages + step], offset)
            nest.store(reads, [2 * pages], self._following)
            with nest.loop(pages, "step") as step:
                queries = StridedMatrix(self._queries[top, 0], features)
                scores = StridedMatrix(self._scores[0, step * PAGE], _BLOCK)
                self._multiply(features, PAGE, queries, reads[step], scores, accumulate=False)
            with nest.loop(rows, "i") as i:
                self._weigh(i, top + i, start, nest.let("vectors", tir.ceildiv(keys, self._lanes)))
            with nest.loop(pages, "step") as step:
                depth = tir.min(keys - step * PAGE, PAGE)
                weights = StridedMatrix(self._scores[0, step * PAGE], _BLOCK)
                sums = StridedMatrix(self._sums[top, 0], features)
                self._multiply(depth, features, weights, reads[pages + step], sums, accumulate=True)

    def _multiply(
        self,
        depth: PrimExpr | int,
        columns: int,
        left: StridedMatrix,
        read: PrimExpr,
        sums: StridedMatrix,
        accumulate: bool,
    ) -> None:
        """Multiplies a tile by a page's keys or values. `read` is their entry in a list of offsets.

        A lone token's tile finds nothing in the cache, so it prefetches the next entry's.
        """
        nest, lanes, cache = self._nest, math.gcd(self._lanes, columns), self._paged.cache
        most = nest.target.vector_registers // 8
        vectors = max(n for n in range(1, most + 1) if columns // lanes % n == 0)
        with nest.loop(columns // (vectors * lanes), "part") as part:
            column = part * (vectors * lanes)
            right, upcoming = (cache[0, 0, 0, advance(read, ahead) + column] for ahead in (0, 1))
            own = sums._replace(origin=advance(sums.origin, column))
            for is_lone, height in (True, self._lone_rows), (False, _TILE_ROWS):
                tile = FloatTile(height, vectors, lanes, cache.dtype, streams=is_lone)
                with nest.when(self._is_lone) if is_lone else nest.otherwise():
                    operands = left, StridedMatrix(right, columns), own
                    tile.call(nest, depth, *operands, accumulate, upcoming)

    def _weigh(self, i: PrimExpr, row: PrimExpr, start: PrimExpr, vectors: PrimExpr) -> None:
        """Turns the scores of a tile's row `i` into weights, and rescales its sums to match."""
        nest, lanes, scores = self._nest, self._lanes, self._scores
        position = self._position + row // self._group
        # The keys that the row sees, counted from the start of the block.
        first, end = (
            nest.let("bound", tir.max(tir.min(each - start, _BLOCK), 0).astype("int32"))
            for each in (self._operator.first_seen(position), position + 1)
        )
        with nest.when((first > 0) | (end < vectors * lanes)), nest.rows([vectors * lanes]) as (j,):
            is_seen = (j.astype("int32") >= first) & (j.astype("int32") < end)
            nest.store(scores, [i, j], tir.Select.of(is_seen, scores[i, j], -math.inf))
        running, each_lane = nest.allocate([lanes], "float32", "running"), vector_index(0, lanes)
        old_peak = nest.let("old_peak", self._peaks[row])
        nest.store(running, [each_lane], tir.Broadcast(old_peak, lanes))
        with nest.loop(vectors, "v") as v:
            found = scores[i, vector_index(v * lanes, lanes)]
            nest.store(running, [each_lane], raised_peak(running[each_lane], found))
        peak = fold_lanes(running[each_lane], lambda a, b: nest.let("peak", raised_peak(a, b)))
        nest.store(self._peaks, [row], peak)
        # While a row has seen only -inf, its weights must be 0, not NaN: later keys may count.
        peak = nest.let("peak", tir.Select.of(peak == -math.inf, 0, peak))
        nest.store(running, [each_lane], 0)
        with nest.loop(vectors, "v") as v, nest.rows([lanes]) as (lane,):
            weight = nest.let("weight", exp_of_nonpositive(scores[i, v * lanes + lane] - peak))
            nest.store(scores, [i, v * lanes + lane], weight)
            nest.store(running, [lane], running[lane] + weight)
        total = fold_lanes(running[each_lane], lambda a, b: nest.let("total", a + b))
        kept = nest.let("kept", exp_of_nonpositive(old_peak - peak))
        nest.store(self._totals, [row], self._totals[row] * kept + total)
        with nest.rows([self._features]) as (f,):
            nest.store(self._sums, [row, f], self._sums[row, f] * kept)

    def _merge(self, result: te.Tensor, token: PrimExpr, head: PrimExpr) -> None:
        nest, weights = self._nest, self._weights
        first, parts = (nest.let("entry", self._partials[token, field]) for field in range(2))
        state = nest.allocate([2], "float32", "state")
        sums = nest.allocate([self._features], "float32", "sums")
        peak, total = state[0], state[1]
        nest.assign(peak, -math.inf)
        nest.assign(total, 0)
        with nest.rows([self._features]) as (f,):
            nest.store(sums, [f], 0)
        with nest.loop(parts, "part") as part:
            nest.assign(peak, raised_peak(peak, weights[first + part, head, 0]))
        with nest.loop(parts, "part") as part:
            share = nest.let("share", exp_of_nonpositive(weights[first + part, head, 0] - peak))
            nest.assign(total, total + share * weights[first + part, head, 1])
            with nest.rows([self._features]) as (f,):
                nest.store(sums, [f], sums[f] + share * self._outputs[first + part, head, f])
        factor = nest.let("factor", 1 / total)
        with nest.rows([self._features]) as (f,):
            nest.store(result, [token, head, f], sums[f] * factor)
