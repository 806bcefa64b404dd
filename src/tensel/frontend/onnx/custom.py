"""`register_converter`, with which users add converters of their own."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from tensel.error import ArgumentError
from tensel.frontend.onnx.converters import CONVERTERS
from tensel.frontend.onnx.schemas import full_name

F = TypeVar("F", bound=Callable[..., Any])


def register_converter(
    op_type: str, *, domain: str = "", override: bool = False
) -> Callable[[F], F]:
    """A decorator that makes a function the meaning of an ONNX operator, for later imports.

    The function takes the node's inputs by position, as graph expressions with their struct info,
    and None for one that is left out. Its keyword-only parameters are the node's attributes; one
    named `builder` gets the `BlockBuilder`. It returns an expression, or a list of several.
    """
    name = full_name(domain, op_type)

    def register(function: F) -> F:
        if name in CONVERTERS and not override:
            raise ArgumentError(f"{name} has a converter already; pass override=True to replace it")
        # The mark goes on a new object, so that the user's function is left as it is.
        CONVERTERS[name] = converter = partial(function)
        converter.is_custom = True  # type: ignore[attr-defined]
        return function

    return register
