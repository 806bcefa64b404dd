"""Rewrites long sums of floats so that their rounding error does not grow with their length.

    for k in range(n):              for block in range(ceildiv(n, 16)):
        total += x[k]        ->         for k in block:
                                            part += x[k]
                                        total, part = total + part, the error of that addition
                                    total += part

This is Kahan's compensated summation, applied to blocks so that it costs little. The blocks follow
from the extents of the loops and lie within one thread, so the result does not depend on the number
of threads.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from tensel import tir
from tensel.arith import Analyzer
from tensel.ir import dtype as dtypes
from tensel.ir.traversal import find_all, rewrite, substitute
from tensel.target import Target
from tensel.tir.analysis import as_accumulation, conjuncts, reducing_variables, uses
from tensel.tir.builder import NestBuilder
from tensel.tir.compensation import add_compensated
from tensel.tir.expr import PrimExpr, is_constant
from tensel.tir.stmt import For, ForKind

# NumPy and PyTorch also add this many terms in sequence before they switch to pairwise sums.
_TERMS_PER_BLOCK = 16
# A sum that is known to add no more terms than this in sequence is left as it is.
MAX_PLAIN_TERMS = 32
# If its extent allows, a vectorised reduction keeps partial sums in this many vectors (see
# `lowering.vectorize`).
_PARTIAL_VECTORS = 4

# Gives the element to add into, from the indices of the loops over the results.
_Accumulator = Callable[[Sequence[PrimExpr]], PrimExpr]


class _Sum(NamedTuple):
    """A perfect loop nest around `total += term`.

    `terms` are the reduction loops, which are outermost. `results` are the loops inside them, which
    run over different totals. `init` stores a total's first value, and a term is added only where
    all `guards` hold.
    """

    terms: list[For]
    results: list[For]
    init: tir.BufferStore
    total: PrimExpr
    term: PrimExpr
    guards: list[PrimExpr]


def compensate_sums(function: tir.PrimFunc, target: Target, is_user_schedule: bool) -> tir.PrimFunc:
    """Rewrites each reduction block that is a long sum of floats.

    In a schedule that the user wrote, a sum with other loops inside its reduction loops is left
    alone: it is a register tile, which a second buffer would spill.
    """

    def visit(node: Any) -> Any:
        if not isinstance(node, tir.Stmt):
            return node
        if not isinstance(node, For) or (found := _as_sum(node)) is None:
            return None
        blocks = _block_sizes(found.terms, lanes := target.lanes(found.total.dtype))
        if blocks and blocks[-1] and (wider := _with_more_vectors(found)):
            return _SumWriter(
                wider, [*blocks[:-1], _TERMS_PER_BLOCK * _PARTIAL_VECTORS * lanes]
            ).write()
        if not any(blocks) or (is_user_schedule and found.results):
            return node
        return _SumWriter(found, blocks).write()

    body = rewrite(function.body, before=visit)
    return function if body is function.body else function.with_body(body)


def _with_more_vectors(found: _Sum) -> _Sum | None:
    """The sum in several vectors of partial sums, if it would mostly wait for its additions."""
    *outer, last = found.terms
    if last.kind != ForKind.VECTORIZED or last.annotations or find_all(found.term, tir.Call):
        return None
    return found._replace(terms=[*outer, last.replace(annotations={"vectors": _PARTIAL_VECTORS})])


def _as_sum(outermost: For) -> _Sum | None:
    """The sum whose first reduction loop is `outermost`, if the nest holds all such loops."""
    loops: list[For] = []
    inner: tir.Stmt = outermost
    while isinstance(inner, For):
        loops.append(inner)
        inner = inner.body
    if not isinstance(inner, tir.BlockRealize) or inner.block.alloc_buffers:
        return None
    store, init, reducing = inner.block.body, inner.block.init, reducing_variables(inner)
    if not isinstance(store, tir.BufferStore) or not isinstance(init, tir.BufferStore):
        return None
    accumulation = as_accumulation(store)
    if outermost.loop_var not in reducing or accumulation is None:
        return None
    if accumulation.combine is not tir.Add or not dtypes.is_float(store.buffer.dtype):
        return None
    if store.predicate is not None or store.value.dtype != store.buffer.dtype:
        return None

    units = {loop.loop_var: loop.min for loop in loops if is_constant(loop.extent, 1)}
    kept = [loop for loop in loops if loop.loop_var not in units]
    terms = [loop for loop in kept if loop.loop_var in reducing]
    results = [loop for loop in kept if loop.loop_var not in reducing]
    own = {loop.loop_var for loop in loops}
    if kept != terms + results or uses([(loop.min, loop.extent) for loop in loops], own):
        return None
    if any(loop.kind not in (ForKind.SERIAL, ForKind.UNROLLED) for loop in kept[:-1]):
        return None
    if kept and kept[-1].kind not in (ForKind.SERIAL, ForKind.UNROLLED, ForKind.VECTORIZED):
        return None
    parts = init, store.buffer[store.indices], accumulation.term, inner.predicate
    init, total, term, predicate = substitute(substitute(parts, inner.bindings), units)
    if not _starts_here(inner, loops) or uses([init, total], reducing & own):
        return None
    return _Sum(terms, results, init, total, term, conjuncts(predicate))


def _starts_here(realize: tir.BlockRealize, loops: list[For]) -> bool:
    """Whether the first iteration of `loops` adds the first term, so no outer loop reduces."""
    starts, analyzer = {loop.loop_var: loop.min for loop in loops}, Analyzer()
    axes = [(axis.var, axis.dom.min) for axis in realize.block.iter_vars if axis.is_reduction]
    at_first_iteration = substitute(substitute(axes, realize.bindings), starts)
    return all(analyzer.can_prove_equal(index, start) for index, start in at_first_iteration)


def _block_sizes(loops: list[For], lanes: int) -> list[int | None]:
    """For each reduction loop, the iterations in one block, or None if it needs no blocks."""
    sizes: list[int | None] = []
    serial_terms = 1  # The additions that one iteration of the loop makes to one accumulator.
    for loop in reversed(loops):
        most = loop.extent.b if isinstance(loop.extent, tir.Min) else loop.extent
        extent = most.value if isinstance(most, tir.IntImm) else None
        if loop.kind == ForKind.VECTORIZED:
            # Each lane has its own sum, and the lanes are added pairwise after the loop.
            has_partials = (
                most is loop.extent and extent and extent % (lanes * _PARTIAL_VECTORS) == 0
            )
            width = lanes * _PARTIAL_VECTORS if has_partials else lanes
            is_short = extent is not None and extent <= MAX_PLAIN_TERMS * width
            sizes.append(None if is_short else _TERMS_PER_BLOCK * lanes)
        elif extent is not None and extent * serial_terms <= MAX_PLAIN_TERMS:
            sizes.append(None)
            serial_terms *= max(extent, 1)
        else:
            sizes.append(-(-_TERMS_PER_BLOCK // serial_terms))
            serial_terms = 1
    return sizes[::-1]


class _SumWriter:
    """Writes the loops of a sum again, in blocks of the sizes that `_block_sizes` gave."""

    def __init__(self, found: _Sum, blocks: list[int | None]) -> None:
        self._sum, self._blocks, self._nest = found, blocks, NestBuilder()
        moving = {loop.loop_var for loop in found.terms}
        self._result_guards = [guard for guard in found.guards if not uses(guard, moving)]

    def write(self) -> tir.Stmt:
        self._for_each_result(lambda at: self._nest.emit(self._at_result(self._sum.init, at)))
        self._add_terms(0, {}, lambda at: self._at_result(self._sum.total, at))
        return self._nest.finish()

    def _at_result(self, node: Any, at: Sequence[PrimExpr]) -> Any:
        pairs = zip(self._sum.results, at, strict=True)
        return substitute(node, {loop.loop_var: loop.min + index for loop, index in pairs})

    def _for_each_result(
        self, write: Callable[[Sequence[PrimExpr]], None], guards: list[PrimExpr] | None = None
    ) -> None:
        nest, condition = self._nest, tir.all(*(self._result_guards if guards is None else guards))
        with ExitStack() as scopes:
            at = [
                scopes.enter_context(nest.loop(loop.extent, loop.loop_var.name, loop.kind))
                for loop in self._sum.results
            ]
            if not is_constant(condition, 1):
                scopes.enter_context(nest.when(self._at_result(condition, at)))
            write(at)

    def _add_terms(self, depth: int, place: dict[tir.Var, PrimExpr], total: _Accumulator) -> None:
        """Writes the reduction loops from `depth` inwards. `place` sets the outer loops."""
        nest, found = self._nest, self._sum
        if depth == len(found.terms):
            term, guards = substitute((found.term, found.guards), place)
            self._for_each_result(
                lambda at: self._add(total(at), self._at_result(term, at)), guards
            )
            return
        loop, size = found.terms[depth], self._blocks[depth]

        def add_range(start: PrimExpr, count: PrimExpr, into: _Accumulator) -> None:
            with nest.loop(count, loop.loop_var.name, loop.kind, loop.annotations) as step:
                self._add_terms(depth + 1, place | {loop.loop_var: start + step}, into)

        if size is None:
            add_range(loop.min, loop.extent, total)
            return
        part = nest.allocate([each.extent for each in found.results], found.total.dtype, "part")
        self._for_each_result(lambda at: nest.store(part, at, 0))
        with nest.loop(tir.ceildiv(loop.extent, size), "block") as block:
            count = tir.min(loop.extent - block * size, size)
            add_range(loop.min + block * size, count, lambda at: part[tuple(at)])
            self._for_each_result(lambda at: add_compensated(nest, total(at), part[tuple(at)]))
        self._for_each_result(lambda at: self._add(total(at), part[tuple(at)]))

    def _add(self, total: PrimExpr, term: PrimExpr) -> None:
        self._nest.assign(total, total + term)
