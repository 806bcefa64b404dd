"""Converters of the classification losses."""

from __future__ import annotations

from tensel.frontend.building.node import Converter, Node, shape_of
from tensel.frontend.onnx.widening import rounded_once
from tensel.relax import Expr, op
from tensel.relax.op.shape_rules import need_least_rank

_NO_CLASS = -(2**63)


def _likelihood_loss(
    x: Expr,
    labels: Expr,
    weights: Expr | None = None,
    *,
    reduction: str,
    ignore_index: int = _NO_CLASS,
) -> Expr:
    need_least_rank("a batch of scores for classes", shape_of(x), 2)
    return op.nn.nll_loss(x, labels, weights, reduction, ignore_index)


def _cross_entropy_loss(
    scores: Expr,
    labels: Expr,
    weights: Expr | None = None,
    *,
    reduction: str,
    ignore_index: int = _NO_CLASS,
    node: Node,
) -> list[Expr]:
    logs = node.emit(op.nn.log_softmax(scores, 1))
    loss = _likelihood_loss(logs, labels, weights, reduction=reduction, ignore_index=ignore_index)
    return [loss, logs]


CONVERTERS: dict[str, Converter] = {
    "NegativeLogLikelihoodLoss": _likelihood_loss,
    "SoftmaxCrossEntropyLoss": rounded_once(_cross_entropy_loss),
}
