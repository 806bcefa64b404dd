"""`dynamic_strided_slice`, whose bounds are tensors, and `slice_scatter`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensel import te, tir
from tensel.error import ArgumentError
from tensel.relax.expr import Call, Expr, const
from tensel.relax.op.definition import Operator, Shape, common_dtype, in_domain, known_dims
from tensel.relax.op.math.arithmetic import add, multiply
from tensel.relax.op.movement.creation import arange
from tensel.relax.op.movement.indexing import Gather, as_index, take
from tensel.relax.op.movement.slices import Cut, bounded
from tensel.relax.op.portable_nest import NestOperator, PortableNest
from tensel.relax.op.selection.unique_and_nonzero import named_sizes
from tensel.relax.op.shape_rules import ShapeRules, need_rank, normalize_axis, replaced
from tensel.relax.op.terms import Term, apply, ops, zeros_like
from tensel.relax.struct_info import Dims, ShapeExpr
from tensel.tir.expr import ExprLike, PrimExpr

_NO_STRIDE = "a stride cannot be 0"


def _check_bounds(rules: ShapeRules, rank: int, bounds: Sequence[te.Tensor]) -> None:
    for bound in bounds:
        need_rank("the begins, ends and strides", bound.shape, 1)
        rules.equal(bound.shape[0], rank, "the number of bounds and the rank")


class ResolveSlices(NestOperator, name="resolve_slices"):
    """Resolves Python slices at run time, one for each axis of a shape.

    Operands: the shape, and vectors of begins, ends and strides. Results: vectors with the first
    index, the stride and the extent along each axis.
    """

    operands = ("shape", "tensor", "tensor", "tensor")
    fixed_outputs = 3
    fixed_dtype = "int64"
    fixed_rank = 1

    def result_shape(self, rules: ShapeRules, dims: Dims, *bounds: te.Tensor) -> list[Shape]:
        _check_bounds(rules, len(dims), bounds)
        return [[len(dims)]] * 3

    def write(self, nest: PortableNest, results: Any, dims: Dims, *bounds: te.Tensor) -> None:
        for axis, size in enumerate(dims):
            given = (_clamped_bound(as_index(each[axis]), size) for each in bounds)
            begin, end, stride = (nest.let("bound", each) for each in given)
            nest.require(stride != 0, _NO_STRIDE)
            cut = Cut.clamped(begin, end, stride, size)
            values = tir.Select.of(cut.extent > 0, cut.first, 0), stride, cut.extent
            for result, value in zip(results, values, strict=True):
                nest.store(result, [axis], value)

    def evaluate(self, dims: tuple[int, ...], *bounds: np.ndarray) -> Any:
        if not bounds[2].all():
            raise ArgumentError(_NO_STRIDE)
        cuts = []
        for size, *given in zip(dims, *(each.tolist() for each in bounds), strict=True):
            begin, end, stride = (max(-size - 1, min(each, size + 1)) for each in given)
            found = range(size)[begin:end:stride]
            cuts.append((found.start if found else 0, stride, len(found)))
        return np.array(cuts, np.int64).reshape(-1, 3).T


def _clamped_bound(bound: PrimExpr, size: PrimExpr) -> PrimExpr:
    """Clamps a bound or a stride so that it selects the same elements, but cannot overflow."""
    return tir.max(tir.min(bound, size + 1), -size - 1)


class DynamicStridedSlice(Gather, name="dynamic_strided_slice"):
    operands = ("tensor", "tensor", "tensor", "tensor")

    def result_rank(self, *ranks: int) -> int:
        return ranks[0]

    def result_shape(self, rules: ShapeRules, x: te.Tensor, *bounds: te.Tensor) -> Shape:
        _check_bounds(rules, x.ndim, bounds)
        return [rules.unknown_size() for _ in x.shape]

    def decompose(self, builder: Any, x: Expr, *bounds: Expr) -> Expr:
        dims = known_dims(x)
        *cuts, sizes = builder.emit(ResolveSlices().call(ShapeExpr(dims), *bounds))
        for axis, size in enumerate(named_sizes(builder, sizes, *["sliced"] * len(dims))):
            first, stride = (take(vector, const(axis), 0, "clip") for vector in cuts)
            x = take(x, add(first, multiply(arange(size), stride)), axis, "clip")
        return x

    def evaluate(self, x: np.ndarray, *bounds: np.ndarray) -> Any:
        if not bounds[2].all():
            raise ArgumentError(_NO_STRIDE)
        return x[tuple(map(slice, *(each.tolist() for each in bounds)))]


def dynamic_strided_slice(x: Expr, begin: Expr, end: Expr, strides: Expr) -> Call:
    """`x[begin:end:stride]` along every axis, as Python slices, from three vectors of integers."""
    return DynamicStridedSlice().call(x, begin, end, strides)


class SliceScatter(Operator, name="slice_scatter"):
    axis: int

    operands, like = ("tensor", "tensor", "prim", "prim", "prim"), 0

    def _cut(self, x: te.Tensor, bounds: Dims) -> tuple[int, Cut]:
        axis = normalize_axis(self.axis, x.ndim)
        for bound in bounds:
            in_domain("integers", bound.dtype)
        begin, end, step = (bounded(bound.astype("int64")) for bound in bounds)
        return axis, Cut.clamped(begin, end, tir.max(step, 1), x.shape[axis])

    def result_dtype(self, *operands: str) -> str:
        common_dtype(*operands)
        return operands[0]

    def check_shapes(self, rules: ShapeRules, x: te.Tensor, src: te.Tensor, *args: Any) -> None:
        axis, cut = self._cut(x, args)
        rules.require(args[2] > 0, "the step must be positive, not {}", args[2].astype("int64"))
        rules.same_shape(replaced(x.shape, axis, cut.extent), src.shape, "the slice and the source")

    def compute(self, shape: Dims, x: te.Tensor, src: te.Tensor, *args: PrimExpr) -> te.Tensor:
        axis, (first, step, _) = self._cut(x, args)

        def at(*i: PrimExpr) -> PrimExpr:
            offset = i[axis] - first
            is_inside = (offset >= 0) & (offset % step == 0) & (offset // step < src.shape[axis])
            return tir.if_then_else(is_inside, src[replaced(i, axis, offset // step)], x[i])

        return te.compute(shape, at, "slice_scatter")

    def evaluate(self, x: np.ndarray, src: np.ndarray, *bounds: int) -> Any:
        result = x.copy()
        result.swapaxes(0, self.axis)[slice(*bounds)] = src.swapaxes(0, self.axis)
        return result

    def gradient(self, g: Term, y: Term, x: Term, src: Term, *bounds: PrimExpr) -> Any:
        of_src = ops.strided_slice(g, [self.axis], *([bound] for bound in bounds))
        return apply(self, g, zeros_like(src), *bounds), of_src.reshape(src.shape)


def slice_scatter(
    input_tensor: Expr,
    src: Expr,
    start: ExprLike | Expr,
    end: ExprLike | Expr,
    step: ExprLike | Expr,
    axis: int = 0,
) -> Call:
    """A copy of `input_tensor` with `src` in the Python slice `start:end:step` along `axis`.

    The step must be positive, and `src` must have the shape of the slice.
    """
    return SliceScatter(axis).call(input_tensor, src, start, end, step)
