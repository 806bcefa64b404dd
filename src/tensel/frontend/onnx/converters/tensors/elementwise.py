"""Converters of elementwise arithmetic, comparisons and logic."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import numpy as np

from tensel.frontend.building.formulas import clamped
from tensel.frontend.building.node import Converter, Node, cast, dtype_of, scalar
from tensel.frontend.onnx.widening import rounded_once
from tensel.ir import dtype as dtypes
from tensel.relax import Constant, Expr, op
from tensel.relax.op.math.arithmetic import expm1, log1p
from tensel.relax.op.shape_rules import among

_MOST_SUMMED_IN_ORDER = 8


def _variadic(combine: Callable[[Expr, Expr], Expr]) -> Callable[..., Expr]:
    return lambda *inputs, node: reduce(lambda a, b: node.emit(combine(a, b)), inputs)


def _sum(*inputs: Expr, node: Node) -> Expr:
    """Sums many inputs pairwise, so that the error grows with the logarithm of their number."""
    if len(inputs) > _MOST_SUMMED_IN_ORDER:
        middle = len(inputs) // 2
        inputs = _sum(*inputs[:middle], node=node), _sum(*inputs[middle:], node=node)
    return _variadic(op.add)(*inputs, node=node)


def _mean(*inputs: Expr, node: Node) -> Expr:
    return op.divide(_sum(*inputs, node=node), scalar(len(inputs), inputs[0]))


def _pow(base: Expr, exponent: Expr) -> Expr:
    """The exponent may have another dtype.

    Unless it is a constant that the base's dtype holds exactly, the power is computed in 64 bits.
    """
    dtype, other = dtype_of(base), dtype_of(exponent)
    if dtype == other:
        return op.power(base, exponent)
    if isinstance(exponent, Constant):
        with np.errstate(all="ignore"):
            converted = exponent.array.astype(dtypes.to_numpy(dtype))
        if converted.tolist() == exponent.array.tolist():
            return op.power(base, Constant(converted))
    wide = "float64" if dtypes.is_float(dtype) or dtypes.is_float(other) else "int64"
    return op.astype(op.power(cast(base, wide), cast(exponent, wide)), dtype)


def _clip(x: Expr, min: Expr | float | None = None, max: Expr | float | None = None) -> Expr:
    def as_scalar(bound: Expr | float | None) -> Expr | None:
        if isinstance(bound, Expr):
            return op.reshape(bound, [])
        return None if bound is None else scalar(bound, x)

    return clamped(x, as_scalar(min), as_scalar(max))


def _mod(a: Expr, b: Expr, *, fmod: int) -> Expr:
    among("fmod", fmod, (0, 1))
    return op.mod(a, b) if fmod else op.floor_mod(a, b)


def _with_arithmetic_dtype(x: Expr) -> Expr:
    """`x` in a dtype that has arithmetic."""
    return cast(x, dtypes.widened(dtype_of(x)))


def _is_inf(x: Expr, *, detect_negative: int, detect_positive: int, node: Node) -> Expr:
    x = node.emit(_with_arithmetic_dtype(x))
    if detect_negative and detect_positive:
        return op.isinf(x)
    if detect_negative or detect_positive:
        return op.equal(x, scalar(np.inf if detect_positive else -np.inf, x))
    return op.zeros_like(x, "bool")


def _bit_shift(x: Expr, count: Expr, *, direction: str) -> Expr:
    among("the direction", direction, ("LEFT", "RIGHT"))
    return (op.left_shift if direction == "LEFT" else op.right_shift)(x, count)


CONVERTERS: dict[str, Converter] = {
    "Abs": op.abs,
    "Acos": op.acos,
    "Acosh": op.acosh,
    "Add": op.add,
    "And": op.logical_and,
    "Asin": op.asin,
    "Asinh": op.asinh,
    "Atan": op.atan,
    "Atanh": op.atanh,
    "BitShift": _bit_shift,
    "BitwiseAnd": op.bitwise_and,
    "BitwiseNot": op.bitwise_not,
    "BitwiseOr": op.bitwise_or,
    "BitwiseXor": op.bitwise_xor,
    "Ceil": op.ceil,
    "Clip": _clip,
    "Cos": op.cos,
    "Cosh": op.cosh,
    "Div": op.divide,
    "Equal": op.equal,
    "Erf": op.erf,
    "Exp": op.exp,
    "Expm1": expm1,
    "Floor": op.floor,
    "Greater": op.greater,
    "GreaterOrEqual": op.greater_equal,
    "Identity": lambda x: x,
    "IsInf": _is_inf,
    "IsNaN": lambda x: op.isnan(_with_arithmetic_dtype(x)),
    "Less": op.less,
    "LessOrEqual": op.less_equal,
    "Log": op.log,
    "Log1p": log1p,
    "Max": _variadic(op.maximum),
    "Mean": rounded_once(_mean),
    "Min": _variadic(op.minimum),
    "Mod": _mod,
    "Mul": op.multiply,
    "Neg": op.negative,
    "Not": op.logical_not,
    "Or": op.logical_or,
    "Pow": rounded_once(_pow),
    "Reciprocal": lambda x: op.divide(scalar(1, x), x),
    "Round": op.round,
    "Sign": op.sign,
    "Sin": op.sin,
    "Sinh": op.sinh,
    "Sqrt": op.sqrt,
    "Sub": op.subtract,
    "Sum": rounded_once(_sum),
    "Tan": op.tan,
    "Where": op.where,
    "Xor": op.logical_xor,
}
