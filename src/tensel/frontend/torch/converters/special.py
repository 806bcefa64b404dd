"""Converters of `torch.special`."""

from __future__ import annotations

import math

from tensel.error import UnsupportedError
from tensel.frontend.torch.site import Converter, Operand, Site
from tensel.relax import Expr
from tensel.relax.op.special.operators import IteratedSpecial, Special
from tensel.relax.op.terms import Term, apply

# The greatest integer whose factorial is a float64.
_LAST_FACTORIAL = 170


def _unary(function: str) -> Converter:
    return lambda site, x: Special(function).call(site.wide(x))


def _iterated(site: Site, function: str, a: Term, b: Term) -> Term:
    shape = site.rules.broadcast(a.shape, b.shape)
    result: Term = apply(IteratedSpecial(function), a.broadcast(shape), b.broadcast(shape))
    return result


def _binary(function: str) -> Converter:
    return lambda site, a, b: _iterated(site, function, site.term(a), site.term(b))


def _shifted(function: str) -> Converter:
    """For a polynomial on the interval from 0 to 1."""

    def convert(site: Site, x: Operand, n: Operand) -> Term:
        points, degrees = (site.term(site.wide(each), "float64") for each in (x, n))
        return _iterated(site, function, 2 * points - 1, degrees)

    return convert


def _polygamma(site: Site, n: int, x: Expr) -> Expr | Term:
    if n > _LAST_FACTORIAL:
        raise UnsupportedError(f"polygamma of an order above {_LAST_FACTORIAL}")
    if n < 2:
        return Special("trigamma" if n else "digamma").call(site.wide(x))
    sums = _iterated(site, "zeta", site.term(n + 1, "float64"), site.term(x, "float64"))
    return sums * float((-1) ** (n + 1) * math.factorial(n))


_SAME_NAMES = "airy_ai", "erfcx", "i0e", "i1", "i1e", "ndtri", "spherical_bessel_j0"
_POLYNOMIALS = {
    "chebyshev": ("t", "u", "v", "w"),
    "hermite": ("h", "he"),
    "laguerre": ("l",),
    "legendre": ("p",),
}

CONVERTERS: dict[str, Converter] = {
    **{name: _unary(name) for name in ("digamma", "erfinv", "i0", "lgamma")},
    **{f"special_{name}": _unary(name) for name in _SAME_NAMES},
    **{f"special_bessel_{name}": _unary(name) for name in ("j0", "j1", "y0", "y1")},
    **{f"special_modified_bessel_{name}": _unary(name) for name in ("i0", "i1", "k0", "k1")},
    **{f"special_scaled_modified_bessel_{name}": _unary(f"{name}e") for name in ("k0", "k1")},
    **{
        f"special_{family}_polynomial_{kind}": _binary(f"{family}_{kind}")
        for family, kinds in _POLYNOMIALS.items()
        for kind in kinds
    },
    **{
        f"special_shifted_chebyshev_polynomial_{kind}": _shifted(f"chebyshev_{kind}")
        for kind in _POLYNOMIALS["chebyshev"]
    },
    "igamma": _binary("igamma"),
    "igammac": _binary("igammac"),
    "polygamma": _polygamma,
    "special_zeta": _binary("zeta"),
}
