"""Checking deserialised values against the type annotations of a node's fields."""

from __future__ import annotations

import inspect
import sys
from enum import IntEnum
from functools import cache
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from tensel.ir.node import NODE_CLASSES


@cache
def field_types(key: str) -> dict[str, Any]:
    """The type of each field of the node class with this key."""
    kind = NODE_CLASSES[key]
    types: dict[str, Any] = {}
    for base in reversed(kind.__mro__):
        for name, annotation in inspect.get_annotations(base).items():
            if name in kind._fields:
                holder = type("Field", (), {"__annotations__": {name: annotation}})
                types |= get_type_hints(holder, vars(sys.modules[base.__module__]))
    return types


def fits(value: Any, wanted: Any) -> bool:
    """Whether `value` has the type `wanted`, built from classes, unions, tuples and `Any`."""
    origin, parts = get_origin(wanted), get_args(wanted)
    if origin in (Union, UnionType):
        return any(fits(value, part) for part in parts)
    if origin is tuple:
        if not isinstance(value, tuple):
            return False
        parts = parts[:1] * len(value) if parts[-1] is Ellipsis else parts
        return len(parts) == len(value) and all(map(fits, value, parts))
    return wanted is Any or isinstance(value, int if issubclass(wanted, IntEnum) else wanted)
