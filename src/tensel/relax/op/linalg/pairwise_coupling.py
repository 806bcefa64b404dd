"""The probabilities of several classes, from those of each class against each other one.

This is the second method of Wu, Lin and Weng (2004): it minimises `p' Q p` where `p` adds up to 1,
one coordinate at a time. It stops as early as LIBSVM does, since trained models expect its values.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tensel import te, tir
from tensel.relax.op.definition import Shape
from tensel.relax.op.portable_nest import NestOperator, PortableNest
from tensel.relax.op.shape_rules import ShapeRules, need_rank
from tensel.tir.expr import PrimExpr

_LEAST_SWEEPS, _TOLERANCE = 100, 0.005


class CouplePairs(NestOperator, name="couple_pairs"):
    """A row has, for each `i < j` in order, the probability of class `i` given that it is one."""

    classes: int

    fixed_rank = 2
    domain = "floats"

    def result_shape(self, rules: ShapeRules, pairs: te.Tensor) -> Shape:
        need_rank("the pairs", pairs.shape, 2)
        count = self.classes * (self.classes - 1) // 2
        rules.same_shape(pairs.shape[1:], [count], "the columns and the pairs of classes")
        return pairs.shape[0], self.classes

    def write(self, nest: PortableNest, result: te.Tensor, pairs: te.Tensor) -> None:
        k, zero = self.classes, tir.const(0, "float64")
        with nest.tasks(pairs.shape[0], "row") as row:
            q, p = nest.allocate([k, k], "float64", "q"), nest.allocate([k], "float64", "p")
            with nest.loop(k, "i") as i:
                nest.store(q, [i, i], 0)
                nest.store(p, [i], 1 / k)
            pair = nest.variable("pair", 0)
            with nest.grid([k, k]) as (i, j), nest.when(i < j):
                r = nest.let("r", pairs[row, pair].astype("float64"))
                nest.assign(q[i, i], q[i, i] + (1 - r) * (1 - r))
                nest.assign(q[j, j], q[j, j] + r * r)
                nest.assign(q[i, j], r * (r - 1))
                nest.assign(q[j, i], q[i, j])
                nest.assign(pair, pair + 1)
            qp, form = nest.allocate([k], "float64", "qp"), nest.variable("form", zero)
            error, sweeps = nest.variable("error", zero), nest.variable("sweeps", 0)

            def measure() -> None:
                nest.assign(form, 0)
                with nest.loop(k, "i") as i:
                    nest.assign(qp[i], 0)
                    with nest.loop(k, "j") as j:
                        nest.assign(qp[i], qp[i] + q[i, j] * p[j])
                    nest.assign(form, form + p[i] * qp[i])
                nest.assign(error, 0)
                with nest.loop(k, "i") as i:
                    nest.assign(error, tir.max(error, tir.abs(qp[i] - form)))

            measure()
            with nest.repeat_while(~(error < _TOLERANCE / k) & (sweeps < max(_LEAST_SWEEPS, k))):
                with nest.loop(k, "i") as i:
                    step: PrimExpr = nest.let("step", (form - qp[i]) / q[i, i])
                    grown = nest.let("grown", 1 + step)
                    nest.assign(form, (form + step * (step * q[i, i] + 2 * qp[i])) / grown / grown)
                    nest.assign(p[i], p[i] + step)
                    with nest.loop(k, "j") as j:
                        nest.assign(qp[j], (qp[j] + step * q[i, j]) / grown)
                        nest.assign(p[j], p[j] / grown)
                nest.assign(sweeps, sweeps + 1)
                measure()
            with nest.loop(k, "i") as i:
                nest.store(result, [row, i], p[i].astype(result.dtype))

    def evaluate(self, pairs: np.ndarray) -> Any:
        k, result = self.classes, np.full((len(pairs), self.classes), 1 / self.classes)
        for p, row in zip(result, pairs.astype(np.float64), strict=True):
            r, upper = np.zeros((k, k)), np.triu_indices(k, 1)
            r[upper], r.T[upper] = row, 1 - row
            q = np.diag((r * r).sum(0)) - r * r.T
            for _ in range(max(_LEAST_SWEEPS, k)):
                if np.abs(q @ p - p @ q @ p).max() < _TOLERANCE / k:
                    break
                for i in range(k):
                    p[i] += (p @ q @ p - q[i] @ p) / q[i, i]
                    p /= p.sum()
        return result
