"""The notation in which a special function is written once, for NumPy and for the loop IR.

A formula takes `xp`, a namespace with NumPy's names, and float64 operands. `xp.where` evaluates
both sides, so each side must be harmless for any operand. A formula that loops calls
`xp.iterate(goes_on, step, *state)`, which replaces the state by `step(*state)` while
`goes_on(*state)` holds, and returns the last.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from tensel import tir
from tensel.ir.traversal import children, map_children, post_order
from tensel.relax.op.portable_nest import PortableNest
from tensel.tir.expr import Let, PrimExpr, Var

# A fit is a Chebyshev series, cut where its terms fall to the rounding errors of its samples.
_NODES, _NOISE = 64, 1e-15


def _scalar(value: Any) -> Any:
    return tir.const(value, "float64") if isinstance(value, int | float) else value


_ON_SCALARS: dict[str, Callable[..., Any]] = {
    **{name: getattr(tir, name) for name in ("abs", "cos", "exp", "floor", "log", "log1p")},
    **{name: getattr(tir, name) for name in ("sin", "sqrt", "tan", "trunc")},
    "arccos": tir.acos,
    "expm1": tir.op.expm1,
    "power": tir.pow,
    "rint": tir.round,
    "maximum": tir.max,
    "minimum": tir.min,
    "where": lambda test, a, b: tir.Select.of(test, _scalar(a), _scalar(b)),
}


def _iterate_arrays(goes_on: Callable[..., Any], step: Callable[..., Any], *state: Any) -> Any:
    while np.any(is_active := goes_on(*state)):
        state = tuple(np.where(is_active, *pair) for pair in zip(step(*state), state, strict=True))
    return state


def _iterate_in(
    nest: PortableNest, goes_on: Callable[..., Any], step: Callable[..., Any], *start: Any
) -> list[PrimExpr]:
    state = [nest.variable("state", with_shared_parts_named(_scalar(each))) for each in start]
    with nest.repeat_while(with_shared_parts_named(goes_on(*state))):
        new = [nest.let("new", with_shared_parts_named(each)) for each in step(*state)]
        for variable, value in zip(state, new, strict=True):
            nest.assign(variable, value)
    return [nest.let("last", each) for each in state]


NUMPY = SimpleNamespace(
    **{name: getattr(np, name) for name in _ON_SCALARS}, iterate=_iterate_arrays
)
SCALARS = SimpleNamespace(**_ON_SCALARS)


def scalars_in(nest: PortableNest) -> SimpleNamespace:
    """`SCALARS`, with an `iterate` that writes its loops into a nest."""
    return SimpleNamespace(**_ON_SCALARS, iterate=partial(_iterate_in, nest))


def with_shared_parts_named(root: PrimExpr) -> PrimExpr:
    """Binds by `Let` each part that a formula uses twice. As a tree, it would be exponential."""
    order = post_order(root, lambda x: () if isinstance(x, tir.BufferLoad) else children(x))
    uses = Counter(id(child) for node in order for child in children(node))
    new, bindings = dict[int, Any](), list[tuple[Var, PrimExpr]]()
    for node in order:
        new[id(node)] = value = map_children(node, lambda child: new.get(id(child), child))
        if uses[id(node)] > 1 and isinstance(node, PrimExpr) and children(node):
            new[id(node)] = name = Var("part", node.dtype)
            bindings.append((name, value))
    result: PrimExpr = new[id(root)]
    for name, value in reversed(bindings):
        result = Let(name, value, result)
    return result


def polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """Horner's rule. The coefficients start with the constant term."""
    total: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = x * total + coefficient
    return total


def fit(exact: Callable[[np.ndarray], Any], low: float, high: float) -> Callable[[Any], Any]:
    """A polynomial for a smooth function on an interval, by interpolation at Chebyshev's nodes."""
    middle, radius = (high + low) / 2, (high - low) / 2
    odd = 2 * np.arange(_NODES) + 1
    # Whole turns leave the angles as integers, so that the cosines are accurate.
    cosines = np.cos(np.outer(range(_NODES), odd) % (4 * _NODES) * (np.pi / (2 * _NODES)))
    series = (cosines * exact(middle + radius * cosines[1])).sum(-1) * (2 / _NODES)
    series[0] /= 2
    is_small = np.abs(series) < _NOISE * abs(series[0])
    count = np.argmax(is_small[:-1] & is_small[1:]) or _NODES
    coefficients = chebyshev.cheb2poly(series[:count]).tolist()
    return lambda x: polynomial((x - middle) * (1 / radius), coefficients)
