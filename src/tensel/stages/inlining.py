"""Decides which stages need no buffer, and inlines their formulas into their readers.

    t[i] = exp(x[i])
    y[i] = t[i] + 1         ->      y[i] = exp(x[i]) + 1

A stage is inlined if that repeats no work, or only work that is as cheap as the load it replaces.
The annotation "is_stored" forbids it.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace

from tensel import tir
from tensel.arith import Analyzer
from tensel.ir.names import NameSupply
from tensel.ir.structural import exact_key
from tensel.ir.traversal import find_all, walk
from tensel.schedule.placement import inline
from tensel.stages.contraction import (
    analyzer_for,
    as_contraction,
    is_contraction,
    is_gather,
    is_weight_decoding,
    nontrivial_axes,
    runs_along,
)
from tensel.stages.epilogue import readers_of
from tensel.stages.windows import convolves_in_place
from tensel.tir.analysis import loads, variables
from tensel.tir.expr import is_constant
from tensel.tir.rewriting import redirect_accesses
from tensel.tir.stage import Stage

# Inlining stops at this size, because LLVM's time and Python's recursion depth grow with it.
_MAX_FORMULA_NODES = 160
# Up to this size, recomputing an element for each window that holds it costs less than storing it.
_CHEAP_FORMULA_NODES, _CHEAP_FORMULA_LOADS = 12, 2
# A transpose that is read at more places than this is stored, instead of gathered at each.
_MAX_GATHERS = 3


def only_moves(stage: Stage) -> bool:
    """Whether a stage only moves data, as a transpose does, with indices that load nothing."""
    is_load = not stage.reduced and isinstance(stage.value, tir.BufferLoad)
    return is_load and not is_gather(stage.value)


def _is_free(stage: Stage) -> bool:
    """Whether computing an element costs no more than loading it would."""
    value = stage.value.value if isinstance(stage.value, tir.Cast) else stage.value
    return only_moves(stage) or isinstance(value, tir.IntImm | tir.FloatImm | tir.Var)


def _is_read_once(stage: Stage, readers: list[Stage]) -> bool:
    """Whether the stage has one reader, which reads a different element at each of its points."""
    reads = loads(readers[0].value, stage.buffer)
    if len(readers) > 1 or len({exact_key(read.indices) for read in reads}) > 1:
        return False
    axes = {axis.var for axis in nontrivial_axes(readers[0].axes)}
    tensors = sum(bool(each.indices) for each in loads(stage.value))
    is_cheap = _size(stage) <= _CHEAP_FORMULA_NODES and tensors <= _CHEAP_FORMULA_LOADS
    is_recomputed_cheaply = is_cheap or not _slides_over(stage, readers[0])
    return is_recomputed_cheaply and axes <= set(variables(reads[0].indices))


def _slides_over(stage: Stage, reader: Stage) -> bool:
    """Whether an index has both a spatial and a reduction axis, so elements are read again."""
    axes = {axis.var for axis in nontrivial_axes(reader.axes)}
    taps = {axis.var for axis in reader.reduced}
    indices = (index for read in loads(reader.value, stage.buffer) for index in read.indices)
    mixed = (axes.intersection(variables(index)) for index in indices)
    return any(each & taps and each - taps for each in mixed)


def _leads_into_window(stage: Stage, readers: list[Stage], later: list[Stage]) -> bool:
    """Whether a computed stage is only transposed for a window, as for a channels-last pool.

    Inlined into that transpose, it would be stored in the wrong layout.
    """
    if _is_free(stage) or not all(map(only_moves, readers)):
        return False
    return any(_slides_over(x, each) for x in readers for each in readers_of(x.buffer, later))


def _is_gathered_often(stage: Stage, readers: list[Stage]) -> bool:
    """Whether inlining would repeat a strided read for each tap of an unrolled window."""
    places = {
        exact_key(read.indices) for each in readers for read in loads(each.value, stage.buffer)
    }
    return len(places) > _MAX_GATHERS and only_moves(stage) and not _keeps_rows(stage)


def _keeps_rows(stage: Stage) -> bool:
    """Whether a stage reads consecutive elements along its last axis."""
    return not stage.spatial or runs_along(stage.value, stage.spatial[-1].var, Analyzer())


def _is_plain_copy(stage: Stage) -> bool:
    """Whether a stage that only moves data leaves each element where it is."""
    indices = loads(stage.value)[0].indices
    return len(indices) == len(stage.axes) and all(map(operator.is_, indices, stage.store.indices))


def _size(stage: Stage) -> int:
    """The number of nodes in the stage's formula, where a load counts as one."""
    return sum(1 for _ in walk(stage.value, lambda node: not isinstance(node, tir.BufferLoad)))


def inline_stages(stages: list[Stage], outputs: set[tir.Buffer]) -> list[Stage]:
    """The stages that keep their buffers, under distinct names. Unused stages are dropped."""
    names, stages = NameSupply(["root"], separator="_"), list(stages)
    # A stage with several readers, as `x` in `x * sigmoid(x)`, may have one once those are inlined.
    has_shared = True
    while has_shared:
        count, (stages, shared) = len(stages), _inline_once(stages, outputs)
        has_shared = len(stages) < count and any(
            len(readers_of(each.buffer, stages)) == 1 for each in shared
        )
    return [replace(stage, name=names.fresh(stage.name)) for stage in stages]


def _inline_once(stages: list[Stage], outputs: set[tir.Buffer]) -> tuple[list[Stage], list[Stage]]:
    """The stages that are left, and the elementwise ones among them that had several readers."""
    kept, shared = [], []
    while stages:
        stage, stages = _with_simplified_indices(stages[0]), stages[1:]
        readers = readers_of(stage.buffer, stages)
        if stage.buffer not in outputs and _leads_into_window(stage, readers, stages):
            kept.append(stage)
        elif stage.buffer in outputs or (readers and not _is_worth_inlining(stage, readers)):
            kept.append(stage)
            shared += [stage] * (len(readers) > 1 and not stage.reduced)
        elif readers:
            stages = [replace(each, store=inline(each.store, stage.store)) for each in stages]
    return kept, shared


def _with_simplified_indices(stage: Stage) -> Stage:
    """Simplifies a reshape's indices. Given the axes' ranges, most of its divisions cancel."""
    value = stage.value
    if not only_moves(stage) or not find_all(value, tir.FloorDiv) or find_all(value, tir.Let):
        return stage
    return replace(stage, store=stage.store.replace(value=analyzer_for(stage.axes).simplify(value)))


def _is_dequantized_by_packing(stage: Stage, readers: list[Stage]) -> bool:
    """Whether the stage dequantises the right operand of a matmul, which packing can do."""
    matmul = as_contraction(readers[0])
    if matmul is None or len(readers) > 1 or matmul.left.buffer is stage.buffer:
        return False
    return is_weight_decoding(stage.value) and not is_gather(stage.value)


def _is_worth_inlining(stage: Stage, readers: list[Stage]) -> bool:
    if stage.reduced or "is_stored" in stage.annotations:
        return False
    # A contraction reads each element many times, and must stay recognisable to its template.
    if any(map(is_contraction, readers)):
        return only_moves(stage) or _is_dequantized_by_packing(stage, readers)
    if any(map(convolves_in_place, readers)):
        return only_moves(stage) and _is_plain_copy(stage)
    if _is_free(stage):
        return not _is_gathered_often(stage, readers)
    return _is_read_once(stage, readers) and _size(stage) + _size(readers[0]) <= _MAX_FORMULA_NODES


def align_layouts(stages: list[Stage], outputs: set[tir.Buffer]) -> list[Stage]:
    """Permutes the axes of each intermediate reduction into the order of its input's axes.

    A pooling stage that reads a channels-last tensor then writes one too, so that both its loads
    and its stores are contiguous.
    """
    stages = list(stages)
    for position in range(len(stages)):
        stage = stages[position]
        if not stage.reduced or stage.buffer in outputs or is_contraction(stage):
            continue
        widest = max(loads(stage.value), key=lambda load: len(load.indices), default=None)
        indices = enumerate(widest.indices if widest is not None else ())
        rank = {var: place for place, index in indices for var in variables(index)}
        order = sorted(range(len(stage.spatial)), key=lambda d: rank.get(stage.spatial[d].var, -1))
        nontrivial = [dim for dim in order if not is_constant(stage.spatial[dim].dom.extent, 1)]
        is_ranked = all(stage.spatial[dim].var in rank for dim in nontrivial)
        if is_ranked and nontrivial != sorted(nontrivial):
            stages = _permuted(stages, stage, order)
    return stages


def _permuted(stages: list[Stage], stage: Stage, order: list[int]) -> list[Stage]:
    """The stages, with the axes of `stage` and of its buffer permuted by `order`."""

    def permute(dims: Sequence[tir.PrimExpr]) -> list[tir.PrimExpr]:
        return [dims[dim] for dim in order]

    buffer = stage.buffer.replace(shape=permute(stage.buffer.shape))

    def moved(each: Stage) -> Stage:
        store, init, axes = redirect_accesses(
            (each.store, each.init, each.axes), {stage.buffer: buffer}, permute
        )
        if each is stage:
            axes = *(stage.spatial[dim] for dim in order), *stage.reduced
        return replace(each, axes=axes, store=store, init=init)

    return list(map(moved, stages))
