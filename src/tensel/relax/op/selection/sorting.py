"""Sorting, top-k and binary search. NaN is the greatest value, and ties keep their order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensel import te
from tensel.ir import dtype as dtypes
from tensel.relax.expr import Call, Expr
from tensel.relax.op.definition import in_domain
from tensel.relax.op.math.reductions import widened, widened_array
from tensel.relax.op.portable_nest import NestOperator, PortableNest
from tensel.relax.op.selection.sorting_loops import heap_select, is_less, radix_sort, select_first
from tensel.relax.op.shape_rules import ShapeRules, among, need_rank, normalize_axis, replaced
from tensel.relax.op.terms import Term, apply, ops, zeros_like
from tensel.relax.struct_info import Dims
from tensel.tir.expr import PrimExpr
from tensel.tir.op import product, unravel

# A radix sort of a whole row beats a heap if at least this many elements are wanted, and at least
# one in so many.
_LEAST_FOR_RADIX, _LEAST_SHARE = 64, 32


class Sorting(NestOperator):
    """Sorts along an axis, and gives the first `length` values, their indices, or both."""

    axis: int

    def plan(self) -> tuple[bool, Sequence[str | None]]:
        """Whether the order descends, and for each output its index dtype, or None for values."""
        raise NotImplementedError

    def length(self, size: Any, *args: Any) -> Any:
        """How many of the `size` sorted elements are returned, given the other operands."""
        return size

    def outputs(self) -> int | None:
        return 2 if len(self.plan()[1]) == 2 else None

    def _tuple_or_single(self, results: list[Any]) -> Any:
        return results if self.outputs() else results[0]

    def result_dtype(self, *operands: str) -> Any:
        return self._tuple_or_single([index_dtype or operands[0] for index_dtype in self.plan()[1]])

    def result_shape(self, rules: ShapeRules, x: te.Tensor, *args: PrimExpr) -> Any:
        axis = normalize_axis(self.axis, x.ndim)
        size, length = x.shape[axis], self.length(x.shape[axis], *args)
        fits = (length >= 0) & (length <= size)
        rules.require(fits, "cannot take {} elements of {}", length, size)
        return self._tuple_or_single([replaced(x.shape, axis, length) for _ in self.plan()[1]])

    def output_shape(self, shapes: Any) -> Dims:
        """The shape that all outputs have, from the first argument of `compute`."""
        return tuple(shapes[0] if self.outputs() else shapes)

    def write(self, nest: PortableNest, output: Any, x: te.Tensor, *_: PrimExpr) -> None:
        results = output if self.outputs() else [output]
        axis = normalize_axis(self.axis, x.ndim)
        descending, index_dtypes = self.plan()
        rows = replaced(x.shape, axis, 1)
        count, wanted = x.shape[axis], results[0].shape[axis]

        def precedes(a: PrimExpr, b: PrimExpr) -> PrimExpr:
            return is_less(b, a) if descending else is_less(a, b)

        with nest.tasks(product(rows), "row") as number:
            row = [nest.let("index", each) for each in unravel(number, rows)]

            def key(position: PrimExpr) -> PrimExpr:
                return widened(x[replaced(row, axis, position)])

            def store(order: Callable[[PrimExpr], PrimExpr]) -> None:
                with nest.loop(wanted, "k") as k:
                    for result, index_dtype in zip(results, index_dtypes, strict=True):
                        value = order(k) if index_dtype else x[replaced(row, axis, order(k))]
                        nest.store(result, replaced(row, axis, k), value)

            sorts_all = (wanted >= _LEAST_FOR_RADIX) & (wanted * _LEAST_SHARE >= count)
            with nest.when(sorts_all):
                store(radix_sort(nest, count, key, descending))
            with nest.otherwise():
                with nest.when(wanted == 1):
                    store(select_first(nest, count, key, descending))
                with nest.when(wanted > 1):
                    store(heap_select(nest, count, wanted, key, precedes))

    def evaluate(self, x: np.ndarray, *args: int) -> Any:
        descending, index_dtypes = self.plan()
        keys, size = widened_array(x), x.shape[self.axis]
        order = np.argsort(np.flip(keys, self.axis) if descending else keys, self.axis, "stable")
        order = size - 1 - np.flip(order, self.axis) if descending else order
        order = order.take(np.arange(self.length(size, *args)), self.axis)
        values = np.take_along_axis(x, order, self.axis)
        return self._tuple_or_single(
            [order if index_dtype else values for index_dtype in index_dtypes]
        )

    def gradient(self, g: Any, y: Any, x: Term, *_: PrimExpr) -> Any:
        descending, index_dtypes = self.plan()
        if index_dtypes[0] is not None or (of_values := g[0] if self.outputs() else g) is None:
            return None
        _, order = apply(Extremes(self.axis, descending), x, of_values.shape[self.axis])
        return ops.scatter_elements(zeros_like(x), order, of_values, self.axis)


class Sort(Sorting, name="sort"):
    descending: bool

    like = 0

    def plan(self) -> tuple[bool, Sequence[str | None]]:
        return self.descending, [None]


def sort(x: Expr, axis: int = -1, descending: bool = False) -> Call:
    """Sorts along an axis. NaN counts as the greatest value."""
    return Sort(axis, bool(descending)).call(x)


class ArgSort(Sort, name="argsort"):
    dtype: str

    def plan(self) -> tuple[bool, Sequence[str | None]]:
        return self.descending, [in_domain("numbers", self.dtype) or "int32"]


def argsort(data: Expr, axis: int = -1, descending: bool = False, dtype: str = "int32") -> Call:
    """The indices that sort `data` along an axis. The sort is stable, and NaN is the greatest."""
    return ArgSort(axis, bool(descending), dtypes.canonical(dtype)).call(data)


class TopK(Sorting, name="topk"):
    k: int
    ret_type: str
    largest: bool
    dtype: str

    def plan(self) -> tuple[bool, Sequence[str | None]]:
        positions = in_domain("numbers", self.dtype) or "int32"
        index_dtypes = {"both": (None, positions), "values": (None,), "indices": (positions,)}
        return self.largest, index_dtypes[among("ret_type", self.ret_type, index_dtypes)]

    def length(self, size: Any, *args: Any) -> Any:
        return self.k if self.k > 0 else size


def topk(
    data: Expr,
    k: int = 1,
    axis: int = -1,
    ret_type: str = "both",
    largest: bool = True,
    dtype: str = "int32",
) -> Call:
    """The `k` largest elements along an axis, or the smallest if not `largest`, in sorted order.

    `ret_type` is "values", "indices" (of `dtype`), or "both" for a tuple of the two. With `k` below
    1 all elements are returned.
    """
    return TopK(axis, int(k), ret_type, bool(largest), dtypes.canonical(dtype)).call(data)


class Extremes(Sorting, name="extremes"):
    """`topk`'s values and indices, where `k` is an operand, so that it may be symbolic or 0."""

    largest: bool

    operands = ("tensor", "prim")

    def plan(self) -> tuple[bool, Sequence[str | None]]:
        return self.largest, (None, "int64")

    def length(self, size: Any, *args: Any) -> Any:
        return args[0]


class Bucketize(NestOperator, name="bucketize"):
    """A binary search in the boundaries for each element."""

    out_int32: bool
    right: bool

    operands, like = ("tensor", "tensor"), 0

    def result_dtype(self, *operands: str) -> str:
        return "int32" if self.out_int32 else "int64"

    def check_shapes(self, rules: ShapeRules, x: te.Tensor, boundaries: te.Tensor) -> None:
        need_rank("the boundaries", boundaries.shape, 1)

    def write(self, nest: PortableNest, y: te.Tensor, x: te.Tensor, boundaries: te.Tensor) -> None:
        wide = self._compared_as(x.dtype, boundaries.dtype)
        with nest.grid(x.shape) as at:
            low, high = nest.variable("low", 0), nest.variable("high", boundaries.shape[-1])
            with nest.repeat_while(low < high):
                middle = nest.let("middle", (low + high) // 2)
                value = x[at].astype(wide)
                bound = boundaries[*at[: boundaries.ndim - 1], middle].astype(wide)
                with nest.when(~is_less(value, bound) if self.right else is_less(bound, value)):
                    nest.assign(low, middle + 1)
                with nest.otherwise():
                    nest.assign(high, middle)
            nest.store(y, at, low)

    def _compared_as(self, a: str, b: str) -> str:
        return a if a == b else "float64" if dtypes.is_float(a) or dtypes.is_float(b) else "int64"

    def evaluate(self, x: np.ndarray, boundaries: np.ndarray) -> Any:
        wide = dtypes.to_numpy(self._compared_as(x.dtype.name, boundaries.dtype.name))
        x, boundaries = (widened_array(each.astype(wide)) for each in (x, boundaries))
        return np.searchsorted(boundaries, x, "right" if self.right else "left")


def bucketize(
    input_tensor: Expr, boundaries: Expr, out_int32: bool = False, right: bool = False
) -> Call:
    """For each element, the number of `boundaries` below it. The boundaries must ascend.

    With `right`, boundaries equal to the element count too. The result is int64 unless `out_int32`.
    """
    return Bucketize(bool(out_int32), bool(right)).call(input_tensor, boundaries)


class SearchRows(Bucketize, name="search_rows"):
    """`bucketize` for each row of a matrix, by the same row of the boundaries."""

    def check_shapes(self, rules: ShapeRules, x: te.Tensor, boundaries: te.Tensor) -> None:
        for matrix in x, boundaries:
            need_rank("each operand", matrix.shape, 2)
        rules.equal(x.shape[0], boundaries.shape[0], "the numbers of rows")

    def evaluate(self, x: np.ndarray, boundaries: np.ndarray) -> Any:
        return np.reshape(list(map(super().evaluate, x, boundaries)), x.shape)
