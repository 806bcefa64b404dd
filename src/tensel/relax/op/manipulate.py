"""Operators that move elements without changing them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from tensel import te
from tensel.error import ModelError
from tensel.relax.expr import Call, Expr
from tensel.relax.op.definition import Operator, Shape
from tensel.relax.op.shape_rules import ShapeRules, as_axes, normalize_axes
from tensel.relax.struct_info import UNKNOWN_RANK, Dims


class PermuteDims(Operator, name="permute_dims"):
    axes: tuple[int, ...] | None

    def order(self, rank: int) -> list[int]:
        """The operand's axis behind each axis of the result."""
        if self.axes is None:
            return list(range(rank))[::-1]
        if len(self.axes) != rank:
            raise ModelError(f"{len(self.axes)} axes cannot permute a tensor of rank {rank}")
        return normalize_axes(self.axes, rank)

    def result_rank(self, *ranks: int) -> int:
        return UNKNOWN_RANK if self.axes is None else len(self.axes)

    def result_shape(self, rules: ShapeRules, x: te.Tensor) -> Shape:
        return [x.shape[axis] for axis in self.order(x.ndim)]

    def compute(self, shape: Dims, x: te.Tensor) -> te.Tensor:
        order = self.order(x.ndim)
        return te.compute(
            shape, lambda *i: x[[i[order.index(a)] for a in range(x.ndim)]], "transpose"
        )

    def evaluate(self, x: np.ndarray) -> Any:
        return x.transpose(self.axes)


def permute_dims(x: Expr, axes: Iterable[int] | None = None) -> Call:
    """Reorders the axes; reverses them if none are given."""
    return PermuteDims(None if axes is None else as_axes(axes)).call(x)
