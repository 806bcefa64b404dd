"""Static types that more than one IR uses."""

from __future__ import annotations

from collections.abc import Iterable

from tensel.ir import dtype as dtypes
from tensel.ir.node import Node
from tensel.ir.span import Span
from tensel.ir.structural import structural_equal, structural_hash


class Structural(Node):
    """A node that describes values, so that `==` compares its structure."""

    def __eq__(self, other: object) -> bool:
        return structural_equal(self, other)

    def __hash__(self) -> int:
        return structural_hash(self)


class Type(Structural):
    """The base of all static types."""


class PrimType(Type, key="ir.PrimType"):
    """A scalar."""

    dtype: str

    def __init__(self, dtype: str, span: Span | None = None) -> None:
        self._assign(dtype=dtypes.canonical(dtype), span=span)


class TupleType(Type, key="ir.TupleType"):
    fields: tuple[Type, ...]

    def __init__(self, fields: Iterable[Type], span: Span | None = None) -> None:
        self._assign(fields=tuple(fields), span=span)


class FuncType(Type, key="ir.FuncType"):
    arg_types: tuple[Type, ...]
    ret_type: Type

    def __init__(
        self, arg_types: Iterable[Type], ret_type: Type, *, span: Span | None = None
    ) -> None:
        self._assign(arg_types=tuple(arg_types), ret_type=ret_type, span=span)
