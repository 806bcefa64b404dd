"""Visitor and mutator base classes for users' passes, with a method for each node class."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import copy_context
from typing import Any

from tensel.error import ModelError
from tensel.ir.expr import Op
from tensel.ir.node import Node
from tensel.ir.traversal import children, map_children
from tensel.relay import adt
from tensel.relay import expr as e
from tensel.relay.function import Function
from tensel.runtime.background import Background

__all__ = ["ExprFunctor", "ExprMutator", "ExprVisitor"]

_METHODS: dict[type, str] = {
    Function: "visit_function",
    Op: "visit_op",
    adt.Constructor: "visit_constructor",
    adt.Match: "visit_match",
    e.Call: "visit_call",
    e.Constant: "visit_constant",
    e.GlobalVar: "visit_global_var",
    e.If: "visit_if",
    e.Let: "visit_let",
    e.RefCreate: "visit_ref_create",
    e.RefRead: "visit_ref_read",
    e.RefWrite: "visit_ref_write",
    e.Tuple: "visit_tuple",
    e.TupleGetItem: "visit_tuple_getitem",
    e.Var: "visit_var",
}

# Subclasses call `visit` recursively, so the traversal cannot be a loop. Python's recursion limit
# applies to each thread, so after this many levels the visit continues on a new thread while the
# old one waits.
_LEVELS_PER_THREAD = 48


class ExprFunctor:
    """`visit` calls the method for a node's class, once for each distinct node."""

    _depth = 0

    def __init__(self) -> None:
        self.memo_map: dict[Any, Any] = {}

    def visit(self, expr: Any) -> Any:
        expr = expr if isinstance(expr, Op) else e.as_expr(expr)
        if expr not in self.memo_map:
            if (method := getattr(self, _METHODS.get(type(expr), ""), None)) is None:
                raise ModelError(f"{type(self).__name__} has no method for a {type(expr).__name__}")
            self._depth += 1
            try:
                if self._depth % _LEVELS_PER_THREAD:
                    self.memo_map[expr] = method(expr)
                else:
                    with Background() as thread:
                        self.memo_map[expr] = thread.submit(
                            copy_context().run, method, expr
                        ).result()
            finally:
                self._depth -= 1
        return self.memo_map[expr]


def _for_every_class(method: Callable[[Any, Any], Any]) -> Callable[[type[Any]], Any]:
    """A class decorator that installs `method` as every `visit_...` method."""

    def decorate(functor: type[Any]) -> Any:
        for name in _METHODS.values():
            setattr(functor, name, method)
        return functor

    return decorate


def _visit_parts(visitor: ExprFunctor, node: Node) -> None:
    for part in children(node):
        if isinstance(part, e.Expr | Op):
            visitor.visit(part)
        elif isinstance(part, adt.Clause):
            visitor.visit(part.rhs)


def _mutate_parts(mutator: ExprFunctor, node: Node) -> Node:
    def mutated(part: Node) -> Any:
        if isinstance(part, adt.Clause | adt.Pattern):
            return map_children(part, mutated)
        return mutator.visit(part) if isinstance(part, e.Expr | Op) else part

    return map_children(node, mutated)


@_for_every_class(_visit_parts)
class ExprVisitor(ExprFunctor):
    """Visits every node. By default, a method visits the children of its node."""


@_for_every_class(_mutate_parts)
class ExprMutator(ExprFunctor):
    """Rewrites every node. By default, a method rebuilds its node if a child has changed."""
