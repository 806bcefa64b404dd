"""Sorts short rows by rank: a warp for each element counts the elements that precede it.

The work is quadratic, but all of it is parallel. So the choice and the sorting of a language
model's experts take microseconds, and never wait for the host.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensel import te, tir
from tensel.backend.cuda.teams import Sum, across_lanes, each_team
from tensel.relax.op.definition import per_output
from tensel.relax.op.math.reductions import widened
from tensel.relax.op.portable_nest import PortableNest
from tensel.relax.op.selection.sorting import Sorting
from tensel.relax.op.selection.sorting_loops import is_less
from tensel.relax.op.shape_rules import normalize_axis, replaced
from tensel.te.tensor import extern
from tensel.tir.expr import PrimExpr
from tensel.tir.gpu import WARP_SIZE, GpuNest
from tensel.tir.op import product

# Estimates of the sizes from which the host sorts a row faster, and a thread for each row does.
_LONGEST_ROW, _MOST_ELEMENTS = 1 << 12, 1 << 18


def sort(operator: Sorting, shape: Any, x: te.Tensor, *args: PrimExpr) -> Any:
    count, axis = operator.outputs(), normalize_axis(operator.axis, x.ndim)

    def body(*results: te.Tensor) -> tir.Stmt:
        nest, portable = GpuNest(), PortableNest()
        with nest.when((x.shape[axis] <= _LONGEST_ROW) & (product(x.shape) <= _MOST_ELEMENTS)):
            _by_rank(nest, operator, results, x, axis)
        with nest.otherwise():
            operator.write(portable, results if count else results[0], x, *args)
            nest.emit(portable.finish())
        return nest.finish()

    dtypes = per_output(count, operator.result_dtype(x.dtype))
    results = extern(zip(shape if count else [shape], dtypes, strict=True), body, "result")
    return results if count else results[0]


def _by_rank(
    nest: GpuNest, operator: Sorting, results: Sequence[te.Tensor], x: te.Tensor, axis: int
) -> None:
    descending, index_dtypes = operator.plan()
    with each_team(nest, x.shape, WARP_SIZE) as (index, lane):
        index = [nest.let("index", each) for each in index]
        own = nest.let("own", widened(x[*index]))

        def precedes(position: PrimExpr, _: PrimExpr) -> PrimExpr:
            other = widened(x[replaced(index, axis, position)])
            a, b = (own, other) if descending else (other, own)
            is_before = tir.Select.of(position < index[axis], ~is_less(b, a), is_less(a, b))
            return is_before.astype("int32")

        share = Sum(tir.Add, "int32", x.shape[axis], precedes).share(nest, lane, WARP_SIZE)
        rank = across_lanes(nest, tir.Add, share, WARP_SIZE).astype("int64")
        with nest.when((lane == 0) & (rank < results[0].shape[axis])):
            for result, index_dtype in zip(results, index_dtypes, strict=True):
                value = index[axis] if index_dtype else x[*index]
                nest.store(result, replaced(index, axis, rank), value)
