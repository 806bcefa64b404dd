"""The Bessel functions J, Y, I and K of the orders 0 and 1, and Airy's Ai.

Near zero they are their power series. Farther out, each is its leading asymptotic term times a
smooth amplitude, which is fitted in 1 / x to values from an integral.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from tensel.relax.op.special.notation import fit, polynomial

# Where the series end. Those of J, Y and K cancel, so they end before a digit or two is lost.
_OSCILLATING, _GROWING, _DECAYING = 5.0, 8.0, 2.0
_SERIES_TERMS = 23

Fit = Callable[[Any], Any]


def _amplitude(order: float, z: np.ndarray) -> Any:
    """`K(z) / (sqrt(pi / 2z) * exp(-z))`, for a z that may be imaginary.

    It is the mean of `(1 + t / 2z)**(order - 1/2)` over a gamma distribution of t with the shape
    `order + 1/2`. In log(t), the trapezoidal rule converges exponentially.
    """
    t = np.exp(np.arange(-80, 5, 0.125))
    weights = np.exp(-t) * t ** (order + 0.5)
    return ((1 + t / (2 * z[:, None])) ** (order - 0.5) * weights).sum(-1) / weights.sum()


@cache
def _decaying_fit(order: float) -> Fit:
    return fit(lambda inverse: _amplitude(order, 1 / inverse), 0, 1 / _DECAYING)


@cache
def _oscillating_fits(order: float) -> tuple[Fit, Fit]:
    """Hankel's P, and Q times x, in 1 / x**2."""

    def exact(square: np.ndarray) -> Any:
        return _amplitude(order, -1j / np.sqrt(square))

    end = _OSCILLATING**-2
    return fit(lambda s: exact(s).real, 0, end), fit(lambda s: exact(s).imag / np.sqrt(s), 0, end)


@cache
def _growing_fit(order: int) -> Fit:
    """Of `sqrt(x) * exp(-x) * I(x)`: the mean of `exp(x * (cos(t) - 1)) * cos(order * t)`."""
    t = (np.arange(4096) + 0.5) * (math.pi / 4096)

    def exact(inverse: np.ndarray) -> Any:
        waves = np.exp(-2 * np.sin(t / 2) ** 2 / inverse[:, None]) * np.cos(order * t)
        return waves.mean(-1) / np.sqrt(inverse)

    return fit(exact, 0, 1 / _GROWING)


def _series(order: int, x: Any, sign: int, is_second_kind: bool = False) -> Any:
    """The power series of I, or with a `sign` of -1 of J.

    For the second kind, term k is weighted by `digamma(k + 1) + digamma(k + order + 1)`.
    """

    def digamma(n: int) -> float:
        return math.fsum(1 / j for j in range(1, n)) - np.euler_gamma

    coefficients = [
        (digamma(k + 1) + digamma(k + order + 1) if is_second_kind else 1)
        / (math.factorial(k) * math.factorial(k + order))
        for k in range(_SERIES_TERMS)
    ]
    total = polynomial(x * x * (sign / 4), coefficients)
    return total * (x / 2) if order else total


def _hankel(xp: Any, order: float, x: Any) -> tuple[Any, Any]:
    """The real and the imaginary part of `(P + iQ) * exp(i * (x - pi / 4)) * sqrt(2)`."""
    inverse, cosine, sine = 1 / x, xp.cos(x), xp.sin(x)
    even, odd = (each(inverse * inverse) for each in _oscillating_fits(order))
    odd, real, imaginary = odd * inverse, cosine + sine, sine - cosine
    return even * real - odd * imaginary, even * imaginary + odd * real


def bessel_j(order: int, xp: Any, x: Any) -> Any:
    size = xp.abs(x)
    far = _hankel(xp, order, size)[order] / xp.sqrt(size) * math.pi**-0.5
    far = xp.where(x < 0, -far, far) if order else far
    return xp.where(size < _OSCILLATING, _series(order, x, -1), far)


def bessel_y(order: int, xp: Any, x: Any) -> Any:
    near = 2 * xp.log(x / 2) * _series(order, x, -1) - _series(order, x, -1, is_second_kind=True)
    near = xp.where(x == 0, -math.inf, (near - 2 / x if order else near) / math.pi)
    real, imaginary = _hankel(xp, order, x)
    far = (-real if order else imaginary) / xp.sqrt(x) * math.pi**-0.5
    return xp.where(x < _OSCILLATING, near, far)


def bessel_i(order: int, is_scaled: bool, xp: Any, x: Any) -> Any:
    """If `is_scaled`, times `exp(-abs(x))`."""
    size = xp.abs(x)
    near, far = _series(order, x, 1), _growing_fit(order)(1 / size) / xp.sqrt(size)
    far = xp.where(x < 0, -far, far) if order else far
    near, far = (near * xp.exp(-size), far) if is_scaled else (near, far * xp.exp(size))
    return xp.where(size < _GROWING, near, far)


def bessel_k(order: int, is_scaled: bool, xp: Any, x: Any) -> Any:
    """If `is_scaled`, times `exp(x)`."""
    near = _series(order, x, 1, is_second_kind=True) / 2 - xp.log(x / 2) * _series(order, x, 1)
    near = xp.where(x == 0, math.inf, 1 / x - near if order else near)
    far = _decaying_fit(order)(1 / x) * math.sqrt(math.pi / 2) / xp.sqrt(x)
    near, far = (near * xp.exp(x), far) if is_scaled else (near, far * xp.exp(-x))
    return xp.where(x < _DECAYING, near, far)


def airy_ai(xp: Any, x: Any) -> Any:
    """Away from zero, it is a Bessel function of order 1/3 in `2/3 * abs(x)**1.5`."""

    def series(first: float, power: int) -> Any:
        """The solution of y'' = x y that starts with `first * x**power`, over `x**power`."""
        coefficients = [first]
        for n in range(power + 3, 3 * _SERIES_TERMS, 3):
            coefficients.append(coefficients[-1] / (n * (n - 1)))
        return polynomial(x * x * x, coefficients)

    value, slope = 3 ** (-2 / 3) / math.gamma(2 / 3), -(3 ** (-1 / 3)) / math.gamma(1 / 3)
    root = xp.sqrt(xp.abs(x))
    phase = xp.abs(x) * root * (2 / 3)
    waves = _hankel(xp, 1 / 3, phase)[0] * math.sqrt(0.5)
    decay = xp.exp(-phase) * _decaying_fit(1 / 3)(1 / phase) / 2
    far = xp.where(x < 0, waves, decay) / xp.sqrt(root * math.pi)
    is_near = phase < xp.where(x < 0, _OSCILLATING, _DECAYING)
    # As in PyTorch, both infinities give NaN.
    far = xp.where(x == math.inf, math.nan, far)
    return xp.where(is_near, series(value, 0) + x * series(slope, 1), far)


def spherical_bessel_j0(xp: Any, x: Any) -> Any:
    return xp.where(x == 0, 1, xp.where(xp.abs(x) == math.inf, 0, xp.sin(x) / x))
