"""The elementary functions of a complex number, with the branch cuts of C.

The inverse functions follow Kahan's "Branch cuts for complex elementary functions": they are built
from square roots in a way that neither cancels nor loses the sign of a zero on a cut.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

from tensel.frontend.building import formulas
from tensel.frontend.torch.complex_values import Complex, as_complex
from tensel.frontend.torch.converters.elementwise import hypotenuse
from tensel.frontend.torch.site import Converter, Site
from tensel.relax import Expr
from tensel.relax.op.math import arithmetic
from tensel.relax.op.terms import Term, ops, typed_term

# Whole powers up to this one are products, which are exact where the result can be represented.
_MOST_FACTORS = 8
# Beyond this real part, `tanh` is 1 in float64, and its formula is still far from overflow.
_TANH_SATURATES = 100


def _on_terms(formula: Callable[..., Expr]) -> Callable[..., Term]:
    return lambda *operands: typed_term(formula(*(each.expr for each in operands)))


_atan2, _copysign, _hypotenuse = map(_on_terms, (formulas.atan2, formulas.copysign, hypotenuse))
_expm1, _log1p = map(_on_terms, (arithmetic.expm1, arithmetic.log1p))


def magnitude(z: Complex) -> Term:
    return _hypotenuse(z.real, z.imag)


def angle(z: Complex) -> Term:
    return _atan2(z.imag, z.real)


def polar(length: Term, turn: Term) -> Complex:
    return Complex(length * ops.cos(turn), length * ops.sin(turn))


def is_zero(z: Complex) -> Term:
    found: Term = ops.equal(z.real, 0) & ops.equal(z.imag, 0)
    return found


def _where(condition: Term, a: Complex | complex, b: Complex) -> Complex:
    return Complex(ops.where(condition, a.real, b.real), ops.where(condition, a.imag, b.imag))


def _one(like: Complex) -> Complex:
    return Complex(ops.ones([], like.real.dtype), ops.zeros([], like.real.dtype))


def quotient(a: Complex, b: Complex) -> Complex:
    """Smith's method, which divides by the larger part first, so that no square overflows."""
    is_flat = ops.abs(b.real) >= ops.abs(b.imag)
    a, b = (_where(is_flat, z, z.over_i()) for z in (a, b))
    ratio = ops.where(is_zero(b), 0, b.imag / b.real)
    divisor = ops.where(is_zero(b), 0, b.real + b.imag * ratio)
    return Complex((a.real + a.imag * ratio) / divisor, (a.imag - a.real * ratio) / divisor)


def _reciprocal(z: Complex) -> Complex:
    return quotient(_one(z), z)


def _times_sine(factor: Term, y: Term) -> Term:
    """`factor * sin(y)`, which on the real axis is zero even for an infinite factor."""
    product: Term = ops.where(ops.equal(y, 0), y, factor * ops.sin(y))
    return product


def _exp(z: Complex) -> Complex:
    length = ops.exp(z.real)
    return Complex(length * ops.cos(z.imag), _times_sine(length, z.imag))


def _exp_minus_one(z: Complex) -> Complex:
    real = _expm1(z.real) * ops.cos(z.imag) - 2 * ops.square(ops.sin(z.imag / 2))
    return Complex(real, _exp(z).imag)


def _log(z: Complex) -> Complex:
    return Complex(ops.log(magnitude(z)), angle(z))


def _log_one_plus(z: Complex) -> Complex:
    far, near = _log(z + 1), _log1p(z.real * (z.real + 2) + z.imag * z.imag) / 2
    return Complex(ops.where(magnitude(z) < 0.5, near, far.real), far.imag)


def _sqrt(z: Complex) -> Complex:
    x, y = z.real, z.imag
    large = ops.sqrt(ops.abs(x) / 2 + magnitude(z) / 2)
    small = ops.where(ops.logical_or(is_zero(z), ops.isinf(y)), large, ops.abs(y) / (2 * large))
    return Complex(ops.where(x < 0, small, large), _copysign(ops.where(x < 0, large, small), y))


def _sinh(z: Complex) -> Complex:
    return Complex(ops.sinh(z.real) * ops.cos(z.imag), _times_sine(ops.cosh(z.real), z.imag))


def _cosh(z: Complex) -> Complex:
    return Complex(ops.cosh(z.real) * ops.cos(z.imag), _times_sine(ops.sinh(z.real), z.imag))


def _tanh(z: Complex) -> Complex:
    x, tangent = ops.clip(z.real, -_TANH_SATURATES, _TANH_SATURATES), ops.tan(z.imag)
    scaled = (1 + tangent * tangent) * ops.sinh(x)
    divisor = 1 + scaled * ops.sinh(x)
    return Complex(scaled * ops.cosh(x) / divisor, tangent / divisor)


def _asin(z: Complex) -> Complex:
    a, b = _sqrt(-z + 1), _sqrt(z + 1)
    return Complex(_atan2(z.real, (a * b).real), ops.asinh((a.conjugate() * b).imag))


def _acos(z: Complex) -> Complex:
    a, b = _sqrt(-z + 1), _sqrt(z + 1)
    return Complex(2 * _atan2(a.real, b.real), ops.asinh((b.conjugate() * a).imag))


def _acosh(z: Complex) -> Complex:
    a, b = _sqrt(z - 1), _sqrt(z + 1)
    return Complex(ops.asinh((a.conjugate() * b).real), 2 * _atan2(a.imag, b.real))


def _atanh(z: Complex) -> Complex:
    return (_log_one_plus(z) - _log_one_plus(-z)) * 0.5


def _power(site: Site, base: Any, exponent: Any) -> Complex:
    if isinstance(exponent, int | float):
        z = as_complex(site, base)
        if abs(exponent) == 0.5:
            return _sqrt(z) if exponent > 0 else _reciprocal(_sqrt(z))
        if abs(exponent) in range(1, _MOST_FACTORS + 1):
            whole = reduce(Complex.__mul__, [z] * int(abs(exponent)))
            return whole if exponent > 0 else _reciprocal(whole)
    z, w = (as_complex(site, each, "float64") for each in (base, exponent))
    return _where(is_zero(w), 1, _where(is_zero(z) & (w.real > 0), 0, _exp(w * _log(z))))


def _in_float64(function: Callable[[Complex], Complex]) -> Converter:
    """For a formula whose steps would overflow or lose digits in the result's own dtype."""
    return lambda site, z: function(as_complex(site, z, "float64"))


_FUNCTIONS: dict[str, Callable[[Complex], Complex]] = {
    "acos": _acos,
    "acosh": _acosh,
    "asin": _asin,
    "asinh": lambda z: _asin(z.times_i()).over_i(),
    "atan": lambda z: _atanh(z.times_i()).over_i(),
    "atanh": _atanh,
    "cos": lambda z: _cosh(z.times_i()),
    "cosh": _cosh,
    "exp2": lambda z: _exp(z * math.log(2)),
    "expm1": _exp_minus_one,
    "log": _log,
    "log10": lambda z: _log(z) * math.log10(math.e),
    "log1p": _log_one_plus,
    "log2": lambda z: _log(z) * math.log2(math.e),
    "rsqrt": lambda z: _reciprocal(_sqrt(z)),
    "sigmoid": lambda z: _reciprocal(_exp(-z) + 1),
    "sin": lambda z: _sinh(z.times_i()).over_i(),
    "sinh": _sinh,
    "sqrt": _sqrt,
    "tan": lambda z: _tanh(z.times_i()).over_i(),
    "tanh": _tanh,
}

ON_COMPLEX: dict[str, Converter] = {
    **{name: _in_float64(function) for name, function in _FUNCTIONS.items()},
    "abs": lambda site, z: magnitude(as_complex(site, z)),
    "angle": lambda site, z: angle(as_complex(site, z)),
    "exp": lambda site, z: _exp(as_complex(site, z)),
    "polar": lambda site, length, turn: polar(site.term(length), site.term(turn)),
    "pow": _power,
    "reciprocal": lambda site, z: _reciprocal(as_complex(site, z)),
}
