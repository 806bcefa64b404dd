"""`make_node`: builds a node from its class's type key and its fields."""

from __future__ import annotations

import importlib
from typing import Any

from tensel.error import ModelError, TenselError
from tensel.ir.attrs import DictAttrs
from tensel.ir.node import NODE_CLASSES

# The packages that define all node classes and operators. Stored IR cannot cause any other import.
_DIALECTS = ("tensel.tir", "tensel.te", "tensel.relax", "tensel.relay")


def import_dialects() -> None:
    """Registers every node class and operator, so that each can be found by its key or name."""
    for dialect in _DIALECTS:
        importlib.import_module(dialect)


def make_node(type_key: str, /, **fields: Any) -> Any:
    """A node of the class with this key, such as "relay.attrs.ClipAttrs", from its fields.

    A leading "ir." or "tir." may be left out. The fields of "DictAttrs" are its entries.
    """
    import_dialects()
    keys = (f"{prefix}{type_key}" for prefix in ("", "ir.", "tir."))
    kind = next((NODE_CLASSES[key] for key in keys if key in NODE_CLASSES), None)
    if kind is None:
        raise ModelError(f"no class of nodes has the key {type_key!r}")
    if kind is DictAttrs:
        return DictAttrs(fields)
    try:
        return kind._from_fields(**fields)
    except TenselError:
        raise
    except (TypeError, KeyError) as error:
        raise ModelError(f"{type_key} has the fields {', '.join(kind._fields)}: {error}") from None
