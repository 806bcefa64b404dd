"""The base class of operators' attribute records, whose values are checked by annotation."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from inspect import Parameter
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, ClassVar, get_args, get_origin

import numpy as np

from tensel.error import ModelError
from tensel.ir import dtype as dtypes
from tensel.ir.node import Node
from tensel.ir.serialization.field_types import field_types
from tensel.ir.traversal import find_all
from tensel.ir.type import Structural
from tensel.relay import ty
from tensel.tir.expr import FloatImm, IntImm, PrimExpr

Ints = tuple[int, ...]
Sizes = tuple[int | PrimExpr, ...]


class Integer(int):
    """An integer that also has an `IntImm`'s `.value`, as programs written for TVM use both."""

    @property
    def value(self) -> int:
        return int(self)


class Attrs(Structural):
    """The attributes of a call. A subclass declares fields as annotated class attributes.

    A class attribute's value is the field's default. For a tuple field, any sequence is converted
    and a single item becomes a tuple of one. A field whose name ends in "dtype" holds a dtype.
    """

    # The fields that Relay's text shows even where they have their defaults, as TVM's does.
    always_shown: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, abstract: bool = False) -> None:
        super().__init_subclass__(key=None if abstract else f"relay.attrs.{cls.__name__}")

    def __init__(self, *, span: None = None, **given: Any) -> None:
        record = type(self).__name__
        for name in given:
            if name not in self._fields:
                raise ModelError(f"{record} has no field {name!r}, only {', '.join(self._fields)}")
        for name, wanted in field_types(self.type_key).items():
            if name not in given and not hasattr(type(self), name):
                raise ModelError(f"{record} needs the field {name!r}")
            value = given[name] if name in given else getattr(type(self), name)
            try:
                is_dtype = name.endswith("dtype")
                self._assign(
                    **{name: dtypes.canonical(value) if is_dtype else _coerce(wanted, value)}
                )
            except TypeError:
                words = "a dtype" if is_dtype else _in_words(wanted)
                raise ModelError(f"{record}.{name} must be {words}, not {value!r}") from None
        try:
            self.validate()
        except ModelError as error:
            raise ModelError(f"{record}: {error}") from None

    @classmethod
    def _parameters(cls) -> Iterator[Parameter]:
        """The fields as parameters of a function. A default tuple of one shows as its item."""
        for name, wanted in field_types(cls.type_key).items():
            default: Any = getattr(cls, name, Parameter.empty)
            shown = default[0] if isinstance(default, tuple) and len(default) == 1 else default
            yield Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=shown, annotation=wanted)

    @classmethod
    def _from_arguments(cls, fields: dict[str, Any]) -> Attrs:
        """The record for the arguments of an operator's function, or for those in Relay's text."""
        return cls(**cls._expanded(cls._defaults() | fields))

    @classmethod
    def _expanded(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """The fields with each shorthand written out, such as one stride for all axes."""
        return fields

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        return {name: getattr(cls, name) for name in cls._fields if hasattr(cls, name)}

    def _unusual_items(self) -> list[tuple[str, Any]]:
        """The fields that Relay's text shows: those whose values are not the defaults."""
        defaults = self._expanded(self._defaults())
        usual = {name: value for name, value in defaults.items() if name not in self.always_shown}
        return [
            (name, value)
            for name, value in self.items()
            if name not in usual or find_all(value, PrimExpr) or value != usual[name]
        ]

    def validate(self) -> None:
        """Raises `ModelError` for values that are wrong whatever the operands are."""

    def keys(self) -> list[str]:
        return list(self._fields)

    def items(self) -> list[tuple[str, Any]]:
        return [(name, getattr(self, name)) for name in self._fields]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __getitem__(self, name: str) -> Any:
        return dict(self.items())[name]

    def get_int(self, key: str) -> int:
        return int(self[key])

    def get_int_tuple(self, key: str) -> Ints:
        return tuple(map(int, self[key]))

    def get_str(self, key: str) -> str:
        return str(self[key])

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.items())
        return f"{self.type_key}({fields})"


def define_record(name: str, fields: Iterable[Parameter]) -> type[Attrs]:
    """A record class with a field for each parameter, of the same type and default."""
    members: dict[str, Any] = {"__annotations__": {}, "__module__": __name__}
    for field in fields:
        members["__annotations__"][field.name] = field.annotation
        if field.default is not field.empty:
            members[field.name] = field.default
    record = globals()[name] = type(name, (Attrs,), members)  # Pickle looks it up by name.
    return record


def _coerce(wanted: Any, value: Any) -> Any:
    """`value` converted to the annotated type `wanted`. Raises `TypeError` if it cannot be."""
    if isinstance(value, IntImm | FloatImm):
        value = value.value
    elif isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if get_origin(wanted) is UnionType:
        for choice in sorted(get_args(wanted), key=lambda each: each is not NoneType):
            with suppress(TypeError):
                return _coerce(choice, value)
    elif get_origin(wanted) is tuple:
        is_many = isinstance(value, Iterable) and not isinstance(value, str | PrimExpr)
        return tuple(_coerce(get_args(wanted)[0], item) for item in (value if is_many else [value]))
    elif wanted is bool:
        if isinstance(value, int) and value in (0, 1):
            return bool(value)
    elif wanted is int:
        is_integer = isinstance(value, Integral) and not isinstance(value, bool)
        if is_integer and -(2**63) <= int(value) < 2**63:
            return Integer(value)
    elif wanted is float:
        if isinstance(value, Real):
            return float(value)
    elif wanted is PrimExpr:
        if (
            isinstance(value, PrimExpr)
            and dtypes.is_integer(value.dtype)
            and not find_all(value, ty.Any)
        ):
            return value
    elif isinstance(value, wanted):
        return value
    raise TypeError


def _in_words(wanted: Any) -> str:
    """An annotation in words, for error messages."""
    if get_origin(wanted) is UnionType:
        return " or ".join(map(_in_words, get_args(wanted)))
    if get_origin(wanted) is tuple:
        return f"a list in which each is {_in_words(get_args(wanted)[0])}"
    words = {bool: "a boolean", int: "an integer", float: "a number", str: "a string"}
    return {**words, NoneType: "None", PrimExpr: "a symbolic size", Node: "a record"}[wanted]
