"""Winograd's convolution F(4x4, 3x3): 36 multiplications give 16 outputs, in place of 144.

The output is cut into tiles of 4 by 4 pixels. For the 6 by 6 input pixels `d` of a tile and a
filter `g`, the tile is `A^T ((G g G^T) * (B^T d B)) A` (Lavin and Gray, 2016). One of the 36
positions, taken over all tiles and channels, is a "plane". Summing the elementwise products over
the input channels is then one matmul for each plane, between `WinogradInput` and `WinogradOutput`.
The matrices follow from `POINTS`, by polynomial interpolation.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tensel import te, tir
from tensel.relax.expr import Call, Constant, Expr
from tensel.relax.op.definition import Shape
from tensel.relax.op.internal.winograd_tiles import (
    INPUT_TRANSFORM,
    INPUTS,
    OUTPUT_TRANSFORM,
    OUTPUTS,
    POINTS,
    PixelReader,
    Tile,
    convolve_directly,
    is_balanced,
    is_tile_balanced,
    transform_input,
    transform_output,
)
from tensel.relax.op.math import reductions
from tensel.relax.op.math.arithmetic import multiply
from tensel.relax.op.portable_nest import NestOperator, PortableNest
from tensel.relax.op.shape_rules import ShapeRules, need_rank
from tensel.tir.expr import ExprLike, PrimExpr
from tensel.tir.op import product, unravel

# G.
_FILTER_TRANSFORM = np.array(
    [
        *(np.array([1, p, p * p]) / math.prod(p - q for q in POINTS if q != p) for p in POINTS),
        [0, 0, 1],
    ]
)


def transform_weights(weights: np.ndarray) -> np.ndarray:
    """Transforms filters of shape (3, 3, inputs, outputs) into planes: (36, inputs, outputs)."""
    transform = np.kron(_FILTER_TRANSFORM, _FILTER_TRANSFORM).astype(weights.dtype)
    planes: np.ndarray = transform @ weights.reshape(9, -1)
    return planes.reshape(INPUTS**2, *weights.shape[2:])


def pixel_energies(x: Expr, weights: np.ndarray) -> Call:
    """Each pixel's sum of squares over the channels, each weighted by how large its filters are."""
    importance = np.square(weights, dtype=np.float64).sum((0, 1, 3))
    # The lower limit keeps the terms from becoming subnormal.
    importance = np.maximum(importance / (importance.max() or 1), 2.0**-40)
    terms = multiply(multiply(x, x), Constant(importance.astype(weights.dtype)))
    return reductions.sum(terms, 3, keepdims=True)


class _TiledTransform(NestOperator):
    """The geometry of both transforms. Images are NHWC, and `padding` is the convolution's."""

    padding: tuple[int, ...]

    domain = "floats"

    def _output_size(self, shape: Sequence[Any]) -> list[Any]:
        """The height and width of the convolution's result, for images of this shape."""
        return [shape[1 + axis] + (sum(self.padding[axis::2]) - 2) for axis in range(2)]

    def tile_grid(self, shape: Sequence[Any]) -> list[Any]:
        """The batch size, and the numbers of tiles down and across each image."""
        return [shape[0], *((size + OUTPUTS - 1) // OUTPUTS for size in self._output_size(shape))]

    def _check(self, rules: ShapeRules, x: te.Tensor) -> None:
        need_rank("the images", x.shape, 4)
        for size in self._output_size(x.shape):
            rules.require(size > 0, "a window of 3 does not fit in {}, with the padding", size + 2)

    @contextmanager
    def _each_tile(self, nest: PortableNest, x: te.Tensor) -> Iterator[Tile]:
        grid, (height, width) = self.tile_grid(x.shape), self._output_size(x.shape)
        with nest.tasks(product(grid), "tile") as number:
            image, row, column = unravel(number, grid)
            top, left = nest.let("top", row * OUTPUTS), nest.let("left", column * OUTPUTS)
            rows = nest.let("rows", tir.min(height - top, OUTPUTS))
            columns = nest.let("columns", tir.min(width - left, OUTPUTS))
            yield Tile(number, nest.let("image", image), top, left, rows, columns)

    def _padded_reader(self, x: te.Tensor, image: PrimExpr) -> PixelReader:
        def read(row: PrimExpr, column: PrimExpr, channel: ExprLike) -> PrimExpr:
            i, j = row - self.padding[0], column - self.padding[1]
            inside = (j >= 0) & (j < x.shape[2]) & (i >= 0) & (i < x.shape[1])
            return tir.if_then_else(inside, x[image, i, j, channel], tir.const(0, x.dtype))

        return read

    def _padded_array(self, x: np.ndarray) -> np.ndarray:
        ends = [(self.padding[axis], self.padding[axis + 2] + OUTPUTS) for axis in range(2)]
        return np.pad(x.astype(np.float64), [(0, 0), *ends, (0, 0)])


class WinogradInput(_TiledTransform, name="winograd_input"):
    """Transforms images into planes, of shape (36, tiles, channels)."""

    def result_shape(self, rules: ShapeRules, x: te.Tensor) -> Shape:
        self._check(rules, x)
        return INPUTS**2, product(self.tile_grid(x.shape)), x.shape[3]

    def write(self, nest: PortableNest, planes: te.Tensor, x: te.Tensor) -> None:
        with self._each_tile(nest, x) as tile:
            transform_input(nest, tile, planes, self._padded_reader(x, tile.image))

    def evaluate(self, x: np.ndarray) -> Any:
        batch, rows, columns = self.tile_grid(x.shape)
        windows = np.lib.stride_tricks.sliding_window_view(
            self._padded_array(x), (INPUTS,) * 2, (1, 2)
        )
        tiles = windows[:, ::OUTPUTS, ::OUTPUTS][:, :rows, :columns]
        planes = np.einsum("ai,bj,nhwcij->abnhwc", INPUT_TRANSFORM, INPUT_TRANSFORM, tiles)
        return planes.reshape(INPUTS**2, batch * rows * columns, x.shape[3])


class WinogradOutput(_TiledTransform, name="winograd_output"):
    """Transforms the planes that the matmuls give back into images.

    The other operands are the input images, the weights and `pixel_energies`. The transforms mix
    all pixels of a tile, so each output gets a rounding error of the size of the tile's largest
    pixel, even if that is outside its window. A tile whose windows differ much in energy, or hold a
    NaN or an infinity, is therefore convolved directly instead.
    """

    operands = ("tensor", "tensor", "tensor", "tensor")

    def result_shape(
        self, rules: ShapeRules, planes: te.Tensor, x: te.Tensor, w: te.Tensor, energies: te.Tensor
    ) -> Shape:
        self._check(rules, x)
        need_rank("the weights", w.shape, 4)
        rules.same_shape(w.shape[:3], rules.simplify([3, 3, x.shape[3]]), "the weights")
        expected = rules.simplify([INPUTS**2, product(self.tile_grid(x.shape)), w.shape[3]])
        rules.same_shape(planes.shape, expected, "the planes")
        rules.same_shape(energies.shape, rules.simplify([*x.shape[:3], 1]), "the energies")
        return x.shape[0], *self._output_size(x.shape), w.shape[3]

    def write(self, nest: PortableNest, y: te.Tensor, *operands: te.Tensor) -> None:
        planes, x, w, energies = operands
        with self._each_tile(nest, x) as tile:
            read_energy = self._padded_reader(energies, tile.image)
            with nest.when(is_tile_balanced(nest, tile, read_energy, energies.dtype)):
                transform_output(nest, tile, y, planes)
            with nest.otherwise():
                convolve_directly(nest, tile, y, self._padded_reader(x, tile.image), w)

    def evaluate(self, planes: np.ndarray, x: np.ndarray, w: np.ndarray, energies: Any) -> Any:
        batch, rows, columns = self.tile_grid(x.shape)
        height, width = self._output_size(x.shape)

        def windows(images: np.ndarray) -> np.ndarray:
            return np.lib.stride_tricks.sliding_window_view(
                self._padded_array(images), (3, 3), (1, 2)
            )[:, :height, :width]

        split = planes.astype(np.float64).reshape(INPUTS, INPUTS, batch, rows, columns, w.shape[3])
        tiles = np.einsum("ia,jb,abnhwc->nhiwjc", OUTPUT_TRANSFORM, OUTPUT_TRANSFORM, split)
        result = tiles.reshape(batch, rows * OUTPUTS, columns * OUTPUTS, w.shape[3])
        result = result[:, :height, :width]
        direct = np.einsum("nhwcpq,pqco->nhwo", windows(x), w)
        totals = windows(energies).sum((3, 4, 5))
        for image, *corner in np.ndindex(batch, rows, columns):
            tile = image, *(slice(each * OUTPUTS, (each + 1) * OUTPUTS) for each in corner)
            if not is_balanced(totals[tile].min(), totals[tile].max()):
                result[tile] = direct[tile]
        return result
