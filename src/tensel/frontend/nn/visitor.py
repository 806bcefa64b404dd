"""Rewrites a tree of modules, for example to replace each `Linear` with a quantised one."""

from __future__ import annotations

from typing import Any

from tensel.frontend.nn.effects import Effect
from tensel.frontend.nn.module import Module, ModuleDict, ModuleList
from tensel.frontend.nn.tensor import Parameter

__all__ = ["Mutator"]


class Mutator:
    """Each `visit_*` method gets a node and its path, and returns the node to put in its place."""

    def visit_module(self, name: str, node: Module) -> Any:
        return self.visit(name, node)

    def visit_modulelist(self, name: str, node: ModuleList) -> Any:
        return self.visit(name, node)

    def visit_moduledict(self, name: str, node: ModuleDict) -> Any:
        return self.visit(name, node)

    def visit_effect(self, name: str, node: Effect) -> Any:
        return node

    def visit_param(self, name: str, node: Parameter) -> Any:
        return node

    def visit(self, name: str, node: Any) -> Any:
        """Visits the members of `node`, replaces them in place, and returns `node`."""
        visitors: dict[type, Any] = {
            ModuleList: self.visit_modulelist,
            ModuleDict: self.visit_moduledict,
            Module: self.visit_module,
            Effect: self.visit_effect,
            Parameter: self.visit_param,
        }
        for key, member in node._members() if isinstance(node, Module) else ():
            if kind := next((kind for kind in visitors if isinstance(member, kind)), None):
                path = f"{name}.{key}" if name else str(key)
                node._replace_member(key, visitors[kind](path, member))
        return node
