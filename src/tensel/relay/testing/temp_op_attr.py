"""Gives an operator another attribute for the length of a `with` block."""

from __future__ import annotations

from typing import Any, Self

from tensel.ir.expr import Op


class TempOpAttr:
    def __init__(self, op_name: str, attr_key: str, attr_value: Any) -> None:
        self._op, self._key, self._value = Op.get(op_name), attr_key, attr_value

    def __enter__(self) -> Self:
        self._previous = self._op.get_attr(self._key)
        self._set(self._value)
        return self

    def __exit__(self, *error: object) -> None:
        self._set(self._previous)

    def _set(self, value: Any) -> None:
        self._op.reset_attr(self._key)
        if value is not None:
            self._op.set_attr(self._key, value)
