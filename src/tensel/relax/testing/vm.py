"""Importing this registers small functions named "test.vm.*", for tests of calls of Python."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensel.runtime import tensor
from tensel.runtime.registry import register_global_func

__all__ = ["check_saved_func"]

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": lambda a, b: tensor(np.add(a, b)),
    "add_scalar": lambda a, b: a + b,
    "check_if_defined": lambda value: value is not None,
    "equal_zero": lambda a: tensor(not np.any(a)),
    "get_device_id": lambda device: device.index,
    "identity": lambda source, destination: destination.copyfrom(source),
    "move": lambda value: value,
    "mul": lambda a, b: tensor(np.multiply(a, b)),
    "subtract_one": lambda a: tensor(np.subtract(a, 1)),
    "tile": lambda source, destination: destination.copyfrom(np.tile(source, (1, 2))),
}
for _name, _function in _FUNCTIONS.items():
    register_global_func(f"test.vm.{_name}", _function, override=True)


def check_saved_func(vm: Any, func_name: str, *inputs: Any) -> Any:
    """Calls a function directly and through `save_function`. The two tensors must agree."""
    vm.save_function(func_name, saved := f"{func_name}_saved", *inputs)
    direct = vm[func_name](*inputs)
    np.testing.assert_allclose(vm[saved]().numpy(), direct.numpy(), rtol=1e-7, atol=1e-7)
    return direct
