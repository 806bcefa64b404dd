"""The templates of `store_in_pages` and `paged_attention`.

    for each token, head of keys and part of the pages:     # a block
        for each of the part's pages:
            scores = queries @ keys             # a thread for each slot and quarter of the features
            weights = online softmax(scores)    # a warp for each query
            output += weights @ values          # a thread for each feature and quarter of the slots

Queries that share their keys read them once. With few tokens, the pages are dealt out to several
parts, which a second launch combines. The launches depend on no position, so a graph replays them.
"""

from __future__ import annotations

import math
from functools import reduce
from typing import NamedTuple

from tensel import te, tir
from tensel.backend.cuda.teams import (
    WANTED_BLOCKS,
    across_lanes,
    each_point,
    each_team,
    vector_width,
)
from tensel.backend.cuda.templates.attention import finite_peak
from tensel.relax.op.nn.paged_attention import Paged, PagedAttention
from tensel.relax.struct_info import Dims
from tensel.te.tensor import extern
from tensel.tir.expr import PrimExpr
from tensel.tir.gpu import WARP_SIZE, GpuNest
from tensel.tir.op import exp_below_zero, product, unravel
from tensel.weights.pages import PAGE

# With four threads for each slot, a block starts all the loads of a page at once.
_QUARTERS = 4
_THREADS = _QUARTERS * PAGE
# A block has a warp for each of its queries, and the second launch a lane for each part.
_MOST_QUERIES, _MOST_PARTS = _THREADS // WARP_SIZE, WARP_SIZE
# With more features, a thread's share of a page does not fit in its registers.
_MOST_FEATURES = 256


def store_in_pages(shape: Dims, *operands: te.Tensor) -> te.Tensor:
    """A thread for each feature. So no two tokens may have the same place."""

    def body(cache: te.Tensor) -> tir.Stmt:
        nest, paged = GpuNest(), Paged(*operands)._replace(cache=cache)
        heads, key_heads = paged.heads, paged.key_heads
        with each_point(nest, [heads.shape[0], key_heads, paged.features]) as (token, head, f):
            own = paged.query_heads + head
            key, value = (nest.let("new", heads[token, i, f]) for i in (own, own + key_heads))
            position = nest.let("position", paged.position(token))
            page = nest.let("page", paged.page(paged.sequence(token), position))
            nest.assign(paged.key(page, head, position % PAGE, f), key.astype(cache.dtype))
            nest.assign(paged.value(page, head, position % PAGE, f), value.astype(cache.dtype))
        return nest.finish()

    return extern([(shape, operands[-1].dtype)], body, "result")[0]


def attention(operator: PagedAttention, shape: Dims, *operands: te.Tensor) -> te.Tensor:
    if (paged := Paged(*operands)).features > _MOST_FEATURES:
        return operator.compute(shape, *operands)
    return extern([(shape, "float32")], _Attention(operator, paged).write, "result")[0]


class _Sums(NamedTuple):
    """An unfinished softmax: the greatest scores, and the sums of weights and of values."""

    peaks: tir.Buffer
    totals: tir.Buffer
    outputs: tir.Buffer


class _Attention:
    def __init__(self, operator: PagedAttention, paged: Paged) -> None:
        self._nest, self._operator, self._paged = GpuNest(), operator, paged
        self._group = paged.query_heads // paged.key_heads
        # The queries of one block.
        self._count = max(n for n in range(1, _MOST_QUERIES + 1) if self._group % n == 0)
        # A thread's features of one key, and of each of its values.
        self._of_key, self._of_value = (-(-paged.features // n) for n in (_QUARTERS, PAGE))

    def write(self, result: te.Tensor) -> tir.Stmt:
        nest, paged = self._nest, self._paged
        tokens, heads, features = result.shape
        grid = [tokens, heads // self._count]
        wanted = 4 * WANTED_BLOCKS // tir.max(product(grid), 1)
        possible = tir.min(paged.page_table.shape[1], _MOST_PARTS)
        parts = nest.let("parts", tir.max(tir.min(wanted, possible), 1))
        shape = [tir.Select.of(parts > 1, tokens, 0), heads, parts]
        shapes = zip([shape, shape, [*shape, features]], _Sums._fields, strict=True)
        of_parts = _Sums(*(nest.allocate(dims, "float32", name) for dims, name in shapes))
        with nest.blocks(product(grid) * parts) as block, nest.threads(_THREADS) as self._thread:
            token, tile, part = (nest.let("index", i) for i in unravel(block, [*grid, parts]))
            sums = self._attend(token, tile * self._count, part, parts)
            with nest.when(self._thread < features), nest.unrolled(self._count, "q") as q:
                at, f = (token, tile * self._count + q), self._thread
                first, *others = (sums.outputs[i, q, f] for i in range(_QUARTERS))
                output = nest.let("output", sum(others, start=first))
                with nest.when(parts == 1):
                    nest.store(result, [*at, f], output / sums.totals[q])
                with nest.otherwise():
                    nest.store(of_parts.outputs, [*at, part, f], output)
                    with nest.when(f == 0):
                        nest.store(of_parts.peaks, [*at, part], sums.peaks[q])
                        nest.store(of_parts.totals, [*at, part], sums.totals[q])
        with nest.when(parts > 1):
            self._combine(of_parts, parts, result)
        return nest.finish()

    def _attend(self, token: PrimExpr, head: PrimExpr, part: PrimExpr, parts: PrimExpr) -> _Sums:
        """One block's sums in shared memory, for the queries from `head` on."""
        nest, paged, count, thread = self._nest, self._paged, self._count, self._thread
        self._quarter = nest.let("quarter", thread // PAGE)
        self._member = nest.let("member", thread % PAGE)
        self._key_head = nest.let("key_head", head // self._group)
        sequence = nest.let("sequence", paged.sequence(token))
        last = nest.let("last", paged.position(token))
        self._seen = nest.let("first", self._operator.first_seen(last)), last
        width = self._of_value * PAGE
        shapes = zip([[count], [count], [_QUARTERS, count, width]], _Sums._fields, strict=True)
        sums = _Sums(*(nest.shared(dims, "float32", name) for dims, name in shapes))
        queries = nest.shared([count, _QUARTERS * self._of_key], "float32", "queries")
        with nest.when(thread < queries.shape[1]), nest.unrolled(count, "q") as q:
            query = paged.heads[token, head + q, tir.min(thread, paged.features - 1)]
            nest.store(queries, [q, thread], query * self._operator.scale)
        outputs = nest.allocate([count, self._of_value], "float32", "own_outputs")
        with nest.unrolled(count, "q") as q, nest.unrolled(self._of_value, "j") as j:
            nest.store(outputs, [q, j], 0)
        peak, total = (nest.allocate([], "float32", name)[()] for name in ("peak", "total"))
        nest.assign(peak, -math.inf)
        nest.assign(total, 0)
        nest.barrier()
        number = nest.allocate([], "int64", "page_number")[()]
        nest.assign(number, self._seen[0] // PAGE + part)
        with nest.repeat_while(number * PAGE <= last):
            start = nest.let("start", number * PAGE)
            page = nest.let("page", paged.page(sequence, start))
            values = self._fetch_values(page)
            scores = self._score(queries, page)
            nest.barrier()
            weights, kept = self._weigh(scores, start, peak, total)
            nest.barrier()
            self._mix(outputs, values, start, weights, kept)
            nest.assign(number, number + parts)
        with nest.unrolled(count, "q") as q, nest.unrolled(self._of_value, "j") as j:
            nest.store(sums.outputs, [self._quarter, q, j * PAGE + self._member], outputs[q, j])
        with nest.when((thread % WARP_SIZE == 0) & (thread // WARP_SIZE < count)):
            nest.store(sums.peaks, [thread // WARP_SIZE], peak)
            nest.store(sums.totals, [thread // WARP_SIZE], total)
        nest.barrier()
        return sums

    def _is_seen(self, position: PrimExpr) -> PrimExpr:
        """Other slots may hold anything, so they are replaced, and not multiplied by 0."""
        return (position >= self._seen[0]) & (position <= self._seen[1])

    def _slot(self, s: PrimExpr) -> PrimExpr:
        """One of the slots whose values the thread has."""
        return self._quarter * (PAGE // _QUARTERS) + s

    def _fetch_values(self, page: PrimExpr) -> tir.Buffer:
        nest, paged = self._nest, self._paged
        values = nest.allocate([PAGE // _QUARTERS, self._of_value], "float32", "values")
        with nest.unrolled(PAGE // _QUARTERS, "s") as s, nest.unrolled(self._of_value, "j") as j:
            f = tir.min(j * PAGE + self._member, paged.features - 1)
            value = paged.value(page, self._key_head, self._slot(s), f)
            nest.store(values, [s, j], value.astype("float32"))
        return values

    def _score(self, queries: tir.Buffer, page: PrimExpr) -> tir.Buffer:
        """Each quarter's share of the scores."""
        nest, paged, count = self._nest, self._paged, self._count
        scores = nest.shared([_QUARTERS, count, PAGE], "float32", "scores")
        own = nest.allocate([count], "float32", "own_scores")
        with nest.unrolled(count, "q") as q:
            nest.store(own, [q], 0)
        with nest.unrolled(self._of_key, "k") as k:
            f = self._quarter * self._of_key + k
            is_whole = paged.features % _QUARTERS == 0
            with nest.when(is_whole or f < paged.features):
                stored = paged.key(page, self._key_head, self._member, f)
                key = nest.let("key", stored.astype("float32"))
                with nest.unrolled(count, "q") as q:
                    nest.store(own, [q], own[q] + queries[q, f] * key)
        with nest.unrolled(count, "q") as q:
            nest.store(scores, [self._quarter, q, self._member], own[q])
        return scores

    def _weigh(
        self, scores: tir.Buffer, start: PrimExpr, peak: PrimExpr, total: PrimExpr
    ) -> tuple[tir.Buffer, tir.Buffer]:
        """Gives the page's weights, and for each query the factor of its earlier sums."""
        nest, q, lane = self._nest, self._thread // WARP_SIZE, self._thread % WARP_SIZE
        weights = nest.shared([self._count, PAGE], "float32", "weights")
        kept = nest.shared([self._count], "float32", "kept")
        with nest.when(q < self._count):
            slots, own = [lane + first for first in range(0, PAGE, WARP_SIZE)], []
            for slot in slots:
                first, *others = (scores[i, q, slot] for i in range(_QUARTERS))
                score = tir.Select.of(self._is_seen(start + slot), sum(others, first), -math.inf)
                own.append(nest.let("score", score))
            old = nest.let("old_peak", peak)
            nest.assign(peak, across_lanes(nest, tir.Max, reduce(tir.max, own, old), WARP_SIZE))
            factor = nest.let("factor", exp_below_zero(old - finite_peak(peak)))
            new = [nest.let("weight", exp_below_zero(score - finite_peak(peak))) for score in own]
            for slot, weight in zip(slots, new, strict=True):
                nest.store(weights, [q, slot], weight)
            added = across_lanes(nest, tir.Add, reduce(tir.Add.of, new), WARP_SIZE)
            nest.assign(total, total * factor + added)
            with nest.when(lane == 0):
                nest.store(kept, [q], factor)
        return weights, kept

    def _mix(
        self,
        outputs: tir.Buffer,
        values: tir.Buffer,
        start: PrimExpr,
        weights: tir.Buffer,
        kept: tir.Buffer,
    ) -> None:
        nest = self._nest
        with nest.unrolled(self._count, "q") as q, nest.unrolled(self._of_value, "j") as j:
            nest.store(outputs, [q, j], outputs[q, j] * kept[q])
        with nest.unrolled(PAGE // _QUARTERS, "s") as s, nest.unrolled(self._of_value, "j") as j:
            is_seen = self._is_seen(start + self._slot(s))
            value = nest.let("value", tir.Select.of(is_seen, values[s, j], 0))
            with nest.unrolled(self._count, "q") as q:
                nest.store(outputs, [q, j], outputs[q, j] + weights[q, self._slot(s)] * value)

    def _combine(self, sums: _Sums, parts: PrimExpr, result: te.Tensor) -> None:
        """A warp for each vector of the result. A lane rescales one part to the peak of all."""
        nest, (tokens, heads, features) = self._nest, result.shape
        width = vector_width(features)
        with each_team(nest, [tokens, heads, features // width], WARP_SIZE) as ((*at, run), lane):
            part = nest.let("part", tir.min(lane, parts - 1))
            own_peak, own_total = (nest.let("own", each[*at, part]) for each in sums[:2])
            own = [nest.let("own", sums.outputs[*at, part, run * width + i]) for i in range(width)]
            peak = across_lanes(nest, tir.Max, own_peak, WARP_SIZE)
            factor = nest.let("factor", exp_below_zero(own_peak - finite_peak(peak)))

            def added(value: PrimExpr) -> PrimExpr:
                term = tir.Select.of(lane < parts, value * factor, 0)
                return across_lanes(nest, tir.Add, term, WARP_SIZE)

            total, *outputs = map(added, [own_total, *own])
            with nest.when(lane == 0):
                for i, output in enumerate(outputs):
                    nest.store(result, [*at, run * width + i], output / total)
