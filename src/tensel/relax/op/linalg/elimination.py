"""Gaussian elimination: LU and Cholesky factors, determinants, and triangular systems.

Pivots and failures are numbered from 1, as in LAPACK. An `info` of 0 means success.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tensel import te, tir
from tensel.relax.op.definition import Shape, in_domain
from tensel.relax.op.linalg.matrix_nests import (
    ONE,
    ZERO,
    MatrixOperator,
    divide_row,
    each_matrix,
    filled,
    loaded,
    need_square,
    store_matrix,
    subtract_multiple,
)
from tensel.relax.op.math.reductions import widened_array
from tensel.relax.op.portable_nest import NestOperator, PortableNest
from tensel.relax.op.selection.sorting_loops import is_less
from tensel.relax.op.shape_rules import ShapeRules, need_least_rank
from tensel.tir.buffer import Buffer
from tensel.tir.expr import PrimExpr


def _eliminate(nest: PortableNest, matrix: Buffer, column: PrimExpr) -> PrimExpr:
    """One step of an LU factorisation in place. Returns the row that it swapped in as the pivot."""
    rest = matrix.shape[0] - column - 1
    best = nest.variable("best", column)
    with nest.loop(rest, "i") as i:
        held, new = (tir.abs(matrix[row, column]) for row in (best, column + 1 + i))
        nest.assign(best, tir.Select.of(is_less(held, new), column + 1 + i, best))
    chosen = nest.let("chosen", best)
    with nest.rows([matrix.shape[1]]) as (j,):
        upper = nest.let("upper", matrix[column, j])
        nest.store(matrix, [column, j], matrix[chosen, j])
        nest.store(matrix, [chosen, j], upper)
    pivot = nest.let("pivot", matrix[column, column])
    with nest.loop(rest, "i") as i:
        row = column + 1 + i
        factor = nest.let("factor", tir.Select.of(pivot == 0, pivot, matrix[row, column] / pivot))
        nest.store(matrix, [row, column], factor)
        subtract_multiple(nest, (matrix, row), factor, (matrix, column), column + 1)
    return chosen


class Determinant(MatrixOperator, name="det"):
    """The determinant of each matrix in the last two axes."""

    def result_shape(self, rules: ShapeRules, x: te.Tensor) -> Shape:
        need_square(rules, x)
        return x.shape[:-2]

    def write(self, nest: PortableNest, result: te.Tensor, x: te.Tensor) -> None:
        with each_matrix(nest, result.shape) as at:
            matrix, total = loaded(nest, x, at), nest.variable("total", ONE)
            with nest.loop(x.shape[-1], "column") as column:
                chosen, pivot = _eliminate(nest, matrix, column), matrix[column, column]
                nest.assign(total, total * tir.Select.of(chosen == column, pivot, -pivot))
            nest.store(result, at, total.astype(x.dtype))

    def evaluate(self, x: np.ndarray) -> Any:
        return np.linalg.det(widened_array(x))


class LuFactor(MatrixOperator, name="lu_factor"):
    """LU with partial pivoting. Gives the factors in one matrix, the pivots, and `info`.

    The diagonal is that of U, since L has ones there. Step `i` swapped row `i` with the row
    `pivots[i]`. `info` is the first zero on the diagonal.
    """

    fixed_outputs = 3

    def result_dtype(self, *operands: str) -> Any:
        return in_domain("floats", *operands), "int32", "int32"

    def result_shape(self, rules: ShapeRules, x: te.Tensor) -> list[Shape]:
        need_least_rank("the matrices", x.shape, 2)
        return [x.shape, (*x.shape[:-2], tir.min(*x.shape[-2:])), x.shape[:-2]]

    def write(self, nest: PortableNest, results: Any, x: te.Tensor) -> None:
        factors, pivots, info = results
        with each_matrix(nest, info.shape) as at:
            matrix, failure = loaded(nest, x, at), nest.variable("failure", 0)
            with nest.loop(pivots.shape[-1], "column") as column:
                chosen = _eliminate(nest, matrix, column)
                nest.store(pivots, [*at, column], (chosen + 1).astype("int32"))
                with nest.when((matrix[column, column] == 0) & (failure == 0)):
                    nest.assign(failure, column + 1)
            store_matrix(nest, factors, at, matrix)
            nest.store(info, at, failure.astype("int32"))

    def evaluate(self, x: np.ndarray) -> Any:
        factors, batch, steps = x.astype(np.float64), x.shape[:-2], min(x.shape[-2:])
        pivots, info = np.zeros((*batch, steps), np.int32), np.zeros(batch, np.int32)
        for at in np.ndindex(batch):
            a = factors[at]
            for k in range(steps):
                row = k + int(np.argmax(np.abs(a[k:, k])))
                a[[k, row]], pivots[*at, k] = a[[row, k]], row + 1
                a[k + 1 :, k] /= a[k, k] or 1
                a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
                info[at] = info[at] or (k + 1) * (a[k, k] == 0)
        return factors, pivots, info


class PivotedRows(NestOperator, name="pivoted_rows"):
    """From the pivots of `LuFactor` and the number of rows: the source of each row of L @ U.

    A step that names a row outside the matrix swaps nothing.
    """

    operands, domain, fixed_dtype = ("tensor", "prim"), "integers", "int64"

    def result_shape(self, rules: ShapeRules, pivots: te.Tensor, rows: PrimExpr) -> Shape:
        need_least_rank("the pivots", pivots.shape, 1)
        rules.require(pivots.shape[-1] <= rows, "{} rows cannot have more pivots than that", rows)
        return *pivots.shape[:-1], rows

    def write(self, nest: PortableNest, y: te.Tensor, pivots: te.Tensor, rows: PrimExpr) -> None:
        with each_matrix(nest, y.shape[:-1]) as at:
            with nest.rows([rows]) as (i,):
                nest.store(y, [*at, i], i)
            with nest.loop(pivots.shape[-1], "i") as i:
                other = nest.let("other", pivots[*at, i].astype("int64") - 1)
                with nest.when((other >= 0) & (other < rows)):
                    held = nest.let("held", y[*at, i])
                    nest.store(y, [*at, i], y[*at, other])
                    nest.store(y, [*at, other], held)

    def evaluate(self, pivots: np.ndarray, rows: int) -> Any:
        order = np.tile(np.arange(rows), (*pivots.shape[:-1], 1))
        for (*at, i), pivot in np.ndenumerate(pivots):
            if 0 < pivot <= rows:
                order[*at, [i, pivot - 1]] = order[*at, [pivot - 1, i]]
        return order


class Cholesky(MatrixOperator, name="cholesky"):
    """The upper triangular U with U.T @ U = A, from the upper triangle of A; and `info`.

    `info` is the order of the first leading minor that is not positive definite. The factorisation
    stops there, and the rest of U holds what remained of A.
    """

    fixed_outputs = 2

    def result_dtype(self, *operands: str) -> Any:
        return in_domain("floats", *operands), "int32"

    def result_shape(self, rules: ShapeRules, x: te.Tensor) -> list[Shape]:
        need_square(rules, x)
        return [x.shape, x.shape[:-2]]

    def write(self, nest: PortableNest, results: Any, x: te.Tensor) -> None:
        (factor, info), size = results, x.shape[-1]
        with each_matrix(nest, info.shape) as at:
            u = filled(
                nest,
                [size, size],
                lambda i, j: tir.Select.of(i <= j, x[*at, i, j].astype("float64"), ZERO),
            )
            failure = nest.variable("failure", 0)
            with nest.loop(size, "k") as k, nest.when(failure == 0):
                with nest.when(u[k, k] > 0):
                    root = nest.let("root", tir.sqrt(u[k, k]))
                    nest.store(u, [k, k], root)
                    divide_row(nest, u, k, root, k + 1)
                    with nest.loop(size - k - 1, "i") as i:
                        row = k + 1 + i
                        subtract_multiple(nest, (u, row), u[k, row], (u, k), row)
                with nest.otherwise():
                    nest.assign(failure, k + 1)
            store_matrix(nest, factor, at, u)
            nest.store(info, at, failure.astype("int32"))

    def evaluate(self, x: np.ndarray) -> Any:
        factor, info = np.triu(x.astype(np.float64)), np.zeros(x.shape[:-2], np.int32)
        for at in np.ndindex(info.shape):
            for k, row in enumerate(u := factor[at]):
                if not row[k] > 0:
                    info[at] = k + 1
                    break
                row[k] = np.sqrt(row[k])
                row[k + 1 :] /= row[k]
                u[k + 1 :, k + 1 :] -= np.triu(np.outer(row[k + 1 :], row[k + 1 :]))
        return factor, info


class SolveTriangular(MatrixOperator, name="solve_triangular"):
    """The X with A @ X = B. It reads one triangle of A, and with `unit` not its diagonal."""

    upper: bool
    unit: bool

    operands, like = ("tensor", "tensor"), 1

    def check_shapes(self, rules: ShapeRules, a: te.Tensor, b: te.Tensor) -> None:
        need_square(rules, a)
        rules.same_shape(a.shape[:-1], b.shape[:-1], "the rows of the two sides")

    def write(self, nest: PortableNest, y: te.Tensor, a: te.Tensor, b: te.Tensor) -> None:
        size = b.shape[-2]

        def in_turn(step: PrimExpr) -> PrimExpr:
            return size - 1 - step if self.upper else step

        with each_matrix(nest, b.shape[:-2]) as at:
            x = loaded(nest, b, at)
            with nest.loop(size, "step") as step:
                row = in_turn(step)
                with nest.loop(step, "earlier") as earlier:
                    factor = a[*at, row, in_turn(earlier)].astype("float64")
                    subtract_multiple(nest, (x, row), factor, (x, in_turn(earlier)))
                if not self.unit:
                    divide_row(nest, x, row, a[*at, row, row].astype("float64"))
            store_matrix(nest, y, at, x)

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> Any:
        a, x, rows = a.astype(np.float64), b.astype(np.float64), range(b.shape[-2])
        for i in reversed(rows) if self.upper else rows:
            known = slice(i + 1, None) if self.upper else slice(i)
            x[..., i, :] -= (a[..., i, known, None] * x[..., known, :]).sum(-2)
            x[..., i, :] /= 1 if self.unit else a[..., i, i, None]
        return x
