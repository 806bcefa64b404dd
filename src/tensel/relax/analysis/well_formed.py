"""Checks the rules of the graph IR that no single node's constructor can.

- Scope: a variable is defined once. Variables and symbols are used only where they are visible, and
  no two global functions share a symbol.
- Normal form: operands are leaves, and a `SeqExpr` is only a body or a branch.
- Purity: a dataflow block has no `If`, and neither it nor a pure function makes an impure call.
- Struct info: what a variable or a call states is a base of what is inferred for its value.
"""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tensel import tir
from tensel.error import ModelError
from tensel.ir.expr import GlobalVar, Op, StructInfo
from tensel.ir.module import IRModule
from tensel.ir.node import Node
from tensel.ir.scoped_tables import scoped
from tensel.ir.span import Span
from tensel.ir.traversal import children
from tensel.relax import lattice
from tensel.relax.block_builder import BlockBuilder
from tensel.relax.expr import (
    Binding,
    Call,
    DataflowBlock,
    DataflowVar,
    Expr,
    Function,
    If,
    MatchCast,
    SeqExpr,
    Tuple,
    TupleGetItem,
    Var,
    is_leaf,
)
from tensel.relax.inference import infer_call, is_pure
from tensel.relax.op.program.calls import CallTIR
from tensel.relax.signature import describe
from tensel.relax.struct_info import FuncStructInfo
from tensel.tir.analysis import variables

_log = logging.getLogger(__name__)


class Violation(NamedTuple):
    message: str
    span: Span | None


def well_formed(obj: IRModule | Function, check_struct_info: bool = True) -> bool:
    """Whether a module or a function keeps the graph IR's rules. Each broken rule is logged."""
    found = violations(obj, check_struct_info)
    for violation in found:
        _log.warning("not well formed: %s", violation.message)
    return not found


def violations(obj: IRModule | Function, check_struct_info: bool = True) -> list[Violation]:
    """Every broken rule. A function on its own may name any global."""
    checker = _Checker(obj if isinstance(obj, IRModule) else None, check_struct_info)
    if isinstance(obj, IRModule):
        for var, function in obj.functions.items():
            checker.check_global(var.name_hint, function)
    else:
        checker.check(obj)
    return checker.found


class _Checker:
    """Walks functions in order of evaluation, and collects violations in `found`."""

    def __init__(self, module: IRModule | None, check_struct_info: bool) -> None:
        self.found: list[Violation] = []
        self._module = module
        self._builder = BlockBuilder(module)
        self._check_struct_info = check_struct_info
        self._visible: dict[Any, None] = {}
        self._ever_defined: set[Var] = set()
        self._symbol_owner: dict[tir.Var, str] = {}
        self._function = ""
        self._span: Span | None = None
        self._in_dataflow = False
        self._must_be_pure = False

    def _report(self, message: str) -> None:
        where = f"in {self._function}: " if self._function else ""
        self.found.append(Violation(where + message, self._span))

    @contextmanager
    def _scope(self) -> Iterator[None]:
        state = self._in_dataflow, self._must_be_pure
        with scoped(self._visible):
            yield
        self._in_dataflow, self._must_be_pure = state

    def check_global(self, name: str, function: Any) -> None:
        self._function, self._span = name, function.span
        if isinstance(function, Function):
            if (symbol := function.attrs.get("global_symbol", name)) != name:
                self._report(f"the global_symbol {symbol!r} is not the function's name")
            self.check(function)

    def check(self, expr: Expr) -> None:
        if self._check_struct_info and expr.struct_info_ is None and not isinstance(expr, Op):
            self._report(f"a {type(expr).__name__} has no struct info")
        match expr:
            case Var():
                if expr not in self._visible:
                    self._report(f"the variable {expr.name_hint} is not defined here")
            case GlobalVar():
                if self._module is not None and expr not in self._module:
                    self._report(f"the module has no function {expr.name_hint}")
            case Function():
                self._check_function(expr)
            case If():
                if self._in_dataflow:
                    self._report("a dataflow block cannot hold an If")
                self._check_leaves([expr.cond], "a condition")
                self._check_sequence(expr.true_branch)
                self._check_sequence(expr.false_branch)
            case Call():
                self._check_call(expr)
            case Tuple() | TupleGetItem():
                self._check_leaves(children(expr), "a tuple and its fields")
            case SeqExpr():
                self._report("a SeqExpr can only be a function's body or a branch")
            case tir.PrimFunc():
                self._report("a loop function cannot be inline: add it to the module")
            case _:
                self._check_mentions(expr)

    def _check_leaves(self, exprs: Iterable[Any], role: str) -> None:
        for expr in exprs:
            if is_leaf(expr) or isinstance(expr, SeqExpr | tir.PrimFunc):
                self.check(expr)
            else:
                self._report(
                    f"{role} must be bound to a variable first, but is a {type(expr).__name__}"
                )

    def _check_mentions(self, node: Node | None) -> None:
        """Checks the symbols and shape variables in struct info, a shape or a prim value."""
        if isinstance(node, tir.PrimExpr):
            for symbol in variables(node):
                if symbol not in self._visible:
                    self._report(f"the symbol {symbol.name} is not defined here")
        elif isinstance(node, Var):
            self.check(node)
        elif isinstance(node, FuncStructInfo):
            with self._scope():
                self._visible.update(dict.fromkeys(lattice.definable_symbols(node.params or ())))
                for child in children(node):
                    self._check_mentions(child)
        elif node is not None:
            for child in children(node):
                self._check_mentions(child)

    def _define_symbols(self, infos: Iterable[StructInfo]) -> None:
        for symbol in lattice.definable_symbols(infos):
            if (owner := self._symbol_owner.setdefault(symbol, self._function)) != self._function:
                self._report(f"the symbol {symbol.name} is defined in {owner} too")
            self._visible[symbol] = None

    def _define(self, var: Var) -> None:
        if var in self._ever_defined:
            self._report(f"the variable {var.name_hint} is defined more than once")
        if isinstance(var, DataflowVar) and not self._in_dataflow:
            self._report(
                f"the dataflow variable {var.name_hint} is defined outside a dataflow block"
            )
        if self._check_struct_info and var.struct_info_ is None:
            self._report(f"the variable {var.name_hint} has no struct info")
        self._check_mentions(var.struct_info_)
        self._ever_defined.add(var)
        self._visible[var] = None

    def _check_function(self, function: Function) -> None:
        force_pure = bool(function.attrs.get("relax.force_pure"))
        if force_pure and not function.is_pure:
            self._report("relax.force_pure is set on a function that is declared impure")
        with self._scope():
            self._in_dataflow, self._must_be_pure = False, function.is_pure and not force_pure
            self._define_symbols(param.struct_info for param in function.params)
            for param in function.params:
                self._define(param)
            self._check_mentions(function.ret_struct_info)
            self._check_sequence(function.body)
        result, declared = function.body.struct_info_, function.ret_struct_info
        if result is not None and not lattice.struct_info_base_check(declared, result):
            self._report(f"the result is {describe(result)}, but is declared {describe(declared)}")

    def _check_sequence(self, sequence: SeqExpr) -> None:
        with self._scope():
            for block in sequence.blocks:
                self._in_dataflow = isinstance(block, DataflowBlock)
                for binding in block.bindings:
                    self._check_binding(binding)
                for binding in block.bindings:
                    if isinstance(binding.var, DataflowVar):
                        self._visible.pop(binding.var, None)
            self._in_dataflow = False
            self._check_leaves([sequence.body], "a result")

    def _check_binding(self, binding: Binding) -> None:
        var, value = binding.var, binding.value
        self._span = binding.span or value.span or self._span
        if isinstance(value, Function):  # It may call itself.
            self._define(var)
        self.check(value)
        if isinstance(binding, MatchCast):
            self._define_symbols([binding.struct_info])
            self._check_mentions(binding.struct_info)
        if not isinstance(value, Function):
            self._define(var)
        actual = binding.struct_info if isinstance(binding, MatchCast) else value.struct_info_
        if self._check_struct_info and var.struct_info_ is not None and actual is not None:
            self._check_claim(f"the variable {var.name_hint}", var.struct_info, actual)

    def _check_claim(self, subject: str, claimed: StructInfo, actual: StructInfo) -> None:
        """Reports stated struct info that does not follow from the inferred struct info."""
        if not lattice.is_base_of(claimed, actual):
            self._report(f"{subject} is said to be {describe(claimed)}, but is {describe(actual)}")

    def _check_call(self, call: Call) -> None:
        before = len(self.found)
        self._check_leaves([call.op], "a callee")
        self._check_leaves(call.args, "an argument")
        for info in call.sinfo_args:
            self._check_mentions(info)
        if len(self.found) > before or any(arg.struct_info_ is None for arg in call.args):
            return
        try:
            if (self._in_dataflow or self._must_be_pure) and not is_pure(call):
                place = "a dataflow block" if self._in_dataflow else "a pure function"
                self._report(f"{place} cannot hold an impure call")
            if self._check_struct_info and call.struct_info_ is not None:
                self._check_claim("a call", call.struct_info, infer_call(call, self._builder))
                if call.op is CallTIR.op:
                    CallTIR().check_signature(call)
        except ModelError as error:
            self._report(str(error))
