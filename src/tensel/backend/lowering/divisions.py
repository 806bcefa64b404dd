"""Moves each division that cannot fail to just after the last of its variables is defined.

    for t in range(n * m):                          for t in range(n * m):
        for j in range(k):                  ->          q = t // max(m, 1)
            if c: y[t // max(m, 1), j] = 0              for j in range(k):
                                                            if c: y[q, j] = 0

LLVM moves no division by a variable out of a branch, since it might trap, and one takes as long as
several vector iterations. `simplify` writes `max(m, 1)` for each divisor that it proves positive.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from tensel import tir
from tensel.ir import summary
from tensel.ir.structural import exact_key
from tensel.ir.traversal import find_all, map_children
from tensel.tir.analysis import variables
from tensel.tir.expr import Division, PrimExpr, is_plainly_positive

# The divisions to compute at the start of a scope, each with its new variable.
_Lets = dict[Hashable, tuple[tir.Var, PrimExpr]]


def hoist_divisions(body: tir.Stmt) -> tir.Stmt:
    return _Hoister().scope(None, body)


class _Hoister:
    def __init__(self) -> None:
        # The open scopes, outermost first. A scope that takes no divisions is None.
        self._scopes: list[_Lets | None] = []
        self._depths: dict[tir.Var, int] = {}

    def scope(self, var: tir.Var | None, body: tir.Stmt, takes_lets: bool = True) -> tir.Stmt:
        """Rewrites the statement in which `var` is defined."""
        lets: _Lets = {}
        if var is not None:
            self._depths[var] = len(self._scopes)
        self._scopes.append(lets if takes_lets else None)
        body = self._visit(body)
        self._scopes.pop()
        for name, value in reversed(lets.values()):
            body = tir.LetStmt(name, value, body)
        return body

    def _visit(self, node: Any) -> Any:
        if not node._summary & summary.DIVISION or isinstance(node, tir.Buffer | tir.Let):
            return node
        if isinstance(node, tir.For):
            start, extent = self._visit(node.min), self._visit(node.extent)
            body = self.scope(node.loop_var, node.body, node.kind != tir.ForKind.VECTORIZED)
            return node.replace(min=start, extent=extent, body=body)
        if isinstance(node, tir.LetStmt):
            return node.replace(value=self._visit(node.value), body=self.scope(node.var, node.body))
        node = map_children(node, self._visit)
        return self._hoisted(node) if _cannot_fail(node) else node

    def _hoisted(self, division: PrimExpr) -> PrimExpr:
        depth = max((self._depths.get(var, 0) for var in variables(division)), default=0)
        if (lets := self._scopes[depth]) is None:
            return division
        if (key := exact_key(division)) not in lets:
            lets[key] = tir.Var("quotient", division.dtype), division
            self._depths[lets[key][0]] = depth
        return lets[key][0]


def _cannot_fail(node: object) -> bool:
    """Whether a node divides by a positive variable, and has no part that could fail or change."""
    if not isinstance(node, Division) or node.dtype != "int64" or isinstance(node.b, tir.IntImm):
        return False
    is_arithmetic = not node._summary & (summary.LOAD | summary.CALL | summary.BINDER)
    return is_arithmetic and all(is_plainly_positive(each.b) for each in find_all(node, Division))
