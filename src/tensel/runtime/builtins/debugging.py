"""What `nn.debug_func` and `nn.print_` call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensel


def _invoke(token: None, name: str, place: str, *args: Any) -> None:
    """`token` only orders the calls."""
    tensel.get_global_func(name)(place, *args)


def _print(place: str, tensor: Any) -> None:
    print(f"{place}: shape = {tensor.shape}, dtype = {tensor.dtype}, data =\n{tensor.numpy()}")


BUILTINS: dict[str, Callable[..., Any]] = {
    "vm.builtin.invoke_debug_func": _invoke,
    "vm.builtin.debug_print": _print,
}
