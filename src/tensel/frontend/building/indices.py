"""Computes tensors of indices, and checks indices and other values that come from tensors."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensel import tir
from tensel.frontend.building.axes import reshaped
from tensel.frontend.building.node import Node, cast, dimension, shape_of
from tensel.relax import Constant, Expr, TensorStructInfo, const, op
from tensel.relax.op.movement.indexing import CheckNonNegative
from tensel.relax.op.selection.sorting import SearchRows
from tensel.tir.expr import ExprLike, PrimExpr, is_constant
from tensel.tir.op import product


def require_non_negative(node: Node, indices: Expr, what: str = "an index") -> Expr:
    """Returns `indices` after a check that none is negative.

    The operator that uses the indices checks the upper bound.
    """
    indices = node.emit(indices)
    if isinstance(indices, Constant) and (indices.array >= 0).all():
        return indices
    # Check each tensor once: the layers of a model often share one tensor of positions.
    if (key := ("from front", indices)) not in node.program.seen:
        node.program.seen[key] = node.emit(CheckNonNegative(what).call(indices))
    checked: Expr = node.program.seen[key]
    return checked


def require_up_to(node: Node, values: Expr, most: PrimExpr, what: str) -> None:
    """Checks at run time that every element of `values` lies between 0 and `most`, inclusive."""
    values, zero = cast(values, "int64"), const(0, "int64")
    least, greatest = op.minimum(op.min(values), zero), op.maximum(op.max(values), zero)
    found = node.single(op.where(op.less(least, zero), least, greatest), what)
    fits = (found >= 0) & (found <= most)
    node.rules.require(fits, f"{what} must be from 0 to {{}}, not {{}}", most, found)


def require_true(node: Node, condition: Expr, message: str) -> None:
    """Checks at run time that every element of a bool tensor is true."""
    truths = node.emit(op.astype(condition, "int64"))
    if not all(is_constant(size, 1) for size in shape_of(truths)):  # One may be known already.
        truths = op.min(truths)  # That of no elements is the greatest integer.
    node.rules.require(node.single(truths, "a condition") != 0, message)


def wrapped_index(
    node: Node, index: PrimExpr, size: PrimExpr, message: str, past: int = 0
) -> PrimExpr:
    """Checks an index that may count from the end, and makes it non-negative.

    With `past` = 1, it may equal `size`. The `message` shows the index and the size.
    """
    node.rules.require((-size <= index) & (index < size + past), message, index, size)
    return node.rules.simplify([tir.Select.of(index < 0, index + size, index)])[0]


def strided_indices(
    sizes: Sequence[ExprLike], strides: Sequence[ExprLike], start: ExprLike
) -> Expr:
    """The flat index of each element of a view with these sizes, strides and start."""
    places = dimension(start)
    for size, stride in zip(sizes, strides, strict=True):
        steps = op.multiply(op.arange(size), dimension(stride))
        places = op.add(op.expand_dims(places, [-1]), steps)
    return places


def nonzero_coordinates(node: Node, x: Expr) -> Expr:
    """The coordinates of the non-zero elements: a row for each axis, a column for each element."""
    if isinstance(x := node.emit(x), Constant):
        return Constant(np.argwhere(x.array != 0).T)
    if (key := ("coordinates", x)) not in node.program.seen:
        info = TensorStructInfo([max(len(shape_of(x)), 1), node.symbol("nonzero")], "int64")
        unshaped = node.builder.emit(op.nonzero(x).replace(span=node.span))
        node.program.seen[key] = node.builder.match_cast(unshaped, info)
    found: Expr = node.program.seen[key]
    return found if shape_of(x) else node.emit(op.zeros([0, shape_of(found)[1]], "int64"))


def search_rows(node: Node, rows: Expr, x: Expr, right: bool) -> Expr:
    """The insertion point of each value in its own sorted row, or in `rows` if that is a vector."""
    rows, x = node.emit(rows), node.emit(x)
    if len(shape_of(rows)) == 1:
        return op.bucketize(x, rows, False, right)
    matrices = (reshaped(a, product(shape_of(a)[:-1]), shape_of(a)[-1]) for a in (x, rows))
    return reshaped(SearchRows(False, right).call(*matrices), *shape_of(x))
