"""Finds the strides of a matmul's operands, which decide whether they can be read in place.

An operand is a load with arbitrary index expressions, since transposes, reshapes and slices have
been inlined into it. These analyses split its flat offset into terms that are linear in the axes.
"""

from __future__ import annotations

from typing import NamedTuple

from tensel import tir
from tensel.backend.cpu.templates.inner_product import InnerProduct
from tensel.backend.cpu.templates.microkernel import Tile, choose_tile, tallest_tile
from tensel.ir import dtype as dtypes
from tensel.ir.traversal import find_all, substitute
from tensel.stages.contraction import (
    Contraction,
    StridedAxes,
    at_point,
    nontrivial_axes,
    points,
    runs_along,
    strided_axes,
)
from tensel.target import Target
from tensel.tir.analysis import uses
from tensel.tir.expr import PrimExpr, is_constant

# Rows that lie further apart than this fall into few cache sets, so reading a panel in place
# several times costs more than packing it.
_MAX_ROW_BYTES_IN_PLACE = 2048
# With fewer elements in a filter tap, the loop over the taps costs more than an im2col copy.
_MIN_TAP_DEPTH = 8


class LeftLayout(NamedTuple):
    """The left operand's offset, as `row_offset + tap_offset + k * within_tap.stride`.

    The K axes are split in two. The inner ones have a single stride, and `k` counts along them. The
    outer ones are the filter `taps`, of which a plain matrix has none.
    """

    row_offset: PrimExpr
    tap_offset: PrimExpr
    taps: list[tir.IterVar]
    within_tap: StridedAxes


def find_left_layout(contraction: Contraction) -> LeftLayout | None:
    """None if the offset does not split in that way, or if the taps are too short to pay off."""
    analyzer, left, depths = contraction.analyzer(), contraction.left, contraction.depths
    offset, rows = analyzer.simplify(left.buffer.offset_of(left.indices)), contraction.rows
    within_tap = strided_axes(analyzer, offset, depths, {axis.var for axis in rows + depths})
    taps = depths[: len(depths) - len(within_tap.axes)]
    row_offset = analyzer.simplify(substitute(offset, at_point(depths, 0)))
    tap_offset = analyzer.simplify(substitute(offset, at_point(within_tap.axes, 0)) - row_offset)
    is_shallow = taps and analyzer.can_prove(points(within_tap.axes) < _MIN_TAP_DEPTH)
    if is_shallow or uses(tap_offset, {axis.var for axis in rows}):
        return None
    return LeftLayout(row_offset, tap_offset, taps, within_tap)


def has_whole_groups(contraction: Contraction, layout: LeftLayout, group: int) -> bool:
    """Whether every K step finds its `group` elements of the left operand side by side."""
    fits = (layout.within_tap.stride == 1) & (points(layout.within_tap.axes) % group == 0)
    return group == 1 or contraction.analyzer().can_prove(fits)


class RightLayout(NamedTuple):
    """The register tile, and the stride between K steps if the operand is read in place."""

    tile: Tile
    stride: PrimExpr | None


def find_right_layout(contraction: Contraction, target: Target, inner: InnerProduct) -> RightLayout:
    """Chooses the register tile, and decides whether the right operand must be packed."""
    column = contraction.column
    tile = choose_tile(target, inner, column.dom.extent)
    right = contraction.right
    if isinstance(right, tir.BufferLoad) and right.dtype == inner.right:
        # Weights that were packed at compile time are indexed by `column % width`. The tile must
        # then have that width.
        for remainder in find_all(right.indices[-2:], tir.FloorMod):
            if remainder.a is column.var and isinstance(remainder.b, tir.IntImm):
                vectors, rest = divmod(remainder.b.value, tile.lanes)
                if not rest and 0 < vectors <= max(target.vector_registers // 8, 3):
                    tile = tallest_tile(target, inner, vectors)
        stride = _panel_stride(contraction, right, tile)
        limit = _MAX_ROW_BYTES_IN_PLACE // dtypes.itemsize(right.dtype)
        if stride is not None and contraction.analyzer().can_prove(stride <= limit):
            return RightLayout(tile, stride)
    # An operand that is packed anyway is widened while it is packed, and not on each load.
    copied = tile if inner.group > 1 else tile._replace(inner=inner.plain(inner.total))
    return RightLayout(copied, None)


def _panel_stride(contraction: Contraction, right: tir.BufferLoad, tile: Tile) -> PrimExpr | None:
    """The stride between K steps, if `right` is laid out as the micro-kernel reads a panel.

    K must have one stride, and within a K step the tile's columns must be contiguous, with the
    group of each column side by side.
    """
    analyzer, column, group = contraction.analyzer(), contraction.column, tile.inner.group
    *depths, last = contraction.depths
    panel, lane, part = (tir.SizeVar(name, "int64") for name in ("panel", "lane", "part"))
    steps = tir.IterVar((0, last.dom.extent // group), "step", tir.IterVar.CommReduce)
    within = part if group > 1 else 0
    start = 0 if analyzer.can_prove(column.dom.extent <= tile.width) else panel * tile.width
    place = {column.var: start + lane, last.var: steps.var * group + within}
    read = substitute(right, place)
    analyzer.bind(steps.var, steps.dom)
    analyzer.assume((lane < tile.width) & (part < group))
    offset, depths = right.buffer.offset_of(read.indices), [*depths, steps]
    along_k = strided_axes(
        analyzer, offset, depths, {lane, panel, part, *(axis.var for axis in depths)}
    )
    required_strides = {lane: group, part: 1} if group > 1 else {lane: 1}
    for var, stride in required_strides.items():
        along_n = analyzer.split_linear(offset, var)
        if along_n is None or not is_constant(along_n[0], stride):
            return None
    # The micro-kernel reads the last panel at its full width, so any padding must exist in memory.
    axis = max(-1 - (group > 1), -right.buffer.ndim)
    is_padded = (read.indices[axis] == lane) & (right.buffer.shape[axis] >= tile.width)
    is_whole = column.dom.extent % tile.width == 0
    fits = (is_whole | is_padded) & (last.dom.extent % group == 0)
    if len(along_k.axes) < len(depths) or not analyzer.can_prove(fits):
        return None
    return along_k.stride


def depths_in_memory_order(contraction: Contraction) -> list[tir.IterVar] | None:
    """The K axes from the outermost in memory, if each column of `right` is contiguous.

    That holds for a transposed matrix, and for convolution weights whose first axis is the filter.
    Axes of extent 1 are left out.
    """
    analyzer, right = contraction.analyzer(), contraction.right
    remaining = nontrivial_axes(contraction.depths)
    if len(remaining) == 1:
        return remaining if runs_along(right, remaining[0].var, analyzer) else None
    if not remaining or not isinstance(right, tir.BufferLoad):
        return None
    offset, order = right.buffer.offset_of(right.indices), list[tir.IterVar]()

    def is_next(axis: tir.IterVar) -> bool:
        split = analyzer.split_linear(offset, axis.var)
        return split is not None and analyzer.can_prove_equal(split[0], points(order))

    while (axis := next(filter(is_next, remaining), None)) is not None:
        order.insert(0, axis)
        remaining = [each for each in remaining if each is not axis]
    return None if remaining else order


def suits_dot_kernel(layout: LeftLayout, inner: InnerProduct) -> bool:
    """Whether the sums are floats, and the left operand is contiguous within a tap."""
    is_plain = inner.group == 1 and dtypes.is_float(inner.total)
    return is_plain and is_constant(layout.within_tap.stride, 1)


def transposed_stride(
    contraction: Contraction, layout: LeftLayout, inner: InnerProduct
) -> PrimExpr | None:
    """The stride between the right operand's columns, if `dot_kernel` can run the matmul.

    It can if both operands are contiguous along K.
    """
    right, depths, analyzer = contraction.right, contraction.depths, contraction.analyzer()
    if not isinstance(right, tir.BufferLoad) or right.dtype != inner.right:
        return None
    if layout.taps or not suits_dot_kernel(layout, inner):
        return None
    offset = right.buffer.offset_of(right.indices)
    loop_vars = {axis.var for axis in (*depths, contraction.column)}
    along_k = strided_axes(analyzer, offset, depths, loop_vars)
    along_n = analyzer.split_linear(offset, contraction.column.var)
    if len(along_k.axes) < len(depths) or not is_constant(along_k.stride, 1) or along_n is None:
        return None
    return None if uses(along_n[0], loop_vars) else along_n[0]
