"""`split`, `fuse`, `reorder`, and the steps that parallelise, vectorise or unroll a loop."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import pairwise

from tensel import tir
from tensel.error import ScheduleError
from tensel.ir.dtype import is_integer
from tensel.ir.traversal import find_all, substitute
from tensel.schedule.dependence import Dependence, dependences
from tensel.schedule.tree import Site, find_loop, nest_in
from tensel.tir.analysis import loads, reducing_variables, uses, variables
from tensel.tir.expr import ExprLike, IntImm, Mul, PrimExpr, Var, as_expr, is_constant
from tensel.tir.function import PrimFunc
from tensel.tir.gpu import AXES, THREAD_AXES
from tensel.tir.op import unravel
from tensel.tir.stmt import Allocate, BlockRealize, For, ForKind, IfThenElse, SeqStmt, Stmt


def serial(site: Site[For]) -> For:
    """The loop at `site`. Raises unless it is serial and its bounds load nothing from memory."""
    loop = site.stmt
    if loop.kind != ForKind.SERIAL:
        raise ScheduleError(f"{loop.loop_var.name!r} is already {loop.kind.name.lower()}")
    if loads([loop.min, loop.extent]):
        raise ScheduleError(f"the bounds of {loop.loop_var.name!r} are data")
    return loop


def positive(site: Site[For], count: ExprLike) -> PrimExpr:
    """`count` in the loop's dtype. Raises unless it is in scope there and provably at least 1."""
    if not isinstance(count, PrimExpr | numbers.Integral) or not is_integer(as_expr(count).dtype):
        raise ScheduleError(f"{count!r} is not an integer")
    number, function = as_expr(count).astype(site.stmt.loop_var.dtype), site.function
    visible = {*function.arguments, *function.shape_vars, *(each.loop_var for each in site.loops)}
    if loads(number) or not visible.issuperset(variables(number)):
        raise ScheduleError(f"{number} is not a size there")
    if not site.analyzer().can_prove(number >= 1):
        raise ScheduleError(f"{number} may be below 1")
    return number


def _guarded(stmt: Stmt, condition: PrimExpr) -> Stmt:
    """`stmt` under `condition`. Blocks take it as a predicate, so loop nests stay perfect."""
    match stmt:
        case BlockRealize():
            return stmt.replace(predicate=condition & stmt.predicate)
        case SeqStmt():
            return SeqStmt(_guarded(part, condition) for part in stmt)
        case For() if not loads([stmt.min, stmt.extent]):
            return stmt.replace(body=_guarded(stmt.body, condition))
        case Allocate():
            return stmt.replace(body=_guarded(stmt.body, condition))
    return IfThenElse(condition, stmt)


def _constant_product(sizes: Iterable[PrimExpr]) -> int:
    return math.prod(max(size.value, 1) for size in sizes if isinstance(size, IntImm))


def _counter_dtype(old: Sequence[Var], largest: int) -> str:
    """The dtype of loops that replace those over `old`, and whose constants reach `largest`.

    Symbolic sizes cannot overflow, because compiling widens all int32 loops to int64.
    """
    return "int32" if largest < 2**31 and all(var.dtype == "int32" for var in old) else "int64"


def split(site: Site[For], factors: Sequence[ExprLike | None]) -> tuple[PrimFunc, list[Var]]:
    """Replaces a loop by one nested loop per factor. Also returns their variables."""
    loop, analyzer = serial(site), site.analyzer()
    given = [positive(site, factor) for factor in factors if factor is not None]
    if len(factors) - len(given) > 1 or not factors:
        raise ScheduleError("give factors, at most one of them None")
    old = loop.loop_var
    dtype = _counter_dtype([old], _constant_product([loop.extent]) + _constant_product(given))
    whole, given = loop.extent.astype(dtype), [factor.astype(dtype) for factor in given]
    covered = reduce(Mul.of, given, tir.const(1, dtype))
    rest = analyzer.simplify(tir.ceildiv(whole, covered))
    if len(given) < len(factors):
        covered *= rest
    elif not analyzer.can_prove(covered >= whole):
        raise ScheduleError(f"{covered} may not cover {whole}")
    in_order = iter(given)
    extents = [rest if factor is None else next(in_order) for factor in factors]
    parts = [Var(f"{old.name}_{index}", dtype) for index in range(len(factors))]
    position = tir.const(0, dtype)
    for var, extent in zip(parts, extents, strict=True):
        position = position * extent + var
    body = substitute(loop.body, {old: loop.min + position.astype(old.dtype)})
    if not analyzer.can_prove_equal(covered, whole):
        body = _guarded(body, position < whole)
    loops = [For(v, 0, n, ForKind.SERIAL, body) for v, n in zip(parts, extents, strict=True)]
    return site.replaced(nest_in(loops, body)), parts


def _feeds_reduction(loop: For) -> list[bool]:
    """For each block inside `loop`, whether the loop is one of its reduction loops."""
    return [loop.loop_var in reducing_variables(each) for each in find_all(loop, BlockRealize)]


def fuse(sites: Sequence[Site[For]]) -> tuple[PrimFunc, Var]:
    """Collapses perfectly nested loops into one. Also returns the new loop's variable."""
    loops, analyzer = [serial(site) for site in sites], sites[0].analyzer()
    nest = [loop.loop_var for loop in loops]
    for outer, inner in pairwise(loops):
        first, second = outer.loop_var.name, inner.loop_var.name
        if outer.body is not inner:
            raise ScheduleError(f"{second!r} is not the whole body of {first!r}")
        if uses([inner.min, inner.extent], set(nest)):
            raise ScheduleError(f"the bounds of {second!r} depend on an outer one")
        if _feeds_reduction(outer) != _feeds_reduction(inner):
            raise ScheduleError(f"only one of {first!r} and {second!r} is a reduction")
    if len(loops) == 1:
        return sites[0].function, nest[0]
    dtype = _counter_dtype(nest, _constant_product(loop.extent for loop in loops))
    fused = Var("_".join(var.name for var in nest) + "_fused", dtype)
    extents = [analyzer.simplify(tir.max(loop.extent.astype(dtype), 0)) for loop in loops]
    offsets = zip(loops, unravel(fused, extents), strict=True)
    values = {loop.loop_var: loop.min + at.astype(loop.loop_var.dtype) for loop, at in offsets}
    total = analyzer.simplify(reduce(Mul.of, extents))
    body = substitute(loops[-1].body, values)
    return sites[0].replaced(For(fused, 0, total, ForKind.SERIAL, body)), fused


def reorder(function: PrimFunc, nest: Sequence[Var]) -> PrimFunc:
    """Permutes loops of one perfect nest, unless that may reverse a dependence."""
    if len(set(nest)) < len(nest):
        raise ScheduleError("a loop is named twice")
    sites = sorted((find_loop(function, var) for var in nest), key=lambda s: len(s.around))
    if len(sites) < 2:
        return function
    band = [sites[0].stmt]
    while band[-1] is not sites[-1].stmt and isinstance(band[-1].body, For):
        band.append(band[-1].body)
    by_var, wanted = {loop.loop_var: loop for loop in band}, iter(nest)
    if not by_var.keys() >= set(nest):
        raise ScheduleError("they are not nested with nothing between them")
    order = [by_var[next(wanted)] if var in set(nest) else by_var[var] for var in by_var]
    for depth, loop in enumerate(order):
        if uses([loop.min, loop.extent], {inner.loop_var for inner in order[depth:]}):
            raise ScheduleError(f"the bounds of {loop.loop_var.name!r} use an inner loop")
    for dependence in dependences(sites[0]):
        carriers = set(dependence.carriers)
        before = [loop for loop in band if loop.loop_var in carriers]
        after = [loop for loop in order if loop.loop_var in carriers]
        is_free = before == after or dependence.is_accumulation
        if not is_free and not _keeps_direction(dependence, before, after):
            raise ScheduleError(dependence.describe())
    function = sites[0].replaced(nest_in(order, band[-1].body))
    check_kinds(function, order)
    return function


def _keeps_direction(dependence: Dependence, before: list[For], after: list[For]) -> bool:
    """Whether the dependence's distance vector has the same sign in both loop orders."""
    directions = set()
    for loops in before, after:
        distances = [dependence.distances.get(loop.loop_var) for loop in loops]
        if None in distances:
            return False
        directions.add(next((distance > 0 for distance in distances if distance), None))
    return len(directions) == 1


def _obstacle(site: Site[For], kind: ForKind, axis: str | None) -> str | None:
    """The reason why the loop cannot run as `kind`, if there is one."""
    loop = site.stmt
    if kind == ForKind.UNROLLED and not isinstance(loop.extent, IntImm):
        return f"its extent, {loop.extent}, is not a constant"
    if kind in (ForKind.SERIAL, ForKind.UNROLLED) or is_constant(loop.extent, 1):
        return None
    for dependence in dependences(site):
        # A reduction into one element can keep a partial result in each lane, or in each thread.
        reduces = dependence.is_accumulation and not uses(dependence.write.indices, {loop.loop_var})
        is_allowed = reduces and (kind == ForKind.VECTORIZED or axis in THREAD_AXES)
        if loop.loop_var in set(dependence.carriers) and not is_allowed:
            return dependence.describe()
    return None


def check_kinds(function: PrimFunc, loops: Sequence[For]) -> None:
    """Raises unless the loops, which a step has changed, may still run as their kinds say."""
    for loop in loops:
        if reason := _obstacle(find_loop(function, loop.loop_var), loop.kind, loop.thread_binding):
            kind = loop.kind.name.lower()
            raise ScheduleError(f"the loop {loop.loop_var.name!r} could not stay {kind}: {reason}")


def set_kind(site: Site[For], kind: ForKind, axis: str | None = None) -> PrimFunc:
    """`axis` is that of a GPU, for a loop that is to be bound."""
    loop = serial(site)
    if kind == ForKind.THREAD_BINDING and axis not in AXES:
        raise ScheduleError(f"there is no such axis, only {', '.join(AXES)}")
    if reason := _obstacle(site, kind, axis):
        raise ScheduleError(reason)
    return site.replaced(loop.replace(kind=kind, thread_binding=axis))
