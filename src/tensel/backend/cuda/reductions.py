"""The launches for one reduction, with its epilogue.

- A window of few terms has a thread for each vector of results.
- Any other has a warp for each result if its terms lie along memory, and otherwise a thread.
  A long one is split into parts, which a second launch adds.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack

from tensel import tir
from tensel.backend.cuda.teams import (
    Sum,
    across_team,
    each_point,
    each_team,
    in_lane,
    in_vectors,
    is_short,
)
from tensel.ir.traversal import substitute
from tensel.stages.contraction import (
    analyzer_for,
    at,
    extents_of,
    nontrivial_axes,
    points,
    runs_along,
)
from tensel.tir.analysis import as_accumulation, identity_of, loads, uses
from tensel.tir.expr import BinaryOp, ExprLike, PrimExpr, is_constant
from tensel.tir.gpu import WARP_SIZE, GpuNest
from tensel.tir.op import product, unravel
from tensel.tir.stage import Stage

# A reduction is split until it has this many threads, which fill the largest GPUs, or until each
# thread would have fewer than `_LEAST_TERMS` terms.
_WANTED_THREADS, _LEAST_TERMS = 1 << 17, 64
# A thread adds this many terms of a window plainly. A larger window is summed row by row.
_LARGEST_WINDOW = 32
# A window's last axis is unrolled up to this length, so that its loads overlap.
_MOST_UNROLLED_TAPS = 8


def rectangular_reduction(nest: GpuNest, stage: Stage, epilogue: tir.BufferStore) -> None:
    (_window if _is_window(stage) else _reduction)(nest, stage, epilogue)


def combiner_of(stage: Stage) -> type[BinaryOp]:
    accumulation = as_accumulation(stage.store)
    assert accumulation is not None
    return accumulation.combine


def terms_at(stage: Stage, index: Sequence[PrimExpr], vectors_of: str | None) -> Sum:
    """The terms of one result, in vectors of the width for a dtype, or else one by one."""
    place, domains = at(stage.spatial, index), [axis.dom for axis in stage.reduced]
    extents, width = [tir.max(domain.extent, 0) for domain in domains], 1
    if vectors_of:
        extents, width = in_vectors(extents, vectors_of)

    def term(number: PrimExpr, lane: PrimExpr) -> PrimExpr:
        pairs = zip(domains, in_lane(unravel(number, extents), width, lane), strict=True)
        return substitute(stage.value, place | at(stage.reduced, [d.min + i for d, i in pairs]))

    return Sum(combiner_of(stage), stage.buffer.dtype, product(extents), term, width)


def by_team(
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
    result = nest.let("result", combiner_of(stage)(stage.init.value, total))
    place = at(stage.spatial, index) | dict.fromkeys(loads(store, stage.buffer), result)
    nest.emit(substitute(store, place))


def is_rectangular(stage: Stage) -> bool:
    """Whether every result has the same range of terms."""
    return not uses([axis.dom for axis in stage.reduced], {axis.var for axis in stage.axes})


def runs_along_terms(stage: Stage) -> bool:
    """Whether a warp should share each result: its lanes would then read adjacent elements."""
    spatial, reduced = nontrivial_axes(stage.spatial), nontrivial_axes(stage.reduced)
    if not reduced or is_short(points(stage.reduced)):
        return False
    terms = [load for load in loads(stage.value) if uses(load, {reduced[-1].var})]
    analyzer = analyzer_for(stage.axes)
    return not spatial or not any(runs_along(each, spatial[-1].var, analyzer) for each in terms)


def _is_window(stage: Stage) -> bool:
    """Whether each result has so few terms that one thread can add them plainly."""
    rows, row = stage.reduced[0].dom.extent, points(stage.reduced[1:])
    is_few = is_constant(tir.max(rows, row) <= _LARGEST_WINDOW, 1)
    return is_few and not runs_along_terms(stage)


def _window(nest: GpuNest, stage: Stage, epilogue: tir.BufferStore) -> None:
    """A thread for each vector of results."""
    (shape, width), combine = in_vectors(extents_of(stage.spatial), "float32"), combiner_of(stage)
    *outer, last = extents_of(stage.reduced)
    is_unrolled = is_constant(last <= _MOST_UNROLLED_TAPS, 1)
    is_by_rows = bool(outer) and is_constant(points(stage.reduced) > _LARGEST_WINDOW, 1)

    def new_totals() -> tir.Buffer:
        totals = nest.allocate([width], stage.buffer.dtype, "totals")
        with nest.lanes(width) as lane:
            nest.store(totals, [lane], identity_of(combine, totals.dtype))
        return totals

    with each_point(nest, shape) as vector:
        totals = new_totals()
        with nest.grid(outer[:1]) as row:
            sums = new_totals() if is_by_rows else totals
            kind = tir.ForKind.UNROLLED if is_unrolled else tir.ForKind.SERIAL
            with (
                nest.grid(outer[1:]) as middle,
                nest.loop(last, "tap", kind) as tap,
                nest.lanes(width) as lane,
            ):
                taps = zip(stage.reduced, [*row, *middle, tap], strict=True)
                index = [*in_lane(vector, width, lane), *(axis.dom.min + i for axis, i in taps)]
                term = substitute(stage.value, at(stage.axes, index))
                nest.store(sums, [lane], combine(sums[lane], term))
            if is_by_rows:
                with nest.lanes(width) as lane:
                    nest.store(totals, [lane], combine(totals[lane], sums[lane]))
        with nest.lanes(width) as lane:
            _store_result(nest, stage, in_lane(vector, width, lane), totals[lane], epilogue)


def _reduction(nest: GpuNest, stage: Stage, epilogue: tir.BufferStore) -> None:
    shape, size = extents_of(stage.spatial), WARP_SIZE if runs_along_terms(stage) else 1
    count = product(tir.max(extent, 0) for extent in extents_of(stage.reduced))
    possible = count // (size * _LEAST_TERMS)
    wanted = _WANTED_THREADS // tir.max(product(shape) * size, 1)
    is_whole = is_constant(possible > 1, 0) or is_constant(wanted > 1, 0)
    parts = nest.let("parts", 1 if is_whole else tir.max(tir.min(possible, wanted), 1))
    if not is_whole:
        stored = tir.Select.of(parts > 1, parts, 0)
        partials = nest.allocate([stored, *shape], stage.buffer.dtype, "partials")
    with each_team(nest, [parts, *shape], size) as ((part, *index), member):
        terms = terms_at(stage, index, stage.buffer.dtype if size > 1 else None)
        total = by_team(nest, terms, member, size, part, parts)
        with nest.when((member == 0) & (parts == 1)):
            _store_result(nest, stage, index, total, epilogue)
        if is_whole:
            return
        with nest.when((member == 0) & (parts > 1)):
            nest.store(partials, [part, *index], total)
    with nest.when(parts > 1), each_team(nest, shape, WARP_SIZE) as (index, member):
        terms = Sum(combiner_of(stage), partials.dtype, parts, lambda k, _: partials[k, *index])
        total = by_team(nest, terms, member, WARP_SIZE)
        with nest.when(member == 0):
            _store_result(nest, stage, index, total, epilogue)


def triangular_reduction(nest: GpuNest, stage: Stage) -> None:
    """A thread for each result, where the ranges depend on the result or on each other."""
    with each_point(nest, extents_of(stage.spatial)) as index, ExitStack() as loops:
        place, combine = at(stage.spatial, index), combiner_of(stage)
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
