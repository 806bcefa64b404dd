"""Gradient rules as TVM's programs get and register them.

Such a rule takes the variable of a call, the call, its adjoint and a block builder. It gives an
expression for each operand, with `no_grad` for one that has no gradient.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensel.ir.op import register_op_attr
from tensel.relax.expr import Call, Expr
from tensel.relax.op.adjoints import partials
from tensel.relax.op.definition import GRADIENT
from tensel.relax.op.grad.marks import no_grad
from tensel.relax.op.terms import as_expression, as_operand, or_zeros
from tensel.relax.struct_info import TensorStructInfo


def primal_gradient(orig_var: Expr, orig_call: Call, output_grad: Expr, ctx: Any) -> list[Expr]:
    """The table's own rule. Shapes and scalars after the last tensor are left out."""
    shares, found = partials(orig_call, orig_var, as_operand(output_grad)), list[Expr]()
    for share, operand in zip(shares, orig_call.args, strict=True):
        if share is not None and share is not NotImplemented:
            found.append(as_expression(or_zeros(share, as_operand(operand))))
        else:
            is_tensor = isinstance(operand.struct_info, TensorStructInfo)
            found.append(no_grad(operand) if is_tensor else operand)
    while found and found[-1] is orig_call.args[len(found) - 1]:
        found.pop()
    return found


def register_gradient(
    op_name: str, fgradient: Callable[..., Any] | None = None, level: int = 10
) -> Any:
    """Gives an operator a rule in place of the table's. Without `fgradient`, a decorator."""
    return register_op_attr(op_name, GRADIENT, fgradient, level)
