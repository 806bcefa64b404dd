"""Functions of a matrix that take iteration: its singular values, and its exponential."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensel import te, tir
from tensel.relax.op.definition import Shape
from tensel.relax.op.linalg.matrix_nests import (
    ONE,
    ZERO,
    MatrixOperator,
    each_matrix,
    filled,
    identity,
    largest,
    loaded,
    need_square,
    store_matrix,
    subtract_multiple,
    total,
)
from tensel.relax.op.portable_nest import PortableNest
from tensel.relax.op.shape_rules import ShapeRules, need_least_rank
from tensel.tir.buffer import Buffer
from tensel.tir.expr import PrimExpr

# Jacobi's method converges quadratically, in about ten sweeps. The limit only ensures an end.
_MOST_SWEEPS = 60
# Two rows count as orthogonal if the cosine of their angle is below this.
_ORTHOGONAL = 2.0**-51
# The square of a row this short, in a matrix scaled to 1, is too near underflow to steer by.
_NEGLIGIBLE_SQUARE = 1e-290
# For a norm of at most 1/2, the series of the exponential is exact in float64 after so many terms.
_TAYLOR_TERMS = 14


class OrthogonalizeRows(MatrixOperator, name="orthogonalize_rows"):
    """One-sided Jacobi: rotates pairs of rows until all are orthogonal. Gives W = R @ A, and R.

    The lengths of W's rows are A's singular values, in no order, and R's rows are its left singular
    vectors.
    """

    fixed_outputs, passes = 2, 32

    def result_shape(self, rules: ShapeRules, x: te.Tensor) -> list[Shape]:
        need_least_rank("the matrices", x.shape, 2)
        return [x.shape, (*x.shape[:-1], x.shape[-2])]

    def write(self, nest: PortableNest, results: Any, x: te.Tensor) -> None:
        rows, columns = x.shape[-2:]
        with each_matrix(nest, x.shape[:-2]) as at:
            most = largest(
                nest,
                rows,
                lambda i: largest(nest, columns, lambda j: x[*at, i, j].astype("float64")),
            )
            unit = nest.let("unit", tir.Select.of(most == 0, ONE, most))
            w = filled(nest, [rows, columns], lambda i, j: x[*at, i, j].astype("float64") / unit)
            rotation = identity(nest, rows)
            sweeps, needed = nest.variable("sweeps", 0), nest.variable("needed", 1)
            with nest.repeat_while(sweeps < tir.min(needed, _MOST_SWEEPS)):
                nest.assign(sweeps, sweeps + 1)
                with nest.loop(rows, "q") as q, nest.loop(q, "p") as p:
                    a, b, overlap = (_dot(nest, w, *pair) for pair in ((p, p), (q, q), (p, q)))
                    is_askew = tir.abs(overlap) > tir.sqrt(a) * tir.sqrt(b) * _ORTHOGONAL
                    with nest.when(is_askew & (tir.min(a, b) > _NEGLIGIBLE_SQUARE)):
                        _rotate(nest, [w, rotation], p, q, b - a, overlap * 2)
                        nest.assign(needed, sweeps + 1)
            with nest.rows([rows, columns]) as cell:
                nest.store(results[0], [*at, *cell], (w[*cell] * unit).astype(x.dtype))
            store_matrix(nest, results[1], at, rotation)

    def evaluate(self, x: np.ndarray) -> Any:
        rows, columns = x.shape[-2:]
        most = np.abs(x.astype(np.float64)).max((-2, -1), keepdims=True, initial=0)
        unit = np.where(most == 0, 1, most)
        both = np.concatenate([x / unit, np.tile(np.eye(rows), (*x.shape[:-2], 1, 1))], -1)
        for at in np.ndindex(x.shape[:-2]):
            for _ in range(_MOST_SWEEPS):
                if not _sweep_array(both[at], columns):
                    break
        return both[..., :columns] * unit, both[..., columns:]


def _dot(nest: PortableNest, matrix: Buffer, p: PrimExpr, q: PrimExpr) -> PrimExpr:
    return total(nest, matrix.shape[1], lambda j: matrix[p, j] * matrix[q, j])


def _tangent(sqrt: Callable[..., Any], where: Callable[..., Any], gap: Any, twice: Any) -> Any:
    """Of the smaller angle that makes two rows orthogonal.

    `gap` is the difference of their squared lengths, and `twice` is twice their dot product.
    """
    root = sqrt(gap * gap + twice * twice)
    return twice / where(gap < 0, gap - root, gap + root)


def _rotate(
    nest: PortableNest,
    matrices: list[Buffer],
    p: PrimExpr,
    q: PrimExpr,
    gap: PrimExpr,
    twice: PrimExpr,
) -> None:
    unit = nest.let("unit", tir.max(tir.abs(gap), tir.abs(twice)))
    tangent = nest.let("tangent", _tangent(tir.sqrt, tir.Select.of, gap / unit, twice / unit))
    cosine = nest.let("cosine", ONE / tir.sqrt(tangent * tangent + 1))
    for matrix in matrices:
        with nest.rows([matrix.shape[1]]) as (j,):
            first, second = nest.let("first", matrix[p, j]), nest.let("second", matrix[q, j])
            nest.store(matrix, [p, j], (first - tangent * second) * cosine)
            nest.store(matrix, [q, j], (second + tangent * first) * cosine)


def _sweep_array(both: np.ndarray, columns: int) -> bool:
    """Rotates each pair of rows by their first columns. Returns whether any pair needed it."""
    has_rotated = False
    for q, p in zip(*np.tril_indices(len(both), -1), strict=True):
        first, second = both[p, :columns], both[q, :columns]
        a, b, overlap = first @ first, second @ second, first @ second
        if abs(overlap) > np.sqrt(a) * np.sqrt(b) * _ORTHOGONAL and min(a, b) > _NEGLIGIBLE_SQUARE:
            unit = max(abs(b - a), abs(2 * overlap))
            t = _tangent(np.sqrt, np.where, (b - a) / unit, 2 * overlap / unit)
            both[[p, q]] = np.array([[1, -t], [t, 1]]) @ both[[p, q]] / np.sqrt(t * t + 1)
            has_rotated = True
    return has_rotated


class MatrixExponential(MatrixOperator, name="matrix_exp"):
    """By scaling and squaring: exp(A) is Taylor's series of A / 2**s, squared `s` times."""

    like, passes = 0, 48

    def check_shapes(self, rules: ShapeRules, x: te.Tensor) -> None:
        need_square(rules, x)

    def write(self, nest: PortableNest, y: te.Tensor, x: te.Tensor) -> None:
        size = x.shape[-1]
        with each_matrix(nest, x.shape[:-2]) as at:
            a = loaded(nest, x, at)
            norm = largest(nest, size, lambda i: total(nest, size, lambda j: tir.abs(a[i, j])))
            scale, squarings = nest.variable("scale", ONE), nest.variable("squarings", 0)
            with nest.repeat_while((norm * scale > 0.5) & (norm < math.inf)):
                nest.assign(scale, scale / 2)
                nest.assign(squarings, squarings + 1)
            e, product = (filled(nest, [size, size], lambda i, j: ZERO) for _ in range(2))

            def replace_by(left: Buffer, combine: Callable[..., PrimExpr]) -> None:
                """Sets each element of `e` to a function of those of `left` and `left @ e`."""
                with nest.loop(size, "i") as i, nest.loop(size, "k") as k:
                    subtract_multiple(nest, (product, i), -left[i, k], (e, k))
                with nest.rows([size, size]) as cell:
                    nest.store(e, cell, combine(left[*cell], product[*cell]))
                    nest.store(product, cell, ZERO)

            # Horner's rule, on the series without its first term.
            with nest.loop(_TAYLOR_TERMS, "step") as step:
                factor = nest.let("factor", scale / (_TAYLOR_TERMS - step).astype("float64"))
                replace_by(a, lambda own, times: own * factor + times * factor)
            with nest.rows([size]) as (i,):
                nest.store(e, [i, i], e[i, i] + 1)
            with nest.loop(squarings, "step"):
                replace_by(e, lambda own, times: times)
            store_matrix(nest, y, at, e)

    def evaluate(self, x: np.ndarray) -> Any:
        result, unit = x.astype(np.float64), np.eye(x.shape[-1])
        for at in np.ndindex(x.shape[:-2]):
            norm = np.abs(result[at]).sum(-1).max(initial=0)
            squarings, e = max(int(np.frexp(norm)[1]) + 1, 0), unit
            for term in range(_TAYLOR_TERMS, 0, -1):
                e = unit + np.ldexp(result[at], -squarings) @ e / term
            result[at] = np.linalg.matrix_power(e, 2**squarings)
        return result
