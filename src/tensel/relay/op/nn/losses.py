"""Loss functions."""

from __future__ import annotations

from typing import Any

from tensel import relax
from tensel.relax import op as R
from tensel.relay.op.table import CallSite, operator


@operator("nn.cross_entropy_with_logits")
def cross_entropy_with_logits(site: CallSite, predictions: relax.Expr, targets: relax.Expr) -> Any:
    """`-sum(predictions * targets)`, divided by the batch size."""
    return R.nn.cross_entropy_with_logits(predictions, targets)


@operator("nn.cross_entropy")
def cross_entropy(site: CallSite, predictions: relax.Expr, targets: relax.Expr) -> Any:
    """`-sum(log(predictions) * targets)`, divided by the batch size."""
    return R.nn.cross_entropy_with_logits(R.log(predictions), targets)


@operator("nn.nll_loss", "NLLLossAttrs")
def nll_loss(
    site: CallSite,
    predictions: relax.Expr,
    targets: relax.Expr,
    weights: relax.Expr,
    reduction: str = "mean",
    ignore_index: int = -100,
) -> Any:
    """The weighted negative log-likelihood of the targets, reduced by "mean", "sum" or "none"."""
    return R.nn.nll_loss(predictions, targets, weights, reduction, ignore_index)
