"""`take`, and the bounds checks that all operators with index operands share."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, ClassVar

import numpy as np

from tensel import te, tir
from tensel.error import ArgumentError
from tensel.relax.expr import Call, Constant, Expr
from tensel.relax.op.definition import Operands, Operator, Shape, in_domain, known_dims
from tensel.relax.op.portable_nest import NestOperator, PortableNest
from tensel.relax.op.shape_rules import ShapeRules, among, normalize_optional_axis
from tensel.relax.op.terms import Term, ops
from tensel.relax.struct_info import UNKNOWN_RANK, Dims
from tensel.tir.builder import NestBuilder
from tensel.tir.expr import PrimExpr
from tensel.tir.op import check_index, product

_OUT_OF_RANGE = "index {0} is out of range for a dimension of size {1}"


class ElementCheck(NestOperator):
    """Passes a tensor of integers on, or fails the call for its first wrong element.

    The methods take an element, and then any other operands.
    """

    like = 0
    domain = "integers"

    def is_wrong(self, *args: Any, **_: Any) -> PrimExpr:
        raise NotImplementedError

    def checked(self, *args: Any, **_: Any) -> PrimExpr:
        """Takes a nest first, writes the check into it, and returns the element of the result."""
        raise NotImplementedError


class CheckIndices(ElementCheck, name="check_indices"):
    """Converts indices to non-negative int64. One outside `[-size, size)` is an error.

    The check is a kernel of its own, so that the kernel that uses the indices can fuse and
    vectorise.
    """

    operands = ("tensor", "prim")
    fixed_dtype = "int64"

    def is_wrong(self, value: PrimExpr, size: PrimExpr) -> PrimExpr:
        return (as_index(value) < -size) | (as_index(value) >= size)

    def checked(self, nest: NestBuilder, value: PrimExpr, size: PrimExpr) -> PrimExpr:
        return checked_index(nest, value, size)

    def write(
        self, nest: PortableNest, checked: te.Tensor, indices: te.Tensor, size: PrimExpr
    ) -> None:
        # The first loop has no branch, so it can be vectorised. The second finds the first fault.
        faults = nest.variable("faults", 0)
        with nest.rows(indices.shape) as at:
            index = nest.let("index", as_index(indices[at]))
            nest.assign(faults, faults + self.is_wrong(index, size).astype("int64"))
            nest.store(checked, at, tir.Select.of(index < 0, index + size, index))
        with nest.when(faults > 0), nest.grid(indices.shape) as at:
            nest.store(checked, at, checked_index(nest, indices[at], size))

    def evaluate(self, indices: np.ndarray, size: int) -> Any:
        outside = indices[(indices < -size) | (indices >= size)]
        if outside.size:
            raise ArgumentError(_OUT_OF_RANGE.format(outside.flat[0], size))
        indices = indices.astype(np.int64)
        return np.where(indices < 0, indices + size, indices)


class CheckNonNegative(ElementCheck, name="check_non_negative"):
    """Gives its operand, whose elements are each `what`, unless one is negative.

    A kernel makes the check, so the host need not wait for a GPU to tell it the least element.
    """

    what: str

    def _message(self) -> str:
        return f"{self.what} cannot be negative, but got {{0}}"

    def is_wrong(self, value: PrimExpr) -> PrimExpr:
        return value < 0

    def checked(self, nest: NestBuilder, value: PrimExpr) -> PrimExpr:
        value = nest.let("value", value)
        nest.require(value >= 0, self._message(), value.astype("int64"))
        return value

    def write(self, nest: PortableNest, checked: te.Tensor, values: te.Tensor) -> None:
        with nest.grid(values.shape) as at:
            nest.store(checked, at, self.checked(nest, values[at]))

    def evaluate(self, values: np.ndarray) -> Any:
        if (negative := values[values < 0]).size:
            raise ArgumentError(self._message().format(negative.flat[0]))
        return values


def checked_indices(indices: Expr, size: PrimExpr) -> Expr:
    """`CheckIndices`. Constants that pass it are converted now, and need no kernel."""
    if isinstance(indices, Constant) and isinstance(size, tir.IntImm):
        with suppress(ArgumentError):
            return Constant(CheckIndices().evaluate(indices.array, size.value))
    return CheckIndices().call(indices, size)


def checked_index(nest: NestBuilder, value: PrimExpr, size: PrimExpr) -> PrimExpr:
    """Writes the bounds check of one index, and returns it with a negative value wrapped."""
    index = nest.let("index", as_index(value))
    nest.require((-size <= index) & (index < size), _OUT_OF_RANGE, index, size)
    return tir.Select.of(index < 0, index + size, index)


def checked_in_formula(value: PrimExpr, size: PrimExpr) -> PrimExpr:
    """Like `checked_index`, as an expression. The error names any one of the wrong indices."""
    index = as_index(value)
    wrapped = tir.Select.of((index < 0) & (index >= -size), index + size, index)
    return check_index(wrapped, size, True, _OUT_OF_RANGE)


def as_index(value: PrimExpr) -> PrimExpr:
    """Converts to int64. A huge uint64 saturates, so that it does not become a negative index."""
    if value.dtype == "uint64":
        value = tir.min(value, 2**63 - 1)
    return value.astype("int64")


class Gather(Operator):
    """An operator that picks elements of its first operand by tensors of integers."""

    operands: ClassVar[Operands] = ("tensor", "tensor")

    def result_dtype(self, *operands: str) -> str:
        for dtype in operands[1:]:
            in_domain("integers", dtype)
        return operands[0]


class Take(Gather, name="take"):
    axis: int | None
    mode: str

    def result_dtype(self, *operands: str) -> str:
        among("the mode", self.mode, ("fast", "clip", "wrap"))
        return super().result_dtype(*operands)

    def result_rank(self, *ranks: int) -> int:
        return ranks[1] if self.axis is None else UNKNOWN_RANK

    def result_shape(self, rules: ShapeRules, x: te.Tensor, indices: te.Tensor) -> Shape:
        axis = normalize_optional_axis(self.axis, x.ndim)
        size, count = x.shape[axis], product(indices.shape)
        rules.require((size > 0) | (count == 0), "cannot take {} elements from none", count)
        return x.shape[:axis] + indices.shape + x.shape[axis + 1 :]

    def decompose(self, builder: Any, x: Expr, indices: Expr) -> Expr | None:
        if self.mode != "fast":
            return None
        size = known_dims(x)[self.axis or 0]
        return take(x, checked_indices(indices, size), self.axis, "clip")

    def compute(self, shape: Dims, x: te.Tensor, indices: te.Tensor) -> te.Tensor:
        axis = normalize_optional_axis(self.axis, x.ndim)
        size, end = x.shape[axis], axis + indices.ndim

        def at(*i: PrimExpr) -> PrimExpr:
            index = as_index(indices[i[axis:end]])
            index = index % size if self.mode == "wrap" else tir.max(tir.min(index, size - 1), 0)
            return x[*i[:axis], index, *i[end:]]

        return te.compute(shape, at, "take")

    def evaluate(self, x: np.ndarray, indices: np.ndarray) -> Any:
        axis = normalize_optional_axis(self.axis, x.ndim)
        if self.mode == "fast":
            indices = CheckIndices().evaluate(indices, x.shape[axis])
        elif indices.dtype == np.uint64:  # As in `as_index`.
            indices = np.minimum(indices, 2**63 - 1)
        if self.mode == "wrap":
            indices = indices.astype(np.int64) % max(x.shape[axis], 1)
        return np.take(x, indices.astype(np.int64), axis, mode="clip")

    def gradient(self, g: Term, y: Term, x: Term, indices: Term) -> Any:
        if self.mode != "fast":
            indices = ops.take(ops.arange(x.shape[self.axis or 0]), indices, 0, self.mode)
        return ops.grad.take_backward(g, x, indices, self.axis)


def take(x: Expr, indices: Expr, axis: int | None = None, mode: str = "fast") -> Call:
    """The elements of `x` at `indices` along an axis.

    In mode "fast", negative indices count from the end and any index out of range is an error.
    "clip" clamps indices, and "wrap" takes them modulo the size.
    """
    return Take(axis, mode).call(x, indices)
