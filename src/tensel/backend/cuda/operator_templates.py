"""The GPU's own forms of operators that are portable loop nests. They replace `compute`."""

from __future__ import annotations

from functools import partial

from tensel import te, tir
from tensel.backend.cuda.decoding.attention import attention, store_in_pages
from tensel.backend.cuda.decoding.linear import linear
from tensel.backend.cuda.parallel_loops import bind_parallel_loops
from tensel.backend.cuda.short_sorts import sort
from tensel.backend.cuda.teams import each_point
from tensel.backend.cuda.templates.matmul import matmul_nest
from tensel.optimize.machine import OperatorTemplate
from tensel.relax.op.definition import Operator
from tensel.relax.op.linalg.grouped_matmul import GroupedMatmul, write_plain_matmul
from tensel.relax.op.linalg.packed_linear import PackedLinear
from tensel.relax.op.math.scans import Scan
from tensel.relax.op.movement.indexing import ElementCheck
from tensel.relax.op.nn.paged_attention import PagedAttention, StoreInPages
from tensel.relax.op.portable_nest import PortableNest
from tensel.relax.op.selection.sorting import Sorting
from tensel.relax.struct_info import Dims
from tensel.target import Target
from tensel.te.tensor import extern
from tensel.tir.expr import PrimExpr
from tensel.tir.gpu import GpuNest
from tensel.tir.op import product, unravel
from tensel.tir.stage import Stage


def template_for(operator: Operator, target: Target) -> OperatorTemplate | None:
    if isinstance(operator, ElementCheck):
        return partial(_check_in_parallel, operator)
    if isinstance(operator, Scan):  # Each scan then gets a thread.
        return lambda *args: operator.compute_with(PortableNest(), *args, is_by_rows=False)
    if isinstance(operator, Sorting):
        return partial(sort, operator)
    if isinstance(operator, GroupedMatmul):
        return partial(operator.compute_with, PortableNest(), write_matmul=partial(_group, target))
    if isinstance(operator, PackedLinear):
        return partial(linear, operator)
    if isinstance(operator, PagedAttention):
        return partial(attention, operator)
    return store_in_pages if isinstance(operator, StoreInPages) else None


def _group(target: Target, nest: PortableNest, sums: Stage, epilogue: Stage) -> None:
    """The launcher reads the ends of the groups, and launches an ordinary matmul for each."""
    tiled = matmul_nest([sums, epilogue], (), target)
    if tiled is not None and epilogue in tiled.stages:
        nest.emit(tiled.body)
    else:
        write_plain_matmul(plain := PortableNest(), sums, epilogue)
        nest.emit(bind_parallel_loops(plain.finish()))


def _check_in_parallel(
    check: ElementCheck, shape: Dims, values: te.Tensor, *limits: PrimExpr
) -> te.Tensor:
    """A thread for each element. One with a wrong element reports it only if it is the first.

    To find that out, it looks back as far as the next wrong one, so all read each element once.
    """

    def is_wrong(position: PrimExpr) -> PrimExpr:
        return check.is_wrong(values[*unravel(position, shape)], *limits)

    def body(checked: te.Tensor) -> tir.Stmt:
        nest = GpuNest()
        with each_point(nest, [product(shape)]) as (position,):
            earlier = nest.allocate([], "int64", "earlier")[()]
            nest.assign(earlier, tir.Select.of(is_wrong(position), position - 1, -1))
            with nest.repeat_while(tir.if_then_else(earlier >= 0, ~is_wrong(earlier), False)):
                nest.assign(earlier, earlier - 1)
            with nest.when(earlier < 0):
                at = unravel(position, shape)
                nest.store(checked, at, check.checked(nest, values[*at], *limits))
        return nest.finish()

    (result,) = extern([(shape, check.result_dtype(values.dtype))], body, "result")
    return result
