"""Printing IR as Python script that parses back to structurally equal IR.

Each IR registers its node classes with three generic functions: `print_expression` for expressions,
`write` for statements and `define` for functions. Where the usual syntax would parse as different
IR, the printer uses a more explicit form. Three such forms serve both IRs:

- `names={"input_1": "input.1"}` on a decorator gives the true names of functions, parameters
  and symbols that had to be renamed.
- `part = I.meta_var(...)` names a very deep or heavily shared subexpression. It creates no
  binding in the IR.
- `I.node(key, field=...)` is a node that has no syntax of its own.
"""

from __future__ import annotations

import base64
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from tensel.error import UnsupportedError
from tensel.ir.attrs import DictAttrs
from tensel.ir.expr import BaseFunc, DummyGlobalInfo, GlobalVar, Op, VDevice
from tensel.ir.identifiers import DIALECTS, Identifiers
from tensel.ir.module import IRModule
from tensel.ir.node import Node
from tensel.ir.syntax import (
    INDENT,
    LINE_WIDTH,
    Code,
    call,
    call_or_name,
    joined,
    list_of,
    quote,
    tuple_of,
)
from tensel.ir.traversal import children, post_order

# Python refuses brackets nested 200 deep, and a shared part doubles the text at each level.
_MAX_HEIGHT = 32
_MAX_SHARED_SIZE = 64


class Script(NamedTuple):
    """Script text, and the table of large values that it refers to as `metadata`."""

    text: str
    metadata: dict[str, list[Any]]


class Header(NamedTuple):
    """A function's Python name, and the `global_symbol` that the parser infers for it.

    A local function has no symbol.
    """

    identifier: str
    symbol: str | None


class Printer:
    """The lines printed so far, and the names that are in scope."""

    def __init__(self, root: Node) -> None:
        self.root = root
        self.names = Identifiers()
        self.globals = Identifiers()
        self.metadata: dict[str, list[Any]] = {}
        # Whether the text is a global function's signature, which precedes all declarations.
        self.in_signature = False
        # The lines that introduce the free variables of the current function.
        self.declarations: list[str] = []
        self._lines: list[tuple[int, list[str]]] = []
        self._depth = 0
        self._parts: dict[int, Code] | None = None
        self._metadata_references: dict[int, Code] = {}
        self._spellings: dict[str, list[Callable[[], Code]]] = {}

    def line(self, text: object) -> None:
        self._lines.append((self._depth, [str(text)]))

    @contextmanager
    def suite(self, head: object) -> Iterator[None]:
        """A compound statement: `head`, a colon, and what is written meanwhile, indented."""
        self.line(f"{head}:")
        size, parts = len(self._lines), self._parts
        self._depth, self._parts = self._depth + 1, None
        yield
        if len(self._lines) == size:
            self.line("pass")
        self._depth, self._parts = self._depth - 1, parts

    @contextmanager
    def function(self) -> Iterator[None]:
        """The scope of a global function, which shares no variable with any other."""
        outer = self.names, self.declarations
        self.names, self.declarations = Identifiers(), []
        yield
        self.names, self.declarations = outer

    def signature(self, name: str, params: Sequence[str], result: str = "") -> str:
        """The head of a `def`, with one parameter a line if it is long."""
        indent = INDENT * self._depth
        head = f"def {name}({joined(params)}){result}"
        if len(indent + head) < LINE_WIDTH or not params:
            return head
        rows = "".join(f"{indent}{INDENT}{param},\n" for param in params)
        return f"def {name}(\n{rows}{indent}){result}"

    def place_declarations(self) -> None:
        """Reserves this position for the function's declarations, including later ones."""
        self._lines.append((self._depth, self.declarations))

    def variable(self, var: Node, hint: str, declaration: Callable[[], str]) -> Code:
        """The name of `var`. A free variable gets the declaration `name + declaration()`."""
        name = self.names.get(var)
        if name is None:
            name = self.names.add(var, hint, lasting=True)
            self.declarations.append(name + declaration())
        return Code(name)

    def code(self, node: Node) -> Code:
        """`node` as an expression. First writes the `I.meta_var` lines that it refers to."""
        if self._parts is not None:
            return self._parts.get(id(node)) or print_expression(node, self)
        self._parts = {}
        for part in () if self.in_signature else _subexpressions_to_name(node):
            code = call("I.meta_var", print_expression(part, self))
            self._parts[id(part)] = name = Code(self.names.add(object(), "part"))
            self.line(f"{name} = {code}")
        code, self._parts = print_expression(node, self), None
        return code

    def value(self, value: Any) -> Code:
        """An attribute or a field: a node, or plain data that may hold nodes."""
        match value:
            case Node():
                return self.code(value)
            case None | bool():
                return Code(repr(value))
            case int():
                return Code(repr(int(value)))
            case float():
                return Code(repr(float(value)) if math.isfinite(value) else f'float("{value}")')
            case str():
                return Code(quote(value))
            case tuple() | list():
                return list_of(map(self.value, value))
            case Mapping():
                pairs = (f"{self.value(key)}: {self.value(item)}" for key, item in value.items())
                return Code(f"{{{joined(pairs)}}}")
            case np.ndarray():
                return self.metadata_reference("ndarray", value, lambda: array_code(value))
        return self.metadata_reference("object", value, lambda: _refuse(value))

    def optional(self, value: Any) -> Code | None:
        """`value` for a keyword that is left out when it is empty."""
        return self.value(value) if value else None

    def metadata_reference(self, kind: str, value: object, in_full: Callable[[], Code]) -> Code:
        """Puts `value` in the metadata table, and returns the code that refers to it.

        `in_full` gives the value's own code, and is called only if the table is printed.
        """
        if id(value) not in self._metadata_references:
            table = self.metadata.setdefault(kind, [])
            self._metadata_references[id(value)] = Code(f"metadata[{quote(kind)}][{len(table)}]")
            table.append(value)
            self._spellings.setdefault(kind, []).append(in_full)
        return self._metadata_references[id(value)]

    def metadata_lines(self) -> list[str]:
        lines = ["metadata = {"]
        for kind, spellings in self._spellings.items():
            entries = (f"{INDENT * 2}{in_full()}," for in_full in spellings)
            lines += [f"{INDENT}{quote(kind)}: [", *entries, f"{INDENT}],"]
        return [*lines, "}", ""]

    def lines(self) -> list[str]:
        return [text and INDENT * depth + text for depth, run in self._lines for text in run]


def array_code(array: np.ndarray) -> Code:
    """An array by its dtype, its shape, and its little-endian bytes in base 64."""
    data = base64.b64encode(array.astype(array.dtype.newbyteorder("<")).tobytes()).decode()
    return call("I.array", quote(array.dtype.name), tuple_of(array.shape), f'"{data}"')


def _refuse(value: object) -> Code:
    raise UnsupportedError(f"script cannot hold an attribute of type {type(value).__name__}")


def _is_statement(node: Node) -> bool:
    return write.dispatch(type(node)) is not write.dispatch(object)


def _is_compound(node: Node) -> bool:
    return not node._is_variable and not _is_statement(node)


def _subexpressions_to_name(root: Node) -> list[Node]:
    """The subexpressions too deep or too shared to print inline, innermost first. Iterative."""

    def operands_of(node: Node) -> list[Node]:
        return [part for part in children(node) if _is_compound(part)]

    order = post_order(root, operands_of) if _is_compound(root) else []
    uses = Counter(id(operand) for node in order for operand in operands_of(node))
    parts = []
    heights: Counter[int] = Counter()
    sizes: Counter[int] = Counter()
    for node in order[:-1]:
        operands = operands_of(node)
        height = 1 + max((heights[id(operand)] for operand in operands), default=0)
        size = 1 + sum(sizes[id(operand)] for operand in operands)
        if height > _MAX_HEIGHT or (size > _MAX_SHARED_SIZE and uses[id(node)] > 1):
            parts.append(node)
        else:
            heights[id(node)], sizes[id(node)] = height, size
    return parts


@singledispatch
def print_expression(node: Node, printer: Printer) -> Code:
    """`node` as an expression. Rules reach operands through `printer.code`."""
    fields = {name: printer.value(getattr(node, name)) for name in node._fields}
    return call("I.node", quote(getattr(node, "type_key", type(node).__name__)), **fields)


@singledispatch
def write(node: Node, printer: Printer) -> None:
    """Writes `node` as statements."""
    printer.line(printer.code(node))


@singledispatch
def define(function: BaseFunc, printer: Printer, header: Header) -> None:
    """Writes a function under a name."""
    printer.line(f"{header.identifier} = {printer.code(function)}")


def write_function(function: BaseFunc, printer: Printer) -> None:
    """Writes a function that is not part of a module."""
    symbol = function.attrs.get("global_symbol")
    name = Identifiers().add(function, symbol if isinstance(symbol, str) else "main")
    define(function, printer, Header(name, name))


def visibility(function: BaseFunc, header: Header) -> tuple[bool | None, dict[str, Any]]:
    """The decorator's `private`, and the attributes that the header does not imply."""
    attrs = dict(function.attrs.items())
    if header.symbol is None:
        return None, attrs
    if "global_symbol" not in attrs:
        return True, attrs
    if attrs["global_symbol"] == header.symbol:
        del attrs["global_symbol"]
    return None, attrs


@print_expression.register
def _attrs(node: DictAttrs, printer: Printer) -> Code:
    return printer.value(dict(node.items()))


@print_expression.register
def _op(node: Op, printer: Printer) -> Code:
    return call("I.Op", quote(node.name))


@print_expression.register
def _dummy_global_info(node: DummyGlobalInfo, printer: Printer) -> Code:
    return call("I.dummy_global_info")


@print_expression.register
def _vdevice(node: VDevice, printer: Printer) -> Code:
    return call("I.vdevice", quote(node.target), node.vdevice_id, quote(node.memory_scope))


@print_expression.register
def _global_var(node: GlobalVar, printer: Printer) -> Code:
    name = printer.globals.get(node)
    if name is None:
        return call("I.GlobalVar", quote(node.name_hint))
    if printer.declarations[:1] != ["cls = Module"]:
        printer.declarations.insert(0, "cls = Module")
    return Code(f"cls.{name}")


@write.register
def _module(module: IRModule, printer: Printer) -> None:
    given = {"I.module_attrs": module.attrs, "I.module_global_infos": module.global_infos}
    # `cls.name` is valid only inside functions, so print these before the globals get names.
    attribute_lines = [
        call(callee, printer.code(attrs)) for callee, attrs in given.items() if attrs
    ]
    items = module.functions_items()
    renamed = printer.globals.add_all({var: var.name_hint for var, _ in items})
    printer.line(call_or_name("@I.ir_module", names=printer.optional(renamed)))
    with printer.suite("class Module"):
        for line in attribute_lines:
            printer.line(line)
        # Graph functions come last, where a reader of a long listing finds them.
        items.sort(key=lambda item: item[1].type_key == "relax.expr.Function")
        for position, (var, function) in enumerate(items):
            if position or attribute_lines:
                printer.line("")
            define(function, printer, Header(printer.globals.add(var, ""), var.name_hint))


def print_script(root: Node, *, show_meta: bool = False, verbose_expr: bool = False) -> Script:
    printer = Printer(root)
    if verbose_expr or _is_statement(root):
        printer.place_declarations()
    write(root, printer)
    lines = printer.lines()
    if printer.metadata and show_meta:
        lines[:0] = printer.metadata_lines()
    elif printer.metadata and _is_statement(root):
        lines += ["", "# The metadata is left out: script(show_meta=True) includes it."]
    if isinstance(root, IRModule | BaseFunc) and _is_statement(root):
        lines[:0] = [*_imports(lines), ""]
    return Script("\n".join(lines), printer.metadata)


def _imports(lines: Iterable[str]) -> list[str]:
    used = set(re.findall(r"\b([ITR])\.", "\n".join(lines)))
    return [f"# from tensel.script import {DIALECTS[d]} as {d}" for d in DIALECTS if d in used]
