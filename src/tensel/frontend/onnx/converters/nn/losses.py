"""Converters of the classification losses."""

from __future__ import annotations

from functools import partial

from tensel.frontend.building.node import Converter, shape_of
from tensel.frontend.onnx.widening import rounded_once
from tensel.relax import Expr, op
from tensel.relax.op.shape_rules import need_least_rank

_NO_CLASS = -(2**63)


def _loss(
    takes_logits: bool,
    x: Expr,
    labels: Expr,
    weights: Expr | None = None,
    *,
    reduction: str,
    ignore_index: int = _NO_CLASS,
) -> list[Expr]:
    """The loss, and the log-probabilities. `x` holds those already, unless `takes_logits`."""
    need_least_rank("a batch of scores for classes", shape_of(x), 2)
    logs = op.nn.log_softmax(x, 1) if takes_logits else x
    return [op.nn.nll_loss(logs, labels, weights, reduction, ignore_index), logs]


CONVERTERS: dict[str, Converter] = {
    "NegativeLogLikelihoodLoss": partial(_loss, False),
    "SoftmaxCrossEntropyLoss": rounded_once(partial(_loss, True)),
}
