"""The schedule for any stage. Adjacent threads touch adjacent memory.

- An elementwise stage has a thread for each element, or for each vector of them.
- One that transposes passes square tiles through shared memory.
- `reductions` has the launches for a reduction.
- `rows` has the one launch that the stages of a softmax or a norm share.
"""

from __future__ import annotations

from collections.abc import Container

from tensel import tir
from tensel.backend.cuda.reductions import (
    is_rectangular,
    rectangular_reduction,
    triangular_reduction,
)
from tensel.backend.cuda.rows import by_rows, row_group
from tensel.backend.cuda.teams import each_point, each_team, in_lane, in_vectors, is_short
from tensel.ir.traversal import substitute
from tensel.stages.contraction import (
    analyzer_for,
    at,
    extents_of,
    nontrivial_axes,
    runs_along,
)
from tensel.stages.epilogue import Nest, find_epilogue, readers_of
from tensel.tir.analysis import loads, uses
from tensel.tir.expr import PrimExpr, is_constant
from tensel.tir.gpu import WARP_SIZE, GpuNest
from tensel.tir.op import product, unravel
from tensel.tir.stage import Stage

_BLOCK_SIZE = 256
# A thread that cannot take a vector takes this many elements, so that enough loads are under way.
_ELEMENTS_PER_THREAD = 4


def nest_for(stages: list[Stage], outputs: Container[tir.Buffer]) -> Nest:
    """The launches for the first stage, and for those after it that can share them."""
    nest, (first, *later) = GpuNest(), stages
    if len(group := row_group(stages)) > 1:
        others = stages[len(group) :]
        needed = (
            each.buffer
            for each in group
            if each.buffer in outputs or readers_of(each.buffer, others)
        )
        by_rows(nest, group, set(needed))
        return Nest(nest.finish(), group)
    fused = [first]
    if not first.reduced:
        _elementwise(nest, first)
    elif not is_rectangular(first):
        triangular_reduction(nest, first)
    else:
        epilogue = find_epilogue(first, later, outputs)
        rectangular_reduction(nest, first, epilogue.store)
        fused += epilogue.stages
    return Nest(nest.finish(), fused)


def _elementwise(nest: GpuNest, stage: Stage) -> None:
    if transposed := _transposed_axes(stage):
        _transpose(nest, stage, *transposed)
        return
    shape, width = in_vectors(extents_of(stage.axes), stage.buffer.dtype)
    count, per_warp = product(shape), WARP_SIZE * _ELEMENTS_PER_THREAD
    if width > 1 or is_constant(count <= _BLOCK_SIZE, 1):
        with each_point(nest, shape) as index, nest.lanes(width) as lane:
            nest.emit(substitute(stage.store, at(stage.axes, in_lane(index, width, lane))))
        return
    with each_team(nest, [tir.ceildiv(count, per_warp)], WARP_SIZE) as ((warp,), member):
        first = nest.let("first", warp * per_warp + member)

        def write(step: PrimExpr) -> None:
            index = unravel(nest.let("element", first + step * WARP_SIZE), shape)
            nest.emit(substitute(stage.store, at(stage.axes, index)))

        with (
            nest.when((warp + 1) * per_warp <= count),
            nest.unrolled(_ELEMENTS_PER_THREAD, "step") as step,
        ):
            write(step)
        with nest.otherwise(), nest.loop(tir.ceildiv(count - first, WARP_SIZE), "step") as step:
            write(step)


def _transposed_axes(stage: Stage) -> tuple[tir.IterVar, tir.IterVar] | None:
    """The axis along which the loads are contiguous and that of the stores, if they differ."""
    if len(axes := nontrivial_axes(stage.axes)) < 2:
        return None
    (*others, stored), analyzer = axes, analyzer_for(stage.axes)
    if is_short(stored.dom.extent) or runs_along(stage.value, stored.var, analyzer):
        return None
    # A load that leaves an axis out is a broadcast, which the cache serves in any order.
    for load in loads(stage.value):
        if all(uses(load, {axis.var}) for axis in (*others, stored)):
            for axis in others:
                if not is_short(axis.dom.extent) and runs_along(load, axis.var, analyzer):
                    return axis, stored
    return None


def _transpose(nest: GpuNest, stage: Stage, loaded: tir.IterVar, stored: tir.IterVar) -> None:
    """A block computes a tile with its lanes along `loaded`, and stores it along `stored`."""
    pair, side, warps = (loaded, stored), WARP_SIZE, _BLOCK_SIZE // WARP_SIZE
    others = [axis for axis in stage.axes if axis is not loaded and axis is not stored]
    tiles = [tir.ceildiv(extent, side) for extent in extents_of(pair)]
    with each_team(nest, [*extents_of(others), *tiles], _BLOCK_SIZE) as (index, member):
        *outer, top, left = (nest.let("index", each) for each in index)
        # The extra column puts the elements of each column into different banks.
        tile = nest.shared([side, side + 1], stage.buffer.dtype, "tile")
        for is_storing in False, True:
            with nest.loop(side // warps, "step") as step:
                slow, fast = step * warps + member // side, member % side
                i, j = (slow, fast) if is_storing else (fast, slow)
                point = [top * side + i, left * side + j]
                place = at([*others, *pair], [*outer, *point])
                with nest.when((point[0] < loaded.dom.extent) & (point[1] < stored.dom.extent)):
                    if is_storing:
                        nest.store(stage.buffer, substitute(stage.store.indices, place), tile[i, j])
                    else:
                        nest.store(tile, [i, j], substitute(stage.value, place))
            if not is_storing:
                nest.barrier()
