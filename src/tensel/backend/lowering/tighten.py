"""Hoists the guards that loop splitting leaves behind, or folds them into the loops' extents.

for j in range(8):                  for j in range(min(8, n - i * 8)):
    if i * 8 + j < n:         ->        ...
        ...
"""

from __future__ import annotations

from tensel import tir
from tensel.arith import Analyzer
from tensel.ir.traversal import find_all
from tensel.tir.analysis import as_accumulation, conjuncts, is_identity, loads, uses
from tensel.tir.expr import LT, Division, IntImm, PrimExpr
from tensel.tir.rewriting import rewrite_loops
from tensel.tir.stmt import For, ForKind, IfThenElse, Stmt


def tighten_loops(body: Stmt, skips_padding: bool = False) -> Stmt:
    """With `skips_padding`, a reduction also leaves out the terms that are its identity."""
    return rewrite_loops(body, lambda x: _tighten(_with_guard(x) if skips_padding else x))


def _with_guard(loop: For) -> For:
    """`total += x if inside else 0` becomes `if inside: total += x`."""
    body, guards = loop.body, list[PrimExpr]()
    while isinstance(body, IfThenElse) and body.else_case is None:
        guards.append(body.condition)
        body = body.then_case
    if not isinstance(body, tir.BufferStore) or (found := as_accumulation(body)) is None:
        return loop
    match found.term:
        case tir.Call(intrinsic="if_then_else", args=(inside, term, padding)):
            if is_identity(padding, found.combine) and not loads([inside, guards]):
                store = body.replace(value=found.combine(body.buffer[body.indices], term))
                return loop.replace(body=IfThenElse(tir.all(*guards, inside), store))
    return loop


def _tighten(loop: For) -> Stmt:
    if loop.kind == ForKind.THREAD_BINDING:  # Its extent is the size of a launch.
        return loop
    if not isinstance(loop.body, IfThenElse) or loop.body.else_case is not None:
        return loop
    start, extent = loop.min, loop.extent
    inside: list[PrimExpr] = []
    outside: list[PrimExpr] = []
    for guard in conjuncts(loop.body.condition):
        divisors = [division.b for division in find_all(guard, Division)]
        # A division by a variable may fail, so it moves only if it was certain to run.
        is_reached = isinstance(extent, IntImm) and extent.value > 0 and not inside
        if loads(guard) or not (is_reached or all(isinstance(d, IntImm) for d in divisors)):
            inside.append(guard)
        elif not uses(guard, {loop.loop_var}):
            outside.append(guard)
        elif loop.kind != ForKind.UNROLLED and (end := _end(guard, loop.loop_var)) is not None:
            extent = tir.min(extent, end - start)
        elif loop.kind != ForKind.UNROLLED and (first := _first(guard, loop.loop_var)) is not None:
            skipped = tir.max(first - start, 0)
            start, extent = start + skipped, extent - skipped
        else:
            inside.append(guard)
    body = loop.body.then_case
    body = IfThenElse(tir.all(*inside), body) if inside else body
    loop = loop.replace(min=start, extent=extent, body=body)
    return IfThenElse(tir.all(*outside), loop) if outside else loop


def _first(guard: PrimExpr, var: tir.Var) -> PrimExpr | None:
    """`first` such that the guard means `var >= first`."""
    return _end(LT(guard.a, guard.b), var) if isinstance(guard, tir.GE) else None


def _end(guard: PrimExpr, var: tir.Var) -> PrimExpr | None:
    """`end` such that the guard means `var < end`."""
    if not isinstance(guard, LT) or guard.a.dtype != "int64":
        return None
    match Analyzer().split_linear(guard.a - guard.b, var):
        case IntImm(value=slope), rest if slope > 0:
            return tir.ceildiv(-rest, slope)
    return None
