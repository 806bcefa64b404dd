"""Packs the right operand of a matmul into the dense panel that the micro-kernel reads.

    for k, j:
        panel[k // group, j * group + k % group] = right[k, j]

A row of the panel is one K step, so the micro-kernel reads it with consecutive vector loads.
`group` is 1 unless a dot-product instruction takes several elements of K at once. The source is a
formula, so packing also converts dtypes and dequantises.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cache, reduce

from tensel import tir
from tensel.arith import Analyzer
from tensel.backend.cpu.templates.microkernel import TemplateNest, Tile, vector_index
from tensel.ir import dtype as dtypes
from tensel.tir.analysis import loads
from tensel.tir.builder import NestBuilder
from tensel.tir.expr import ExprLike, PrimExpr, Shuffle, as_expr, is_constant
from tensel.tir.op import reinterpret
from tensel.tir.stmt import ForKind

# Gives the element of a matrix at a row and a column.
Element = Callable[[PrimExpr, PrimExpr], PrimExpr]
IndexFunction = Callable[[PrimExpr], PrimExpr]
# (K, N) of the part to pack, in elements.
Size = tuple[PrimExpr, PrimExpr]

# This many rows of a panel fit in the L1 cache, and are a multiple of every vector width.
_STAGED_ROWS = 64


def padded_steps(tile: Tile, steps: PrimExpr) -> PrimExpr:
    """The number of panel rows that `pack` may write for `steps` K steps."""
    return tir.ceildiv(steps, tile.lanes) * tile.lanes


def pack(
    nest: TemplateNest, tile: Tile, panel: Element, read: Element, size: Size, is_transposed: bool
) -> None:
    """Writes the loops that pack `read(k, j)`, for `k` and `j` within `size`, into `panel`.

    The remaining columns of the tile, and the rest of the last group, become 0. `is_transposed`
    says that the source is contiguous along K.
    """

    def converted(k: PrimExpr, j: PrimExpr) -> PrimExpr:
        return read(k, j).astype(tile.inner.right)

    if is_transposed:
        _pack_transposed(nest, tile, panel, converted, size)
    elif tile.inner.group > 1:
        _pack_groups(nest, tile, panel, converted, size)
    else:
        with nest.loop(size[0], "k") as k:
            _fill_row(nest, tile, size[1], lambda j: panel(k, j), lambda j: converted(k, j))


def pack_reordered(
    nest: TemplateNest, tile: Tile, panel: Element, read: Element, size: Size, row_of: IndexFunction
) -> None:
    """Like `pack` of a transposed operand, but `read(k, j)` goes to panel row `row_of(k)`.

    A few rows at a time are transposed into a staging buffer, and then copied to their places.
    """
    depth, columns = size
    with nest.loop(tir.ceildiv(depth, _STAGED_ROWS), "chunk") as chunk:
        first_k = chunk * _STAGED_ROWS
        staged = nest.allocate([_STAGED_ROWS, tile.width], tile.inner.right, "staged")
        count = nest.let("count", tir.min(depth - first_k, _STAGED_ROWS))
        pack(
            nest,
            tile,
            lambda k, j: staged[k, j],
            lambda k, j: read(first_k + k, j),
            (count, columns),
            is_transposed=True,
        )
        with nest.loop(count, "k") as k:
            row = nest.let("row", row_of(first_k + k))
            with nest.loop(tile.width, "j", ForKind.VECTORIZED) as j:
                nest.assign(panel(row, j), staged[k, j])


def _fill_row(
    nest: NestBuilder, tile: Tile, columns: PrimExpr, place: IndexFunction, value: IndexFunction
) -> None:
    """Sets `place(j) = value(j)` for the first `columns`, and zeroes the rest of the row."""
    with nest.when(columns < tile.width), nest.loop(tile.width, "j", ForKind.VECTORIZED) as j:
        nest.assign(place(j), 0)
    with nest.loop(columns, "j", ForKind.VECTORIZED) as j:
        nest.assign(place(j), value(j))


def _pack_groups(nest: NestBuilder, tile: Tile, panel: Element, read: Element, size: Size) -> None:
    """Packs for a dot-product instruction. Shifts join the elements of a group into one word."""
    depth, columns = size
    group, bits = tile.inner.group, dtypes.bits(tile.inner.right)
    word, count = f"uint{group * bits}", tile.lanes * group
    with nest.loop(tir.ceildiv(depth, group), "step") as step:

        def bit_field(index: int, j: PrimExpr) -> PrimExpr:
            k = step * group + index
            field = reinterpret(f"uint{bits}", read(k, j)).astype(word)
            return tir.if_then_else(not index or k < depth, field << index * bits, 0)

        def joined(j: PrimExpr) -> PrimExpr:
            return reduce(operator.or_, (bit_field(index, j) for index in range(group)))

        words = nest.allocate([tile.width], word, "words")
        _fill_row(nest, tile, columns, lambda j: words[j], joined)
        with nest.loop(tile.vectors, "v", ForKind.UNROLLED) as v:
            target = panel(step, vector_index(v * count, count))
            vector = words[vector_index(v * tile.lanes, tile.lanes)]
            nest.assign(target, reinterpret(target.dtype, vector))


def _pack_transposed(
    nest: TemplateNest, tile: Tile, panel: Element, read: Element, size: Size
) -> None:
    """Packs a source that is contiguous along K, by transposing squares of it in registers."""
    depth, columns = size
    lanes, dtype, group = tile.lanes, tile.inner.right, tile.inner.group
    side = lanes * group
    source_stride = _row_stride(lambda j, k: read(k, j), dtype)
    kernel, name = _transpose_kernel(dtype, lanes, group), f"transpose_{dtype}_{lanes}"
    with nest.grid([tile.vectors, tir.ceildiv(depth, side)]) as (column_square, depth_square):
        square = nest.allocate([lanes, side], dtype, "square")
        rows = nest.let("rows", tir.min(columns - column_square * lanes, lanes))
        length = tir.min(depth - depth_square * side, side)
        first_k, first_j = depth_square * side, column_square * lanes
        target = panel(depth_square * lanes, column_square * side)

        def transpose(source: PrimExpr, stride: ExprLike) -> None:
            nest.call(kernel, name, (source, target), stride, tile.panel_width)

        with nest.when((rows == lanes) & (length == side)):
            if source_stride is None:
                with nest.rows(square.shape) as (j, k):
                    nest.store(square, [j, k], read(first_k + k, first_j + j))
                transpose(square[0, 0], side)
            else:
                transpose(read(first_k, first_j), source_stride)
        with nest.otherwise():
            with nest.rows(square.shape) as (j, k):
                nest.store(square, [j, k], 0)
            with nest.rows([rows, length]) as (j, k):
                nest.store(square, [j, k], read(first_k + k, first_j + j))
            transpose(square[0, 0], side)


def transpose_in_place(
    nest: TemplateNest, tile: Tile, target: Element, read: Element, columns: PrimExpr
) -> bool:
    """Sets `target(i, j) = read(i, j)` in a tile's first `columns`, which are whole vectors.

    Writes nothing, and returns False, unless both are plain matrices in memory.
    """
    dtype, lanes = tile.inner.right, tile.lanes
    strides = _row_stride(lambda j, i: read(i, j), dtype), _row_stride(target, dtype)
    if strides[0] is None or strides[1] is None:
        return False
    with nest.grid([tile.rows // lanes, columns // lanes]) as (i, j):
        origins = read(i * lanes, j * lanes), target(i * lanes, j * lanes)
        kernel, name = _transpose_kernel(dtype, lanes, 1), f"transpose_{dtype}_{lanes}"
        nest.call(kernel, name, origins, strides[0], strides[1])
    return True


def _row_stride(element: Element, dtype: str) -> PrimExpr | None:
    """The distance between the rows of a matrix, if it is in memory and each row is contiguous."""
    row, column = (tir.SizeVar(name, "int64") for name in ("row", "column"))
    if not isinstance(load := element(row, column), tir.BufferLoad) or load.dtype != dtype:
        return None
    analyzer, offset = Analyzer(), load.buffer.offset_of(load.indices)
    down, across = (analyzer.split_linear(offset, each) for each in (row, column))
    is_plain = down and across and is_constant(across[0], 1) and not loads(offset)
    return down[0] if down and is_plain else None


@cache
def _transpose_kernel(dtype: str, lanes: int, group: int) -> tir.PrimFunc:
    """A loop function that transposes a square of `lanes` by `lanes` groups of elements.

    It interleaves the upper half of the rows with the lower half, log2(lanes) times.
    """
    strides = [tir.Var(name, "int64") for name in ("source_stride", "target_stride")]
    side, half = lanes * group, lanes // 2
    shape = [as_expr(each, "int64") for each in (lanes, side)]
    source, target = (
        tir.Buffer(shape, dtype, name, [stride, as_expr(1, "int64")])
        for name, stride in zip(("source", "target"), strides, strict=True)
    )
    nest = NestBuilder()
    row = vector_index(0, side)
    pair = nest.allocate([2 * side], dtype, "pair")
    before = source
    for remaining in reversed(range(lanes.bit_length() - 1)):
        after = nest.allocate(shape, dtype, "interleaved") if remaining else target
        with nest.loop(half, "i", ForKind.UNROLLED) as i:
            for part in range(2):
                nest.store(pair, [vector_index(part * side, side)], before[i + part * half, row])
            for part in range(2):
                groups = (part * half + lane // 2 + lane % 2 * lanes for lane in range(lanes))
                order = [each * group + index for each in groups for index in range(group)]
                interleaved = Shuffle(pair[vector_index(0, 2 * side)], order)
                nest.store(after, [i * 2 + part, row], interleaved)
        before = after
    return tir.PrimFunc([source, target, *strides], nest.finish(), attrs={"tir.noalias": True})
