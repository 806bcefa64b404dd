"""The CPU's tuning of operators: of those that are portable loop nests, and of some windows.

A template here replaces an operator's `compute` when the operator is legalised. The templates in
`backend.cpu.templates` apply later, to stages that the scheduler recognises in a fused kernel.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from tensel import te, tir
from tensel.backend.cpu import channels_first, separable_pools
from tensel.backend.cpu.decoding.attention import attention
from tensel.backend.cpu.decoding.linear import linear
from tensel.backend.cpu.grouped_matmul import grouped_matmul
from tensel.backend.cpu.templates.microkernel import TemplateNest
from tensel.optimize.machine import AddFunction, OperatorTemplate
from tensel.relax.op.definition import Operator
from tensel.relax.op.linalg.fourier import Fourier
from tensel.relax.op.linalg.grouped_matmul import GroupedMatmul
from tensel.relax.op.linalg.matrix_nests import MatrixOperator
from tensel.relax.op.linalg.packed_linear import PackedLinear
from tensel.relax.op.nn.convolution import Convolution
from tensel.relax.op.nn.paged_attention import PagedAttention, StoreInPages
from tensel.relax.op.nn.pooling import Pool
from tensel.relax.op.portable_nest import NestOperator, PortableNest
from tensel.relax.op.selection.sorting import Sorting
from tensel.relax.op.selection.tree_ensemble import TreeScores
from tensel.relax.op.shape_rules import normalize_axis
from tensel.relax.op.special.operators import IteratedSpecial
from tensel.relax.op.vision.nms import SuppressBoxes
from tensel.relax.op.vision.roi_pooling import RegionPool
from tensel.relax.struct_info import Dims
from tensel.target import Target
from tensel.tir.builder import NestBuilder
from tensel.tir.expr import ExprLike, PrimExpr

_MOST_SIGNALS_PER_TASK = 8
# A task takes fewer signals if together they would have more points than stay in the cache.
_POINTS_IN_CACHE = 1 << 13
_CYCLES_PER_POINT = 16
# A task takes this many rows through each group of trees in turn, which then stays in the cache.
_ROWS_PER_TREE, _CYCLES_PER_GROUP = 64, 128
# NMS compares a candidate with this many kept boxes before it checks for a hit.
_BOXES_AT_ONCE = 64
_CYCLES_PER_MISSED_LINE = 32
_CYCLES_PER_ITERATION = 256


class CpuNest(PortableNest):
    """Vectorises the last loop of `rows`, and annotates `tasks` with the cost of one task.

    `task_cost` is a rough count of cycles, which decides whether threads are worth waking. Without
    it `parallel_cost` estimates one, which is far too low if the work is in `while` loops.
    """

    rows = NestBuilder.rows

    def __init__(self, task_cost: ExprLike | None = None) -> None:
        super().__init__()
        self.task_cost = task_cost

    def tasks(self, extent: ExprLike, name: str) -> AbstractContextManager[tir.Var]:
        annotations = None if self.task_cost is None else {"cost": self.task_cost}
        return self.loop(extent, name, tir.ForKind.PARALLEL, annotations)


def _fourier(operator: Fourier, shape: Dims, x: te.Tensor, length: PrimExpr) -> te.Tensor:
    """Each task interleaves several signals.

    The first passes of one signal have inner loops of only a few iterations, and interleaving makes
    those long enough to fill vectors.
    """
    nest = CpuNest()

    def signals_per_task(points: PrimExpr, signals: PrimExpr) -> PrimExpr:
        most = tir.min(signals, _MOST_SIGNALS_PER_TASK)
        batch = nest.let("batch", tir.max(tir.min(_POINTS_IN_CACHE // points, most), 1))
        nest.task_cost = points * batch * _CYCLES_PER_POINT
        return batch

    return operator.compute_with(nest, shape, x, length, signals_per_task)


def _nms(
    operator: SuppressBoxes, shape: Dims, boxes: te.Tensor, scores: te.Tensor, *others: Any
) -> Any:
    candidates, most_kept = scores.shape[2], shape[2]
    nest = CpuNest(task_cost=candidates * 4 + most_kept * 256)
    return operator.compute_with(nest, shape, boxes, scores, *others, boxes_at_once=_BOXES_AT_ONCE)


def _matrices(operator: MatrixOperator, shape: Any, *operands: te.Tensor) -> Any:
    (rows, columns), width = operands[0].shape[-2:], operands[-1].shape[-1]
    nest = CpuNest(task_cost=rows * columns * (width // 8 + 8) * operator.passes)
    return operator.compute_with(nest, shape, *operands)


def _sorting(operator: Sorting, shapes: Any, x: te.Tensor, *others: Any) -> Any:
    axis = normalize_axis(operator.axis, x.ndim)
    wanted = operator.output_shape(shapes)[axis]
    nest = CpuNest(task_cost=x.shape[axis] * 2 + wanted * 64)
    return operator.compute_with(nest, shapes, x, *others)


def _region_pool(operator: RegionPool, shape: Dims, *operands: te.Tensor) -> Any:
    channels, (rows, columns) = shape[3], operator.bins
    nest = CpuNest(task_cost=(channels + 32) * (rows * columns * 4))
    return operator.compute_with(nest, shape, *operands)


def _trees(operator: TreeScores, shape: Dims, x: te.Tensor, *tables: te.Tensor) -> Any:
    _, groups, *_ = tables
    nest = CpuNest(task_cost=groups.shape[0] * _ROWS_PER_TREE * _CYCLES_PER_GROUP)
    return operator.compute_with(nest, shape, x, *tables, rows_per_task=_ROWS_PER_TREE)


def _store_in_pages(operator: StoreInPages, shape: Dims, heads: te.Tensor, *others: Any) -> Any:
    """A page holds its keys transposed, so each feature of a key goes to another cache line."""
    tokens, _, features = heads.shape
    nest = CpuNest(task_cost=tokens * features * _CYCLES_PER_MISSED_LINE)
    return operator.compute_with(nest, shape, heads, *others)


def _iterated_special(operator: IteratedSpecial, *args: Any) -> Any:
    return operator.compute_with(CpuNest(task_cost=_CYCLES_PER_ITERATION), *args)


def _vectorized(operator: NestOperator, *args: Any) -> Any:
    return operator.compute_with(CpuNest(), *args)


# Each function takes the operator, then the arguments of its `compute`. The first match applies.
_TEMPLATES: dict[type[Operator], Callable[..., Any]] = {
    Fourier: _fourier,
    SuppressBoxes: _nms,
    MatrixOperator: _matrices,
    IteratedSpecial: _iterated_special,
    Sorting: _sorting,
    RegionPool: _region_pool,
    TreeScores: _trees,
    StoreInPages: _store_in_pages,
    Pool: separable_pools.pool,
    Convolution: channels_first.convolution,
    NestOperator: _vectorized,
}


# These call micro-kernels, and take a `TemplateNest` before the operator.
_CALLING_TEMPLATES: dict[type[Operator], Callable[..., Any]] = {
    PackedLinear: linear,
    PagedAttention: attention,
}


def template_for(
    operator: Operator, target: Target, add_function: AddFunction
) -> OperatorTemplate | None:
    if isinstance(operator, GroupedMatmul):
        return partial(grouped_matmul, operator, CpuNest(), target, add_function)
    if calling := _CALLING_TEMPLATES.get(type(operator)):
        return partial(calling, TemplateNest(target, add_function), operator)
    for kind, template in _TEMPLATES.items():
        if isinstance(operator, kind):
            return partial(template, operator)
    return None
