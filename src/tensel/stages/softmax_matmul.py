"""Recognises the stages of `softmax(scores) @ values`, as `op.nn.softmax_matmul.attend` emits."""

from __future__ import annotations

from typing import NamedTuple

from tensel import tir
from tensel.ir.structural import structural_equal
from tensel.stages.contraction import as_contraction, extents_of
from tensel.tir.analysis import identity_of, loads, uses
from tensel.tir.expr import BinaryOp, PrimExpr
from tensel.tir.stage import Stage


class SoftmaxMatmulStages(NamedTuple):
    """`weighted_sum = exp(scores - row_max) @ values`, and `total`, each row's sum of weights.

    With `drops_nan`, the weights of a row whose total is NaN count as 0.
    """

    scores: tir.Buffer
    values: PrimExpr
    total: Stage
    weighted_sum: Stage
    drops_nan: bool
    stages: list[Stage]


def _reduces(stage: Stage | None, combine: type[BinaryOp], source: tir.Buffer) -> bool:
    """Whether a stage combines each whole row of `source`."""
    if stage is None or stage.init is None or len(stage.reduced) != 1:
        return False
    is_whole = structural_equal(extents_of(stage.axes), source.shape)
    is_from_start = structural_equal(stage.reduced[0].dom.min, tir.const(0, "int64"))
    if not is_whole or not is_from_start or not isinstance(stage.store.value, combine):
        return False
    expected = [identity_of(combine, source.dtype), source[[axis.var for axis in stage.axes]]]
    return structural_equal([stage.init.value, stage.value], expected)


def find_softmax_matmul(stages: list[Stage]) -> SoftmaxMatmulStages | None:
    return next(filter(None, (_match_ending_in(stage, stages) for stage in stages)), None)


def _match_ending_in(weighted_sum: Stage, stages: list[Stage]) -> SoftmaxMatmulStages | None:
    """The softmax whose weights the matmul `weighted_sum` reads, if it has exactly that form."""
    by_buffer = {stage.buffer: stage for stage in stages}
    matmul = as_contraction(weighted_sum)
    if matmul is None or len(weighted_sum.spatial) < 2 or len(weighted_sum.reduced) > 1:
        return None
    kept = weights = by_buffer.get(matmul.left.buffer)
    if kept is None or kept.reduced or uses(matmul.right, {weighted_sum.spatial[-2].var}):
        return None
    if kept.buffer.dtype != weighted_sum.buffer.dtype:
        return None
    score_axes = [*weighted_sum.spatial[:-1], *weighted_sum.reduced]
    score_shape = extents_of(score_axes)
    is_read_in_order = structural_equal(matmul.left.indices, [axis.var for axis in score_axes])
    if not is_read_in_order or not structural_equal(kept.buffer.shape, score_shape):
        return None
    if drops_nan := isinstance(kept.value, tir.Select):
        sources = loads(kept.value)
        weights = by_buffer.get(sources[-1].buffer) if sources else None
    if weights is None or weights.reduced or len(operands := loads(weights.value)) != 2:
        return None
    scores, row_max = operands[0].buffer, by_buffer.get(operands[1].buffer)
    total = next((stage for stage in stages if _reduces(stage, tir.Add, weights.buffer)), None)
    if row_max is None or total is None or not _reduces(row_max, tir.Max, scores):
        return None
    if not structural_equal([scores.shape, weights.buffer.shape], [score_shape, score_shape]):
        return None
    index, kept_index = weights.store.indices, kept.store.indices
    if not structural_equal(weights.value, tir.exp(scores[index] - row_max.buffer[index[:-1]])):
        return None
    dropped = tir.Select.of(tir.isnan(total.buffer[kept_index[:-1]]), 0, weights.buffer[kept_index])
    if drops_nan and not structural_equal(kept.value, dropped):
        return None
    inner = [row_max, weights, total, *([kept] if drops_nan else []), weighted_sum]
    return SoftmaxMatmulStages(scores, matmul.right, total, weighted_sum, drops_nan, inner)
