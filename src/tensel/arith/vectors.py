"""Arithmetic on ramps and broadcasts, as arithmetic on the scalars that they are made of."""

from __future__ import annotations

from collections.abc import Callable

from tensel.arith.polynomial import INDEX_DTYPES
from tensel.ir import dtype as dtypes
from tensel.ir.structural import structural_equal
from tensel.tir.expr import (
    Add,
    BinaryOp,
    Broadcast,
    Div,
    Division,
    FloorDiv,
    FloorMod,
    Mul,
    PrimExpr,
    Ramp,
    Sub,
    const,
    is_constant,
)


def binary(
    kind: type[BinaryOp], a: PrimExpr, b: PrimExpr, simplify: Callable[[PrimExpr], PrimExpr]
) -> PrimExpr:
    """An operation on two simplified vectors."""
    lanes = dtypes.lanes(a.dtype)
    if isinstance(a, Broadcast) and isinstance(b, Broadcast):
        return Broadcast(simplify(kind(a.value, b.value)), lanes)
    if not (dtypes.is_integer(a.dtype) and (left := _line(a)) and (right := _line(b))):
        return kind(a, b)
    if kind in (Add, Sub):
        stride: PrimExpr = kind(left[1], right[1])
    elif kind is Mul and (isinstance(a, Broadcast) or isinstance(b, Broadcast)):
        stride = left[0] * right[1] + left[1] * right[0]
    elif issubclass(kind, Division) and isinstance(b, Broadcast) and b.value.dtype in INDEX_DTYPES:
        # If the first lane and the last have one quotient, so have those between.
        divide = FloorDiv if kind in (FloorDiv, FloorMod) else Div
        first, last = (simplify(divide(end, b.value)) for end in ends(a))
        if not structural_equal(first, last):
            return kind(a, b)
        stride = left[1] * int(kind is not divide)
    else:
        return kind(a, b)
    base, stride = simplify(kind(left[0], right[0])), simplify(stride)
    return Broadcast(base, lanes) if is_constant(stride, 0) else Ramp(base, stride, lanes)


def ends(expr: PrimExpr) -> list[PrimExpr]:
    """Scalars between which all lanes of a simplified vector lie; none if that is not known."""
    line = _line(expr)
    return [line[0], line[0] + line[1] * (dtypes.lanes(expr.dtype) - 1)] if line else []


def _line(expr: PrimExpr) -> tuple[PrimExpr, PrimExpr] | None:
    """The first lane and the step to the next."""
    if isinstance(expr, Broadcast):
        return expr.value, const(0, expr.value.dtype)
    return (expr.base, expr.stride) if isinstance(expr, Ramp) else None
