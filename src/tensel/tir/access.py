"""The reads and writes of a statement, each with the loops and conditions around it."""

from __future__ import annotations

from typing import NamedTuple

from tensel.ir.traversal import children, substitute
from tensel.tir.analysis import conjuncts, loads
from tensel.tir.buffer import Buffer
from tensel.tir.expr import Not, PrimExpr, Var
from tensel.tir.stmt import Block, BlockRealize, BufferStore, For, IfThenElse, Range, Stmt


class Access(NamedTuple):
    """One load or store, with block axes in its indices replaced by their bound values."""

    buffer: Buffer
    indices: tuple[PrimExpr, ...]
    is_write: bool
    stmt: Stmt
    block: Block | None
    # The enclosing loops, outermost first, and the conditions under which the access runs.
    loops: dict[Var, Range]
    guards: tuple[PrimExpr, ...]


def accesses(root: Stmt) -> list[Access]:
    """Every access in `root`, in the order of the text. A block's `init` is included."""
    found: list[Access] = []

    def visit(
        stmt: Stmt,
        block: Block | None,
        values: dict[Var, PrimExpr],
        loops: dict[Var, Range],
        guards: tuple[PrimExpr, ...],
    ) -> None:
        parts = children(stmt)
        for load in loads([part for part in parts if isinstance(part, PrimExpr)]):
            indices = substitute(load.indices, values)
            found.append(Access(load.buffer, indices, False, stmt, block, loops, guards))
        match stmt:
            case BufferStore():
                indices = substitute(stmt.indices, values)
                found.append(Access(stmt.buffer, indices, True, stmt, block, loops, guards))
            case For():
                domain = substitute(stmt.domain, values)
                loops = {**loops, stmt.loop_var: domain}
            case BlockRealize():
                guards += tuple(conjuncts(substitute(stmt.predicate, values)))
                bound = {var: substitute(value, values) for var, value in stmt.bindings.items()}
                block, values = stmt.block, values | bound
            case IfThenElse():
                condition = substitute(stmt.condition, values)
                visit(stmt.then_case, block, values, loops, (*guards, *conjuncts(condition)))
                guards, parts = (*guards, Not.of(condition)), parts[2:]
        for part in parts:
            if isinstance(part, Stmt):
                visit(part, block, values, loops, guards)

    visit(root, None, {}, {}, ())
    return found
