"""Random draws, which no rule may take for equal and no rewrite may repeat.

Each occurrence of `rand` is a draw of its own, even of one shared node. With a new variable in the
place of each, all rules apply; their result stands if no such variable occurs twice in it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping

from tensel.ir.node import Node
from tensel.ir.traversal import children, map_children
from tensel.tir.analysis import draws, uses
from tensel.tir.expr import Call, PrimExpr, Var


class DrawMetError(Exception):
    """Stops a simplification that met a draw, so that the others need not search for one."""


def name_draws(expr: PrimExpr) -> tuple[PrimExpr, dict[Var, PrimExpr]]:
    """`expr` with a variable for each draw, and what each variable stands for."""
    names: dict[Var, PrimExpr] = {}

    def visit(node: Node) -> Node:
        if isinstance(node, Call) and node.intrinsic == "rand":
            names[var := Var("draw", node.dtype)] = node.replace()
            return var
        return map_children(node, visit) if draws(node) else node

    named = visit(expr)
    assert isinstance(named, PrimExpr)
    return named, names


def repeats_a_draw(expr: PrimExpr, names: Mapping[Var, PrimExpr]) -> bool:
    def occurrences(node: Node) -> Iterator[int]:
        if isinstance(node, Var) and node in names:
            yield id(node)
        elif uses(node, names):
            for child in children(node):
                yield from occurrences(child)

    return any(count > 1 for count in Counter(occurrences(expr)).values())
