"""Operators that put elements in order. NaN is the greatest value, and ties keep their order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensel import te, tir
from tensel.error import ModelError
from tensel.ir import dtype as dtypes
from tensel.relax.expr import Call, Expr
from tensel.relax.op.definition import Operator, Shape
from tensel.relax.op.elementwise import in_domain
from tensel.relax.op.shape_rules import ShapeRules, among, need_rank, normalize_axis, replaced
from tensel.relax.op.statistical import widened, widened_array
from tensel.relax.struct_info import Dims
from tensel.te.tensor import extern
from tensel.tir.builder import NestBuilder
from tensel.tir.expr import ExprLike, PrimExpr
from tensel.tir.op import product, unravel


def is_less(a: PrimExpr, b: PrimExpr) -> PrimExpr:
    """The order of sorting, which unlike `<` has a place for NaN."""
    return (a < b) | (tir.isnan(b) & (a == a)) if dtypes.is_float(a.dtype) else a < b


def merge_sort(
    nest: NestBuilder, count: PrimExpr, precedes: Callable[[PrimExpr, PrimExpr], PrimExpr]
) -> Callable[[PrimExpr], PrimExpr]:
    """Writes a stable sort of the positions below `count`, and returns how to read the k-th.

    `precedes` compares the items at two positions, and may write statements to do so.
    """
    # Each pass merges runs from one row of `order` into runs twice as long in the other.
    order = nest.allocate([2, count], "int64", "order")
    state, heads = (nest.allocate([2], "int64", name) for name in ("state", "heads"))
    with nest.loop(count, "position") as position:
        nest.store(order, [0, position], position)
    nest.store(state, [0], 1)
    nest.store(state, [1], 0)
    with nest.repeat_while(state[0] < count):
        run, row = nest.let("run", state[0]), nest.let("row", state[1])
        with nest.loop(tir.ceildiv(count, run * 2), "pair") as pair:
            begin = nest.let("begin", pair * run * 2)
            middle = nest.let("middle", tir.min(begin + run, count))
            end = nest.let("end", tir.min(middle + run, count))
            nest.store(heads, [0], begin)
            nest.store(heads, [1], middle)
            with nest.loop(end - begin, "step") as step:
                a, b = nest.let("a", heads[0]), nest.let("b", heads[1])
                left = nest.let("left", order[row, tir.min(a, end - 1)])
                right = nest.let("right", order[row, tir.min(b, end - 1)])
                is_right = nest.let("is_right", (a >= middle) | (b < end) & precedes(right, left))
                nest.store(order, [1 - row, begin + step], tir.Select.of(is_right, right, left))
                nest.store(heads, [is_right.astype("int64")], tir.Select.of(is_right, b, a) + 1)
        nest.store(state, [0], run * 2)
        nest.store(state, [1], 1 - row)
    return lambda k: order[state[1], k]


def heap_select(
    nest: NestBuilder,
    count: PrimExpr,
    wanted: PrimExpr,
    key: Callable[[PrimExpr], PrimExpr],
    precedes: Callable[[PrimExpr, PrimExpr], PrimExpr],
) -> Callable[[PrimExpr], PrimExpr]:
    """Like `merge_sort`, for only the `wanted` first, at least one. `precedes` compares keys.

    The best so far are a heap with their worst on top, so most items cost one comparison.
    """
    keys = nest.allocate([wanted], key(wanted).dtype, "keys")
    order = nest.allocate([wanted], "int64", "order")
    state = nest.allocate([2], "int64", "state")

    def is_before(a: PrimExpr, at_a: PrimExpr, b: PrimExpr, at_b: PrimExpr) -> PrimExpr:
        return precedes(a, b) | ~precedes(b, a) & (at_a < at_b)

    def sink(position: PrimExpr, start: ExprLike, size: PrimExpr) -> None:
        """Fills the hole at `start`, after moving up what is worse than the new item."""
        value = nest.let("value", key(position))
        nest.store(state, [0], start)
        nest.store(state, [1], 1)
        with nest.repeat_while((state[1] != 0) & (state[0] * 2 + 1 < size)):
            hole = nest.let("hole", state[0])
            left = nest.let("left", hole * 2 + 1)
            right = nest.let("right", tir.min(left + 1, size - 1))
            is_right = is_before(keys[left], order[left], keys[right], order[right])
            worse = nest.let("worse", tir.Select.of(is_right, right, left))
            with nest.when(is_before(value, position, keys[worse], order[worse])):
                nest.store(keys, [hole], keys[worse])
                nest.store(order, [hole], order[worse])
                nest.store(state, [0], worse)
            with nest.otherwise():
                nest.store(state, [1], 0)
        nest.store(keys, [state[0]], value)
        nest.store(order, [state[0]], position)

    with nest.loop(wanted, "filled") as filled:
        sink(wanted - 1 - filled, wanted - 1 - filled, wanted)
    with nest.loop(count - wanted, "seen") as seen:  # noqa: SIM117
        with nest.when(precedes(key(wanted + seen), keys[0])):
            sink(wanted + seen, 0, wanted)
    with nest.loop(wanted - 1, "done") as done:
        size = nest.let("size", wanted - 1 - done)
        last = nest.let("last", order[size])
        nest.store(order, [size], order[0])
        sink(last, 0, size)
    return lambda k: order[k]


class Sorting(Operator):
    """Gives the first values of each row in sorted order, where they were, or both."""

    axis: int

    def plan(self) -> tuple[bool, Sequence[str | None]]:
        """Whether the order descends, and for each output the dtype of positions, or None."""
        raise NotImplementedError

    def length(self, size: Any, *args: Any) -> Any:
        return size

    def outputs(self) -> int | None:
        return 2 if len(self.plan()[1]) == 2 else None

    def _packed(self, results: list[Any]) -> Any:
        return results if self.outputs() else results[0]

    def result_dtype(self, *operands: str) -> Any:
        return self._packed([kind or operands[0] for kind in self.plan()[1]])

    def result_shape(self, rules: ShapeRules, x: te.Tensor, *args: PrimExpr) -> Any:
        axis = normalize_axis(self.axis, x.ndim)
        size, length = x.shape[axis], self.length(x.shape[axis], *args)
        fits = (length >= 0) & (length <= size)
        rules.require(fits, "cannot take {} elements of {}", length, size)
        return self._packed([replaced(x.shape, axis, length) for _ in self.plan()[1]])

    def compute(self, shapes: Any, x: te.Tensor, *_: PrimExpr) -> Any:
        shape, axis = shapes[0] if self.outputs() else shapes, normalize_axis(self.axis, x.ndim)
        (descending, kinds), rows = self.plan(), replaced(shape, axis, 1)
        count, wanted = x.shape[axis], shape[axis]

        def precedes(a: PrimExpr, b: PrimExpr) -> PrimExpr:
            return is_less(b, a) if descending else is_less(a, b)

        def write(*results: te.Tensor) -> tir.Stmt:
            nest, cost = NestBuilder(), {"cost": count * 2 + wanted * 64}
            with nest.loop(product(rows), "row", tir.ForKind.PARALLEL, cost) as serial:
                row = [nest.let("index", each) for each in unravel(serial, rows)]

                def key(position: PrimExpr) -> PrimExpr:
                    return widened(x[replaced(row, axis, position)])

                with nest.when(wanted > 0):
                    if ShapeRules().same(count, wanted):
                        order = merge_sort(nest, count, lambda a, b: precedes(key(a), key(b)))
                    else:
                        order = heap_select(nest, count, wanted, key, precedes)
                    with nest.loop(wanted, "k") as k:
                        for result, kind in zip(results, kinds, strict=True):
                            value = order(k) if kind else x[replaced(row, axis, order(k))]
                            nest.store(result, replaced(row, axis, k), value)
            return nest.finish()

        return self._packed(extern([(shape, kind or x.dtype) for kind in kinds], write, "sorted"))

    def evaluate(self, x: np.ndarray, *args: int) -> Any:
        descending, kinds = self.plan()
        keys, size = widened_array(x), x.shape[self.axis]
        order = np.argsort(np.flip(keys, self.axis) if descending else keys, self.axis, "stable")
        order = size - 1 - np.flip(order, self.axis) if descending else order
        order = order.take(np.arange(self.length(size, *args)), self.axis)
        values = np.take_along_axis(x, order, self.axis)
        return self._packed([order if kind else values for kind in kinds])


class Sort(Sorting, name="sort"):
    descending: bool

    like = 0

    def plan(self) -> tuple[bool, Sequence[str | None]]:
        return self.descending, [None]


def sort(x: Expr, axis: int = -1, descending: bool = False) -> Call:
    """The elements in order along an axis."""
    return Sort(axis, bool(descending)).call(x)


class ArgSort(Sort, name="argsort"):
    dtype: str

    def plan(self) -> tuple[bool, Sequence[str | None]]:
        return self.descending, [in_domain("numbers", self.dtype) or "int32"]


def argsort(data: Expr, axis: int = -1, descending: bool = False, dtype: str = "int32") -> Call:
    """The positions along an axis that put the elements in order."""
    return ArgSort(axis, bool(descending), dtypes.canonical(dtype)).call(data)


class TopK(Sorting, name="topk"):
    k: int
    ret_type: str
    largest: bool
    dtype: str

    def plan(self) -> tuple[bool, Sequence[str | None]]:
        positions = in_domain("numbers", self.dtype) or "int32"
        kinds = {"both": (None, positions), "values": (None,), "indices": (positions,)}
        return self.largest, kinds[among("ret_type", self.ret_type, kinds)]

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
    """The `k` largest or smallest "values" along an axis, their "indices", or "both".

    They come in order. With `k` below 1 it is all of them.
    """
    return TopK(axis, int(k), ret_type, bool(largest), dtypes.canonical(dtype)).call(data)


class Extremes(Sorting, name="extremes"):
    """`topk`'s values and indices, where the count is an operand: it may be symbolic, or 0."""

    largest: bool

    operands = ("tensor", "prim")

    def plan(self) -> tuple[bool, Sequence[str | None]]:
        return self.largest, (None, "int64")

    def length(self, size: Any, *args: Any) -> Any:
        return args[0]


class Bucketize(Operator, name="bucketize"):
    out_int32: bool
    right: bool

    operands, like = ("tensor", "tensor"), 0

    def result_dtype(self, *operands: str) -> str:
        return "int32" if self.out_int32 else "int64"

    def result_shape(self, rules: ShapeRules, x: te.Tensor, boundaries: te.Tensor) -> Shape:
        if boundaries.ndim != 1:
            raise ModelError(f"the boundaries must have rank 1, not {boundaries.ndim}")
        return x.shape

    def compute(self, shape: Dims, x: te.Tensor, boundaries: te.Tensor) -> te.Tensor:
        wide = self._compared_as(x.dtype, boundaries.dtype)

        def write(buckets: te.Tensor) -> tir.Stmt:
            nest = NestBuilder()
            ends = nest.allocate([2], "int64", "ends")
            with nest.grid(shape) as at:
                nest.store(ends, [0], 0)
                nest.store(ends, [1], boundaries.shape[-1])
                with nest.repeat_while(ends[0] < ends[1]):
                    middle = nest.let("middle", (ends[0] + ends[1]) // 2)
                    value = x[at].astype(wide)
                    bound = boundaries[*at[: boundaries.ndim - 1], middle].astype(wide)
                    with nest.when(~is_less(value, bound) if self.right else is_less(bound, value)):
                        nest.store(ends, [0], middle + 1)
                    with nest.otherwise():
                        nest.store(ends, [1], middle)
                nest.store(buckets, at, ends[0])
            return nest.finish()

        return extern([(shape, self.result_dtype())], write, "buckets")[0]

    def _compared_as(self, a: str, b: str) -> str:
        return a if a == b else "float64" if dtypes.is_float(a) or dtypes.is_float(b) else "int64"

    def evaluate(self, x: np.ndarray, boundaries: np.ndarray) -> Any:
        wide = dtypes.to_numpy(self._compared_as(x.dtype.name, boundaries.dtype.name))
        x, boundaries = (widened_array(each.astype(wide)) for each in (x, boundaries))
        return np.searchsorted(boundaries, x, "right" if self.right else "left")


def bucketize(
    input_tensor: Expr, boundaries: Expr, out_int32: bool = False, right: bool = False
) -> Call:
    """For each element, how many of the ascending boundaries lie below it; with `right`, or at."""
    return Bucketize(bool(out_int32), bool(right)).call(input_tensor, boundaries)


class SearchRows(Bucketize, name="search_rows"):
    """`bucketize` for each row of a matrix, by the same row of the boundaries."""

    def result_shape(self, rules: ShapeRules, x: te.Tensor, boundaries: te.Tensor) -> Shape:
        for matrix in x, boundaries:
            need_rank("each operand", matrix.shape, 2)
        rules.equal(x.shape[0], boundaries.shape[0], "the numbers of rows")
        return x.shape

    def evaluate(self, x: np.ndarray, boundaries: np.ndarray) -> Any:
        return np.reshape(list(map(super().evaluate, x, boundaries)), x.shape)
