"""Macros: functions whose statements are parsed again at each call, as part of the caller."""

from __future__ import annotations

import ast
from collections import ChainMap
from collections.abc import Callable
from functools import partial
from typing import Any

from tensel.script.parsing.evaluator import Evaluator
from tensel.script.parsing.graph import GraphParser
from tensel.script.parsing.loops import LoopParser
from tensel.script.parsing.mutable_scalars import reassigned
from tensel.script.parsing.source import Definition


class Macro:
    """A function with `@R.macro` or `@T.macro`.

    A hygienic macro sees the names around its definition. Any other sees those around its call.
    """

    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        self._bind = _binder(definition)

    def __get__(self, instance: object, owner: type) -> Callable[..., Any]:
        return self if instance is None else partial(self, instance)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        definition = self._definition
        kind = GraphParser if definition.kind == "R.macro" else LoopParser
        parser = kind.current(f"the macro {definition.node.name}")
        *lines, last = body = definition.node.body
        if isinstance(parser, LoopParser):
            parser.mutable_targets |= reassigned(body)
        outer = parser.source, parser.captured, parser.scopes
        names = self._bind(*args, **keywords)
        parser.source, parser.scopes = definition.source, parser.scopes.new_child(names)
        if definition.options.get("hygienic", True):
            parser.captured, parser.scopes = definition.captured, ChainMap(names)
        try:
            parser.run(lines if isinstance(last, ast.Return) else body)
            return parser.value(last.value) if isinstance(last, ast.Return) and last.value else None
        finally:
            parser.source, parser.captured, parser.scopes = outer


def _binder(definition: Definition) -> Callable[..., dict[str, Any]]:
    """A Python function with the macro's parameters, which returns their values by name.

    Calling it leaves defaults, keywords and their errors to Python.
    """
    node = definition.node
    names = [each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)]
    table = ast.Dict([ast.Constant(x) for x in names], [ast.Name(x, ast.Load()) for x in names])
    function = ast.fix_missing_locations(ast.copy_location(ast.Lambda(node.args, table), node))
    evaluator = Evaluator(definition.source, definition.captured)
    binder: Callable[..., dict[str, Any]] = evaluator.value(function)
    binder.__qualname__ = node.name
    return binder
