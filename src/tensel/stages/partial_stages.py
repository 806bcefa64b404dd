"""Stages that write only a range of each row of their buffer, as the parts of a concatenation do.

    for i, j in grid(n, 16):
        y[i, j + 32] = x[i, j]

For scheduling, such a range becomes a buffer of its own, with the strides of the whole.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from tensel import tir
from tensel.ir.attrs import as_attrs
from tensel.ir.traversal import rewrite, substitute
from tensel.stages.contraction import analyzer_for, extents_of
from tensel.tir.analysis import uses
from tensel.tir.expr import ExprLike, PrimExpr, is_constant
from tensel.tir.op import product
from tensel.tir.rewriting import redirect_accesses
from tensel.tir.stage import Stage, function_of_nests, root_block, substitute_stage
from tensel.tir.stmt import statements

# The annotation of a partial stage's block.
_IS_PARTIAL = "is_partial"


class Part(NamedTuple):
    """A range of a concatenation's last axis, as a stage with a buffer of its own."""

    start: int
    stage: Stage

    @property
    def copied(self) -> tir.Buffer | None:
        """The buffer of which the part is an exact copy, if there is one."""
        load, stage = self.stage.value, self.stage
        if not isinstance(load, tir.BufferLoad) or load.buffer.ndim != stage.buffer.ndim:
            return None
        analyzer = analyzer_for(stage.axes)
        ours, theirs = (
            [*stage.store.indices, *stage.buffer.shape],
            [*load.indices, *load.buffer.shape],
        )
        return load.buffer if all(map(analyzer.can_prove_equal, ours, theirs)) else None


def parts_of(stages: list[Stage]) -> list[Part]:
    """The ranges between which the last stage chooses by its last index. Empty if it does not."""
    stage = stages[-1]
    if stage.reduced or not stage.axes:
        return []
    *outer, last = stage.axes

    def split(value: PrimExpr, start: int, end: int) -> Iterator[Part]:
        match value:
            case tir.Call(intrinsic="if_then_else", args=(tir.LT(a=a, b=tir.IntImm() as b), x, y)):
                if a is last.var and start < b.value < end:
                    yield from split(x, start, b.value)
                    yield from split(y, b.value, end)
                    return
        axis = last.replace(dom=tir.Range(tir.const(end - start, "int64")))
        buffer = stage.buffer.replace(shape=[*stage.buffer.shape[:-1], axis.dom.extent])
        store = tir.BufferStore(
            buffer, substitute(value, {last.var: last.var + start}), stage.store.indices
        )
        own = Stage(stage.name, (*outer, axis), store)
        yield Part(start, substitute_stage(own, {}, f"{stage.name}_from_{start}"))

    is_choice = isinstance(stage.value, tir.Call) and stage.value.intrinsic == "if_then_else"
    if not is_choice or not isinstance(length := last.dom.extent, tir.IntImm):
        return []
    parts = list(split(stage.value, 0, length.value))
    return parts if len(parts) > 1 else []


def _shifted(root: Any, buffer: tir.Buffer, whole: tir.Buffer, start: ExprLike) -> Any:
    return redirect_accesses(root, {buffer: whole}, lambda i: [*i[:-1], i[-1] + start])


def placed(stage: Stage, whole: tir.Buffer, start: ExprLike) -> Stage:
    """The stage, writing into the rows of `whole` from the column `start` on."""
    store, init = _shifted((stage.store, stage.init), stage.buffer, whole, start)
    return replace(
        stage,
        store=store,
        init=init,
        annotations=as_attrs({**stage.annotations, _IS_PARTIAL: True}),
    )


def with_whole_stages(
    function: tir.PrimFunc,
) -> tuple[tir.PrimFunc, Callable[[tir.PrimFunc], tir.PrimFunc]] | None:
    """A function whose partial stages each write all of a strided argument, and the way back."""
    ranges: dict[tir.Buffer, tuple[tir.Buffer, PrimExpr]] = {}

    def as_whole(block: Any) -> Any:
        if not isinstance(block, tir.Block) or _IS_PARTIAL not in block.annotations:
            return block
        spatial = [axis for axis in block.iter_vars if not axis.is_reduction]
        if not isinstance(store := block.body, tir.BufferStore) or not spatial:
            return block
        whole, last = store.buffer, spatial[-1].var
        split = analyzer_for(spatial).split_linear(store.indices[-1], last)
        if split is None or not is_constant(split[0], 1) or len(spatial) != whole.ndim:
            return block
        if uses(split[1], {axis.var for axis in block.iter_vars}) or whole.strides:
            return block
        strides = [product(whole.shape[axis + 1 :]) for axis in range(whole.ndim)]
        own = whole.replace(shape=extents_of(spatial), strides=strides)
        ranges[own] = whole, split[1]
        body, init = redirect_accesses((store, block.init), {whole: own}, lambda i: [*i[:-1], last])
        return block.replace(body=body, init=init)

    nests = list(statements(root_block(function).body))
    if not any(map(_is_partial, nests)):
        return None
    nests = rewrite(nests, as_whole)

    def restore(scheduled: tir.PrimFunc) -> tir.PrimFunc:
        body = scheduled.body
        for own, (whole, start) in ranges.items():
            body = _shifted(body, own, whole, start)
        return function.with_body(body)

    return function_of_nests([*function.arguments, *ranges], nests), restore


def _is_partial(nest: tir.Stmt) -> bool:
    while isinstance(nest, tir.For):
        nest = nest.body
    return isinstance(nest, tir.BlockRealize) and _IS_PARTIAL in nest.block.annotations
