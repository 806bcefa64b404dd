"""Stages that work row by row, as a softmax or a norm does, in one launch with a team for each row.

What only these stages read never goes to memory: every thread of the team has a row's scalars, and
computes the elements that it needs again. In a short row, whose loops are unrolled, LLVM then
finds that it has them in registers already.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import replace

from tensel import tir
from tensel.backend.cuda.reductions import (
    by_team,
    combiner_of,
    is_rectangular,
    runs_along_terms,
    terms_at,
)
from tensel.backend.cuda.teams import each_share, each_team, in_lane, in_vectors, vector_width
from tensel.ir.structural import structural_equal
from tensel.ir.traversal import substitute, walk
from tensel.schedule.placement import inline
from tensel.stages.contraction import at, extents_of, is_contraction, points
from tensel.stages.epilogue import readers_of
from tensel.tir.analysis import loads
from tensel.tir.expr import PrimExpr, is_constant
from tensel.tir.gpu import WARP_SIZE, GpuNest
from tensel.tir.op import product, unravel
from tensel.tir.stage import Stage

# A longer row is better served by many blocks than by one launch for all stages.
_LONGEST_ROW = 1 << 16
# A team is large enough to leave each thread at most this many vectors, within these limits.
_VECTORS_PER_THREAD, _SMALLEST_TEAM, _LARGEST_TEAM = 4, 4, 512
# A formula of more nodes is stored, and not computed again by each stage that reads it.
_LARGEST_REPEATED = 200


def row_group(stages: list[Stage]) -> list[Stage]:
    """The first stages, as far as each needs only its own row of those before it.

    There must be a reduction among them, which says what a row is.
    """
    anchor = next((stage for stage in stages if stage.reduced), None)
    if anchor is None or (rank := _row_rank(anchor)) is None:
        return []
    group: list[Stage] = []
    rows = extents_of(anchor.spatial)
    for stage in stages:
        has_the_rows = structural_equal(extents_of(stage.spatial[:rank]), rows)
        if not has_the_rows or (stage.reduced and _row_rank(stage) != rank):
            break
        reads = (read for each in group for read in loads(stage.value, each.buffer))
        if not all(_is_in_row(read, stage.spatial[:rank]) for read in reads):
            break
        group.append(stage)
    return group if anchor in group else []


def _row_rank(stage: Stage) -> int | None:
    """How many leading axes name a row, if one team can reduce each row of the stage."""
    if not stage.reduced or not is_rectangular(stage) or is_contraction(stage):
        return None
    length, rank = points(stage.reduced), len(stage.spatial)
    # A symbolic length is that of a sequence if it has many rows, and may be huge if it has few.
    fits_a_team = length.value <= _LONGEST_ROW if isinstance(length, tir.IntImm) else rank > 2
    return rank if fits_a_team and runs_along_terms(stage) else None


def _is_in_row(read: tir.BufferLoad, rows: list[tir.IterVar]) -> bool:
    pairs = zip(read.indices, rows, strict=False)
    return all(index is axis.var or is_constant(axis.dom.extent, 1) for index, axis in pairs)


def _team_size(length: PrimExpr, width: int) -> int:
    if not isinstance(length, tir.IntImm):
        return WARP_SIZE
    wanted = -(-length.value // (width * _VECTORS_PER_THREAD))
    return min(max(1 << (wanted - 1).bit_length(), _SMALLEST_TEAM), _LARGEST_TEAM)


def by_rows(nest: GpuNest, group: list[Stage], needed: Container[tir.Buffer]) -> None:
    """`needed` has the buffers that must be stored, since something after the group reads them."""
    anchor, dtype = next(stage for stage in group if stage.reduced), group[-1].buffer.dtype
    size = _team_size(points(anchor.reduced), vector_width(anchor.reduced[-1].dom.extent, dtype))
    with _each_row(nest, extents_of(anchor.spatial), size) as (row, member, is_real):
        while group:
            stage, *group = group
            if is_constant(points(stage.spatial[len(row) :]), 1):
                value = _scalar(nest, stage, row, member, size, dtype)
                group = [_with_value(each, stage.buffer, value) for each in group]
                if stage.buffer in needed:
                    with nest.when(is_real & (member == 0)):
                        nest.store(stage.buffer, _first_in(stage, row), value)
            elif stage.buffer not in needed and _is_small(stage):
                group = [replace(each, store=inline(each.store, stage.store)) for each in group]
            else:
                with nest.when(is_real):
                    _store_row(nest, stage, row, member, size, dtype)
                if readers_of(stage.buffer, group):
                    (nest.barrier if size > WARP_SIZE else nest.warp_barrier)()


@contextmanager
def _each_row(
    nest: GpuNest, rows: list[PrimExpr], size: int
) -> Iterator[tuple[list[PrimExpr], PrimExpr, PrimExpr]]:
    """Like `each_team`, and yields whether the team has a row of its own.

    Shuffles need all lanes of a warp, so the teams that fill up the last warp repeat the last row.
    """
    if size >= WARP_SIZE:
        with each_team(nest, rows, size) as (row, member):
            yield row, member, tir.const(True, "bool")
        return
    count, teams = product(rows), WARP_SIZE // size
    with each_team(nest, [tir.ceildiv(count, teams)], WARP_SIZE) as ((warp,), lane):
        position = nest.let("position", warp * teams + lane // size)
        row = unravel(nest.let("row", tir.min(position, count - 1)), rows)
        yield row, nest.let("member", lane % size), position < count


def _first_in(stage: Stage, row: list[PrimExpr]) -> list[PrimExpr]:
    return [*row, *[tir.const(0, "int64")] * (len(stage.spatial) - len(row))]


def _scalar(
    nest: GpuNest, stage: Stage, row: list[PrimExpr], member: PrimExpr, size: int, dtype: str
) -> PrimExpr:
    """The one value that a stage has for a row, in every thread of the team."""
    if not stage.reduced:
        return nest.let(stage.name, substitute(stage.value, at(stage.axes, _first_in(stage, row))))
    assert stage.init is not None
    total = by_team(nest, terms_at(stage, row, dtype), member, size)
    start = substitute(stage.init.value, at(stage.spatial, row))
    return nest.let(stage.name, combiner_of(stage)(start, total))


def _with_value(stage: Stage, buffer: tir.Buffer, value: PrimExpr) -> Stage:
    values = dict.fromkeys(loads((stage.store, stage.init), buffer), value)
    store, init = substitute((stage.store, stage.init), values)
    return replace(stage, store=store, init=init)


def _is_small(stage: Stage) -> bool:
    return sum(1 for _ in walk(stage.value)) <= _LARGEST_REPEATED


def _store_row(
    nest: GpuNest, stage: Stage, row: list[PrimExpr], member: PrimExpr, size: int, dtype: str
) -> None:
    within, width = in_vectors(extents_of(stage.spatial[len(row) :]), dtype)
    with (
        each_share(nest, product(within), member, size) as (column, is_own),
        nest.when(is_own),
        nest.lanes(width) as lane,
    ):
        index = [*row, *in_lane(unravel(column, within), width, lane)]
        nest.emit(substitute(stage.store, at(stage.spatial, index)))
