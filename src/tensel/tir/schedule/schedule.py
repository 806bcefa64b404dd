"""The schedule: a loop function, and the steps that can be applied to it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tensel.error import ScheduleError
from tensel.ir.module import IRModule
from tensel.tir.expr import ExprLike, Var
from tensel.tir.function import PrimFunc
from tensel.tir.schedule import loops, placement
from tensel.tir.schedule.tree import Site, find_block, find_loop
from tensel.tir.stmt import BlockRealize, For, ForKind


@dataclass(frozen=True)
class BlockRV:
    """Stands for a block, wherever later steps move it."""

    name: str


@dataclass(frozen=True, eq=False)
class LoopRV:
    """Stands for a loop, until a step replaces it."""

    var: Var


class Schedule:
    """Transforms a loop function step by step. A step that is refused changes nothing."""

    def __init__(self, mod: IRModule | PrimFunc) -> None:
        self._module = IRModule({"main": mod}) if isinstance(mod, PrimFunc) else mod.clone()
        names = [name for name, each in self._module.definitions if isinstance(each, PrimFunc)]
        self._name = names[0] if len(names) == 1 else "main"

    @property
    def mod(self) -> IRModule:
        """The module as the steps so far have left it."""
        return self._module.clone()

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

    def _block(self, block: BlockRV | str) -> Site[BlockRealize]:
        return find_block(self._function, block if isinstance(block, str) else block.name)

    def _loop(self, loop: LoopRV) -> Site[For]:
        return find_loop(self._function, loop.var)

    def get(self, rand_var_or_sref: BlockRV | LoopRV) -> Any:
        """The `Block` or the `For` that a handle stands for now."""
        if isinstance(rand_var_or_sref, LoopRV):
            return self._loop(rand_var_or_sref).stmt
        return self._block(rand_var_or_sref).stmt.block

    def get_block(self, name: str, func_name: str | None = None) -> BlockRV:
        """The block with this name."""
        if func_name is not None:
            self.work_on(func_name)
        self._block(name)
        return BlockRV(name)

    def get_loops(self, block: BlockRV | str) -> list[LoopRV]:
        """The loops around a block, outermost first."""
        return [LoopRV(loop.loop_var) for loop in self._block(block).loops]

    def split(self, loop: LoopRV, factors: Sequence[ExprLike | None]) -> list[LoopRV]:
        """Makes one loop of each factor. One may be None, and is worked out.

        for i in range(n):              for i_0 in range((n + 7) // 8):
            ...                   ->        for i_1 in range(8):
                                                if i_0 * 8 + i_1 < n: ...
        """
        self._function, parts = loops.split(self._loop(loop), factors)
        return [LoopRV(var) for var in parts]

    def fuse(self, *nest: LoopRV) -> LoopRV:
        """Makes one loop of several that are nested with nothing between them.

        for i in range(n):              for f in range(n * m):
            for j in range(m):    ->        ... f // m, f % m ...
        """
        if not nest:
            raise ScheduleError("fuse needs at least one loop")
        self._function, fused = loops.fuse(self._function, [loop.var for loop in nest])
        return LoopRV(fused)

    def reorder(self, *ordered_loops: LoopRV) -> None:
        """Puts loops of one nest in this order. Other loops among them keep their places."""
        self._function = loops.reorder(self._function, [loop.var for loop in ordered_loops])

    def parallel(self, loop: LoopRV) -> None:
        """Shares the iterations among threads. No two may touch an element that one writes."""
        self._function = loops.set_kind(self._loop(loop), ForKind.PARALLEL, "parallelise")

    def vectorize(self, loop: LoopRV) -> None:
        """Runs the iterations in the lanes of vectors. The extent is free, and it may reduce."""
        self._function = loops.set_kind(self._loop(loop), ForKind.VECTORIZED, "vectorise")

    def unroll(self, loop: LoopRV) -> None:
        """Writes out every iteration."""
        self._function = loops.set_kind(self._loop(loop), ForKind.UNROLLED, "unroll")

    def compute_inline(self, block: BlockRV | str) -> None:
        """Puts a block's formula where its elements are read, and drops its buffer.

        t[i] = x[i] * 2
        y[i] = t[i] + 1           ->    y[i] = x[i] * 2 + 1
        """
        self._function = placement.compute_inline(self._block(block))

    def compute_at(self, block: BlockRV | str, loop: LoopRV) -> None:
        """Computes, in each iteration of a loop, the part of a block that the iteration reads.

        for i, j: t[i, j] = ...         for i:
        for i, j: ... t[i, j]     ->        for j: t[i, j] = ...
                                            for j: ... t[i, j]
        """
        self._function = placement.compute_at(self._block(block), loop.var)
