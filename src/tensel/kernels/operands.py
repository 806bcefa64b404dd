"""How the micro-kernel can walk the operands of a product where they lie in memory."""

from __future__ import annotations

from typing import NamedTuple

from tensel import tir
from tensel.arith import Analyzer
from tensel.ir import dtype as dtypes
from tensel.ir.traversal import substitute
from tensel.kernels.contraction import Contraction, at_point, points
from tensel.kernels.microkernel import Tile, choose_tile, tile_of
from tensel.target import Target
from tensel.tir.analysis import uses
from tensel.tir.expr import PrimExpr, is_constant

# Rows further apart than this share few cache sets, and cost more to read again than to pack.
_NEAR_BYTES = 2048
# Taps shallower than this spend more on their loop than a dense copy would cost.
_SHALLOW = 8


class Run(NamedTuple):
    """The last of some axes, as many as an offset walks with one stride, and that stride."""

    axes: list[tir.IterVar]
    stride: PrimExpr


def _run(
    analyzer: Analyzer, offset: PrimExpr, axes: list[tir.IterVar], moving: set[tir.Var]
) -> Run:
    run, has_stride = Run([], tir.const(1, "int64")), False
    for axis in reversed(axes):
        if not is_constant(axis.dom.extent, 1):
            split = analyzer.split_linear(offset, axis.var)
            if split is None or uses(split[0], moving):
                break
            if has_stride and not analyzer.can_prove_equal(split[0], points(run.axes) * run.stride):
                break
            run, has_stride = run._replace(stride=run.stride if has_stride else split[0]), True
        run = run._replace(axes=[axis, *run.axes])
    return run


class Walk(NamedTuple):
    """The left operand's offset as a part for the row, a part for the tap, and a run of depth."""

    row_offset: PrimExpr
    tap_offset: PrimExpr
    taps: list[tir.IterVar]
    run: Run


def find_walk(contraction: Contraction) -> Walk | None:
    """None if the left operand has to be copied."""
    analyzer, left, depths = contraction.analyzer(), contraction.left, contraction.depths
    offset, rows = analyzer.simplify(left.buffer.offset_of(left.indices)), contraction.rows
    run = _run(analyzer, offset, depths, {axis.var for axis in rows + depths})
    taps = depths[: len(depths) - len(run.axes)]
    row_offset = analyzer.simplify(substitute(offset, at_point(depths, 0)))
    tap_offset = analyzer.simplify(substitute(offset, at_point(run.axes, 0)) - row_offset)
    is_shallow = taps and analyzer.can_prove(points(run.axes) < _SHALLOW)
    if is_shallow or uses(tap_offset, {axis.var for axis in rows}):
        return None
    return Walk(row_offset, tap_offset, taps, run)


class Panels(NamedTuple):
    """The tile, and the stride of a panel's rows if the right operand needs no packing."""

    tile: Tile
    stride: PrimExpr | None


def find_panels(contraction: Contraction, target: Target) -> Panels:
    analyzer, right, column = contraction.analyzer(), contraction.right, contraction.column
    tile = choose_tile(target, right.dtype, column.dom.extent)
    match right.indices[-1]:
        case tir.FloorMod(a, tir.IntImm(value=width)) if a is column.var:  # Packed already.
            vectors, rest = divmod(width, tile.lanes)
            if not rest and 0 < vectors <= target.vector_registers // 8:
                tile = tile_of(target, right.dtype, vectors)
    panel, lane = tir.SizeVar("panel", "int64"), tir.SizeVar("lane", "int64")
    read = substitute(right, {column.var: panel * tile.width + lane})
    analyzer.assume(lane < tile.width)
    offset, depths = right.buffer.offset_of(read.indices), contraction.depths
    across = analyzer.split_linear(offset, lane)
    down = _run(analyzer, offset, depths, {lane, panel, *(axis.var for axis in depths)})
    if len(down.axes) < len(depths) or across is None or not is_constant(across[0], 1):
        return Panels(tile, None)
    # A last panel that is not full is still read whole, so its padding must be there.
    is_padded = (read.indices[-1] == lane) & (right.buffer.shape[-1] >= tile.width)
    is_whole = column.dom.extent % tile.width == 0
    is_near = down.stride * dtypes.itemsize(right.dtype) <= _NEAR_BYTES
    return Panels(
        tile, down.stride if analyzer.can_prove((is_whole | is_padded) & is_near) else None
    )
