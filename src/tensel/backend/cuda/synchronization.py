"""Makes a user's lowered kernel mean on a GPU what it means when its loops run in order.

    for i in threadIdx.x: s[i] = x[i]               for i in threadIdx.x: s[i] = x[i]
    for i in threadIdx.x: y[i] = s[31 - i]    ->    barrier
                                                    for i in threadIdx.x: y[i] = s[31 - i]

Besides barriers, it gives a sum across threads a partial result for each, and moves a buffer that
several threads fill into shared memory. What it cannot make right, it refuses.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import permutations
from typing import Any, NamedTuple

from tensel import tir
from tensel.error import UnsupportedError
from tensel.ir.structural import exact_key
from tensel.ir.traversal import children, find_all, map_children, substitute, walk
from tensel.tir.analysis import (
    as_accumulation,
    conjuncts,
    definitions,
    identity_of,
    loads,
    reductions_in,
    stores,
    uses,
    variables,
)
from tensel.tir.expr import PrimExpr, is_constant
from tensel.tir.gpu import BLOCK_AXES, GpuNest, barrier, is_bound, is_over_threads, is_shared
from tensel.tir.op import product, ravel
from tensel.tir.rewriting import redirect_accesses, rewrite_loops
from tensel.tir.stmt import For, Stmt, sequence


def synchronized(body: Stmt, threads: Mapping[str, int]) -> Stmt:
    """`threads` has the size of a block along each thread axis."""
    body = _share_buffers(rewrite_loops(body, _split_sums), [])
    private = {each.buffer for each in find_all(body, tir.Allocate) if not is_shared(each.buffer)}
    for loop in find_all(body, For):
        if loop.thread_binding in BLOCK_AXES:
            outside = set(stores(body)) - set(stores(loop))
            for store in outside:
                if store.buffer not in private and not is_shared(store.buffer):
                    raise UnsupportedError(
                        f"{store.buffer.name!r} is written outside the loop that is bound to "
                        f"{loop.thread_binding}, and blocks cannot wait for each other"
                    )
    return _Barriers(threads, private).place(body, _Context((), frozenset(), None), [])[0]


def _split_sums(loop: For) -> Stmt:
    """Each thread sums into an element of its own. Afterwards one thread adds these."""
    if not is_bound(loop):
        return loop
    inner = definitions(loop)
    racing = [
        store
        for store in stores(loop)
        if store.buffer not in inner
        and as_accumulation(store)
        and not _depends_on(store.indices, loop)
        and not _is_for_one_iteration(store, loop)
    ]
    if not racing or is_constant(loop.extent, 1):
        return loop
    combiners = dict(reductions_in(loop))
    is_simple = is_over_threads(loop) and isinstance(loop.extent, tir.IntImm)
    if not is_simple or any(store not in combiners for store in racing):
        raise UnsupportedError(
            f"the sum into {racing[0].buffer.name!r} runs across {loop.thread_binding}. That needs "
            "a constant number of threads, and one element for the whole loop"
        )
    nest, own = GpuNest(), [loop.loop_var - loop.min]
    partials = {each: nest.allocate([loop.extent], each.buffer.dtype, "partial") for each in racing}
    starts, sums = [], {}
    for store, partial in partials.items():
        accumulation = as_accumulation(store)
        assert accumulation is not None
        starts.append(tir.BufferStore(partial, identity_of(combiners[store], partial.dtype), own))
        sums[store] = tir.BufferStore(
            partial, combiners[store](partial[own], accumulation.term), own
        )
    nest.emit(loop.replace(body=sequence(*starts, substitute(loop.body, sums))))
    with nest.loop(loop.extent, "thread") as thread:
        for store, partial in partials.items():
            total = combiners[store](store.buffer[store.indices], partial[thread])
            nest.emit(store.replace(value=total))
    return nest.finish()


def _is_for_one_iteration(store: tir.BufferStore, loop: For) -> bool:
    """Whether the store stands under a condition such as `thread == 0`."""
    branches = (x for x in find_all(loop, tir.IfThenElse) if store in stores(x.then_case))
    tests = (test for branch in branches for test in conjuncts(branch.condition))
    return any(
        a is loop.loop_var and not _depends_on(b, loop)
        for test in tests
        if isinstance(test, tir.EQ)
        for a, b in permutations((test.a, test.b))
    )


def _depends_on(expr: object, loop: For) -> bool:
    """Whether something inside a loop may differ between its iterations."""
    varying: set[Any] = {loop.loop_var}
    for node in walk(loop.body):
        if isinstance(node, tir.LetStmt) and (loads(node.value) or uses(node.value, varying)):
            varying.add(node.var)
        if isinstance(node, For) and (loads(node.min) or uses(node.min, varying)):
            varying.add(node.loop_var)
    return bool(loads(expr)) or uses(expr, varying)


def _share_buffers(stmt: Stmt, around: list[For]) -> Stmt:
    """A private buffer that loops over threads write becomes shared, with a part for each owner."""
    inner = [*around, stmt] if isinstance(stmt, For) and is_over_threads(stmt) else around
    stmt = map_children(stmt, lambda c: _share_buffers(c, inner) if isinstance(c, Stmt) else c)
    if not isinstance(stmt, tir.Allocate) or is_shared(buffer := stmt.buffer):
        return stmt
    writers = [loop for loop in find_all(stmt, For) if is_bound(loop) and stores(loop, buffer)]
    if not writers:
        return stmt
    if not all(map(is_over_threads, writers)):
        raise UnsupportedError(f"{buffer.name!r} exists once for each thread, but blocks write it")
    extents, size = [loop.extent for loop in around], buffer.shape[0]
    start = ravel([loop.loop_var - loop.min for loop in around], extents) * size
    shared = buffer.replace(shape=[product(extents) * size], storage_scope="shared")

    def shifted(indices: Sequence[PrimExpr]) -> list[PrimExpr]:
        (index,) = indices
        return [
            index.replace(base=index.base + start) if isinstance(index, tir.Ramp) else index + start
        ]

    return tir.Allocate(shared, redirect_accesses(stmt.body, {buffer: shared}, shifted))


class _Access(NamedTuple):
    buffer: tir.Buffer
    offset: PrimExpr
    is_write: bool
    # The loops over threads around it.
    loops: tuple[For, ...]


class _Context(NamedTuple):
    """What surrounds a statement."""

    loops: tuple[For, ...]
    # The variables whose values differ between the threads of a block.
    varying: frozenset[Any]
    # Why not all threads of a block come here together, if that is so.
    divergence: str | None


class _Barriers:
    def __init__(self, threads: Mapping[str, int], private: set[tir.Buffer]) -> None:
        self._threads, self._private = threads, private

    def _accesses(self, node: Any, loops: tuple[For, ...]) -> list[_Access]:
        inner = (*loops, node) if is_over_threads(node) else loops
        found = [each for child in children(node) for each in self._accesses(child, inner)]
        if isinstance(node, tir.BufferLoad | tir.BufferStore) and node.buffer not in self._private:
            found.append(_Access(node.buffer, node.indices[0], isinstance(node, Stmt), loops))
        return found

    @staticmethod
    def _may_race(a: _Access, b: _Access, context: _Context, repeating: For | None) -> bool:
        if a.buffer is not b.buffer or not (a.is_write or b.is_write):
            return False
        if a.loops != b.loops or not a.loops:
            return True
        # A bound loop promises that its iterations are independent, except for shared memory.
        if a.loops == context.loops and not is_shared(a.buffer):
            return False
        is_moving = repeating is not None and _depends_on(a.offset, repeating)
        innermost = {loop.thread_binding: loop for loop in a.loops}
        is_own = all(_depends_on(a.offset, loop) for loop in innermost.values())
        return is_moving or not is_own or exact_key(a.offset) != exact_key(b.offset)

    def _wait_if_needed(
        self,
        pending: list[_Access],
        coming: list[_Access],
        context: _Context,
        repeating: For | None = None,
    ) -> list[Stmt]:
        """A barrier, if one of the `coming` accesses may race with a `pending` one."""
        for access in coming:
            if any(self._may_race(each, access, context, repeating) for each in pending):
                if context.divergence is not None:
                    raise UnsupportedError(
                        f"the threads of a block must wait for each other to use "
                        f"{access.buffer.name!r}, but {context.divergence}"
                    )
                pending.clear()
                return [barrier()]
        return []

    def _inside(self, stmt: Stmt, context: _Context) -> _Context:
        """The context of the statements in `stmt`."""
        loops, varying, divergence = context
        heads = [child for child in children(stmt) if not isinstance(child, Stmt | tir.Buffer)]
        differs = uses(heads, varying) or any(x.buffer in self._private for x in loads(heads))
        if isinstance(stmt, For) and is_over_threads(stmt):
            axis = str(stmt.thread_binding)
            if any(loop.thread_binding == axis for loop in loops):
                _check_cooperation(stmt, context)
            if not is_constant(stmt.extent, self._threads[axis]):
                divergence = f"the loop {stmt.loop_var.name!r} does not have one iteration for each"
            return _Context((*loops, stmt), varying | {stmt.loop_var}, divergence)
        if differs and isinstance(stmt, For | tir.IfThenElse | tir.While):
            divergence = "they differ in a condition or a loop around that place"
        if differs and isinstance(stmt, For | tir.LetStmt):
            varying |= {stmt.loop_var if isinstance(stmt, For) else stmt.var}
        return _Context(loops, varying, divergence)

    def place(
        self, stmt: Stmt, context: _Context, pending: list[_Access]
    ) -> tuple[Stmt, list[_Access]]:
        """The statement with its barriers, and the accesses after it that no barrier follows."""
        pending = list(pending)
        if isinstance(stmt, tir.SeqStmt):
            parts = []
            for part in stmt:
                part, pending = self.place(part, context, pending)
                parts.append(part)
            return sequence(*parts), pending
        if isinstance(stmt, tir.Evaluate) and getattr(stmt.value, "intrinsic", "") == "barrier":
            return stmt, []
        accesses, inner = self._accesses(stmt, context.loops), self._inside(stmt, context)
        before = self._wait_if_needed(pending, accesses, context)
        if isinstance(stmt, tir.BufferStore):
            return sequence(*before, self._once(stmt, context)), pending + accesses
        heads = [child for child in children(stmt) if not isinstance(child, Stmt)]
        in_heads = [each for head in heads for each in self._accesses(head, context.loops)]
        pending += in_heads

        def visit(child: Any) -> Any:
            if not isinstance(child, Stmt):
                return child
            body, left = self.place(child, inner, in_heads)
            if isinstance(stmt, For | tir.While) and not is_bound(stmt):
                repeating = stmt if isinstance(stmt, For) else None
                body = sequence(body, *self._wait_if_needed(left, accesses, inner, repeating))
            pending.extend(left)
            return body

        return sequence(*before, map_children(stmt, visit)), pending

    def _once(self, store: tir.BufferStore, context: _Context) -> Stmt:
        """Of the threads that would make the very same store to shared memory, one is enough."""
        if not is_shared(store.buffer) or any(x.buffer in self._private for x in loads(store)):
            return store
        innermost = {loop.thread_binding: loop for loop in context.loops}
        parts = [store.indices, variables(store.value)]
        idle = [loop for loop in innermost.values() if not _depends_on(parts, loop)]
        guards = [
            c.condition
            for loop in idle
            for c in find_all(loop, tir.IfThenElse)
            if store in stores(c)
        ]
        idle = [loop for loop in idle if not _depends_on(guards, loop)]
        is_first = tir.all(*(loop.loop_var == loop.min for loop in idle))
        return tir.IfThenElse(is_first, store) if idle else store


def _check_cooperation(loop: For, context: _Context) -> None:
    """The threads of an outer loop over the same axis share this loop's iterations among them."""
    outer = next(each for each in context.loops if each.thread_binding == loop.thread_binding)
    if uses(loop, {outer.loop_var}):
        cause = f"it uses {outer.loop_var.name!r}"
    elif any(not is_shared(x.buffer) and x.buffer not in definitions(loop) for x in stores(loop)):
        cause = "it writes memory that is not shared"
    elif (cause := context.divergence or "") == "":
        return
    raise UnsupportedError(
        f"the threads along {loop.thread_binding} cannot share the loop "
        f"{loop.loop_var.name!r}: {cause}"
    )
