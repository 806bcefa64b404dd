"""Scatters: operators that give a copy of a tensor with some elements updated.

Updates apply in row-major order. Negative indices count from the end, and any index out of range is
an error.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np

from tensel import te, tir
from tensel.error import ModelError
from tensel.ir import dtype as dtypes
from tensel.relax.expr import Call, Expr
from tensel.relax.op.definition import Operands, common_dtype, in_domain
from tensel.relax.op.math.arithmetic import truncated_quotient
from tensel.relax.op.math.reductions import accumulator_of, widened, widened_array
from tensel.relax.op.movement.gathers import (
    GatherElements,
    IndexTensor,
    checked_arrays,
    element_arrays,
    index_depth,
)
from tensel.relax.op.movement.indexing import Gather, checked_index
from tensel.relax.op.portable_nest import NestOperator, PortableNest
from tensel.relax.op.shape_rules import (
    ShapeRules,
    among,
    as_tensors,
    broadcast_indices,
    normalize_axis,
    replaced,
)
from tensel.relax.op.terms import Term, apply, ops, zeros_like
from tensel.relax.struct_info import Dims
from tensel.tir.compensation import add_compensated
from tensel.tir.expr import PrimExpr, as_expr
from tensel.tir.op import product

# Up to this many floats are added to one element without compensation, as in any other sum.
_MOST_PLAIN_UPDATES = 32

Combiner = Callable[[Any, Any], Any]

# How an element and an update combine: the formula, and the NumPy meaning.
COMBINERS: dict[str, tuple[Combiner, Combiner]] = {
    "update": (lambda old, new: new, lambda old, new: new),
    "add": (operator.add, np.add),
    "mul": (operator.mul, np.multiply),
    "mean": (
        lambda old, new: tir.truncdiv(old + new, 2),
        lambda old, new: truncated_quotient(old + new, np.array(2, old.dtype)),
    ),
    "min": (tir.min, np.minimum),
    "max": (tir.max, np.maximum),
}


class Scatter(NestOperator):
    """Operands: the data, the indices and the updates. Subclasses say where each update goes."""

    operands: ClassVar[Operands] = ("tensor", "tensor", "tensor")
    like = 0

    def reduction_name(self) -> str:
        return among("the reduction", vars(self)["reduction"], COMBINERS)

    def _sums_floats(self, dtype: str) -> bool:
        return self.reduction_name() == "add" and dtypes.is_float(dtype)

    def update_shape(
        self, rules: ShapeRules, x: te.Tensor, indices: Any, updates: te.Tensor
    ) -> Dims:
        """The shape of the selected elements, to which the updates broadcast."""
        raise NotImplementedError

    def indexed_axes(self, indices: Any) -> int:
        """How many leading axes of `update_shape` the indices vary along."""
        raise NotImplementedError

    def target(self, row: Sequence[Any], update_shape: Dims, x: te.Tensor, indices: Any) -> Any:
        """The unchecked leading indices into the data, for one `row` of the `indexed_axes`."""
        raise NotImplementedError

    def target_arrays(self, x: np.ndarray, indices: Any) -> tuple[np.ndarray, ...]:
        """The NumPy index that selects all updated elements, after checking its bounds."""
        raise NotImplementedError

    def gathered(self, x: Term, indices: Any) -> Any:
        """The elements of `x` at the places that the updates go to."""
        raise NotImplementedError

    def result_dtype(self, *operands: str) -> str:
        data, *indices, updates = operands
        if self.reduction_name() in ("add", "mul", "mean"):
            in_domain("numbers", data, updates)
        common_dtype(data, updates)
        return Gather().result_dtype(data, *indices)

    def check_shapes(self, rules: ShapeRules, x: te.Tensor, *args: Any) -> None:
        self.update_shape(rules, x, *args)

    def write(
        self, nest: PortableNest, result: te.Tensor, x: te.Tensor, indices: Any, updates: te.Tensor
    ) -> None:
        shape, update_shape = result.shape, self.update_shape(ShapeRules(), x, indices, updates)
        outer = self.indexed_axes(indices)
        combine, _ = COMBINERS[self.reduction_name()]

        @contextmanager
        def each_slice() -> Iterator[tuple[list[tir.Var], list[PrimExpr]]]:
            """Opens the loops over the indices. Yields their position, and the checked target."""
            with nest.grid(update_shape[:outer]) as row:
                target = self.target(row, update_shape, x, indices)
                start = [
                    index if index in set(row) else checked_index(nest, index, size)
                    for index, size in zip(target, shape, strict=False)
                ]
                yield row, [nest.let("start", index) for index in start]

        @contextmanager
        def each_update() -> Iterator[tuple[Dims, PrimExpr]]:
            """Opens the loops over the updates. Yields a checked target index and its update."""
            with each_slice() as (row, start), nest.rows(update_shape[outer:]) as rest:
                update = updates[broadcast_indices([*row, *rest], updates.shape, update_shape)]
                yield (*start, *rest), update

        with nest.rows(shape) as at:
            nest.store(result, at, x[at])
        if not self._sums_floats(x.dtype):
            with each_update() as (target, update):
                nest.store(result, target, combine(result[target], update))
            return
        leading, is_plain = len(shape) - len(update_shape) + outer, as_expr(False)
        if outer < len(update_shape) and not dtypes.is_half(x.dtype):
            # Counting the updates of each slice costs far less than compensating them.
            hits, most = nest.allocate(shape[:leading], "int64", "hits"), nest.variable("most", 0)
            with nest.when(product(hits.shape) <= product(update_shape)):
                with nest.rows(hits.shape) as at:
                    nest.store(hits, at, 0)
                with each_slice() as (_, start):
                    nest.store(hits, start, hits[start] + 1)
                    nest.assign(most, tir.max(most, hits[start]))
            is_plain = nest.let("is_plain", (most > 0) & (most <= _MOST_PLAIN_UPDATES))
        # Any number of updates may hit one element, so the sums are compensated (Kahan). If few do,
        # the first slice of the remainders is only scratch, and the others are never touched.
        remainders = nest.allocate(shape, accumulator_of(x.dtype), "remainders")

        def remainder(target: Dims) -> PrimExpr:
            own = (tir.Select.of(is_plain, 0, index) for index in target[:leading])
            return remainders[*own, *target[leading:]]

        # If the updates are fewer than the elements, only the remainders that they use are cleared.
        with nest.when(product(update_shape) < product(shape)), each_update() as (target, _):
            nest.assign(remainder(target), 0)
        with nest.otherwise(), nest.rows(shape) as at:
            nest.assign(remainder(tuple(at)), 0)
        with each_update() as (target, update):
            carried = remainder(target)
            nest.assign(carried, tir.Select.of(is_plain, 0, carried) + widened(update))
            add_compensated(nest, result[target], carried)

    def evaluate(self, x: np.ndarray, indices: Any, updates: np.ndarray) -> Any:
        _, combine = COMBINERS[self.reduction_name()]
        result = x.flatten()
        targets = np.arange(x.size).reshape(x.shape)[self.target_arrays(x, indices)]
        positions = np.ravel(targets)
        updates = np.broadcast_to(updates, targets.shape).ravel()
        if self._sums_floats(x.dtype.name):
            result = widened_array(result)
            np.add.at(result, positions, widened_array(updates))
            return result.reshape(x.shape)
        while positions.size:  # Each round applies the first update that is left for each element.
            distinct, firsts = np.unique(positions, return_index=True)
            result[distinct] = combine(result[distinct], updates[firsts])
            positions, updates = np.delete(positions, firsts), np.delete(updates, firsts)
        return result.reshape(x.shape)

    def gradient(self, g: Term, y: Term, x: Term, indices: Any, updates: Term) -> Any:
        """Only for sums and replacements. Of an element's replacements, the last counts."""
        shares = self.gathered(g, indices)
        if self.reduction_name() == "add":
            return g, None, shares.collapsed(updates.shape)
        if self.reduction_name() != "update":
            return NotImplemented
        numbers = ops.arange(product(shares.shape)).reshape(shares.shape)
        last = self.gathered(apply(self, ops.zeros(x.shape, "int64"), indices, numbers), indices)
        of_updates = ops.where(ops.equal(last, numbers), shares, 0).collapsed(updates.shape)
        return apply(self, g, indices, zeros_like(updates)), None, of_updates


class ScatterElements(Scatter, name="scatter_elements"):
    axis: int
    reduction: str

    def update_shape(
        self, rules: ShapeRules, x: te.Tensor, indices: Any, updates: te.Tensor
    ) -> Dims:
        shape = GatherElements(self.axis).result_shape(rules, x, indices)
        return rules.same_shape(shape, updates.shape, "the indices and the updates")

    def indexed_axes(self, indices: Any) -> int:
        return int(indices.ndim)

    def target(self, row: Sequence[Any], update_shape: Dims, x: te.Tensor, indices: Any) -> Any:
        return replaced(row, normalize_axis(self.axis, x.ndim), indices[row])

    def target_arrays(self, x: np.ndarray, indices: Any) -> tuple[np.ndarray, ...]:
        return element_arrays(x, indices, self.axis)

    def gathered(self, x: Term, indices: Any) -> Any:
        return ops.gather_elements(x, indices, self.axis)


def scatter_elements(
    data: Expr, indices: Expr, updates: Expr, axis: int = 0, reduction: str = "update"
) -> Call:
    """A copy of `data` with `updates` at the elements that `gather_elements` would read.

    For a matrix and `axis=0`, `result[indices[i, j], j] = updates[i, j]`. `reduction` says how an
    element and its update combine: "update" (replace), "add", "mul", "mean" (of those two), "min"
    or "max". Updates apply in row-major order, and an index out of range is an error.
    """
    return ScatterElements(axis, reduction).call(data, indices, updates)


class ScatterND(Scatter, name="scatter_nd"):
    reduction: str

    def update_shape(
        self, rules: ShapeRules, x: te.Tensor, indices: Any, updates: te.Tensor
    ) -> Dims:
        # If the last dimension of the indices is symbolic, the ranks tell how long a row must be.
        depth = index_depth(x, indices) or x.ndim + indices.ndim - 1 - updates.ndim
        if not 1 <= depth <= x.ndim:
            raise ModelError(f"the updates cannot have rank {updates.ndim}")
        last = indices.shape[-1]
        rules.require(last == depth, f"a row needs {depth} indices, but has {{}}", last)
        shape = indices.shape[:-1] + x.shape[depth:]
        return rules.same_shape(shape, updates.shape, "the indexed slices and the updates")

    def indexed_axes(self, indices: Any) -> int:
        return int(indices.ndim - 1)

    def target(self, row: Sequence[Any], update_shape: Dims, x: te.Tensor, indices: Any) -> Any:
        depth = x.ndim - (len(update_shape) - len(row))
        return [indices[*row, axis] for axis in range(depth)]

    def target_arrays(self, x: np.ndarray, indices: Any) -> tuple[np.ndarray, ...]:
        return checked_arrays(np.moveaxis(indices, -1, 0), x.shape)

    def gathered(self, x: Term, indices: Any) -> Any:
        return ops.gather_nd(x, indices)


def scatter_nd(data: Expr, indices: Expr, updates: Expr, reduction: str = "update") -> Call:
    """A copy of `data` with `updates` in the slices that `gather_nd` would read.

    Each row of `indices` selects one slice. The reductions are those of `scatter_elements`.
    """
    return ScatterND(reduction).call(data, indices, updates)


class IndexPut(Scatter, name="index_put"):
    accumulate: bool

    operands = ("tensor", "tensors", "tensor")

    def reduction_name(self) -> str:
        return "add" if self.accumulate else "update"

    def update_shape(
        self, rules: ShapeRules, x: te.Tensor, indices: Any, updates: te.Tensor
    ) -> Dims:
        shape = IndexTensor().result_shape(rules, x, indices)
        rules.broadcast_to(updates.shape, shape)
        return shape

    def indexed_axes(self, indices: Any) -> int:
        return int(max(index.ndim for index in indices))

    def target(self, row: Sequence[Any], update_shape: Dims, x: te.Tensor, indices: Any) -> Any:
        shape = update_shape[: len(row)]
        return [each[broadcast_indices(row, each.shape, shape)] for each in indices]

    def target_arrays(self, x: np.ndarray, indices: Any) -> tuple[np.ndarray, ...]:
        return checked_arrays(indices, x.shape)

    def gathered(self, x: Term, indices: Any) -> Any:
        return ops.index_tensor(x, indices)


def index_put(
    data: Expr, indices: Expr | Iterable[Expr], values: Expr, accumulate: bool = False
) -> Call:
    """A copy of `data` after `data[*indices] = values`. The values broadcast.

    With `accumulate` the values are added instead, once for each time that an index occurs.
    """
    return IndexPut(bool(accumulate)).call(data, as_tensors(indices), values)
