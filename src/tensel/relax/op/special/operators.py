"""The two operators that hold all special functions, and the tables of their formulas."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensel import te
from tensel.relax.op.elementwise import Elementwise
from tensel.relax.op.portable_nest import NestOperator, PortableNest
from tensel.relax.op.shape_rules import ShapeRules, among
from tensel.relax.op.special import bessel, error_functions, gamma, polynomials
from tensel.relax.op.special.notation import NUMPY, SCALARS, scalars_in, with_shared_parts_named
from tensel.tir.expr import PrimExpr
from tensel.tir.op import product, unravel

Formula = Callable[..., Any]

# Functions of one operand, which have no loops.
FORMULAS: dict[str, Formula] = {
    "airy_ai": bessel.airy_ai,
    "digamma": gamma.digamma,
    "erfcx": error_functions.erfcx,
    "erfinv": error_functions.erfinv,
    "lgamma": gamma.lgamma,
    "ndtri": error_functions.ndtri,
    "spherical_bessel_j0": bessel.spherical_bessel_j0,
    "trigamma": gamma.trigamma,
}
for _order in 0, 1:
    FORMULAS |= {
        f"i{_order}": partial(bessel.bessel_i, _order, False),
        f"i{_order}e": partial(bessel.bessel_i, _order, True),
        f"j{_order}": partial(bessel.bessel_j, _order),
        f"k{_order}": partial(bessel.bessel_k, _order, False),
        f"k{_order}e": partial(bessel.bessel_k, _order, True),
        f"y{_order}": partial(bessel.bessel_y, _order),
    }

# Functions of two operands, which loop.
ITERATIONS: dict[str, Formula] = {
    "chebyshev_t": partial(polynomials.chebyshev, 1, 0),
    "chebyshev_u": partial(polynomials.chebyshev, 2, 0),
    "chebyshev_v": partial(polynomials.chebyshev, 2, -1),
    "chebyshev_w": partial(polynomials.chebyshev, 2, 1),
    "hermite_h": partial(polynomials.hermite, 2),
    "hermite_he": partial(polynomials.hermite, 1),
    "igamma": gamma.igamma,
    "igammac": gamma.igammac,
    "laguerre_l": polynomials.laguerre,
    "legendre_p": polynomials.legendre,
    "zeta": gamma.zeta,
}


class Special(Elementwise, name="special"):
    """A function of `FORMULAS`. It fuses and vectorises like any elementwise operator."""

    function: str

    domain = "floats"

    def result_dtype(self, *operands: str) -> Any:
        among("the function", self.function, FORMULAS)
        return super().result_dtype(*operands)

    def element(self, x: PrimExpr) -> PrimExpr:
        value = FORMULAS[self.function](SCALARS, x.astype("float64"))
        return with_shared_parts_named(value).astype(x.dtype)

    def evaluate(self, x: np.ndarray) -> Any:
        return FORMULAS[self.function](NUMPY, x.astype(np.float64))


class IteratedSpecial(NestOperator, name="iterated_special"):
    """A function of `ITERATIONS`, on two tensors of one shape."""

    function: str

    operands, domain, like = ("tensor", "tensor"), "floats", 0

    def check_shapes(self, rules: ShapeRules, a: te.Tensor, b: te.Tensor) -> None:
        among("the function", self.function, ITERATIONS)
        rules.same_shape(a.shape, b.shape, "the operands")

    def write(self, nest: PortableNest, y: te.Tensor, a: te.Tensor, b: te.Tensor) -> None:
        with nest.tasks(product(y.shape), "element") as number:
            at = [nest.let("index", each) for each in unravel(number, y.shape)]
            operands = [nest.let("operand", x[*at].astype("float64")) for x in (a, b)]
            value = ITERATIONS[self.function](scalars_in(nest), *operands)
            nest.store(y, at, with_shared_parts_named(value).astype(y.dtype))

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> Any:
        return ITERATIONS[self.function](NUMPY, a.astype(np.float64), b.astype(np.float64))
