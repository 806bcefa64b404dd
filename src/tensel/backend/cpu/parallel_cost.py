"""Estimates the cycles of one iteration of a parallel loop, so that small loops can stay serial.

The estimate is an expression in the symbolic dimensions. The kernel evaluates it at run time and
passes it to the thread pool.
"""

from __future__ import annotations

from tensel import tir
from tensel.arith import Analyzer
from tensel.ir import summary
from tensel.ir.traversal import children, find_all, substitute, walk
from tensel.tir.analysis import loads, uses
from tensel.tir.expr import Division, PrimExpr, as_expr, is_plainly_positive
from tensel.tir.op import FLOAT_FUNCTIONS

# The extent assumed for an inner loop whose own cannot be computed before the parallel loop starts.
_UNKNOWN_EXTENT = 16
# The cycles assumed for a call of another kernel, and for a function such as `exp`.
_CALL_CYCLES = 256
_FLOAT_FUNCTION_CYCLES = 10


def iteration_cost(loop: tir.For) -> PrimExpr:
    """The loop's annotation "cost", or else an estimate from its first iteration."""
    if (stated := loop.annotations.get("cost")) is not None:
        return as_expr(stated).astype("int64")
    return _cost(loop.body, {loop.loop_var: loop.min}, Analyzer())


def _cost(stmt: tir.Stmt, first: dict[tir.Var, PrimExpr], analyzer: Analyzer) -> PrimExpr:
    """The cycles of `stmt`. `first` maps each variable to its value in the first iteration.

    A variable whose value depends on data maps to itself.
    """
    scale: PrimExpr | int = 1
    if isinstance(stmt, tir.For):
        extent = substitute(stmt.extent, first)
        divisors = [division.b for division in find_all(extent, Division)]
        is_safe = not loads(extent) and not uses(extent, {v for v in first if first[v] is v})
        is_safe = is_safe and all(
            isinstance(x, tir.IntImm) or is_plainly_positive(x) for x in divisors
        )
        scale = extent if is_safe else _UNKNOWN_EXTENT
        first = {**first, stmt.loop_var: substitute(stmt.min, first)}
    elif isinstance(stmt, tir.LetStmt) and stmt.body._summary & summary.LOOP:
        value = substitute(stmt.value, first)
        is_index = value.dtype == "int64" and not loads(value)
        first = {**first, stmt.var: analyzer.simplify(value) if is_index else stmt.var}
    total = tir.const(_own_cost(stmt), "int64")
    for part in children(stmt):
        if isinstance(part, tir.Stmt):
            total += _cost(part, first, analyzer)
    return total * scale


def _own_cost(stmt: tir.Stmt) -> int:
    """The cycles of a statement, without those of the statements inside it."""
    if not isinstance(stmt, tir.BufferStore | tir.Evaluate):
        return 0
    cost = 1
    for node in walk(stmt.value, lambda node: not isinstance(node, tir.BufferLoad)):
        if isinstance(node, tir.Call) and node.intrinsic is None:
            cost += _CALL_CYCLES
        elif isinstance(node, tir.Call) and node.intrinsic in FLOAT_FUNCTIONS:
            cost += _FLOAT_FUNCTION_CYCLES
        elif isinstance(node, tir.BufferLoad | Division):
            cost += 2
    return cost
