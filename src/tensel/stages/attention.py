"""Recognises the stages of an attention: two matmuls with a softmax between them."""

from __future__ import annotations

from collections.abc import Container
from typing import Any, NamedTuple

from tensel import tir
from tensel.ir.traversal import rewrite
from tensel.schedule.placement import inline
from tensel.stages.contraction import as_contraction
from tensel.stages.epilogue import find_epilogue, over_axes_of, readers_of, reads_each_once
from tensel.stages.softmax_matmul import SoftmaxMatmulStages, find_softmax_matmul
from tensel.tir.analysis import loads, uses
from tensel.tir.expr import PrimExpr, is_constant
from tensel.tir.op import exp_below_zero
from tensel.tir.stage import Stage


class Attention(NamedTuple):
    """The formulas of an attention."""

    # The stage of `queries @ keys`. The next three formulas are over its axes.
    first: Stage
    query: PrimExpr
    key: PrimExpr
    # The input of the softmax: an element of `first`, scaled, masked or otherwise transformed.
    score: PrimExpr
    # The softmax, and `weights @ values`. The next two are over the axes of that matmul.
    second: SoftmaxMatmulStages
    value: PrimExpr
    epilogue: tir.BufferStore
    # All that a nest for these formulas replaces. It must run in the place of the last of them.
    stages: list[Stage]


def find_attention(stages: list[Stage], outputs: Container[tir.Buffer]) -> Attention | None:
    if (second := find_softmax_matmul(stages)) is None:
        return None
    by_buffer = {stage.buffer: stage for stage in stages}
    # The scores are the first matmul itself, or an elementwise stage that reads it.
    first = scores = by_buffer.get(second.scores)
    if scores is not None and not scores.reduced:
        sources = [by_buffer.get(load.buffer) for load in loads(scores.value)]
        first = next(
            (s for s in sources if s and s.reduced and reads_each_once(scores, s.buffer)), None
        )
    if first is None or scores is None or (matmul := as_contraction(first)) is None:
        return None
    score_store = scores.store if first is scores else over_axes_of(scores, first)
    if len(first.reduced) > 1 or not _are_axes(score_store.indices, first.spatial):
        return None
    if uses(matmul.right, {first.spatial[-2].var}) or first.buffer.dtype != second.scores.dtype:
        return None
    fused = [first, *second.stages] if scores is first else [first, scores, *second.stages]

    def inline_producer(load: PrimExpr) -> PrimExpr:
        """The nest copies each operand, so a stage that feeds only that copy is inlined."""
        if not isinstance(load, tir.BufferLoad):
            return load
        source = by_buffer.get(load.buffer)
        if source is None or source.reduced or load.buffer in outputs:
            return load
        if sum(len(loads(each.value, load.buffer)) for each in stages) > 1:
            return load
        fused.append(source)
        inlined: PrimExpr = inline(load, source.store)
        return inlined

    query, key, value = map(inline_producer, (matmul.left, matmul.right, second.values))
    later = [stage for stage in stages[stages.index(second.weighted_sum) :] if stage not in fused]
    epilogue = find_epilogue(second.weighted_sum, later, outputs)
    fused += epilogue.stages
    # These buffers will not exist, so only the parts of the nest that expect them may read them.
    internal = {stage.buffer for stage in fused} - {epilogue.store.buffer}
    if any(b in outputs or any(r not in fused for r in readers_of(b, stages)) for b in internal):
        return None
    score = first.buffer[first.store.indices] if first is scores else score_store.value
    for expr, allowed in (
        (score, [first.buffer]),
        ([query, key, value], []),
        (epilogue.store, [second.weighted_sum.buffer, second.total.buffer]),
    ):
        read = {load.buffer for load in loads(expr)}
        if not internal.isdisjoint(read.difference(allowed)):
            return None
    rows = second.weighted_sum.spatial[:-1]
    totals = loads(epilogue.store, second.total.buffer)
    if not all(_are_axes(total.indices, rows) for total in totals):
        return None
    score = _with_reciprocals(score)
    return Attention(first, query, key, score, second, value, epilogue.store, fused)


def _are_axes(indices: tuple[PrimExpr, ...], axes: list[tir.IterVar]) -> bool:
    """Whether the indices are exactly these axes, in order. An axis of extent 1 may be 0."""
    return len(indices) == len(axes) and all(
        index is axis.var or (is_constant(index, 0) and is_constant(axis.dom.extent, 1))
        for index, axis in zip(indices, axes, strict=True)
    )


def exp_of_nonpositive(x: PrimExpr) -> PrimExpr:
    return exp_below_zero(x) if x.dtype == "float32" else tir.exp(x)


def _with_reciprocals(formula: PrimExpr) -> PrimExpr:
    """Replaces each division by a constant with a multiplication, which is faster.

    The extra rounding error is far smaller than that of the dot product which is being scaled.
    """

    def visit(node: Any) -> Any:
        is_scaling = isinstance(node, tir.Div) and isinstance(node.b, tir.FloatImm)
        if is_scaling and 1e-9 < abs(node.b.value) < 1e9:
            return node.a * (1 / node.b.value)
        return node

    return rewrite(formula, visit)
