"""Loss functions, whose predictions are log-probabilities. They are public in `nn`."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensel import te, tir
from tensel.error import ArgumentError
from tensel.relax.expr import Call, Expr
from tensel.relax.op.definition import Operator, Shape, in_domain, known_dims
from tensel.relax.op.math import reductions
from tensel.relax.op.math.arithmetic import multiply, negative
from tensel.relax.op.math.reductions import accumulator_of, converted, reduce_over, widened_array
from tensel.relax.op.movement.indexing import as_index
from tensel.relax.op.shape_rules import ShapeRules, among, need_least_rank
from tensel.relax.op.terms import Term, ops
from tensel.relax.struct_info import Dims
from tensel.te.tensor import extern
from tensel.tir.builder import NestBuilder
from tensel.tir.expr import PrimExpr

_NO_CLASS = "target {0} is not one of {1} classes"


class CrossEntropy(Operator, name="nn.cross_entropy_with_logits"):
    operands = ("tensor", "tensor")
    domain = "numbers"
    fixed_rank = 0

    def result_shape(self, rules: ShapeRules, x: te.Tensor, labels: te.Tensor) -> Shape:
        rules.same_shape(x.shape, labels.shape, "the predictions and the labels")
        return ()

    def decompose(self, builder: Any, x: Expr, labels: Expr) -> Expr:
        within_sample = range(1, len(known_dims(x))) or None
        return negative(reductions.mean(reductions.sum(multiply(x, labels), within_sample)))

    def evaluate(self, x: np.ndarray, labels: np.ndarray) -> Any:
        terms = widened_array(x) * widened_array(labels)
        totals = terms.sum(tuple(range(1, x.ndim)) or None, terms.dtype)
        return -reductions.Mean(None, False).evaluate(np.asarray(totals))


def cross_entropy_with_logits(predictions: Expr, labels: Expr) -> Call:
    """`-sum(predictions * labels)`, divided by the batch size if the rank is above 1.

    No softmax is applied, so the predictions should be log-probabilities.
    """
    return CrossEntropy().call(predictions, labels)


class NLLLoss(Operator, name="nn.nll_loss"):
    reduction: str
    ignore_index: int

    operands = ("tensor", "tensor", "tensor")
    optional = 1

    def result_dtype(self, *operands: str) -> str:
        among("the reduction", self.reduction, ("mean", "sum", "none"))
        in_domain("integers", operands[1])
        return in_domain("floats", *operands[::2])

    def result_rank(self, *ranks: int) -> int:
        return max(ranks[0] - 1, ranks[1]) if self.reduction == "none" else 0

    def result_shape(self, rules: ShapeRules, x: te.Tensor, *others: te.Tensor) -> Shape:
        need_least_rank("the predictions", x.shape, 1)
        axis = min(x.ndim - 1, 1)
        for weights in others[1:]:
            rules.same_shape([x.shape[axis]], weights.shape, "the classes and the weights")
        samples = x.shape[:axis] + x.shape[axis + 1 :]
        shape = rules.same_shape(samples, others[0].shape, "the samples and the targets")
        return shape if self.reduction == "none" else ()

    def compute(self, shape: Dims, x: te.Tensor, targets: te.Tensor, *weights: Any) -> te.Tensor:
        wide, classes = accumulator_of(x.dtype), x.shape[min(x.ndim - 1, 1)]

        def target_weight(*at: PrimExpr) -> PrimExpr:
            target = as_index(targets[at])
            is_counted = (target != self.ignore_index) & (target >= 0) & (target < classes)
            weight = weights[0][target].astype(wide) if weights else tir.const(1, wide)
            return tir.if_then_else(is_counted, weight, 0.0)

        def write(losses: te.Tensor) -> tir.Stmt:
            nest = NestBuilder()
            with nest.grid(targets.shape) as at:
                target = nest.let("target", as_index(targets[at]))
                nest.store(losses, at, 0)
                with nest.when(target != self.ignore_index):
                    nest.require((target >= 0) & (target < classes), _NO_CLASS, target, classes)
                    nest.store(
                        losses, at, -x[*at[:1], target, *at[1:]].astype(wide) * target_weight(*at)
                    )
            return nest.finish()

        def total(term: Any) -> PrimExpr:
            return reduce_over(te.sum, targets.shape, range(targets.ndim), term, "total")()

        (losses,) = extern([(targets.shape, wide)], write, "losses")
        if self.reduction == "none":
            return converted(losses, x.dtype)
        value = total(losses) / total(target_weight) if self.reduction == "mean" else total(losses)
        return te.compute((), lambda: value.astype(x.dtype), "nll_loss")

    def evaluate(self, x: np.ndarray, targets: np.ndarray, *weights: np.ndarray) -> Any:
        is_kept = targets != self.ignore_index
        rows, kept = np.moveaxis(x, min(x.ndim - 1, 1), -1)[is_kept], targets[is_kept]
        outside = kept[(kept < 0) | (kept >= rows.shape[1])]
        if outside.size:
            raise ArgumentError(_NO_CLASS.format(outside[0], rows.shape[1]))
        target_weights = widened_array(weights[0][kept]) if weights else np.ones(len(kept))
        losses = np.zeros(targets.shape)
        losses[is_kept] = -widened_array(rows[np.arange(len(kept)), kept]) * target_weights
        if self.reduction == "none":
            return losses
        return losses.sum() / (target_weights.sum() if self.reduction == "mean" else 1)

    def gradient(self, g: Term, y: Term, x: Term, targets: Term, *weights: Term) -> Any:
        """As in PyTorch, the weights of the classes cannot be trained."""
        return ops.grad.nll_loss_backward(g, x, targets, *weights, **vars(self))


def nll_loss(
    predictions: Expr,
    targets: Expr,
    weights: Expr | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
) -> Call:
    """The negative log-likelihood: minus each target's prediction, times the weight of its class.

    The classes are axis 1 of the predictions, or axis 0 of a vector. Targets equal to
    `ignore_index` count for nothing, and any other target that is not a class is an error.
    `reduction` is "none", "sum", or "mean", which divides the sum by the sum of the targets'
    weights.
    """
    given = [] if weights is None else [weights]
    return NLLLoss(reduction, int(ignore_index)).call(predictions, targets, *given)
