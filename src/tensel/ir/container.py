"""TVM's names for containers. Tensel's own are Python's, so these are for `isinstance`."""

from __future__ import annotations

from abc import ABCMeta
from collections.abc import Iterable
from typing import Any

from tensel.ir.attrs import DictAttrs
from tensel.runtime.values.marshal import ShapeTuple
from tensel.runtime.values.tensor import Device

__all__ = ["Array", "Map"]


class _MatchesTuples(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, tuple) and not isinstance(value, ShapeTuple | Device)


class Array(metaclass=_MatchesTuples):
    """Matches any tuple but a shape or a device. Calling it makes a tuple."""

    def __new__(cls, input_list: Iterable[Any] = ()) -> Any:
        return tuple(input_list)


class Map(metaclass=ABCMeta):  # noqa: B024 - it has registered subclasses, and no methods
    """Matches a dict, or the attributes of a node. Calling it makes a dict."""

    def __new__(cls, input_dict: Any = ()) -> Any:
        return dict(input_dict)


Map.register(dict)
Map.register(DictAttrs)
