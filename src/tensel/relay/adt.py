"""Algebraic data types: their definitions, their constructors, and matching on them."""

from __future__ import annotations

import zlib
from collections.abc import Iterable

from tensel.error import ModelError
from tensel.ir.span import Span
from tensel.ir.type import GlobalTypeVar, RelayPrintable, Type, TypeDefinition, TypeVar
from tensel.relay.expr import Expr, Var, as_expr, as_type, as_var


class Constructor(Expr, key="relay.Constructor", hints=("inputs", "tag")):
    """A generic function that makes a value of a data type.

    Two constructors are equal if their names and their data types' names are. `TypeData` sets the
    `tag`, which tells constructors apart at run time: a hash of the data type's name in the high
    bits, plus the constructor's position in the definition.
    """

    name_hint: str
    inputs: tuple[Type, ...]
    belong_to: GlobalTypeVar
    tag: int

    def __init__(
        self,
        name_hint: str,
        inputs: Iterable[Type],
        belong_to: GlobalTypeVar,
        tag: int = -1,
        span: Span | None = None,
    ) -> None:
        if not isinstance(belong_to, GlobalTypeVar):
            raise ModelError(f"{name_hint} must belong to a GlobalTypeVar, not to {belong_to!r}")
        inputs = tuple(_input_type(each) for each in inputs)
        self._assign(name_hint=name_hint, inputs=inputs, belong_to=belong_to, tag=tag, span=span)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constructor) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> tuple[str, str]:
        return self.belong_to.name_hint, self.name_hint


def _input_type(value: object) -> Type:
    if (given := as_type(value)) is None:
        raise ModelError("each input of a constructor needs a type")
    return given


class TypeData(TypeDefinition, key="relay.TypeData", binds=("type_vars",)):
    """The definition of a data type."""

    type_vars: tuple[TypeVar, ...]
    constructors: tuple[Constructor, ...]

    def __init__(
        self,
        header: GlobalTypeVar,
        type_vars: Iterable[TypeVar],
        constructors: Iterable[Constructor],
        span: Span | None = None,
    ) -> None:
        self._assign(
            header=header, type_vars=tuple(type_vars), constructors=tuple(constructors), span=span
        )
        first_tag = (1 + zlib.crc32(header.name_hint.encode()) % (2**19 - 2)) << 12
        for position, constructor in enumerate(self.constructors):
            if constructor.belong_to.name_hint == header.name_hint:
                constructor._assign(tag=first_tag + position)

    @property
    def inputs(self) -> tuple[tuple[Type, ...], ...]:
        """The input types of each constructor."""
        return tuple(constructor.inputs for constructor in self.constructors)


# A constructor's input types may mention the data type's variables, which only `TypeData` binds. So
# structural equality compares the inputs here, and ignores them on a `Constructor`.
TypeData._compared += ("inputs",)


class Pattern(RelayPrintable):
    """The base of the patterns that a `Match` tests a value against."""


def _patterns(values: Iterable[object] | None) -> tuple[Pattern, ...]:
    patterns = []
    for value in values or ():
        if not isinstance(value, Pattern):
            raise ModelError(f"expected a pattern, not {type(value).__name__}")
        patterns.append(value)
    return tuple(patterns)


class PatternWildcard(Pattern, key="relay.PatternWildcard"):
    """Matches anything."""


class PatternVar(Pattern, key="relay.PatternVar", binds=("var",), exports=True):
    """Matches anything, and binds it to `var`."""

    var: Var

    def __init__(self, var: Var, span: Span | None = None) -> None:
        self._assign(var=as_var(var), span=span)


class PatternConstructor(Pattern, key="relay.PatternConstructor"):
    """Matches a value that `constructor` made, whose fields match `patterns`."""

    constructor: Constructor
    patterns: tuple[Pattern, ...]

    def __init__(
        self,
        constructor: Constructor,
        patterns: Iterable[Pattern] | None = None,
        span: Span | None = None,
    ) -> None:
        if not isinstance(constructor, Constructor):
            raise ModelError(f"expected a constructor, not {type(constructor).__name__}")
        self._assign(constructor=constructor, patterns=_patterns(patterns), span=span)


class PatternTuple(Pattern, key="relay.PatternTuple"):
    """Matches a tuple whose fields match `patterns`."""

    patterns: tuple[Pattern, ...]

    def __init__(self, patterns: Iterable[Pattern] | None = None, span: Span | None = None) -> None:
        self._assign(patterns=_patterns(patterns), span=span)


class Clause(RelayPrintable, key="relay.Clause", binds=("lhs",)):
    """One case of a `Match`."""

    lhs: Pattern
    rhs: Expr

    def __init__(self, lhs: Pattern, rhs: Expr, span: Span | None = None) -> None:
        self._assign(lhs=_patterns([lhs])[0], rhs=as_expr(rhs), span=span)


class Match(Expr, key="relay.Match"):
    """Takes the first clause that matches `data`.

    A missing case is a type error if the match is `complete`, and else an error at run time.
    """

    data: Expr
    clauses: tuple[Clause, ...]
    complete: bool

    def __init__(
        self, data: Expr, clauses: Iterable[Clause], complete: bool = True, span: Span | None = None
    ) -> None:
        self._assign(data=as_expr(data), clauses=tuple(clauses), complete=bool(complete), span=span)
