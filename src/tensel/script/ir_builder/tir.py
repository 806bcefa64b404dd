"""The frames of loop functions. All other names are those of the script's `T`.

A loop is a frame too: `with T.serial(n) as i`. A store is `T.buffer_store`.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from tensel import tir
from tensel.error import ModelError
from tensel.importing.facades import defined_names
from tensel.ir.names import NameSupply
from tensel.ir.traversal import walk
from tensel.script import tir as script
from tensel.script.ir_builder.base import Branches, IRBuilder, blank_definition, setting
from tensel.script.parsing import loops
from tensel.script.parsing.symbols import ACTIVE_PARSER


class _OpenFunction(loops.LoopParser):
    """A parser whose signature comes from calls too."""

    name: str = ""


def _open_function(user: str) -> _OpenFunction:
    if not isinstance(parser := ACTIVE_PARSER.get(), _OpenFunction):
        raise ModelError(f"{user} belongs inside the `with prim_func():` of script.ir_builder.tir")
    return parser


@contextmanager
def prim_func(is_private: bool = False) -> Iterator[None]:
    """A loop function."""
    builder, closed = IRBuilder.current(), list[tir.Stmt]()
    parser = _OpenFunction(blank_definition(private=is_private), builder._module)
    with setting(ACTIVE_PARSER, parser), parser.suite(closed.append):
        yield
    builder._finish_function(parser.name, _named(parser.function(parser.name, closed[0])))


def _named(function: tir.PrimFunc) -> tir.PrimFunc:
    """Names the variables and buffers that in a script their assignments would have named."""
    nodes = [node for node in walk(function) if isinstance(node, tir.Var | tir.Buffer)]
    names = NameSupply(node.name for node in nodes)
    for node in nodes:
        if not node.name:
            node._assign(name=names.fresh("v" if isinstance(node, tir.Var) else "buffer"))
    return function


def func_name(name: str) -> None:
    _open_function("func_name").name = name


def arg(name: str, obj: tir.Var | tir.Buffer) -> Any:
    """Adds a parameter: a `T.Buffer(...)`, a `T.handle()` or a scalar such as `T.int64()`."""
    parser = _open_function("arg")
    parser.params.append(param := IRBuilder.name(name, parser.localize(obj)))
    if isinstance(param, tir.Buffer):
        parser.buffers.append(param)
    return param


def While(condition: Any) -> AbstractContextManager[None]:
    parser = _open_function("While")
    return parser.suite(lambda body: parser.emit(tir.While(loops.condition(condition), body)))


@contextmanager
def If(condition: Any) -> Iterator[Branches]:
    """Holds a `Then`, and perhaps an `Else`."""
    parser = _open_function("If")
    with IRBuilder.current()._choice() as branches:
        yield branches
    built = branches.built
    parser.emit(tir.IfThenElse(loops.condition(condition), built["Then"], built.get("Else")))


def Then() -> AbstractContextManager[None]:
    return _open_function("Then").suite(IRBuilder.current()._branch("Then"))


def Else() -> AbstractContextManager[None]:
    return _open_function("Else").suite(IRBuilder.current()._branch("Else"))


def __getattr__(name: str) -> Any:
    return getattr(script, name)


__all__ = defined_names(globals())
