"""The operators of neural networks."""

from __future__ import annotations

from collections.abc import Sequence

from tensel import te
from tensel.importing import facades
from tensel.relax import Expr, op
from tensel.relax.op.shape_rules import need_least_rank, need_rank
from tensel.tir.expr import ExprLike
from tensel.topi.elementwise import add as add
from tensel.topi.tracing import apply


def relu(x: te.Tensor) -> te.Tensor:
    return apply("compute", op.nn.relu, x)


def leaky_relu(x: te.Tensor, alpha: float) -> te.Tensor:
    return apply("compute", op.nn.leakyrelu, x, alpha)


def prelu(x: te.Tensor, slope: te.Tensor, axis: int = 1) -> te.Tensor:
    return apply("compute", op.nn.prelu, x, slope, axis)


def softplus(x: te.Tensor, beta: float = 1.0, threshold: float = 20.0) -> te.Tensor:
    return apply("compute", op.nn.softplus, x, beta, threshold)


def softmax(x: te.Tensor, axis: int = -1) -> te.Tensor:
    return apply("T_softmax_norm", op.nn.softmax, x, axis)


fast_softmax = softmax


def log_softmax(x: te.Tensor, axis: int = -1) -> te.Tensor:
    return apply("compute", op.nn.log_softmax, x, axis)


def flatten(data: te.Tensor) -> te.Tensor:
    """A matrix with one row for each index of the first axis."""
    return apply("compute", op.nn.batch_flatten, data)


def _matmul(
    name: str, a: te.Tensor, b: te.Tensor, transposes: Sequence[bool], out_dtype: str | None
) -> te.Tensor:
    def swapped(x: Expr, rank: int) -> Expr:
        return op.permute_dims(x, [*range(rank - 2), rank - 1, rank - 2])

    def build(x: Expr, y: Expr) -> Expr:
        x = swapped(x, a.ndim) if transposes[0] else x
        y = swapped(y, b.ndim) if transposes[1] else y
        return op.matmul(x, y, out_dtype or None)

    for operand in a, b:
        need_least_rank("an operand of matmul", operand.shape, 2)
    return apply(f"{name}_{''.join('T' if each else 'N' for each in transposes)}", build, a, b)


def matmul(
    tensor_a: te.Tensor,
    tensor_b: te.Tensor,
    bias: te.Tensor | None = None,
    out_dtype: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> te.Tensor:
    product = _matmul("T_matmul", tensor_a, tensor_b, (transpose_a, transpose_b), out_dtype)
    return product if bias is None else product + bias.astype(product.dtype)


def dense(
    data: te.Tensor, weight: te.Tensor, bias: te.Tensor | None = None, out_dtype: str | None = None
) -> te.Tensor:
    """`data @ weight.T + bias`."""
    return matmul(data, weight, bias, out_dtype, transpose_b=True)


def batch_matmul(
    tensor_a: te.Tensor,
    tensor_b: te.Tensor,
    oshape: Sequence[ExprLike] | None = None,
    out_dtype: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> te.Tensor:
    """Products of batches of matrices. The result's shape is inferred, so `oshape` is unused."""
    for operand in tensor_a, tensor_b:
        need_rank("an operand of batch_matmul", operand.shape, 3)
    return _matmul("T_batch_matmul", tensor_a, tensor_b, (transpose_a, transpose_b), out_dtype)


facades.export_imported(__name__)
