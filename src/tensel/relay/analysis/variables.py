"""The bound and free variables of expressions and types, and substitution for them.

Lists are in order of first occurrence.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tensel.error import ModelError
from tensel.ir.expr import Op
from tensel.ir.module import IRModule
from tensel.ir.node import Node
from tensel.ir.scoping import own_variables
from tensel.ir.traversal import post_order, walk
from tensel.ir.type import TypeVar
from tensel.relay.adt import Constructor
from tensel.relay.analysis.scopes import Scopes
from tensel.relay.expr import Call, Expr, Var, as_expr
from tensel.relay.function import Function
from tensel.relay.traversal import rebuild, syntax_children


def post_order_visit(expr: Expr, fvisit: Callable[[Any], object]) -> None:
    """Calls `fvisit` once on each expression and operator, after its parts."""

    def parts(node: Node) -> list[Node]:
        return [node.op, *node.args] if isinstance(node, Call) else syntax_children(node)

    for node in post_order(as_expr(expr), parts):
        if isinstance(node, Expr | Op):
            fvisit(node)


def all_vars(expr: Expr) -> list[Var]:
    return [node for node in post_order(as_expr(expr), syntax_children) if isinstance(node, Var)]


def bound_vars(expr: Expr) -> list[Var]:
    """The variables that a function, a `Let` or a pattern in `expr` binds."""
    binders = Scopes(as_expr(expr)).binders
    return [var for var in all_vars(expr) if var in binders]


def free_vars(expr: Expr) -> list[Var]:
    """The variables that `expr` uses where nothing binds them."""
    scopes = Scopes(as_expr(expr))
    return [node for node in scopes.order if isinstance(node, Var) and node in scopes.free]


def well_formed(expr: Expr) -> bool:
    """Whether each variable is bound at most once, and then used only in its scope."""
    scopes = Scopes(as_expr(expr))
    return all(len(at) == 1 and var not in scopes.free for var, at in scopes.binders.items())


def _with_types(root: Node, mod: IRModule | None) -> Iterator[Node]:
    """The nodes of `root`, with each constructor followed by its data type from `mod`."""
    for node in walk(root, lambda node: not isinstance(node, Constructor)):
        yield node
        if isinstance(node, Constructor) and mod is not None and node.belong_to in mod:
            yield from (definition := mod[node.belong_to], *definition.type_vars)


def all_type_vars(expr: Node, mod: IRModule | None = None) -> list[TypeVar]:
    """The type variables of an expression or a type.

    With `mod`, the result includes the variables of the data types whose constructors occur.
    """
    return list(dict.fromkeys(n for n in _with_types(expr, mod) if isinstance(n, TypeVar)))


def bound_type_vars(expr: Node, mod: IRModule | None = None) -> list[TypeVar]:
    """The type parameters of the functions, signatures and data types in `expr`."""
    bound = (var for node in _with_types(expr, mod) if node._binds for var in own_variables(node))
    return list(dict.fromkeys(var for var in bound if isinstance(var, TypeVar)))


def free_type_vars(expr: Node, mod: IRModule | None = None) -> list[TypeVar]:
    """The type variables that no function, signature or data type in `expr` binds."""
    del mod  # A data type has no free variable, and binds none outside itself.
    bound = set(bound_type_vars(expr))
    return [var for var in all_type_vars(expr) if var not in bound]


def as_function(expr: Expr) -> Function:
    """`expr` if it is a function, and otherwise a function of its free variables."""
    if isinstance(expr, Function):
        return expr
    return Function(free_vars(expr), expr, None, free_type_vars(expr))


def bind(expr: Expr, binds: Mapping[Var, Expr]) -> Expr:
    """Replaces free variables, or the parameters of a function, by expressions.

    A function loses the replaced parameters, and gains the free variables of their replacements.
    """
    values = {var: as_expr(value) for var, value in binds.items()}
    if isinstance(expr, Function):
        body = bind(expr.body, values)
        kept = [param for param in expr.params if param not in values]
        if body is expr.body and len(kept) == len(expr.params):
            return expr
        known = {*kept, *free_vars(expr)}
        introduced = [var for var in free_vars(body) if var not in known]
        return expr.replace(params=[*kept, *introduced], body=body)
    for var in bound_vars(expr):
        if var in values:
            raise ModelError(f"cannot replace %{var.name_hint}: the expression itself binds it")
    result: Expr = rebuild(as_expr(expr), lambda old, new: values.get(old, new))
    return result
