"""The schedule for any stage. Adjacent threads touch adjacent memory.

- An elementwise stage has a thread for each element, or for each vector of them.
- One that transposes passes square tiles through shared memory.
- A reduction along memory has a warp for each result, and one across rows a thread.
  A long one is split into parts, which a second launch adds.
- Stages that work row by row, as a softmax or a norm does, share one launch, with a warp or a
  block for each row.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from contextlib import ExitStack

from tensel import tir
from tensel.backend.cuda.teams import Sum, across_team, each_point, each_team, vector_width
from tensel.ir.structural import structural_equal
from tensel.ir.traversal import substitute
from tensel.stages.contraction import (
    analyzer_for,
    at,
    is_contraction,
    nontrivial_axes,
    points,
    runs_along,
)
from tensel.stages.epilogue import Nest, find_epilogue
from tensel.tir.analysis import as_accumulation, identity_of, loads, uses
from tensel.tir.expr import BinaryOp, ExprLike, PrimExpr, is_constant
from tensel.tir.gpu import WARP_SIZE, GpuNest
from tensel.tir.op import product, unravel
from tensel.tir.stage import Stage

# A reduction is split until it has this many threads, which fill the largest GPUs, or until each
# thread would have fewer than `_LEAST_TERMS` terms.
_WANTED_THREADS, _LEAST_TERMS = 1 << 17, 64
# A longer row than the first gets a block. One that is longer than the second is better served by
# many blocks than by one launch for all stages.
_LONGEST_FOR_A_WARP, _LONGEST_ROW = 1024, 1 << 16
_BLOCK_SIZE = 256
# Fewer elements than half a warp's are not worth reading side by side.
_LEAST_RUN = WARP_SIZE // 2
_LARGEST_WINDOW = 32


def _extents(axes: Sequence[tir.IterVar]) -> list[PrimExpr]:
    return [axis.dom.extent for axis in axes]


def nest_for(stages: list[Stage], outputs: Container[tir.Buffer]) -> Nest:
    """The launches for the first stage, and for those after it that can share them."""
    nest, (first, *later) = GpuNest(), stages
    if len(group := _row_group(stages)) > 1:
        _by_rows(nest, group)
        return Nest(nest.finish(), group)
    fused = [first]
    if not first.reduced:
        _elementwise(nest, first)
    elif not _is_rectangular(first):
        _triangular_reduction(nest, first)
    else:
        epilogue = find_epilogue(first, later, outputs)
        (_window if _is_window(first) else _reduction)(nest, first, epilogue.store)
        fused += epilogue.stages
    return Nest(nest.finish(), fused)


def _in_vectors(extents: Sequence[PrimExpr]) -> tuple[list[PrimExpr], int]:
    """The extents with the last counted in vectors, and the width of those."""
    width = vector_width(extents[-1]) if extents else 1
    return [*extents[:-1], *(last // width for last in extents[-1:])], width


def _in_lane(index: Sequence[PrimExpr], width: int, lane: PrimExpr) -> list[PrimExpr]:
    return [*index[:-1], *(last * width + lane for last in index[-1:])]


def _is_short(extent: PrimExpr) -> bool:
    return is_constant(extent < _LEAST_RUN, 1)


def _elementwise(nest: GpuNest, stage: Stage) -> None:
    if transposed := _transposed_axes(stage):
        _transpose(nest, stage, *transposed)
        return
    shape, width = _in_vectors(_extents(stage.axes))
    with each_point(nest, shape) as index, nest.lanes(width) as lane:
        nest.emit(substitute(stage.store, at(stage.axes, _in_lane(index, width, lane))))


def _transposed_axes(stage: Stage) -> tuple[tir.IterVar, tir.IterVar] | None:
    """The axis along which the loads are contiguous and that of the stores, if they differ."""
    if len(axes := nontrivial_axes(stage.axes)) < 2:
        return None
    (*others, stored), analyzer = axes, analyzer_for(stage.axes)
    if _is_short(stored.dom.extent) or runs_along(stage.value, stored.var, analyzer):
        return None
    # A load that leaves an axis out is a broadcast, which the cache serves in any order.
    for load in loads(stage.value):
        if all(uses(load, {axis.var}) for axis in (*others, stored)):
            for axis in others:
                if not _is_short(axis.dom.extent) and runs_along(load, axis.var, analyzer):
                    return axis, stored
    return None


def _transpose(nest: GpuNest, stage: Stage, loaded: tir.IterVar, stored: tir.IterVar) -> None:
    """A block computes a tile with its lanes along `loaded`, and stores it along `stored`."""
    pair, side, warps = (loaded, stored), WARP_SIZE, _BLOCK_SIZE // WARP_SIZE
    others = [axis for axis in stage.axes if axis is not loaded and axis is not stored]
    tiles = [tir.ceildiv(extent, side) for extent in _extents(pair)]
    with each_team(nest, [*_extents(others), *tiles], _BLOCK_SIZE) as (index, member):
        *outer, top, left = (nest.let("index", each) for each in index)
        # The extra column puts the elements of each column into different banks.
        tile = nest.shared([side, side + 1], stage.buffer.dtype, "tile")
        for is_storing in False, True:
            with nest.loop(side // warps, "step") as step:
                slow, fast = step * warps + member // side, member % side
                i, j = (slow, fast) if is_storing else (fast, slow)
                point = [top * side + i, left * side + j]
                place = at([*others, *pair], [*outer, *point])
                with nest.when((point[0] < loaded.dom.extent) & (point[1] < stored.dom.extent)):
                    if is_storing:
                        nest.store(stage.buffer, substitute(stage.store.indices, place), tile[i, j])
                    else:
                        nest.store(tile, [i, j], substitute(stage.value, place))
            if not is_storing:
                nest.barrier()


def _combiner(stage: Stage) -> type[BinaryOp]:
    accumulation = as_accumulation(stage.store)
    assert accumulation is not None
    return accumulation.combine


def _terms_at(stage: Stage, index: Sequence[PrimExpr], is_vectorized: bool) -> Sum:
    place, domains = at(stage.spatial, index), [axis.dom for axis in stage.reduced]
    extents, width = [tir.max(domain.extent, 0) for domain in domains], 1
    if is_vectorized:
        extents, width = _in_vectors(extents)

    def term(number: PrimExpr, lane: PrimExpr) -> PrimExpr:
        pairs = zip(domains, _in_lane(unravel(number, extents), width, lane), strict=True)
        return substitute(stage.value, place | at(stage.reduced, [d.min + i for d, i in pairs]))

    return Sum(_combiner(stage), stage.buffer.dtype, product(extents), term, width)


def _by_team(
    nest: GpuNest, terms: Sum, member: PrimExpr, size: int, part: ExprLike = 0, parts: ExprLike = 1
) -> PrimExpr:
    """The total of one of several interleaved parts of the terms, in each thread of a team."""
    share = terms.share(nest, member + part * size, parts * size)
    return across_team(nest, terms.combine, share, member, size)


def _store_result(
    nest: GpuNest, stage: Stage, index: Sequence[PrimExpr], total: PrimExpr, store: tir.BufferStore
) -> None:
    """`store` is the stage's epilogue."""
    assert stage.init is not None
    result = nest.let("result", _combiner(stage)(stage.init.value, total))
    place = at(stage.spatial, index) | dict.fromkeys(loads(store, stage.buffer), result)
    nest.emit(substitute(store, place))


def _is_rectangular(stage: Stage) -> bool:
    """Whether every result has the same range of terms."""
    return not uses([axis.dom for axis in stage.reduced], {axis.var for axis in stage.axes})


def _runs_along_terms(stage: Stage) -> bool:
    """Whether a warp should share each result: its lanes would then read adjacent elements."""
    spatial, reduced = nontrivial_axes(stage.spatial), nontrivial_axes(stage.reduced)
    if not reduced or _is_short(points(stage.reduced)):
        return False
    terms = [load for load in loads(stage.value) if uses(load, {reduced[-1].var})]
    analyzer = analyzer_for(stage.axes)
    return not spatial or not any(runs_along(each, spatial[-1].var, analyzer) for each in terms)


def _is_window(stage: Stage) -> bool:
    """Whether each result has so few terms that one thread can add them plainly."""
    is_few = is_constant(points(stage.reduced) <= _LARGEST_WINDOW, 1)
    return is_few and not _runs_along_terms(stage)


def _window(nest: GpuNest, stage: Stage, epilogue: tir.BufferStore) -> None:
    """A thread for each vector of results."""
    (shape, width), combine = _in_vectors(_extents(stage.spatial)), _combiner(stage)
    with each_point(nest, shape) as vector:
        totals = nest.allocate([width], stage.buffer.dtype, "totals")
        with nest.lanes(width) as lane:
            nest.store(totals, [lane], identity_of(combine, totals.dtype))
        with nest.grid(_extents(stage.reduced)) as taps, nest.lanes(width) as lane:
            index = [axis.dom.min + tap for axis, tap in zip(stage.reduced, taps, strict=True)]
            term = substitute(stage.value, at(stage.axes, [*_in_lane(vector, width, lane), *index]))
            nest.store(totals, [lane], combine(totals[lane], term))
        with nest.lanes(width) as lane:
            _store_result(nest, stage, _in_lane(vector, width, lane), totals[lane], epilogue)


def _reduction(nest: GpuNest, stage: Stage, epilogue: tir.BufferStore) -> None:
    shape, size = _extents(stage.spatial), WARP_SIZE if _runs_along_terms(stage) else 1
    count = product(tir.max(extent, 0) for extent in _extents(stage.reduced))
    possible = count // (size * _LEAST_TERMS)
    wanted = _WANTED_THREADS // tir.max(product(shape) * size, 1)
    is_whole = is_constant(possible > 1, 0) or is_constant(wanted > 1, 0)
    parts = nest.let("parts", 1 if is_whole else tir.max(tir.min(possible, wanted), 1))
    if not is_whole:
        stored = tir.Select.of(parts > 1, parts, 0)
        partials = nest.allocate([stored, *shape], stage.buffer.dtype, "partials")
    with each_team(nest, [parts, *shape], size) as ((part, *index), member):
        total = _by_team(nest, _terms_at(stage, index, size > 1), member, size, part, parts)
        with nest.when((member == 0) & (parts == 1)):
            _store_result(nest, stage, index, total, epilogue)
        if is_whole:
            return
        with nest.when((member == 0) & (parts > 1)):
            nest.store(partials, [part, *index], total)
    with nest.when(parts > 1), each_team(nest, shape, WARP_SIZE) as (index, member):
        terms = Sum(_combiner(stage), partials.dtype, parts, lambda k, _: partials[k, *index])
        total = _by_team(nest, terms, member, WARP_SIZE)
        with nest.when(member == 0):
            _store_result(nest, stage, index, total, epilogue)


def _triangular_reduction(nest: GpuNest, stage: Stage) -> None:
    """A thread for each result, where the ranges depend on the result or on each other."""
    with each_point(nest, _extents(stage.spatial)) as index, ExitStack() as loops:
        place, combine = at(stage.spatial, index), _combiner(stage)
        *outer, last = stage.reduced
        assert stage.init is not None
        nest.emit(substitute(stage.init, place))
        for axis in outer:
            domain = substitute(axis.dom, place)
            place[axis.var] = domain.min + loops.enter_context(nest.loop(domain.extent, "k"))
        domain = substitute(last.dom, place)

        def term(k: PrimExpr, _: PrimExpr) -> PrimExpr:
            return substitute(stage.value, place | {last.var: domain.min + k})

        total = Sum(combine, stage.buffer.dtype, domain.extent, term).share(nest, 0, 1)
        nest.store(stage.buffer, index, combine(stage.buffer[index], total))


def _row_rank(stage: Stage) -> int | None:
    """How many leading axes name a row, if one team can reduce each row of the stage."""
    if not stage.reduced or not _is_rectangular(stage) or is_contraction(stage):
        return None
    length, rank = points(stage.reduced), len(stage.spatial)
    # A symbolic length is that of a sequence if it has many rows, and may be huge if it has few.
    is_short = length.value <= _LONGEST_ROW if isinstance(length, tir.IntImm) else rank > 2
    return rank if is_short and _runs_along_terms(stage) else None


def _row_group(stages: list[Stage]) -> list[Stage]:
    """The first stages, as far as each needs only its own row of those before it.

    There must be a reduction among them, which says what a row is.
    """
    anchor = next((stage for stage in stages if stage.reduced), None)
    if anchor is None or (rank := _row_rank(anchor)) is None:
        return []
    group: list[Stage] = []
    for stage in stages:
        has_the_rows = structural_equal(_extents(stage.spatial[:rank]), _extents(anchor.spatial))
        if not has_the_rows or (stage.reduced and _row_rank(stage) != rank):
            break
        reads = (read for each in group for read in loads(stage.value, each.buffer))
        if not all(_is_in_row(read, stage.spatial[:rank]) for read in reads):
            break
        group.append(stage)
    return group if anchor in group else []


def _is_in_row(read: tir.BufferLoad, rows: list[tir.IterVar]) -> bool:
    pairs = zip(read.indices, rows, strict=False)
    return all(index is axis.var or is_constant(axis.dom.extent, 1) for index, axis in pairs)


def _by_rows(nest: GpuNest, group: list[Stage]) -> None:
    anchor = next(stage for stage in group if stage.reduced)
    is_long = is_constant(points(anchor.reduced) > _LONGEST_FOR_A_WARP, 1)
    size = _BLOCK_SIZE if is_long else WARP_SIZE
    with each_team(nest, _extents(anchor.spatial), size) as (row, member):
        for stage in group:
            if stage is not group[0]:
                (nest.barrier if is_long else nest.warp_barrier)()
            if stage.reduced:
                total = _by_team(nest, _terms_at(stage, row, is_vectorized=True), member, size)
                with nest.when(member == 0):
                    _store_result(nest, stage, row, total, find_epilogue(stage, [], ()).store)
                continue
            within, width = _in_vectors(_extents(stage.spatial[len(row) :]))
            with nest.loop(tir.ceildiv(product(within) - member, size), "step") as step:
                vector = unravel(nest.let("column", step * size + member), within)
                with nest.lanes(width) as lane:
                    index = [*row, *_in_lane(vector, width, lane)]
                    nest.emit(substitute(stage.store, at(stage.spatial, index)))
