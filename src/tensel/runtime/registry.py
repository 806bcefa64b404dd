"""Python functions that programs call by name."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from tensel.error import ArgumentError

_FUNCTIONS: dict[str, Callable[..., Any]] = {}


def register_global_func(
    func_name: str | Callable[..., Any], f: Callable[..., Any] | None = None, override: bool = False
) -> Any:
    """Registers a function for `call_packed` and similar operators. It can be a decorator.

    The function gets tensors as `tensel.runtime.Tensor`. It is looked up each time it is called.
    """
    if callable(func_name):
        return register_global_func(func_name.__name__, func_name, override)

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        if func_name in _FUNCTIONS and not override:
            raise ArgumentError(f"{func_name!r} is already registered: pass override=True")
        _FUNCTIONS[func_name] = function
        return function

    return register if f is None else register(f)


def get_global_func(name: str, allow_missing: bool = False) -> Any:
    """The function registered under a name, or else the built-in one."""
    function = _FUNCTIONS[name] if name in _FUNCTIONS else _builtins().get(name)
    if function is None and not allow_missing:
        raise ArgumentError(f"no function is registered as {name!r}: use register_global_func")
    return function


def remove_global_func(name: str) -> None:
    """Undoes `register_global_func`."""
    if _FUNCTIONS.pop(name, None) is None:
        raise ArgumentError(f"no function is registered as {name!r}")


def list_global_func_names() -> list[str]:
    return sorted({*_FUNCTIONS, *_builtins()})


@cache
def _builtins() -> Mapping[str, Callable[..., Any]]:
    """The functions of every module in `runtime.builtins`."""
    package = importlib.import_module("tensel.runtime.builtins")
    functions: dict[str, Callable[..., Any]] = {}
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        functions |= importlib.import_module(module.name).BUILTINS
    return functions
