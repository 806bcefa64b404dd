"""Arithmetic, comparisons, logic and conversions, element by element and with broadcasting."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tensel import relax
from tensel.error import ModelError
from tensel.relax import op as R
from tensel.relax.op.definition import common_dtype, in_domain
from tensel.relax.op.math.arithmetic import Reinterpret
from tensel.relay.expr import Call, Expr
from tensel.relay.op.op_attrs import CastAttrs, ClipAttrs
from tensel.relay.op.table import CallSite, dtype_of, operator

Formula = Callable[..., relax.Expr]


def unary(name: str, formula: Formula) -> Callable[[Expr], Call]:
    """Registers a unary operator without attributes, and returns its public function."""

    def translation(site: CallSite, data: relax.Expr) -> Any:
        return formula(data)

    translation.__doc__ = f"`{name}` of each element."
    return operator(name)(translation)


def binary(name: str, formula: Formula) -> Callable[[Expr, Expr], Call]:
    """Registers a binary operator without attributes, and returns its public function."""

    def translation(site: CallSite, lhs: relax.Expr, rhs: relax.Expr) -> Any:
        return formula(lhs, rhs)

    translation.__doc__ = f"`{name}` of each pair of elements, with broadcasting."
    return operator(name)(translation)


def as_dtype(x: relax.Expr, dtype: str) -> relax.Expr:
    return x if dtype_of(x) == dtype else R.astype(x, dtype)


def _connective(formula: Formula) -> Formula:
    """A logical operator that takes any dtype and gives booleans, unlike the graph's."""

    def on_booleans(a: relax.Expr, b: relax.Expr) -> relax.Expr:
        common_dtype(dtype_of(a), dtype_of(b))
        return formula(as_dtype(a, "bool"), as_dtype(b, "bool"))

    return on_booleans


def _logarithm(base: int) -> Formula:
    return lambda x: R.divide(R.log(x), relax.const(math.log(base), dtype_of(x)))


add = binary("add", R.add)
subtract = binary("subtract", R.subtract)
multiply = binary("multiply", R.multiply)
divide = binary("divide", R.divide)
floor_divide = binary("floor_divide", R.floor_divide)
trunc_divide = binary("trunc_divide", lambda a, b: R.trunc(R.divide(a, b)))
mod = binary("mod", R.mod)
floor_mod = binary("floor_mod", R.floor_mod)
trunc_mod = binary("trunc_mod", R.mod)
power = binary("power", R.power)
maximum = binary("maximum", R.maximum)
minimum = binary("minimum", R.minimum)

equal = binary("equal", R.equal)
not_equal = binary("not_equal", R.not_equal)
less = binary("less", R.less)
less_equal = binary("less_equal", R.less_equal)
greater = binary("greater", R.greater)
greater_equal = binary("greater_equal", R.greater_equal)

logical_and = binary("logical_and", _connective(R.logical_and))
logical_or = binary("logical_or", _connective(R.logical_or))
logical_xor = binary("logical_xor", _connective(R.logical_xor))
logical_not = unary("logical_not", R.logical_not)
bitwise_and = binary("bitwise_and", R.bitwise_and)
bitwise_or = binary("bitwise_or", R.bitwise_or)
bitwise_xor = binary("bitwise_xor", R.bitwise_xor)
bitwise_not = unary("bitwise_not", R.bitwise_not)
left_shift = binary("left_shift", R.left_shift)
right_shift = binary("right_shift", R.right_shift)

copy = unary("copy", lambda x: x)
negative = unary("negative", R.negative)
abs = unary("abs", R.abs)
sign = unary("sign", R.sign)
floor = unary("floor", R.floor)
ceil = unary("ceil", R.ceil)
trunc = unary("trunc", R.trunc)
round = unary("round", R.round)
sqrt = unary("sqrt", R.sqrt)
rsqrt = unary("rsqrt", R.rsqrt)
exp = unary("exp", R.exp)
log = unary("log", R.log)
log2 = unary("log2", _logarithm(2))
log10 = unary("log10", _logarithm(10))
erf = unary("erf", R.erf)
sigmoid = unary("sigmoid", R.sigmoid)
sin = unary("sin", R.sin)
cos = unary("cos", R.cos)
tan = unary("tan", R.tan)
asin = unary("asin", R.asin)
acos = unary("acos", R.acos)
atan = unary("atan", R.atan)
sinh = unary("sinh", R.sinh)
cosh = unary("cosh", R.cosh)
tanh = unary("tanh", R.tanh)
asinh = unary("asinh", R.asinh)
acosh = unary("acosh", R.acosh)
atanh = unary("atanh", R.atanh)
isnan = unary("isnan", R.isnan)
isinf = unary("isinf", R.isinf)
isfinite = unary("isfinite", R.isfinite)


@operator("clip", ClipAttrs)
def clip(site: CallSite, a: relax.Expr, a_min: float, a_max: float) -> Any:
    """Clamps each element to bounds that are taken in its dtype. `a_min` wins if they cross."""
    return R.clip(a, a_min, a_max)


@operator("cast", CastAttrs)
def cast(site: CallSite, data: relax.Expr, dtype: str) -> Any:
    """Converts each element. Floats become integers by truncation, saturating, with NaN as 0."""
    return as_dtype(data, dtype)


@operator("cast_like")
def cast_like(site: CallSite, data: relax.Expr, dtype_like: relax.Expr) -> Any:
    """`cast` to the dtype of another tensor."""
    return as_dtype(data, dtype_of(dtype_like))


@operator("where")
def where(site: CallSite, condition: relax.Expr, x: relax.Expr, y: relax.Expr) -> Any:
    """`x` where the condition is not 0 and `y` elsewhere, with broadcasting."""
    return R.where(as_dtype(condition, "bool"), x, y)


@operator("reinterpret", CastAttrs)
def reinterpret(site: CallSite, data: relax.Expr, dtype: str) -> Any:
    """The bits of each element as another dtype of the same width."""
    return Reinterpret(dtype).call(data)


@operator("fixed_point_multiply", "FixedPointMultiplyAttrs")
def fixed_point_multiply(site: CallSite, data: relax.Expr, multiplier: int, shift: int) -> Any:
    """`data * multiplier * 2 ** (shift - 31)` in integers, with ties rounded up."""
    in_domain("integers", dtype_of(data))
    if not (-31 <= shift <= 30 and -(2**31) <= multiplier < 2**31):
        raise ModelError("needs a multiplier of 32 bits, and a shift from -31 to 30")
    product = R.multiply(as_dtype(data, "int64"), relax.const(multiplier, "int64"))
    rounded = R.add(product, relax.const(1 << (30 - shift), "int64"))
    return R.astype(R.right_shift(rounded, relax.const(31 - shift, "int64")), dtype_of(data))
