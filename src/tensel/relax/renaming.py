"""Replaces variables by equivalent ones, keeping struct info instead of inferring it again."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from tensel.ir.expr import GlobalVar
from tensel.ir.node import Node
from tensel.ir.traversal import map_children, post_order
from tensel.relax.expr import Expr

N = TypeVar("N", bound=Node)


def rename(root: N, replacements: Mapping[Any, Any]) -> N:
    """`root` with variables, symbols and globals replaced. Struct info is kept, and renamed."""
    done: dict[int, Node] = {}

    def visit(node: Any) -> Any:
        if (node._is_variable or isinstance(node, GlobalVar)) and node in replacements:
            return replacements[node]
        if id(node) not in done:
            new = done[id(node)] = map_children(node, visit)
            if isinstance(new, Expr) and new.struct_info_ is None and node.struct_info_ is not None:
                new._assign(struct_info_=visit(node.struct_info_))
        return done[id(node)]

    renamed: N = visit(root) if replacements else root
    return renamed


def with_new_variables(function: N, kept: Iterable[Node] = ()) -> N:
    """A copy of a function that shares no variable or symbol with the original, except `kept`."""
    fresh: dict[Any, Any] = {var: var for var in kept}
    for node in post_order(function):  # The symbols of a variable's struct info come before it.
        if node._is_variable and node not in fresh:
            fresh[node] = rename(node, fresh).replace()
    return rename(function, fresh)
