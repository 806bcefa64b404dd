"""A short way to write Relay's own library in Python."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from tensel.ir.module import IRModule
from tensel.ir.traversal import find_all
from tensel.ir.type import FuncType, Type, TypeVar
from tensel.relay import adt
from tensel.relay.expr import Expr, GlobalVar, Var
from tensel.relay.function import Function

Body = Callable[..., Any]


def _vars(body: Body, types: Sequence[Type] | None = None) -> list[Var]:
    names = inspect.signature(body).parameters
    return [Var(name, types[place] if types else None) for place, name in enumerate(names)]


def arrow(*types: Type) -> FuncType:
    """The type of a function: its arguments, then its result."""
    return FuncType(types[:-1], types[-1])


def fn(body: Body) -> Function:
    """A local function, with the parameters of a Python one."""
    params = _vars(body)
    return Function(params, body(*params))


def match(data: Expr, *cases: tuple[adt.Constructor, Body], complete: bool = True) -> adt.Match:
    """Each case is a constructor, and a Python function of its fields."""
    clauses = []
    for constructor, body in cases:
        fields = _vars(body)
        pattern = adt.PatternConstructor(constructor, map(adt.PatternVar, fields))
        clauses.append(adt.Clause(pattern, body(*fields)))
    return adt.Match(data, clauses, complete)


class Library:
    """Fills a module. `library.name` is the global function of that name."""

    def __init__(self, module: IRModule) -> None:
        self.module = module

    def __getattr__(self, name: str) -> GlobalVar:
        return GlobalVar(name)

    def define(self, name: str, types: Sequence[Type], body: Body) -> None:
        """`types` are the parameters', then the result's. Their variables make it generic."""
        params = _vars(body, types)
        generic = sorted(find_all(types, TypeVar), key=lambda var: var.name_hint)
        self.module[name] = Function(params, body(*params), types[-1], generic)
