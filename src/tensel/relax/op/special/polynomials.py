"""The classical orthogonal polynomials, by their three-term recurrences.

As in PyTorch, the degree `n` is truncated, and one that is negative or no int64 gives 0.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

# Up to this degree, Chebyshev's recurrence costs less than the closed form.
_MOST_CHEBYSHEV_STEPS = 32


def _degree(xp: Any, n: Any) -> Any:
    return xp.where(n < 2.0**63, xp.trunc(n), -1)


def _recurrence(xp: Any, degree: Any, first: Any, following: Callable[..., Any]) -> Any:
    """From degree 1, `first`. `following` takes k and the polynomials of degrees k and k - 1."""
    *_, last, _ = xp.iterate(
        lambda k, p, _: (k < degree) & (p == p),  # An overflow soon gives NaN, which ends the loop.
        lambda k, p, before: (k + 1, following(k, p, before), p),
        *(1, first, 1),
    )
    return xp.where(degree < 0, 0, xp.where(degree == 0, 1, last))


def chebyshev(slope: int, offset: int, xp: Any, x: Any, n: Any) -> Any:
    """The kind whose polynomial of degree 1 is `slope * x + offset`.

    For `x = cos(t)`, each kind is `cos(n t) + c * sin(n t) / sin(t)`, where degree 1 tells `c`.
    """
    degree, first, size = _degree(xp, n), x * slope + offset, xp.abs(x)
    is_closed = (degree > _MOST_CHEBYSHEV_STEPS) & (size <= 1)
    steps = xp.where(is_closed, 0, degree)
    stepped = _recurrence(xp, steps, first, lambda k, p, before: 2 * x * p - before)
    t, is_odd = xp.arccos(size), degree != 2 * xp.floor(degree / 2)
    ratio = xp.where(size == 1, degree, xp.sin(degree * t) / xp.sin(t))
    closed = xp.cos(degree * t) + (first - x) * xp.where(x < 0, -ratio, ratio)
    return xp.where(is_closed, xp.where((x < 0) & is_odd, -closed, closed), stepped)


def hermite(factor: int, xp: Any, x: Any, n: Any) -> Any:
    """The physicists' for a `factor` of 2, and the probabilists' for 1."""
    return _recurrence(
        xp, _degree(xp, n), x * factor, lambda k, p, before: (x * p - k * before) * factor
    )


def laguerre(xp: Any, x: Any, n: Any) -> Any:
    return _recurrence(
        xp, _degree(xp, n), 1 - x, lambda k, p, before: ((2 * k + 1 - x) * p - k * before) / (k + 1)
    )


def legendre(xp: Any, x: Any, n: Any) -> Any:
    return _recurrence(
        xp, _degree(xp, n), x, lambda k, p, before: ((2 * k + 1) * x * p - k * before) / (k + 1)
    )
