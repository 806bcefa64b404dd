"""Copies a right operand into the dense panel that the micro-kernel reads."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from tensel import tir
from tensel.arith import Analyzer
from tensel.kernels.microkernel import Share, Tile, address
from tensel.tir.analysis import loads
from tensel.tir.builder import NestBuilder
from tensel.tir.expr import ExprLike, PrimExpr, Ramp, Shuffle, as_expr, is_constant
from tensel.tir.stmt import ForKind

Reader = Callable[[PrimExpr, PrimExpr], PrimExpr]


def padded_depth(tile: Tile, depth: PrimExpr) -> PrimExpr:
    """How many rows `pack` may write."""
    return tir.ceildiv(depth, tile.lanes) * tile.lanes


def runs_along(value: PrimExpr, var: tir.Var, analyzer: Analyzer) -> bool:
    """Whether some load in `value` goes through memory in order as `var` counts."""
    splits = (
        analyzer.split_linear(each.buffer.offset_of(each.indices), var) for each in loads(value)
    )
    return any(split is not None and is_constant(split[0], 1) for split in splits)


def pack(
    nest: NestBuilder,
    share: Share,
    tile: Tile,
    panel: Reader,
    read: Reader,
    size: tuple[PrimExpr, PrimExpr],
    is_transposed: bool,
) -> None:
    """Sets `panel(k, j)` to `read(k, j)` within `size`, and to 0 in the columns beyond.

    A transposed operand is read along its depth, and turned in registers a square at a time.
    """
    (depth, columns), lanes = size, tile.lanes

    def put(k: PrimExpr, j: PrimExpr, value: ExprLike) -> None:
        element = panel(k, j)
        assert isinstance(element, tir.BufferLoad)
        nest.store(element.buffer, element.indices, value)

    if not is_transposed:
        with nest.loop(depth, "k") as k:
            with (
                nest.when(columns < tile.width),
                nest.loop(tile.width, "j", ForKind.VECTORIZED) as j,
            ):
                put(k, j, 0)
            with nest.loop(columns, "j", ForKind.VECTORIZED) as j:
                put(k, j, read(k, j))
        return
    turn = share(_transposition(tile.dtype, lanes), f"transpose_{tile.dtype}_{lanes}")
    with (
        nest.loop(tile.vectors, "across") as across,
        nest.loop(tir.ceildiv(depth, lanes), "down") as down,
    ):
        square = nest.allocate([lanes, lanes], tile.dtype, "square")
        rows = nest.let("rows", tir.min(columns - across * lanes, lanes))
        length = tir.min(depth - down * lanes, lanes)
        with (
            nest.when((rows < lanes) | (length < lanes)),
            nest.loop(lanes, "j") as j,
            nest.loop(lanes, "k", ForKind.VECTORIZED) as k,
        ):
            nest.store(square, [j, k], 0)
        with nest.loop(rows, "j") as j, nest.loop(length, "k", ForKind.VECTORIZED) as k:
            nest.store(square, [j, k], read(down * lanes + k, across * lanes + j))
        corners = square[0, 0], panel(down * lanes, across * lanes)
        nest.evaluate(
            tir.Call("int32", turn, [*map(address, corners), as_expr(tile.width, "int64")])
        )


@cache
def _transposition(dtype: str, lanes: int) -> tir.PrimFunc:
    """Interleaving the upper half of the rows with the lower, log2(lanes) times, transposes."""
    stride, side = tir.Var("stride", "int64"), as_expr(lanes, "int64")
    source = tir.Buffer([side, side], dtype, "source")
    target = tir.Buffer([side, side], dtype, "target", [stride, as_expr(1, "int64")])
    nest, half = NestBuilder(), lanes // 2

    def run(start: ExprLike, count: int = lanes) -> Ramp:
        return Ramp(as_expr(start, "int64"), 1, count)

    pair, before = nest.allocate([2 * lanes], dtype, "pair"), source
    for remaining in reversed(range(lanes.bit_length() - 1)):
        after = nest.allocate([lanes, lanes], dtype, "turned") if remaining else target
        with nest.loop(half, "i", ForKind.UNROLLED) as i:
            for part in range(2):
                nest.store(pair, [run(part * lanes)], before[i + part * half, run(0)])
            for part in range(2):
                order = [part * half + lane // 2 + lane % 2 * lanes for lane in range(lanes)]
                nest.store(after, [i * 2 + part, run(0)], Shuffle(pair[run(0, 2 * lanes)], order))
        before = after
    return tir.PrimFunc([source, target, stride], nest.finish(), attrs={"tir.noalias": True})
