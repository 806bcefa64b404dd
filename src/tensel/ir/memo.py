"""Answers to questions about IR, remembered for the length of one compilation."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from tensel.ir.structural import exact_key

T = TypeVar("T")

# Each answer is kept with its question, whose variables the key does not keep alive.
_ANSWERS: ContextVar[dict[Hashable, tuple[object, Any]] | None] = ContextVar("memo", default=None)


@contextmanager
def remembering() -> Iterator[None]:
    """The scope in which `remembered` keeps answers. A nested scope shares the outer one's."""
    outer = _ANSWERS.get()
    token = _ANSWERS.set({} if outer is None else outer)
    try:
        yield
    finally:
        _ANSWERS.reset(token)


def remembered(question: tuple[object, ...], find: Callable[[], T]) -> T:
    """`find()`, or what it gave for an equal question: a tuple of nodes and plain values."""
    if (answers := _ANSWERS.get()) is None:
        return find()
    if (known := answers.get(key := exact_key(question))) is None:
        known = answers[key] = question, find()
    answer: T = known[1]
    return answer
