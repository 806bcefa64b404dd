"""The loops that compute one tile of a Winograd convolution. `winograd` explains the algorithm."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from tensel import te, tir
from tensel.relax.op.portable_nest import PortableNest
from tensel.tir.expr import ExprLike, PrimExpr

# The side of a tile in output pixels, and in the input pixels that it reads.
OUTPUTS, INPUTS = 4, 6
# A tile is transformed if the energies of its windows, which are sums of squares, are within this
# ratio. Then no output takes the rounding error of values over 8 times the size of its own.
_ENERGY_RATIO = 64

# Gives the element of one zero-padded image at a row, a column and a channel.
PixelReader = Callable[[PrimExpr, PrimExpr, ExprLike], PrimExpr]

# The points at which the polynomials are evaluated, besides infinity. These two pairs err about a
# quarter as much as 1 and 2 do, and the matrices below are still exact in float32.
POINTS = 0, 5 / 8, -5 / 8, 3 / 2, -3 / 2


def _with_roots(roots: Sequence[float]) -> list[float]:
    """The coefficients of the monic polynomial with these roots, from the constant one up."""
    return [*np.poly(roots)[::-1].tolist(), 0][:INPUTS]


# B^T and A^T.
INPUT_TRANSFORM = [_with_roots([q for q in POINTS if q != p]) for p in (*POINTS, math.inf)]
OUTPUT_TRANSFORM = [[*(p**i for p in POINTS), int(i == OUTPUTS - 1)] for i in range(OUTPUTS)]

# The output channels that a direct convolution computes at once, so that their sums are few enough
# for registers.
_DIRECT_WIDTH = 32


class Tile(NamedTuple):
    """A tile's place and first output, and how many of its rows and columns are in the result."""

    number: PrimExpr
    image: PrimExpr
    top: PrimExpr
    left: PrimExpr
    rows: PrimExpr
    columns: PrimExpr


def _transform(
    nest: PortableNest, matrix: list[list[float]], vector: Sequence[PrimExpr]
) -> list[PrimExpr]:
    """`matrix @ vector`, with each element loaded only once, and no term for a coefficient of 0."""
    values = [nest.let("value", value) for value in vector]
    terms = (
        (x * factor for x, factor in zip(values, row, strict=True) if factor) for row in matrix
    )
    return [reduce(tir.Add, each) for each in terms]


def transform_input(nest: PortableNest, tile: Tile, planes: te.Tensor, read: PixelReader) -> None:
    channels = planes.shape[2]
    half = nest.allocate([INPUTS, INPUTS, channels], planes.dtype, "half")
    with nest.rows([INPUTS, channels]) as (j, c):
        column = [read(tile.top + i, tile.left + j, c) for i in range(INPUTS)]
        for i, value in enumerate(_transform(nest, INPUT_TRANSFORM, column)):
            nest.store(half, [i, j, c], value)
    with nest.rows([INPUTS, channels]) as (row, c):
        values = [half[row, k, c] for k in range(INPUTS)]
        for k, value in enumerate(_transform(nest, INPUT_TRANSFORM, values)):
            nest.store(planes, [row * INPUTS + k, tile.number, c], value)


def is_balanced(least: Any, most: Any) -> Any:
    """Whether a tile is safe to transform, given the least and greatest energy of its windows."""
    return (most <= least * _ENERGY_RATIO) & (most < math.inf)


def is_tile_balanced(nest: PortableNest, tile: Tile, read_energy: PixelReader, dtype: str) -> Any:
    least = nest.variable("least", tir.const(math.inf, dtype))
    most = nest.variable("most", tir.const(0, dtype))
    with nest.rows([tile.rows, tile.columns]) as (i, j):
        pixels = (read_energy(tile.top + i + p, tile.left + j + q, 0) for p, q in np.ndindex(3, 3))
        window = nest.let("window", reduce(tir.Add, pixels))
        nest.assign(least, tir.min(least, window))
        nest.assign(most, tir.max(most, window))
    return is_balanced(least, most)


def transform_output(nest: PortableNest, tile: Tile, y: te.Tensor, planes: te.Tensor) -> None:
    channels = y.shape[3]
    half = nest.allocate([OUTPUTS, INPUTS, channels], y.dtype, "half")
    with nest.rows([INPUTS, channels]) as (j, c):
        column = [planes[i * INPUTS + j, tile.number, c] for i in range(INPUTS)]
        for i, value in enumerate(_transform(nest, OUTPUT_TRANSFORM, column)):
            nest.store(half, [i, j, c], value)
    with nest.rows([tile.rows, channels]) as (row, c):
        values = [half[row, k, c] for k in range(INPUTS)]
        for k, value in enumerate(_transform(nest, OUTPUT_TRANSFORM, values)):
            with nest.when(k < tile.columns):
                nest.store(y, [tile.image, tile.top + row, tile.left + k, c], value)


def convolve_directly(
    nest: PortableNest, tile: Tile, y: te.Tensor, read: PixelReader, w: te.Tensor
) -> None:
    """Computes one row of the tile at a time, for as many output channels as stay in registers."""
    inputs, outputs = w.shape[2:]
    patch = nest.allocate([INPUTS, INPUTS, inputs], y.dtype, "patch")
    with nest.rows(patch.shape) as (i, j, c):
        nest.store(patch, [i, j, c], read(tile.top + i, tile.left + j, c))
    with nest.grid([tir.ceildiv(outputs, _DIRECT_WIDTH), tile.rows]) as (block, row):
        first = block * _DIRECT_WIDTH
        width = tir.min(outputs - first, _DIRECT_WIDTH)
        with nest.rows([tile.columns, width]) as (k, o):
            nest.store(y, [tile.image, tile.top + row, tile.left + k, first + o], 0)
        # Each filter tap starts a fresh sum, which keeps the rounding error small.
        with nest.grid([3, 3]) as (p, q):
            sums = nest.allocate([OUTPUTS, _DIRECT_WIDTH], y.dtype, "sums")
            with nest.rows(sums.shape) as (k, o):
                nest.store(sums, [k, o], 0)
            with nest.rows([inputs, width]) as (c, o):
                for pixel in range(OUTPUTS):
                    term = patch[row + p, pixel + q, c] * w[p, q, c, first + o]
                    nest.store(sums, [pixel, o], sums[pixel, o] + term)
            with nest.rows([tile.columns, width]) as (k, o):
                at = tile.image, tile.top + row, tile.left + k, first + o
                nest.store(y, at, y[at] + sums[k, o])
