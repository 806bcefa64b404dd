"""Converters of elementwise operators, with PyTorch's type promotion."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import torch

from tensel import relax
from tensel.frontend.building.formulas import atan2, clamped, copysign, is_negative
from tensel.frontend.building.node import cast, dtype_of, scalar, shape_of
from tensel.frontend.torch.site import Converter, Operand, Site, dtype_name
from tensel.ir import dtype as dtypes
from tensel.relax import Expr, op
from tensel.relax.op.math.arithmetic import Reinterpret, expm1, log1p

Function = Callable[..., Expr]


def _promoted(function: Function, on_bools: Function | None = None) -> Converter:
    """The converter that applies `function` in the working dtype, or `on_bools` to bools."""

    def convert(site: Site, *args: Operand) -> Expr:
        chosen = on_bools if on_bools and site.dtype == "bool" else function
        return chosen(*map(site.wide, args))

    return convert


def _comparison(function: Function) -> Converter:
    """The converter of a comparison, which promotes its operands to their common dtype."""

    def convert(site: Site, a: Operand, b: Operand) -> Expr:
        traced = (site.traced(0), site.traced(1))
        plain = [_PLAIN_NUMBERS.get(type(each), each) for each in traced]
        dtype = dtype_name(torch.result_type(*plain))
        dtype = "uint8" if dtype == "bool" else dtype
        return function(site.operand(a, dtype), site.operand(b, dtype))

    return convert


_PLAIN_NUMBERS = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}


def _float_test(function: Function) -> Converter:
    """The converter of a test such as `isnan`, whose operand may be a narrow float."""
    return lambda site, x: function(cast(x, dtypes.widened(dtype_of(x))))


def _sum(function: Function) -> Converter:
    """The converter of `add` or `sub`, which scale their second operand by `alpha`."""

    def convert(site: Site, a: Operand, b: Operand, factor: Any = 1, *, alpha: Any = 1) -> Expr:
        left, right = site.wide(a), site.wide(b)
        scale = alpha if isinstance(factor, int) and factor == 1 else factor
        is_bool = site.dtype == "bool"
        if not isinstance(scale, int | float) or scale != 1:
            right = (op.logical_and if is_bool else op.multiply)(right, site.wide(scale))
        return (op.logical_or if is_bool else function)(left, right)

    return convert


def _divide(site: Site, a: Operand, b: Operand, *, rounding_mode: str | None = None) -> Expr:
    left, right = site.wide(a), site.wide(b)
    if rounding_mode == "floor":
        return op.floor_divide(left, right)
    quotient = op.divide(left, right)
    is_cut = rounding_mode == "trunc" and dtypes.is_float(site.dtype)
    return op.trunc(site.operand(quotient)) if is_cut else quotient


def _remainder(function: Function) -> Converter:
    """The converter of a remainder. A scalar divisor is first rounded to the result's dtype."""
    return lambda site, *args: function(*(site.wide(x) for x in map(site.operand, args)))


def _ldexp(site: Site, x: Expr, exponent: Expr) -> Expr:
    """`x * 2**exponent`.

    Integer exponents are exact, even where the power alone is out of range.
    """
    is_float, is_whole = dtypes.is_float(dtype_of(x)), not dtypes.is_float(dtype_of(exponent))
    if not (is_float and is_whole):
        exact = op.power(relax.const(2, "float64"), site.operand(exponent, "float64"))
        # PyTorch rounds the power before it multiplies, usually to the dtype of a float exponent.
        is_own = not is_whole and (shape_of(exponent) or dtype_of(x) == "float32" or not is_float)
        power = site.operand(exact, dtype_of(exponent) if is_own else site.dtype)
        return op.multiply(site.wide(x), site.wide(power))
    rest, powers = site.operand(exponent, "int64"), []
    for _ in range(3 if site.dtype == "float64" else 1):
        part = site.emit(op.clip(rest, -1022, 1023))
        rest = site.emit(op.subtract(rest, part))
        biased = op.add(part, relax.const(1023, "int64"))
        powers.append(Reinterpret("float64").call(op.left_shift(biased, relax.const(52, "int64"))))
    # The largest step comes last, so that only that multiplication can round to a subnormal.
    return reduce(op.multiply, reversed(powers), site.operand(x, "float64"))


def _power(site: Site, base: Operand, exponent: Operand) -> Expr:
    x = site.wide(base)
    if isinstance(exponent, int | float) and dtypes.is_float(site.dtype):
        if exponent in (0.5, -0.5):
            return op.sqrt(x) if exponent > 0 else op.rsqrt(x)
        if exponent in (-1, -2):
            return op.divide(scalar(1, x), x if exponent == -1 else op.multiply(x, x))
    return op.power(x, site.wide(exponent))


def _clamp(site: Site, x: Expr, low: Operand | None, high: Operand | None) -> Expr:
    bounds = (None if bound is None else site.operand(bound) for bound in (low, high))
    return clamped(site.operand(x), *bounds)


def _sign(x: Expr) -> Expr:
    """As in PyTorch, the sign of NaN is 0."""
    if dtype_of(x) == "bool":
        return x
    above, below = (op.astype(f(x, scalar(0, x)), dtype_of(x)) for f in (op.greater, op.less))
    return op.subtract(above, below)


def _sign_bit(site: Site, x: Expr) -> Expr:
    return is_negative(x if dtypes.is_float(dtype_of(x)) else site.operand(x, "float32"))


def _round_decimals(site: Site, x: Expr, *, decimals: int) -> Expr:
    there, back = (op.multiply, op.divide) if decimals >= 0 else (op.divide, op.multiply)
    unit = site.wide(10.0 ** abs(decimals))
    return back(op.round(there(site.wide(x), unit)), unit)


def hypotenuse(a: Expr, b: Expr) -> Expr:
    """`sqrt(a**2 + b**2)`, computed without squares that could overflow."""
    most, least = (pick(op.abs(a), op.abs(b)) for pick in (op.maximum, op.minimum))
    ratio = op.where(op.equal(most, least), scalar(1, a), op.divide(least, most))
    length = op.multiply(most, op.sqrt(op.add(op.square(ratio), scalar(1, a))))
    return op.where(op.logical_or(op.isinf(a), op.isinf(b)), scalar(math.inf, a), length)


def _ignoring_nan(function: Function) -> Function:
    """Makes a maximum or minimum return the other operand where one is NaN."""

    def pick(a: Expr, b: Expr) -> Expr:
        return op.where(op.not_equal(a, a), b, op.where(op.not_equal(b, b), a, function(a, b)))

    return pick


def _elu(site: Site, x: Expr, alpha: float, scale: float, input_scale: float) -> Expr:
    x = site.wide(x)
    below = op.multiply(expm1(op.multiply(x, scalar(input_scale, x))), scalar(alpha * scale, x))
    return op.where(op.greater(x, scalar(0, x)), op.multiply(x, scalar(scale, x)), below)


def _leaky_relu(site: Site, x: Expr, slope: Operand) -> Expr:
    x = site.wide(x)
    return op.where(op.greater(x, scalar(0, x)), x, op.multiply(x, site.wide(slope)))


def _gelu(site: Site, x: Expr, *, approximate: str) -> Expr:
    return (op.nn.gelu_tanh if approximate == "tanh" else op.nn.gelu)(site.wide(x))


def _erfc(site: Site, x: Expr) -> Expr:
    """Above 3, `1 - erf(x)` loses digits, so Laplace's continued fraction takes over."""
    fraction = x = site.operand(x, "float64")
    for term in range(24 if site.dtype == "float64" else 10, 0, -1):
        fraction = op.add(x, op.divide(scalar(term / 2, x), fraction))
    bell = op.multiply(op.exp(op.negative(op.square(x))), scalar(math.pi**-0.5, x))
    near = op.subtract(scalar(1, x), op.erf(x))
    return op.where(op.greater(x, scalar(3, x)), op.divide(bell, fraction), near)


def _logarithm(base: float) -> Converter:
    def convert(site: Site, x: Expr) -> Expr:
        """In float64, so that the logarithm of a power of the base rounds to a whole number."""
        return op.divide(op.log(site.operand(x, "float64")), relax.const(math.log(base), "float64"))

    return convert


_FUNCTIONS = (
    *("abs", "acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh", "erf", "exp", "log"),
    *("ceil", "floor", "rsqrt", "sigmoid", "sin", "sinh", "sqrt", "tan", "tanh", "trunc"),
    *("logical_and", "logical_not", "logical_or", "logical_xor"),
)

CONVERTERS: dict[str, Converter] = {
    **{name: _promoted(getattr(op, name)) for name in _FUNCTIONS},
    **{
        f"bitwise_{name}": _promoted(getattr(op, f"bitwise_{name}"), getattr(op, f"logical_{name}"))
        for name in ("and", "not", "or", "xor")
    },
    "__lshift__": _promoted(op.left_shift),
    "__rshift__": _promoted(op.right_shift),
    "add": _sum(op.add),
    "atan2": _promoted(atan2),
    "bitwise_left_shift": _promoted(op.left_shift),
    "bitwise_right_shift": _promoted(op.right_shift),
    "clamp": _clamp,
    "copysign": _promoted(copysign),
    "div": _divide,
    "elu": _elu,
    # Dynamo writes `addcmul_` and `addcdiv_` with this.
    "prims.fma": _promoted(lambda a, b, c: op.add(op.multiply(a, b), c)),
    "eq": _comparison(op.equal),
    "erfc": _erfc,
    "exp2": _promoted(lambda x: op.power(scalar(2, x), x)),
    "expm1": _promoted(expm1),
    "floor_divide": lambda site, a, b: _divide(site, a, b, rounding_mode="floor"),
    "fmax": _promoted(_ignoring_nan(op.maximum), op.logical_or),
    "fmin": _promoted(_ignoring_nan(op.minimum), op.logical_and),
    "fmod": _remainder(op.mod),
    "ge": _comparison(op.greater_equal),
    "gelu": _gelu,
    "gt": _comparison(op.greater),
    "hardtanh": _clamp,
    "hypot": _promoted(hypotenuse),
    "isinf": _float_test(op.isinf),
    "isnan": _float_test(op.isnan),
    "ldexp.Tensor": _ldexp,
    "le": _comparison(op.less_equal),
    "leaky_relu": _leaky_relu,
    "log10": _logarithm(10),
    "log1p": _promoted(log1p),
    "log2": _logarithm(2),
    "lt": _comparison(op.less),
    "maximum": _promoted(op.maximum, op.logical_or),
    "minimum": _promoted(op.minimum, op.logical_and),
    "mul": _promoted(op.multiply, op.logical_and),
    "ne": _comparison(op.not_equal),
    "neg": _promoted(op.negative),
    "pow": _power,
    "reciprocal": _promoted(lambda x: op.divide(scalar(1, x), x)),
    "relu": _promoted(op.nn.relu),
    "remainder": _remainder(op.floor_mod),
    "round.default": _promoted(op.round),
    "round.decimals": _round_decimals,
    "sign": _promoted(_sign),
    "signbit": _sign_bit,
    "silu": _promoted(op.nn.silu),
    "sub": _sum(op.subtract),
    # PyTorch writes this for Python's floats after it has applied its decompositions.
    "true_divide": _divide,
    "where.self": lambda site, test, a, b: op.where(
        site.operand(test, "bool"), site.operand(a), site.operand(b)
    ),
}
