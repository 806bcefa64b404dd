"""Views: operators that change only the shape, and keep the elements in the same order."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from tensel import te, tir
from tensel.error import ModelError
from tensel.ir.traversal import find_all
from tensel.relax.expr import Call, Expr
from tensel.relax.op.definition import Operator, Shape
from tensel.relax.op.shape_rules import ShapeRules, as_axes, normalize_axes
from tensel.relax.op.terms import Term
from tensel.relax.struct_info import (
    Dims,
    ShapeExpr,
    as_dims,
    dims_of,
)
from tensel.tir.expr import ExprLike, PrimExpr, is_constant
from tensel.tir.op import product, ravel, unravel


class View(Operator):
    """The base class of views. Subclasses give only the shape rule and the NumPy meaning."""

    is_view = True

    def compute(self, shape: Dims, x: te.Tensor, *_: Any) -> te.Tensor:
        return te.compute(shape, lambda *i: x[unravel(ravel(i, shape), x.shape)], "reshape")

    def gradient(self, g: Term, y: Term, x: Term, *_: Any) -> Any:
        return g.reshape(x.shape)


class Reshape(View, name="reshape"):
    operands, like = ("tensor", "shape"), 1

    def check_shapes(self, rules: ShapeRules, x: te.Tensor, shape: Dims) -> None:
        rules.equal(product(x.shape), product(shape), "the numbers of elements")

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
            dims[axis] = inferred_dim(source, dims[:axis] + dims[axis + 1 :])
    return Reshape().call(x, ShapeExpr(ShapeRules().simplify(dims)))


def inferred_dim(source: Dims, others: Iterable[PrimExpr]) -> PrimExpr:
    """The value of the -1 when `source` is reshaped to the dimensions `others` and -1.

    Common factors are cancelled where possible, so the answer stays right for an empty batch.
    """
    rules = ShapeRules()
    count, known = product(source), product(others)
    (quotient,) = rules.simplify([count // known])
    divisors = (division.b for division in find_all(quotient, tir.FloorDiv))
    is_safe = all(rules.analyzer.can_prove(divisor != 0) for divisor in divisors)
    return quotient if is_safe else count // tir.max(known, 1)


class Flatten(View, name="flatten"):
    fixed_rank = 1

    def result_shape(self, rules: ShapeRules, x: te.Tensor) -> Shape:
        return [product(x.shape)]

    def evaluate(self, x: np.ndarray) -> Any:
        return x.reshape(x.size)


def flatten(x: Expr) -> Call:
    """All elements as one vector, in row-major order."""
    return Flatten().call(x)


class ExpandDims(View, name="expand_dims"):
    axis: tuple[int, ...]

    def result_shape(self, rules: ShapeRules, x: te.Tensor) -> Shape:
        rank, dims = x.ndim + len(self.axis), iter(x.shape)
        added = normalize_axes(self.axis, rank)
        return [1 if axis in added else next(dims) for axis in range(rank)]

    def evaluate(self, x: np.ndarray) -> Any:
        return np.expand_dims(x, self.axis)


def expand_dims(x: Expr, axis: int | Iterable[int]) -> Call:
    """Inserts dimensions of 1. The axes are their positions in the result."""
    return ExpandDims(as_axes(axis)).call(x)


class Squeeze(View, name="squeeze"):
    axis: tuple[int, ...] | None

    def result_shape(self, rules: ShapeRules, x: te.Tensor) -> Shape | None:
        if self.axis is None:
            ones = [rules.analyzer.decide(dim == 1) for dim in x.shape]
            return None if None in ones else [d for d in x.shape if not rules.same(d, 1)]
        dropped = normalize_axes(self.axis, x.ndim)
        for axis in dropped:
            rules.require(x.shape[axis] == 1, f"axis {axis} must be 1, but is {{}}", x.shape[axis])
        return [dim for axis, dim in enumerate(x.shape) if axis not in dropped]

    def evaluate(self, x: np.ndarray) -> Any:
        return x.squeeze(self.axis)


def squeeze(x: Expr, axis: int | Iterable[int] | None = None) -> Call:
    """Removes the given axes, which must have size 1, or all axes of size 1 if `axis` is None."""
    return Squeeze(None if axis is None else as_axes(axis)).call(x)
