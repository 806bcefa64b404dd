"""Checks a function's gradient against finite differences."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensel.error import ArgumentError
from tensel.importing.lazy import upward
from tensel.ir.module import IRModule
from tensel.relay.autodiff import gradient
from tensel.relay.function import Function


def check_grad(
    func: Function,
    inputs: Sequence[np.ndarray] | None = None,
    test_inputs: Sequence[np.ndarray] | None = None,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    scale: float | None = None,
    mean: float = 0,
    mode: str = "higher_order",
    target_devices: Sequence[tuple[Any, Any]] | None = None,
    executor_kind: str = "debug",
) -> None:
    """Asserts that `gradient(func)` agrees with central differences of step `eps`.

    By default the inputs are normal with this `mean`, and a standard deviation of `scale` or else
    `10 * eps`. `test_inputs` are those of `inputs` whose gradients to check, by default all floats.
    """
    backward = gradient(func, mode=mode)
    if inputs is None:
        types = [param.checked_type for param in backward.params]
        spread, rng = 10 * eps if scale is None else scale, np.random.default_rng(0)
        inputs = [rng.normal(mean, spread, t.concrete_shape).astype(t.dtype) for t in types]
    chosen = [x for x in inputs if x.dtype.kind == "f"] if test_inputs is None else test_inputs
    positions = [index for index, x in enumerate(inputs) if any(x is each for each in chosen)]
    if not positions:
        raise ArgumentError("check_grad has no input to check")
    for target, device in target_devices or [("llvm", None)]:
        create = upward("tensel.relay.create_executor")
        executor = create(executor_kind, IRModule(), device, target)
        forward, (_, gradients) = executor.evaluate(func), executor.evaluate(backward)(*inputs)
        for position in positions:
            expected = _differences(forward, inputs, position, eps)
            np.testing.assert_allclose(gradients[position].numpy(), expected, rtol, atol)


def _differences(forward: Any, inputs: Sequence[np.ndarray], position: int, eps: float) -> Any:
    """The slope of the sum of the results along each element of one input."""
    moved = np.array(inputs[position])
    arguments = [moved if index == position else x for index, x in enumerate(inputs)]
    slopes = np.zeros(moved.shape)
    for index in np.ndindex(moved.shape):
        centre, points, results = moved[index], [], []
        for step in eps, -eps:
            moved[index] = centre + step
            points.append(float(moved[index]))  # As rounded to the input's dtype.
            results.append(forward(*arguments).numpy().astype("float64"))
        moved[index] = centre
        if points[0] == points[1]:
            raise ArgumentError(f"eps={eps} is too small to change the {moved.dtype} {centre}")
        slopes[index] = np.sum(results[0] - results[1]) / (points[0] - points[1])
    return slopes
