"""The C maths library's functions, for vectors, and for targets that have no such library.

Each function takes float32 or float64 expressions of any number of lanes, is within 2 ulp of the
exact result, and treats signed zeros, infinities and NaN as C does. The target must fuse
`llvm.fmuladd`, keep subnormals, and round divisions and square roots correctly. The vector forms of
`PERIODIC` functions do not hold for a lane that `is_large_angle`.

The expressions share many nodes and depend on the order of their roundings, so they must go
straight to `Arithmetic`, through no simplifier.
"""

from __future__ import annotations

from collections.abc import Callable

from tensel.backend.llvm.elementary.exponential import cosh, erf, exp, expm1, sinh, tanh
from tensel.backend.llvm.elementary.floats import opaque
from tensel.backend.llvm.elementary.inverse_trigonometric import acos, asin, atan
from tensel.backend.llvm.elementary.logarithmic import acosh, asinh, atanh, log, log1p, power
from tensel.backend.llvm.elementary.remainder import call_fmod
from tensel.backend.llvm.elementary.trigonometric import cos, is_large_angle, sin, tan
from tensel.tir.expr import PrimExpr

__all__ = ["ELEMENTARY", "PERIODIC", "call_fmod", "is_large_angle"]

PERIODIC = "sin", "cos", "tan"

_FORMULAS: dict[str, Callable[..., PrimExpr]] = {
    **{each.__name__: each for each in (exp, expm1, sinh, cosh, tanh, erf)},
    **{each.__name__: each for each in (log, log1p, asinh, acosh, atanh)},
    **{each.__name__: each for each in (sin, cos, tan, asin, acos, atan)},
    "exp_below_zero": exp,
    "pow": power,
}


def _for_any_operands(name: str) -> Callable[..., PrimExpr]:
    """A formula that rounds in the same places even if an operand is a product or a constant."""

    def build(*operands: PrimExpr) -> PrimExpr:
        return _FORMULAS[name](*map(opaque, operands))

    build.__name__ = f"elementary.{name}"  # Routines are named after their formulas.
    return build


# The expression for each intrinsic, by its name. `fmod` needs a loop, so it is `call_fmod`.
ELEMENTARY: dict[str, Callable[..., PrimExpr]] = {
    name: _for_any_operands(name) for name in _FORMULAS
}
