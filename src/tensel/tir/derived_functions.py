"""Scalar functions that are written in terms of the intrinsics, so that no back end knows them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from tensel.ir import dtype as dtypes
from tensel.tir import op
from tensel.tir.expr import ExprLike, PrimExpr, Select, as_expr, const, promote


def _as_float(x: ExprLike) -> PrimExpr:
    expr = as_expr(x)
    is_float = dtypes.is_float(expr.dtype)
    return expr if is_float else expr.astype(dtypes.with_element(expr.dtype, "float32"))


def exp2(x: ExprLike) -> PrimExpr:
    return op.pow(2, _as_float(x))


def exp10(x: ExprLike) -> PrimExpr:
    return op.pow(10, _as_float(x))


def _logarithm(x: ExprLike, base: int) -> PrimExpr:
    """A quotient of logarithms may miss a whole number, so exact powers are a case of their own."""

    def build(x: PrimExpr) -> PrimExpr:
        quotient = op.log(x) / math.log(base)
        return Select(op.pow(base, op.round(quotient)) == x, op.round(quotient), quotient)

    return op.evaluated_once(_as_float(x), build)


def log2(x: ExprLike) -> PrimExpr:
    return _logarithm(x, 2)


def log10(x: ExprLike) -> PrimExpr:
    return _logarithm(x, 10)


def isinf(x: ExprLike) -> PrimExpr:
    return op.abs(_as_float(x)) == math.inf


def isfinite(x: ExprLike) -> PrimExpr:
    return op.abs(_as_float(x)) < math.inf


def infinity(dtype: str) -> PrimExpr:
    return const(math.inf, dtype)


def likely(cond: ExprLike) -> PrimExpr:
    """The condition itself: the hint is dropped."""
    return as_expr(cond)


def bitwise_not(x: ExprLike) -> PrimExpr:
    return ~as_expr(x)


def _of_operator(
    apply: Callable[[PrimExpr, PrimExpr], PrimExpr],
) -> Callable[[ExprLike, ExprLike], PrimExpr]:
    """A Python operator as a function that builds an expression even from two numbers."""
    return lambda x, y: apply(*promote(x, y))


add, subtract, multiply = map(_of_operator, (operator.add, operator.sub, operator.mul))
bitwise_and, bitwise_or, bitwise_xor = map(
    _of_operator, (operator.and_, operator.or_, operator.xor)
)
shift_left, shift_right = map(_of_operator, (operator.lshift, operator.rshift))

# TVM's other names for functions of `op.py`.
power, nearbyint, div, fmod = op.pow, op.round, op.truncdiv, op.truncmod
indexdiv, indexmod = op.floordiv, op.floormod
