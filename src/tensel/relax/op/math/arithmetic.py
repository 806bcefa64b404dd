"""Elementwise arithmetic, comparisons and conversions."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tensel import tir
from tensel.error import ArgumentError, ModelError
from tensel.ir import dtype as dtypes
from tensel.relax.expr import Call, Expr
from tensel.relax.op.definition import common_dtype
from tensel.relax.op.elementwise import Elementwise, binary, stepwise, unary
from tensel.relax.op.shape_rules import ShapeRules
from tensel.relax.op.terms import Term, ops
from tensel.relax.struct_info import Dims
from tensel.tir.expr import ExprLike, PrimExpr


def _is_integer(array: np.ndarray) -> bool:
    return array.dtype.kind in "iu"


def _divisor(array: np.ndarray, dividend: np.ndarray) -> np.ndarray:
    """Returns the divisor `array`, after checking that no integer is divided by zero."""
    if _is_integer(array) and not np.broadcast_arrays(array, dividend)[0].all():
        raise ArgumentError("integer division by zero")
    return array


def truncated_quotient(a: np.ndarray, b: np.ndarray) -> Any:
    """`a / b` in NumPy, with integers rounded toward zero as in C."""
    return (a - np.fmod(a, _divisor(b, a))) // b if _is_integer(a) else a / b


def _power(a: np.ndarray, b: np.ndarray) -> Any:
    if not _is_integer(a):
        return np.power(a, b)
    # Only 1 and -1 have a reciprocal that is not 0, and their powers repeat with period 2.
    return np.where((b < 0) & (np.abs(a) != 1), 0, np.power(a, np.where(b < 0, b & 1, b)))


def erf_array(x: np.ndarray) -> Any:
    return np.vectorize(math.erf, otypes=[np.float64])(x.astype(np.float64))


def _sign(x: PrimExpr) -> PrimExpr:
    negative = tir.Select.of(x < 0, -tir.const(1, x.dtype), x)
    return tir.Select.of(x > 0, tir.const(1, x.dtype), negative)


def _magnitude(x: PrimExpr) -> PrimExpr:
    return tir.abs(x if dtypes.is_float(x.dtype) else x.astype("float32"))


def log_of_exp_sum(a: PrimExpr, b: PrimExpr) -> PrimExpr:
    """`log(exp(a) + exp(b))`, without overflow."""
    gap = tir.Select.of(a == b, 0.0, tir.abs(a - b))  # inf - inf would be NaN.
    return tir.max(a, b) + tir.log1p(tir.exp(-gap))


def _rounded_once(formula: Callable[..., PrimExpr]) -> Callable[..., PrimExpr]:
    """Wraps a formula so that 16-bit floats are computed in float32, and rounded only once."""

    def element(*operands: PrimExpr) -> PrimExpr:
        if not dtypes.is_half(dtype := operands[0].dtype):
            return formula(*operands)
        return formula(*(each.astype("float32") for each in operands)).astype(dtype)

    return element


def _rounding(function: Callable[[np.ndarray], Any]) -> Callable[[np.ndarray], Any]:
    """Wraps a NumPy rounding function so that integers pass through unchanged."""
    return lambda x: x if _is_integer(x) else function(x)


def _power_gradient(g: Term, y: Term, a: Term, b: Term) -> tuple[Term, Term]:
    """`a ** 0` and `0 ** b` are constant, where the formulas would give NaN."""
    of_base = ops.where(ops.equal(b, 0), 0, g * b * ops.power(a, b - 1))
    return of_base, ops.where(ops.equal(a, 0) & (b >= 0), 0, g * y * ops.log(a))


def _to_the_greater(g: Term, a: Term, b: Term) -> tuple[Term, Term]:
    """`g` for the greater of two operands. Equal ones share it, as in PyTorch."""
    share = ops.where(ops.equal(a, b), g * 0.5, g)
    return ops.where(a < b, 0, share), ops.where(a > b, 0, share)


add = binary("add", operator.add, np.add, gradient=lambda g, y, a, b: (g, g))
subtract = binary("subtract", operator.sub, np.subtract, gradient=lambda g, y, a, b: (g, -g))
multiply = binary("multiply", operator.mul, np.multiply, gradient=lambda g, y, a, b: (g * b, g * a))
divide = binary(
    "divide",
    tir.truncdiv,
    truncated_quotient,
    doc="`x1 / x2`. Integers round toward zero.",
    gradient=lambda g, y, a, b: (g / b, -g * y / b),
)
floor_divide = binary(
    "floor_divide",
    tir.floordiv,
    lambda a, b: a // _divisor(b, a),
    doc="`x1 / x2`, rounded down.",
    gradient=stepwise,
)
mod = binary(
    "mod",
    tir.truncmod,
    lambda a, b: np.fmod(a, _divisor(b, a)),
    doc="The remainder with the sign of `x1`, as in C.",
    gradient=lambda g, y, a, b: (g, -g * ops.trunc(a / b)),
)
floor_mod = binary(
    "floor_mod",
    tir.floormod,
    lambda a, b: a % _divisor(b, a),
    doc="The remainder with the sign of `x2`, as in Python.",
    gradient=lambda g, y, a, b: (g, -g * ops.floor_divide(a, b)),
)
power = binary(
    "power",
    tir.pow,
    _power,
    doc="`x1 ** x2`. Integers round toward zero.",
    gradient=_power_gradient,
)
log_add_exp = binary(
    "log_add_exp",
    _rounded_once(log_of_exp_sum),
    np.logaddexp,
    takes="floats",
    doc="`log(exp(x1) + exp(x2))`, without overflow.",
    gradient=lambda g, y, a, b: (g * ops.sigmoid(a - b), g * ops.sigmoid(b - a)),
)
minimum = binary(
    "minimum",
    tir.min,
    np.minimum,
    takes="any",
    doc="The lesser. NaN propagates.",
    gradient=lambda g, y, a, b: _to_the_greater(g, b, a),
)
maximum = binary(
    "maximum",
    tir.max,
    np.maximum,
    takes="any",
    doc="The greater. NaN propagates.",
    gradient=lambda g, y, a, b: _to_the_greater(g, a, b),
)

equal = binary("equal", operator.eq, np.equal, takes="any", gives="bool")
not_equal = binary("not_equal", operator.ne, np.not_equal, takes="any", gives="bool")
less = binary("less", operator.lt, np.less, takes="any", gives="bool")
less_equal = binary("less_equal", operator.le, np.less_equal, takes="any", gives="bool")
greater = binary("greater", operator.gt, np.greater, takes="any", gives="bool")
greater_equal = binary("greater_equal", operator.ge, np.greater_equal, takes="any", gives="bool")

negative = unary(
    "negative", operator.neg, np.negative, takes="numbers", gradient=lambda g, y, x: -g
)
abs = unary("abs", tir.abs, np.abs, takes="numbers", gradient=lambda g, y, x: g * ops.sign(x))
square = unary(
    "square", lambda x: x * x, np.square, takes="numbers", gradient=lambda g, y, x: 2 * g * x
)
sqrt = unary("sqrt", tir.sqrt, np.sqrt, gradient=lambda g, y, x: g / (2 * y))
rsqrt = unary(
    "rsqrt",
    tir.rsqrt,
    lambda x: 1 / np.sqrt(x),
    doc="`1 / sqrt(x)`.",
    gradient=lambda g, y, x: -0.5 * g * y * y * y,
)
exp = unary("exp", tir.exp, np.exp, gradient=lambda g, y, x: g * y)
log = unary("log", tir.log, np.log, gradient=lambda g, y, x: g / x)
expm1 = unary("expm1", tir.op.expm1, np.expm1, gradient=lambda g, y, x: g * ops.exp(x))
log1p = unary("log1p", tir.log1p, np.log1p, gradient=lambda g, y, x: g / (1 + x))
erf = unary(
    "erf",
    tir.erf,
    erf_array,
    gradient=lambda g, y, x: g * ops.exp(-x * x) * (2 / math.sqrt(math.pi)),
)
tanh = unary("tanh", tir.tanh, np.tanh, gradient=lambda g, y, x: g * (1 - y * y))
sigmoid = unary(
    "sigmoid",
    tir.sigmoid,
    lambda x: 1 / (1 + np.exp(-x.astype(np.float64))),
    gradient=lambda g, y, x: g * y * (1 - y),
)
sin = unary("sin", tir.sin, np.sin, gradient=lambda g, y, x: g * ops.cos(x))
cos = unary("cos", tir.cos, np.cos, gradient=lambda g, y, x: -g * ops.sin(x))
tan = unary("tan", tir.tan, np.tan, gradient=lambda g, y, x: g * (1 + y * y))
asin = unary("asin", tir.asin, np.arcsin, gradient=lambda g, y, x: g * ops.rsqrt(1 - x * x))
acos = unary("acos", tir.acos, np.arccos, gradient=lambda g, y, x: -g * ops.rsqrt(1 - x * x))
atan = unary("atan", tir.atan, np.arctan, gradient=lambda g, y, x: g / (1 + x * x))
sinh = unary("sinh", tir.sinh, np.sinh, gradient=lambda g, y, x: g * ops.cosh(x))
cosh = unary("cosh", tir.cosh, np.cosh, gradient=lambda g, y, x: g * ops.sinh(x))
asinh = unary("asinh", tir.asinh, np.arcsinh, gradient=lambda g, y, x: g * ops.rsqrt(x * x + 1))
acosh = unary("acosh", tir.acosh, np.arccosh, gradient=lambda g, y, x: g * ops.rsqrt(x * x - 1))
atanh = unary("atanh", tir.atanh, np.arctanh, gradient=lambda g, y, x: g / (1 - x * x))

sign = unary(
    "sign",
    _sign,
    np.sign,
    takes="numbers",
    doc="-1, 0 or 1, by the sign. NaN stays NaN.",
    gradient=stepwise,
)
floor = unary("floor", tir.floor, _rounding(np.floor), takes="numbers", gradient=stepwise)
ceil = unary("ceil", tir.ceil, _rounding(np.ceil), takes="numbers", gradient=stepwise)
trunc = unary("trunc", tir.trunc, _rounding(np.trunc), takes="numbers", gradient=stepwise)
round = unary(
    "round",
    tir.round,
    _rounding(np.rint),
    takes="numbers",
    doc="The nearest integer. Ties go to the even one.",
    gradient=stepwise,
)

isnan = unary("isnan", tir.isnan, np.isnan, takes="any", gives="bool")
isinf = unary("isinf", lambda x: _magnitude(x) == math.inf, np.isinf, takes="any", gives="bool")
isfinite = unary(
    "isfinite", lambda x: _magnitude(x) < math.inf, np.isfinite, takes="any", gives="bool"
)


class EwiseFMA(Elementwise, name="ewise_fma"):
    operands = ("tensor", "tensor", "tensor")
    domain = "numbers"

    def result_rank(self, *ranks: int) -> int:
        return max(ranks)

    def result_shape(self, rules: ShapeRules, *args: Any) -> Dims:
        a, b, c = (arg.shape for arg in args)
        return rules.same_shape(rules.same_shape(a, b, "the operands"), c, "the operands")

    def element(self, a: PrimExpr, b: PrimExpr, c: PrimExpr) -> PrimExpr:
        return _rounded_once(lambda a, b, c: a * b + c)(a, b, c)

    def evaluate(self, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> Any:
        return (a if _is_integer(a) else a.astype(np.float64)) * b + c

    def derivative(self, g: Term, y: Term, a: Term, b: Term, c: Term) -> Any:
        return g * b, g * a, g


def ewise_fma(x1: Expr, x2: Expr, x3: Expr) -> Call:
    """`x1 * x2 + x3`, for three tensors of one shape."""
    return EwiseFMA().call(x1, x2, x3)


class Clip(Elementwise, name="clip"):
    operands = ("tensor", "prim", "prim")
    domain = "numbers"

    def element(self, x: PrimExpr, low: PrimExpr, high: PrimExpr) -> PrimExpr:
        return tir.max(tir.min(x, _saturated(high, x.dtype)), _saturated(low, x.dtype))

    def evaluate(self, x: np.ndarray, *bounds: float) -> Any:
        if _is_integer(x):
            least, greatest = dtypes.integer_range(x.dtype.name)
            bounds = tuple(int(max(least, min(bound, greatest))) for bound in bounds)
        low, high = (np.array(bound, x.dtype) for bound in bounds)
        return np.maximum(np.minimum(x, high), low)

    def derivative(self, g: Term, y: Term, x: Term, *bounds: PrimExpr) -> Any:
        return ops.where(ops.equal(x, y), g, 0)


def _saturated(value: PrimExpr, dtype: str) -> PrimExpr:
    """Converts `value` to `dtype`, clamping an integer to its range so that it cannot wrap."""
    if dtypes.is_integer(value.dtype) and dtypes.is_integer(dtype):
        lows, highs = zip(*map(dtypes.integer_range, (value.dtype, dtype)), strict=True)
        value = tir.max(tir.min(value, min(highs)), max(lows))
    return value.astype(dtype)


def clip(x: Expr, min: ExprLike | Expr, max: ExprLike | Expr) -> Call:
    """Clamps each element between two scalars. If `min` exceeds `max`, the result is `min`."""
    return Clip().call(x, min, max)


class AsType(Elementwise, name="astype"):
    dtype: str

    def result_dtype(self, *operands: str) -> str:
        return self.dtype

    def element(self, x: PrimExpr) -> PrimExpr:
        return x.astype(self.dtype)

    def evaluate(self, x: np.ndarray) -> Any:
        x = x.astype(dtypes.widened(x.dtype.name), copy=False) if x.dtype != self.dtype else x
        target = dtypes.to_numpy(self.dtype)
        if dtypes.is_narrow(self.dtype):
            return x if x.dtype == target else _narrowed(x, self.dtype)
        if not dtypes.is_float(x.dtype.name) or not dtypes.is_integer(self.dtype):
            return x.astype(target)
        low, high = (target.type(end) for end in dtypes.integer_range(self.dtype))
        wide = np.nan_to_num(x.astype(np.float64))
        return np.where(wide >= high, high, np.where(wide <= low, low, wide.astype(target)))

    def derivative(self, g: Term, y: Term, x: Term) -> Any:
        return g


def _narrowed(x: np.ndarray, dtype: str) -> np.ndarray:
    """Converts to a narrow dtype such as int4 or float8. A float too large for an int gives 0."""
    if dtypes.is_float(dtypes.widened(dtype)):
        x = x if x.dtype == np.float64 else x.astype(np.float32)
    elif dtypes.is_float(x.dtype.name):
        low, high = dtypes.integer_range(dtype)
        x = x.astype(np.float64)
        x = np.where((x > low - 1) & (x < high + 1), x, 0).astype(np.int8)
    return x.astype(dtypes.to_numpy(dtype))


def astype(x: Expr, dtype: str) -> Call:
    """Converts each element to `dtype`.

    Floats become integers by truncation, saturating at the ends of the range, and NaN becomes 0.
    Conversion to a narrow dtype, such as int4 or float8, follows ml_dtypes.
    """
    return AsType(dtypes.canonical(dtype)).call(x)


class Reinterpret(Elementwise, name="reinterpret"):
    """The bits of each element as another dtype of that width. A boolean counts as a byte."""

    dtype: str

    def result_dtype(self, *operands: str) -> str:
        if operands[0] and len({dtypes.bits(_as_byte(d)) for d in (self.dtype, *operands)}) > 1:
            raise ModelError(f"cannot reinterpret {operands[0]} as {self.dtype}: the widths differ")
        return self.dtype

    def element(self, x: PrimExpr) -> PrimExpr:
        if dtypes.bits(self.dtype) in (2, 4):  # The rest of the byte may hold anything.
            unsigned = f"uint{dtypes.bits(self.dtype)}"
            x = tir.reinterpret(unsigned, x).astype("uint8").astype(unsigned)
        return tir.reinterpret(_as_byte(self.dtype), x.astype(_as_byte(x.dtype))).astype(self.dtype)

    def evaluate(self, x: np.ndarray) -> Any:
        if dtypes.bits(self.dtype) in (2, 4):
            x = np.asarray(x.view(np.uint8) % (1 << dtypes.bits(self.dtype)))
        return x.view(dtypes.to_numpy(_as_byte(self.dtype))).astype(dtypes.to_numpy(self.dtype))


def _as_byte(dtype: str) -> str:
    return "uint8" if dtype == "bool" else dtype


class WrapParam(AsType, name="wrap_param"):
    pass


def wrap_param(data: Expr, dtype: str = "float32") -> Call:
    """Converts a model's constant to `dtype`. It is `astype` under a name that passes can match."""
    return WrapParam(dtypes.canonical(dtype)).call(data)


class Where(Elementwise, name="where"):
    operands = ("tensor", "tensor", "tensor")

    def result_dtype(self, *operands: str) -> str:
        if operands[0] not in ("bool", ""):
            raise ModelError(f"the condition must be bool, not {operands[0]}")
        return common_dtype(*operands[1:])

    def element(self, condition: PrimExpr, a: PrimExpr, b: PrimExpr) -> PrimExpr:
        return tir.Select.of(condition, a, b)

    def evaluate(self, condition: np.ndarray, a: np.ndarray, b: np.ndarray) -> Any:
        return np.where(condition, a, b)

    def derivative(self, g: Term, y: Term, condition: Term, a: Term, b: Term) -> Any:
        return None, ops.where(condition, g, 0), ops.where(condition, 0, g)


def where(condition: Expr, x1: Expr, x2: Expr) -> Call:
    """`x1` where the condition holds and `x2` elsewhere, with broadcasting."""
    return Where().call(condition, x1, x2)
