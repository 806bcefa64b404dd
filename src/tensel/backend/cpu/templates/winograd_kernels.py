"""The micro-kernels that transform one tile of a Winograd convolution, for any number of channels.

The transforms mix all pixels of a tile, so each output gets a rounding error of the size of the
tile's largest pixel, even if that is outside its window. So the input's transform also measures the
energy of each window: its sum of squares, with each channel weighted by its importance.
"""

from __future__ import annotations

import math
from functools import cache, reduce

from tensel import tir
from tensel.backend.cpu.templates.dot_kernel import horizontal_sums
from tensel.backend.cpu.templates.microkernel import vector_index
from tensel.relax.op.internal.winograd import (
    INPUT_TRANSFORM,
    INPUTS,
    OUTPUT_TRANSFORM,
    OUTPUTS,
    transform,
)
from tensel.tir.builder import NestBuilder
from tensel.tir.expr import PrimExpr, as_expr
from tensel.tir.op import fold_lanes

# A tile is balanced if the energies of its windows are within this ratio. Then no output takes the
# rounding error of values over 8 times the size of its own.
_ENERGY_RATIO = 64


def _sizes(*names: str) -> list[tir.Var]:
    return [tir.Var(name, "int64") for name in names]


@cache
def input_kernel(lanes: int) -> tir.PrimFunc:
    """Transforms 6 by 6 pixels into one row of each plane, and sets `is_balanced`.

    Only the first `rows` by `columns` windows count, since the others are outside the result.
    """
    scalars = _sizes("channels", "row_stride", "pixel_stride", "plane_stride", "rows", "columns")
    channels, row_stride, pixel_stride, plane_stride, rows, columns = scalars
    side, one = as_expr(INPUTS, "int64"), as_expr(1, "int64")
    pixels = tir.Buffer(
        [side, side, channels], "float32", "pixels", [row_stride, pixel_stride, one]
    )
    importance = tir.Buffer([channels], "float32", "importance")
    planes = tir.Buffer([side * side, channels], "float32", "planes", [plane_stride, one])
    is_balanced = tir.Buffer([one], "bool", "is_balanced")
    nest, whole = NestBuilder(), vector_index(0, lanes)
    half = nest.allocate([INPUTS, INPUTS, lanes], "float32", "half")
    energies = nest.allocate([INPUTS, INPUTS, lanes], "float32", "energies")
    with nest.grid([INPUTS, INPUTS]) as (i, j):
        nest.store(energies, [i, j, whole], 0)
    with nest.loop(tir.ceildiv(channels, lanes), "vector") as vector:
        # The last vector overlaps the one before it, so that no load needs a mask.
        first = nest.let("first", tir.min(vector * lanes, channels - lanes))
        is_new = tir.Ramp(0, 1, lanes) >= (vector * lanes - first).astype("int32")
        own = vector_index(first, lanes)
        weight = nest.let("weight", tir.Select.of(is_new, importance[own], 0))
        with nest.loop(INPUTS, "j") as j:
            column = [nest.let("pixel", pixels[row, j, own]) for row in range(INPUTS)]
            for row, value in enumerate(transform(nest, INPUT_TRANSFORM, column)):
                nest.store(half, [row, j, whole], value)
                energy = energies[row, j, whole]
                nest.assign(energy, energy + column[row] * weight * column[row])
        with nest.loop(INPUTS, "i") as i:
            values = [half[i, k, whole] for k in range(INPUTS)]
            for k, value in enumerate(transform(nest, INPUT_TRANSFORM, values)):
                nest.store(planes, [i * INPUTS + k, own], value)
    nest.store(is_balanced, [0], _is_balanced(nest, energies, lanes, rows, columns))
    buffers = pixels, importance, planes, is_balanced
    arguments: list[tir.Buffer | tir.Var] = [*buffers, *scalars]
    return tir.PrimFunc(arguments, nest.finish(), attrs={"tir.noalias": True})


def _is_balanced(
    nest: NestBuilder, energies: tir.Buffer, lanes: int, rows: PrimExpr, columns: PrimExpr
) -> PrimExpr:
    """`energies` has a vector of partial sums for each pixel. A NaN or an infinity gives False."""
    whole, count = vector_index(0, lanes), OUTPUTS**2
    across = nest.allocate([INPUTS, OUTPUTS, lanes], "float32", "across")
    with nest.grid([INPUTS, OUTPUTS]) as (i, j):
        nest.store(
            across, [i, j, whole], reduce(tir.Add, (energies[i, j + q, whole] for q in range(3)))
        )
    partial = nest.allocate([OUTPUTS * lanes], "float32", "partial")
    windows = nest.allocate([count], "float32", "windows")
    with nest.loop(OUTPUTS, "i") as i:
        for k in range(OUTPUTS):
            # A window outside the result repeats one inside it.
            row, column = tir.min(i, rows - 1), tir.min(k, columns - 1)
            total = reduce(tir.Add, (across[row + p, column, whole] for p in range(3)))
            nest.store(partial, [vector_index(k * lanes, lanes)], total)
        sums = horizontal_sums(partial[vector_index(0, OUTPUTS * lanes)], lanes)
        nest.store(windows, [vector_index(i * OUTPUTS, OUTPUTS)], sums)
    found = nest.let("found", windows[vector_index(0, count)])
    least, most = (nest.let("bound", fold_lanes(found, each)) for each in (tir.Min, tir.Max))
    return (most <= least * _ENERGY_RATIO) & (most < math.inf)


@cache
def output_kernel(lanes: int) -> tir.PrimFunc:
    """Transforms one row of each plane into 4 by 4 pixels, each of `vectors` whole vectors."""
    vectors, plane_stride = scalars = _sizes("vectors", "plane_stride")
    count, side, one = (as_expr(each, "int64") for each in (INPUTS**2, OUTPUTS, 1))
    planes = tir.Buffer([count, vectors * lanes], "float32", "planes", [plane_stride, one])
    pixels = tir.Buffer([side, side, vectors * lanes], "float32", "pixels")
    nest, whole = NestBuilder(), vector_index(0, lanes)
    half = nest.allocate([OUTPUTS, INPUTS, lanes], "float32", "half")
    with nest.loop(vectors, "vector") as vector:
        own = vector_index(vector * lanes, lanes)
        with nest.loop(INPUTS, "j") as j:
            column = [planes[row * INPUTS + j, own] for row in range(INPUTS)]
            for row, value in enumerate(transform(nest, OUTPUT_TRANSFORM, column)):
                nest.store(half, [row, j, whole], value)
        with nest.loop(OUTPUTS, "i") as i:
            values = [half[i, k, whole] for k in range(INPUTS)]
            for k, value in enumerate(transform(nest, OUTPUT_TRANSFORM, values)):
                nest.store(pixels, [i, k, own], value)
    arguments: list[tir.Buffer | tir.Var] = [planes, pixels, *scalars]
    return tir.PrimFunc(arguments, nest.finish(), attrs={"tir.noalias": True})
