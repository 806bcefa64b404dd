"""`unique` and `nonzero`, whose result shapes depend on the data.

A first kernel fills vectors of the greatest possible length, and counts what it wrote. The count
becomes a symbolic dimension, and ordinary slices cut the vectors to that length.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from tensel import te, tir
from tensel.error import ModelError
from tensel.ir.expr import StructInfo
from tensel.relax.expr import Call, Expr, Tuple, static_shape
from tensel.relax.op.definition import Operator, Shape, in_domain
from tensel.relax.op.math.reductions import widened, widened_array
from tensel.relax.op.movement.indexing import take
from tensel.relax.op.movement.slices import strided_slice
from tensel.relax.op.movement.views import flatten
from tensel.relax.op.portable_nest import NestOperator, PortableNest
from tensel.relax.op.program.calls import tensor_to_shape
from tensel.relax.op.selection.sorting_loops import is_less, merge_sort, radix_sort
from tensel.relax.op.shape_rules import ShapeRules, normalize_axis, replaced
from tensel.relax.struct_info import (
    Dims,
    PrimStructInfo,
    ShapeStructInfo,
    TensorStructInfo,
    TupleStructInfo,
)
from tensel.tir.expr import ExprLike, PrimExpr
from tensel.tir.op import product


def named_sizes(builder: Any, vector: Expr, *names: str) -> Dims:
    """Binds a new symbolic dimension to each integer in a vector, and returns them."""
    sizes = tuple(tir.SizeVar(name, "int64") for name in names)
    builder.match_cast(tensor_to_shape(vector), ShapeStructInfo(sizes))
    return sizes


def _prefix(count: PrimExpr, x: Expr) -> Expr:
    """The first `count` elements along the last axis."""
    return strided_slice(x, [-1], [0], [count], assume_inbound=True)


class GroupEqual(NestOperator, name="group_equal"):
    """Numbers the distinct slices along an axis, in sorted order or as they first occur.

    Results: the first position of each group, the group of each position, the size of each group,
    and the number of groups. Entries past that number are 0.
    """

    axis: int

    operands = ("tensor", "prim")
    fixed_outputs = 4
    fixed_dtype = "int64"
    fixed_rank = 1

    def result_shape(self, rules: ShapeRules, x: te.Tensor, _: PrimExpr) -> list[Shape]:
        return [[x.shape[normalize_axis(self.axis, x.ndim)]]] * 3 + [[1]]

    def write(self, nest: PortableNest, results: Any, x: te.Tensor, is_sorted: PrimExpr) -> None:
        firsts, groups, sizes, total = results
        axis = normalize_axis(self.axis, x.ndim)
        count = x.shape[axis]

        def precedes(*positions: PrimExpr) -> PrimExpr:
            if x.ndim == 1:
                return is_less(*(x[position] for position in positions))
            sign = nest.variable("sign", tir.const(0, "int8"))
            with nest.grid(replaced(x.shape, axis, 1)) as at, nest.when(sign == 0):
                a, b = (x[replaced(at, axis, position)] for position in positions)
                nest.assign(sign, is_less(b, a).astype("int8") - is_less(a, b).astype("int8"))
            return sign < 0

        # The sort is stable, so a run of equal slices starts with their first occurrence,
        # which is the "leader" of each of them.
        if x.ndim == 1:
            order = radix_sort(nest, count, lambda position: widened(x[position]), False)
        else:
            order = merge_sort(nest, count, precedes)
        leaders = nest.allocate([count], "int64", "leaders")
        with nest.loop(count, "k") as k:
            here, last = nest.let("here", order(k)), nest.let("last", order(tir.max(k - 1, 0)))
            nest.store(leaders, [here], here)
            with nest.when(~precedes(last, here)):
                nest.store(leaders, [here], leaders[last])
            nest.store(firsts, [k], 0)
            nest.store(sizes, [k], 0)
        nest.store(total, [0], 0)
        with nest.loop(count, "k") as k:
            here = nest.let("here", tir.Select.of(is_sorted != 0, order(k), k))
            with nest.when(leaders[here] == here):
                nest.store(groups, [here], total[0])
                nest.store(firsts, [total[0]], here)
                nest.store(total, [0], total[0] + 1)
            group = nest.let("group", groups[leaders[here]])
            nest.store(groups, [here], group)
            nest.store(sizes, [group], sizes[group] + 1)

    def evaluate(self, x: np.ndarray, is_sorted: int) -> Any:
        slices = np.moveaxis(widened_array(x), self.axis, 0)
        # `np.unique` merges NaNs only among scalars, so rows are compared by their values' ranks.
        ranks = np.unique(slices, return_inverse=True)[1]
        rows = ranks.reshape(len(slices), math.prod(slices.shape[1:]))
        _, firsts, groups, sizes = np.unique(rows, True, True, True, axis=0)
        if not is_sorted:
            order = np.argsort(firsts)
            firsts, groups, sizes = firsts[order], np.argsort(order)[groups], sizes[order]
        padding = 0, len(rows) - len(firsts)
        return np.pad(firsts, padding), groups.ravel(), np.pad(sizes, padding), [len(firsts)]


class Unique(Operator, name="unique"):
    """Operands: the data, `sorted`, a flag for each optional result, and optionally the axis."""

    operands = ("tensor", "prim", "prim", "prim", "prim", "prim")
    optional = 1

    def _constants(self, args: Sequence[Expr]) -> tuple[int, ...]:
        values = [a.struct_info.value for a in args if isinstance(a.struct_info, PrimStructInfo)]
        fixed = static_shape(value for value in values if value is not None)
        if fixed is None or len(fixed) != len(args):
            raise ModelError("the axis and the flags for further results must be constant integers")
        return fixed

    def apply_rules(self, call: Call, rules: ShapeRules) -> StructInfo:
        self.check_operands(call)
        x, is_sorted = (arg.struct_info for arg in call.args[:2])
        assert isinstance(x, TensorStructInfo)
        assert isinstance(is_sorted, PrimStructInfo)
        in_domain("integers or booleans", is_sorted.dtype)
        index, inverse, counts, *axis = self._constants(call.args[2:])
        if axis and not x.is_unknown_ndim():
            normalize_axis(axis[0], x.ndim)
        values = TensorStructInfo(None, x.dtype, x.vdevice, x.ndim if axis else 1)
        others = [values.replace(dtype="int64", ndim=1) for f in (index, inverse, counts) if f]
        return TupleStructInfo([values, *others]) if others else values

    def decompose(self, builder: Any, x: Expr, is_sorted: Expr, *args: Expr) -> Expr:
        constants = self._constants(args)
        x, axis = (x, constants[3]) if constants[3:] else (flatten(x), 0)
        firsts, groups, sizes, total = builder.emit(GroupEqual(axis).call(x, is_sorted))
        (count,) = named_sizes(builder, total, "distinct")
        firsts = builder.emit(_prefix(count, firsts))
        others = list(compress([firsts, groups, _prefix(count, sizes)], constants))
        values = take(x, firsts, axis, "clip")
        return Tuple([values, *others]) if others else values

    def evaluate(self, x: np.ndarray, is_sorted: int, *constants: int) -> Any:
        x, axis = (x, constants[3]) if constants[3:] else (x.ravel(), 0)
        firsts, groups, sizes, (count,) = GroupEqual(axis).evaluate(x, is_sorted)
        others = list(compress([firsts[:count], groups, sizes[:count]], constants))
        values = x.take(firsts[:count], axis)
        return [values, *others] if others else values


def unique(
    x: Expr,
    sorted: ExprLike | Expr = True,
    return_index: bool | Expr = False,
    return_inverse: bool | Expr = False,
    return_counts: bool | Expr = False,
    axis: int | Expr | None = None,
) -> Call:
    """The distinct elements of `x`, or its distinct slices along `axis`. All NaNs count as equal.

    They are in ascending order if `sorted`, and otherwise in order of first occurrence. With any
    `return_` flag the result is a tuple, which adds in turn: the index of each value's first
    occurrence, the index of each element among the distinct values, and each value's count.
    """
    flags = sorted, return_index, return_inverse, return_counts
    return Unique().call(x, *flags, *([] if axis is None else [axis]))


class FindNonzero(NestOperator, name="find_nonzero"):
    """The result of `nonzero` padded with zeros to one column per element, and its true length."""

    fixed_outputs = 2
    fixed_dtype = "int64"
    fixed_rank = (2, 1)

    def result_shape(self, rules: ShapeRules, x: te.Tensor) -> list[Shape]:
        return [[max(x.ndim, 1), product(x.shape)], [1]]

    def write(self, nest: PortableNest, results: Any, x: te.Tensor) -> None:
        found, total = results
        with nest.grid(found.shape) as at:
            nest.store(found, at, 0)
        nest.store(total, [0], 0)
        with nest.grid(x.shape) as at, nest.when(x[at].astype("bool")):
            for axis, index in enumerate(at):
                nest.store(found, [axis, total[0]], index)
            nest.store(total, [0], total[0] + 1)

    def evaluate(self, x: np.ndarray) -> Any:
        found = Nonzero().evaluate(x)
        return np.pad(found, [(0, 0), (0, x.size - found.shape[1])]), found.shape[1:]


class Nonzero(Operator, name="nonzero"):
    fixed_dtype = "int64"
    fixed_rank = 2

    def result_shape(self, rules: ShapeRules, x: te.Tensor) -> Shape:
        return [max(x.ndim, 1), rules.unknown_size()]

    def decompose(self, builder: Any, x: Expr) -> Expr:
        found, total = builder.emit(FindNonzero().call(x))
        (count,) = named_sizes(builder, total, "nonzero")
        return _prefix(count, found)

    def evaluate(self, x: np.ndarray) -> Any:
        return np.array(np.nonzero(np.atleast_1d(x != 0)))


def nonzero(x: Expr) -> Call:
    """The indices of the nonzero elements in row-major order, as an int64 matrix (rank, count)."""
    return Nonzero().call(x)
