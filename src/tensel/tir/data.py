"""Distinguishes data from index arithmetic.

The simplifier assumes that indices never overflow and that an expression keeps its value. Data
breaks both assumptions: it may wrap, and a load may give another value after a store.
"""

from __future__ import annotations

from tensel.ir import summary
from tensel.ir.traversal import walk
from tensel.tir.buffer import BufferLoad
from tensel.tir.expr import Add, Call, Let, Mul, PrimExpr, Sub, Var
from tensel.tir.stmt import LetStmt, Stmt

_INDEX_INTRINSICS = "broadcast_dim", "if_then_else", "thread_count"


class DataTracker:
    """Tracks which variables of a statement hold data. Its indices must be int64 already."""

    def __init__(self, body: Stmt) -> None:
        self._variables: set[Var] = set()
        # An expression whose summary has none of these bits holds no data.
        self._suspects = summary.LOAD | summary.BINDER | summary.CALL | summary.NO_INDEX
        for node in walk(body, having=summary.BINDER):
            if isinstance(node, Let) or (
                isinstance(node, LetStmt) and self.contains_data(node.value)
            ):
                self._variables.add(node.var)
                self._suspects |= node.var._summary & summary.VARIABLE_BITS

    def contains_data(self, expr: object) -> bool:
        """Whether any part of `expr` is data."""
        return any(
            isinstance(node, BufferLoad | Let)
            or node in self._variables
            or (isinstance(node, Call) and node.intrinsic not in _INDEX_INTRINSICS)
            or (isinstance(node, PrimExpr) and node.dtype not in ("int64", "bool", "int32"))
            or (isinstance(node, Add | Sub | Mul) and node.dtype == "int32")
            for node in walk(expr, having=self._suspects)
        )
