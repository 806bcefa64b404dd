"""Lexical scopes for the dictionaries in which passes remember what is visible or known."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def scoped(table: dict[Any, Any]) -> Iterator[None]:
    """Removes, at the end of the `with` block, the keys that were added within it."""
    size = len(table)
    try:
        yield
    finally:
        while len(table) > size:
            table.popitem()
