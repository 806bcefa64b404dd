"""Parses a `Definition` into a function, and the members of a class into a module."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tensel import relax, tir
from tensel.error import ModelError
from tensel.ir.expr import BaseFunc, GlobalVar, VDevice
from tensel.ir.garbage_collection import collecting_rarely
from tensel.ir.module import IRModule
from tensel.ir.traversal import post_order
from tensel.script.parsing.checks import check, check_loops
from tensel.script.parsing.graph import GraphParser
from tensel.script.parsing.loops import LoopParser
from tensel.script.parsing.source import Definition

# The class members in which `I.module_attrs` and `I.module_global_infos` store their arguments.
ATTRS, GLOBAL_INFOS = "__module_attrs__", "__module_global_infos__"


@collecting_rarely()
def parse_function(definition: Definition, is_checked: bool = True) -> BaseFunc:
    """A function outside any module. A graph function may call itself by name."""
    name = definition.node.name
    is_checked &= definition.options.get("check_well_formed", True)
    if definition.kind == LoopParser.kind:
        loops = LoopParser(definition, None).parse(name)
        if is_checked:
            check_loops(loops, definition)
        return loops
    # The name means this function, and not an earlier one that it is about to replace.
    if isinstance(definition.captured.get(name), BaseFunc | None):
        itself = {name: _declare(name, GraphParser(definition, None))}
        definition = replace(definition, captured=definition.captured.new_child(itself))
    graph = GraphParser(definition, None).parse(name)
    if is_checked:
        check(graph, {name: definition})
    return graph


def _declare(name: str, parser: GraphParser) -> GlobalVar:
    """A global variable with the struct info of a function's signature."""
    var = GlobalVar(name)
    relax.update_struct_info(var, parser.declared_info())
    return var


class ModuleParser:
    """Parses the functions of a class into a module.

    Callees come before their callers, so a call sees the inferred result of its callee. Only
    recursive calls rely on return annotations.
    """

    def __init__(self, name: str, members: Mapping[str, Any], names: Mapping[str, str]) -> None:
        module = IRModule(None, members.get(ATTRS), members.get(GLOBAL_INFOS))
        self.builder = relax.BlockBuilder(module)
        self.vdevices: Sequence[VDevice] = module.global_infos.get("vdevice", ())
        self._members = members
        self._names = {
            key: names.get(key, key)
            for key, member in members.items()
            if isinstance(member, Definition | BaseFunc)
        }
        own: dict[str, Any] = {name: _ModuleName(name, self)}
        self._definitions = {
            key: replace(member, captured=member.captured.new_child(own))
            for key, member in members.items()
            if isinstance(member, Definition)
        }
        self._forward_declared: dict[str, GlobalVar] = {}

    def find(self, identifier: str) -> GlobalVar | None:
        """The global variable of a function, which has only its signature until it is parsed."""
        if (name := self._names.get(identifier)) is None:
            return None
        if name in self.builder.get():
            return self.builder.get().get_global_var(name)
        if name not in self._forward_declared:
            definition = self._definitions[identifier]
            is_graph = definition.kind == GraphParser.kind
            parser = GraphParser(definition, self)
            self._forward_declared[name] = _declare(name, parser) if is_graph else GlobalVar(name)
        return self._forward_declared[name]

    def member(self, identifier: str) -> Any:
        return self.find(identifier) or self._members.get(identifier)

    @collecting_rarely()
    def parse(self, is_checked: bool) -> IRModule:
        for key, name in self._names.items():
            self.builder._function_names.reserve(name)
            if key not in self._definitions:
                self.builder.update_func(name, _with_symbol(self._members[key], name))
        for key in self._callees_first():
            definition, name = self._definitions[key], self._names[key]
            kind = GraphParser if definition.kind == GraphParser.kind else LoopParser
            function = kind(definition, self).parse(name)
            wants_check = is_checked and definition.options.get("check_well_formed", True)
            if wants_check and isinstance(function, tir.PrimFunc):
                check_loops(function, definition)
            self.builder.update_func(name, function)
        module = self.builder.get().clone()
        if is_checked:
            check(module, self._definitions)
        return module

    def _callees_first(self) -> list[str]:
        """The loop functions, and then the graph functions in depth-first post-order."""
        graphs = {k: d.node for k, d in self._definitions.items() if d.kind == GraphParser.kind}

        def callees(key: str) -> list[str]:
            return [name for name in _mentioned(graphs[key]) if name in graphs]

        loops = [key for key in self._definitions if key not in graphs]
        return loops + post_order(list(graphs), callees, key=str)


def _mentioned(function: ast.FunctionDef) -> Iterator[str]:
    """Every name and attribute in a function. Its callees are among them."""
    for node in ast.walk(function):
        if isinstance(node, ast.Attribute | ast.Name):
            yield node.attr if isinstance(node, ast.Attribute) else node.id


def _with_symbol(function: BaseFunc, name: str) -> BaseFunc:
    """An already parsed function, with its `global_symbol`, if any, changed to `name`."""
    is_right = function.attrs.get("global_symbol", name) == name
    return function if is_right else function.with_attr("global_symbol", name)


class _ModuleName:
    """The value of the class's own name inside it, so that `Module.f` finds a function."""

    def __init__(self, name: str, parser: ModuleParser) -> None:
        self.__name, self.__parser = name, parser

    def __getattr__(self, identifier: str) -> Any:
        if (member := self.__parser.member(identifier)) is None:
            raise ModelError(f"{self.__name} has no function {identifier}")
        return member
