"""Static types that more than one IR uses."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import ClassVar

from tensel.ir import dtype as dtypes
from tensel.ir import summary
from tensel.ir.node import Node
from tensel.ir.span import Span
from tensel.ir.structural import exact_key, structural_equal, structural_hash


class Structural(Node):
    """A node whose `==` and hash are structural, as befits types and struct info."""

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Node) and not (self._summary | other._summary) & summary.BINDER:
            return self._summary == other._summary and exact_key(self) == exact_key(other)
        return structural_equal(self, other)

    def __hash__(self) -> int:
        return id(self) if self._is_variable else structural_hash(self)


class RelayPrintable(Node):
    """A node that prints in Relay's text format if it belongs to Relay, and otherwise as script."""

    # Relay's printer, which Relay sets. It returns None for a node that is not Relay's.
    _text: ClassVar[Callable[[Node, bool], str | None] | None] = None

    def script(self, *, show_meta: bool = False, verbose_expr: bool = False) -> str:
        text = RelayPrintable._text(self, show_meta) if RelayPrintable._text else None
        return text or super().script(show_meta=show_meta, verbose_expr=verbose_expr)

    def astext(self, show_meta_data: bool = True) -> str:
        """This node as text. With `show_meta_data`, the values of large constants follow."""
        return self.script(show_meta=show_meta_data)


class Type(Structural, RelayPrintable):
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


class TypeKind(IntEnum):
    """What sort of thing a type stands for. Only `Type` describes values."""

    Type = 0
    ShapeVar = 1
    BaseType = 2
    Constraint = 4
    AdtHandle = 5
    TypeData = 6


class TypeVar(Type, key="ir.TypeVar", hints=("name_hint",), variable=True):
    """A parameter of a generic function or data type."""

    name_hint: str
    kind: TypeKind

    def __init__(
        self, name_hint: str, kind: TypeKind = TypeKind.Type, span: Span | None = None
    ) -> None:
        self._assign(name_hint=name_hint, kind=TypeKind(kind), span=span)


class GlobalTypeVar(Type, key="ir.GlobalTypeVar"):
    """The name of a data type in a module. Two with the same name and kind are equal."""

    name_hint: str
    kind: TypeKind

    def __init__(
        self, name_hint: str, kind: TypeKind = TypeKind.AdtHandle, span: Span | None = None
    ) -> None:
        self._assign(name_hint=name_hint, kind=TypeKind(kind), span=span)

    def __call__(self, *args: Type) -> TypeCall:
        return TypeCall(self, args)


class TypeCall(Type, key="ir.TypeCall"):
    """A data type with its arguments, as `List[int32]`."""

    func: Type
    args: tuple[Type, ...]

    def __init__(self, func: Type, args: Iterable[Type], span: Span | None = None) -> None:
        self._assign(func=func, args=tuple(args), span=span)


class TypeDefinition(Type):
    """The base class of the data type definitions that a module holds."""

    header: GlobalTypeVar


class FuncType(Type, key="ir.FuncType", binds=("type_params",)):
    """A signature. Each call chooses the `type_params`, so that the `type_constraints` hold."""

    type_params: tuple[TypeVar, ...]
    arg_types: tuple[Type, ...]
    ret_type: Type
    type_constraints: tuple[Type, ...]

    __match_args__ = ("arg_types", "ret_type", "type_params", "type_constraints")

    def __init__(
        self,
        arg_types: Iterable[Type],
        ret_type: Type,
        type_params: Iterable[TypeVar] | None = None,
        type_constraints: Iterable[Type] | None = None,
        span: Span | None = None,
    ) -> None:
        self._assign(
            arg_types=tuple(arg_types),
            ret_type=ret_type,
            type_params=tuple(type_params or ()),
            type_constraints=tuple(type_constraints or ()),
            span=span,
        )
