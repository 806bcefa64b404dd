"""The innermost loop of a matrix product: a tile of sums that stays in registers."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from tensel import tir
from tensel.ir import dtype as dtypes
from tensel.target import Target
from tensel.tir.builder import NestBuilder
from tensel.tir.expr import PrimExpr
from tensel.tir.op import address_of, prefetch
from tensel.tir.stmt import ForKind

CACHE_LINE = 64


class Tile(NamedTuple):
    """The most rows of a tile, and its width as vectors of some lanes."""

    dtype: str
    rows: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def name(self) -> str:
        return f"tile_{self.dtype}_{self.rows}x{self.width}"


def choose_tile(target: Target, dtype: str, columns: PrimExpr | int) -> Tile:
    """The tile for a matrix with so many columns."""
    lanes = target.lanes(dtype)
    # An eighth of the registers across leaves room for six rows, and loads least for each FMA.
    vectors = target.vector_registers // 8
    if isinstance(columns, int | tir.IntImm):
        # Panels as few as that allows, and as even as they can be, so that little is padding.
        needed = max(1, -(-int(columns) // lanes))
        vectors = -(-needed // -(-needed // vectors))
    return tile_of(target, dtype, vectors)


def tile_of(target: Target, dtype: str, vectors: int) -> Tile:
    # One register holds each vector of the panel's row, and one a value of the left operand.
    # Past eight rows, their addresses no longer fit in registers.
    rows = min(8, (target.vector_registers - vectors - 1) // vectors)
    return Tile(dtype, rows, vectors, target.lanes(dtype))


@cache
def micro_kernel(tile: Tile) -> tir.PrimFunc:
    """`sums[:rows] = left[:rows] @ panel`, with one version of the loop for each count of rows.

    Meanwhile it asks for the lines at `upcoming[0]`, `upcoming[pace]`, ..., one for each step.
    """
    rows, depth, row_stride, depth_stride, panel_stride, pace = (
        tir.Var(name, "int64")
        for name in ("rows", "depth", "row_stride", "depth_stride", "panel_stride", "pace")
    )
    one, width = tir.const(1, "int64"), tir.const(tile.width, "int64")
    left = tir.Buffer([rows, depth], tile.dtype, "left", [row_stride, depth_stride])
    panel = tir.Buffer([depth, width], tile.dtype, "panel", [panel_stride, one])
    upcoming = tir.Buffer([depth], tile.dtype, "upcoming", [pace])
    sums = tir.Buffer([rows, width], tile.dtype, "sums")
    nest = NestBuilder()

    def for_each_element(count: int, write: Callable[[PrimExpr, PrimExpr], None]) -> None:
        with (
            nest.loop(count, "i", ForKind.UNROLLED) as i,
            nest.loop(tile.vectors, "v", ForKind.UNROLLED) as v,
            nest.loop(tile.lanes, "lane", ForKind.VECTORIZED) as lane,
        ):
            write(i, v * tile.lanes + lane)

    def version(count: int) -> None:
        held = nest.allocate([count, width], tile.dtype, "held")
        for_each_element(count, lambda i, j: nest.store(held, [i, j], 0))
        with nest.loop(depth, "k") as k:
            nest.evaluate(prefetch(address_of(tir.BufferLoad(upcoming, [k]))))
            for_each_element(
                count, lambda i, j: nest.store(held, [i, j], held[i, j] + left[i, k] * panel[k, j])
            )
        for_each_element(count, lambda i, j: nest.store(sums, [i, j], held[i, j]))

    for count in range(tile.rows, 0, -1):
        with nest.when(rows == count):
            version(count)
    sizes = [rows, depth, row_stride, depth_stride, panel_stride, pace]
    arguments: list[tir.Buffer | tir.Var] = [left, panel, sums, upcoming, *sizes]
    return tir.PrimFunc(arguments, nest.finish(), attrs={"tir.noalias": True})


def line_elements(dtype: str) -> int:
    return CACHE_LINE // dtypes.itemsize(dtype)
