"""Which variables are only other names for the memory of others."""

from __future__ import annotations

from tensel.relax.expr import Binding, Call, If
from tensel.relax.op.definition import Operator, operator_of


def only_renames(binding: Binding) -> bool:
    """Whether the binding's tensors are those of its operands."""
    operator = operator_of(binding.value)
    if isinstance(operator, Operator):
        return operator.is_view
    return not isinstance(binding.value, Call | If)
