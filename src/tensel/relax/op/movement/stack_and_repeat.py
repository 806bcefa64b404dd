"""`stack`, `flip` and `repeat`, and `collapse_sum_to`, the sum that undoes a broadcast."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from tensel import te, tir
from tensel.relax.expr import Call, Expr, Tuple
from tensel.relax.op.definition import Operands, Operator, Shape, in_domain
from tensel.relax.op.math.reductions import converted, widened, widened_array
from tensel.relax.op.movement.manipulate import concat
from tensel.relax.op.movement.views import expand_dims
from tensel.relax.op.shape_rules import (
    ShapeRules,
    as_shape,
    as_tensors,
    need_at_least,
    normalize_axis,
    replaced,
)
from tensel.relax.op.terms import Term, apply, ops
from tensel.relax.struct_info import UNKNOWN_RANK, Dims
from tensel.tir.expr import ExprLike, PrimExpr
from tensel.tir.op import product, unravel


class Stack(Operator, name="stack"):
    axis: int

    operands = ("tensors",)

    def result_rank(self, *ranks: int) -> int:
        return UNKNOWN_RANK if max(ranks) == UNKNOWN_RANK else max(ranks) + 1

    def result_shape(self, rules: ShapeRules, parts: Sequence[te.Tensor]) -> Shape:
        need_at_least("the number of tensors", len(parts), 1)
        shape, axis = parts[0].shape, normalize_axis(self.axis, parts[0].ndim + 1)
        for part in parts[1:]:
            shape = rules.same_shape(shape, part.shape, "the tensors")
        return *shape[:axis], len(parts), *shape[axis:]

    def decompose(self, builder: Any, parts: Tuple) -> Expr:
        return concat([expand_dims(part, self.axis) for part in parts], self.axis)

    def evaluate(self, parts: Sequence[np.ndarray]) -> Any:
        return np.stack(parts, self.axis)


def stack(tensors: Expr | Iterable[Expr], axis: int = 0) -> Call:
    """Joins tensors of one shape along a new axis."""
    return Stack(axis or 0).call(as_tensors(tensors))


class Flip(Operator, name="flip"):
    axis: int

    like = 0

    def check_shapes(self, rules: ShapeRules, x: te.Tensor) -> None:
        normalize_axis(self.axis, x.ndim)

    def compute(self, shape: Dims, x: te.Tensor) -> te.Tensor:
        axis = normalize_axis(self.axis, x.ndim)
        return te.compute(shape, lambda *i: x[replaced(i, axis, shape[axis] - 1 - i[axis])], "flip")

    def evaluate(self, x: np.ndarray) -> Any:
        return np.flip(x, self.axis)

    def gradient(self, g: Term, y: Term, x: Term) -> Any:
        return apply(self, g)


def flip(data: Expr, axis: int) -> Call:
    """Reverses the order of the elements along an axis."""
    return Flip(int(axis)).call(data)


class Repeat(Operator, name="repeat"):
    repeats: int
    axis: int | None

    def result_rank(self, *ranks: int) -> int:
        return 1 if self.axis is None else UNKNOWN_RANK

    def result_shape(self, rules: ShapeRules, x: te.Tensor) -> Shape:
        need_at_least("the repeats", self.repeats, 0)
        if self.axis is None:
            return [product(x.shape) * self.repeats]
        axis = normalize_axis(self.axis, x.ndim)
        return replaced(x.shape, axis, x.shape[axis] * self.repeats)

    def compute(self, shape: Dims, x: te.Tensor) -> te.Tensor:
        axis = normalize_axis(self.axis or 0, len(shape))

        def at(*i: PrimExpr) -> PrimExpr:
            index = i[axis] // max(self.repeats, 1)
            return x[unravel(index, x.shape) if self.axis is None else replaced(i, axis, index)]

        return te.compute(shape, at, "repeat")

    def evaluate(self, x: np.ndarray) -> Any:
        return np.repeat(x, self.repeats, self.axis)

    def gradient(self, g: Term, y: Term, x: Term) -> Any:
        end = x.ndim if self.axis is None else normalize_axis(self.axis, x.ndim) + 1
        return ops.sum(g.reshape([*x.shape[:end], self.repeats, *x.shape[end:]]), end)


def repeat(data: Expr, repeats: int, axis: int | None = None) -> Call:
    """Repeats each element `repeats` times along `axis`, or if None in the flattened tensor."""
    return Repeat(int(repeats), axis).call(data)


class CollapseSumTo(Operator, name="collapse_sum_to"):
    operands: ClassVar[Operands] = ("tensor", "shape")
    like = 1

    def result_dtype(self, *operands: str) -> str:
        return in_domain("numbers", operands[0])

    def check_shapes(self, rules: ShapeRules, x: te.Tensor, target: te.Tensor | Dims) -> None:
        shape = target.shape if isinstance(target, te.Tensor) else target
        rules.broadcast_to(shape, x.shape)

    def compute(self, shape: Dims, x: te.Tensor, _: Any) -> te.Tensor:
        rules, extra = ShapeRules(), x.ndim - len(shape)
        # A dimension that may or may not be 1 sums over its whole axis, or over one element.
        loops = {
            axis: te.reduce_axis((0, tir.Select.of(dim == 1, full, 1)), f"k{axis}")
            for axis, (dim, full) in enumerate(zip((1,) * extra + shape, x.shape, strict=True))
            if not rules.same(dim, full)
        }

        def at(*index: PrimExpr) -> PrimExpr:
            full = enumerate((0,) * extra + index)
            term = x[[loops[axis].var + i if axis in loops else i for axis, i in full]]
            return te.sum(widened(term), loops.values())

        return converted(te.compute(shape, at, "collapsed"), x.dtype)

    def evaluate(self, x: np.ndarray, target: np.ndarray | tuple[int, ...]) -> Any:
        shape = target.shape if isinstance(target, np.ndarray) else target
        padded = (1,) * (x.ndim - len(shape)) + shape
        axes = tuple(axis for axis, dim in enumerate(padded) if dim == 1)
        return widened_array(x).sum(axes).reshape(shape)

    def gradient(self, g: Term, y: Term, x: Term, target: Any) -> Any:
        return g.broadcast(x.shape), None


class CollapseSumLike(CollapseSumTo, name="collapse_sum_like"):
    operands = ("tensor", "tensor")


def collapse_sum_to(data: Expr, shape: Expr | Iterable[ExprLike]) -> Call:
    """Sums `data` down to `shape`, over the axes along which `shape` would broadcast to it."""
    return CollapseSumTo().call(data, as_shape(shape))


def collapse_sum_like(data: Expr, collapse_target: Expr) -> Call:
    """`collapse_sum_to` the shape of another tensor."""
    return CollapseSumLike().call(data, collapse_target)
