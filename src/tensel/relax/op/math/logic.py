"""Elementwise logical and bitwise operators."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tensel import tir
from tensel.ir import dtype as dtypes
from tensel.relax.expr import Call, Expr
from tensel.relax.op.elementwise import binary, stepwise, unary
from tensel.tir.expr import PrimExpr


def _logical(name: str, connective: Callable[[Any, Any], Any]) -> Callable[[Expr, Expr], Call]:
    """Defines a logical operator. Any value but 0 is true, and the result keeps the dtype."""
    return binary(
        f"logical_{name}",
        lambda a, b: connective(a.astype("bool"), b.astype("bool")).astype(a.dtype),
        lambda a, b: connective(a.astype(bool), b.astype(bool)),
        takes="any",
        doc=f"Logical {name}. Any value but 0 is true, and the result has the operands' dtype.",
        gradient=stepwise,
    )


def _shift(shift: Callable[[Any, Any], Any]) -> Callable[[PrimExpr, PrimExpr], PrimExpr]:
    """As in NumPy, a count that is negative or not below the width shifts every bit out."""

    def formula(x: PrimExpr, count: PrimExpr) -> PrimExpr:
        last = dtypes.bits(x.dtype) - 1
        fits = (count >= 0) & (count <= last)
        return tir.Select.of(fits, shift(x, count & last), shift(shift(x, last), 1))

    return formula


logical_and = _logical("and", operator.and_)
logical_or = _logical("or", operator.or_)
logical_xor = _logical("xor", operator.xor)
logical_not = unary(
    "logical_not",
    lambda x: (~x.astype("bool")).astype(x.dtype),
    np.logical_not,
    takes="any",
    gradient=stepwise,
)

bitwise_and = binary("bitwise_and", operator.and_, np.bitwise_and, takes="integers or booleans")
bitwise_or = binary("bitwise_or", operator.or_, np.bitwise_or, takes="integers or booleans")
bitwise_xor = binary("bitwise_xor", operator.xor, np.bitwise_xor, takes="integers or booleans")
bitwise_not = unary("bitwise_not", operator.invert, np.invert, takes="integers or booleans")
left_shift = binary("left_shift", _shift(operator.lshift), np.left_shift, takes="integers")
right_shift = binary("right_shift", _shift(operator.rshift), np.right_shift, takes="integers")
