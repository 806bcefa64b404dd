"""Padding and cropping by amounts that are known only at run time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensel import te, tir
from tensel.relax.op.definition import Operator
from tensel.relax.op.shape_rules import ShapeRules, need_rank
from tensel.relax.op.terms import Term, apply, ops
from tensel.relax.struct_info import Dims, ShapeExpr
from tensel.tir.expr import PrimExpr


class Reframe(Operator, name="reframe"):
    """Places the data in a tensor of a new shape, and fills the rest with a scalar.

    Operands: the data, the scalar, the new shape, and the index at which the data starts. Elements
    that fall outside the new shape are dropped, so a negative start crops.
    """

    operands, like = ("tensor", "tensor", "shape", "prims"), 2

    def check_shapes(
        self, rules: ShapeRules, x: te.Tensor, fill: te.Tensor, shape: Dims, starts: Dims
    ) -> None:
        need_rank("the fill value", fill.shape, 0)
        need_rank("the new shape", shape, x.ndim)
        need_rank("the start", starts, x.ndim)

    def compute(self, shape: Dims, x: te.Tensor, fill: te.Tensor, _: Any, starts: Dims) -> Any:
        rules = ShapeRules()
        rules.assume_shape([*shape, *x.shape])
        can_prove = rules.analyzer.can_prove

        def at(*index: PrimExpr) -> PrimExpr:
            source, inside = [], []
            for i, start, old, new in zip(index, starts, x.shape, shape, strict=True):
                source.append(i - start)
                if not can_prove(start <= 0):
                    inside.append(i >= start)
                if not can_prove(new <= start + old):
                    inside.append(i < start + old)
            return tir.if_then_else(tir.all(*inside), x[source], fill[()])

        return te.compute(shape, at, "reframe")

    def evaluate(
        self, x: np.ndarray, fill: np.ndarray, shape: tuple[int, ...], starts: Sequence[int]
    ) -> Any:
        result = np.full(shape, fill)
        sources, targets = [], []
        for start, old, new in zip(starts, x.shape, shape, strict=True):
            first = max(start, 0)
            last = max(min(start + old, new), first)
            sources.append(slice(first - start, last - start))
            targets.append(slice(first, last))
        result[*targets] = x[*sources]
        return result

    def gradient(self, g: Term, y: Term, x: Term, fill: Term, shape: Dims, starts: Dims) -> Any:
        is_filled = apply(self, ops.zeros(x.shape, "bool"), 1, ShapeExpr(shape), starts)
        of_data = apply(self, g, 0, ShapeExpr(x.shape), [-start for start in starts])
        return of_data, ops.sum(ops.where(is_filled, g, 0))
