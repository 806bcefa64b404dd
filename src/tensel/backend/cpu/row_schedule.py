"""The general schedule, for elementwise stages and reductions that no template takes.

Threads share the rows, and vectors run along them. Stages that work row by row, like those of a
softmax, go into one loop over the rows, so that what one writes is still in the L1 cache when the
next reads it:

    for row:                        # parallel
        peak = max(x[row, :])       # each line is a vectorised loop
        e[:] = exp(x[row, :] - peak)
        total = sum(e[:])
        y[row, :] = e[:] / total
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tensel import tir
from tensel.arith import Analyzer
from tensel.error import ScheduleError
from tensel.ir.traversal import walk
from tensel.schedule import LoopRV, Schedule
from tensel.schedule.loops import serial
from tensel.stages.contraction import is_gather, load_strides, nontrivial_axes, points, strided_axes
from tensel.stages.epilogue import readers_of
from tensel.stages.reductions import in_chunks
from tensel.target import Target
from tensel.tir.analysis import loads, uses
from tensel.tir.expr import PrimExpr, is_constant
from tensel.tir.op import product
from tensel.tir.stage import Stage

# A long row is split into pieces of this many vectors, so that threads can share it.
_VECTORS_PER_PIECE = 256
# Stages share a loop over rows only if it has this many. Fewer would leave threads idle.
_MIN_SHARED_ROWS = 2
# A reduction passes over its piece once for each term. This many vectors stay in the L1 cache, and
# are a long enough run of memory for the processor to prefetch.
_VECTORS_PER_REDUCED_PIECE = 64
# A row up to this length is unrolled, and the vectors run across the rows.
_MAX_UNROLLED_ROW = 4
# A row of this length fills whole vectors on its own.
_LONG_ROW = 16
# Finding a row's position takes divisions, so one task takes this many short rows.
_SHORT_ROWS_PER_TASK = 16


@dataclass
class _Group:
    """A stage, `anchor`, and the producers computed inside its first `depth` loops, last first."""

    anchor: Stage
    depth: int
    members: list[Stage] = field(default_factory=list)


class _StageSchedule(Schedule):
    """Marks loops without dependence analysis, which would take most of the time here.

    A stage defines each element once, so its spatial loops are independent, and its other loops
    accumulate. A producer that is computed inside a loop has its buffer there.
    """

    def _mark(self, loop: LoopRV, kind: tir.ForKind) -> None:
        site = self._loop(loop)
        self._function = site.replaced(serial(site).replace(kind=kind))

    def parallel(self, loop: LoopRV) -> None:
        self._mark(loop, tir.ForKind.PARALLEL)

    def vectorize(self, loop: LoopRV) -> None:
        self._mark(loop, tir.ForKind.VECTORIZED)


def schedule_rows(
    function: tir.PrimFunc, stages: list[Stage], outputs: set[tir.Buffer], target: Target
) -> tir.PrimFunc:
    """Schedules `stages`, which are among the nests of `function`."""
    schedule = _StageSchedule(function)
    for group in _groups(function, stages, outputs):
        loops = schedule.get_loops(group.anchor.name)
        if not group.members:
            _schedule_alone(schedule, group.anchor, loops, target)
            continue
        for member in group.members:
            schedule.compute_at(member.name, loops[group.depth - 1])
        for stage in [group.anchor, *group.members]:
            _vectorize(schedule, stage, schedule.get_loops(stage.name)[group.depth :])
        _attempt(schedule.parallel, schedule.fuse(*loops[: group.depth]))
    scheduled: tir.PrimFunc = schedule.mod["main"]
    return scheduled


def shareable(stage: Stage, target: Target) -> list[Stage]:
    """The stage, split in two if it is a reduction with too few results to share among threads."""
    if not nontrivial_axes(stage.reduced):
        return [stage]
    results = points(stage.spatial)
    if _reduces_across_rows(stage):
        piece = target.lanes() * _VECTORS_PER_REDUCED_PIECE
        return in_chunks(stage, tir.ceildiv(results, piece), tir.min(results, piece))
    return in_chunks(stage, results, 1) if is_constant(results, 1) else [stage]


def _attempt(step: Callable[..., None], *loops: LoopRV) -> None:
    """Applies a scheduling step if it can be proved legal. If not, the kernel is only slower."""
    with suppress(ScheduleError):
        step(*loops)


def _groups(function: tir.PrimFunc, stages: list[Stage], outputs: set[tir.Buffer]) -> list[_Group]:
    """Partitions the stages. A stage joins the group that holds all its readers, if it can."""
    groups: list[_Group] = []
    group_of: dict[tir.Buffer, _Group] = {}
    for stage in reversed(stages):
        readers = readers_of(stage.buffer, stages)
        group = group_of[readers[0].buffer] if readers and stage.buffer not in outputs else None
        # A buffer that a template reads too must be complete by then, so it joins no group.
        in_stages = sum(len(loads(each.store, stage.buffer)) for each in [stage, *readers])
        if group and in_stages >= len(loads(function.body, stage.buffer)):
            depth = min(_shared_axes(stage, reader) for reader in readers)
            depth = min(depth, group.depth)
            rows = product(stage.buffer.shape[:depth])
            is_together = all(group_of[reader.buffer] is group for reader in readers)
            if is_together and not (isinstance(rows, tir.IntImm) and rows.value < _MIN_SHARED_ROWS):
                group.members.append(stage)
                group.depth = depth
                group_of[stage.buffer] = group
                continue
        # An elementwise stage does not share its last axis, which is vectorised.
        shared = stage.spatial if stage.reduced else stage.spatial[:-1]
        group_of[stage.buffer] = _Group(stage, len(shared))
        groups.append(group_of[stage.buffer])
    return groups


def _shared_axes(stage: Stage, reader: Stage) -> int:
    """The number of leading axes on which `reader` reads `stage` at its own position."""
    depth = 0
    reads = loads(reader.value, stage.buffer)
    for axis, dim in zip(reader.spatial, stage.buffer.shape, strict=False):
        indices = [read.indices[depth] for read in reads]
        is_unit = is_constant(dim, 1) and is_constant(axis.dom.extent, 1)
        if not is_unit and any(index is not axis.var for index in indices):
            break
        depth += 1
    # A reduction across rows is vectorised along its last axis, so that axis cannot be shared.
    return min(depth, len(stage.spatial) - 1) if _reduces_across_rows(stage) else depth


def _reduces_across_rows(stage: Stage) -> bool:
    """Whether a reduction's input is contiguous along a spatial axis, as in a sum of columns."""
    spatial, reduced = nontrivial_axes(stage.spatial), nontrivial_axes(stage.reduced)
    if not spatial or not stage.reduced:
        return False
    if not reduced:
        return True

    def contiguous_loads(axis: tir.IterVar) -> int:
        return sum(is_constant(s, 1) for s in load_strides(stage.value, axis.var, Analyzer()))

    indices = (index for load in loads(stage.value) for index in load.indices)
    is_window = any(uses(x, {spatial[-1].var}) and uses(x, {reduced[-1].var}) for x in indices)
    return contiguous_loads(spatial[-1]) > (0 if is_window else contiguous_loads(reduced[-1]))


def _vectorize(schedule: Schedule, stage: Stage, loops: list[LoopRV]) -> None:
    """Vectorises the innermost of `loops`, or in a reduction across rows the last spatial one."""
    loops = [loop for loop in loops if not is_constant(schedule.get(loop).extent, 1)]
    reduced = len(nontrivial_axes(stage.reduced))
    if _reduces_across_rows(stage) and len(loops) > reduced > 0:
        column = loops[-reduced - 1]
        _attempt(schedule.reorder, *loops[-reduced:], column)
        _attempt(schedule.vectorize, column)
    elif loops:
        _attempt(schedule.vectorize, loops[-1])


def _contiguous_axes(stage: Stage) -> int:
    """The number of trailing spatial axes that every load addresses as one flat axis."""
    axes, analyzer = stage.spatial, Analyzer()
    accesses: list[Any] = [*loads(stage.value), *[stage.store] * bool(stage.buffer.strides)]
    offsets = (each.buffer.offset_of(each.indices) for each in accesses)
    counts = (len(strided_axes(analyzer, offset, axes, set()).axes) for offset in offsets)
    # One axis among axes of extent 1 is flat however it is indexed.
    alone = sum(len(nontrivial_axes(axes[start:])) <= 1 for start in range(len(axes)))
    count = max(min(counts, default=len(axes)), alone)
    # An axis that the formula reads, as padding's bounds check does, is recovered from the flat
    # one in every lane. That pays only for short rows, where it takes no division by a symbol.
    flat = nontrivial_axes(axes[len(axes) - count :])
    outside_loads = walk(stage.value, lambda node: not isinstance(node, tir.BufferLoad))
    read = {node for node in outside_loads if isinstance(node, tir.Var)}
    extents = [axis.dom.extent for axis in flat[1:]]
    constants = [each.value for each in extents if isinstance(each, tir.IntImm)]
    is_short = len(constants) == len(extents) and math.prod(constants[-1:]) < _LONG_ROW
    return alone if not is_short and any(axis.var in read for axis in flat) else count


def _is_long(extent: PrimExpr, stage: Stage) -> bool:
    """Whether vectors should run along an axis that is not the last. They could not look up."""
    fills_vectors = not isinstance(extent, tir.IntImm) or extent.value >= _LONG_ROW
    return fills_vectors and not is_gather(stage.value)


def _schedule_alone(schedule: Schedule, stage: Stage, loops: list[LoopRV], target: Target) -> None:
    """Schedules a stage that shares no loops: the outer loops parallel, the row vectorised."""
    outer, reduced = loops[: len(stage.spatial)], loops[len(stage.spatial) :]
    if outer and (not reduced or _reduces_across_rows(stage)):
        merged = _contiguous_axes(stage)
        outer, row = outer[:-merged], schedule.fuse(*outer[-merged:])
        piece = target.lanes() * (_VECTORS_PER_REDUCED_PIECE if reduced else _VECTORS_PER_PIECE)
        extent = schedule.get(row).extent
        length = extent.value if isinstance(extent, tir.IntImm) else math.inf
        is_short = length <= _MAX_UNROLLED_ROW and bool(outer)
        across = [each for each in outer if not is_constant(schedule.get(each).extent, 1)][-1:]
        if is_short and across and not reduced and _is_long(schedule.get(across[0]).extent, stage):
            position = outer.index(across[0])
            pieces, lanes = schedule.split(across[0], [None, piece // _MAX_UNROLLED_ROW])
            outer[position:] = [pieces]
            schedule.vectorize(lanes)
        elif length > piece:
            pieces, row = schedule.split(row, [None, piece])
            outer.append(pieces)
        elif outer and length * _SHORT_ROWS_PER_TASK <= piece * 2:
            outer[-1] = schedule.split(outer[-1], [None, _SHORT_ROWS_PER_TASK])[0]
        _attempt(schedule.reorder, *reduced, row)
        _attempt(schedule.unroll if is_short else schedule.vectorize, row)
    else:
        _vectorize(schedule, stage, reduced)
    if outer:
        _attempt(schedule.parallel, schedule.fuse(*outer))
