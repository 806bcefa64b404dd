"""Decompositions of the `_foreach_` operators, of which optimisers are made.

Each becomes one call for each tensor of its lists, so a step's calls on one parameter can fuse.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch

aten = torch.ops.aten
_PREFIX = "aten::_foreach_"


def _with_factor(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, a, b, value=1: x + method(a * value, b)


def _extreme(bound: str) -> Callable[..., Any]:
    return lambda x, other: torch.clamp(x, **{bound: other})


def _norm(x: torch.Tensor, ord: float = 2, dtype: torch.dtype | None = None) -> Any:
    return torch.linalg.vector_norm(x, ord, dtype=dtype)


def _sum_of_powers(x: torch.Tensor, ord: float = 2, dtype: torch.dtype | None = None) -> Any:
    return x.to(dtype or x.dtype).abs().pow(ord).sum()


# Where the function of that name in `torch` is missing, or takes other arguments.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "addcdiv": _with_factor(torch.div),
    "addcmul": _with_factor(torch.mul),
    "copy": aten.copy,
    "maximum": _extreme("min"),
    "minimum": _extreme("max"),
    "norm": _norm,
    "powsum": _sum_of_powers,
    "zero": torch.zeros_like,
}


def _for_each(function: Callable[..., Any], *args: Any, **kwargs: Any) -> list[Any]:
    count = next(len(each) for each in args if isinstance(each, list | tuple))

    def item(value: Any, index: int) -> Any:
        """Besides lists, a vector may hold a factor for each tensor."""
        is_vector = isinstance(value, torch.Tensor) and value.ndim == 1
        return value[index] if is_vector or isinstance(value, list | tuple) else value

    return [function(*(item(each, i) for each in args), **kwargs) for i in range(count)]


def foreach_decompositions(operator_names: Iterable[str]) -> dict[Any, Callable[..., Any]]:
    """Takes the names of all operators, as the dispatcher spells them."""
    table: dict[Any, Callable[..., Any]] = {}
    for name in (each.removeprefix(_PREFIX) for each in operator_names if each.startswith(_PREFIX)):
        base, _, overload = name.partition(".")
        target = getattr(getattr(aten, f"_foreach_{base}"), overload or "default")
        function = _FUNCTIONS.get(base, getattr(torch, base, None))
        if function is not None and not target._schema.is_mutable:
            table[target] = partial(_for_each, function)
    return table
