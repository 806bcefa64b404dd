"""The table of functions that `R.call_py_func` calls. It is apart from the global functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensel.error import ArgumentError

_FUNCTIONS: dict[str, Callable[..., Any]] = {}


def _get(name: str) -> Callable[..., Any]:
    if name not in _FUNCTIONS:
        raise ArgumentError(
            f"no Python function is named {name!r}: use vm.builtin.register_py_func"
        )
    return _FUNCTIONS[name]


def _call(name: str, args: Sequence[Any]) -> Any:
    return _get(name)(*args)


BUILTINS: dict[str, Callable[..., Any]] = {
    "vm.builtin.call_py_func": lambda name_and_args: _call(*name_and_args),
    "vm.builtin.clear_py_func_registry": _FUNCTIONS.clear,
    "vm.builtin.get_py_func": _get,
    "vm.builtin.register_py_func": _FUNCTIONS.__setitem__,
}
