"""Random parameters for a network, so that it can be compiled and timed without training."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tensel import runtime
from tensel.ir.module import IRModule
from tensel.relay.expr import Expr
from tensel.relay.inference.annotation import infer_types

Workload = tuple[IRModule, dict[str, runtime.Tensor]]


def create_workload(
    net: Expr, initializer: Callable[[str, np.ndarray], None] | None = None, seed: int = 0
) -> Workload:
    """The typed module of `net`, and a value for each of its parameters but "data".

    `initializer(name, array)` fills each array. By default, a name that ends in "weight" gets
    Glorot's uniform distribution, one that ends in "gamma" or "var" ones, and any other zeros.
    """
    module, rng = infer_types(IRModule.from_expr(net)), np.random.default_rng(seed)

    def fill(name: str, array: np.ndarray) -> None:
        if name.endswith("weight"):
            limit = math.sqrt(6 / (sum(array.shape[:2]) * math.prod(array.shape[2:])))
            array[...] = rng.uniform(-limit, limit, array.shape)
        elif name.endswith(("gamma", "var")):
            array[...] = 1

    params = {}
    for param in module["main"].params:
        if param.name_hint != "data":
            array = np.zeros(param.checked_type.concrete_shape, param.checked_type.dtype)
            (initializer or fill)(param.name_hint, array)
            params[param.name_hint] = runtime.Tensor(array)
    return module, params
