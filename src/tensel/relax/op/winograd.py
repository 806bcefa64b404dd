"""Winograd's F(4x4, 3x3): 36 products give 16 outputs of a convolution, in place of 144.

The images and the weights are transformed, the 36 planes are multiplied as matrices, and the
result is transformed back. The matrices are those for the points 0, 1, -1, 2, -2 and infinity.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np

from tensel import te, tir
from tensel.relax.op.definition import Operator, Shape
from tensel.relax.op.elementwise import in_domain
from tensel.relax.op.shape_rules import ShapeRules, need_rank
from tensel.relax.struct_info import Dims
from tensel.te.tensor import extern
from tensel.tir.builder import NestBuilder
from tensel.tir.expr import ExprLike, PrimExpr
from tensel.tir.op import product, unravel
from tensel.tir.stmt import ForKind

OUTPUTS, INPUTS = 4, 6

_FORWARD = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_BACK = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
_WEIGHTS = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24


def transform_weights(weights: np.ndarray) -> np.ndarray:
    """(3, 3, inputs, outputs) to (36, inputs, outputs)."""
    planes: np.ndarray = np.kron(_WEIGHTS, _WEIGHTS).astype(weights.dtype) @ weights.reshape(9, -1)
    return planes.reshape(INPUTS**2, *weights.shape[2:])


def _mix(nest: NestBuilder, matrix: list[list[int]], values: Sequence[PrimExpr]) -> list[PrimExpr]:
    named = [nest.let("value", value) for value in values]
    return [
        reduce(tir.Add, (v * c for v, c in zip(named, row, strict=True) if c)) for row in matrix
    ]


class _Tiled(Operator):
    """`padding` is the convolution's. Images are (batch, height, width, channels)."""

    padding: tuple[int, ...]

    def result_dtype(self, *operands: str) -> str:
        return in_domain("floats", *operands)

    def _sizes(self, shape: Sequence[Any]) -> list[Any]:
        """The height and width of the convolution."""
        return [shape[1 + axis] + (sum(self.padding[axis::2]) - 2) for axis in range(2)]

    def _grid(self, shape: Sequence[Any]) -> list[Any]:
        return [shape[0], *((size + OUTPUTS - 1) // OUTPUTS for size in self._sizes(shape))]

    def _check(self, rules: ShapeRules, x: te.Tensor) -> None:
        need_rank("the images", x.shape, 4)
        for size in self._sizes(x.shape):
            rules.require(size > 0, "a window of 3 does not fit in {}, with the padding", size + 2)

    @contextmanager
    def _each_tile(self, nest: NestBuilder, x: te.Tensor) -> Iterator[list[PrimExpr]]:
        """The tile's number, its image, and the row and column of its first output."""
        grid = self._grid(x.shape)
        with nest.loop(product(grid), "tile", ForKind.PARALLEL) as tile:
            image, row, column = unravel(tile, grid)
            corner = nest.let("top", row * OUTPUTS), nest.let("left", column * OUTPUTS)
            yield [tile, nest.let("image", image), *corner]

    def _padded(self, x: te.Tensor, image: PrimExpr) -> Callable[..., PrimExpr]:
        def read(row: PrimExpr, column: PrimExpr, channel: ExprLike) -> PrimExpr:
            i, j = row - self.padding[0], column - self.padding[1]
            inside = (j >= 0) & (j < x.shape[2]) & (i >= 0) & (i < x.shape[1])
            return tir.if_then_else(inside, x[image, i, j, channel], tir.const(0, x.dtype))

        return read

    def _padded_array(self, x: np.ndarray) -> np.ndarray:
        ends = [(self.padding[axis], self.padding[axis + 2] + OUTPUTS) for axis in range(2)]
        return np.pad(x.astype(np.float64), [(0, 0), *ends, (0, 0)])


class WinogradInput(_Tiled, name="winograd_input"):
    """Images to (36, tiles, channels)."""

    def result_shape(self, rules: ShapeRules, x: te.Tensor) -> Shape:
        self._check(rules, x)
        return INPUTS**2, product(self._grid(x.shape)), x.shape[3]

    def compute(self, shape: Dims, x: te.Tensor) -> te.Tensor:
        def write(planes: te.Tensor) -> tir.Stmt:
            nest, channels = NestBuilder(), x.shape[3]
            with self._each_tile(nest, x) as (tile, image, top, left):
                half, read = (
                    nest.allocate([INPUTS, INPUTS, channels], x.dtype, "half"),
                    self._padded(x, image),
                )
                with nest.loop(INPUTS, "j") as j, nest.loop(channels, "c", ForKind.VECTORIZED) as c:
                    column = [read(top + i, left + j, c) for i in range(INPUTS)]
                    for i, value in enumerate(_mix(nest, _FORWARD, column)):
                        nest.store(half, [i, j, c], value)
                with (
                    nest.loop(INPUTS, "i") as row,
                    nest.loop(channels, "c", ForKind.VECTORIZED) as c,
                ):
                    for k, value in enumerate(
                        _mix(nest, _FORWARD, [half[row, k, c] for k in range(INPUTS)])
                    ):
                        nest.store(planes, [row * INPUTS + k, tile, c], value)
            return nest.finish()

        return extern([(shape, x.dtype)], write, "planes")[0]

    def evaluate(self, x: np.ndarray) -> Any:
        batch, rows, columns = self._grid(x.shape)
        windows = np.lib.stride_tricks.sliding_window_view(
            self._padded_array(x), (INPUTS,) * 2, (1, 2)
        )
        tiles = windows[:, ::OUTPUTS, ::OUTPUTS][:, :rows, :columns]
        planes = np.einsum("ai,bj,nhwcij->abnhwc", _FORWARD, _FORWARD, tiles)
        return planes.reshape(INPUTS**2, batch * rows * columns, x.shape[3])


class WinogradOutput(_Tiled, name="winograd_output"):
    """Products of planes to images. It also takes the convolution's images and weights.

    The transforms would smear a NaN or an infinity over its whole tile, so a tile that comes out
    with one is computed again from those, directly.
    """

    operands = ("tensor", "tensor", "tensor")

    def result_shape(
        self, rules: ShapeRules, planes: te.Tensor, x: te.Tensor, w: te.Tensor
    ) -> Shape:
        self._check(rules, x)
        need_rank("the weights", w.shape, 4)
        rules.same_shape(w.shape[:3], rules.simplify([3, 3, x.shape[3]]), "the weights")
        expected = rules.simplify([INPUTS**2, product(self._grid(x.shape)), w.shape[3]])
        rules.same_shape(planes.shape, expected, "the planes")
        return x.shape[0], *self._sizes(x.shape), w.shape[3]

    def compute(self, shape: Dims, planes: te.Tensor, x: te.Tensor, w: te.Tensor) -> te.Tensor:
        def write(y: te.Tensor) -> tir.Stmt:
            nest, channels = NestBuilder(), shape[3]
            with self._each_tile(nest, x) as (tile, image, top, left):
                half = nest.allocate([OUTPUTS, INPUTS, channels], x.dtype, "half")
                poison = nest.allocate([], x.dtype, "poison")
                nest.store(poison, [], 0)
                rows, columns = (
                    tir.min(n - i, OUTPUTS) for n, i in zip(shape[1:], (top, left), strict=False)
                )
                with nest.loop(INPUTS, "j") as j, nest.loop(channels, "c", ForKind.VECTORIZED) as c:
                    column = [planes[i * INPUTS + j, tile, c] for i in range(INPUTS)]
                    for i, value in enumerate(_mix(nest, _BACK, column)):
                        nest.store(half, [i, j, c], value)
                with nest.loop(rows, "i") as row, nest.loop(channels, "c", ForKind.VECTORIZED) as c:
                    values = _mix(nest, _BACK, [half[row, k, c] for k in range(INPUTS)])
                    nest.store(poison, [], poison[()] + reduce(tir.Add, values) * 0)
                    for k, value in enumerate(values):
                        with nest.when(k < columns):
                            nest.store(y, [image, top + row, left + k, c], value)
                with (
                    nest.when(tir.isnan(poison[()])),
                    nest.grid([rows, columns, channels]) as (down, across, o),
                ):
                    at, read = (image, top + down, left + across, o), self._padded(x, image)
                    nest.store(y, at, 0)
                    with nest.grid(w.shape[:3]) as (p, q, c):
                        nest.store(y, at, y[at] + read(at[1] + p, at[2] + q, c) * w[p, q, c, o])
            return nest.finish()

        return extern([(shape, x.dtype)], write, "convolution")[0]

    def evaluate(self, planes: np.ndarray, x: np.ndarray, w: np.ndarray) -> Any:
        (batch, rows, columns), (height, width) = self._grid(x.shape), self._sizes(x.shape)
        split = planes.astype(np.float64).reshape(INPUTS, INPUTS, batch, rows, columns, w.shape[3])
        tiles = np.einsum("ia,jb,abnhwc->nhiwjc", _BACK, _BACK, split)
        windows = np.lib.stride_tricks.sliding_window_view(self._padded_array(x), (3, 3), (1, 2))
        windows = windows[:, : rows * OUTPUTS, : columns * OUTPUTS]
        direct = np.einsum("nhwcpq,pqco->nhwo", windows, w).reshape(tiles.shape)
        kept = np.where(np.isfinite(tiles).all((2, 4, 5), keepdims=True), tiles, direct)
        return kept.reshape(batch, rows * OUTPUTS, columns * OUTPUTS, w.shape[3])[
            :, :height, :width
        ]
