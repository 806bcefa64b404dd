"""Losses. Calling one with the struct info of its arguments gives a graph function."""

from __future__ import annotations

from typing import Any

from tensel.error import ArgumentError, ModelError
from tensel.ir.expr import StructInfo
from tensel.relax.block_builder import BlockBuilder
from tensel.relax.expr import Function, Var
from tensel.relax.op.terms import Term, ops

__all__ = ["CategoricalCrossEntropyLoss", "CrossEntropyLoss", "L1Loss", "Loss", "MSELoss"]

Argument = Var | StructInfo


class Loss:
    """A loss of the first `num_backbone_outputs` results of a model, and of some targets.

    `reduction` is "mean", "sum" or "none". A subclass defines `formula`, or `__call__` itself.
    """

    def __init__(self, loss_name: str, num_backbone_outputs: int, reduction: str = "mean") -> None:
        if reduction not in ("mean", "sum", "none"):
            raise ArgumentError(f"the reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
        self._loss_name, self._reduction = loss_name, reduction
        self.num_backbone_outputs = num_backbone_outputs

    def __call__(
        self, predictions: Argument, targets: Argument, weights: Argument | None = None
    ) -> Function:
        given = {"predictions": predictions, "targets": targets, "weights": weights}
        params = [
            Var(each.name_hint, each.struct_info) if isinstance(each, Var) else Var(name, each)
            for name, each in given.items()
            if each is not None
        ]
        builder = BlockBuilder()
        with builder.function(self._loss_name, params):
            with builder.dataflow():
                loss = builder.emit_output(self.formula(*map(Term, params)).expr)
            builder.emit_func_output(loss)
        function: Function = builder.get()[self._loss_name]
        return function

    def formula(self, *args: Any, **_: Any) -> Any:
        """The loss, from the predictions and the targets. All are the terms of gradient rules."""
        raise NotImplementedError

    def _reduced(self, losses: Term) -> Any:
        return losses if self._reduction == "none" else getattr(ops, self._reduction)(losses)


class L1Loss(Loss):
    """The absolute differences."""

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__("l1_loss", 1, reduction)

    def formula(self, predictions: Term, targets: Term) -> Any:
        return self._reduced(ops.abs(predictions - targets))


class MSELoss(Loss):
    """The squared differences."""

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__("mse_loss", 1, reduction)

    def formula(self, predictions: Term, targets: Term) -> Any:
        difference = predictions - targets
        return self._reduced(difference * difference)


class CrossEntropyLoss(Loss):
    """`nn.nll_loss` of the `log_softmax` of logits, whose classes are axis 1, or 0 in a vector."""

    def __init__(self, reduction: str = "mean", ignore_index: int = -100) -> None:
        super().__init__("cross_entropy_loss", 1, reduction)
        self.ignore_index = ignore_index

    def formula(self, logits: Term, targets: Term, weights: Term | None = None) -> Any:
        predictions = ops.nn.log_softmax(logits, 1 if logits.ndim > 2 else -1)
        return ops.nn.nll_loss(predictions, targets, weights, self._reduction, self.ignore_index)


class CategoricalCrossEntropyLoss(CrossEntropyLoss):
    """`CrossEntropyLoss` for targets that are rows of one-hot integers.

    Unless `ignore_index` names a class, a mean is over all elements, not over the rows, as in TVM.
    """

    def __init__(self, reduction: str = "mean", ignore_index: int = -100) -> None:
        super().__init__(reduction, ignore_index)
        self._loss_name = "categorical_cross_entropy_loss"

    def formula(self, logits: Term, targets: Term, weights: Term | None = None) -> Any:
        if "int" not in targets.dtype:
            raise ModelError(f"one-hot targets must be integers, not {targets.dtype}")
        if self.ignore_index >= 0:
            return super().formula(logits, ops.argmax(targets, 1), weights)
        losses = -ops.nn.log_softmax(logits) * targets.astype(logits.dtype)
        return self._reduced(losses if weights is None else losses * weights)
