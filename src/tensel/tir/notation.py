"""Expressions in plain mathematical notation, for error messages and signatures."""

from __future__ import annotations

from collections.abc import Iterable

from tensel.ir.syntax import PRECEDENCE
from tensel.tir.expr import BinaryOp, Call, Cast, FloatImm, IntImm, Not, PrimExpr, Select, Var


def format_expr(expr: PrimExpr, outer: int = 0) -> str:
    """`expr` without dtypes, such as `min(length, 512) * 2`.

    `outer` is the precedence of the enclosing operator.
    """
    match expr:
        case Var():
            return expr.name
        case IntImm() | FloatImm():
            return str(expr.value)
        case Cast():
            return format_expr(expr.value, outer)
        case BinaryOp(a, b) if expr.symbol in PRECEDENCE:
            level = PRECEDENCE[expr.symbol]
            text = f"{format_expr(a, level)} {expr.symbol} {format_expr(b, level + 1)}"
            return f"({text})" if level < outer else text
        case BinaryOp(a, b):
            return expr.symbol + format_shape([a, b])
        case Not():
            return f"not ({format_expr(expr.a)})"
        case Select():
            return "select" + format_shape([expr.condition, expr.true_value, expr.false_value])
        case Call() if expr.intrinsic:
            return expr.intrinsic.removesuffix("_dim") + format_shape(expr.args)
    return str(expr)


def format_shape(dims: Iterable[PrimExpr]) -> str:
    return f"({', '.join(format_expr(dim) for dim in dims)})"
