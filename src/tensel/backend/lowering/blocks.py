"""Removes blocks: axes become their values, and a reduction's `init` moves ahead of its loops.

for k in range(n):                  for j in range(m):
    for j in range(m):                  s[j] = 0
        with block:          ->     for k in range(n):
            init: s[j] = 0              for j in range(m):
            s[j] += x[k, j]                 s[j] += x[k, j]
"""

from __future__ import annotations

from typing import NamedTuple

from tensel import tir
from tensel.arith import Analyzer
from tensel.ir.node import Node
from tensel.ir.traversal import map_children, substitute
from tensel.tir.analysis import conjuncts, reducing_variables, uses, variables
from tensel.tir.expr import Var, is_constant
from tensel.tir.stmt import Allocate, BlockRealize, For, IfThenElse, SeqStmt, Stmt, sequence


class _PendingInit(NamedTuple):
    """An `init` that is being hoisted, with the reduction loops that it has yet to leave."""

    stmt: Stmt
    loops: frozenset[Var]


def lower_blocks(body: Stmt) -> Stmt:
    return _lower(body, [])[0]


def _lower(stmt: Stmt, loops: list[For]) -> tuple[Stmt, list[_PendingInit]]:
    """The lowered statement, and the inits that must be placed further out.

    `loops` are the loops around `stmt` with only sequences and allocations in between.
    """
    match stmt:
        case For():
            body, inits = _lower(stmt.body, [*loops, stmt])
            moved = [_hoist_past(init, stmt) for init in inits]
            placed = [init.stmt for init in moved if not init.loops]
            pending = [init for init in moved if init.loops]
            return sequence(*placed, stmt.replace(body=body)), pending
        case SeqStmt():
            parts = [_lower(part, loops) for part in stmt]
            return sequence(*(part for part, _ in parts)), [i for _, each in parts for i in each]
        case Allocate():
            body, inits = _lower(stmt.body, loops)
            return stmt.replace(body=body), inits
        case BlockRealize():
            return _lower_block(stmt, loops)

    def visit(child: Node) -> Node:
        return lower_blocks(child) if isinstance(child, Stmt) else child

    return map_children(stmt, visit), []


def _hoist_past(init: _PendingInit, loop: For) -> _PendingInit:
    """Moves an init out of a loop. If it depends on a spatial loop, it gets a copy of that."""
    if loop.loop_var in init.loops:
        return _PendingInit(init.stmt, init.loops - {loop.loop_var})
    if not uses(init.stmt, {loop.loop_var}):
        return init
    copy = loop.replace(body=init.stmt)
    return _PendingInit(substitute(copy, {loop.loop_var: loop.loop_var.replace()}), init.loops)


def _lower_block(realize: BlockRealize, loops: list[For]) -> tuple[Stmt, list[_PendingInit]]:
    block, bindings = realize.block, realize.bindings
    body = lower_blocks(substitute(block.body, bindings))
    inits = []
    if block.init is not None:
        init = lower_blocks(substitute(block.init, bindings))
        reduced = [axis for axis in block.iter_vars if axis.is_reduction]
        reduction_vars = frozenset(reducing_variables(realize) & {loop.loop_var for loop in loops})
        if _can_hoist(realize, init, reduction_vars, loops):
            guards = conjuncts(realize.predicate)
            condition = tir.all(*(each for each in guards if not uses(each, reduction_vars)))
            inits.append(_PendingInit(_guarded(condition, init), reduction_vars))
        else:
            is_first = tir.all(*(bindings[axis.var] == axis.dom.min for axis in reduced))
            body = sequence(_guarded(is_first, init), body)
    for buffer in reversed(block.alloc_buffers):
        body = Allocate(buffer, body)
    return _guarded(realize.predicate, body), inits


def _can_hoist(
    realize: BlockRealize, init: Stmt, reduction_vars: frozenset[Var], loops: list[For]
) -> bool:
    """Whether all of the reduction's loops are among `loops`, and nothing else depends on them.

    If not, the init stays in the block, under a test for the first iteration.
    """
    if not reduction_vars or realize.block.alloc_buffers or uses(init, reduction_vars):
        return False
    reducing = [loop for loop in loops if loop.loop_var in reduction_vars]
    starts = {loop.loop_var: loop.min for loop in reducing}
    sizes = [[loop.min, loop.extent] for loop in reducing]
    for axis, value in zip(realize.block.iter_vars, realize.iter_values, strict=True):
        if axis.is_reduction:
            first = substitute(value, starts) - substitute(axis.dom.min, realize.bindings)
            # If the first term depends on another loop, that loop is part of the reduction too.
            if set(variables(Analyzer().simplify(first))) - set(variables([sizes, axis.dom])):
                return False
    others = [[loop.min, loop.extent] for loop in loops if loop.loop_var not in reduction_vars]
    return not uses(others, reduction_vars)


def _guarded(condition: tir.PrimExpr, body: Stmt) -> Stmt:
    return body if is_constant(condition, 1) else IfThenElse(condition, body)
