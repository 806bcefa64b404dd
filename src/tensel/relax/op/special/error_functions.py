"""The scaled complementary error function, and the inverses of `erf` and of the normal CDF."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from tensel.relax.op.math.arithmetic import erf_array
from tensel.relax.op.special.notation import fit

# `erfcx` is fitted in `_PIVOT / (x + _PIVOT)`, which takes all positive x to between 0 and 1.
_PIVOT = 4.0
# The inverses are fitted in w = -log(1 - erf(x)**2), and in the tail in log(w). The least float64
# gives a w below `_LAST`.
_TAIL, _LAST = 5.0, 750.0


def _exact_erfcx(x: np.ndarray) -> Any:
    """Laplace's continued fraction, which from 1 on converges within 400 terms."""
    fraction = x
    for term in range(400, 0, -1):
        fraction = x + term / 2 / fraction
    near = np.minimum(x, 1)
    direct = np.exp(near * near) * np.vectorize(math.erfc)(near)
    return np.where(x < 1, direct, 1 / math.sqrt(math.pi) / fraction)


@cache
def _erfcx_fit() -> Callable[[Any], Any]:
    """Of `(x + 1/2) * erfcx(x)`, which stays between 0.5 and 0.7."""
    return fit(lambda t: ((x := _PIVOT / t - _PIVOT) + 0.5) * _exact_erfcx(x), 0, 1)


def erfcx(xp: Any, x: Any) -> Any:
    """`exp(x**2) * erfc(x)`."""
    size = xp.abs(x)
    positive = _erfcx_fit()(_PIVOT / (size + _PIVOT)) / (size + 0.5)
    return xp.where(x < 0, 2 * xp.exp(x * x) - positive, xp.where(x == 0, 1, positive))


def _exact_ratio(w: np.ndarray) -> Any:
    """`x / erf(x)` at the x that has this w, by bisection."""
    low, high = np.zeros_like(w), np.sqrt(w) + 1
    for _ in range(64):
        erf = erf_array(x := (low + high) / 2)
        far = x * x - np.log(_exact_erfcx(x) * (1 + erf))
        is_past = np.where(x < 1, -np.log1p(-(np.minimum(erf, 0.9) ** 2)), far) > w
        low, high = np.where(is_past, low, x), np.where(is_past, x, high)
    return x / erf


@cache
def _ratio_fits() -> tuple[Callable[[Any], Any], Callable[[Any], Any]]:
    tail = fit(lambda u: _exact_ratio(np.exp(u)) * np.exp(-u / 2), math.log(_TAIL), math.log(_LAST))
    return fit(_exact_ratio, 0, _TAIL), tail


def _inverse(xp: Any, y: Any, complement: Any) -> Any:
    """`erfinv(y)`, given `1 - y**2` without cancellation."""
    (centre, tail), w = _ratio_fits(), -xp.log(complement)
    ratio = xp.where(w < _TAIL, centre(w), tail(xp.log(w)) * xp.sqrt(w))
    return y * xp.where(complement == 0, math.inf, ratio)


def erfinv(xp: Any, y: Any) -> Any:
    return _inverse(xp, y, (1 - y) * (1 + y))


def ndtri(xp: Any, p: Any) -> Any:
    """The quantile of the standard normal distribution."""
    return _inverse(xp, 2 * p - 1, 4 * p * (1 - p)) * math.sqrt(2)
