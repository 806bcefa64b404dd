"""Quantises each row of a matmul's input to 8 bits as the model runs, after rotating it.

A few channels of a trained network are often tens of times larger than the rest, and a row's scale
would leave the rest few bits. An orthogonal matrix R spreads each channel over up to 64, and since
`x @ w = (x @ R) @ (R @ w)`, the weights can undo it (compare QuaRot: Ashkboos and others, 2024).

R is a Kronecker power of the Hadamard matrix that maps four numbers `x` to `sum(x) / 2 - x`. The
four lie a quarter of the row apart, then a sixteenth and a 64th, so that no step needs a shuffle.
"""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from tensel import te, tir
from tensel.ir import dtype as dtypes
from tensel.relax.op.definition import Shape
from tensel.relax.op.math.quantization import MAX_CODE, MIN_SCALE
from tensel.relax.op.math.reductions import Reader
from tensel.relax.op.portable_nest import NestOperator, PortableNest
from tensel.relax.op.shape_rules import ShapeRules, among, need_least_rank
from tensel.tir.builder import NestBuilder
from tensel.tir.expr import PrimExpr
from tensel.tir.op import product, reinterpret, unravel

# The dtypes that codes may have, and the code of 0 in each.
ZERO_POINTS = {"uint8": 128, "int8": 0, "int16": 0, "int32": 0}
_MOST_STEPS = 3
# Adding this leaves a float32 no bits for a fraction, so its last bits hold the nearest integer.
_ROUNDER, _ROUNDER_BITS = 1.5 * 2**23, 0x4B400000


def rotation_steps(depth: int) -> int:
    """How many times a row of this length can be quartered."""
    return max(steps for steps in range(_MOST_STEPS + 1) if depth % 4**steps == 0)


def rotated(array: np.ndarray, steps: int, axis: int) -> np.ndarray:
    """The array times R along a negative `axis`. R is its own inverse."""
    before, depth, after = array.shape[:axis], array.shape[axis], array.shape[axis:][1:]
    for step in range(steps):
        quarters = array.reshape(*before, 4**step, 4, depth // 4 ** (step + 1), *after)
        array = (quarters.sum(axis - 1, keepdims=True) / 2 - quarters).reshape(array.shape)
    return array


def nearest_integer(nest: NestBuilder, value: PrimExpr, offset: int = 0) -> PrimExpr:
    """A small float32, or a vector of them, rounded to int32, plus `offset`."""
    rounded = nest.let("scaled", value) + _ROUNDER
    bits = reinterpret(dtypes.with_element(value.dtype, "int32"), rounded)
    return bits - (_ROUNDER_BITS - offset)


def _rotation_step(nest: PortableNest, values: Reader, parts: int, depth: PrimExpr) -> Reader:
    """Mixes the quarters of each part of a row. In place, loads would wait for masked stores."""
    mixed, length = nest.allocate([depth], "float32", "mixed"), depth // (4 * parts)
    with nest.rows([parts, length]) as (part, k):
        places = [(part * 4 + quarter) * length + k for quarter in range(4)]
        old = [nest.let("old", values(place)) for place in places]
        half = nest.let("half", reduce(tir.Add, old) * 0.5)
        for place, value in zip(places, old, strict=True):
            nest.store(mixed, [place], half - value)
    return mixed.__getitem__


class QuantizeRows(NestOperator, name="quantize_rows"):
    """Gives the codes of the rotated rows, and each row's scale.

    A row that holds NaN or an infinity gets one as its scale, which carries it to the results.
    """

    steps: int
    dtype: str

    fixed_outputs = 2
    domain = "floats"

    def result_dtype(self, *operands: str) -> Any:
        return [among("the dtype of the codes", self.dtype, ZERO_POINTS), "float32"]

    def result_shape(self, rules: ShapeRules, x: te.Tensor) -> list[Shape]:
        need_least_rank("the data", x.shape, 1)
        rules.require_groups(x.shape[-1], 4**self.steps)
        return [x.shape, (*x.shape[:-1], 1)]

    def write(self, nest: PortableNest, results: Any, x: te.Tensor) -> None:
        (codes, scales), (*rows, depth) = results, x.shape
        with nest.tasks(product(rows), "row") as number:
            row = [nest.let("index", each) for each in unravel(number, rows)]

            def read(k: PrimExpr) -> PrimExpr:
                return x[*row, k].astype("float32")

            values: Reader = read
            for step in range(self.steps):
                values = _rotation_step(nest, values, 4**step, depth)
            # The bits of magnitudes order as they do, with NaN above all, and compare faster.
            peak = nest.variable("peak", tir.const(0, "int32"))
            with nest.rows([depth]) as (k,):
                nest.assign(peak, tir.max(peak, reinterpret("int32", tir.abs(values(k)))))
            step_size = reinterpret("float32", peak) * (1 / MAX_CODE)
            scale = nest.let("scale", tir.max(step_size, MIN_SCALE))
            nest.store(scales, [*row, 0], scale)
            factor = nest.let("factor", 1 / scale)
            with nest.rows([depth]) as (k,):
                code = nearest_integer(nest, values(k) * factor, ZERO_POINTS[self.dtype])
                nest.store(codes, [*row, k], code.astype(self.dtype))

    def evaluate(self, x: np.ndarray) -> Any:
        values = rotated(x.astype(np.float32), self.steps, -1)
        peaks = np.abs(values).max(-1, keepdims=True, initial=0)
        scales = np.maximum(peaks * np.float32(1 / MAX_CODE), np.float32(MIN_SCALE))
        codes = np.nan_to_num(np.rint(values * (1 / scales))) + ZERO_POINTS[self.dtype]
        return codes.astype(self.dtype), scales
