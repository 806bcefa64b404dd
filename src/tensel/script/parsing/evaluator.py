"""Evaluates the expressions of a script, as Python does but with operators that also build IR."""

from __future__ import annotations

import ast
import builtins
import importlib
from collections import ChainMap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tensel import relax, tir
from tensel.error import DiagnosticError, ModelError, TenselError
from tensel.ir.node import Node
from tensel.script.parsing import operators, views
from tensel.script.parsing.source import Source

Place = ast.expr | ast.stmt | ast.arg

# The names that a script need not import.
IMPLICIT_IMPORTS = {
    "I": "tensel.script.ir",
    "T": "tensel.script.tir",
    "R": "tensel.script.relax",
    "tensel": "tensel",
}
_MISSING = object()
_NO_METADATA = (
    'metadata is not defined: print with script(show_meta=True), or pass {"metadata": ...} from '
    "script_with_metadata() to from_source"
)


@dataclass(frozen=True)
class OutOfScope:
    """The value of a name whose scope has ended. Using the name raises `reason`."""

    reason: str


class Evaluator:
    """Evaluates expressions, and attaches source locations to their nodes and errors.

    A name is looked up in the script's own `scopes`, then among the `captured` Python values around
    the script, and then in `fallback`. Subclasses override hooks such as `call` and `subscript`.
    """

    def __init__(self, source: Source, captured: ChainMap[str, Any]) -> None:
        self.source = source
        self.captured = captured
        self.scopes: ChainMap[str, Any] = ChainMap()

    @contextmanager
    def scope(self) -> Iterator[dict[str, Any]]:
        """Opens a scope, which takes the assignments to `scopes`, and gives its own names."""
        names: dict[str, Any] = {}
        outer, self.scopes = self.scopes, self.scopes.new_child(names)
        try:
            yield names
        finally:
            self.scopes = outer

    def lookup(self, name: str) -> Any:
        value = self.scopes.get(name, _MISSING)
        if isinstance(value, OutOfScope):
            raise ModelError(value.reason)
        if value is _MISSING:
            value = self.captured.get(name, _MISSING)
        return self.fallback(name) if value is _MISSING else value

    def fallback(self, name: str) -> Any:
        """The meaning of a name that neither the script nor the Python around it defines."""
        if name in IMPLICIT_IMPORTS:
            return importlib.import_module(IMPLICIT_IMPORTS[name])
        if hasattr(builtins, name):
            return operators.BUILTINS.get(name, getattr(builtins, name))
        raise ModelError(_NO_METADATA if name == "metadata" else f"{name} is not defined")

    def diagnostic(self, node: Place, error: Exception) -> DiagnosticError:
        """`error` as a diagnostic that points at `node`, unless it already has a location."""
        if isinstance(error, DiagnosticError):
            return error
        located = self.source.error(self.source.span(node), error)
        located.__cause__ = None if isinstance(error, TenselError | RecursionError) else error
        return located

    @contextmanager
    def at(self, node: Place) -> Iterator[None]:
        """Makes errors inside the `with` block point at `node`."""
        try:
            yield
        except Exception as error:
            diagnostic = self.diagnostic(node, error)
            raise diagnostic from diagnostic.__cause__

    def value(self, node: ast.expr) -> Any:
        try:
            match node:
                case ast.Constant():
                    return node.value
                case ast.Name():
                    return self.localize(self.lookup(node.id))
                case ast.Attribute():
                    return self.attribute(self.value(node.value), node.attr)
                case ast.Tuple():
                    return tuple(self.values(node.elts))
                case ast.List():
                    return self.values(node.elts)
            result = self._compute(node)
        except Exception as error:
            diagnostic = self.diagnostic(node, error)
            raise diagnostic from diagnostic.__cause__
        is_computed = isinstance(result, tir.PrimExpr | relax.Call | relax.TupleGetItem)
        return self.with_span(result, node) if is_computed else result

    def values(self, nodes: Iterable[ast.expr]) -> list[Any]:
        found: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                found += self.unpack(self.value(node.value))
            else:
                found.append(self.value(node))
        return found

    def arguments(self, call: ast.Call) -> tuple[list[Any], dict[str, Any]]:
        args, keywords = self.values(call.args), dict[str, Any]()
        for each in call.keywords:
            value = self.value(each.value)
            keywords.update(value if each.arg is None else {each.arg: value})
        return args, keywords

    def with_span(self, built: Node, node: Place) -> Any:
        """Gives `built` the span of `node`, unless it has one, and returns it."""
        if built.span is None and not built._is_shared:
            built._assign(span=self.source.span(node))
        return built

    def _compute(self, node: ast.expr) -> Any:
        match node:
            case ast.Call():
                return self.call(self.value(node.func), *self.arguments(node))
            case ast.Subscript():
                return self.subscript(self.value(node.value), self.value(node.slice))
            case ast.Slice():
                return slice(*(x and self.value(x) for x in (node.lower, node.upper, node.step)))
            case ast.BinOp():
                return operators.apply(node.op, self.value(node.left), self.value(node.right))
            case ast.UnaryOp():
                return operators.apply(node.op, self.value(node.operand))
            case ast.BoolOp():
                return self._short_circuit(node.op, map(self.value, node.values))
            case ast.Compare():
                operands = self.values([node.left, *node.comparators])
                links = map(operators.apply, node.ops, operands, operands[1:])
                return self._short_circuit(ast.And(), links)
            case ast.IfExp():
                if not operators.is_symbolic(test := self.value(node.test)):
                    return self.value(node.body if test else node.orelse)
                return self.choose(test, self.value(node.body), self.value(node.orelse))
            case ast.Dict() if None not in node.keys:
                keys = self.values(key for key in node.keys if key)
                return dict(zip(keys, self.values(node.values), strict=True))
        return self.eval_in_python(node)

    def _short_circuit(self, symbol: ast.boolop, operands: Iterator[Any]) -> Any:
        """Evaluates `and` or `or`, stopping early as Python does unless the result is symbolic."""
        result = next(operands)
        while operators.is_symbolic(result) or bool(result) == isinstance(symbol, ast.And):
            if (operand := next(operands, _MISSING)) is _MISSING:
                break
            is_known = not operators.is_symbolic(result)
            result = operand if is_known else operators.apply(symbol, result, operand)
        return result

    def eval_in_python(self, node: ast.expr) -> Any:
        """Leaves a lambda, a comprehension or a formatted string to Python itself."""
        names = {}
        for name in {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}:
            try:
                names[name] = self.localize(self.lookup(name))
            except ModelError:  # The expression may bind the name. If not, `eval` reports it.
                continue
        return eval(compile(ast.Expression(node), self.source.name, "eval"), names)

    def localize(self, value: Any) -> Any:
        """A hook that adapts a value from a name, an attribute or an index to this function."""
        return value

    def attribute(self, owner: Any, name: str) -> Any:
        return self.localize(getattr(owner, name))

    def call(self, callee: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        return callee(*args, **keywords)

    def subscript(self, whole: Any, index: Any) -> Any:
        if isinstance(whole, tir.Buffer | views.View):
            return views.read(whole, index)
        return self.localize(whole[index])

    def unpack(self, value: Any) -> list[Any]:
        return list(value)

    def choose(self, condition: Any, first: Any, second: Any) -> Any:
        """`first if condition else second`, for a condition that is known only at run time."""
        if any(isinstance(each, relax.Expr) for each in (condition, first, second)):
            return relax.If(condition, first, second)
        return tir.if_then_else(condition, first, second)
