"""Symbols: variables that a function names in quotes, as in "n + 1", or declares in its body."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tensel import tir
from tensel.error import ModelError
from tensel.ir.expr import RelaxExpr, StructInfo
from tensel.ir.traversal import substitute
from tensel.relax import lattice
from tensel.script.evaluator import IMPLIED, Evaluator
from tensel.script.scalars import ScalarType
from tensel.script.source import Definition
from tensel.tir.analysis import variables

ACTIVE: ContextVar[Symbols | None] = ContextVar("parser", default=None)

# What quoted dimensions mean outside any function, by text and dtype. A function that is given
# such struct info reads the texts again, with its own symbols.
_PLACEHOLDERS: dict[tuple[str, str], tir.Var] = {}


def dimension(value: Any, dtype: str = "int64") -> Any:
    """A dimension, which may be in quotes. `dtype` is that of a symbol that is new."""
    if not isinstance(value, str):
        return value
    if (parser := ACTIVE.get()) is not None:
        return parser.quoted(value, dtype)
    return _PLACEHOLDERS.setdefault((value, dtype), tir.Var(value, dtype))


def _key(name: str) -> str:
    """A symbol's entry in a scope. It is no identifier, so assignments do not hide it."""
    return f'"{name}"'


class Symbols(Evaluator):
    """An evaluator for one function, which knows that function's symbols."""

    def __init__(self, definition: Definition) -> None:
        super().__init__(definition.source, definition.captured)
        self._true_names = dict(definition.options.get("names") or {})
        # While a signature is read: its function, and the strings in it.
        self._signature: tuple[ast.FunctionDef, set[str]] | None = None

    def true_name(self, identifier: str) -> str:
        name: str = self._true_names.get(identifier, identifier)
        return name

    @contextmanager
    def signature(self, node: ast.FunctionDef) -> Iterator[None]:
        """Meanwhile, a name alone in quotes is a new symbol of the innermost scope."""
        constants = (each for each in ast.walk(node.args) if isinstance(each, ast.Constant))
        self._signature = node, {each.value for each in constants if isinstance(each.value, str)}
        yield
        self._signature = None

    def quoted(self, text: str, dtype: str) -> Any:
        try:
            tree = ast.parse(text.strip(), mode="eval").body
        except SyntaxError:
            raise ModelError(f"the dimension {text!r} is not an expression") from None
        if isinstance(tree, ast.Name):
            return self._symbol(tree.id, dtype, is_alone=True)
        found = dict.fromkeys(each.id for each in ast.walk(tree) if isinstance(each, ast.Name))
        callees = (each.func for each in ast.walk(tree) if isinstance(each, ast.Call))
        functions = {each.id for each in callees if isinstance(each, ast.Name)}
        names = {x: self.lookup(x) if x in functions else self._symbol(x, dtype) for x in found}
        return _Quoted(self.source, names).value(tree)

    def _symbol(self, name: str, dtype: str, is_alone: bool = False) -> Any:
        if (known := self.scopes[-1].get(_key(name))) is not None:
            return known
        if self._signature is None or not (is_alone or name in self._signature[1]):
            if (known := self.local(_key(name))) is not None:
                return known
            value = self.local(name, None if is_alone else self.captured.get(name))
            if value is not None and not isinstance(value, tir.Buffer | RelaxExpr):
                return value
            if name in IMPLIED and not is_alone:
                return self.fallback(name)
        declared = self._signature and self._declaration(self._signature[0], name)
        return self.declare(name, tir.Var("", dtype) if declared is None else declared, new=True)

    def _declaration(self, function: ast.FunctionDef, name: str) -> tir.Var | None:
        """The variable that a line of the body, such as `n = T.int32()`, makes of a name."""
        for line in function.body:
            match line:
                case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                    pairs = list(zip(targets, values, strict=False))
                case ast.Assign([target], value):
                    pairs = [(target, value)]
                case _:
                    continue
            for pair in pairs:
                match pair:
                    case ast.Name(id=found), ast.Call(func=callee) as call if found == name:
                        makes = self.value(callee)
                        if isinstance(makes, ScalarType) or makes in (tir.Var, tir.SizeVar):
                            var = self.value(call)
                            return var if isinstance(var, tir.Var) else None
        return None

    def declare(self, name: str, var: tir.Var, new: bool = False) -> tir.Var:
        """Gives `name` to a symbol: the one that has this name already, or else `var`."""
        known: tir.Var = var if new else self.local(_key(name), var)
        if known.dtype != var.dtype:
            raise ModelError(f"the symbol {name} is {known.dtype}, not {var.dtype}")
        if not known.name:
            known._assign(name=self.true_name(name))
        if self.local(_key(name)) is not known:
            self.scopes[-1][_key(name)] = known
        if not new or name not in self.scopes[-1]:
            self.scopes[-1][name] = known
        return known

    def adopt(self, value: Any) -> Any:
        if isinstance(value, StructInfo):
            return substitute(value, self._reread(variables(value)))
        if isinstance(value, tir.Buffer) and not value.name:
            found = self._reread(variables([value.shape, value.strides]))
            return substitute(value, found).replace()
        return value

    def _reread(self, symbols: list[tir.Var]) -> dict[tir.Var, tir.PrimExpr]:
        quoted = (var for var in symbols if _PLACEHOLDERS.get((var.name, var.dtype)) is var)
        return {var: tir.Cast.of(var.dtype, self.quoted(var.name, var.dtype)) for var in quoted}

    def share_captured(self, infos: list[StructInfo]) -> None:
        """Lets `n = T.int64()` mean the Python variable `n`, if the signature has used that."""
        for var in lattice.definable_symbols(infos):
            if self.captured.get(var.name) is var and self.local(_key(var.name)) is None:
                self.scopes[-1][_key(var.name)] = var


class _Quoted(Evaluator):
    """Text in quotes has no place of its own, so its errors belong to the expression around it."""

    def located(self, node: Any, error: Exception) -> Any:
        return error

    def placed(self, built: Any, node: Any) -> Any:
        return built
