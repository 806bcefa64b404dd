"""Elementwise operators. Those with two operands broadcast, promote dtypes, and take scalars."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from tensel import te, tir
from tensel.ir import dtype as dtypes
from tensel.relax import Expr, op
from tensel.relax.op.math import arithmetic
from tensel.te.tensor import ComputeOp
from tensel.tir.expr import ExprLike, as_expr, promote
from tensel.topi.tracing import Scalar, apply

Operand = te.Tensor | ExprLike


def _promoted(*operands: Operand) -> list[Any]:
    """The operands in the dtype that arithmetic on their elements has."""
    samples = [tir.Var("x", x.dtype) if isinstance(x, te.Tensor) else x for x in operands]
    elements = promote(*samples)
    return [
        x.astype(element.dtype) if isinstance(x, te.Tensor) else Scalar(element)
        for x, element in zip(operands, elements, strict=True)
    ]


def _elementwise(name: str, build: Callable[..., Expr], *operands: Any) -> Any:
    """Like `apply`, but the result is a scalar expression if no operand is a tensor."""
    result = apply(name, build, *operands)
    if any(isinstance(x, te.Tensor) for x in operands):
        return result
    assert isinstance(result.op, ComputeOp)
    return result.op.value


def _binary(build: Callable[[Expr, Expr], Expr]) -> Callable[[Operand, Operand], Any]:
    def function(lhs: Operand, rhs: Operand) -> Any:
        return _elementwise(f"T_{build.__name__}", build, *_promoted(lhs, rhs))

    function.__name__, function.__doc__ = build.__name__, f"`relax.op.{build.__name__}`."
    return function


def _unary(build: Callable[[Expr], Expr], floats: bool = False) -> Callable[[te.Tensor], te.Tensor]:
    """With `floats`, integers are first converted to float32, as in scalar expressions."""

    def function(x: te.Tensor) -> te.Tensor:
        converts = floats and not dtypes.is_float(x.dtype)
        return apply("compute", build, cast(x, "float32") if converts else x)

    function.__name__, function.__doc__ = build.__name__, f"`relax.op.{build.__name__}`."
    return function


add = _binary(op.add)
subtract = _binary(op.subtract)
multiply = _binary(op.multiply)
divide = _binary(op.divide)
floor_divide = _binary(op.floor_divide)
mod = _binary(op.mod)
floor_mod = _binary(op.floor_mod)
power = _binary(op.power)
log_add_exp = _binary(op.log_add_exp)
maximum = _binary(op.maximum)
minimum = _binary(op.minimum)
left_shift = _binary(op.left_shift)
right_shift = _binary(op.right_shift)
equal = _binary(op.equal)
not_equal = _binary(op.not_equal)
less = _binary(op.less)
less_equal = _binary(op.less_equal)
greater = _binary(op.greater)
greater_equal = _binary(op.greater_equal)
logical_and = _binary(op.logical_and)
logical_or = _binary(op.logical_or)
logical_xor = _binary(op.logical_xor)
bitwise_and = _binary(op.bitwise_and)
bitwise_or = _binary(op.bitwise_or)
bitwise_xor = _binary(op.bitwise_xor)

negative = _unary(op.negative)
abs = _unary(op.abs)
sign = _unary(op.sign)
floor = _unary(op.floor)
ceil = _unary(op.ceil)
trunc = _unary(op.trunc)
round = _unary(op.round)
isnan = _unary(op.isnan)
isinf = _unary(op.isinf)
isfinite = _unary(op.isfinite)
logical_not = _unary(op.logical_not)
bitwise_not = _unary(op.bitwise_not)
exp = _unary(op.exp, floats=True)
log = _unary(op.log, floats=True)
sqrt = _unary(op.sqrt, floats=True)
rsqrt = _unary(op.rsqrt, floats=True)
erf = _unary(op.erf, floats=True)
sigmoid = _unary(op.sigmoid, floats=True)
tanh = _unary(op.tanh, floats=True)
sin = _unary(op.sin, floats=True)
cos = _unary(op.cos, floats=True)
tan = _unary(op.tan, floats=True)
asin = _unary(op.asin, floats=True)
acos = _unary(op.acos, floats=True)
atan = _unary(op.atan, floats=True)
sinh = _unary(op.sinh, floats=True)
cosh = _unary(op.cosh, floats=True)
asinh = _unary(op.asinh, floats=True)
acosh = _unary(op.acosh, floats=True)
atanh = _unary(op.atanh, floats=True)
fast_exp, fast_tanh, fast_erf = exp, tanh, erf


def log2(x: te.Tensor) -> te.Tensor:
    return te.compute(x.shape, lambda *index: tir.log2(x[index]))


def log10(x: te.Tensor) -> te.Tensor:
    return te.compute(x.shape, lambda *index: tir.log10(x[index]))


def identity(x: te.Tensor) -> te.Tensor:
    return apply("compute", lambda x: x, x)


def cast(x: Operand, dtype: str) -> Any:
    if isinstance(x, te.Tensor):
        return apply("compute", op.astype, x, dtype)
    return as_expr(x).astype(dtype)


def reinterpret(x: te.Tensor, dtype: str) -> te.Tensor:
    """The bits of each element, as another dtype of that width."""
    return apply("T_reinterpret", arithmetic.Reinterpret(dtypes.canonical(dtype)).call, x)


def clip(x: te.Tensor, a_min: ExprLike, a_max: ExprLike) -> te.Tensor:
    return apply("compute", op.clip, x, a_min, a_max)


def where(condition: te.Tensor, x: Operand, y: Operand) -> te.Tensor:
    """`x` where `condition` is not 0, and `y` elsewhere."""
    return apply("T_where", op.where, condition.astype("bool"), *_promoted(x, y))


def elemwise_sum(xs: Sequence[te.Tensor]) -> te.Tensor:
    return apply("T_elemwise_sum", lambda xs: reduce(op.add, xs), xs)
