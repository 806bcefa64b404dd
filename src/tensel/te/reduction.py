"""The built-in reductions of tensor expressions: `sum`, `prod`, `max` and `min`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tensel.error import ModelError
from tensel.ir.span import Span
from tensel.tir.analysis import identity_of
from tensel.tir.expr import Add, And, BinaryOp, ExprLike, Max, Min, Mul, Or, PrimExpr, as_expr
from tensel.tir.op import if_then_else
from tensel.tir.stmt import IterVar, Range

Axes = IterVar | Iterable[IterVar]

_COMBINERS = {kind.symbol: kind for kind in (Add, Mul, Min, Max, And, Or)}


def as_axes(axis: Axes) -> tuple[IterVar, ...]:
    axes = tuple(axis) if isinstance(axis, Iterable) else (axis,)
    if not all(isinstance(each, IterVar) and each.is_reduction for each in axes):
        raise ModelError("the axes of a reduction must come from te.reduce_axis")
    return axes


class Reduce(PrimExpr, key="tir.Reduce", binds=("axis",)):
    """Folds `source` over all points of `axis` with the operator `combiner`, starting at `init`."""

    combiner: str
    axis: tuple[IterVar, ...]
    source: PrimExpr
    init: PrimExpr

    def __init__(
        self,
        combiner: str,
        axis: Axes,
        source: ExprLike,
        init: ExprLike | None = None,
        span: Span | None = None,
    ) -> None:
        source = as_expr(source)
        start = identity_of(_COMBINERS[combiner], source.dtype) if init is None else as_expr(init)
        axes, dtype = as_axes(axis), source.dtype
        first = start.astype(dtype)
        self._assign(
            combiner=combiner, axis=axes, source=source, init=first, dtype=dtype, span=span
        )

    @property
    def combine(self) -> type[BinaryOp]:
        return _COMBINERS[self.combiner]


def reduce_axis(dom: tuple[ExprLike, ExprLike] | Range, name: str = "rv") -> IterVar:
    """An axis to reduce over, from `dom[0]` up to, and without, `dom[1]`."""
    return IterVar(dom, name, IterVar.CommReduce)


def is_value(axis: object) -> bool:
    """Whether what stands in the place of a reduction's axis is a second operand instead."""
    return isinstance(axis, PrimExpr | int | float) and not getattr(axis, "is_reduction", False)


def _reduce(kind: type[BinaryOp], expr: ExprLike, axis: Any, where: Any, init: Any) -> PrimExpr:
    if is_value(axis) and kind in (Min, Max):
        return kind.of(expr, axis)
    source = as_expr(expr)
    if where is not None:
        source = if_then_else(where, source, identity_of(kind, source.dtype))
    return Reduce(kind.symbol, axis, source, init)


def sum(expr: ExprLike, axis: Axes, where: Any = None, init: Any = None) -> PrimExpr:
    """The sum over the points of `axis` at which `where` holds, starting from `init`."""
    return _reduce(Add, expr, axis, where, init)


def prod(expr: ExprLike, axis: Axes, where: Any = None, init: Any = None) -> PrimExpr:
    return _reduce(Mul, expr, axis, where, init)


def max(expr: ExprLike, axis: Axes | ExprLike, where: Any = None, init: Any = None) -> PrimExpr:
    """The maximum over `axis`, or NaN if any value is. An empty maximum is the dtype's least value.

    Given another expression in place of an axis, returns the greater of the two.
    """
    return _reduce(Max, expr, axis, where, init)


def min(expr: ExprLike, axis: Axes | ExprLike, where: Any = None, init: Any = None) -> PrimExpr:
    """Like `max`, for the least value."""
    return _reduce(Min, expr, axis, where, init)
