"""Visiting and rewriting any node through its declared fields."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tensel.ir import summary
from tensel.ir.node import SEQUENCES, Node, collect_nodes

T = TypeVar("T")
N = TypeVar("N", bound=Node)


def children(node: Node) -> list[Node]:
    """The nodes that the fields of `node` hold, in order."""
    return list(node._children)


def nodes_in(value: object) -> list[Node]:
    """A node itself, or the nodes of a sequence, however nested."""
    found: list[Node] = []
    collect_nodes(value, found)
    return found


def walk(
    root: object, descend: Callable[[Node], bool] | None = None, having: int | None = None
) -> Iterator[Node]:
    """Each distinct node in `root` once, parents first. Uses no recursion.

    `root` is a node or a sequence of nodes. The children of a node that `descend` rejects are
    left out. So is each node whose summary has none of the bits `having`.
    """
    stack = [root] if isinstance(root, Node) else nodes_in(root)[::-1]
    seen: set[int] = set()
    while stack:
        node = stack.pop()
        if (having is None or node._summary & having) and (identity := id(node)) not in seen:
            seen.add(identity)
            yield node
            if not node._is_leaf and (descend is None or descend(node)):
                stack += node._children[::-1]


def post_order(
    root: Any, parts: Callable[[Any], Sequence[Any]] = children, key: Callable[[Any], Hashable] = id
) -> list[Any]:
    """Each distinct node under `root` once, after those that `parts` gives for it. No recursion.

    `root` is a node or a list of them. The graph may be any, such as one of functions' names, and
    may have cycles. `key` tells its nodes apart.
    """
    order = []
    seen: set[Hashable] = set()
    stack = [(node, False) for node in reversed(root if isinstance(root, list) else [root])]
    while stack:
        node, is_complete = stack.pop()
        if is_complete:
            order.append(node)
        elif (identity := key(node)) not in seen:
            seen.add(identity)
            stack.append((node, True))
            stack.extend((part, False) for part in reversed(parts(node)))
    return order


def find_all(root: object, kind: type[N]) -> list[N]:
    """The distinct nodes of one class in `root`, in order of first occurrence."""
    return [node for node in walk(root, None, kind._marks or None) if isinstance(node, kind)]


def map_children(node: N, function: Callable[[Any], Any]) -> N:
    """`node` with `function` applied to each child; the same object if no child changed."""
    if node._is_leaf:
        return node
    old = node._children
    new = list(map(function, old))
    return node._with_children(new) if any(map(operator.is_not, new, old)) else node


def _map_value(value: Any, function: Callable[[Any], Any]) -> Any:
    if isinstance(value, Node):
        return function(value)
    if isinstance(value, SEQUENCES):
        items = [_map_value(item, function) for item in value]
        if any(map(operator.is_not, items, value)):
            return type(value)(items)
    return value


def rewrite(
    root: T,
    after: Callable[[Any], Any] | None = None,
    *,
    before: Callable[[Any], Any] | None = None,
    having: int | None = None,
) -> T:
    """Rebuilds `root` from the leaves up, visiting a shared node once so that it stays shared.

    `before` may return a replacement, which is final, or None to go on. `after` sees each node
    once its children are rewritten, and returns the node to use. Neither sees a node whose summary
    has none of the bits `having`.
    """
    rewritten: T = _map_value(root, _Rewriter(before, after, having, {}).visit)
    return rewritten


@dataclass(slots=True)
class _Rewriter:
    """A recursive closure would do, but as a reference cycle it would keep `done` alive."""

    before: Callable[[Any], Any] | None
    after: Callable[[Any], Any] | None
    having: int | None
    done: dict[int, Any]

    def visit(self, node: Node) -> Any:
        if self.having is not None and not node._summary & self.having:
            return node
        if (result := self.done.get(id(node))) is None:
            if self.before is None or (result := self.before(node)) is None:
                result = node if node._is_leaf else map_children(node, self.visit)
                if self.after:
                    result = self.after(result)
            self.done[id(node)] = result
        return result


def substitute(root: T, replacements: Mapping[Any, Any]) -> T:
    """Replaces nodes, matched by identity. Replacements are not searched in turn."""
    if not replacements:
        return root
    known = {id(old): new for old, new in replacements.items()}
    substituted: T = _map_value(root, _Rewriter(None, None, bits_of(replacements), known).visit)
    return substituted


def bits_of(nodes: Iterable[Node]) -> int | None:
    """A value of `having` that skips none of `nodes`."""
    found = 0
    for node in nodes:
        if not (bits := node._summary & summary.VARIABLE_BITS):
            return None
        found |= bits
    return found
