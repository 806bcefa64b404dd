"""Assertions on arrays, gradients and scalar expressions. The module has its name from TVM."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tensel.arith import Analyzer
from tensel.importing.facades import defined_names
from tensel.importing.lazy import lazy_exports
from tensel.testing import marks
from tensel.tir.expr import ExprLike

# TVM has its decorators for pytest in this module too.
_MARKS = defined_names(vars(marks))
__getattr__ = lazy_exports(__name__, {name: f"{marks.__name__}:{name}" for name in _MARKS})

Arrays = Mapping[str, Any] | Sequence[Any]


def assert_allclose(
    actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7, verbose: bool = True
) -> None:
    """NumPy's check of the same name, but the shapes must be equal: nothing is broadcast."""
    actual, desired = np.asarray(actual), np.asarray(desired)
    if actual.shape != desired.shape:
        raise AssertionError(f"the shape is {actual.shape}, but should be {desired.shape}")
    # Dtypes that NumPy does not define itself, such as bfloat16, are compared as float32.
    actual, desired = (
        each.astype("float32") if each.dtype.isbuiltin == 2 else each for each in (actual, desired)
    )
    np.testing.assert_allclose(actual, desired, rtol, atol, verbose=verbose)


def assert_prim_expr_equal(lhs: ExprLike, rhs: ExprLike) -> None:
    """Raises `ValueError` unless two scalar expressions are provably equal."""
    if not Analyzer().can_prove_equal(lhs, rhs):
        raise ValueError(f"cannot prove that {lhs} equals {rhs}")


def check_numerical_grads(
    function: Callable[..., Any],
    input_values: Arrays,
    grad_values: Arrays,
    function_value: Any = None,
    delta: float = 1e-3,
    atol: float = 1e-2,
    rtol: float = 0.1,
) -> None:
    """Compares the gradients of a scalar function of arrays with finite differences.

    The inputs and their gradients are lists, or dicts by the names of the function's parameters.
    A gradient of n elements passes if its Euclidean distance from the estimate is at most
    `atol * sqrt(n) + rtol * norm(estimate)`. NaN or infinity in either raises `ValueError`.
    """
    inputs, gradients = _by_key(input_values), _by_key(grad_values)

    def value_at(point: Mapping[Any, np.ndarray]) -> float:
        by_name = isinstance(input_values, Mapping)
        return float(np.asarray(function(**point) if by_name else function(*point.values())).item())

    centre = value_at(inputs) if function_value is None else np.asarray(function_value).item()

    def estimate(key: Any, index: tuple[int, ...]) -> float:
        """The first of three ever more costly difference formulas that agrees, or else the last."""

        def slope(step: float) -> float:
            moved = inputs[key].copy()
            moved[index] += step
            return (value_at({**inputs, key: moved}) - centre) / step

        def agrees(found: float) -> bool:
            return bool(abs(found - gradients[key][index]) < atol + rtol * abs(found))

        if agrees(forward := slope(delta)):
            return forward
        if agrees(central := (forward + slope(-delta)) / 2):
            return central
        return (2 * (slope(delta / 2) + slope(-delta / 2)) - central) / 3  # Five-point stencil.

    for key, given in gradients.items():
        what = f"the gradient for input {key!r}"
        if given.shape != inputs[key].shape:
            raise AssertionError(f"{what} has shape {given.shape}, not {inputs[key].shape}")
        found = np.reshape([estimate(key, index) for index in np.ndindex(given.shape)], given.shape)
        distance = np.linalg.norm(found - given)
        both = f"given:\n{given}\nby finite differences:\n{found}"
        if not np.isfinite(distance):
            raise ValueError(f"{what} has NaN or infinity\n{both}")
        if distance > (limit := atol * math.sqrt(given.size) + rtol * np.linalg.norm(found)):
            raise AssertionError(f"{what} is off by {distance:.3g}, more than {limit:.3g}\n{both}")


def _by_key(arrays: Arrays) -> dict[Any, np.ndarray]:
    items = arrays.items() if isinstance(arrays, Mapping) else enumerate(arrays)
    return {key: np.asarray(array) for key, array in items}
