"""Decides which stages need no buffer, and writes their formulas into their readers."""

from __future__ import annotations

from dataclasses import replace

from tensel import tir
from tensel.ir.names import NameSupply
from tensel.ir.structural import exact_key
from tensel.ir.traversal import walk
from tensel.kernels.contraction import is_contraction
from tensel.tir.analysis import loads, variables
from tensel.tir.expr import is_constant
from tensel.tir.schedule.placement import inline
from tensel.tir.stage import Stage

# Formulas stop growing here. LLVM's time and Python's recursion both follow their size.
_LARGEST_FORMULA = 160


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


def _size(stage: Stage) -> int:
    return sum(1 for _ in walk(stage.value, lambda node: not isinstance(node, tir.BufferLoad)))


def inline_stages(stages: list[Stage], outputs: set[tir.Buffer]) -> list[Stage]:
    """The stages that are left, under distinct names. A contraction takes in only movements."""
    names = NameSupply(["root"], separator="_")
    stages, kept = list(stages), []
    while stages:
        stage = stages.pop(0)
        readers = [each for each in stages if loads(each.value, stage.buffer)]
        if stage.buffer in outputs or (readers and not _is_worth_inlining(stage, readers)):
            kept.append(replace(stage, name=names.fresh(stage.name)))
        elif readers:
            stages = [replace(each, store=inline(each.store, stage.store)) for each in stages]
    return kept


def _is_worth_inlining(stage: Stage, readers: list[Stage]) -> bool:
    if stage.reduced:
        return False
    if any(map(is_contraction, readers)):
        return only_moves(stage)
    if _is_free(stage):
        return True
    return _is_read_once(stage, readers) and _size(stage) + _size(readers[0]) <= _LARGEST_FORMULA
