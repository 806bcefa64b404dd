"""Operators whose elements follow from their indices: `eye`, `one_hot`, `meshgrid`, windows."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from tensel import te, tir
from tensel.ir import dtype as dtypes
from tensel.ir.expr import StructInfo
from tensel.relax.expr import Call, Expr
from tensel.relax.op.definition import ONE_FOR_EACH, Operands, Operator, Shape, in_domain
from tensel.relax.op.movement.indexing import as_index
from tensel.relax.op.shape_rules import (
    ShapeRules,
    among,
    as_tensors,
    need_at_least,
    need_rank,
    normalize_axis,
)
from tensel.relax.op.terms import Term, ops, or_zeros
from tensel.relax.struct_info import Dims, PrimStructInfo, TensorStructInfo
from tensel.tir.expr import ExprLike, PrimExpr

Scalar = ExprLike | Expr


def _size(rules: ShapeRules, value: PrimExpr) -> PrimExpr:
    in_domain("integers", value.dtype)
    rules.require_size(value.astype("int64"))
    return value.astype("int64")


class Eye(Operator, name="eye"):
    dtype: str

    operands: ClassVar[Operands] = ("prim", "prim", "prim")

    def result_dtype(self, *operands: str) -> str:
        return self.dtype or (*operands, "float32")[0]

    def result_shape(self, rules: ShapeRules, *args: Any) -> Shape:
        in_domain("integers", args[2].dtype)
        return [_size(rules, size) for size in args[:2]]

    def compute(self, shape: Dims, *args: Any) -> te.Tensor:
        dtype = self.result_dtype(*(x.dtype for x in args if isinstance(x, te.Tensor)))
        return te.compute(shape, lambda i, j: (j - i == args[-1]).astype(dtype), "eye")

    def evaluate(self, *args: Any) -> Any:
        return np.eye(args[0], args[1], args[2], bool)


def eye(n: Scalar, m: Scalar | None = None, k: Scalar = 0, dtype: str = "float32") -> Call:
    """An `n` by `m` matrix, square by default, with ones on diagonal `k` and zeros elsewhere.

    Diagonal 0 is the main one, and positive ones lie above it.
    """
    return Eye(dtypes.canonical(dtype)).call(n, n if m is None else m, k)


class EyeLike(Eye, name="eye_like"):
    operands, like = ("tensor", "prim"), 0
    fixed_rank = 2

    def result_shape(self, rules: ShapeRules, *args: Any) -> Shape:
        need_rank("the operand", args[0].shape, 2)
        return super().result_shape(rules, *args[0].shape, args[1])

    def evaluate(self, *args: Any) -> Any:
        return super().evaluate(*args[0].shape, args[1])

    def gradient(self, g: Term, y: Term, x: Term, k: PrimExpr) -> Any:
        return None


def eye_like(x: Expr, k: Scalar = 0, dtype: str | None = None) -> Call:
    """`eye` in the shape of a matrix, and in its dtype unless one is given."""
    return EyeLike(dtypes.canonical(dtype)).call(x, k)


class HammingWindow(Operator, name="hamming_window"):
    dtype: str

    operands = ("prim", "prim", "prim", "prim")

    def result_dtype(self, *operands: str) -> str:
        return in_domain("floats", self.dtype or "float32")

    def result_shape(self, rules: ShapeRules, size: PrimExpr, *_: PrimExpr) -> Shape:
        return [_size(rules, size)]

    def compute(self, shape: Dims, _: PrimExpr, periodic: PrimExpr, *terms: PrimExpr) -> te.Tensor:
        alpha, beta = (term.astype("float64") for term in terms)
        period = shape[0] - 1 + periodic.astype("bool").astype("int64")

        def at(i: PrimExpr) -> PrimExpr:
            value = alpha - beta * tir.cos(i.astype("float64") * (2 * math.pi) / period)
            return tir.Select.of(shape[0] == 1, 1.0, value).astype(self.result_dtype())

        return te.compute(shape, at, "window")

    def evaluate(self, size: int, periodic: int, alpha: float, beta: float) -> Any:
        angles = np.linspace(0, 2 * math.pi, size, endpoint=not periodic)
        return np.ones(1) if size == 1 else alpha - beta * np.cos(angles)


def hamming_window(
    window_size: Scalar,
    periodic: Scalar = True,
    alpha: Scalar = 0.54,
    beta: Scalar = 0.46,
    dtype: str = "float32",
) -> Call:
    """The Hamming window `alpha - beta * cos(2 * pi * i / period)`, for `i < window_size`.

    The period is `window_size` if `periodic`, and otherwise one less. A window of size 1 is `[1]`.
    """
    return HammingWindow(dtypes.canonical(dtype)).call(window_size, periodic, alpha, beta)


class OneHot(Operator, name="one_hot"):
    depth: int
    axis: int

    operands = ("tensor", "prim", "prim")

    def apply_rules(self, call: Call, rules: ShapeRules) -> StructInfo:
        result = super().apply_rules(call, rules)
        assert isinstance(result, TensorStructInfo)
        infos = (arg.struct_info for arg in call.args)
        values = (info.dtype for info in infos if isinstance(info, PrimStructInfo))
        return result.replace(dtype=in_domain("any", *values))

    def result_dtype(self, *operands: str) -> str:
        need_at_least("the depth", self.depth, 1)
        return in_domain("integers", *operands)

    def result_shape(self, rules: ShapeRules, indices: te.Tensor, *_: PrimExpr) -> Shape:
        axis = normalize_axis(self.axis, indices.ndim + 1)
        return *indices.shape[:axis], self.depth, *indices.shape[axis:]

    def compute(self, shape: Dims, indices: te.Tensor, on: PrimExpr, off: PrimExpr) -> te.Tensor:
        axis = normalize_axis(self.axis, len(shape))

        def at(*i: PrimExpr) -> PrimExpr:
            return tir.Select.of(as_index(indices[i[:axis] + i[axis + 1 :]]) == i[axis], on, off)

        return te.compute(shape, at, "one_hot")

    def evaluate(self, indices: np.ndarray, on: float, off: float) -> Any:
        is_on = indices[..., None] == np.arange(self.depth)
        return np.moveaxis(np.where(is_on, on, off), -1, self.axis)


def one_hot(indices: Expr, on_value: Scalar, off_value: Scalar, depth: int, axis: int = -1) -> Call:
    """Adds an axis of size `depth`, with `on_value` at each index and `off_value` elsewhere.

    An index outside `[0, depth)` gives only `off_value`. The result has the dtype of the two
    values, which for Python's floats is float32.
    """
    values = (tir.const(v) if isinstance(v, float) else v for v in (on_value, off_value))
    return OneHot(int(depth), axis).call(indices, *values)


class Meshgrid(Operator, name="meshgrid"):
    indexing: str

    operands = ("tensors",)
    fixed_outputs = ONE_FOR_EACH

    def _axes(self, count: int) -> list[int]:
        """The axis along which each operand runs. This permutation is its own inverse."""
        is_swapped = among("the indexing", self.indexing, ("ij", "xy")) == "xy" and count > 1
        return [1, 0, *range(2, count)] if is_swapped else list(range(count))

    def result_rank(self, *ranks: int) -> int:
        return len(ranks)

    def result_shape(self, rules: ShapeRules, vectors: Sequence[te.Tensor]) -> list[Shape]:
        need_at_least("the number of tensors", len(vectors), 1)
        for vector in vectors:
            need_rank("each tensor", vector.shape, 1)
        return [[vectors[axis].shape[0] for axis in self._axes(len(vectors))]] * len(vectors)

    def compute(self, shapes: Sequence[Dims], vectors: Sequence[te.Tensor]) -> list[te.Tensor]:
        def grid(shape: Dims, vector: te.Tensor, axis: int) -> te.Tensor:
            return te.compute(shape, lambda *i: vector[i[axis]], "grid")

        return list(map(grid, shapes, vectors, self._axes(len(vectors))))

    def evaluate(self, vectors: Sequence[np.ndarray]) -> Any:
        return np.meshgrid(*vectors, indexing="xy" if self.indexing == "xy" else "ij")

    def gradient(self, g: list[Term | None], y: list[Term], vectors: Sequence[Term]) -> Any:
        axes = self._axes(len(vectors))
        pairs = zip(or_zeros(g, y), axes, strict=True)
        return [[ops.sum(grid, [a for a in axes if a != axis]) for grid, axis in pairs]]


def meshgrid(tensors: Expr | Iterable[Expr], indexing: str | None = "ij") -> Call:
    """A tuple of coordinate grids, one for each vector, as in NumPy.

    With `indexing="ij"` vector `k` runs along axis `k`. "xy" swaps the first two axes.
    """
    return Meshgrid(indexing or "ij").call(as_tensors(tensors))
