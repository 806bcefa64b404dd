"""Gradient checkpointing: the backward pass computes some values again, so that none is kept.

a = R.exp(R.grad.start_checkpoint(x))           a = R.exp(x)
b = R.grad.end_checkpoint(R.sin(a))     ->      b = R.sin(a)
                                                ...
                                                a_cp = R.exp(R.grad.start_checkpoint(x))
                                                a_adjoint = b_adjoint * R.cos(a_cp)

The mark in the backward pass keeps the elimination of common subexpressions from undoing this.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensel.ir.traversal import post_order
from tensel.relax.analysis.effects import contains_impure_call
from tensel.relax.analysis.variables import free_vars
from tensel.relax.block_builder import BlockBuilder
from tensel.relax.expr import Binding, Call, Expr, Tuple, TupleGetItem, Var, VarBinding
from tensel.relax.op.definition import operator_of
from tensel.relax.op.grad.marks import EndCheckpoint, StartCheckpoint
from tensel.relax.renaming import rename


class Checkpoints:
    def __init__(self, bindings: Sequence[Binding]) -> None:
        # The values that are not kept, and the marks that they start from.
        self._dropped: dict[Var, Expr] = {}
        self._again: dict[Var, Var] = {}
        for binding in bindings:
            operator, value = operator_of(binding.value), binding.value
            is_plain = isinstance(value, Call | Tuple | TupleGetItem | Var)
            if isinstance(operator, StartCheckpoint) or (
                self._dropped
                and is_plain
                and isinstance(binding, VarBinding)
                and not isinstance(operator, EndCheckpoint)
                and not contains_impure_call(value)
                and self._dropped_in(value)
            ):
                self._dropped[binding.var] = value

    def _dropped_in(self, expr: Expr) -> list[Var]:
        return [var for var in free_vars(expr) if var in self._dropped]

    def recomputed(self, builder: BlockBuilder, expr: Expr) -> Expr:
        """`expr` on new copies of the values that are not kept. This emits those that it lacks."""
        if not self._dropped:
            return expr

        def missing(part: Expr) -> list[Var]:
            return [var for var in self._dropped_in(part) if var not in self._again]

        for var in post_order(missing(expr), lambda each: missing(self._dropped[each])):
            value = rename(self._dropped[var], self._again)
            self._again[var] = builder.emit(value, f"{var.name_hint}_cp")
        return rename(expr, self._again)
