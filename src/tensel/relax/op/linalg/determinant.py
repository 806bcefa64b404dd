"""Determinants, by Gaussian elimination with partial pivoting, in float64."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensel import te, tir
from tensel.relax.op.definition import Shape
from tensel.relax.op.math.reductions import widened_array
from tensel.relax.op.portable_nest import NestOperator, PortableNest
from tensel.relax.op.selection.sorting_loops import is_less
from tensel.relax.op.shape_rules import ShapeRules, need_least_rank
from tensel.tir.buffer import Buffer
from tensel.tir.expr import PrimExpr
from tensel.tir.op import product, unravel


def _eliminate(nest: PortableNest, matrix: Buffer, column: PrimExpr) -> PrimExpr:
    """Swaps in the pivot row and updates the rows below it. Returns a factor of the determinant.

    The factor is the pivot, negated if two rows were swapped.
    """
    rest = matrix.shape[0] - column - 1
    best = nest.variable("best", column)
    with nest.loop(rest, "i") as i:
        held, new = (tir.abs(matrix[row, column]) for row in (best, column + 1 + i))
        nest.assign(best, tir.Select.of(is_less(held, new), column + 1 + i, best))
    chosen = nest.let("chosen", best)
    with nest.rows([rest + 1]) as (j,):
        upper = nest.let("upper", matrix[column, column + j])
        nest.store(matrix, [column, column + j], matrix[chosen, column + j])
        nest.store(matrix, [chosen, column + j], upper)
    pivot = nest.let("pivot", matrix[column, column])
    with nest.loop(rest, "i") as i:
        row = column + 1 + i
        factor = nest.let("factor", tir.Select.of(pivot == 0, pivot, matrix[row, column] / pivot))
        with nest.rows([rest]) as (j,):
            k = column + 1 + j
            nest.store(matrix, [row, k], matrix[row, k] - factor * matrix[column, k])
    return tir.Select.of(chosen == column, pivot, -pivot)


class Determinant(NestOperator, name="det"):
    """The determinant of each matrix in the last two axes."""

    domain = "floats"

    def result_shape(self, rules: ShapeRules, x: te.Tensor) -> Shape:
        need_least_rank("the matrices", x.shape, 2)
        rules.equal(x.shape[-2], x.shape[-1], "the numbers of rows and columns")
        return x.shape[:-2]

    def write(self, nest: PortableNest, result: te.Tensor, x: te.Tensor) -> None:
        shape, size = result.shape, x.shape[-1]
        with nest.tasks(product(shape), "matrix") as number:
            at = [nest.let("index", each) for each in unravel(number, shape)]
            matrix = nest.allocate([size, size], "float64", "matrix")
            with nest.rows([size, size]) as cell:
                nest.store(matrix, cell, x[*at, *cell].astype("float64"))
            total = nest.variable("total", tir.const(1, "float64"))
            with nest.loop(size, "column") as column:
                nest.assign(total, total * _eliminate(nest, matrix, column))
            nest.store(result, at, total.astype(x.dtype))

    def evaluate(self, x: np.ndarray) -> Any:
        return np.linalg.det(widened_array(x))
