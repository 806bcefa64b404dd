"""What the factorisations and solvers of batched matrices share.

Each matrix of a batch is one task, which works on a copy in float64. The algorithms are the
unblocked ones, arranged so that their inner loops run along rows. They suit small matrices.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import ClassVar

from tensel import te, tir
from tensel.relax.op.portable_nest import NestOperator, PortableNest
from tensel.relax.op.shape_rules import ShapeRules, need_least_rank
from tensel.tir.buffer import Buffer
from tensel.tir.expr import ExprLike, PrimExpr
from tensel.tir.op import product, unravel

ZERO, ONE = tir.const(0, "float64"), tir.const(1, "float64")


class MatrixOperator(NestOperator):
    """An operator on each matrix in the last two axes. The other axes do not broadcast."""

    domain: ClassVar[str | None] = "floats"
    # Roughly how many times the work of one elimination it takes.
    passes: ClassVar[int] = 1


def need_square(rules: ShapeRules, x: te.Tensor) -> None:
    need_least_rank("the matrices", x.shape, 2)
    rules.equal(x.shape[-2], x.shape[-1], "the numbers of rows and columns")


@contextmanager
def each_matrix(nest: PortableNest, batch: Sequence[PrimExpr]) -> Iterator[list[PrimExpr]]:
    """Opens a task for each index into the batch."""
    with nest.tasks(product(batch), "matrix") as number:
        yield [nest.let("index", each) for each in unravel(number, batch)]


def filled(
    nest: PortableNest, shape: Sequence[ExprLike], element: Callable[..., PrimExpr]
) -> Buffer:
    """A working matrix, from a function of the row and the column."""
    matrix = nest.allocate(shape, "float64", "matrix")
    with nest.rows(shape) as cell:
        nest.store(matrix, cell, element(*cell).astype("float64"))
    return matrix


def loaded(nest: PortableNest, x: te.Tensor, at: Sequence[PrimExpr]) -> Buffer:
    return filled(nest, x.shape[-2:], lambda i, j: x[*at, i, j])


def identity(nest: PortableNest, size: PrimExpr) -> Buffer:
    return filled(nest, [size, size], lambda i, j: tir.Select.of(i == j, ONE, ZERO))


def store_matrix(nest: PortableNest, y: te.Tensor, at: Sequence[PrimExpr], matrix: Buffer) -> None:
    with nest.rows(y.shape[-2:]) as cell:
        nest.store(y, [*at, *cell], matrix[*cell].astype(y.dtype))


def subtract_multiple(
    nest: PortableNest,
    target: tuple[Buffer, ExprLike],
    factor: PrimExpr,
    source: tuple[Buffer, ExprLike],
    first: ExprLike = 0,
) -> None:
    """`target -= factor * source` from the column `first` on. Each is a matrix and a row of it."""
    (a, i), (b, k), factor = target, source, nest.let("factor", factor)
    with nest.rows([a.shape[1] - first]) as (j,):
        nest.store(a, [i, first + j], a[i, first + j] - factor * b[k, first + j])


def divide_row(
    nest: PortableNest, matrix: Buffer, row: PrimExpr, divisor: PrimExpr, first: ExprLike = 0
) -> None:
    divisor = nest.let("divisor", divisor)
    with nest.rows([matrix.shape[1] - first]) as (j,):
        nest.store(matrix, [row, first + j], matrix[row, first + j] / divisor)


def total(nest: PortableNest, count: ExprLike, term: Callable[[PrimExpr], PrimExpr]) -> PrimExpr:
    """The sum of `term(k)` over `k` below `count`."""
    running = nest.variable("total", ZERO)
    with nest.loop(count, "k") as k:
        nest.assign(running, running + term(k))
    return nest.let("total", running)


def largest(nest: PortableNest, count: ExprLike, term: Callable[[PrimExpr], PrimExpr]) -> PrimExpr:
    """The greatest magnitude among the terms, or 0. NaN propagates."""
    running = nest.variable("largest", ZERO)
    with nest.loop(count, "k") as k:
        nest.assign(running, tir.max(running, tir.abs(term(k))))
    return nest.let("largest", running)


def length(nest: PortableNest, count: ExprLike, term: Callable[[PrimExpr], PrimExpr]) -> PrimExpr:
    """The Euclidean norm of the terms. They are scaled, so that no square leaves the range."""
    most = largest(nest, count, term)
    unit = nest.let("unit", tir.Select.of(most == 0, ONE, most))
    squares = total(nest, count, lambda k: (term(k) / unit) * (term(k) / unit))
    return nest.let("length", tir.sqrt(squares) * unit)
