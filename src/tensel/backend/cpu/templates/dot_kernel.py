"""A micro-kernel for a right operand that is transposed, as PyTorch's weights are.

Both operands are then contiguous along K, so the vectors run along K and nothing is packed:

    for group of columns:
        accumulators[rows, group] = 0                   # one vector register for each pair
        for tap, k, a vector at a time:
            for i in rows, j in group:                  # unrolled
                accumulators[i, j] += left[i, k] * right[j, k]
        sums[rows, group] = the horizontal sum of each accumulator

A group has `tile.vectors` columns, so it fills the same registers as the ordinary register tile.
The horizontal sums are extra work for every tile, so for a large M packing is faster.
"""

from __future__ import annotations

from functools import cache

from tensel import tir
from tensel.backend.cpu.templates.microkernel import (
    StridedMatrix,
    TemplateNest,
    Tile,
    TileCall,
    address,
    vector_index,
)
from tensel.ir import dtype as dtypes
from tensel.tir.builder import NestBuilder
from tensel.tir.expr import PrimExpr, Shuffle, as_expr
from tensel.tir.op import prefetch, product
from tensel.tir.stmt import ForKind


def most_dot_columns(lanes: int) -> int:
    """Up to this N, vectors along K beat a register tile whose other lanes are wasted."""
    return lanes // 4


def call_dot_kernel(
    nest: TemplateNest,
    tile: Tile,
    call: TileCall,
    columns: PrimExpr,
    right: StridedMatrix,
    upcoming: StridedMatrix,
) -> None:
    """Like `call_micro_kernel`, but each row of `right` is one of the panel's `columns`.

    The left operand must have a K stride of 1. `upcoming` is laid out as `right` is.
    For each group of columns, the kernel prefetches from one of its columns, advancing by
    `upcoming.stride` with each vector of K.
    """
    left, name = call.left, f"dots_{tile.inner}_{tile.rows}x{tile.vectors}"
    first = left.buffer[[0] * left.buffer.ndim]
    tables = left.row_offsets, left.tap_offsets
    origins = first, *tables, right.origin, call.sums.origin, upcoming.origin
    sizes = call.rows, columns, call.taps, call.steps, product(left.buffer.shape)
    strides = right.stride, upcoming.stride
    nest.call(_dot_kernel(tile), name, origins, *sizes, *strides, call.accumulate)
    call.after_call()


def horizontal_sums(vectors: PrimExpr, lanes: int) -> PrimExpr:
    """The sum of each run of `lanes` lanes in `vectors`. All runs share the same shuffles."""
    while lanes > 1:
        count, half = dtypes.lanes(vectors.dtype), lanes // 2
        lower = [index for index in range(count) if index % lanes < half]
        vectors = Shuffle(vectors, lower) + Shuffle(vectors, [index + half for index in lower])
        lanes = half
    return vectors


@cache
def _dot_kernel(tile: Tile) -> tir.PrimFunc:
    """The kernel for a tile, with one unrolled variant of its loop for each count of rows."""
    sizes = [tir.Var(name, "int64") for name in ("rows", "columns", "taps", "depth", "left_size")]
    rows, columns, taps, depth, left_size = sizes
    strides = [tir.Var(name, "int64") for name in ("right_stride", "fetch_stride")]
    right_stride, fetch_stride = strides
    accumulate = tir.Var("accumulate", "bool")
    one = as_expr(1, "int64")
    inner, lanes, group_width = tile.inner, tile.lanes, tile.vectors
    left = tir.Buffer([left_size], inner.left, "left")
    row_offsets = tir.Buffer([rows], "int64", "row_offsets")
    tap_offsets = tir.Buffer([taps], "int64", "tap_offsets")
    right = tir.Buffer([columns, taps * depth], inner.right, "right", [right_stride, one])
    sums = tir.Buffer([rows, as_expr(tile.width, "int64")], inner.total, "sums")
    upcoming = tir.Buffer([columns, depth], inner.right, "upcoming", [right_stride, fetch_stride])
    nest = NestBuilder()

    def add_vectors(
        held: tir.Buffer, group: list[PrimExpr], tap: PrimExpr, k: PrimExpr, mask: PrimExpr | None
    ) -> None:
        loaded = (
            tir.BufferLoad(right, [j, vector_index(tap * depth + k, lanes)], mask) for j in group
        )
        factors = [
            nest.let("right", x.astype(dtypes.with_lanes(inner.total, lanes))) for x in loaded
        ]
        with nest.loop(held.shape[0], "i", ForKind.UNROLLED) as row:
            index = vector_index(row_offsets[row] + tap_offsets[tap] + k, lanes)
            vector = nest.let("left", tir.BufferLoad(left, [index], mask))
            for v, factor in enumerate(factors):
                at = row, vector_index(v * lanes, lanes)
                nest.store(held, at, held[at] + vector * factor)

    def write_variant(count: int) -> None:
        with nest.loop(tir.ceildiv(columns, group_width), "group") as group:
            accumulators = nest.allocate([count, group_width * lanes], inner.total, "accumulators")
            for i in range(count):
                nest.store(accumulators, [i, vector_index(0, group_width * lanes)], 0)
            # A last group that is not full repeats its last column, to stay within bounds.
            group_columns = [
                nest.let("j", tir.min(group * group_width + v, columns - 1))
                for v in range(group_width)
            ]
            with nest.loop(taps, "tap") as tap:
                with nest.loop(depth // lanes, "step") as step:
                    nest.evaluate(prefetch(address(upcoming[group * group_width, step])))
                    add_vectors(accumulators, group_columns, tap, step * lanes, None)
                with nest.when(depth % lanes > 0):
                    mask = tir.Ramp(0, 1, lanes) < (depth % lanes).astype("int32")
                    add_vectors(accumulators, group_columns, tap, depth // lanes * lanes, mask)
            with nest.loop(count, "i", ForKind.UNROLLED) as row:
                at = row, vector_index(group * group_width, group_width)
                registers = accumulators[row, vector_index(0, group_width * lanes)]
                new = nest.let("new", horizontal_sums(registers, lanes))
                nest.store(sums, at, tir.if_then_else(accumulate, sums[at] + new, new))

    for count in range(tile.rows, 0, -1):
        with nest.when(rows == count):
            write_variant(count)
    buffers = left, row_offsets, tap_offsets, right, sums, upcoming
    arguments: list[tir.Buffer | tir.Var] = [*buffers, *sizes, *strides, accumulate]
    return tir.PrimFunc(arguments, nest.finish(), attrs={"tir.noalias": True})
