"""Parses scripts from strings and files.

A script is code: everything but its decorated functions and classes runs as ordinary Python.
"""

from __future__ import annotations
import __future__

import ast
import importlib
import io
import os
import tokenize
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

from tensel.error import ArgumentError, DiagnosticError, ModelError
from tensel.ir.expr import BaseFunc
from tensel.ir.module import IRModule
from tensel.script.parsing.evaluator import IMPLICIT_IMPORTS, Evaluator
from tensel.script.parsing.modules import parse_function
from tensel.script.parsing.source import Definition, Source


def from_source(
    program: str, extra_vars: Mapping[str, Any] | None = None, check_well_formed: bool = True
) -> Any:
    """The last module that a script defines, or else its last function.

    `I`, `T` and `R` need no import. `extra_vars` gives further names, such as `metadata`.
    """
    if not isinstance(program, str):
        raise ArgumentError(f"from_source takes text, not a {type(program).__name__}")
    lines = io.StringIO(program.removeprefix("\ufeff"), newline=None).readlines()
    return _Script(Source("<script>", lines), extra_vars or {}, check_well_formed).read()


def from_file(path: str | os.PathLike[str]) -> IRModule:
    """The module in a script file. A lone function becomes a module."""
    name = os.fspath(path)
    try:
        with tokenize.open(name) as file:
            source = Source(name, file.readlines())
    except OSError as error:
        raise ModelError(f"cannot read {name}: {error.strerror}") from None
    except (SyntaxError, UnicodeDecodeError):
        raise ModelError(f"{name} is not a script: it is not UTF-8 text") from None
    found = _Script(source, {"__file__": name}, True).read()
    return found if isinstance(found, IRModule) else IRModule.from_expr(found)


class _Script:
    """Runs a script one statement at a time, and parses its decorated definitions."""

    def __init__(self, source: Source, given: Mapping[str, Any], is_checked: bool) -> None:
        self._source, self._given, self._is_checked = source, given, is_checked
        self._future = 0
        implied = {
            name: importlib.import_module(module) for name, module in IMPLICIT_IMPORTS.items()
        }
        self._globals: dict[str, Any] = {"__name__": "__script__", **implied, **given}

    def read(self) -> IRModule | BaseFunc:
        for line in self._source.parse():
            self._run(line, self._globals, {})
        values = [v for name, v in self._globals.items() if v is not self._given.get(name)]
        for kind in IRModule, BaseFunc:
            for value in reversed(values):
                if isinstance(value, kind):
                    return value
        raise DiagnosticError(
            f"{self._source.name} defines nothing with @I.ir_module, @R.function or @T.prim_func"
        )

    def _run(self, line: ast.stmt, names: dict[str, Any], constants: dict[str, Any]) -> None:
        """Runs one statement of the script or of a class's body, defining names in `names`."""
        # A function sees its class's constants, but reaches other functions through the module.
        visible = ChainMap(constants, self._globals)
        evaluator = Evaluator(self._source, visible)
        with evaluator.at(line):
            if isinstance(line, ast.FunctionDef | ast.ClassDef) and len(line.decorator_list) == 1:
                decorator = evaluator.value(line.decorator_list[0])
                if hasattr(decorator, "script_kind"):
                    names.pop(line.name, None)
                    names[line.name] = self._define(line, decorator, visible, names)
                    return
            code = compile(ast.Module([line], []), self._source.name, "exec", self._future, True)
            self._future |= code.co_flags & __future__.annotations.compiler_flag
            exec(code, self._globals, names)

    def _define(
        self,
        line: ast.FunctionDef | ast.ClassDef,
        decorator: Any,
        visible: ChainMap[str, Any],
        names: dict[str, Any],
    ) -> Any:
        if isinstance(line, ast.ClassDef) != (decorator.script_kind == "I.ir_module"):
            raise ModelError(f"@{decorator.script_kind} cannot decorate {line.name}")
        if isinstance(line, ast.FunctionDef):
            made = decorator(Definition(line, self._source, visible))
            is_alone = isinstance(made, Definition) and names is self._globals
            return parse_function(made, self._is_checked) if is_alone else made
        members: dict[str, Any] = {}
        constants: dict[str, Any] = {}
        for each in line.body:
            self._run(each, members, constants)
            if not isinstance(members.get(getattr(each, "name", "")), Definition):
                constants |= {k: v for k, v in members.items() if not isinstance(v, Definition)}
        waiver = {} if self._is_checked else {"check_well_formed": False}
        return decorator(type(line.name, (), members), **waiver)
