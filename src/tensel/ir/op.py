"""Operators by name, and the attributes that users register for them."""

from __future__ import annotations

from typing import Any

from tensel.ir.expr import Op

__all__ = ["Op", "register_op_attr"]


def register_op_attr(op_name: str, attr_key: str, value: Any = None, level: int = 10) -> Any:
    """`Op.set_attr`, which also makes the operator if it is new. Without `value`, a decorator."""

    def register(given: Any) -> Any:
        Op.register(op_name).set_attr(attr_key, given, level)
        return given

    return register if value is None else register(value)
