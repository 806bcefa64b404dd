"""Loop fission and its inverse: steps that turn a loop into consecutive loops, or merge such loops.

`peel` and `whole_multiples` divide the iterations; `distribute` divides the body.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensel import tir
from tensel.error import ScheduleError
from tensel.ir.traversal import rewrite, substitute
from tensel.schedule.dependence import dependences
from tensel.schedule.loops import positive, serial
from tensel.schedule.renewal import names_in, renewed
from tensel.schedule.tree import Site, find_loop
from tensel.tir.analysis import loads, reducing_variables, stores, walk_statements
from tensel.tir.expr import ExprLike, PrimExpr, Var
from tensel.tir.function import PrimFunc
from tensel.tir.stmt import BlockRealize, For, SeqStmt, Stmt, sequence, statements


def _cut_after(site: Site[For], count: PrimExpr, suffix: str) -> tuple[PrimFunc, Var, Var]:
    """Cuts a loop in two after `count` iterations, which must not be more than it has.

    Returns the new function and both loop variables. Names in the second loop end in `suffix`.
    """
    loop, analyzer = site.stmt, site.analyzer()

    def without_init(node: Any) -> Any:
        """Drops a reduction's `init` from the second loop, since the first loop has run it."""
        if isinstance(node, BlockRealize) and loop.loop_var in reducing_variables(node):
            return node.replace(block=node.block.replace(init=None))
        return node

    count = analyzer.simplify(count)
    remaining = analyzer.simplify(loop.extent - count)
    rest = loop.replace(extent=remaining, body=rewrite(loop.body, without_init))
    rest = renewed(rest, names_in(site.function), suffix)
    var = Var(loop.loop_var.name + suffix, loop.loop_var.dtype)
    rest = rest.replace(loop_var=var, body=substitute(rest.body, {rest.loop_var: var + count}))
    return site.replaced(sequence(loop.replace(extent=count), rest)), loop.loop_var, var


def peel(site: Site[For], count: ExprLike, last: bool) -> tuple[PrimFunc, Var, Var]:
    """Cuts off the first `count` iterations of a loop, or with `last` the final ones."""
    loop = serial(site)
    whole = tir.max(loop.extent, 0)
    peeled = tir.min(positive(site, count), whole)
    return _cut_after(site, whole - peeled, "_tail") if last else _cut_after(site, peeled, "_rest")


def whole_multiples(site: Site[For], factor: ExprLike) -> tuple[PrimFunc, Var, Var]:
    """Cuts a loop into a main loop, whose extent is a multiple of `factor`, and a tail."""
    loop, step = serial(site), positive(site, factor)
    return _cut_after(site, tir.max(loop.extent, 0) // step * step, "_tail")


def _check_distributable(site: Site[For]) -> None:
    """Raises unless giving each statement of the body its own loop keeps every dependence."""
    loop = site.stmt
    parts = enumerate(statements(loop.body))
    part_of = {stmt: index for index, part in parts for stmt in walk_statements(part)}
    for dependence in dependences(site):
        gap = part_of[dependence.other.stmt] - part_of[dependence.write.stmt]
        if gap and loop.loop_var in set(dependence.carriers):
            distance = dependence.distances.get(loop.loop_var)
            if distance is None or distance * gap < 0:
                raise ScheduleError(dependence.describe())


def distribute(site: Site[For]) -> tuple[PrimFunc, list[Var]]:
    loop = serial(site)
    if not isinstance(loop.body, SeqStmt):
        raise ScheduleError("its body is not a sequence of statements")
    _check_distributable(site)
    copies = [
        substitute(loop.replace(body=part), {loop.loop_var: loop.loop_var.replace()})
        for part in loop.body
    ]
    return site.replaced(sequence(*copies)), [copy.loop_var for copy in copies]


def _conflicting_buffer(first: Sequence[Stmt], second: Sequence[Stmt]) -> str | None:
    """The name of a buffer that one sequence writes and the other accesses, if there is one."""
    for writers, users in (first, second), (second, first):
        used = {access.buffer for access in loads(users)} | {s.buffer for s in stores(users)}
        for store in stores(writers):
            if store.buffer in used:
                return store.buffer.name
    return None


def merge(function: PrimFunc, first: Var, second: Var) -> tuple[PrimFunc, Var]:
    """Appends the later loop's body to the earlier one's, after merging the loops around them."""
    a, b = find_loop(function, first), find_loop(function, second)
    if first is second or len(a.loops) != len(b.loops):
        raise ScheduleError("they are not two loops at one depth")
    if a.loops and a.loops[-1] is not b.loops[-1]:
        return merge(merge(function, a.loops[-1].loop_var, b.loops[-1].loop_var)[0], first, second)
    parent = a.around[-1]
    if parent is not b.around[-1] or not isinstance(parent, SeqStmt):
        raise ScheduleError(f"{first.name!r} and {second.name!r} are not in one sequence")
    (i, early), (j, late) = sorted((parent.seq.index(s.stmt), serial(s)) for s in (a, b))
    analyzer = a.analyzer()
    if not analyzer.can_prove((early.min == late.min) & (early.extent == late.extent)):
        raise ScheduleError(f"the bounds of {first.name!r} and {second.name!r} may differ")
    if (shared := _conflicting_buffer(parent.seq[i + 1 : j], [late])) is not None:
        raise ScheduleError(f"a statement between them uses {shared}")
    moved = substitute(late.body, {late.loop_var: early.loop_var.astype(late.loop_var.dtype)})

    def with_body(body: Stmt) -> PrimFunc:
        rest = [*parent.seq[i + 1 : j], *parent.seq[j + 1 :]]
        joined = sequence(*parent.seq[:i], early.replace(body=body), *rest)
        return Site(function, a.around[:-1], parent).replaced(joined)

    # Wrap each body as one statement, so that only dependences between the two are checked.
    apart = SeqStmt([tir.IfThenElse(True, early.body), tir.IfThenElse(True, moved)])
    _check_distributable(find_loop(with_body(apart), early.loop_var))
    return with_body(sequence(early.body, moved)), early.loop_var
