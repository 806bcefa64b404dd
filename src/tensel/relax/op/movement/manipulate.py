"""Transposes, broadcasts, concatenation, tiling, and the triangles of a matrix."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from tensel import te, tir
from tensel.error import ModelError
from tensel.relax.expr import Call, Expr
from tensel.relax.op.definition import Operator, Shape, in_domain
from tensel.relax.op.shape_rules import (
    ShapeRules,
    as_axes,
    as_shape,
    as_tensors,
    broadcast_indices,
    need_at_least,
    need_least_rank,
    need_rank,
    normalize_axes,
    normalize_optional_axis,
    replaced,
)
from tensel.relax.op.terms import Term, apply, ops
from tensel.relax.struct_info import UNKNOWN_RANK, Dims
from tensel.tir.expr import ExprLike, PrimExpr


class PermuteDims(Operator, name="permute_dims"):
    axes: tuple[int, ...] | None

    def order(self, rank: int) -> list[int]:
        """For each axis of the result, the operand's axis that it comes from."""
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

    def gradient(self, g: Term, y: Term, x: Term) -> Any:
        return g.permute(map(self.order(x.ndim).index, range(x.ndim)))


def permute_dims(x: Expr, axes: Iterable[int] | None = None) -> Call:
    """Axis `i` of the result is axis `axes[i]` of `x`. By default, the axes are reversed."""
    return PermuteDims(None if axes is None else as_axes(axes)).call(x)


class BroadcastTo(Operator, name="broadcast_to"):
    operands, like = ("tensor", "shape"), 1

    def check_shapes(self, rules: ShapeRules, x: te.Tensor, shape: Dims) -> None:
        rules.broadcast_to(x.shape, shape)

    def compute(self, shape: Dims, x: te.Tensor, _: Dims) -> te.Tensor:
        return te.compute(shape, lambda *i: x[broadcast_indices(i, x.shape, shape)], "broadcast")

    def evaluate(self, x: np.ndarray, shape: tuple[int, ...]) -> Any:
        return np.broadcast_to(x, shape)

    def gradient(self, g: Term, y: Term, x: Term, shape: Dims) -> Any:
        return g.collapsed(x.shape)


def broadcast_to(x: Expr, shape: Expr | Iterable[ExprLike]) -> Call:
    """Repeats `x` along its dimensions of 1, and along new leading ones, to fill a shape."""
    return BroadcastTo().call(x, as_shape(shape))


class Concat(Operator, name="concat"):
    axis: int | None

    operands = ("tensors",)

    def result_rank(self, *ranks: int) -> int:
        return 1 if self.axis is None else max(ranks)

    def result_shape(self, rules: ShapeRules, parts: Sequence[te.Tensor]) -> Shape:
        need_at_least("the number of tensors", len(parts), 1)
        shape = list(parts[0].shape)
        joined = normalize_optional_axis(self.axis, len(shape))
        for part in parts[1:]:
            need_rank("each tensor, like the first,", part.shape, len(shape))
            shape = [
                a if axis == joined else rules.equal(a, b, f"the dimensions at axis {axis}")
                for axis, (a, b) in enumerate(zip(shape, part.shape, strict=True))
            ]
        shape[joined] = rules.running_sums(part.shape[joined] for part in parts)[-1]
        return shape

    def compute(self, shape: Dims, parts: Sequence[te.Tensor]) -> te.Tensor:
        axis = normalize_optional_axis(self.axis, len(shape))
        starts = ShapeRules().running_sums(part.shape[axis] for part in parts)

        def binary_search(low: int, high: int, i: Dims) -> PrimExpr:
            if high - low == 1:
                return parts[low][*i[:axis], i[axis] - starts[low], *i[axis + 1 :]]
            middle = (low + high) // 2
            before, after = binary_search(low, middle, i), binary_search(middle, high, i)
            return tir.if_then_else(i[axis] < starts[middle], before, after)

        return te.compute(shape, lambda *i: binary_search(0, len(parts), i), "concat")

    def evaluate(self, parts: Sequence[np.ndarray]) -> Any:
        return np.concatenate(parts, self.axis)

    def gradient(self, g: Term, y: Term, parts: Sequence[Term]) -> Any:
        axis = normalize_optional_axis(self.axis, g.ndim)
        starts = ShapeRules().running_sums(part.shape[axis] for part in parts)
        pairs = zip(starts, parts, strict=False)
        return [[g.cropped(replaced([0] * g.ndim, axis, at), part.shape) for at, part in pairs]]


def concat(tensors: Expr | Iterable[Expr], axis: int | None = 0) -> Call:
    """Joins tensors along an axis. Their other dimensions must agree."""
    return Concat(axis).call(as_tensors(tensors))


class Tile(Operator, name="tile"):
    repeats: tuple[int, ...]

    def result_shape(self, rules: ShapeRules, x: te.Tensor) -> Shape:
        need_at_least("the repeats", min(self.repeats, default=0), 0)
        extra = len(self.repeats) - x.ndim
        pairs = zip((1,) * extra + x.shape, (1,) * -extra + self.repeats, strict=True)
        return [dim * count for dim, count in pairs]

    def compute(self, shape: Dims, x: te.Tensor) -> te.Tensor:
        def at(*index: PrimExpr) -> PrimExpr:
            return x[
                [i % dim for i, dim in zip(index[len(shape) - x.ndim :], x.shape, strict=True)]
            ]

        return te.compute(shape, at, "tile")

    def evaluate(self, x: np.ndarray) -> Any:
        return np.tile(x, self.repeats)

    def gradient(self, g: Term, y: Term, x: Term) -> Any:
        extra = len(self.repeats) - x.ndim
        pairs = zip((1,) * -extra + self.repeats, (1,) * extra + x.shape, strict=True)
        copies = g.reshape([size for pair in pairs for size in pair])
        return ops.sum(copies, range(0, copies.ndim, 2)).reshape(x.shape)


def tile(data: Expr, repeats: int | Iterable[int]) -> Call:
    """Repeats the whole tensor `repeats[i]` times along each axis, as NumPy's `tile` does.

    If `repeats` and the shape differ in length, the shorter one gets leading 1s.
    """
    return Tile(as_axes(repeats)).call(data)


class Triangle(Operator):
    """Zeroes each matrix on one side of the diagonal `k`."""

    operands, like = ("tensor", "prim"), 0
    keeps: ClassVar[type[tir.LE | tir.GE]]

    def check_shapes(self, rules: ShapeRules, x: te.Tensor, k: PrimExpr) -> None:
        need_least_rank("the matrices", x.shape, 2)
        in_domain("integers", k.dtype)

    def compute(self, shape: Dims, x: te.Tensor, k: PrimExpr) -> te.Tensor:
        def at(*i: PrimExpr) -> PrimExpr:
            return tir.Select.of(self.keeps.of(i[-1] - i[-2], k), x[i], tir.const(0, x.dtype))

        return te.compute(shape, at, "triangle")

    def evaluate(self, x: np.ndarray, k: int) -> Any:
        rows, columns = np.arange(x.shape[-2])[:, None], np.arange(x.shape[-1])
        return np.where(self.keeps.evaluate(columns - rows, k), x, np.zeros((), x.dtype))

    def gradient(self, g: Term, y: Term, x: Term, k: PrimExpr) -> Any:
        return apply(self, g, k)


class Tril(Triangle, name="tril"):
    keeps = tir.LE


class Triu(Triangle, name="triu"):
    keeps = tir.GE


def tril(x: Expr, k: ExprLike | Expr = 0) -> Call:
    """Each matrix with zeros above diagonal `k`. Diagonal 1 lies just above the main one."""
    return Tril().call(x, k)


def triu(x: Expr, k: ExprLike | Expr = 0) -> Call:
    """Each matrix with zeros below diagonal `k`. Diagonal 1 lies just above the main one."""
    return Triu().call(x, k)
