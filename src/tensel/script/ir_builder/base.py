"""`IRBuilder`, and what the frames of graph functions and of loop functions share."""

from __future__ import annotations

import ast
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

from tensel import relax, tir
from tensel.error import ModelError
from tensel.ir.expr import BaseFunc, GlobalVar, VDevice
from tensel.script.parsing.source import Definition, Source

T = TypeVar("T")

_CURRENT: ContextVar[IRBuilder | None] = ContextVar("ir_builder", default=None)


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


class _NoSource(Source):
    """Nodes get no span, and Python's own traceback locates an error."""

    def span(self, node: object) -> Any:
        return None


def blank_definition(**options: Any) -> Definition:
    """What a parser needs to start: here an empty function, with a decorator's options."""
    node = ast.parse("def blank(): pass").body[0]
    assert isinstance(node, ast.FunctionDef)
    return Definition(node, _NoSource("", ()), ChainMap(), options=options)


@dataclass
class OpenModule:
    """The module of an `ir_module` frame, as its functions' parsers see it."""

    builder: relax.BlockBuilder = field(default_factory=relax.BlockBuilder)
    attrs: dict[str, Any] = field(default_factory=dict)
    global_infos: dict[str, Any] = field(default_factory=dict)
    vdevices: Sequence[VDevice] = ()

    def find(self, identifier: str) -> GlobalVar | None:
        """No function is looked up by name: Python's own variables hold them."""
        return None


@dataclass
class Branches:
    """An `If` frame, with its branches by the names of their frames, "Then" and "Else"."""

    built: dict[str, Any] = field(default_factory=dict)
    # In a graph function, the result, once the frame has ended.
    var: relax.Var | None = None


class IRBuilder:
    """Collects the module or the function that is built inside its `with` block."""

    def __init__(self) -> None:
        self._module: OpenModule | None = None
        self._choices: list[Branches] = []
        self._result: Any = None
        self._exits = ExitStack()

    def __enter__(self) -> Self:
        self._exits.enter_context(setting(_CURRENT, self))
        return self

    def __exit__(self, *_error: object) -> None:
        self._exits.close()

    @staticmethod
    def current() -> IRBuilder:
        if (builder := _CURRENT.get()) is None:
            raise ModelError("this belongs inside `with IRBuilder():`")
        return builder

    @staticmethod
    def is_in_scope() -> bool:
        return _CURRENT.get() is not None

    def get(self) -> Any:
        """The outermost module or function, whose frame must have ended."""
        if self._result is None:
            raise ModelError("the builder has finished no module and no function")
        return self._result

    @staticmethod
    def name(s: str, v: T) -> T:
        """Renames a variable or a buffer, and returns it."""
        if isinstance(v, relax.Var):
            v._assign(name_hint=s)
        elif isinstance(v, tir.Var | tir.Buffer):
            v._assign(name=s)
        else:
            raise ModelError(f"only a variable or a buffer has a name, not {type(v).__name__}")
        return v

    @staticmethod
    def name_many(s: Iterable[str], vs: Iterable[T]) -> list[T]:
        return [IRBuilder.name(*pair) for pair in zip(s, vs, strict=True)]

    def _finish_function(self, name: str, function: BaseFunc) -> None:
        """Adds a function to the open module, or else makes it the result."""
        if self._module is None:
            self._finish(function if name else function.without_attr("global_symbol"))
        elif not name:
            raise ModelError("a function in a module needs a func_name")
        elif name in self._module.builder.get():
            raise ModelError(f"the module has a function {name!r} already")
        else:
            self._module.builder.update_func(name, function)

    def _finish(self, result: Any) -> None:
        if self._result is not None:
            raise ModelError("a builder makes one result: put several functions in an ir_module")
        self._result = result

    @contextmanager
    def _choice(self) -> Iterator[Branches]:
        self._choices.append(branches := Branches())
        yield branches
        self._choices.pop()
        if "Then" not in branches.built:
            raise ModelError("an If needs a Then")

    def _branch(self, which: str) -> Callable[[Any], None]:
        """The function that takes the finished branch `which` of the innermost `If`."""
        if not self._choices or which in (built := self._choices[-1].built):
            raise ModelError(f"{which} belongs in an If, once")
        return lambda branch: built.update({which: branch})
