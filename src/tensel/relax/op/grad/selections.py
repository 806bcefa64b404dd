"""The backward forms of operators that select elements by index."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensel import te
from tensel.relax.expr import Call, Expr
from tensel.relax.op.definition import Operator, in_domain
from tensel.relax.op.math.reductions import widened_array
from tensel.relax.op.movement.indexing import CheckIndices, Take
from tensel.relax.op.nn.losses import NLLLoss
from tensel.relax.op.shape_rules import ShapeRules, normalize_optional_axis
from tensel.relax.op.terms import Term, ops


class TakeBackward(Operator, name="grad.take_backward"):
    axis: int | None

    operands, like = ("tensor", "tensor", "tensor"), 1

    def result_dtype(self, *operands: str) -> str:
        in_domain("integers", operands[2])
        return in_domain("floats", *operands[:2])

    def check_shapes(
        self, rules: ShapeRules, g: te.Tensor, x: te.Tensor, indices: te.Tensor
    ) -> None:
        taken = Take(self.axis, "fast").result_shape(rules, x, indices)
        rules.same_shape(g.shape, taken, "the adjoint and the taken elements")

    def decompose(self, builder: Any, *operands: Expr) -> Any:
        """A scatter adds along the first axis, so the taken axis moves there and back."""
        g, x, indices = map(Term, operands)
        axis = normalize_optional_axis(self.axis, x.ndim)
        end = axis + indices.ndim
        rows = g.permute([*range(axis, end), *range(axis), *range(end, g.ndim)])
        zeros = ops.zeros([x.shape[axis], *x.shape[:axis], *x.shape[axis + 1 :]], x.dtype)
        sums = ops.index_put(zeros, [indices], rows, True)
        return sums.permute([*range(1, axis + 1), 0, *range(axis + 1, x.ndim)]).expr

    def evaluate(self, g: np.ndarray, x: np.ndarray, indices: np.ndarray) -> Any:
        axis, sums = normalize_optional_axis(self.axis, x.ndim), np.zeros(x.shape)
        place: Any = *[slice(None)] * axis, CheckIndices().evaluate(indices, x.shape[axis])
        np.add.at(sums, place, widened_array(g))
        return sums

    def gradient(self, g: Term, y: Term, adjoint: Term, x: Term, indices: Term) -> Any:
        return ops.take(g, indices, self.axis), None


def take_backward(output_grad: Expr, x: Expr, indices: Expr, axis: int | None = None) -> Call:
    """The adjoint of `x` from that of `take(x, indices, axis)`. Of `x`, only the shape counts."""
    return TakeBackward(axis).call(output_grad, x, indices)


class NLLLossBackward(Operator, name="grad.nll_loss_backward"):
    reduction: str
    ignore_index: int

    operands, like = ("tensor", "tensor", "tensor", "tensor"), 1
    optional = 1

    def result_dtype(self, *operands: str) -> str:
        return in_domain("floats", operands[0], NLLLoss(**vars(self)).result_dtype(*operands[1:]))

    def check_shapes(self, rules: ShapeRules, g: te.Tensor, *operands: te.Tensor) -> None:
        loss = NLLLoss(**vars(self)).result_shape(rules, *operands)
        rules.same_shape(g.shape, loss, "the adjoint and the loss")

    def decompose(self, builder: Any, *operands: Expr) -> Any:
        g, x, targets, *weights = map(Term, operands)
        axis, targets = min(x.ndim - 1, 1), targets.astype("int64")
        is_counted = ops.not_equal(targets, self.ignore_index)
        shares = is_counted.astype(g.widened().dtype)
        for each in weights:
            shares = ops.where(is_counted, ops.take(each.widened(), targets, 0, "clip"), 0)
        if self.reduction == "mean":
            shares = shares / ops.sum(shares)
        classes = ops.arange(x.shape[axis]).reshape([x.shape[axis], *[1] * (x.ndim - 1 - axis)])
        is_target = ops.equal(ops.expand_dims(ops.where(is_counted, targets, -1), axis), classes)
        slopes = ops.expand_dims(-g.widened() * shares, axis).astype(x.dtype)
        return ops.where(is_target, slopes, 0).expr

    def evaluate(
        self, g: np.ndarray, x: np.ndarray, targets: np.ndarray, *weights: np.ndarray
    ) -> Any:
        axis, is_counted = min(x.ndim - 1, 1), targets != self.ignore_index
        is_target = (targets[..., None] == np.arange(x.shape[axis])) & is_counted[..., None]
        shares = np.where(is_target, widened_array(weights[0]) if weights else 1.0, 0)
        shares = shares / shares.sum() if self.reduction == "mean" else shares
        return np.moveaxis(np.where(is_target, -widened_array(g)[..., None] * shares, 0), -1, axis)


def nll_loss_backward(
    output_grad: Expr,
    predictions: Expr,
    targets: Expr,
    weights: Expr | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
) -> Call:
    """The adjoint of the predictions, from that of `nn.nll_loss` with the same arguments."""
    given = [] if weights is None else [weights]
    return NLLLossBackward(reduction, int(ignore_index)).call(
        output_grad, predictions, targets, *given
    )
