"""Decides which stages need no buffer, and writes their formulas into their readers."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tensel import tir
from tensel.arith import Analyzer
from tensel.ir.names import NameSupply
from tensel.ir.structural import exact_key
from tensel.ir.traversal import find_all, rewrite, walk
from tensel.kernels.contraction import is_contraction
from tensel.kernels.epilogue import readers_of, reads_each_once
from tensel.kernels.packing import runs_along
from tensel.tir.analysis import loads, variables
from tensel.tir.expr import is_constant
from tensel.tir.schedule.placement import inline
from tensel.tir.stage import Stage

# Formulas stop growing here. LLVM's time and Python's recursion both follow their size.
_LARGEST_FORMULA = 160
_MOST_GATHERS = 3


def only_moves(stage: Stage) -> bool:
    """Whether each element is just an element of another buffer, found without reading data."""
    return (
        not stage.reduced
        and isinstance(stage.value, tir.BufferLoad)
        and not loads(stage.value.indices)
    )


def _is_free(stage: Stage) -> bool:
    """Whether computing an element costs no more than loading it would."""
    value = stage.value.value if isinstance(stage.value, tir.Cast) else stage.value
    return only_moves(stage) or isinstance(value, tir.IntImm | tir.FloatImm | tir.Var)


def _is_read_once(stage: Stage, readers: list[Stage]) -> bool:
    """Whether one reader takes a different element at each of its points."""
    reads = loads(readers[0].value, stage.buffer)
    axes = {axis.var for axis in readers[0].axes if not is_constant(axis.dom.extent, 1)}
    is_one_place = len({exact_key(read.indices) for read in reads}) == 1
    return len(readers) == 1 and is_one_place and axes <= set(variables(reads[0].indices))


def _is_gathered_often(stage: Stage, readers: list[Stage]) -> bool:
    """Whether a transpose would be done again for each tap of a window that is written out."""
    places = {
        exact_key(read.indices) for each in readers for read in loads(each.value, stage.buffer)
    }
    if len(places) <= _MOST_GATHERS or not only_moves(stage) or not stage.spatial:
        return False
    return not runs_along(stage.value, stage.spatial[-1].var, Analyzer())


def _size(stage: Stage) -> int:
    return sum(1 for _ in walk(stage.value, lambda node: not isinstance(node, tir.BufferLoad)))


def inline_stages(stages: list[Stage], outputs: set[tir.Buffer]) -> list[Stage]:
    """The stages that are left, under distinct names. A contraction takes in only movements."""
    names = NameSupply(["root"], separator="_")
    stages, kept = list(stages), []
    while stages:
        stage = _with_plain_indices(stages.pop(0))
        readers = [each for each in stages if loads(each.value, stage.buffer)]
        if stage.buffer in outputs or (readers and not _is_worth_inlining(stage, readers)):
            kept.append(replace(stage, name=names.fresh(stage.name)))
        elif readers:
            stages = [replace(each, store=inline(each.store, stage.store)) for each in stages]
    return kept


def _with_plain_indices(stage: Stage) -> Stage:
    """Most of a reshape's divisions cancel, given the ranges of the axes."""
    if (
        not only_moves(stage)
        or not find_all(stage.value, tir.FloorDiv)
        or find_all(stage.value, tir.Let)
    ):
        return stage
    analyzer = Analyzer()
    for axis in stage.axes:
        analyzer.bind(axis.var, axis.dom)
    return replace(stage, store=stage.store.replace(value=analyzer.simplify(stage.value)))


def _is_worth_inlining(stage: Stage, readers: list[Stage]) -> bool:
    if stage.reduced:
        return False
    if any(map(is_contraction, readers)):
        return only_moves(stage)
    if _is_free(stage):
        return not _is_gathered_often(stage, readers)
    return _is_read_once(stage, readers) and _size(stage) + _size(readers[0]) <= _LARGEST_FORMULA


def align_layouts(stages: list[Stage], outputs: set[tir.Buffer]) -> list[Stage]:
    """Gives a reduction its one reader's order of axes, as for a pool in another layout."""
    stages = list(stages)
    for position, stage in enumerate(stages):
        readers = readers_of(stage.buffer, stages)
        if (
            not stage.reduced
            or stage.buffer in outputs
            or len(readers) != 1
            or is_contraction(stage)
        ):
            continue
        if not reads_each_once(reader := readers[0], stage.buffer):
            continue
        rank: dict[object, int] = {axis.var: place for place, axis in enumerate(reader.axes)}
        read = loads(reader.value, stage.buffer)[0].indices
        order = sorted(range(len(read)), key=lambda dim: rank.get(read[dim], -1))
        if order != sorted(order) and all(index in rank for index in read):
            stages[position], stages[stages.index(reader)] = _permuted(stage, reader, order)
    return stages


def _permuted(stage: Stage, reader: Stage, order: list[int]) -> tuple[Stage, Stage]:
    buffer = stage.buffer.replace(shape=[stage.buffer.shape[dim] for dim in order])

    def move(node: Any) -> Any:
        if isinstance(node, tir.BufferLoad | tir.BufferStore) and node.buffer is stage.buffer:
            return node.replace(buffer=buffer, indices=[node.indices[dim] for dim in order])
        return node

    store, init, read = rewrite((stage.store, stage.init, reader.store), move)
    axes = *(stage.spatial[dim] for dim in order), *stage.reduced
    return replace(stage, axes=axes, store=store, init=init), replace(reader, store=read)
