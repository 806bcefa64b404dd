"""Recognises a matmul or a convolution in a stage, from the indices of its loads alone.

Also here are the substitutions with which templates evaluate a stage's formula at a position, and
the strides of its loads.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import NamedTuple

from tensel import tir
from tensel.arith import Analyzer
from tensel.ir import dtype as dtypes
from tensel.tir.analysis import loads, uses, variables
from tensel.tir.expr import ExprLike, PrimExpr, as_expr, is_constant
from tensel.tir.op import product, ravel, unravel
from tensel.tir.stage import Stage


class Contraction(NamedTuple):
    """A stage of the form `result[..., column] = sum over depths of left * right`.

    In GEMM terms, `rows` are M, `column` is N and `depths` are K. The column is the result's last
    axis, and only `right` depends on it. Of the other spatial axes, those that `right` depends on
    are `batches`, and the rest are `rows`. Both operands are converted to the result's dtype.
    `right` is a load, or a formula that dequantises what it loads (see `is_weight_decoding`).
    """

    left: tir.BufferLoad
    right: PrimExpr
    batches: list[tir.IterVar]
    rows: list[tir.IterVar]
    column: tir.IterVar
    depths: list[tir.IterVar]
    # Whether a batch axis lies inside the rows of the result, as the groups of a convolution do.
    is_interleaved: bool

    def analyzer(self) -> Analyzer:
        return analyzer_for([*self.batches, *self.rows, self.column, *self.depths])


def analyzer_for(axes: Sequence[tir.IterVar]) -> Analyzer:
    """An analyzer that knows the range of each axis."""
    analyzer = Analyzer()
    for axis in axes:
        analyzer.bind(axis.var, axis.dom)
    return analyzer


def is_gather(formula: object) -> bool:
    """Whether some load has an index that depends on data."""
    return bool(loads([load.indices for load in loads(formula)]))


def is_weight_decoding(formula: PrimExpr) -> bool:
    """Whether a formula dequantises: it computes a float from loads of 8-bit codes.

    Such a formula is best computed where it is used, because the codes are smaller than the floats.
    """
    return dtypes.is_float(formula.dtype) and any(
        load.dtype in ("int8", "uint8") for load in loads(formula)
    )


def _without_cast(factor: PrimExpr) -> PrimExpr:
    match factor:
        case tir.Cast(value=tir.BufferLoad() as load):
            return load
    return factor


def as_contraction(stage: Stage) -> Contraction | None:
    """The stage as a contraction, if it sums the product of two operands, starting from zero."""
    term, dtype, depths = stage.value, stage.buffer.dtype, stage.reduced
    if stage.init is None or not stage.spatial or dtypes.is_half(dtype) or dtype == "bool":
        return None
    if not isinstance(stage.store.value, tir.Add) or not isinstance(term, tir.Mul):
        return None
    starts_at_zero = all(is_constant(axis.dom.min, 0) for axis in depths)
    if uses([axis.dom for axis in depths], {axis.var for axis in stage.axes}):
        return None
    if getattr(stage.init.value, "value", None) != 0 or not starts_at_zero:
        return None
    *outer, column = stage.spatial
    for left, right in permutations(map(_without_cast, (term.a, term.b))):
        is_operand = isinstance(right, tir.BufferLoad) or is_weight_decoding(right)
        if isinstance(left, tir.BufferLoad) and is_operand and not is_gather([left, right]):
            in_left, in_right = set(variables(left.indices)), set(variables(right))
            if column.var in in_right and column.var not in in_left:
                rows = [axis for axis in outer if axis.var not in in_right]
                batches = [axis for axis in outer if axis.var in in_right]
                is_batch = [axis.var in in_right for axis in nontrivial_axes(outer)]
                is_interleaved = not all(is_batch) and is_batch[-1]
                return Contraction(left, right, batches, rows, column, depths, is_interleaved)
    return None


def is_contraction(stage: Stage) -> bool:
    return as_contraction(stage) is not None


def nontrivial_axes(axes: Sequence[tir.IterVar]) -> list[tir.IterVar]:
    """The axes whose extent is not the constant 1."""
    return [axis for axis in axes if not is_constant(axis.dom.extent, 1)]


def extents_of(axes: Sequence[tir.IterVar]) -> list[PrimExpr]:
    return [axis.dom.extent for axis in axes]


def points(axes: Sequence[tir.IterVar]) -> PrimExpr:
    """The number of points in the iteration space of the axes: the product of their extents."""
    return product(extents_of(axes))


def constant_points(axes: Sequence[tir.IterVar]) -> int:
    """`points` as a number, or 0 if it is symbolic."""
    count = points(axes)
    return count.value if isinstance(count, tir.IntImm) else 0


def at(axes: Sequence[tir.IterVar], indices: Sequence[ExprLike]) -> dict[tir.Var, PrimExpr]:
    """The substitution that gives each axis its index."""
    return {axis.var: as_expr(i, "int64") for axis, i in zip(axes, indices, strict=True)}


def at_point(axes: Sequence[tir.IterVar], position: ExprLike) -> dict[tir.Var, PrimExpr]:
    """The substitution for the point that has a flat, row-major `position` in the axes' space."""
    if is_constant(position := as_expr(position, "int64"), 0):
        return at(axes, [0] * len(axes))
    return at(axes, unravel(position, extents_of(axes)))


def flat_position(axes: Sequence[tir.IterVar]) -> PrimExpr:
    """The row-major position of the axes' own variables: the inverse of `at_point`."""
    return ravel([axis.var for axis in axes], extents_of(axes))


def load_strides(value: PrimExpr, var: tir.Var, analyzer: Analyzer) -> Iterator[PrimExpr | None]:
    """The stride along `var` of each load in `value`, or None where its offset is not linear."""
    for load in loads(value):
        split = analyzer.split_linear(load.buffer.offset_of(load.indices), var)
        yield None if split is None else split[0]


def runs_along(value: PrimExpr, var: tir.Var, analyzer: Analyzer) -> bool:
    """Whether some load in `value` has stride 1 along `var`."""
    return any(is_constant(stride, 1) for stride in load_strides(value, var, analyzer))


class StridedAxes(NamedTuple):
    """Consecutive axes that address memory as one flat axis would, and the stride of that axis."""

    axes: list[tir.IterVar]
    stride: PrimExpr


def strided_axes(
    analyzer: Analyzer, offset: PrimExpr, axes: list[tir.IterVar], loop_vars: set[tir.Var]
) -> StridedAxes:
    """The longest suffix of `axes` along which `offset` has one stride, free of `loop_vars`."""
    merged: list[tir.IterVar] = []
    stride: PrimExpr | None = None
    for axis in reversed(axes):
        if not is_constant(axis.dom.extent, 1):
            split = analyzer.split_linear(offset, axis.var)
            if split is None or uses(split[0], loop_vars):
                break
            if stride is None:
                stride = split[0]
            elif not analyzer.can_prove_equal(split[0], points(merged) * stride):
                break
        merged.insert(0, axis)
    return StridedAxes(merged, tir.const(1, "int64") if stride is None else stride)
