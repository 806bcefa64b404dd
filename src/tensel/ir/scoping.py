"""Context-independent properties of a node: how deeply its scopes nest, and its outer variables.

Equality and hashing use them to visit a node that several scopes share only once or twice.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from tensel.ir.node import Node
from tensel.ir.traversal import nodes_in, post_order

T = TypeVar("T")


def own_variables(scope: Node) -> list[Node]:
    """The variables that a scope binds directly, such as a function's parameters."""
    named = nodes_in([getattr(scope, name) for name in scope._binds + scope._patterns])
    return [node for node in named if node._is_variable]


class Scoping:
    """Memoises both properties by node `id`, so the caller must keep the nodes alive."""

    def __init__(self) -> None:
        self._heights: dict[int, int] = {}
        self._outer_variables: dict[int, dict[int, Node]] = {}

    def height(self, node: Node) -> int:
        """How deeply scopes nest in `node`, itself included."""
        return _bottom_up(node, self._heights, _height, enters_variables=False)

    def outer_variables(self, node: Node) -> dict[int, Node]:
        """By `id`, the variables whose meaning in `node` may come from the scopes around it."""
        return _bottom_up(node, self._outer_variables, _outer_variables, enters_variables=True)


def _height(node: Node, below: list[int]) -> int:
    return max(below, default=0) + node._is_scope


def _outer_variables(node: Node, below: list[dict[int, Node]]) -> dict[int, Node]:
    found = {id(node): node} if node._is_variable else {}
    for variables in below:
        found |= variables
    for variable in own_variables(node) if node._is_scope else ():
        found.pop(id(variable), None)
    return found


def _bottom_up(
    root: Node, done: dict[int, T], combine: Callable[[Node, list[T]], T], enters_variables: bool
) -> T:
    """`combine` of each node and the values of its children, kept in `done`. Uses no recursion."""

    def parts(node: Node) -> list[Node]:
        is_opaque = node._is_leaf or (node._is_variable and not enters_variables)
        if is_opaque or id(node) in done:
            return []
        return nodes_in([getattr(node, name) for name in node._compared])

    for node in post_order(root, parts):
        if id(node) not in done:
            done[id(node)] = combine(node, [done[id(part)] for part in parts(node)])
    return done[id(root)]
