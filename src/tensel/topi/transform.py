"""Operators that create, move or select elements, and products of matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensel import te, tir
from tensel.error import ModelError
from tensel.relax import Expr, op
from tensel.relax.op.definition import known_dims
from tensel.relax.op.shape_rules import among, as_axes, normalize_axes, normalize_axis
from tensel.tir.expr import ExprLike, PrimExpr
from tensel.topi.tracing import Scalar, apply, apply_all

Shape = Sequence[ExprLike]
Tensors = Sequence[te.Tensor]


def _scalar(value: te.Tensor | ExprLike, dtype: str) -> te.Tensor | Scalar:
    if isinstance(value, te.Tensor):
        return value
    return Scalar(value.astype(dtype) if isinstance(value, PrimExpr) else tir.const(value, dtype))


def full(shape: Shape, dtype: str, fill_value: te.Tensor | ExprLike) -> te.Tensor:
    return apply("T_full", op.full, shape, _scalar(fill_value, dtype), dtype)


def full_like(x: te.Tensor, fill_value: te.Tensor | ExprLike) -> te.Tensor:
    return apply("T_full_like", op.full, x.shape, _scalar(fill_value, x.dtype), x.dtype)


def arange(
    start: ExprLike, stop: ExprLike | None = None, step: ExprLike = 1, dtype: str = "float32"
) -> te.Tensor:
    return apply("T_arange", op.arange, start, stop, step, dtype)


def eye(n: ExprLike, m: ExprLike | None = None, k: int = 0, dtype: str = "float32") -> te.Tensor:
    return apply("eye", op.eye, n, m, k, dtype)


def one_hot(
    indices: te.Tensor, on_value: ExprLike, off_value: ExprLike, depth: int, axis: int, dtype: str
) -> te.Tensor:
    def build(indices: Expr, on: Expr, off: Expr) -> Expr:
        is_on = op.one_hot(indices, tir.const(True), tir.const(False), int(depth), axis)
        return op.where(is_on, on, off)

    return apply("T_one_hot", build, indices, _scalar(on_value, dtype), _scalar(off_value, dtype))


def meshgrid(a_tuple: Tensors, indexing: str) -> list[te.Tensor]:
    return apply_all("T_meshgrid", op.meshgrid, a_tuple, indexing)


def broadcast_to(data: te.Tensor, shape: Shape) -> te.Tensor:
    return apply("T_broadcast_to", op.broadcast_to, data, shape)


def reshape(a: te.Tensor, newshape: Shape) -> te.Tensor:
    return apply("T_reshape", op.reshape, a, newshape)


def expand_dims(a: te.Tensor, axis: int, num_newaxis: int = 1) -> te.Tensor:
    first = normalize_axis(int(axis), a.ndim + 1)
    return apply("T_expand_dims", op.expand_dims, a, range(first, first + num_newaxis))


def expand_like(a: te.Tensor, shape_like: te.Tensor, axis: Sequence[int]) -> te.Tensor:
    """Inserts the axes `axis` into `a`, and broadcasts it to the shape of `shape_like`."""

    def build(x: Expr, shape: Shape) -> Expr:
        return op.broadcast_to(op.expand_dims(x, axis), shape)

    return apply("T_expand_like", build, a, shape_like.shape)


def squeeze(a: te.Tensor, axis: int | Sequence[int] | None = None) -> te.Tensor:
    """With no `axis`, removes the dimensions that are the constant 1."""
    if axis is None:
        axis = [index for index, dim in enumerate(a.shape) if tir.expr.is_constant(dim, 1)]
    return apply("T_squeeze", op.squeeze, a, axis)


def transpose(a: te.Tensor, axes: Sequence[int] | None = None) -> te.Tensor:
    return apply("T_transpose", op.permute_dims, a, axes or None)


def flip(a: te.Tensor, axis: int = 0) -> te.Tensor:
    return apply("T_reverse_sequence", op.flip, a, axis)


def concatenate(a_tuple: Tensors, axis: int = 0) -> te.Tensor:
    return apply("T_concat", op.concat, a_tuple, axis)


def stack(tensors: Tensors, axis: int = 0) -> te.Tensor:
    return apply("T_stack", op.stack, tensors, axis)


def split(ary: te.Tensor, indices_or_sections: int | Shape, axis: int = 0) -> list[te.Tensor]:
    return apply_all("T_split", op.split, ary, indices_or_sections, axis)


def repeat(a: te.Tensor, repeats: int, axis: int | None) -> te.Tensor:
    return apply("T_repeat", op.repeat, a, repeats, axis)


def tile(a: te.Tensor, reps: Sequence[int]) -> te.Tensor:
    return apply("T_tile", op.tile, a, reps)


def trilu(data: te.Tensor, k: ExprLike, upper: bool) -> te.Tensor:
    """The upper or lower triangle of each matrix, from diagonal `k`, with zeros elsewhere."""
    return apply("trilu", op.triu if upper else op.tril, data, k)


def strided_slice(
    a: te.Tensor,
    begin: Shape,
    end: Shape,
    strides: Shape | None = None,
    axes: Sequence[int] | None = None,
    slice_mode: str = "end",
    assume_inbound: bool = True,
) -> te.Tensor:
    """Python's slicing, on `axes` or the leading ones. Bounds are always clamped.

    If `slice_mode` is "size", `end` has the numbers of elements, and -1 stands for all the rest.
    """
    among("slice_mode", slice_mode, ("end", "size"))
    axes = range(max(len(begin), len(end), len(strides or ()))) if axes is None else axes

    def build(x: Expr, begin: list[Any], end: list[Any], strides: list[Any]) -> Expr:
        steps = strides + [1] * (len(axes) - len(strides))
        first, last = 0, np.iinfo(np.int64).max
        begin += [first if step > 0 else last for step in steps[len(begin) :]]
        if slice_mode == "size":
            sizes = zip(begin, end, strict=False)
            end = [last if isinstance(n, int) and n < 0 else start + n for start, n in sizes]
        end += [last if step > 0 else -last for step in steps[len(end) :]]
        return op.strided_slice(x, axes, begin, end, steps)

    return apply("T_strided_slice", build, a, begin, end, (slice_mode == "end" and strides) or [])


def take(
    a: te.Tensor,
    indices: te.Tensor,
    axis: int | None = None,
    batch_dims: int = 0,
    mode: str = "fast",
) -> te.Tensor:
    """`relax.op.take`. With no `axis`, it takes from all elements in row-major order."""
    if batch_dims:
        raise ModelError("topi.take does not support batch_dims")

    def build(x: Expr, indices: Expr) -> Expr:
        return op.take(op.flatten(x) if axis is None and a.ndim != 1 else x, indices, axis, mode)

    return apply("T_take", build, a, indices)


def gather(data: te.Tensor, axis: int, indices: te.Tensor) -> te.Tensor:
    return apply("T_gather", op.gather_elements, data, indices, axis)


def _first_axis_last(x: Expr) -> Expr:
    return op.permute_dims(x, [*range(1, len(known_dims(x))), 0])


def gather_nd(a: te.Tensor, indices: te.Tensor, batch_dims: int = 0) -> te.Tensor:
    """`a[*indices]`: the coordinates lie along the first axis of `indices`."""
    return apply(
        "T_gather_nd", lambda x, at: op.gather_nd(x, _first_axis_last(at), batch_dims), a, indices
    )


def adv_index(data: te.Tensor, indices: Tensors) -> te.Tensor:
    """`data[*indices]`, as in NumPy."""
    return apply("advanced_index", op.index_tensor, data, indices)


def scatter_elements(
    data: te.Tensor,
    indices: te.Tensor,
    updates: te.Tensor,
    axis: int = 0,
    reduction: str = "update",
) -> te.Tensor:
    return apply("scatter_elements", op.scatter_elements, data, indices, updates, axis, reduction)


def scatter_nd(data: te.Tensor, indices: te.Tensor, updates: te.Tensor, mode: str) -> te.Tensor:
    """The coordinates lie along the first axis of `indices`, as for `gather_nd`."""

    def build(x: Expr, at: Expr, updates: Expr) -> Expr:
        return op.scatter_nd(x, _first_axis_last(at), updates, mode)

    return apply("scatter_nd", build, data, indices, updates)


def shape(array: te.Tensor, dtype: str = "int32") -> te.Tensor:
    return apply("T_shape", op.from_scalars, array.shape, [array.ndim], dtype)


def ndarray_size(array: te.Tensor, dtype: str = "int32") -> te.Tensor:
    return full((), dtype, tir.op.product(array.shape))


def einsum(subscripts: str, *operand: te.Tensor) -> te.Tensor:
    return apply("T_einsum", op.einsum, operand, subscripts)


def matmul(a: te.Tensor, b: te.Tensor, transp_a: bool = False, transp_b: bool = False) -> te.Tensor:
    """The product of two matrices, each of which may first be transposed."""
    subscripts = f"{'ki' if transp_a else 'ik'},{'jk' if transp_b else 'kj'}->ij"
    if transp_a or transp_b:
        return apply("T_matmul", op.einsum, [a, b], subscripts)
    return apply("T_matmul", op.matmul, a, b)


def tensordot(a: te.Tensor, b: te.Tensor, axes: int | Sequence[Any]) -> te.Tensor:
    """Sums products over pairs of axes, as NumPy's function of this name does."""
    pairs = (range(a.ndim - axes, a.ndim), range(axes)) if isinstance(axes, int) else axes
    of_a, of_b = (normalize_axes(as_axes(p), x.ndim) for p, x in zip(pairs, (a, b), strict=True))
    left = [chr(ord("a") + axis) for axis in range(a.ndim)]
    shared = {j: left[i] for i, j in zip(of_a, of_b, strict=True)}
    right = [shared.get(axis, chr(ord("A") + axis)) for axis in range(b.ndim)]
    kept = [letter for letter in left + right if letter not in shared.values()]
    subscripts = f"{''.join(left)},{''.join(right)}->{''.join(kept)}"
    return apply("T_tensordot", op.einsum, [a, b], subscripts)
