"""The layout of a matmul's operand in shared memory."""

from __future__ import annotations

from tensel.ir import dtype as dtypes
from tensel.tir.expr import ExprLike, PrimExpr, Ramp, as_expr
from tensel.tir.gpu import COPY_BYTES, LINE_BYTES, GpuNest


def per_run(dtype: str) -> int:
    """The elements that one copy, or one vector load, moves."""
    return COPY_BYTES // dtypes.itemsize(dtype)


def per_line(dtype: str) -> int:
    return LINE_BYTES // dtypes.itemsize(dtype)


def slot_of(nest: GpuNest, step: PrimExpr, slots: int) -> PrimExpr:
    """The steps use the slots in turn. A division of 32 bits takes far fewer instructions."""
    return nest.let("slot", (step.astype("uint32") % slots).astype("int64"))


class SharedTile:
    """Slots in shared memory, each for `size`: an operand's rows or columns, by its depth.

    The axis that is contiguous in the source runs along the rows here, which are cut into panels
    of `LINE_BYTES`. The swizzle puts the same column of eight rows into different banks.
    """

    def __init__(
        self, nest: GpuNest, slots: int, size: tuple[int, int], dtype: str, is_depth_major: bool
    ) -> None:
        self.slots, self.dtype, self.is_depth_major = slots, dtype, is_depth_major
        self.rows, self.columns = size if is_depth_major else size[::-1]
        self.panels = -(-self.columns // per_line(dtype))
        self.buffer = nest.shared(
            [slots * self.panels * self.rows * per_line(dtype)], dtype, "tile"
        )

    def _offset(
        self, slot: ExprLike, outer: ExprLike, depth: ExprLike, is_swizzled: bool
    ) -> PrimExpr:
        row, column = (outer, depth) if self.is_depth_major else (depth, outer)
        row, column = as_expr(row, "int64"), as_expr(column, "int64")
        run, line = per_run(self.dtype), per_line(self.dtype)
        piece = column % line // run
        start = ((column // line + slot * self.panels) * self.rows + row) * line
        return start + (piece ^ row % 8 if is_swizzled else piece) * run + column % run

    def offset(self, slot: ExprLike, outer: ExprLike, depth: ExprLike) -> PrimExpr:
        """Where an element is. Those after it in its run follow it."""
        return self._offset(slot, outer, depth, is_swizzled=True)

    def at(self, slot: ExprLike, outer: ExprLike, depth: ExprLike) -> PrimExpr:
        return self.buffer[self.offset(slot, outer, depth)]

    def vector(self, slot: ExprLike, outer: ExprLike, depth: ExprLike, lanes: int) -> PrimExpr:
        return self.buffer[Ramp(self.offset(slot, outer, depth), 1, lanes)]

    def corner(self, slot: ExprLike, outer: ExprLike, depth: ExprLike) -> PrimExpr:
        """The start of a part of the tile, for instructions that apply the swizzle themselves."""
        return self.buffer[self._offset(slot, outer, depth, is_swizzled=False)]
