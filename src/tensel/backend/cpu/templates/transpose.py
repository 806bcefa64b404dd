"""The transpose template, for an elementwise stage that reads an operand across its rows.

    for block of the result:                    # parallel
        staged = the operand's block            # loaded along its rows, transposed in registers
        for row of the block:
            result[row, :] = formula(staged[row, :])

Both sides then move whole cache lines, where the general schedule would gather element by element.
"""

from __future__ import annotations

from typing import NamedTuple

from tensel import tir
from tensel.arith import Analyzer
from tensel.backend.cpu.templates.inner_product import InnerProduct
from tensel.backend.cpu.templates.microkernel import TemplateNest, Tile
from tensel.backend.cpu.templates.packing import pack, transpose_in_place
from tensel.ir import dtype as dtypes
from tensel.ir.structural import exact_key
from tensel.ir.traversal import find_all, substitute
from tensel.optimize.machine import AddFunction
from tensel.stages.contraction import (
    analyzer_for,
    at,
    at_point,
    constant_points,
    is_gather,
    load_strides,
    nontrivial_axes,
    points,
    runs_along,
)
from tensel.stages.epilogue import Nest
from tensel.stages.windows import guarded_load
from tensel.target import Target
from tensel.tir.analysis import definitions, loads, uses
from tensel.tir.expr import PrimExpr, is_constant
from tensel.tir.op import product, unravel
from tensel.tir.stage import Stage
from tensel.tir.stmt import ForKind

# A block has this many rows of this many bytes. The processor prefetches only so many rows of the
# result at once, and longer rows would come from more rows of the operand than stay in its cache.
_ROWS, _ROW_BYTES = 16, 256
# A side takes in further axes while it has at most this many elements.
_MERGED_SIDE = 16


class _Transposed(NamedTuple):
    """The copies of a load that is strided along the last axis, and the axes of a block's sides.

    The load is contiguous along `down`, and the result along `across`.
    """

    loads: list[PrimExpr]
    down: list[tir.IterVar]
    across: list[tir.IterVar]


def transpose_nest(stage: Stage, target: Target, add_function: AddFunction) -> Nest | None:
    """The loop nest for a stage, if exactly one of its loads is transposed."""
    if (found := _transposed_load(stage, target)) is None:
        return None
    (load, *copies), down, across = found
    outer = [axis for axis in stage.spatial if all(axis is not each for each in (*down, *across))]
    dtype = _staged_dtype(load.dtype)
    lanes = target.lanes(dtype)
    tile = Tile(
        InnerProduct.plain(dtype), _ROWS, _ROW_BYTES // dtypes.itemsize(dtype) // lanes, lanes
    )
    height, width = points(down), points(across)
    blocks = [tir.ceildiv(height, _ROWS), tir.ceildiv(width, tile.width)]
    grid = [*(axis.dom.extent for axis in outer), *blocks]
    nest = TemplateNest(target, add_function)
    with nest.loop(
        product(grid), "block", ForKind.PARALLEL, {"cost": _ROWS * tile.width // 2}
    ) as block:
        *position, top, left = (nest.let("index", each) for each in unravel(block, grid))
        top, left = top * _ROWS, left * tile.width
        rows = nest.let("rows", tir.min(height - top, _ROWS))
        columns = nest.let("columns", tir.min(width - left, tile.width))

        def place(i: PrimExpr, j: PrimExpr) -> dict[tir.Var, PrimExpr]:
            return at(outer, position) | at_point(down, top + i) | at_point(across, left + j)

        def read(i: PrimExpr, j: PrimExpr) -> PrimExpr:
            return substitute(load, place(i, j))

        def result(i: PrimExpr, j: PrimExpr) -> PrimExpr:
            return substitute(stage.buffer[stage.store.indices], place(i, j))

        is_whole, is_direct = nest.let("is_whole", (rows == _ROWS) & (columns % lanes == 0)), False
        if stage.value is load:
            with nest.when(is_whole):
                is_direct = transpose_in_place(nest, tile, result, read, columns)
        with nest.when(~is_whole if is_direct else True):
            staged = nest.allocate([_ROWS, tile.width], dtype, "staged")
            pack(nest, tile, lambda i, j: staged[i, j], read, (rows, columns), is_transposed=True)
            with nest.loop(rows, "i") as i, nest.loop(columns, "j", ForKind.VECTORIZED) as j:
                from_staged = dict.fromkeys([load, *copies], staged[i, j].astype(load.dtype))
                nest.emit(substitute(stage.store, from_staged | place(i, j)))
    return Nest(nest.finish(), [stage])


def _staged_dtype(dtype: str) -> str:
    """Small elements are widened, since shuffles of 32 bits are the cheapest."""
    if dtypes.itemsize(dtype) >= 4:
        return dtype
    return "float32" if dtypes.is_float(dtype) else "int32"


def _transposed_load(stage: Stage, target: Target) -> _Transposed | None:
    axes, value = nontrivial_axes(stage.spatial), stage.value
    # A load under a condition may be out of bounds elsewhere, so it is staged only with it.
    is_padding = isinstance(value, tir.Call) and guarded_load(value, tir.Add) is not None
    choices = [call for call in find_all(value, tir.Call) if call.intrinsic == "if_then_else"]
    has_guard = bool(choices) and not is_padding
    uses_let = uses(loads(value), definitions(value))
    if stage.reduced or len(axes) < 2 or has_guard or uses_let or is_gather(value):
        return None
    *others, last = axes
    if all(_ends_with(load, last.var) for load in loads(value)):
        return None
    analyzer = analyzer_for(stage.axes)
    strided = [
        load
        for load, stride in zip(loads(value), load_strides(value, last.var, analyzer), strict=True)
        if not is_constant(stride, 0) and not is_constant(stride, 1)
    ]
    if len({exact_key(each) for each in strided}) != 1 or strided[0].dtype in dtypes.NARROW:
        return None
    down = next((axis for axis in others if runs_along(strided[0], axis.var, analyzer)), None)
    if down is None:
        return None
    least = target.lanes(_staged_dtype(strided[0].dtype)) // 2
    found = _Transposed([value] if is_padding else list(strided), [down], [last])

    def is_thin(side: list[tir.IterVar]) -> bool:
        return 0 < constant_points(side) <= least

    if value is strided[0] and (is_thin(found.down) or is_thin(found.across)):
        found = _with_merged_axes(found, others, analyzer)
    return None if is_thin(found.down) or is_thin(found.across) else found


def _with_merged_axes(
    found: _Transposed, others: list[tir.IterVar], analyzer: Analyzer
) -> _Transposed:
    """Widens a plain copy's thin sides by the axes that lie next in memory, such as filter taps."""
    (load,), down, across = found
    free = [axis for axis in others if axis is not down[0]]
    for axis in reversed(others):
        if axis is down[0] or not 0 < constant_points(across) <= _MERGED_SIDE:
            break
        across = [free.pop(), *across]

    def is_next(axis: tir.IterVar) -> bool:
        (stride,) = load_strides(load, axis.var, analyzer)
        return stride is not None and analyzer.can_prove_equal(stride, points(down))

    while 0 < constant_points(down) <= _MERGED_SIDE and (axes := list(filter(is_next, free))):
        down, free = [axes[0], *down], [axis for axis in free if axis is not axes[0]]
    return _Transposed([load], down, across)


def _ends_with(load: tir.BufferLoad, var: tir.Var) -> bool:
    """Whether only the last index may use `var`. This spares most stages a slower analysis."""
    return not uses(load.indices[:-1], {var})
