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
from tensel.backend.cpu.templates.microkernel import TemplateNest, Tile, vector_index
from tensel.ir import dtype as dtypes
from tensel.tir.builder import NestBuilder
from tensel.tir.expr import PrimExpr, Shuffle, as_expr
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
    with nest.grid([tile.vectors, tir.ceildiv(depth, side)]) as (column_square, depth_square):
        square = nest.allocate([lanes, side], dtype, "square")
        rows = nest.let("rows", tir.min(columns - column_square * lanes, lanes))
        length = tir.min(depth - depth_square * side, side)
        first_k, first_j = depth_square * side, column_square * lanes
        with nest.when((rows == lanes) & (length == side)), nest.rows(square.shape) as (j, k):
            nest.store(square, [j, k], read(first_k + k, first_j + j))
        with nest.otherwise():
            with nest.rows(square.shape) as (j, k):
                nest.store(square, [j, k], 0)
            with nest.rows([rows, length]) as (j, k):
                nest.store(square, [j, k], read(first_k + k, first_j + j))
        origins = square[0, 0], panel(depth_square * lanes, column_square * side)
        transpose = _transpose_kernel(dtype, lanes, group)
        nest.call(transpose, f"transpose_{dtype}_{lanes}", origins, tile.panel_width)


@cache
def _transpose_kernel(dtype: str, lanes: int, group: int) -> tir.PrimFunc:
    """A loop function that transposes a square of `lanes` by `lanes` groups of elements.

    It interleaves the upper half of the rows with the lower half, log2(lanes) times.
    """
    stride = tir.Var("stride", "int64")
    side, half = lanes * group, lanes // 2
    shape = [as_expr(each, "int64") for each in (lanes, side)]
    source = tir.Buffer(shape, dtype, "source")
    target = tir.Buffer(shape, dtype, "target", [stride, as_expr(1, "int64")])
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
    return tir.PrimFunc([source, target, stride], nest.finish(), attrs={"tir.noalias": True})
