"""`decompose_reduction` and `rfactor`: split a reduction block into two blocks."""

from __future__ import annotations

from typing import NamedTuple

from tensel import tir
from tensel.error import ScheduleError
from tensel.ir.names import NameSupply
from tensel.ir.scoping import own_variables
from tensel.ir.traversal import find_all, substitute
from tensel.schedule.renewal import names_in, renewed
from tensel.schedule.tree import Site, find_block, find_loop, nest_in, with_intermediates
from tensel.tir.analysis import (
    as_accumulation,
    conjuncts,
    identity_of,
    loads,
    reducing_variables,
    stores,
    uses,
)
from tensel.tir.buffer import Buffer
from tensel.tir.expr import PrimExpr, Var
from tensel.tir.function import PrimFunc
from tensel.tir.rewriting import redirect_accesses
from tensel.tir.stage import loops_over
from tensel.tir.stmt import (
    Allocate,
    Block,
    BlockRealize,
    BufferStore,
    For,
    IterVar,
    LetStmt,
    Range,
    SeqStmt,
    Stmt,
    sequence,
)


def decompose_reduction(site: Site[BlockRealize], target: Var) -> tuple[PrimFunc, str, str]:
    """Hoists the block's `init` into a block of its own, before the loop over `target`.

    Returns the new function, the name of the init block and the name of the update block.
    """
    realize, block = site.stmt, site.stmt.block
    position = next((i for i, loop in enumerate(site.loops) if loop.loop_var is target), None)
    if block.init is None or position is None:
        raise ScheduleError("it must be a reduction with an init, inside that loop")
    reducing = reducing_variables(realize) & {loop.loop_var for loop in site.loops}
    for loop in site.loops[:position]:
        if loop.loop_var in reducing:
            raise ScheduleError(f"the reduction's loop {loop.loop_var.name!r} is outside")
    place, results = find_loop(site.function, target), {s.buffer for s in stores(block)}
    axes = block.spatial_axes
    values = [realize.bindings[axis.var] for axis in axes]
    loops = [loop for loop in site.loops[position:] if loop.loop_var not in reducing]
    between = site.around[len(place.around) :]
    is_apart = not uses([values, [(each.min, each.extent) for each in loops]], reducing)
    is_plain = all(
        isinstance(s, For | SeqStmt | Allocate) and results.isdisjoint(own_variables(s))
        for s in between
    )
    if not is_apart or not is_plain:
        raise ScheduleError("its init cannot be taken out of the loops between")
    if any(stores(place.stmt, load.buffer) for load in loads(block.init)):
        raise ScheduleError("its init reads what the loop writes")
    names = names_in(site.function)
    guards = [guard for guard in conjuncts(realize.predicate) if not uses(guard, reducing)]
    first = Block(axes, name_hint=block.name_hint, body=block.init)
    start = renewed(nest_in(loops, BlockRealize(values, tir.all(*guards), first)), names, "_init")
    update = block.replace(init=None, name_hint=names.fresh(f"{block.name_hint}_update"))
    place = find_loop(site.replaced(realize.replace(block=update)), target)
    started = find_all(start, Block)[0].name_hint
    return place.replaced(sequence(start, place.stmt)), started, update.name_hint


class _Reducer(NamedTuple):
    """A reduction's body, separated into what it accumulates and how it combines.

    `update` combines the variables `terms` into the accumulators. `values` are the expressions that
    the block gives those variables, and `identities` are their neutral elements.
    """

    terms: list[Var]
    values: list[PrimExpr]
    update: Stmt
    identities: list[PrimExpr]


def _reducer_of(block: Block) -> _Reducer | None:
    """Takes apart `x[i] = combine(x[i], term)` or a `te.comm_reducer` block. Otherwise None."""
    body = block.body
    if isinstance(body, BufferStore) and (accumulation := as_accumulation(body)) is not None:
        term, total = Var("term", body.buffer.dtype), body.buffer[body.indices]
        update = body.replace(value=accumulation.combine(total, term))
        identity = identity_of(accumulation.combine, term.dtype)
        return _Reducer([term], [accumulation.term], update, [identity])
    identities = list(block.annotations.get("identities", ()))
    terms: list[Var] = []
    values = []
    while isinstance(body, LetStmt) and len(terms) < len(identities):
        terms.append(body.var)
        values.append(body.value)
        body = body.body
    if terms and len(terms) == len(stores(block.body)):
        return _Reducer(terms, values, body, identities)
    return None


def _accumulate(reducer: _Reducer, values: list[PrimExpr]) -> Stmt:
    """The statement that combines `values` into the accumulators."""
    if isinstance(reducer.update, BufferStore):
        return substitute(reducer.update, {reducer.terms[0]: values[0]})
    body = reducer.update
    for term, value in reversed(list(zip(reducer.terms, values, strict=True))):
        body = LetStmt(term, value, body)
    return body


def rfactor(site: Site[BlockRealize], target: Var, factor_axis: int) -> tuple[PrimFunc, str]:
    """Splits a reduction into partial results, one per iteration of `target`, and their total.

    The partial results get a new dimension at `factor_axis`. Also returns their block's name.
    """
    realize, block = site.stmt, site.stmt.block
    reducing = [loop for loop in site.loops if loop.loop_var in reducing_variables(realize)]
    factored = next((loop for loop in reducing if loop.loop_var is target), None)
    if (reducer := _reducer_of(block)) is None or block.init is None or factored is None:
        raise ScheduleError("it must be a loop of a commutative reduction with an init")
    totals, spatial = [store.buffer for store in stores(block.body)], block.spatial_axes
    index, loop_vars = stores(block.body)[0].indices, {loop.loop_var for loop in site.loops}
    if stores(site.nest.stmt) != stores(block):
        raise ScheduleError("it shares its loops with another block")
    if not -len(index) - 1 <= factor_axis <= len(index):
        raise ScheduleError(f"the axis {factor_axis} is out of range")
    position, names = factor_axis % (len(index) + 1), names_in(site.function)

    def inserted(items: tuple[PrimExpr, ...], item: PrimExpr) -> list[PrimExpr]:
        return [*items[:position], item, *items[position:]]

    def axis_of(loop: For, kind: int) -> IterVar:
        return IterVar(Range(loop.extent), f"v_{loop.loop_var.name}", kind)

    # The block of partial results has an axis for each of the reduction's loops.
    axes = {
        e: axis_of(e, IterVar.DataPar if e is factored else IterVar.CommReduce) for e in reducing
    }
    partial_index = inserted(index, axes[factored].var)
    parts = [
        Buffer(inserted(total.shape, factored.extent), total.dtype, names.fresh(f"{total.name}_rf"))
        for total in totals
    ]
    positions = {loop.loop_var: loop.min + axis.var for loop, axis in axes.items()}
    reduced = (axis.var for axis in block.iter_vars if axis.is_reduction)
    old = {var: substitute(realize.bindings[var], positions) for var in reduced}
    # A guard on the factored loop alone would also skip the init, so it guards the term.
    others = {loop.loop_var for loop in reducing if loop is not factored}
    guards = conjuncts(realize.predicate)
    lone = [guard for guard in guards if uses(guard, {target}) and not uses(guard, others)]
    is_active = substitute(tir.all(*lone), positions)
    domain = [[(loop.min, loop.extent) for loop in reducing], list(old.values()), is_active]
    if uses(domain, loop_vars) or set(index) != {axis.var for axis in spatial}:
        raise ScheduleError("its domain is not a box")
    terms = [
        tir.if_then_else(is_active, substitute(v, old), i)
        for v, i in zip(reducer.values, reducer.identities, strict=True)
    ]

    def store_parts(values: list[PrimExpr]) -> Stmt:
        pairs = zip(parts, values, strict=True)
        return sequence(*(BufferStore(part, value, partial_index) for part, value in pairs))

    if others:
        part_of = dict(zip(totals, parts, strict=True))
        init = store_parts(reducer.identities)
        body = redirect_accesses(_accumulate(reducer, terms), part_of, lambda _: partial_index)
    else:  # Each partial result has one term.
        init, body = None, store_parts(terms)
    name = parts[0].name if len(parts) == 1 else names.fresh(f"{block.name_hint}_rf")
    partial = block.replace(
        iter_vars=[*spatial, *axes.values()], name_hint=name, body=body, init=init
    )
    values = [realize.bindings[axis.var] for axis in spatial] + [e.loop_var - e.min for e in axes]
    predicate = tir.all(*(guard for guard in guards if all(guard is not each for each in lone)))
    nest = find_block(site.replaced(BlockRealize(values, predicate, partial)), name).nest

    # The final block reduces the partial results into the original accumulators.
    last = axis_of(factored, IterVar.CommReduce)
    body = _accumulate(reducer, [part[inserted(index, last.var)] for part in parts])
    total = block.replace(iter_vars=[*spatial, last], body=body)
    final = renewed(loops_over(total), NameSupply(), "")
    return with_intermediates(nest.replaced(sequence(nest.stmt, final)), parts), name
