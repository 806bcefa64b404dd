"""Loops, which in Relay are functions that call themselves last."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from tensel.relay.expr import Call, Expr, If, Let, Tuple, Var
from tensel.relay.function import Function

__all__ = ["while_loop"]


def while_loop(
    cond: Callable[..., Expr], loop_vars: Sequence[Var], loop_bodies: Callable[..., Iterable[Expr]]
) -> Let:
    """A function from the first values of `loop_vars` to the tuple of their last ones.

    While `cond(*values)` holds, `loop_bodies(*values)` gives the next values.
    """
    loop = Var("while_loop")
    values = [Var(var.name_hint, var.type_annotation) for var in loop_vars]
    step = If(cond(*values), Call(loop, loop_bodies(*values)), Tuple(values))
    return Let(loop, Function(values, step), loop)
