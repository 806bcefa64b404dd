"""Local scalars of a loop function that a nested suite assigns again.

Most local scalars become lets, which cannot change. One like `total` needs a buffer of rank 0:

    total = 0
    for i in range(n):
        total = total + A[i]
"""

from __future__ import annotations

import ast
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass

from tensel import tir


@dataclass(frozen=True)
class MutableScalar:
    """A local scalar that is stored in a buffer.

    `depth` is the number of enclosing loops whose iterations may run concurrently.
    """

    buffer: tir.Buffer
    depth: int


def reassigned(lines: Sequence[ast.stmt]) -> set[ast.Name]:
    """The assignment targets whose names are assigned again in a later, nested suite."""
    found: set[ast.Name] = set()

    def visit(suite: Sequence[ast.stmt], targets: ChainMap[str, ast.Name]) -> None:
        for line in suite:
            for name in _targets(line):
                if name.id in targets and name.id not in targets.maps[0]:
                    found.add(targets[name.id])
                else:
                    targets[name.id] = name
            for nested in getattr(line, "body", ()), getattr(line, "orelse", ()):
                visit(nested, targets.new_child())

    visit(lines, ChainMap())
    return found


def _targets(node: ast.AST) -> list[ast.Name]:
    match node:
        case ast.Name():
            return [node]
        case ast.AnnAssign(target) | ast.AugAssign(target):
            return _targets(target)
        case ast.Assign(parts) | ast.Tuple(parts) | ast.List(parts):
            return [name for part in parts for name in _targets(part)]
    return []
