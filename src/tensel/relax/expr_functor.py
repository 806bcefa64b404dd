"""Visitor and mutator base classes for passes that go through a graph function node by node."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from tensel import tir
from tensel.arith import Analyzer
from tensel.error import ModelError
from tensel.ir import summary
from tensel.ir.expr import GlobalVar, Op, StructInfo
from tensel.ir.module import IRModule
from tensel.ir.node import Node
from tensel.ir.traversal import children, map_children, substitute
from tensel.relax.block_builder import BlockBuilder
from tensel.relax.expr import (
    Binding,
    BindingBlock,
    Call,
    Constant,
    DataflowBlock,
    DataflowVar,
    DataTypeImm,
    Expr,
    ExternFunc,
    Function,
    If,
    MatchCast,
    PrimValue,
    SeqExpr,
    StringImm,
    Tuple,
    TupleGetItem,
    Var,
    VarBinding,
)
from tensel.relax.lattice import BaseCheckResult, struct_info_base_check
from tensel.relax.normalizer import check_castable
from tensel.relax.struct_info import ObjectStructInfo, ShapeExpr
from tensel.tir.analysis import variables

__all__ = ["ExprFunctor", "PyExprMutator", "PyExprVisitor", "mutator", "visitor"]

Class = TypeVar("Class", bound=type)

_HOOKS: dict[type, str] = {
    Constant: "visit_constant_",
    Tuple: "visit_tuple_",
    Var: "visit_var_",
    DataflowVar: "visit_dataflow_var_",
    ShapeExpr: "visit_shape_expr_",
    ExternFunc: "visit_extern_func_",
    GlobalVar: "visit_global_var_",
    Function: "visit_function_",
    Call: "visit_call_",
    SeqExpr: "visit_seq_expr_",
    If: "visit_if_",
    Op: "visit_op_",
    TupleGetItem: "visit_tuple_getitem_",
    PrimValue: "visit_prim_value_",
    StringImm: "visit_string_imm_",
    DataTypeImm: "visit_data_type_imm_",
    tir.PrimFunc: "visit_prim_func_",
}
# The methods through which a mutator can change a leaf, other than by `set_var_remap`.
_LEAF_HOOKS = (
    *(_HOOKS[kind] for kind in (Constant, Var, DataflowVar, ShapeExpr, GlobalVar, Op, PrimValue)),
    "visit_expr",
    "visit_prim_expr",
)


def visitor(cls: Class) -> Class:
    """Marks a visitor or a mutator. The class works the same without it."""
    type.__setattr__(cls, "_cls", cls)  # Programs for TVM subclass `Visitor._cls`.
    return cls


mutator = visitor


class ExprFunctor:
    """Sends each node to the method named after its class, such as `visit_call_`."""

    def _dispatch(self, expr: Expr) -> Any:
        if (name := _HOOKS.get(type(expr))) is None:
            raise ModelError(f"expected a graph expression, not {type(expr).__name__}")
        return self._hook(name, expr)

    def _hook(self, name: str, node: Node) -> Any:
        if (method := getattr(self, name, None)) is None:
            raise NotImplementedError(f"{type(self).__name__} has no method {name}")
        return method(node)

    def visit_expr(self, expr: Expr) -> Any:
        return self._dispatch(expr)

    def visit_binding(self, binding: Binding) -> Any:
        is_cast = isinstance(binding, MatchCast)
        return self._hook("visit_match_cast_" if is_cast else "visit_var_binding_", binding)

    def visit_binding_block(self, block: BindingBlock) -> Any:
        is_dataflow = isinstance(block, DataflowBlock)
        return self._hook("visit_dataflow_block_" if is_dataflow else "visit_binding_block_", block)

    def visit_var_def(self, var: Var) -> Any:
        is_dataflow = isinstance(var, DataflowVar)
        return self._hook("visit_dataflow_var_def_" if is_dataflow else "visit_var_def_", var)


class PyExprVisitor(ExprFunctor):
    """Visits every expression in order of evaluation. Subclasses override the hooks they need."""

    def _visit_operands(self, op: Node) -> None:
        for child in children(op):
            if isinstance(child, Expr):
                self.visit_expr(child)
            elif isinstance(child, tir.PrimExpr):
                self.visit_prim_expr(child)
            elif isinstance(child, StructInfo):
                self._visit_operands(child)

    def visit_prim_expr(self, expr: tir.PrimExpr) -> None:
        """Called on each dimension and scalar value in an expression or a `match_cast`."""

    def _visit_nothing(self, op: Node) -> None:
        pass

    visit_call_ = visit_tuple_ = visit_tuple_getitem_ = visit_if_ = _visit_operands
    visit_shape_expr_ = visit_prim_value_ = _visit_operands
    visit_constant_ = visit_var_ = visit_extern_func_ = _visit_nothing
    visit_global_var_ = visit_op_ = visit_string_imm_ = _visit_nothing
    visit_data_type_imm_ = visit_prim_func_ = visit_var_def_ = _visit_nothing

    def visit_dataflow_var_(self, op: DataflowVar) -> None:
        self.visit_var_(op)

    def visit_dataflow_var_def_(self, var: DataflowVar) -> None:
        self.visit_var_def_(var)

    def visit_function_(self, op: Function) -> None:
        for param in op.params:
            self.visit_var_def(param)
        self.visit_expr(op.body)

    def visit_seq_expr_(self, op: SeqExpr) -> None:
        for block in op.blocks:
            self.visit_binding_block(block)
        self.visit_expr(op.body)

    def _visit_bindings(self, block: BindingBlock) -> None:
        for binding in block.bindings:
            self.visit_binding(binding)

    def _visit_value_then_var(self, binding: Binding) -> None:
        self.visit_expr(binding.value)
        if isinstance(binding, MatchCast):
            self._visit_operands(binding.struct_info)
        self.visit_var_def(binding.var)

    visit_binding_block_ = visit_dataflow_block_ = _visit_bindings
    visit_var_binding_ = visit_match_cast_ = _visit_value_then_var


class PyExprMutator(ExprFunctor):
    """Rebuilds a function through `builder_`, so that struct info follows every change.

    A hook returns the replacement for its node, which may nest new calls or emit bindings.
    `visit_expr_post_order` gives the node with only its operands rewritten.
    """

    def __init__(self, mod: IRModule | None = None) -> None:
        self.builder_ = BlockBuilder(mod)
        self._remap: dict[Var, Expr] = {}
        own = type(self)
        self._has_leaf_hook = any(
            getattr(own, n) is not getattr(PyExprMutator, n) for n in _LEAF_HOOKS
        )

    def visit_expr(self, expr: Expr) -> Expr:
        return self.builder_.normalize(self._dispatch(expr))

    def visit_expr_post_order(self, expr: Any) -> Any:
        return self.builder_.normalize(getattr(PyExprMutator, _HOOKS[type(expr)])(self, expr))

    def set_var_remap(self, vid: Var, var: Expr) -> None:
        """Makes later uses of one variable refer to another, or to any leaf."""
        self._remap[vid] = var

    def get_var_remap(self, vid: Var) -> Expr | None:
        return self._remap.get(vid)

    def lookup_binding(self, var: Expr) -> Expr | None:
        return self.builder_.lookup_binding(var)

    def with_struct_info(self, var: Var, struct_info: StructInfo) -> Var:
        """`var` if it has this struct info, or else a copy of `var` that does."""
        if var.struct_info_ is struct_info or var.struct_info_ == struct_info:
            return var
        return var.replace(struct_info_=struct_info)

    def visit_prim_expr(self, expr: tir.PrimExpr) -> tir.PrimExpr:
        """Rewrites each dimension and scalar value, including those inside struct info."""
        return expr

    def _visit_child(self, child: Node) -> Node:
        if not self._has_leaf_hook:  # Most children are leaves, which then need no dispatch.
            leaf = self._remap.get(child, child) if isinstance(child, Var) else child
            if isinstance(leaf, (Var, Constant, GlobalVar)):
                if leaf.struct_info_ is not None:
                    return leaf
            elif (
                leaf is child
                and leaf._summary != summary.ANYTHING
                and not isinstance(leaf, tir.PrimFunc)
            ):
                return leaf
        if isinstance(child, Expr):
            return self.visit_expr(child)
        if isinstance(child, tir.PrimExpr):
            return self.visit_prim_expr(child)
        if isinstance(child, StructInfo):
            return map_children(child, self._visit_child)
        return child

    def _rebuild(self, op: Any) -> Expr:
        rebuilt: Expr = map_children(op, self._visit_child)
        return rebuilt

    def _keep(self, op: Any) -> Expr:
        kept: Expr = op
        return kept

    visit_tuple_ = visit_tuple_getitem_ = _rebuild
    visit_shape_expr_ = visit_prim_value_ = _rebuild
    visit_constant_ = visit_extern_func_ = visit_global_var_ = visit_op_ = _keep
    visit_string_imm_ = visit_data_type_imm_ = visit_prim_func_ = _keep

    def visit_call_(self, op: Call) -> Expr:
        call, info = self._rebuild(op), op.struct_info_
        # If only the call's struct info would change, copy the call so that it is inferred again.
        is_stale = call is op and info is not None and self._visit_child(info) is not info
        return op.replace() if is_stale else call

    def visit_var_(self, op: Var) -> Expr:
        return self._remap.get(op, op)

    def visit_dataflow_var_(self, op: DataflowVar) -> Expr:
        return self.visit_var_(op)

    def visit_var_def_(self, var: Var) -> Var:
        return map_children(var, self._visit_child)

    def visit_dataflow_var_def_(self, var: DataflowVar) -> Var:
        return self.visit_var_def_(var)

    def _define(self, old: Var, new: Var) -> Var:
        if new is not old:
            self._remap[old] = new
        return new

    def visit_function_(self, op: Function) -> Expr:
        params = [self._define(param, self.visit_var_def(param)) for param in op.params]
        body = self.visit_with_new_scope(op.body, params)
        if body is op.body and params == list(op.params):
            return op
        ret = self._visit_child(op.ret_struct_info)
        assert isinstance(ret, StructInfo)
        if struct_info_base_check(ret, body.struct_info) == BaseCheckResult.FAIL_L0:
            ret = ObjectStructInfo()  # The pass changed what the function returns.
        return op.replace(params=params, body=body, ret_struct_info=ret)

    def visit_if_(self, op: If) -> Expr:
        cond = self.visit_expr(op.cond)
        first, second = map(self.visit_with_new_scope, (op.true_branch, op.false_branch))
        return op if [cond, first, second] == children(op) else If(cond, first, second, op.span)

    def visit_with_new_scope(self, expr: Any, params: list[Var] | None = None) -> Expr:
        """Visits a body or a branch, outside of which its bindings and symbols are not visible."""
        self.builder_.begin_scope(params)
        self.builder_._begin_binding_block()
        result = self.visit_expr(expr)
        prologue = self.builder_._end_block()
        if prologue.bindings:
            result = self.builder_.normalize(SeqExpr([prologue], result))
        self.builder_.end_scope()
        return result

    def visit_seq_expr_(self, op: SeqExpr) -> Expr:
        self.builder_.begin_scope()
        blocks = [self.visit_binding_block(block) for block in op.blocks]
        self.builder_._begin_binding_block()
        body = self.visit_expr(op.body)
        last = self.builder_._end_block()
        self.builder_.end_scope()
        same_blocks = [b.bindings for b in blocks] == [b.bindings for b in op.blocks]
        if same_blocks and body is op.body and not last.bindings:
            return op
        return SeqExpr([*blocks, last], body, op.span)

    def _visit_bindings(self, block: BindingBlock, begin: Callable[[], None]) -> BindingBlock:
        begin()
        for binding in block.bindings:
            self.visit_binding(binding)
        return self.builder_._end_block()

    def visit_binding_block_(self, block: BindingBlock) -> BindingBlock:
        return self._visit_bindings(block, self.builder_._begin_binding_block)

    def visit_dataflow_block_(self, block: DataflowBlock) -> BindingBlock:
        return self._visit_bindings(block, self.builder_._begin_dataflow_block)

    def visit_var_binding_(self, binding: VarBinding) -> None:
        if isinstance(binding.value, Function):
            self._visit_local_function(binding)
        else:
            self.rebind(binding, self.visit_expr(binding.value))

    def _visit_local_function(self, binding: VarBinding) -> None:
        """Rewrites the binding of a local function, which may call itself.

        So its variable is defined first, and is replaced in the body if the signature then changes.
        """
        var = self.visit_var_def(binding.var)
        if var.struct_info_ is None:
            var = self.with_struct_info(var, binding.value.struct_info)
        self._define(binding.var, var)
        value = self.visit_expr(binding.value)
        if not var.struct_info.is_base_of(value.struct_info):
            stale, var = var, self._define(binding.var, var.replace(struct_info_=value.struct_info))
            value = Substitution({stale: var}, self.builder_.get()).visit_expr(value)
        is_same = var is binding.var and value is binding.value
        self.builder_.emit_normalized(binding if is_same else binding.replace(var=var, value=value))

    def rebind(self, binding: Binding, value: Expr) -> None:
        """Emits `binding` with a new, normalised value, and that value's struct info."""
        var = self.visit_var_def(binding.var)
        if var.struct_info_ is None or value is not binding.value:
            var = self.with_struct_info(var, value.struct_info)
        if var is not binding.var or value is not binding.value:
            binding = VarBinding(self._define(binding.var, var), value, binding.span)
        self.builder_.emit_normalized(binding)

    def visit_match_cast_(self, binding: MatchCast) -> None:
        value, info = self.visit_expr(binding.value), self._visit_child(binding.struct_info)
        assert isinstance(info, StructInfo)
        var = self._define(
            binding.var, self.with_struct_info(self.visit_var_def(binding.var), info)
        )
        if (var, value) != (binding.var, binding.value) or info is not binding.struct_info:
            check_castable(value.struct_info, info)
            binding = MatchCast(var, value, info, binding.span)
        self.builder_.emit_normalized(binding)


class Substitution(PyExprMutator):
    """Replaces variables by leaves and symbols by expressions, and infers struct info again."""

    def __init__(self, values: Mapping[Any, Any], mod: IRModule | None = None) -> None:
        super().__init__(mod)
        self._remap.update((var, value) for var, value in values.items() if isinstance(var, Var))
        self._symbols = {var: value for var, value in values.items() if isinstance(var, tir.Var)}
        self._analyzer = Analyzer()

    def visit_prim_expr(self, expr: tir.PrimExpr) -> tir.PrimExpr:
        if not self._symbols:
            return expr
        # Pass only the symbols used here: `substitute` reads its whole map, which may have
        # thousands.
        used = (var for var in variables(expr) if var in self._symbols)
        bound = substitute(expr, {var: self._symbols[var] for var in used})
        return expr if bound is expr else self._analyzer.simplify(bound)
