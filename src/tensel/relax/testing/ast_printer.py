"""Prints a graph program as its tree of nodes, which script hides. The text cannot be parsed."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterable
from typing import Any

from tensel import tir
from tensel.ir.attrs import DictAttrs
from tensel.ir.expr import Op, StructInfo
from tensel.ir.node import Node
from tensel.ir.type import Type
from tensel.relax import expr as nodes
from tensel.relax import struct_info as infos
from tensel.relax.expr_functor import ExprFunctor

__all__ = ["ASTPrinter", "dump_ast"]


class ASTPrinter(ExprFunctor):
    """Prints `Class(field=value, ...)` for each node. A subclass may override any hook."""

    def __init__(
        self,
        indent_str: str = "    ",
        include_struct_info_annotations: bool = True,
        include_call_attrs: bool = True,
    ) -> None:
        self.indent_str = indent_str
        self.include_struct_info_annotations = include_struct_info_annotations
        self.include_call_attrs = include_call_attrs

    def build_list(
        self,
        members: Iterable[str],
        open_tok: str = "[",
        close_tok: str = "]",
        force_newline: bool = False,
    ) -> str:
        """A bracketed list with a member on each line. A single one-line member stays inline."""
        items = list(members)
        text = ",\n".join(items)
        if items and (force_newline or "\n" in text):
            text = f"\n{textwrap.indent(text, self.indent_str)}\n"
        return open_tok + text + close_tok

    def build_ast_node(self, nodename: str, force_newline: bool = False, **fields: str) -> str:
        members = (f"{name}={text}" for name, text in fields.items())
        return self.build_list(members, f"{nodename}(", ")", force_newline)

    def build_expr(
        self, node: nodes.Expr, nodename: str, force_newline: bool = False, **fields: str
    ) -> str:
        """Like `build_ast_node`, with the struct info last."""
        if self.include_struct_info_annotations and node.struct_info_ is not None:
            fields["struct_info"] = self.visit_struct_info_(node.struct_info_)
        return self.build_ast_node(nodename, force_newline, **fields)

    def visit_expr(self, expr: Any) -> str:
        """The text of an expression, or of any other node or field."""
        text: str
        match expr:
            case nodes.Expr():
                text = super().visit_expr(expr)
            case nodes.Binding():
                text = self.visit_binding(expr)
            case nodes.BindingBlock():
                text = self.visit_binding_block(expr)
            case StructInfo():
                text = self.visit_struct_info_(expr)
            case Type():
                text = self.visit_type_(expr)
            case tir.PrimExpr():
                text = self.visit_prim_expr_(expr)
            case DictAttrs():
                pairs = (f"{self.visit_expr(k)}: {self.visit_expr(v)}" for k, v in expr.items())
                text = self.build_list(pairs, "{", "}")
            case tuple() | list():
                text = self.build_list(map(self.visit_expr, expr))
            case _:
                text = json.dumps(expr, ensure_ascii=False) if isinstance(expr, str) else str(expr)
        return text

    def _fields(self, node: Node, names: Iterable[str]) -> dict[str, str]:
        values = {name: getattr(node, name) for name in names}
        return {
            name: value if name == "dtype" else self.visit_expr(value)
            for name, value in values.items()
            if value is not None
        }

    def _expr(self, op: Any, *names: str) -> str:
        names = names or tuple(name for name in op._fields if name != "struct_info_")
        return self.build_expr(op, type(op).__name__, False, **self._fields(op, names))

    def _node(self, node: Node, *names: str) -> str:
        fields = self._fields(node, names or node._fields)
        return self.build_ast_node(type(node).__name__, False, **fields)

    visit_var_ = visit_dataflow_var_ = visit_global_var_ = visit_tuple_ = _expr
    visit_tuple_getitem_ = visit_seq_expr_ = visit_if_ = visit_shape_expr_ = _expr
    visit_prim_value_ = visit_string_imm_ = _expr
    visit_var_binding_ = visit_match_cast_ = visit_type_ = _node

    def visit_constant_(self, op: nodes.Constant) -> str:
        return self.build_expr(op, "Constant", True, data=str(op.array))

    def visit_data_type_imm_(self, op: nodes.DataTypeImm) -> str:
        return self.build_expr(op, "DataTypeImm", False, value=op.value)

    def visit_op_(self, op: Op) -> str:
        return self._node(op)

    def visit_extern_func_(self, op: nodes.ExternFunc) -> str:
        return self._node(op, "global_symbol")

    def visit_prim_func_(self, op: tir.PrimFunc) -> str:
        return self.build_expr(op, "PrimFunc", True, value=f"`{op.script()}`")

    def visit_prim_expr_(self, prim_expr: tir.PrimExpr) -> str:
        return self.build_ast_node("PrimExpr", False, value=f"`{prim_expr}`")

    def visit_function_(self, op: nodes.Function) -> str:
        attrs = ["attrs"] if op.attrs else []
        return self._expr(op, "params", "body", "ret_struct_info", "is_pure", *attrs)

    def visit_call_(self, op: nodes.Call) -> str:
        infos = ["sinfo_args"] if op.sinfo_args else []
        attrs = ["attrs"] if self.include_call_attrs else []
        return self._expr(op, "op", "args", *infos, *attrs)

    def _block(self, block: nodes.BindingBlock) -> str:
        bindings = self.build_list(map(self.visit_binding, block.bindings), force_newline=True)
        return self.build_ast_node(type(block).__name__, False, bindings=bindings)

    visit_binding_block_ = visit_dataflow_block_ = _block

    def visit_struct_info_(self, struct_info_node: StructInfo) -> str:
        match info := struct_info_node:
            case infos.PrimStructInfo():
                return self._node(info, "dtype")
            case infos.ShapeStructInfo():
                return self._node(info, "ndim", "values")
            case infos.TensorStructInfo():
                return self._node(info, "dtype", "shape" if info.shape else "ndim", "vdevice")
            case infos.FuncStructInfo():
                return self._node(info, "params", "ret", "purity")
        return self._node(info)


def dump_ast(
    exp: Node,
    indent_str: str = "    ",
    include_struct_info_annotations: bool = True,
    include_call_attrs: bool = True,
) -> str:
    """The tree of an expression, a binding, a block, struct info or a static type."""
    printer = ASTPrinter(indent_str, include_struct_info_annotations, include_call_attrs)
    return printer.visit_expr(exp)
