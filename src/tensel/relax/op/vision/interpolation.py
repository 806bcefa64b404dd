"""Interpolation kernels and weighted sums, shared by resizing, grid sampling and RoI pooling.

A formula whose first argument is `xp` serves both `compute` and `evaluate`: `xp` is NumPy for
arrays, `TIR` for scalar expressions, or `TERMS` in a gradient. A filter tap is one input element
with its weight.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from tensel import tir
from tensel.ir import dtype as dtypes
from tensel.relax.op.math.arithmetic import AsType
from tensel.relax.op.math.reductions import window_sum
from tensel.relax.op.terms import ops
from tensel.tir.expr import PrimExpr

# Functions on scalar expressions, under NumPy's names.
TIR = SimpleNamespace(
    floor=tir.floor,
    ceil=tir.ceil,
    rint=tir.round,
    abs=tir.abs,
    sin=tir.sin,
    where=tir.Select.of,
    minimum=tir.min,
    maximum=tir.max,
)

# The same on the terms of a gradient rule.
TERMS = SimpleNamespace(
    rint=ops.round,
    **{name: getattr(ops, name) for name in ("abs", "floor", "maximum", "minimum", "where")},
)

# How many elements each method reads on either side of a position. "nearest" reads one in all.
KERNEL_RADIUS = {"nearest": 0, "linear": 1, "cubic": 2, "lanczos": 3}

# A sum of up to this many filter taps is written out as one formula. A longer one is a reduction.
_MOST_UNROLLED = 4


def kernel_weight(xp: Any, method: str, distance: Any, cubic_alpha: float) -> Any:
    """The weight of an element at `distance`, by the triangle, Keys' or Lanczos' kernel."""
    d, a = xp.minimum(xp.abs(distance), KERNEL_RADIUS[method]), cubic_alpha
    if method == "linear":
        return 1 - d
    if method == "lanczos":
        turn = d * math.pi
        lobes = 3 * xp.sin(turn) * xp.sin(turn / 3) / (turn * turn)
        return xp.where(d == xp.floor(d), xp.maximum(1 - d, 0), lobes)
    return xp.where(d < 1, ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a)


def cubic_slope(xp: Any, distance: Any, a: float) -> Any:
    """The derivative of Keys' kernel, for a distance from 0 to 2."""
    d = distance
    return xp.where(d < 1, (3 * (a + 2) * d - 2 * (a + 3)) * d, ((3 * d - 10) * d + 8) * a)


def clamped(xp: Any, position: Any, size: Any) -> Any:
    """`position` clamped to `[0, size - 1]`."""
    return xp.maximum(xp.minimum(position, size - 1), 0)


def working_dtype(dtype: str) -> str:
    """The float dtype in which to interpolate: float32 if that holds `dtype`, otherwise float64."""
    is_narrow = dtypes.to_numpy(dtype).itemsize <= 2
    return "float32" if is_narrow or dtype == "float32" else "float64"


def weighted_sum(count: PrimExpr, tap: Callable[[PrimExpr], tuple[PrimExpr, PrimExpr]]) -> PrimExpr:
    """The sum over `count` filter taps, where `tap(k)` gives a weight and an element.

    A tap of weight 0 adds nothing, so that a NaN or an infinity does not spread to its neighbours.
    """

    def term(k: PrimExpr) -> PrimExpr:
        weight, element = tap(k)
        return weight * tir.Select.of(weight == 0, 0, element.astype(weight.dtype))

    return window_sum((count,), term, _MOST_UNROLLED)


def weighted_sum_array(weights: np.ndarray, elements: np.ndarray) -> Any:
    """The NumPy meaning of `weighted_sum`, with the filter taps along the last axis."""
    return (weights * np.where(weights == 0, 0, elements.astype(np.float64))).sum(-1)


def rounded(value: PrimExpr, dtype: str) -> PrimExpr:
    """Converts an interpolated value to `dtype`, rounding to the nearest if that is an integer."""
    return (value if dtypes.is_float(dtype) else tir.round(value)).astype(dtype)


def rounded_array(x: np.ndarray, dtype: str) -> Any:
    needs_rounding = dtypes.is_float(x.dtype.name) and not dtypes.is_float(dtype)
    return AsType(dtype).evaluate(np.rint(x) if needs_rounding else x)
