"""Copying a statement with fresh variables, buffers and block names, to keep them all unique."""

from __future__ import annotations

from typing import Any, TypeVar

from tensel.ir.names import NameSupply
from tensel.ir.traversal import find_all, rewrite
from tensel.tir.analysis import definitions
from tensel.tir.buffer import Buffer
from tensel.tir.function import PrimFunc
from tensel.tir.stmt import Block, Stmt

S = TypeVar("S", bound=Stmt)


def names_in(function: PrimFunc) -> NameSupply:
    """A supply of names that no block or buffer of the function has yet."""
    taken = [block.name_hint for block in find_all(function, Block)]
    return NameSupply(taken + [buffer.name for buffer in find_all(function, Buffer)], "_")


def renewed(stmt: S, names: NameSupply, suffix: str) -> S:
    """A copy of `stmt` that defines new variables and buffers. Block names get `suffix`."""
    defined = definitions(stmt)

    def renew(node: Any) -> Any:
        if isinstance(node, Block):
            return node.replace(name_hint=names.fresh(node.name_hint + suffix))
        return node.replace() if node in defined else node

    return rewrite(stmt, renew)
