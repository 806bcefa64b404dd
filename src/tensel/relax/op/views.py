"""Operators that give the same elements, in the same order, another shape."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from tensel import te
from tensel.error import ModelError
from tensel.relax.expr import Call, Expr
from tensel.relax.op.definition import Operator, Shape
from tensel.relax.op.shape_rules import ShapeRules
from tensel.relax.struct_info import Dims, ShapeExpr, as_dims, dims_of
from tensel.tir.expr import ExprLike, is_constant
from tensel.tir.op import product, ravel, unravel


class View(Operator):
    """Subclasses give only the shape rule and the NumPy meaning."""

    is_view = True

    def compute(self, shape: Dims, x: te.Tensor, *_: Any) -> te.Tensor:
        return te.compute(shape, lambda *i: x[unravel(ravel(i, shape), x.shape)], "reshape")


class Reshape(View, name="reshape"):
    operands = ("tensor", "shape")

    def result_rank(self, *ranks: int) -> int:
        return ranks[1]

    def result_shape(self, rules: ShapeRules, x: te.Tensor, shape: Dims) -> Shape:
        rules.equal(product(x.shape), product(shape), "the numbers of elements")
        return shape

    def evaluate(self, x: np.ndarray, shape: tuple[int, ...]) -> Any:
        return x.reshape(shape)


def reshape(x: Expr, shape: Expr | Iterable[ExprLike]) -> Call:
    """Gives `x` another shape. In a list, 0 copies that dimension of `x` and one -1 is inferred."""
    if isinstance(shape, Expr):
        return Reshape().call(x, shape)
    dims = list(as_dims(shape))
    inferred = [axis for axis, dim in enumerate(dims) if is_constant(dim, -1)]
    if len(inferred) > 1:
        raise ModelError("reshape: only one dimension can be -1")
    if inferred or any(is_constant(dim, 0) for dim in dims):
        source = None if x.struct_info_ is None else dims_of(x.struct_info_)
        if source is None:
            raise ModelError("reshape: 0 and -1 need an operand whose shape is known")
        dims[: len(source)] = (
            s if is_constant(d, 0) else d for d, s in zip(dims, source, strict=False)
        )
        for axis in inferred:
            dims[axis] = product(source) // product(dims[:axis] + dims[axis + 1 :])
    return Reshape().call(x, ShapeExpr(ShapeRules().simplify(dims)))
