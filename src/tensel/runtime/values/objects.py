"""Values of algebraic data types, and mutable references.

A linked list may be far deeper than Python's recursion limit, so traversals use explicit stacks.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np


class ConstructorName(NamedTuple):
    """What compiled code knows of a constructor."""

    name_hint: str
    tag: int


class ConstructorValue:
    """A value of an algebraic data type: its constructor's tag, and its fields."""

    __slots__ = ("constructor", "fields", "tag")

    def __init__(self, tag: int, fields: Iterable[Any], constructor: Any = None) -> None:
        self.tag, self.fields, self.constructor = tag, tuple(fields), constructor

    def __getitem__(self, index: int) -> Any:
        return self.fields[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.fields)

    def __len__(self) -> int:
        return len(self.fields)

    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        """Tensors compare by shape and elements; references and functions by identity."""
        stack: list[tuple[Any, Any]] = [(self, other)]
        seen = set()
        while stack:
            a, b = stack.pop()
            if a is b or (id(a), id(b)) in seen:
                continue
            seen.add((id(a), id(b)))
            if isinstance(a, ConstructorValue | tuple) or isinstance(b, ConstructorValue | tuple):
                if _tag_and_length(a) != _tag_and_length(b):
                    return False
                stack += zip(a, b, strict=True)
            elif not np.array_equal(a, b):
                return False
        return True

    def __repr__(self) -> str:
        return show(self)


class RefValue:
    """A mutable cell. A function that is given one writes to that very cell."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __repr__(self) -> str:
        return show(self)


def name_of(value: ConstructorValue) -> str:
    return getattr(value.constructor, "name_hint", f"<tag {value.tag}>")


def _tag_and_length(value: Any) -> tuple[int | None, int] | None:
    if isinstance(value, ConstructorValue):
        return value.tag, len(value)
    return (None, len(value)) if isinstance(value, tuple) else None


def show(root: Any) -> str:
    """Such as `Cons(1, Nil)`. A reference that holds itself is shown once."""
    pieces, references = [], set()
    stack: list[tuple[str, Any]] = [("", root)]  # Each item is punctuation, then a value.
    while stack:
        text, value = stack.pop()
        pieces.append(text)
        if isinstance(value, RefValue):
            pieces.append("ref(")
            stack += [(")", ""), ("...", "") if value in references else ("", value.value)]
            references.add(value)
        elif isinstance(value, ConstructorValue) and not value.fields:
            pieces.append(name_of(value))
        elif isinstance(value, ConstructorValue | tuple):
            pieces.append("(" if isinstance(value, tuple) else f"{name_of(value)}(")
            parts = [(", " * bool(index), field) for index, field in enumerate(value)]
            stack += [(")", ""), *reversed(parts)]
        else:
            pieces.append(str(value))
    return "".join(pieces)


def map_value(
    root: Any, leaf: Callable[[Any], Any], constructor: Callable[[ConstructorValue], Any]
) -> Any:
    """Rebuilds `root` with mapped leaves and constructors.

    Shared parts stay shared. A reference is not copied: its content is replaced in place.
    """
    copies: dict[int, tuple[Any, Any]] = {}
    unfinished: list[Any] = []

    def visit(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(visit, value))
        if not isinstance(value, ConstructorValue | RefValue):
            return leaf(value)
        if id(value) not in copies:
            copy = value
            if isinstance(value, ConstructorValue):
                copy = ConstructorValue(value.tag, value.fields, constructor(value))
            copies[id(value)] = value, copy  # Holding the original keeps its id unique.
            unfinished.append(copy)
        return copies[id(value)][1]

    result = visit(root)
    while unfinished:
        if isinstance(each := unfinished.pop(), RefValue):
            each.value = visit(each.value)
        else:
            each.fields = visit(each.fields)
    return result
