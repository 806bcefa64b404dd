"""How the micro-kernel can walk the operands of a product where they lie in memory."""

from __future__ import annotations

from typing import NamedTuple

from tensel import tir
from tensel.arith import Analyzer
from tensel.ir import dtype as dtypes
from tensel.ir.traversal import substitute
from tensel.kernels.contraction import Contraction
from tensel.kernels.microkernel import Tile, choose_tile, tile_of
from tensel.target import Target
from tensel.tir.analysis import uses
from tensel.tir.expr import PrimExpr, Var, is_constant
from tensel.tir.op import product

# Rows further apart than this share few cache sets, and cost more to read again than to pack.
_NEAR_BYTES = 2048


class Rows(NamedTuple):
    """Axes that the left operand walks as one, its stride along them, and along the depth."""

    axes: list[tir.IterVar]
    stride: PrimExpr
    depth_stride: PrimExpr


class Panels(NamedTuple):
    """The tile, and the stride of a panel's rows if the right operand needs no packing."""

    tile: Tile
    stride: PrimExpr | None


def points(axes: list[tir.IterVar]) -> PrimExpr:
    return product(axis.dom.extent for axis in axes)


def _analyzer(contraction: Contraction) -> Analyzer:
    analyzer = Analyzer()
    for axis in (*contraction.batches, *contraction.rows, contraction.column, contraction.depth):
        analyzer.bind(axis.var, axis.dom)
    return analyzer


def _stride(
    analyzer: Analyzer, load: tir.BufferLoad, var: Var, others: set[Var]
) -> PrimExpr | None:
    """How far a load moves with each step of `var`, if that does not depend on `others`."""
    split = analyzer.split_linear(load.buffer.offset_of(load.indices), var)
    return None if split is None or uses(split[0], others) else split[0]


def find_rows(contraction: Contraction) -> Rows | None:
    """As many of the innermost row axes as share a stride; None if not even one has a stride."""
    analyzer, left = _analyzer(contraction), contraction.left
    moving = {axis.var for axis in (*contraction.rows, contraction.depth)}
    if (depth_stride := _stride(analyzer, left, contraction.depth.var, moving)) is None:
        return None
    rows = Rows([], tir.const(0, "int64"), depth_stride)
    for axis in reversed(contraction.rows):
        if is_constant(axis.dom.extent, 1):
            continue
        own = _stride(analyzer, left, axis.var, moving)
        if own is None:
            return rows if rows.axes else None
        if rows.axes and not analyzer.can_prove_equal(own, points(rows.axes) * rows.stride):
            break
        rows = Rows([axis, *rows.axes], rows.stride if rows.axes else own, depth_stride)
    return rows


def find_panels(contraction: Contraction, target: Target) -> Panels:
    analyzer, right, column = _analyzer(contraction), contraction.right, contraction.column
    tile = choose_tile(target, right.dtype, column.dom.extent)
    match right.indices[-1]:
        case tir.FloorMod(a, tir.IntImm(value=width)) if a is column.var:  # Packed already.
            vectors, rest = divmod(width, tile.lanes)
            if not rest and 0 < vectors <= target.vector_registers // 8:
                tile = tile_of(target, right.dtype, vectors)
    panel, lane = tir.SizeVar("panel", "int64"), tir.SizeVar("lane", "int64")
    read = substitute(right, {column.var: panel * tile.width + lane})
    analyzer.assume(lane < tile.width)
    down = _stride(analyzer, read, contraction.depth.var, {lane})
    if down is None or not is_constant(_stride(analyzer, read, lane, set()), 1):
        return Panels(tile, None)
    # A last panel that is not full is still read whole, so its padding must be there.
    is_padded = (read.indices[-1] == lane) & (right.buffer.shape[-1] >= tile.width)
    is_whole = column.dom.extent % tile.width == 0
    is_near = down * dtypes.itemsize(right.dtype) <= _NEAR_BYTES
    return Panels(tile, down if analyzer.can_prove((is_whole | is_padded) & is_near) else None)
