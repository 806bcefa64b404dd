"""Prints Relay as text: `str` for people to read, and `astext` for `relay.parse` to read back.

    def @main(%x: Tensor[(2, ?), float32]) {
      %0 = exp(%x);
      let %y = add(%0, %0);
      (%y, 1f)
    }

Each nested or shared operand becomes a numbered temporary, in the scope that `analysis.scopes`
chooses for it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from tensel.ir.module import IRModule
from tensel.ir.node import Node
from tensel.ir.traversal import find_all, walk
from tensel.ir.type import (
    GlobalTypeVar,
    PrimType,
    RelayPrintable,
    Type,
)
from tensel.relay import adt
from tensel.relay import expr as e
from tensel.relay.analysis.scopes import Scope, Scopes
from tensel.relay.function import Function
from tensel.relay.text.inline_printer import LEAVES, InlinePrinter, quoted
from tensel.relay.text.metadata import write_metadata
from tensel.relay.text.tokens import VERSION
from tensel.relay.traversal import Recursion, operands_and_regions, trampoline

# Indentation stops growing here, so that the text of a deep program stays linear in size.
_MAX_INDENT = 32
_MAX_EXCERPT_LINES = 12


def _result_positions(node: e.Expr) -> list[e.Expr]:
    """The parts of `node` that need no temporary, unless they have another use too."""
    if isinstance(node, e.Let):
        return [node.value, node.body]
    return [part for region in operands_and_regions(node)[1] for part in region.parts]


class _Printer(InlinePrinter):
    """Appends the text of modules and expressions to `lines`."""

    def __init__(self, *, exact: bool = False, comments: bool = False) -> None:
        super().__init__(exact=exact, comments=comments)
        self.lines: list[str] = []
        # By the id of each node that is no leaf, the number of the line on which it starts.
        self.line_numbers: dict[int, int] = {}
        self._depth = self._temporary_count = 0

    def _line(self, text: str) -> None:
        self.lines.append("  " * min(self._depth, _MAX_INDENT) + text)

    def module(self, module: IRModule) -> None:
        self.avoid_names(name for name, _ in module.data_types)
        for _, definition in module.data_types:
            self._begin_definition()
            self.lines += [*self.type(definition).split("\n"), ""]
        for name, function in module.definitions:
            self._begin_definition()
            if isinstance(function, Function):
                self.expression(function, f"def @{quoted(name)}")
            else:
                self._line(f"@{name} =\n{function}")
            self._line("")

    def _begin_definition(self) -> None:
        self._forget_names()
        self._temporary_count = 0

    def expression(self, root: e.Expr, head: str = "fn ", *, declare: bool = True) -> None:
        """Prints `root`. With `declare`, its free variables are listed first."""
        self._scopes = scopes = Scopes(root)
        self._temporaries_in: dict[Scope, list[e.Expr]] = defaultdict(list)
        in_place = {id(root)}
        for node in scopes.order:
            in_place.update(
                id(part) for part in _result_positions(node) if len(scopes.uses[id(part)]) == 1
            )
        for node in scopes.order:
            if not isinstance(node, LEAVES) and id(node) not in in_place:
                self._temporaries_in[scopes.home[id(node)]].append(node)
            elif declare and isinstance(node, e.Var) and node in scopes.free:
                self._line(f"free_var {self._binder(node)};")
        self._in_place = in_place
        if isinstance(root, Function):
            trampoline(self._function(root, head, ""))
        else:
            trampoline(self._scope(scopes.top, root))

    def _number(self, nodes: Iterable[e.Expr]) -> None:
        for node in nodes:
            if id(node) not in self._names:
                self._names[id(node)] = f"%{self._temporary_count}"
                self._temporary_count += 1

    def _scope(self, scope: Scope, result: e.Expr) -> Recursion[None]:
        """Prints the temporaries of a scope, and then its result."""
        for node in self._temporaries_in[scope]:
            self._number([node])
            yield self._statement(node, f"{self._operand(node)} = ", ";")
        yield self._result(result, "", "")

    def _let(self, node: e.Let, inner: Scope) -> Recursion[None]:
        # A recursive function may share the body's temporaries, so they need their names now.
        self._number(self._temporaries_in[inner])
        yield self._result(node.value, f"let {self._binder(node.var)} = ", ";")
        yield self._scope(inner, node.body)

    def _indented(self, body: Recursion[None]) -> Recursion[None]:
        self._depth += 1
        yield body
        self._depth -= 1

    def _result(self, node: e.Expr, before: str, after: str) -> Recursion[None]:
        if id(node) in self._in_place:
            yield self._statement(node, before, after)
        else:
            self._line(before + self._operand(node) + after)

    def _statement(self, node: e.Expr, before: str, after: str) -> Recursion[None]:
        """Prints the computation of `node` between the texts `before` and `after`."""
        inner = self._scopes.opened.get(id(node), [])
        if not isinstance(node, LEAVES):
            self.line_numbers[id(node)] = len(self.lines) + 1
        match node:
            case Function():
                yield self._function(node, f"{before}fn ", after)
            case e.Let() if before:
                self._line(f"{before}(")
                yield self._indented(self._statement(node, "", ""))
                self._line(f"){after}")
            case e.Let():
                yield self._let(node, inner[0])
            case e.If():
                self._line(f"{before}if ({self._operand(node.cond)}) {{")
                yield self._indented(self._scope(inner[0], node.true_branch))
                self._line("} else {")
                yield self._indented(self._scope(inner[1], node.false_branch))
                self._line(f"}}{after}")
            case adt.Match():
                keyword = "match" if node.complete else "match?"
                self._line(f"{before}{keyword} ({self._operand(node.data)}) {{")
                for clause, scope in zip(node.clauses, inner, strict=True):
                    yield self._indented(self._clause(clause, scope))
                self._line(f"}}{after}")
            case _:
                comment = "" if isinstance(node, LEAVES) else self._comment(node)
                self._line(before + self._operation(node) + comment + after)

    def _clause(self, clause: adt.Clause, scope: Scope) -> Recursion[None]:
        self._line(f"{self.pattern(clause.lhs)} => {{")
        yield self._indented(self._scope(scope, clause.rhs))
        self._line("},")

    def _function(self, node: Function, head: str, after: str) -> Recursion[None]:
        self.line_numbers[id(node)] = len(self.lines) + 1
        generic = f"[{', '.join(map(self.type, node.type_params))}]" if node.type_params else ""
        params = ", ".join([*map(self._binder, node.params), *self._attributes(node.attrs)])
        result = "" if node.ret_type is None else f" -> {self.type(node.ret_type)}"
        self._line(f"{head}{generic}({params}){result} {{")
        yield self._indented(self._scope(self._scopes.opened[id(node)][0], node.body))
        self._line(f"}}{after}")


def _is_relay(node: Node) -> bool:
    """Whether Relay's syntax suits a node. Modules and some types are shared with other IRs."""
    if isinstance(node, IRModule):
        return bool(node.data_types) or any(isinstance(f, Function) for _, f in node.definitions)
    if isinstance(node, Type):
        leaves = (part for part in walk(node) if isinstance(part, Type))
        return not any(isinstance(t, PrimType) or t.type_key.startswith("relax.") for t in leaves)
    return True


def _text(node: Node, show_meta: bool) -> str | None:
    """The text of `node`, or None if it is not Relay's. `show_meta` makes it exact."""
    if not _is_relay(node):
        return None
    printer = _Printer(exact=show_meta and isinstance(node, IRModule | e.Expr), comments=True)
    match node:
        case Type():
            return printer.type(node)
        case adt.Constructor() if not show_meta:
            return node.name_hint
        case adt.Pattern():
            return printer.pattern(node)
        case adt.Clause():
            printer.lines.append(f"{printer.pattern(node.lhs)} =>")
            printer.expression(node.rhs, declare=False)
        case IRModule():
            printer.module(node)
        case e.Expr():
            printer.avoid_names(each.name_hint for each in find_all(node, GlobalTypeVar))
            printer.expression(node)
    if show_meta:
        printer.lines.insert(0, f'#[version = "{VERSION}"]')
        printer.lines += [write_metadata(printer.metadata)] if printer.metadata else []
    return "\n".join(printer.lines).rstrip()


def line_numbers(module: IRModule) -> dict[int, int]:
    """By the id of each expression that is no leaf, its line in `str(module)`."""
    printer = _Printer()
    printer.module(module)
    return printer.line_numbers


def excerpt(expr: e.Expr) -> str:
    """An expression as an error shows it: indented, and without the middle if it is long."""
    printer = _Printer()
    printer.expression(expr, declare=False)
    lines, half = printer.lines, _MAX_EXCERPT_LINES // 2
    if len(lines) > _MAX_EXCERPT_LINES:
        lines[half:-half] = ["..."]
    return "\n".join(f"    {line}" for line in lines)


RelayPrintable._text = _text
