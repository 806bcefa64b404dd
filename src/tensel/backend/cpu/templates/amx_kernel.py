"""The matmul's micro-kernel for Intel's AMX. It takes the arguments of the ordinary one.

    staged[rows, K] = the rows of the left operand, tap after tap, padded with zeros
    for pair of vectors of the width:
        for 16 K steps:
            four tiles of sums += two tiles of staged rows @ two tiles of the panel

A packed panel already has the layout that AMX wants: one K step in each row, with a column's group
in each 32-bit lane. The left operand is copied, since a tile's rows must be evenly spaced.
"""

from __future__ import annotations

from functools import cache
from typing import Any

from tensel import tir
from tensel.backend.cpu.templates.inner_product import InnerProduct
from tensel.ir import dtype as dtypes
from tensel.target import Target
from tensel.target.dot_products import BFLOATS, MIXED_BYTES, Dot
from tensel.tir.amx import INTRINSICS, ROW_BYTES, TILE_ROWS
from tensel.tir.builder import NestBuilder
from tensel.tir.expr import ExprLike, PrimExpr, as_expr
from tensel.tir.op import address_of, prefetch

AMX_ROWS = 2 * TILE_ROWS
# The sums in a row of a tile, and the K steps that one instruction takes.
_LANES = _STEPS = ROW_BYTES // 4
_DOTS = {MIXED_BYTES: ("amx-int8", "amx_dot_bytes"), BFLOATS: ("amx-bf16", "amx_dot_bfloats")}
# The first of the two tiles of the left operand, and of the panel. The sums are in the first four.
_LEFT, _RIGHT = 4, 6


def has_amx(target: Target, inner: InnerProduct) -> bool:
    feature, _ = _DOTS.get(Dot(*inner[:3]), ("", ""))
    return inner.group > 1 and feature in target.features and target.lanes() == _LANES


def amx_is_permitted() -> PrimExpr:
    return INTRINSICS["amx_is_permitted"]()


class _AmxNest(NestBuilder):
    def run(self, name: str, *operands: ExprLike) -> None:
        self.evaluate(INTRINSICS[name](*operands))

    def move(self, name: str, tile: int, first: Any) -> None:
        """Loads or stores a tile whose rows are those of a matrix, from the element `first` on."""
        stride = first.buffer.offset_of([1, 0]) * dtypes.itemsize(first.dtype)
        self.run(name, tile, address_of(first), stride)

    def configure(self) -> None:
        """Gives all eight tiles the largest shape of palette 1."""
        config = self.allocate([64], "uint8", "config")
        with self.rows([64]) as (byte,):
            self.store(config, [byte], 0)
        self.store(config, [0], 1)
        with self.loop(8, "tile") as tile:
            self.store(config, [16 + 2 * tile], ROW_BYTES)
            self.store(config, [48 + tile], TILE_ROWS)
        self.run("amx_configure", address_of(tir.BufferLoad(config, [0])))


@cache
def amx_kernel(inner: InnerProduct, vectors: int) -> tir.PrimFunc:
    """`sums` must have `AMX_ROWS` rows. Those past `rows` are overwritten."""
    names = "rows", "taps", "depth", "left_size"
    rows, taps, depth, left_size = sizes = [tir.Var(name, "int64") for name in names]
    strides = [tir.Var(f"{name}_stride", "int64") for name in ("k", "panel", "sums", "prefetch")]
    # The K steps of the left operand are contiguous, as they are for every dot instruction.
    _, panel_stride, sums_stride, prefetch_stride = strides
    accumulate, group = tir.Var("accumulate", "bool"), inner.group
    one, width, all_rows = (as_expr(each, "int64") for each in (1, vectors * _LANES, AMX_ROWS))
    left = tir.Buffer([left_size], inner.left, "left")
    row_offsets = tir.Buffer([rows], "int64", "row_offsets")
    tap_offsets = tir.Buffer([taps], "int64", "tap_offsets")
    panel = tir.Buffer([taps * depth, width * group], inner.right, "panel", [panel_stride, one])
    sums = tir.Buffer([all_rows, width], inner.total, "sums", [sums_stride, one])
    upcoming = tir.Buffer([taps * depth], inner.right, "upcoming", [prefetch_stride])
    nest = _AmxNest()
    whole, rest = nest.let("whole", taps * depth // _STEPS), nest.let("rest", taps * depth % _STEPS)
    # The chunk after the whole ones holds the rest. It also keeps the rows in different cache sets.
    staged = nest.allocate([AMX_ROWS, (whole + 1) * _STEPS * group], inner.left, "staged")
    with nest.loop(AMX_ROWS, "row") as row:
        with nest.rows([_STEPS * group]) as (k,):
            nest.store(staged, [row, whole * _STEPS * group + k], 0)
        # A row past the last repeats it, so that no sum comes from memory that was never written.
        with nest.rows([taps, depth * group]) as (tap, k):
            source = left[row_offsets[tir.min(row, rows - 1)] + tap_offsets[tap] + k]
            nest.store(staged, [row, tap * depth * group + k], source)
    # A tile of the panel's last K steps would reach past its end.
    last = nest.allocate([_STEPS, width * group], inner.right, "last")
    with nest.when(rest > 0), nest.rows(last.shape) as (k, j):
        padding = tir.const(0, inner.right)
        nest.store(last, [k, j], tir.if_then_else(k < rest, panel[whole * _STEPS + k, j], padding))
    nest.configure()
    for first in range(0, vectors, 2):
        columns = range(first, min(first + 2, vectors))
        tiles = {(i, v): 2 * i + v - first for i in range(2) for v in columns}

        def multiply(
            chunk: PrimExpr, right: tir.Buffer, step: ExprLike, tiles: Any = tiles
        ) -> None:
            for (i, v), tile in tiles.items():
                if tile % 2 == 0:
                    nest.move("amx_load", _LEFT + i, staged[i * TILE_ROWS, chunk * _STEPS * group])
                if i == 0:
                    nest.move("amx_load", _RIGHT + tile, right[step, v * _LANES * group])
                nest.run(_DOTS[Dot(*inner[:3])][1], tile, _LEFT + i, _RIGHT + tile % 2)

        with nest.when(accumulate):
            for (i, v), tile in tiles.items():
                nest.move("amx_load", tile, sums[i * TILE_ROWS, v * _LANES])
        with nest.otherwise():
            for tile in tiles.values():
                nest.run("amx_zero", tile)
        with nest.loop(whole, "chunk") as chunk:
            multiply(chunk, panel, chunk * _STEPS)
            with nest.loop(0 if first else _STEPS, "k", tir.ForKind.UNROLLED) as k:
                nest.evaluate(prefetch(address_of(tir.BufferLoad(upcoming, [chunk * _STEPS + k]))))
        with nest.when(rest > 0):
            multiply(whole, last, 0)
        for (i, v), tile in tiles.items():
            nest.move("amx_store", tile, sums[i * TILE_ROWS, v * _LANES])
    nest.run("amx_release")
    buffers = left, row_offsets, tap_offsets, panel, sums, upcoming
    arguments: list[tir.Buffer | tir.Var] = [*buffers, *sizes, *strides, accumulate]
    return tir.PrimFunc(arguments, nest.finish(), attrs={"tir.noalias": True})
