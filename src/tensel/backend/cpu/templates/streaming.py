"""A matmul of a few rows, which reads its right operand once, in the order of memory.

    for k, a few at a time:                                 # if `right` is row-major
        for i in rows:
            sums[i, :] += left[i, k] * right[k, :] + ...

    for j in columns, i in rows:                            # if it is transposed
        sums[i, j] += sum(left[i, :] * right[:, j])

Such a matmul is bound by memory. Packing would not be repaid, and a walk down one narrow panel
would take a few cache lines from each page, which the processor does not prefetch.
"""

from __future__ import annotations

from functools import reduce

from tensel import tir
from tensel.backend.cpu.templates.microkernel import K_STEPS_PER_CALL
from tensel.backend.cpu.templates.packing import Element
from tensel.tir.builder import NestBuilder
from tensel.tir.expr import PrimExpr
from tensel.tir.stmt import ForKind

MOST_STREAMED_ROWS = 4
# Each pass over the sums takes this many rows of the right operand.
_ROWS_PER_PASS = 4

# (M, K, N).
_Size = tuple[PrimExpr, PrimExpr, PrimExpr]


def stream_rows(
    nest: NestBuilder, size: _Size, left: Element, right: Element, sums: Element, width: PrimExpr
) -> None:
    """Adds the product to `sums`. `width` is an upper bound of N that no loop around changes."""
    rows, depth, columns = size
    dtype = sums(rows, rows).dtype
    # Like a call of the micro-kernel, each chunk of K starts a sum of its own.
    partial = nest.allocate([MOST_STREAMED_ROWS, width], dtype, "partial")

    def add(first: PrimExpr, count: int) -> None:
        with nest.rows([rows, columns]) as (i, j):
            factors = ((left(i, first + k), right(first + k, j)) for k in range(count))
            terms = (a.astype(dtype) * b.astype(dtype) for a, b in factors)
            nest.store(partial, [i, j], reduce(tir.Add, terms, partial[i, j]))

    with nest.loop(tir.ceildiv(depth, K_STEPS_PER_CALL), "chunk") as chunk:
        start = chunk * K_STEPS_PER_CALL
        steps = nest.let("steps", tir.min(depth - start, K_STEPS_PER_CALL))
        with nest.rows([rows, columns]) as (i, j):
            nest.store(partial, [i, j], 0)
        with nest.loop(steps // _ROWS_PER_PASS, "k") as k:
            add(start + k * _ROWS_PER_PASS, _ROWS_PER_PASS)
        with nest.loop(steps % _ROWS_PER_PASS, "k") as k:
            add(start + steps - 1 - k, 1)
        with nest.rows([rows, columns]) as (i, j):
            nest.assign(sums(i, j), sums(i, j) + partial[i, j])


def stream_columns(
    nest: NestBuilder, size: _Size, left: Element, right: Element, sums: Element
) -> None:
    """Like `stream_rows`, for a right operand that is contiguous along K."""
    rows, depth, columns = size
    with nest.grid([columns, rows]) as (j, i), nest.loop(depth, "k", ForKind.VECTORIZED) as k:
        total = sums(i, j)
        nest.assign(total, total + left(i, k).astype(total.dtype) * right(k, j).astype(total.dtype))
