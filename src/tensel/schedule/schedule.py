"""The `Schedule` class: the public steps, each shown with a program before and after.

This module resolves handles and records the trace. Sibling modules check and rewrite the IR.
"""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from tensel.error import ScheduleError
from tensel.ir.module import IRModule
from tensel.ir.traversal import find_all, walk
from tensel.schedule import caching, consumers, fission, loops, placement, reductions
from tensel.schedule.regions import leaves_gaps
from tensel.schedule.trace import BlockRV, LoopRV, Step, Trace
from tensel.schedule.tree import Site, find_block, find_blocks, find_loop
from tensel.tir.analysis import loads, stores
from tensel.tir.draws import bind_draws
from tensel.tir.expr import ExprLike, Var
from tensel.tir.function import PrimFunc
from tensel.tir.stmt import Block, BlockRealize, For, ForKind

Method = TypeVar("Method", bound=Callable[..., Any])
BlockLike = BlockRV | str


def _step(action: str) -> Callable[[Method], Method]:
    """Decorates a schedule step: records it in the trace, or rolls it back on `ScheduleError`.

    The code of a step raises only the reason for a refusal. `action` says what was refused, with
    parameters in braces: "split the loop {loop}" gives "cannot split the loop 'i': <reason>".

    A step that calls other steps is recorded once, under its own name.
    """

    def decorate(method: Method) -> Method:
        @functools.wraps(method)
        def traced(self: Schedule, /, *args: Any, **kwargs: Any) -> Any:
            before = self.copy()
            try:
                result = method(self, *args, **kwargs)
            except ScheduleError as reason:
                vars(self).update(vars(before))
                call = inspect.signature(method).bind(self, *args, **kwargs)
                call.apply_defaults()
                given = {name: _describe(value) for name, value in call.arguments.items()}
                raise ScheduleError(f"cannot {action.format_map(given)}: {reason}") from None
            keywords = {name: _snapshot(value) for name, value in kwargs.items()}
            step = Step(method.__name__, tuple(map(_snapshot, args)), keywords, _snapshot(result))
            self._steps = (*before._steps, step)
            return result

        return cast(Method, traced)

    return decorate


def _describe(argument: object) -> str:
    """An argument of a step as a refusal names it. A tuple is the loops of a variadic step."""
    if isinstance(argument, tuple):
        return " and ".join(map(_describe, argument)) or "(none)"
    if isinstance(argument, LoopRV):
        return repr(argument.var.name)
    return repr(argument.name if isinstance(argument, BlockRV) else argument)


def _snapshot(value: Any) -> Any:
    """Copies a list, so that the caller cannot change the trace through it later."""
    return list(value) if isinstance(value, list) else value


class Schedule:
    """Transforms a loop function step by step. A step that is refused changes nothing.

    Every step is always checked, so TVM's `debug_mask` makes no difference.
    """

    def __init__(self, mod: IRModule | PrimFunc, *, debug_mask: object = None) -> None:
        if not isinstance(mod, IRModule | PrimFunc):
            raise ScheduleError(
                f"only a loop function or a module has a schedule, not {type(mod).__name__}"
            )
        self._original = IRModule({"main": mod}) if isinstance(mod, PrimFunc) else mod.clone()
        self._module = self._original.clone()
        names = [name for name, each in self._module.definitions if isinstance(each, PrimFunc)]
        for name in names:
            self._module[name] = bind_draws(self._module[name])
        self._name = names[0] if len(names) == 1 else "main"
        self._steps: tuple[Step, ...] = ()
        # The new name of each block that a step has renamed, by function and old name.
        self._renamed: dict[tuple[str, str], str] = {}
        # The blocks that steps have left with only a part of their domain, by function and name.
        self._cut: frozenset[tuple[str, str]] = frozenset()

    def copy(self) -> Schedule:
        """An independent copy of this schedule. Existing handles work on both."""
        twin = copy.copy(self)
        twin._module, twin._renamed = self._module.clone(), dict(self._renamed)
        return twin

    @property
    def trace(self) -> Trace:
        """The steps so far."""
        return Trace(self._steps)

    def show(self, style: str | None = None, black_format: bool | None = None) -> None:
        """Prints the module, then the trace."""
        self._module.show()
        self.trace.show()

    @property
    def mod(self) -> IRModule:
        """The module as the steps so far have left it."""
        return self._module.clone()

    @_step("work on {func_name}")
    def work_on(self, func_name: str) -> None:
        """Chooses the function of the module that steps apply to."""
        self._name = func_name

    @property
    def _function(self) -> PrimFunc:
        function = dict(self._module.definitions).get(self._name)
        if not isinstance(function, PrimFunc):
            raise ScheduleError(f"{self._name!r} is no loop function: choose one with work_on")
        return function

    @_function.setter
    def _function(self, function: PrimFunc) -> None:
        self._module[self._name] = function

    def _block(self, block: BlockLike) -> Site[BlockRealize]:
        if isinstance(block, str):
            return find_block(self._function, block)
        if not isinstance(block, BlockRV):
            raise ScheduleError(f"expected a block or its name, not {block!r}")
        return find_block(self._function, self._renamed.get((self._name, block.name), block.name))

    def _loop(self, loop: LoopRV) -> Site[For]:
        if not isinstance(loop, LoopRV):
            raise ScheduleError(f"expected a loop from get_loops, not {loop!r}")
        return find_loop(self._function, loop.var)

    def _loop_var(self, loop: LoopRV) -> Var:
        return self._loop(loop).stmt.loop_var

    def _partial_blocks(self) -> set[str]:
        """The names of the blocks that run over only a part of their domain."""
        given = find_blocks(self._original[self._name])
        gapped = {site.stmt.block.name_hint for site in given if leaves_gaps(site)}
        return gapped | {name for function, name in self._cut if function == self._name}

    def _whole_block(self, block: BlockLike) -> Site[BlockRealize]:
        """Finds a block that a step will give new loops, and so must cover its whole domain."""
        site = self._block(block)
        if (name := site.stmt.block.name_hint) in self._partial_blocks():
            raise ScheduleError(f"{name!r} runs over a part of its domain")
        return site

    def _mark_partial(self, *names: str) -> None:
        self._cut |= {(self._name, name) for name in names}

    def _cut_loop(self, function: PrimFunc, *parts: Var) -> list[LoopRV]:
        """Adopts `function`, and marks the blocks in the loops `parts` as partial."""
        self._function = function
        for var in parts:
            blocks = find_all(find_loop(function, var).stmt, Block)
            self._mark_partial(*(block.name_hint for block in blocks))
        return [LoopRV(var) for var in parts]

    def get(self, rand_var_or_sref: BlockLike | LoopRV) -> Any:
        """The `Block` or the `For` that a handle stands for now."""
        if isinstance(rand_var_or_sref, LoopRV):
            return self._loop(rand_var_or_sref).stmt
        return self._block(rand_var_or_sref).stmt.block

    def get_var(self, name: str) -> Var:
        """The symbolic dimension or scalar parameter with this name, for use in a factor."""
        function = self._function
        for var in [*function.shape_vars, *function.arguments]:
            if isinstance(var, Var) and var.name == name:
                return var
        raise ScheduleError(f"the function has no size named {name!r}")

    @_step("get the block {name}")
    def get_block(self, name: str, func_name: str | None = None) -> BlockRV:
        """The block with this name."""
        self._name = func_name or self._name
        self._block(name)
        return BlockRV(name)

    @_step("list the loops of the block {block}")
    def get_loops(self, block: BlockLike) -> list[LoopRV]:
        """The loops around a block, outermost first."""
        return [LoopRV(loop.loop_var) for loop in self._block(block).loops]

    @_step("list the blocks in {block_or_loop}")
    def get_child_blocks(self, block_or_loop: BlockLike | LoopRV) -> list[BlockRV]:
        """The outermost blocks inside a block or a loop."""
        inside = walk(self.get(block_or_loop), lambda node: not isinstance(node, BlockRealize))
        return [BlockRV(each.block.name_hint) for each in inside if isinstance(each, BlockRealize)]

    @_step("list the producers of the block {block}")
    def get_producers(self, block: BlockLike) -> list[BlockRV]:
        """The other blocks that write what this one reads."""
        return self._related(self._block(block).stmt, loads, stores)

    @_step("list the consumers of the block {block}")
    def get_consumers(self, block: BlockLike) -> list[BlockRV]:
        """The other blocks that read what this one writes."""
        return self._related(self._block(block).stmt, stores, loads)

    def _related(self, realize: BlockRealize, ours: Any, theirs: Any) -> list[BlockRV]:
        """The other blocks whose `theirs` accesses share a buffer with this block's `ours`."""
        buffers = {access.buffer for access in ours(realize)}
        body = self._function.body
        others = (each for each in find_all(body, BlockRealize) if each not in (body, realize))
        related = (each for each in others if any(a.buffer in buffers for a in theirs(each)))
        return [BlockRV(each.block.name_hint) for each in related]

    @_step("split the loop {loop}")
    def split(self, loop: LoopRV, factors: Sequence[ExprLike | None]) -> list[LoopRV]:
        """Splits a loop into one nested loop per factor. One factor may be None, and is inferred.

        for i in range(n):              for i_0 in range((n + 7) // 8):
            ...                   ->        for i_1 in range(8):
                                                if i_0 * 8 + i_1 < n: ...
        """
        self._function, parts = loops.split(self._loop(loop), factors)
        return [LoopRV(var) for var in parts]

    @_step("split the loop {loop} with a tail")
    def split_with_tail(self, loop: LoopRV, factor: ExprLike) -> list[LoopRV]:
        """Splits without a guard. Gives the outer loop, the inner one and the tail.

        for i in range(n):              for i_0 in range(n // 8):
            ...                   ->        for i_1 in range(8): ...
                                        for i_tail in range(n % 8): ...
        """
        main, tail = self._cut_loop(*fission.whole_multiples(self._loop(loop), factor))
        return [*self.split(main, [None, factor]), tail]

    @_step("peel the loop {loop}")
    def peel(self, loop: LoopRV, count: ExprLike = 1, *, last: bool = False) -> list[LoopRV]:
        """Gives the first iterations, or the last, a loop of their own. Returns both, in order.

        for i in range(n):              for i in range(min(n, 1)): ...
            ...                   ->    for i_rest in range(n - min(n, 1)): ...
        """
        return self._cut_loop(*fission.peel(self._loop(loop), count, last))

    @_step("tile the loops {outer} and {inner}")
    def tile(self, outer: LoopRV, inner: LoopRV, factors: Sequence[ExprLike]) -> list[LoopRV]:
        """Splits two loops by a factor each, and puts the loops over tiles outside.

        for i in range(32):             for i_0, j_0 in grid(8, 4):
            for j in range(32):   ->        for i_1, j_1 in grid(4, 8):
                f(i, j)                         f(i_0 * 4 + i_1, j_0 * 8 + j_1)
        """
        if len(factors) != 2:
            raise ScheduleError(f"it takes two factors, not {len(factors)}")
        i0, i1 = self.split(outer, [None, factors[0]])
        j0, j1 = self.split(inner, [None, factors[1]])
        self.reorder(i0, j0, i1, j1)
        return [i0, j0, i1, j1]

    @_step("merge the loops {siblings}")
    def merge(self, *siblings: LoopRV) -> LoopRV:
        """Merges consecutive loops with equal bounds into one.

        for i in range(n): a[i] = ...       for i in range(n):
        for j in range(n): b[j] = ...   ->      a[i] = ...; b[i] = ...
        """
        if len(siblings) < 2:
            raise ScheduleError("it takes at least two loops")
        merged = self._loop_var(siblings[0])
        for other in siblings[1:]:
            self._function, merged = fission.merge(self._function, merged, self._loop_var(other))
        return LoopRV(merged)

    @_step("distribute the loop {loop}")
    def distribute(self, loop: LoopRV) -> list[LoopRV]:
        """Gives each statement of a loop's body its own loop. This is the inverse of `merge`.

        for i in range(n):                  for i in range(n): a[i] = ...
            a[i] = ...; b[i] = ...      ->  for i in range(n): b[i] = ...
        """
        self._function, parts = fission.distribute(self._loop(loop))
        return [LoopRV(var) for var in parts]

    @_step("fuse the loops {nest}")
    def fuse(self, *nest: LoopRV) -> LoopRV:
        """Fuses perfectly nested loops into one.

        for i in range(n):              for f in range(n * m):
            for j in range(m):    ->        ... f // m, f % m ...
        """
        if not nest:
            raise ScheduleError("it takes at least one")
        self._function, fused = loops.fuse([self._loop(loop) for loop in nest])
        return LoopRV(fused)

    @_step("reorder the loops {ordered_loops}")
    def reorder(self, *ordered_loops: LoopRV) -> None:
        """Puts loops of one nest in this order. Other loops among them keep their places.

        for i, j, k: ...          ->    for k, j, i: ...        # reorder(k, i)
        """
        self._function = loops.reorder(self._function, list(map(self._loop_var, ordered_loops)))

    @_step("parallelise the loop {loop}")
    def parallel(self, loop: LoopRV) -> None:
        """Runs a loop on several threads. No iteration may access an element that another writes.

        for i in range(n): ...    ->    for i in T.parallel(n): ...
        """
        self._function = loops.set_kind(self._loop(loop), ForKind.PARALLEL)

    @_step("vectorise the loop {loop}")
    def vectorize(self, loop: LoopRV) -> None:
        """Runs a loop in vector lanes. The loop may have any extent, and may be a reduction.

        for i in range(n): ...    ->    for i in T.vectorized(n): ...
        """
        self._function = loops.set_kind(self._loop(loop), ForKind.VECTORIZED)

    @_step("unroll the loop {loop}")
    def unroll(self, loop: LoopRV) -> None:
        """Marks a loop of constant extent to be unrolled completely.

        for i in range(4): ...    ->    for i in T.unroll(4): ...
        """
        self._function = loops.set_kind(self._loop(loop), ForKind.UNROLLED)

    @_step("bind the loop {loop} to {thread_axis}")
    def bind(self, loop: LoopRV, thread_axis: str) -> None:
        """Spreads a loop over a GPU's blocks or threads. A loop over threads may be a reduction.

        for i in range(n): ...    ->    for i in T.thread_binding(n, thread="blockIdx.x"): ...
        """
        self._function = loops.set_kind(self._loop(loop), ForKind.THREAD_BINDING, thread_axis)

    @_step("inline the block {block}")
    def compute_inline(self, block: BlockLike) -> None:
        """Puts a block's formula where its elements are read, and drops its buffer.

        t[i] = x[i] * 2
        y[i] = t[i] + 1           ->    y[i] = x[i] * 2 + 1
        """
        self._function = placement.compute_inline(self._whole_block(block))

    @_step("inline the block {block} into its producer")
    def reverse_compute_inline(self, block: BlockLike) -> None:
        """Inlines an elementwise block into its only producer, whose loops remain.

        for i_0, i_1: t[i] = x[i] * 2
        for i: y[i] = t[i] + 1          ->    for i_0, i_1: y[i] = x[i] * 2 + 1
        """
        site = self._whole_block(block)
        self._function = consumers.reverse_compute_inline(site, self._partial_blocks())

    @_step("compute the block {block} at the loop {loop}")
    def compute_at(self, block: BlockLike, loop: LoopRV, preserve_unit_loops: bool = False) -> None:
        """Computes, in each iteration of a loop, the part of a block that the iteration reads.

        for i, j: t[i, j] = ...         for i:
        for i, j: ... t[i, j]     ->        for j: t[i, j] = ...
                                            for j: ... t[i, j]
        """
        site, target = self._whole_block(block), self._loop_var(loop)
        self._function = placement.compute_at(site, target, preserve_unit_loops)

    @_step("compute the block {block} at the loop {loop}")
    def reverse_compute_at(
        self, block: BlockLike, loop: LoopRV, preserve_unit_loops: bool = False
    ) -> None:
        """Moves a block into its producer's loop, to consume what each iteration has produced.

        for i:                              for i:
            for j: t[i, j] = ...      ->        for j: t[i, j] = ...
        for i, j: y[i, j] = f(t[i, j])          for j: y[i, j] = f(t[i, j])
        """
        site, target = self._whole_block(block), self._loop_var(loop)
        self._function = consumers.reverse_compute_at(
            site, target, self._partial_blocks(), preserve_unit_loops
        )

    @_step("cache a read of the block {block}")
    def cache_read(
        self, block: BlockLike, read_buffer_index: int | str, storage_scope: str = "local"
    ) -> BlockRV:
        """Makes a block read a copy of a buffer, given by name or index. Returns the copy block.

        y[i] = f(x[i])            ->    x_local[i] = x[i]
                                        y[i] = f(x_local[i])
        """
        site = self._block(block)
        self._function, name = caching.cache_read(site, read_buffer_index, storage_scope)
        return BlockRV(name)

    @_step("cache a write of the block {block}")
    def cache_write(
        self, block: BlockLike, write_buffer_index: int | str, storage_scope: str = "local"
    ) -> BlockRV:
        """Makes a block write to a new buffer, which is then copied. Returns the copy block.

        y[i] = f(x[i])            ->    y_local[i] = f(x[i])
                                        y[i] = y_local[i]
        """
        site = self._whole_block(block)
        self._function, name = caching.cache_write(site, write_buffer_index, storage_scope)
        return BlockRV(name)

    @_step("factor the loop {loop} out of its reduction")
    def rfactor(self, loop: LoopRV, factor_axis: int) -> BlockRV:
        """Keeps a partial result for each iteration of a reduction's loop. Returns their block.

        for k, l: s[()] += x[k, l]  ->  for k, l: s_rf[k] += x[k, l]
                                        for k: s[()] += s_rf[k]
        """
        target, inside = self._loop_var(loop), self.get_child_blocks(loop)
        if len(inside) != 1:
            raise ScheduleError("it must hold one block")
        self._function, name = reductions.rfactor(self._whole_block(inside[0]), target, factor_axis)
        if leaves_gaps(self._block(name)):
            self._mark_partial(name)
        return BlockRV(name)

    @_step("decompose the block {block} at the loop {loop}")
    def decompose_reduction(self, block: BlockLike, loop: LoopRV) -> BlockRV:
        """Hoists a reduction's `init` into a new block just before `loop`, and returns that block.

        for k, j:                       for j: s[j] = 0
            init: s[j] = 0        ->    for k, j: s[j] += x[k, j]
            s[j] += x[k, j]
        """
        site, target = self._block(block), self._loop_var(loop)
        self._function, start, update = reductions.decompose_reduction(site, target)
        self._renamed[self._name, site.stmt.block.name_hint] = update
        if site.stmt.block.name_hint in self._partial_blocks():
            self._mark_partial(start, update)
        return BlockRV(start)
