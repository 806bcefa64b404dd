"""Constants and index arithmetic for writing tensor expressions. The name is TVM's."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from tensel import te, tir
from tensel.arith import Analyzer
from tensel.importing import facades
from tensel.tir.expr import ExprLike, PrimExpr, as_expr
from tensel.tir.op import ravel, unravel
from tensel.topi.tracing import constant


def simplify(expr: Any) -> Any:
    """A scalar expression, simplified. Anything else is returned as it is."""
    return Analyzer().simplify(expr) if isinstance(expr, PrimExpr) else expr


def _number(expr: ExprLike) -> Any:
    simple = simplify(expr)
    return simple.value if isinstance(simple, tir.IntImm | tir.FloatImm) else simple


def get_const_int(expr: ExprLike) -> int:
    if not isinstance(value := _number(expr), int | np.integer):
        raise ValueError(f"expected a constant integer, not {expr}")
    return int(value)


def get_const_float(expr: ExprLike) -> float:
    if not isinstance(value := _number(expr), float):
        raise ValueError(f"expected a constant float, not {expr}")
    return value


def get_const_tuple(in_tuple: Iterable[ExprLike]) -> tuple[Any, ...]:
    """Dimensions as Python integers. Those that are not constant stay expressions."""
    return tuple(map(_number, in_tuple))


def equal_const_int(expr: ExprLike, value: int) -> bool:
    return isinstance(number := _number(expr), int | np.integer) and bool(number == value)


def is_empty_shape(shape: Iterable[ExprLike]) -> bool:
    """Whether some dimension is the constant 0."""
    return any(equal_const_int(dim, 0) for dim in shape)


def prod(x: Sequence[Any]) -> Any:
    return reduce(operator.mul, x) if x else tir.const(1)


def ceil_div(a: ExprLike, b: ExprLike) -> PrimExpr:
    return tir.ceildiv(a, b)


def ravel_index(indices: Sequence[ExprLike], shape: Sequence[ExprLike]) -> PrimExpr:
    """The row-major position of an element."""
    return ravel(indices, shape)


def unravel_index(idx: ExprLike, shape: Sequence[ExprLike]) -> list[PrimExpr]:
    """The indices of the element at a row-major position."""
    return unravel(as_expr(idx), shape)


def const_vector(vector: Any, name: str = "const_vector") -> te.Tensor:
    """A tensor whose formula holds the elements of a small array."""
    return constant(np.asarray(vector), name, "int32")


def const_matrix(matrix: Any, name: str = "const_matrix") -> te.Tensor:
    """Like `const_vector`."""
    return const_vector(matrix, name)


__all__ = facades.defined_names(globals())
