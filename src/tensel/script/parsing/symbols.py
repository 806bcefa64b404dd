"""Symbolic dimensions in script: names in quotes, as in "n + 1", and declarations in a body.

    def main(x: R.Tensor(("n", 4))):
        n = T.int64()

Python cannot see `n` where the signature stands, so it is quoted there. Both mean one symbol.
"""

from __future__ import annotations

import ast
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from tensel import tir
from tensel.error import ModelError
from tensel.ir.expr import RelaxExpr, StructInfo
from tensel.ir.node import Node
from tensel.ir.traversal import rewrite
from tensel.relax import lattice
from tensel.script.parsing.evaluator import IMPLICIT_IMPORTS, Evaluator, OutOfScope
from tensel.script.parsing.scalars import ScalarType
from tensel.script.parsing.source import Definition, Source
from tensel.tir.expr import as_expr

ACTIVE_PARSER: ContextVar[SymbolEvaluator | None] = ContextVar("parser", default=None)

# A quoted dimension outside any function, as in a shared annotation, evaluates to a placeholder.
# These tables give the placeholder for each text and dtype, and the reverse by id. A function that
# uses a placeholder evaluates the text again, with its own symbols.
_PLACEHOLDERS: dict[tuple[str, str], tir.PrimExpr] = {}
_PLACEHOLDER_TEXTS: dict[int, tuple[str, str]] = {}


def dimension(value: Any, dtype: str = "int64") -> Any:
    """Evaluates a dimension if it is a string. A symbol that is new gets the dtype `dtype`."""
    if not isinstance(value, str):
        return value
    if (parser := ACTIVE_PARSER.get()) is not None:
        return parser.quoted(value, dtype)
    if (key := (value, dtype)) not in _PLACEHOLDERS:
        _PLACEHOLDERS[key] = _placeholder(value, dtype)
        _PLACEHOLDER_TEXTS.setdefault(id(_PLACEHOLDERS[key]), key)
    return _PLACEHOLDERS[key]


def _placeholder(text: str, dtype: str) -> tir.PrimExpr:
    """The placeholder for a quoted dimension outside any function.

    If the text cannot be evaluated without a function's Python values, one symbol stands for it
    all.
    """
    if not text.isidentifier():
        with suppress(Exception):
            tree = _parse_dimension(text)
            symbols = (name for name in _variable_names(tree) if name not in IMPLICIT_IMPORTS)
            names = {name: dimension(name, dtype) for name in symbols}
            return as_expr(_QuotedEvaluator(Source("", ()), ChainMap(names)).value(tree), dtype)
    return tir.Var(text, dtype)


def _parse_dimension(text: str) -> ast.expr:
    try:
        return ast.parse(text.strip(), mode="eval").body
    except SyntaxError:
        raise ModelError(f"the dimension {text!r} is not an expression") from None


def _variable_names(tree: ast.expr) -> list[str]:
    """The names in an expression, apart from the functions that it calls."""
    callees = {each.func for each in ast.walk(tree) if isinstance(each, ast.Call)}
    names = (each for each in ast.walk(tree) if isinstance(each, ast.Name))
    return list(dict.fromkeys(each.id for each in names if each not in callees))


def _symbol_key(name: str) -> str:
    """A symbol's key in a scope. It is not an identifier, so assignments cannot shadow it."""
    return f'"{name}"'


class SymbolEvaluator(Evaluator):
    """An evaluator for one function, which keeps track of that function's symbols."""

    def __init__(self, definition: Definition) -> None:
        super().__init__(definition.source, definition.captured)
        self._true_names: dict[str, str] = dict(definition.options.get("names") or {})
        # While a signature is being evaluated: its function, and the string literals in it.
        self._signature: tuple[ast.FunctionDef, set[str]] | None = None

    def true_name(self, identifier: str) -> str:
        """The IR's name for an identifier, as the decorator's `names` gives it."""
        return self._true_names.get(identifier, identifier)

    @contextmanager
    def signature(self, node: ast.FunctionDef) -> Iterator[None]:
        """Evaluates a signature, in which a lone quoted name declares a symbol in this scope."""
        constants = (each for each in ast.walk(node.args) if isinstance(each, ast.Constant))
        self._signature = node, {each.value for each in constants if isinstance(each.value, str)}
        yield
        self._signature = None

    def quoted(self, text: str, dtype: str) -> Any:
        """The value of a quoted dimension."""
        if isinstance(tree := _parse_dimension(text), ast.Name):
            return self._symbol(tree.id, dtype, is_alone=True)
        names = {name: self._symbol(name, dtype) for name in _variable_names(tree)}
        return _QuotedEvaluator(self.source, ChainMap(names, self.captured)).value(tree)

    def _symbol(self, name: str, dtype: str, is_alone: bool = False) -> Any:
        """The value of a name inside quotes. `is_alone` says that the name is the whole text.

        A name that a signature declares is a symbol of the innermost scope. Any other may also be
        an outer symbol or a Python value, and is a new symbol only if it is neither.
        """
        if (known := self.scopes.maps[0].get(_symbol_key(name))) is not None:
            return known
        if self._signature is None or not (is_alone or name in self._signature[1]):
            if (known := self.scopes.get(_symbol_key(name))) is not None:
                return known
            value = self.scopes.get(name, None if is_alone else self.captured.get(name))
            if value is not None and not isinstance(value, tir.Buffer | RelaxExpr | OutOfScope):
                return value
            if name in IMPLICIT_IMPORTS and not is_alone:
                return self.fallback(name)
        declared = self._signature and self._declaration(self._signature[0], name)
        return self.declare(name, tir.Var("", dtype) if declared is None else declared, new=True)

    def _declaration(self, function: ast.FunctionDef, name: str) -> tir.Var | None:
        """The variable that a line of the body, such as `n = T.int32()`, declares for `name`."""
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
        """Binds `name` to a symbol: `var` if `new` or if no symbol has that name yet."""
        known: tir.Var = var if new else self.scopes.get(_symbol_key(name), var)
        if known.dtype != var.dtype:
            raise ModelError(f"the symbol {name} is {known.dtype}, not {var.dtype}")
        if not known.name:
            known._assign(name=self.true_name(name))
        if self.scopes.get(_symbol_key(name)) is not known:
            self.scopes[_symbol_key(name)] = known
        if not new or name not in self.scopes.maps[0]:
            self.scopes[name] = known
        return known

    def lookup(self, name: str) -> Any:
        value = super().lookup(name)
        if isinstance(value, tir.Var) and not value.name:  # Such as Python's own `n = T.int64()`.
            value._assign(name=name)
        return value

    def localize(self, value: Any) -> Any:
        """Replaces the placeholders in struct info or a buffer by this function's symbols."""
        if isinstance(value, StructInfo) or (self._signature and isinstance(value, tir.Buffer)):
            return rewrite(value, before=self._reread)
        return value

    def _reread(self, node: Node) -> Node | None:
        if id(node) not in _PLACEHOLDER_TEXTS:
            return node if isinstance(node, RelaxExpr) and node._is_variable else None
        text, dtype = _PLACEHOLDER_TEXTS[id(node)]
        return as_expr(self.quoted(text, dtype), dtype)

    def share_captured(self, infos: list[StructInfo]) -> None:
        """Makes `n = T.int64()` mean the Python variable `n`, if the signature has used that."""
        for var in lattice.definable_symbols(infos):
            key = _symbol_key(var.name)
            if self.captured.get(var.name) is var and key not in self.scopes:
                self.scopes[key] = var


class _QuotedEvaluator(Evaluator):
    """Evaluates quoted text. It has no source location, so the enclosing expression's is used."""

    def diagnostic(self, node: Any, error: Exception) -> Any:
        return error

    def with_span(self, built: Any, node: Any) -> Any:
        return built
