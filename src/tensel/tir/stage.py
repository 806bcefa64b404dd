"""Stages: blocks that define every element of one buffer by one formula.

`te` produces stages, fusion combines them, and automatic scheduling starts from them. A stage has
one loop per axis, with the spatial axes first. A row sum is one:

    for i, k in grid(n, m):
        init: y[i] = 0
        y[i] = y[i] + x[i, k]
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tensel.importing.lazy import lazy_attribute
from tensel.ir.attrs import DictAttrs
from tensel.ir.structural import structural_equal
from tensel.ir.traversal import substitute
from tensel.tir.analysis import as_accumulation, definitions, loads, stores, uses
from tensel.tir.buffer import Buffer
from tensel.tir.expr import IntImm, PrimExpr, Var, is_constant
from tensel.tir.function import PrimFunc
from tensel.tir.stmt import (
    Block,
    BlockRealize,
    BufferStore,
    For,
    ForKind,
    IterVar,
    Stmt,
    sequence,
    statements,
)


@dataclass(frozen=True, eq=False)
class Stage:
    """`buffer[spatial axes] = value`, or, with `init`, an accumulation over the other axes."""

    name: str
    axes: tuple[IterVar, ...]
    store: BufferStore
    init: BufferStore | None = None
    annotations: DictAttrs = field(default_factory=DictAttrs)

    @property
    def buffer(self) -> Buffer:
        return self.store.buffer

    @property
    def spatial(self) -> list[IterVar]:
        return [axis for axis in self.axes if not axis.is_reduction]

    @property
    def reduced(self) -> list[IterVar]:
        return [axis for axis in self.axes if axis.is_reduction]

    @lazy_attribute
    def value(self) -> PrimExpr:
        """The element's value, or the term that a reduction accumulates."""
        accumulation = as_accumulation(self.store) if self.init else None
        return self.store.value if accumulation is None else accumulation.term

    def loop_nest(self) -> Stmt:
        """The block inside one loop for each axis."""
        parts = self.name, self.store, self.init
        return loops_over(Block(self.axes, None, None, *parts, annotations=self.annotations))


def loops_over(block: Block) -> Stmt:
    """A block inside one loop for each of its axes."""
    loop_vars = [Var(axis.var.name.removeprefix("v_"), axis.dtype) for axis in block.iter_vars]
    realize = BlockRealize(loop_vars, True, block)
    # The range of a reduction may depend on the axes before it.
    domains = substitute([axis.dom for axis in block.iter_vars], realize.bindings)
    nest: Stmt = realize
    for var, domain in zip(loop_vars[::-1], domains[::-1], strict=True):
        nest = For(var, domain.min, domain.extent, ForKind.SERIAL, nest)
    return nest


def as_stage(nest: Stmt) -> Stage | None:
    """`nest` as a stage, or None if it has another form, for example after scheduling."""
    loops = []
    while isinstance(nest, For) and nest.kind == ForKind.SERIAL and not nest.annotations:
        loops.append(nest)
        nest = nest.body
    if not isinstance(nest, BlockRealize) or not is_constant(nest.predicate, 1):
        return None
    block = nest.block
    store, init, axes = block.body, block.init, block.iter_vars
    if not isinstance(store, BufferStore) or not isinstance(init, BufferStore | None):
        return None
    stage = Stage(block.name_hint, axes, store, init, block.annotations)
    loop_vars = [loop.loop_var for loop in loops]
    spatial = stage.spatial
    regular = (
        not block.alloc_buffers
        and store.predicate is None
        and not loads([axis.dom for axis in axes])
        and _same(loop_vars, nest.iter_values)
        and _same([loop.min for loop in loops], [axis.dom.min for axis in axes])
        and _same([loop.extent for loop in loops], [axis.dom.extent for axis in axes])
        and not uses(block, set(loop_vars))
        and all(axis.iter_type == IterVar.DataPar for axis in axes[: len(spatial)])
        and all(is_constant(axis.dom.min, 0) for axis in spatial)
        and _same([axis.var for axis in spatial], store.indices)
        and _same([axis.dom.extent for axis in spatial], store.buffer.shape)
        and bool(stage.reduced) == (init is not None)
        and not loads(stage.value, store.buffer)
    )
    if regular and init is not None:
        regular = (
            as_accumulation(store) is not None
            and init.buffer is store.buffer
            and _same(init.indices, store.indices)
            and not loads(init.value)
            and not uses(init.value, {axis.var for axis in axes})
        )
    return stage if regular else None


def _same(left: Sequence[PrimExpr], right: Sequence[PrimExpr]) -> bool:
    def alike(a: PrimExpr, b: PrimExpr) -> bool:
        if isinstance(a, IntImm):
            return is_constant(b, a.value)
        return a is b or structural_equal(a, b)

    return len(left) == len(right) and all(map(alike, left, right))


def root_block(function: PrimFunc) -> Block:
    """The block without axes that holds a function's body and its intermediate buffers."""
    body = function.body
    if isinstance(body, BlockRealize) and not body.iter_values and is_constant(body.predicate, 1):
        return body.block
    return Block((), name_hint="root", body=body)


def stages_of(function: PrimFunc, allows_strides: bool = False) -> list[Stage] | None:
    """The function's stages, if it is only stages and writes each buffer once, before any read."""
    stages = []
    unwritten = set(root_block(function).alloc_buffers)
    touched: set[Buffer] = set()
    for nest in statements(root_block(function).body):
        if (stage := as_stage(nest)) is None or stage.buffer in touched:
            return None
        if stage.buffer.strides and not allows_strides:
            return None
        sources = {load.buffer for load in loads(stage.value)}
        if sources & unwritten:
            return None
        unwritten.discard(stage.buffer)
        touched |= sources | {stage.buffer}
        stages.append(stage)
    return stages


def function_of_nests(arguments: Iterable[Buffer | Var], nests: Sequence[Stmt]) -> PrimFunc:
    """A function that runs `nests` in order, and allocates the intermediates that they write."""
    given = dict.fromkeys(arguments)
    written = dict.fromkeys(store.buffer for store in stores(nests))
    has_memory = {*given, *definitions(nests)}
    intermediates = [buffer for buffer in written if buffer not in has_memory]
    root = Block((), name_hint="root", body=sequence(*nests), alloc_buffers=intermediates)
    return PrimFunc(given, BlockRealize((), True, root))


def substitute_stage(stage: Stage, replacements: dict[object, object], name: str) -> Stage:
    """A copy of `stage`, with axis variables of its own and some nodes replaced."""
    fresh = {axis.var: Var(axis.var.name, axis.dtype) for axis in stage.axes}
    axes, store, init = substitute((stage.axes, stage.store, stage.init), replacements | fresh)
    return Stage(name, axes, store, init, stage.annotations)
