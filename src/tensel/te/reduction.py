"""Reductions inside tensor expressions."""

from __future__ import annotations

from collections.abc import Iterable

from tensel.error import ModelError
from tensel.ir.span import Span
from tensel.tir.expr import Add, And, BinaryOp, ExprLike, Max, Min, Mul, Or, PrimExpr, as_expr
from tensel.tir.stmt import IterVar, Range

Axes = IterVar | Iterable[IterVar]

_COMBINERS = {kind.symbol: kind for kind in (Add, Mul, Min, Max, And, Or)}


class Reduce(PrimExpr, key="tir.Reduce", binds=("axis",)):
    """`source` combined over every point of `axis`. `combiner` is an operator's symbol."""

    combiner: str
    axis: tuple[IterVar, ...]
    source: PrimExpr

    def __init__(
        self, combiner: str, axis: Axes, source: ExprLike, span: Span | None = None
    ) -> None:
        axis = tuple(axis) if isinstance(axis, Iterable) else (axis,)
        if not all(isinstance(each, IterVar) and each.is_reduction for each in axis):
            raise ModelError("the axes of a reduction must come from te.reduce_axis")
        source = as_expr(source)
        self._assign(combiner=combiner, axis=axis, source=source, dtype=source.dtype, span=span)

    @property
    def combine(self) -> type[BinaryOp]:
        return _COMBINERS[self.combiner]


def reduce_axis(dom: tuple[ExprLike, ExprLike] | Range, name: str = "rv") -> IterVar:
    """An axis to reduce over, from `dom[0]` up to, and without, `dom[1]`."""
    return IterVar(dom, name, IterVar.CommReduce)


def sum(expr: ExprLike, axis: Axes) -> PrimExpr:
    return Reduce(Add.symbol, axis, expr)


def prod(expr: ExprLike, axis: Axes) -> PrimExpr:
    return Reduce(Mul.symbol, axis, expr)


def max(expr: ExprLike, axis: Axes) -> PrimExpr:
    """The greatest value, or NaN if there is one. Of no values: the least of the dtype."""
    return Reduce(Max.symbol, axis, expr)


def min(expr: ExprLike, axis: Axes) -> PrimExpr:
    """The least value, or NaN if there is one. Of no values: the greatest of the dtype."""
    return Reduce(Min.symbol, axis, expr)
