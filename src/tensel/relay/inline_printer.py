"""The parts of Relay's text that fit on one line: types, patterns, operands and operations."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from tensel.ir.attrs import DictAttrs
from tensel.ir.expr import Op
from tensel.ir.names import NameSupply
from tensel.ir.node import Node
from tensel.ir.syntax import tuple_of
from tensel.ir.traversal import children
from tensel.ir.type import FuncType, GlobalTypeVar, TupleType, Type, TypeCall, TypeVar
from tensel.relay import adt, ty
from tensel.relay import expr as e
from tensel.relay.traversal import ATOMS
from tensel.tir.expr import IntImm, PrimExpr
from tensel.tir.expr import Var as Symbol

# A type is cut short after this many parts. Shared parts can make its text exponentially long.
_MAX_TYPE_PARTS = 128

LEAVES = (e.Var, *ATOMS)
_SUFFIXES = {"int32": "", "float32": "f", "bfloat16": "bf16", "bool": ""}


class InlinePrinter:
    """Prints one-line syntax, giving each variable a distinct name.

    A constant that is not a scalar is collected in `constants`, and printed as its index there.
    """

    def __init__(self) -> None:
        self.constants: list[np.ndarray] = []
        self._type_parts = 0
        self._forget_names()

    def _forget_names(self) -> None:
        self._names: dict[int, str] = {}
        self._supplies = {"%": NameSupply(separator="_"), "": NameSupply(separator="_")}

    def _name(self, node: Node, sigil: str, hint: str) -> str:
        if id(node) not in self._names:
            stem = hint if hint[:1].isalpha() else f"v{hint}"
            self._names[id(node)] = sigil + self._supplies[sigil].fresh(stem)
        return self._names[id(node)]

    def type(self, t: Type) -> str:
        self._type_parts = 0
        return self._type(t)

    def _types(self, types: Iterable[Type]) -> str:
        return ", ".join(map(self._type, types))

    def _type(self, t: Type) -> str:
        self._type_parts += 1
        if self._type_parts > _MAX_TYPE_PARTS:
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
                return self._name(t, "", t.name_hint)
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
                cases = ", ".join(map(self._signature, t.constructors))
                return f"type {t.header.name_hint}{generic} {{ {cases} }}"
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
            case Symbol():
                return value.name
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
        fields = [(name, getattr(attrs, name)) for name in attrs._fields]
        pairs = attrs.items() if isinstance(attrs, DictAttrs) else fields
        return [f"{name}={self._value(value)}" for name, value in pairs if value is not None]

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
                return self._name(node, "%", node.name_hint)
            case e.GlobalVar():
                return f"@{node.name_hint}"
            case adt.Constructor():
                return node.name_hint
            case Op():
                return node.name
            case e.Constant(array=array) if array.ndim == 0:
                dtype = array.dtype.name
                suffix = _SUFFIXES.get(dtype, f"{dtype[0]}{8 * array.itemsize}")
                return str(array[()]).removesuffix(".0") + suffix
            case e.Constant() if id(node) not in self._names:
                self._names[id(node)] = f"meta[relay.Constant][{len(self.constants)}]"
                self.constants.append(node.array)
        return self._names[id(node)]

    def _operation(self, node: e.Expr) -> str:
        """The text of an expression that has no regions, once its operands have names."""
        operands = [] if isinstance(node, LEAVES) else children(node)
        names = [self._operand(part) for part in operands if isinstance(part, e.Expr | Op)]
        match node:
            case e.Call():
                return f"{names[0]}({', '.join(names[1:] + self._attributes(node.attrs))})"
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
