"""Rewrites reductions whose shape suits no loop nest: very short ones, and long ones with few
results."""

from __future__ import annotations

from functools import reduce

from tensel import tir
from tensel.arith import Analyzer
from tensel.ir.traversal import substitute
from tensel.stages.contraction import at_point, constant_points, nontrivial_axes, points
from tensel.tir.analysis import as_accumulation, identity_of, uses
from tensel.tir.expr import ExprLike, PrimExpr, is_constant
from tensel.tir.stage import Stage

# A chunk of a reduction has at least this many terms in all, which repays a task.
_TERMS_PER_CHUNK = 2**15
# So few partial results are added up without compensation.
_MOST_CHUNKS = 32
# A reduction that is known to have no more chunks than this does not repay a second stage.
_LEAST_CHUNKS = 8


def unrolled(stage: Stage) -> Stage:
    """The stage with all its terms written out. Their number must be a constant."""
    accumulation = as_accumulation(stage.store)
    assert accumulation is not None
    assert stage.init is not None
    places = (at_point(stage.reduced, k) for k in range(constant_points(stage.reduced)))
    terms = (substitute(accumulation.term, place) for place in places)
    value = reduce(accumulation.combine, terms, stage.init.value)
    return Stage(stage.name, tuple(stage.spatial), stage.store.replace(value=value))


def in_chunks(stage: Stage, tasks: PrimExpr, width: ExprLike) -> list[Stage]:
    """Splits a long reduction into stages that threads can share, or else gives `[stage]`.

        y[j] = sum(x[:, j])     ->      partial[c, j] = sum(x[chunk c, j])
                                        y[j] = sum(partial[:, j])

    Unsplit, it makes `tasks` tasks, each with `width` results. The number of chunks follows from
    these sizes alone, so the bits do not depend on the number of threads.
    """
    accumulation, axes = as_accumulation(stage.store), nontrivial_axes(stage.reduced)
    assert accumulation is not None
    has_plain_ranges = all(is_constant(axis.dom.min, 0) for axis in stage.reduced)
    if not has_plain_ranges or uses([x.dom for x in axes], {x.var for x in stage.axes}):
        return [stage]
    # The innermost axis stays whole if there are others, so that its loop needs no division.
    split = axes[:-1] or axes
    extent = tir.max(points(split), 0)
    wanted = tir.min(points(axes) * width // _TERMS_PER_CHUNK, _MOST_CHUNKS // tir.max(tasks, 1))
    # With several symbolic sizes, the results are most likely many.
    if sum(not isinstance(axis.dom.extent, tir.IntImm) for axis in stage.spatial) > 1:
        return [stage]
    is_short = points(axes) * width <= _LEAST_CHUNKS * _TERMS_PER_CHUNK
    if any(map(Analyzer().can_prove, (is_short, wanted <= 1))):
        return [stage]
    count = tir.Min.of(tir.max(tir.min(wanted, extent), 1), _MOST_CHUNKS)
    length = tir.ceildiv(extent, count)
    chunk = tir.IterVar((0, count), tir.Var("chunk", "int64"), tir.IterVar.DataPar)
    step = tir.IterVar((0, length), tir.Var("step", "int64"), tir.IterVar.CommReduce)
    combine, dtype = accumulation.combine, stage.buffer.dtype
    position, identity = chunk.var * length + step.var, identity_of(combine, dtype)
    term = substitute(accumulation.term, at_point(split, position))
    partial = tir.Buffer([count, *stage.buffer.shape], dtype, f"{stage.name}_partial")
    fresh = {axis.var: axis.var.replace() for axis in stage.spatial}
    index = [chunk.var, *fresh.values()]
    term = substitute(tir.if_then_else(position < extent, term, identity), fresh)
    kept = [axis for axis in stage.reduced if axis not in split]
    first = Stage(
        partial.name,
        (chunk, *substitute(stage.spatial, fresh), step, *kept),
        tir.BufferStore(partial, combine(partial[index], term), index),
        tir.BufferStore(partial, identity, index),
    )
    each = tir.IterVar((0, count), tir.Var("chunk", "int64"), tir.IterVar.CommReduce)
    total = combine(stage.buffer[stage.store.indices], partial[each.var, *stage.store.indices])
    return [
        first,
        Stage(stage.name, (*stage.spatial, each), stage.store.replace(value=total), stage.init),
    ]
