"""TVM's functions for visiting and rewriting statements and expressions."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

from tensel.ir import traversal
from tensel.ir.node import Node
from tensel.tir.buffer import Buffer
from tensel.tir.expr import ExprLike, PrimExpr, Var, bound_value
from tensel.tir.stmt import Stmt

__all__ = ["ir_transform", "post_order_visit", "pre_order_visit", "substitute"]


def _parts(node: Node) -> list[Node]:
    return [] if isinstance(node, Buffer) else traversal.children(node)


def post_order_visit(stmt: Node, fvisit: Callable[[Any], object]) -> None:
    """Calls `fvisit` once on each statement and expression, children first."""
    for node in traversal.post_order(stmt, _parts):
        if isinstance(node, Stmt | PrimExpr):
            fvisit(node)


def pre_order_visit(stmt: Node, fvisit: Callable[[Any], bool]) -> None:
    """Like `post_order_visit`, parents first. A false result skips the node's children."""
    seen, stack = set(), [stmt]
    while stack:
        if id(node := stack.pop()) not in seen:
            seen.add(id(node))
            if not isinstance(node, Stmt | PrimExpr) or fvisit(node):
                stack.extend(reversed(_parts(node)))


def ir_transform(
    stmt: Any,
    preorder: Callable[[Any], Any] | None,
    postorder: Callable[[Any], Any] | None,
    only_enable: Collection[str] | None = None,
) -> Any:
    """Rewrites nodes by two functions, each of which returns a replacement or None.

    A replacement from `preorder` is final. `only_enable` lists the node types that the functions
    see, such as "tir.For".
    """

    def answer(function: Callable[[Any], Any] | None, node: Node) -> Any:
        is_enabled = only_enable is None or f"tir.{type(node).__name__}" in only_enable
        is_seen = is_enabled and isinstance(node, Stmt | PrimExpr)
        return function(node) if function and is_seen else None

    def after(node: Node) -> Any:
        return node if (new := answer(postorder, node)) is None else new

    return traversal.rewrite(stmt, after, before=lambda node: answer(preorder, node))


def substitute(node: Any, vmap: Mapping[Var, ExprLike]) -> Any:
    """`node` with values in place of some variables."""
    return traversal.substitute(node, {var: bound_value(var, new) for var, new in vmap.items()})
