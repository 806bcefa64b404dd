"""The parts of Relay's text that fit on one line: types, patterns, operands and operations."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import Any

from tensel.ir.attrs import DictAttrs
from tensel.ir.expr import Op
from tensel.ir.names import NameSupply
from tensel.ir.node import Node
from tensel.ir.syntax import tuple_of
from tensel.ir.traversal import children
from tensel.ir.type import FuncType, GlobalTypeVar, TupleType, Type, TypeCall, TypeVar
from tensel.relay import adt, ty
from tensel.relay import expr as e
from tensel.relay.op.record import Attrs
from tensel.relay.text.tokens import NUMBER, PLAIN_NAME
from tensel.relay.text.type_parser import SUFFIXES
from tensel.relay.traversal import ATOMS
from tensel.tir.expr import IntImm, PrimExpr
from tensel.tir.expr import Var as Symbol

# Text for people cuts a type short after this many parts, as shared parts can make it exponentially
# long.
_MAX_TYPE_PARTS = 128

LEAVES = (e.Var, *ATOMS)
_SUFFIXES = {dtype: suffix for suffix, dtype in SUFFIXES.items()} | {"int32": "", "bool": ""}
_TYPE_WORDS = ("Tensor", "Ref", "ref", "fn", "meta", "_", "bool", *SUFFIXES.values())


def quoted(name: str) -> str:
    """A name as it stands after `%` or `@`."""
    return name if PLAIN_NAME.fullmatch(name) else json.dumps(name, ensure_ascii=False)


class InlinePrinter:
    """Prints one-line syntax, giving each variable a distinct name.

    A node that has no syntax, such as a tensor, is collected in `metadata` and printed as its place
    there. Text that is `exact` parses back to an equal program: it keeps symbolic dimensions in
    `metadata` too, and has whole types and the type arguments of calls. With `comments`, the
    inferred type of each value follows it.
    """

    def __init__(self, *, exact: bool = False, comments: bool = False) -> None:
        self.metadata: dict[str, list[Node]] = {}
        self._places: dict[int, str] = {}
        self._exact, self._comments = exact, comments
        self._type_parts = 0
        self.avoid_names(())

    def avoid_names(self, data_types: Iterable[str]) -> None:
        """Keeps type variables from taking the names of these data types."""
        self._data_type_names = list(data_types)
        self._forget_names()

    def _forget_names(self) -> None:
        self._names: dict[int, str] = {}
        self._variable_names = NameSupply(separator="_")
        self._type_names = NameSupply([*_TYPE_WORDS, *self._data_type_names], "_")
        self._symbol_names = NameSupply(["meta"], "_")

    def _variable(self, var: e.Var) -> str:
        if id(var) not in self._names:
            hint = var.name_hint  # A number after `%` names a temporary.
            stem = f"v{hint}" if not hint or hint[0].isdigit() else hint
            self._names[id(var)] = f"%{quoted(self._variable_names.fresh(stem))}"
        return self._names[id(var)]

    def _word(self, node: Node, hint: str, names: NameSupply) -> str:
        """The name of a type variable or a symbol, which has no sigil and no quotes."""
        if id(node) not in self._names:
            stem = re.sub(r"\W", "_", hint)
            is_word = stem.isidentifier() and not NUMBER.fullmatch(stem)
            self._names[id(node)] = names.fresh(stem if is_word else f"v{stem}")
        return self._names[id(node)]

    def _meta(self, node: Node) -> str:
        if id(node) not in self._places:
            nodes = self.metadata.setdefault(node.type_key, [])
            self._places[id(node)] = f"meta[{node.type_key}][{len(nodes)}]"
            nodes.append(node)
        return self._places[id(node)]

    def _comment(self, node: e.Expr) -> str:
        """The inferred type of `node`, and the name that it had in an imported model."""
        notes = []
        if self._comments and node._checked_type_ is not None:
            exact, self._exact = self._exact, False
            notes.append(f"ty={self.type(node._checked_type_)}")
            self._exact = exact
        if self._comments and node.span is not None and not node.span.line:
            notes.append(f"span={node.span.source_name.replace('*', '')}")
        return f" /* {' '.join(notes)} */" if notes else ""

    def type(self, t: Type) -> str:
        self._type_parts = 0
        return self._type(t)

    def _types(self, types: Iterable[Type]) -> str:
        return ", ".join(map(self._type, types))

    def _type(self, t: Type) -> str:
        self._type_parts += 1
        if self._type_parts > _MAX_TYPE_PARTS and not self._exact:
            return "..."
        match t:
            case ty.TensorType():
                dims = ", ".join(map(self._value, t.shape))
                return f"Tensor[({dims}), {t.dtype}]" if t.shape else t.dtype
            case TupleType():
                return tuple_of(map(self._type, t.fields)).text
            case FuncType():
                generic = f"[{self._types(t.type_params)}]" if t.type_params else ""
                text = f"fn {generic}({self._types(t.arg_types)}) -> {self._type(t.ret_type)}"
                where = self._types(t.type_constraints)
                return f"{text} where {where}" if where else text
            case TypeVar():
                return self._word(t, t.name_hint, self._type_names)
            case GlobalTypeVar():
                return t.name_hint
            case TypeCall():
                return f"{self._type(t.func)}[{self._types(t.args)}]"
            case ty.RefType():
                return f"ref({self._type(t.value)})"
            case ty.IncompleteType():
                return "?"
            case ty.TypeRelation():
                name = t.func.name.rpartition(".")[2] if t.func else "relation"
                return f"{name}({self._types(t.args)})"
            case adt.TypeData():
                generic = f"[{self._types(t.type_vars)}]" if t.type_vars else ""
                cases = "".join(f"  {self._signature(each)},\n" for each in t.constructors)
                return f"type {t.header.name_hint}{generic} {{\n{cases}}}"
        return repr(t)

    def _signature(self, constructor: adt.Constructor) -> str:
        inputs = ", ".join(map(self.type, constructor.inputs))
        return f"{constructor.name_hint}({inputs})" if inputs else constructor.name_hint

    def _value(self, value: Any) -> str:
        """The text of a dimension or of an attribute's value."""
        match value:
            case ty.Any():
                return "?"
            case IntImm():
                return str(value.value)
            case Node() if self._exact:
                return self._meta(value)
            case Symbol():
                return self._word(value, value.name, self._symbol_names)
            case PrimExpr():
                return repr(value)
            case str():
                return json.dumps(value, ensure_ascii=False)
            case tuple():
                return f"[{', '.join(map(self._value, value))}]"
        return repr(value)

    def _attributes(self, attrs: Node | None) -> list[str]:
        if attrs is None:
            return []
        if isinstance(attrs, DictAttrs):
            return [
                f"{_attribute_name(name)}={self._entry(value)}" for name, value in attrs.items()
            ]
        fields = [(name, getattr(attrs, name)) for name in attrs._fields]
        pairs = attrs._unusual_items() if isinstance(attrs, Attrs) else fields
        return [f"{name}={self._value(value)}" for name, value in pairs]

    def _entry(self, value: Any) -> str:
        """A dictionary's value. Unlike a record's, an `IntImm` there differs from an integer."""
        if isinstance(value, tuple):
            return f"[{', '.join(map(self._entry, value))}]"
        return self._meta(value) if self._exact and isinstance(value, Node) else self._value(value)

    def pattern(self, pattern: adt.Pattern) -> str:
        match pattern:
            case adt.PatternVar():
                return self._binder(pattern.var)
            case adt.PatternTuple():
                return tuple_of(map(self.pattern, pattern.patterns)).text
            case adt.PatternConstructor(constructor=constructor, patterns=patterns):
                fields = ", ".join(map(self.pattern, patterns))
                return f"{constructor.name_hint}({fields})" if fields else constructor.name_hint
        return "_"

    def _binder(self, var: e.Var) -> str:
        """A variable where it is bound: its name, with its annotation if it has one."""
        name, annotation = self._operand(var), var.type_annotation
        return name if annotation is None else f"{name}: {self.type(annotation)}"

    def _operand(self, node: Node) -> str:
        """The text of a leaf, or the name that any other node has been given."""
        match node:
            case e.Var():
                return self._variable(node)
            case e.GlobalVar():
                return f"@{quoted(node.name_hint)}"
            case adt.Constructor():  # A bare `Nil` means the call `Nil()`.
                return node.name_hint if node.inputs else f"&{node.name_hint}"
            case Op():
                return node.name
            case e.Constant(array=array) if array.ndim == 0 and array.dtype.name in _SUFFIXES:
                number = str(array[()]).removesuffix(".0") + _SUFFIXES[array.dtype.name]
                return number + self._comment(node)
            case e.Constant():
                return self._meta(node) + self._comment(node)
        return self._names[id(node)]

    def _operation(self, node: e.Expr) -> str:
        """The text of an expression that has no regions, once its operands have names."""
        operands = [] if isinstance(node, LEAVES) else children(node)
        names = [self._operand(part) for part in operands if isinstance(part, e.Expr | Op)]
        match node:
            case e.Call():
                callee = names[0].removeprefix("&")
                attributes = self._attributes(node.attrs)
                if isinstance(node.attrs, Attrs) and not isinstance(node.op, Op):
                    attributes.append(f'attrs_type_key="{node.attrs.type_key}"')
                if node.generic_args and (self._exact or node._checked_type_ is None):
                    callee += f"[{', '.join(map(self.type, node.generic_args))}]"
                return f"{callee}({', '.join(names[1:] + attributes)})"
            case e.Tuple():
                return tuple_of(names).text
            case e.TupleGetItem():
                return f"{names[0]}.{node.index}"
            case e.RefCreate():
                return f"ref({names[0]})"
            case e.RefRead():
                return f"{names[0]}^"
            case e.RefWrite():
                return f"({names[0]} := {names[1]})"
        return self._operand(node)


def _attribute_name(name: str) -> str:
    is_plain = all(map(str.isidentifier, name.split("."))) and not NUMBER.match(name)
    return name if is_plain else json.dumps(name, ensure_ascii=False)
