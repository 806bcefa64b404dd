"""The statements that graph functions and loop functions share."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self, TypeVar

from tensel.error import ModelError
from tensel.ir.expr import GlobalVar, VDevice
from tensel.relax.block_builder import BlockBuilder
from tensel.script.parsing import operators
from tensel.script.parsing.source import Definition
from tensel.script.parsing.symbols import ACTIVE_PARSER, SymbolEvaluator

T = TypeVar("T")


class Module(Protocol):
    """What a function's parser needs of the module that is being parsed around it."""

    builder: BlockBuilder
    vdevices: Sequence[VDevice]

    def find(self, identifier: str) -> GlobalVar | None: ...


@dataclass(frozen=True)
class MetaVar:
    """Wraps a value so that an assignment names it for the parser only, and emits nothing."""

    value: Any

    def __iter__(self) -> Iterator[MetaVar]:
        return map(MetaVar, self.value)


class Parser(SymbolEvaluator):
    """Parses one global function. A subclass for each IR gives statements their meaning."""

    kind: ClassVar[str]

    def __init__(self, definition: Definition, module: Module | None) -> None:
        super().__init__(definition)
        self.definition = definition
        self.module = module
        self.attrs: dict[str, Any] = {}
        self.line: ast.stmt = definition.node

    @classmethod
    def current(cls, user: str) -> Self:
        """The running parser, which must be of this class. `user` names the caller in the error."""
        if not isinstance(parser := ACTIVE_PARSER.get(), cls):
            raise ModelError(f"{user} belongs in the body of a function with @{cls.kind}")
        return parser

    @contextmanager
    def active(self) -> Iterator[None]:
        """Makes this the running parser inside the `with` block."""
        token = ACTIVE_PARSER.set(self)
        try:
            with self.at(self.definition.node):
                yield
        finally:
            ACTIVE_PARSER.reset(token)

    def fallback(self, name: str) -> Any:
        found = self.module and self.module.find(name)
        return found or super().fallback(name)

    def parameters(self, node: ast.FunctionDef, make: Callable[[ast.arg, Any], T]) -> list[T]:
        """Defines each parameter as what `make` gives for it and the value of its annotation."""
        args, params = node.args, []
        if args.vararg or args.kwarg or args.kwonlyargs or args.defaults:
            raise ModelError("parameters go by position, and have no defaults")
        with self.signature(node):
            for arg in (*args.posonlyargs, *args.args):
                with self.at(arg):
                    if arg.annotation is None:
                        raise ModelError(f"the parameter {arg.arg} needs an annotation")
                    params.append(make(arg, self.annotation(arg.annotation)))
                self.scopes[arg.arg] = params[-1]
        return params

    def annotation(self, node: ast.expr) -> Any:
        """The value of an annotation, which may be written as a string."""
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            with self.at(node):
                tree = ast.parse(node.value.strip(), mode="eval").body
            for each in ast.walk(tree):
                ast.copy_location(each, node)
            node = tree
        return self.value(node)

    def add_attrs(self, attrs: Mapping[str, Any]) -> None:
        if twice := [name for name in attrs if name in self.attrs]:
            raise ModelError(f"the attribute {twice[0]!r} is set twice")
        self.attrs.update(attrs)

    def global_attrs(self, name: str) -> dict[str, Any]:
        """The attributes of a global function, which has a symbol unless it is private."""
        if not self.definition.options.get("private"):
            return {"global_symbol": name, **self.attrs}
        if "global_symbol" in self.attrs:
            raise ModelError("a private function cannot have a global_symbol")
        return self.attrs

    def run(self, lines: Sequence[ast.stmt]) -> None:
        """Parses statements in order."""
        outer = self.line
        for self.line in lines:
            with self.at(self.line):
                self.statement(self.line)
        self.line = outer

    def statement(self, line: ast.stmt) -> None:
        match line:
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case ast.Expr():
                self.expression_statement(self.value(line.value))
            case ast.Assign():
                value = self.value(line.value)
                for target in line.targets:
                    self.assign(target, value)
            case ast.AugAssign():
                operands = self.value(line.target), self.value(line.value)
                self.assign(line.target, operators.apply(line.op, *operands))
            case ast.With():
                with ExitStack() as managers:
                    for item in line.items:
                        value = managers.enter_context(self._manager(item.context_expr))
                        if item.optional_vars:
                            self.assign(item.optional_vars, value, self.alias)
                    self.run(line.body)
            case _:
                word = ast.unparse(line).split()[0].rstrip(":")
                raise ModelError(f"a function with @{self.kind} cannot hold this use of {word!r}")

    def _manager(self, node: ast.expr) -> AbstractContextManager[Any]:
        with self.at(node):
            if not isinstance(manager := self.value(node), AbstractContextManager):
                raise ModelError("`with` needs a scope, such as R.dataflow() or T.block()")
        return manager

    def unroll(self, loop: ast.For, values: Any) -> None:
        """Parses the body of a loop over Python values once for each value."""
        for value in self.unpack(values):
            self.assign(loop.target, value, self.alias)
            self.run(loop.body)

    def assign(
        self, target: ast.expr, value: Any, bind: Callable[[ast.Name, Any], None] | None = None
    ) -> None:
        """Assigns to a name, a tuple of targets or an element. `bind` overrides `self.bind`."""
        match target:
            case ast.Name() if isinstance(value, MetaVar):
                self.scopes[target.id] = value.value
            case ast.Name():
                (bind or self.bind)(target, value)
            case ast.Tuple(targets) | ast.List(targets):
                for each, part in _match_targets(targets, self.unpack(value)):
                    self.assign(each, part, bind)
            case ast.Subscript():
                self.store(self.value(target.value), self.value(target.slice), value)
            case _:
                raise ModelError("only a name or an element of a buffer can be assigned to")

    def alias(self, target: ast.Name, value: Any) -> None:
        """Names a value for the parser only, and emits nothing."""
        self.scopes[target.id] = value

    def bind(self, target: ast.Name, value: Any) -> None:
        """Handles `name = value`."""
        raise NotImplementedError

    def expression_statement(self, value: Any) -> None:
        """Handles the value of an expression that stands on a line of its own."""
        raise NotImplementedError

    def store(self, whole: Any, index: Any, value: Any) -> None:
        raise ModelError("only an element of a buffer can be assigned to, in a loop function")


def _match_targets(targets: list[ast.expr], values: list[Any]) -> Iterator[tuple[ast.expr, Any]]:
    """Pairs each target of an unpacking with its value. A starred target gets a list."""
    for position, target in enumerate(targets):
        if isinstance(target, ast.Starred) and (spare := len(values) - len(targets)) >= -1:
            rest = slice(position, position + spare + 1)
            values[rest] = [values[rest]]
            targets = [*targets[:position], target.value, *targets[position + 1 :]]
    if len(values) != len(targets):
        raise ModelError(f"cannot unpack {len(values)} values into {len(targets)} names")
    return zip(targets, values, strict=True)
