"""QR by Householder reflections, in LAPACK's packed form and with its signs.

Reflection `k` is `I - tau[k] * outer(v, v)`. The vector `v` has zeros before position `k`, a one
there, and then what lies below the diagonal in column `k`. Q is the product of all of them.
"""

from __future__ import annotations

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
    length,
    loaded,
    store_matrix,
    subtract_multiple,
)
from tensel.relax.op.portable_nest import PortableNest
from tensel.relax.op.shape_rules import ShapeRules, need_least_rank
from tensel.tir.buffer import Buffer
from tensel.tir.expr import ExprLike, PrimExpr


def _reflect(
    nest: PortableNest,
    matrix: Buffer,
    sums: Buffer,
    k: PrimExpr,
    tau: PrimExpr,
    vector: Callable[[PrimExpr], PrimExpr],
    first: ExprLike,
) -> None:
    """Applies reflection `k` to the columns from `first` on. `sums` is room for one row."""
    below = matrix.shape[0] - k - 1
    with nest.when(tau != 0):
        with nest.rows([matrix.shape[1]]) as (j,):
            nest.store(sums, [0, j], matrix[k, j])
        with nest.loop(below, "i") as i:
            subtract_multiple(nest, (sums, 0), -vector(k + 1 + i), (matrix, k + 1 + i), first)
        subtract_multiple(nest, (matrix, k), tau, (sums, 0), first)
        with nest.loop(below, "i") as i:
            subtract_multiple(nest, (matrix, k + 1 + i), tau * vector(k + 1 + i), (sums, 0), first)


def _reflect_array(rows: np.ndarray, tau: float, below: np.ndarray) -> None:
    v = np.concatenate([[1], below])
    rows -= tau * np.outer(v, v @ rows)


class HouseholderQr(MatrixOperator, name="householder_qr"):
    """Gives R with the reflections below its diagonal, and their factors `tau`."""

    fixed_outputs, passes = 2, 2

    def result_shape(self, rules: ShapeRules, x: te.Tensor) -> list[Shape]:
        need_least_rank("the matrices", x.shape, 2)
        return [x.shape, (*x.shape[:-2], tir.min(*x.shape[-2:]))]

    def write(self, nest: PortableNest, results: Any, x: te.Tensor) -> None:
        (packed, taus), (rows, columns) = results, x.shape[-2:]
        with each_matrix(nest, x.shape[:-2]) as at:
            a, sums = loaded(nest, x, at), nest.allocate([1, columns], "float64", "sums")
            with nest.loop(taus.shape[-1], "k") as k:
                head, tau = nest.let("head", a[k, k]), nest.variable("tau", ZERO)
                with nest.when(length(nest, rows - k - 1, lambda i: a[k + 1 + i, k]) != 0):
                    norm = length(nest, rows - k, lambda i: a[k + i, k])
                    # The sign opposite to the head's, even if that is -0.0, avoids cancellation.
                    is_negative = (head < 0) | (ONE / head < 0)
                    diagonal = nest.let("diagonal", tir.Select.of(is_negative, norm, -norm))
                    with nest.loop(rows - k - 1, "i") as i:
                        nest.store(a, [k + 1 + i, k], a[k + 1 + i, k] / (head - diagonal))
                    nest.store(a, [k, k], diagonal)
                    nest.assign(tau, (diagonal - head) / diagonal)
                _reflect(nest, a, sums, k, tau, lambda i: a[i, k], k + 1)
                nest.store(taus, [*at, k], tau.astype(x.dtype))
            store_matrix(nest, packed, at, a)

    def evaluate(self, x: np.ndarray) -> Any:
        packed, taus = x.astype(np.float64), np.zeros((*x.shape[:-2], min(x.shape[-2:])))
        for at in np.ndindex(x.shape[:-2]):
            if taus.size:
                transposed, taus[at] = np.linalg.qr(packed[at], "raw")
                packed[at] = transposed.T
        return packed, taus


class ApplyReflections(MatrixOperator, name="apply_reflections"):
    """`Q @ C`, or `Q.T @ C`. The operands are the results of `HouseholderQr`, and then C."""

    transposed: bool

    operands, like, passes = ("tensor", "tensor", "tensor"), 2, 2

    def check_shapes(self, rules: ShapeRules, a: te.Tensor, taus: te.Tensor, c: te.Tensor) -> None:
        need_least_rank("the matrices", a.shape, 2)
        need_least_rank("the factors", taus.shape, 1)
        rules.same_shape(a.shape[:-1], c.shape[:-1], "the rows of the reflections and the matrices")
        rules.same_shape(a.shape[:-2], taus.shape[:-1], "the reflections and their factors")
        count = taus.shape[-1]
        rules.require(count <= tir.min(*a.shape[-2:]), "there are fewer than {} reflections", count)

    def write(
        self, nest: PortableNest, y: te.Tensor, a: te.Tensor, taus: te.Tensor, c: te.Tensor
    ) -> None:
        with each_matrix(nest, c.shape[:-2]) as at:
            matrix, sums = loaded(nest, c, at), nest.allocate([1, c.shape[-1]], "float64", "sums")
            with nest.loop(taus.shape[-1], "step") as step:
                k = step if self.transposed else taus.shape[-1] - 1 - step
                tau = nest.let("tau", taus[*at, k].astype("float64"))
                _reflect(nest, matrix, sums, k, tau, lambda i: a[*at, i, k].astype("float64"), 0)
            store_matrix(nest, y, at, matrix)

    def evaluate(self, a: np.ndarray, taus: np.ndarray, c: np.ndarray) -> Any:
        a, result, steps = a.astype(np.float64), c.astype(np.float64), range(taus.shape[-1])
        for at in np.ndindex(c.shape[:-2]):
            for k in steps if self.transposed else reversed(steps):
                _reflect_array(result[at][k:], float(taus[*at, k]), a[at][k + 1 :, k])
        return result
