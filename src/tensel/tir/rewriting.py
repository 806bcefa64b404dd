"""Small rewrites of loop IR that passes and schedule steps share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from tensel.ir import summary
from tensel.ir.node import Node
from tensel.ir.traversal import bits_of, rewrite
from tensel.tir.buffer import Buffer, BufferLoad
from tensel.tir.expr import PrimExpr
from tensel.tir.stmt import BufferStore, For, Stmt

T = TypeVar("T")
N = TypeVar("N", bound=Node)


def replace_if_changed(node: N, **fields: Any) -> N:
    """`node` with new fields, or the very same node if no field changes."""

    def is_same(old: Any, new: Any) -> bool:
        return all(map(is_same, old, new)) if isinstance(old, tuple) else old is new

    unchanged = all(is_same(getattr(node, name), value) for name, value in fields.items())
    return node if unchanged else node.replace(**fields)


def rewrite_loops(body: Stmt, transform: Callable[[For], Stmt]) -> Stmt:
    """Replaces each loop in `body` by `transform(loop)`, innermost first."""
    return rewrite(
        body,
        lambda stmt: transform(stmt) if isinstance(stmt, For) else stmt,
        having=summary.LOOP,
    )


def redirect_accesses(
    root: T,
    buffers: Mapping[Buffer, Buffer],
    reindex: Callable[[Sequence[PrimExpr]], Sequence[PrimExpr]],
) -> T:
    """Redirects each load and store of a key of `buffers` to its value, at `reindex(indices)`."""

    def redirect(node: Node) -> Node:
        if isinstance(node, BufferLoad | BufferStore) and node.buffer in buffers:
            return node.replace(buffer=buffers[node.buffer], indices=reindex(node.indices))
        return node

    return rewrite(root, redirect, having=bits_of(buffers))
