"""Conversions, sums, products, comparisons and reductions of complex tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

from tensel.error import UnsupportedError
from tensel.frontend.torch.complex_values import Complex, as_complex, pairs_of
from tensel.frontend.torch.converters.complex_numbers.elementary import (
    angle,
    is_zero,
    magnitude,
    polar,
    quotient,
)
from tensel.frontend.torch.site import Converter, Site, dtype_name
from tensel.relax import Expr, const
from tensel.relax.op.terms import Term, ops

_CONJUGATES = "_conj", "_conj_physical", "prims.conj_physical"


def _cast(site: Site, x: Any) -> Complex | Term:
    """A cast to a real dtype keeps the real part. A cast to bool tests both parts."""
    if site.expected.is_complex():
        return as_complex(site, x, site.dtype)
    found: Term = ops.logical_not(is_zero(x)) if site.dtype == "bool" else x.real
    return found


def _copy(site: Site, x: Any, new: Any) -> Complex | Term:
    shape = (x.real if isinstance(x, Complex) else Term(x)).shape
    if isinstance(value := _cast(site, new), Complex):
        return value.map(lambda part: part.broadcast(shape))
    return value.broadcast(shape)


def _view_as_dtype(site: Site, x: Any, dtype: Any) -> Any:
    """Between complex numbers and their parts, which the last axis holds in turn."""
    traced = site.traced(0)
    if traced.dtype == dtype:
        return x
    if traced.dtype.to_real() != dtype.to_real():
        raise UnsupportedError(f"a view of {traced.dtype} as {dtype}")
    if isinstance(x, Complex):
        return Term(pairs_of(site, x)).reshape([*x.real.shape[:-1], x.real.shape[-1] * 2])
    *outer, last = Term(x).shape
    return Term(x).reshape([*outer, last // 2, 2])


def _factor(site: Site, x: Any) -> Complex | Term:
    """An operand of a product. A real one stays real, which halves the work."""
    return as_complex(site, x) if isinstance(x, Complex | complex) else site.term(x)


def _scaled(site: Site, z: Complex, factor: Any) -> Complex:
    return z if isinstance(factor, int | float) and factor == 1 else z * _factor(site, factor)


def _sum(combine: Callable[[Complex, Complex], Complex]) -> Converter:
    def convert(site: Site, a: Any, b: Any, factor: Any = 1, *, alpha: Any = 1) -> Complex:
        scale = alpha if isinstance(factor, int) and factor == 1 else factor
        return combine(as_complex(site, a), _scaled(site, as_complex(site, b), scale))

    return convert


def _multiply(site: Site, a: Any, b: Any) -> Complex | Term:
    """Two tensors multiply as pairs, which takes one kernel and no copy of the parts."""
    if isinstance(a, Complex) and isinstance(b, Complex):
        x, y = (Term(pairs_of(site, each, site.working)) for each in (a, b))
        real, imag = (ops.take(y, const([part, part]), -1, "clip") for part in range(2))
        product: Term = x * real + ops.flip(x, -1) * (imag * Term(const([-1, 1], x.dtype)))
        return product
    a, b = (a, b) if isinstance(a, Complex | complex) else (b, a)
    return as_complex(site, a) * _factor(site, b)


def _divide(site: Site, a: Any, b: Any, *, rounding_mode: None = None) -> Complex:
    a, b = as_complex(site, a), _factor(site, b)
    return quotient(a, b) if isinstance(b, Complex) else a.map(lambda part: part / b)


def _matmul(site: Site, a: Complex, b: Complex) -> Complex:
    return as_complex(site, a).product(as_complex(site, b), Term.__matmul__)


def _linear(site: Site, x: Complex, weight: Complex, bias: Complex | None) -> Complex:
    result = _matmul(site, x, weight.map(ops.permute_dims))
    return result if bias is None else result + as_complex(site, bias)


def _addmm(site: Site, c: Complex, a: Complex, b: Complex, *, beta: Any, alpha: Any) -> Complex:
    result = _scaled(site, _matmul(site, a, b), alpha)
    is_ignored = isinstance(beta, int | float | complex) and beta == 0
    return result if is_ignored else result + _scaled(site, as_complex(site, c), beta)


def _equal(site: Site, a: Any, b: Any) -> Term:
    traced = (x if torch.is_tensor(x) else 1j for x in (site.traced(0), site.traced(1)))
    common = dtype_name(torch.result_type(*traced).to_real())
    a, b = as_complex(site, a, common), as_complex(site, b, common)
    found: Term = ops.equal(a.real, b.real) & ops.equal(a.imag, b.imag)
    return found


def _either_part(test: Callable[[Term], Term]) -> Converter:
    return lambda site, z: ops.logical_or(test(z.real), test(z.imag))


def _on_truths(convert: Converter, site: Site, *args: Any, **named: Any) -> Any:
    """For an operator that asks only whether each element is zero."""

    def truth(z: Complex) -> Expr:
        return site.operand(ops.logical_not(is_zero(z)), "bool")

    return convert(site, *(truth(x) if isinstance(x, Complex) else x for x in args), **named)


def _norm(convert: Converter, site: Site, z: Complex, *args: Any, **named: Any) -> Any:
    return convert(site, site.operand(magnitude(as_complex(site, z))), *args, **named)


def _spread(convert: Converter, site: Site, z: Complex, *args: Any, **named: Any) -> Any:
    """A variance or its root, perhaps with the mean. The variances of the parts add up."""
    real, imag = (convert(site, site.operand(x), *args, **named) for x in (z.real, z.imag))
    pairs = zip(real, imag, strict=True) if isinstance(real, list) else [(real, imag)]
    both, *mean = (Complex(*map(site.term, pair)) for pair in pairs)
    spread = magnitude(both) if "std" in str(site.source.target) else both.real + both.imag
    return [spread, *mean] if mean else spread


def _product(site: Site, z: Complex, dim: int | None = None, keepdim: bool = False) -> Complex:
    """Magnitudes multiply and angles add."""
    z = as_complex(site, z, "float64")
    axes = site.axes(z.real.expr, dim)
    return polar(ops.prod(magnitude(z), axes, keepdim), ops.sum(angle(z), axes, keepdim))


def _running_product(site: Site, z: Complex, dim: int) -> Complex:
    z = as_complex(site, z, "float64")
    return polar(ops.cumprod(magnitude(z), dim), ops.cumsum(angle(z), dim)) if z.real.ndim else z


def _normal(convert: Converter, site: Site, like: Any) -> Complex:
    """The two parts share the variance of 1."""
    given = like.real.expr if isinstance(like, Complex) else like
    return Complex(*(site.term(convert(site, given)) * math.sqrt(0.5) for _ in range(2)))


def _of_real_part(convert: Converter, site: Site, z: Complex, *args: Any) -> Any:
    """For a query of the shape or the layout."""
    return convert(site, z.real.expr, *args)


def converters(real: Mapping[str, Converter]) -> dict[str, Converter]:
    def using(function: Converter, *names: str) -> dict[str, Converter]:
        return {name: partial(function, real[name]) for name in names}

    logic = (f"logical_{name}" for name in ("and", "not", "or", "xor"))
    return {
        **using(_norm, "linalg_vector_norm"),
        **using(_normal, "randn", "randn_like"),
        **using(_of_real_part, "sym_numel", "sym_size.int", "sym_storage_offset", "sym_stride.int"),
        **using(_spread, *(f"{x}.correction" for x in ("std", "std_mean", "var", "var_mean"))),
        **using(_on_truths, "any", "nonzero", *logic),
        **dict.fromkeys(_CONJUGATES, lambda site, z: z.conjugate()),
        **dict.fromkeys(("_to_copy", "prims.convert_element_type"), _cast),
        **dict.fromkeys(("addmm.default", "baddbmm.default"), _addmm),
        **dict.fromkeys(("bmm.default", "matmul.default", "mm.default"), _matmul),
        **dict.fromkeys(("div", "true_divide"), _divide),
        "_assert_tensor_metadata": lambda site, *facts: None,
        "add": _sum(Complex.__add__),
        "complex": lambda site, a, b: Complex(site.term(a, site.dtype), site.term(b, site.dtype)),
        "copy.default": _copy,
        "cumprod": _running_product,
        "eq": _equal,
        "isinf": _either_part(ops.isinf),
        "isnan": _either_part(ops.isnan),
        "linear.default": _linear,
        "mul": _multiply,
        "ne": lambda site, a, b: ops.logical_not(_equal(site, a, b)),
        "prod": _product,
        "sub": _sum(Complex.__sub__),
        "view.dtype": _view_as_dtype,
        "view_as_complex": lambda site, pairs: pairs,
        "view_as_real": lambda site, z: pairs_of(site, z),
    }


def _real_angle(site: Site, x: Expr) -> Any:
    value = site.term(x)
    return ops.where(ops.isnan(value), value, (value < 0).astype(value.dtype) * math.pi)


# What the operators that serve complex numbers do with real ones.
CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(_CONJUGATES, lambda site, x: x),
    "_neg_view": lambda site, x: -site.term(x),
    "angle": _real_angle,
}
