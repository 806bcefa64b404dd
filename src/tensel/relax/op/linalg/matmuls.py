"""Matrix multiplication, and the outer product."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensel import te
from tensel.ir import dtype as dtypes
from tensel.relax.expr import Call, Expr
from tensel.relax.op.definition import Operator, Shape, in_domain
from tensel.relax.op.math.arithmetic import add
from tensel.relax.op.math.reductions import accumulator_of, converted, widened_array
from tensel.relax.op.movement.manipulate import permute_dims
from tensel.relax.op.shape_rules import ShapeRules, broadcast_indices, need_at_least, need_rank
from tensel.relax.op.terms import Term, ops
from tensel.relax.struct_info import Dims
from tensel.tir.expr import PrimExpr
from tensel.tir.op import product


class Matmul(Operator, name="matmul"):
    out_dtype: str

    operands = ("tensor", "tensor")

    def result_dtype(self, *operands: str) -> str:
        return self.out_dtype or in_domain("numbers", *operands)

    def result_shape(self, rules: ShapeRules, a: te.Tensor, b: te.Tensor) -> Shape:
        need_at_least("the rank of each operand", min(a.ndim, b.ndim), 1)
        rules.equal(a.shape[-1], b.shape[max(b.ndim - 2, 0)], "the contracted dimensions")
        columns = b.shape[-1:] if b.ndim > 1 else ()
        return rules.broadcast(a.shape[:-2], b.shape[:-2]) + a.shape[-2:-1] + columns

    def compute(self, shape: Dims, a: te.Tensor, b: te.Tensor) -> te.Tensor:
        dtype = self.result_dtype(a.dtype, b.dtype)
        wide = accumulator_of(dtype)
        batch_rank = max(a.ndim, b.ndim, 2) - 2
        k = te.reduce_axis((0, a.shape[-1]), "k")

        def at(*index: PrimExpr) -> PrimExpr:
            row = index[batch_rank : batch_rank + 1] if a.ndim > 1 else ()
            column = index[-1:] if b.ndim > 1 else ()
            left, right = (
                broadcast_indices(index[:batch_rank], x.shape[:-2], shape[:batch_rank])
                for x in (a, b)
            )
            factors = a[*left, *row, k.var], b[*right, k.var, *column]
            return te.sum(factors[0].astype(wide) * factors[1].astype(wide), k)

        return converted(te.compute(shape, at, "matmul"), dtype)

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> Any:
        if self.out_dtype and not dtypes.is_half(self.out_dtype):
            a, b = a.astype(self.out_dtype), b.astype(self.out_dtype)
        return widened_array(a) @ widened_array(b)

    def gradient(self, g: Term, y: Term, a: Term, b: Term) -> Any:
        left, right = a.astype(g.dtype), b.astype(g.dtype)
        if b.ndim == 1:
            right, g = ops.expand_dims(right, -1), ops.expand_dims(g, -1)
        if a.ndim == 1:
            left, g = ops.expand_dims(left, 0), ops.expand_dims(g, -2)
        of_a = (g @ right.transposed()).collapsed(left.shape)
        if right.ndim == 2:  # All batches share the matrix, so they are rows of one matmul.
            left, g = (x.reshape([product(x.shape[:-1]), x.shape[-1]]) for x in (left, g))
        of_b = (left.transposed() @ g).collapsed(right.shape)
        return of_a.reshape(a.shape), of_b.reshape(b.shape)


def matmul(x1: Expr, x2: Expr, out_dtype: str | None = None) -> Call:
    """Matrix multiplication as in NumPy: leading axes broadcast, and an operand may be a vector.

    If `out_dtype` is given, the result is computed in it. 16-bit floats accumulate in float32.
    """
    return Matmul(dtypes.canonical(out_dtype)).call(x1, x2)


def linear(
    data: Expr, weight: Expr, bias: Expr | None = None, out_dtype: str | None = None
) -> Call:
    """`data @ weight.T + bias`, written with those operators."""
    result = matmul(data, permute_dims(weight), out_dtype)
    return result if bias is None else add(result, bias)


class Outer(Operator, name="outer"):
    operands = ("tensor", "tensor")
    domain = "numbers"
    fixed_rank = 2

    def result_shape(self, rules: ShapeRules, a: te.Tensor, b: te.Tensor) -> Shape:
        for vector in a, b:
            need_rank("each operand", vector.shape, 1)
        return a.shape + b.shape

    def compute(self, shape: Dims, a: te.Tensor, b: te.Tensor) -> te.Tensor:
        return te.compute(shape, lambda i, j: a[i] * b[j], "outer")

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> Any:
        return np.outer(a, b)

    def gradient(self, g: Term, y: Term, a: Term, b: Term) -> Any:
        return g @ b, a @ g


def outer(x1: Expr, x2: Expr) -> Call:
    """The outer product of two vectors: `result[i, j] = x1[i] * x2[j]`."""
    return Outer().call(x1, x2)
