"""Moves each group of kernel calls that should be one kernel into a function of its own."""

from __future__ import annotations

import string
from collections import Counter
from typing import Any

from tensel import relax, tir
from tensel.ir.module import IRModule
from tensel.ir.span import merge_spans
from tensel.ir.transform import Pass, PassContext
from tensel.ir.traversal import find_all, substitute
from tensel.optimize.fusion.grouping import Group, find_groups
from tensel.optimize.fusion.kernel_calls import KernelCall, KernelCallRecognizer
from tensel.relax.analysis.variables import count_uses
from tensel.relax.analysis.writes import functions_without_writes
from tensel.relax.lattice import definable_symbols
from tensel.relax.rewriting.rewriter import Rewriter


class _Fuser(Rewriter):
    def __init__(self, mod: IRModule) -> None:
        super().__init__(mod)
        self._recognizer = KernelCallRecognizer(mod)
        self._uses: Counter[relax.Var] = Counter()
        self._groups: dict[relax.Binding, Group] = {}

    def visit_function_(self, op: relax.Function) -> relax.Expr:
        if op.attrs.get("Primitive"):
            return op
        outer, self._uses = self._uses, count_uses(op)
        fused = super().visit_function_(op)
        self._uses = outer
        return fused

    def visit_binding_block(self, block: relax.BindingBlock) -> Any:
        for group in find_groups(block.bindings, self._uses, self._recognizer):
            if len(group) > 1:
                self._groups.update(dict.fromkeys(group, group))
        return super().visit_binding_block(block)

    def visit_var_binding_(self, binding: relax.VarBinding) -> None:
        if (group := self._groups.get(binding)) is None:
            super().visit_var_binding_(binding)
        elif binding is next(reversed(group)):  # The group runs where its last member stood.
            self.rebind(binding, self.visit_expr(self._outline(group, binding.value.struct_info)))

    def _outline(self, group: Group, result: relax.StructInfo) -> relax.Call:
        """Adds a function that computes the group to the module, and returns a call of it."""
        calls_by_var = {member.var: call for member, call in group.items()}
        operands = dict.fromkeys(arg for call in group.values() for arg in call.inputs)
        args = [arg for arg in operands if arg not in calls_by_var]
        infos = [arg.struct_info for arg in args]
        symbols = find_all([infos, [(c.result, c.scalars) for c in group.values()]], tir.Var)
        defined = set(definable_symbols(infos))
        if free_symbols := [symbol for symbol in symbols if symbol not in defined]:
            args.append(relax.ShapeExpr(free_symbols))
        function = _as_function(
            args, calls_by_var, {symbol: symbol.replace() for symbol in symbols}
        )
        kinds = dict.fromkeys(call.name.name_hint.rstrip(string.digits) for call in group.values())
        name = self.builder_.add_func(function, "_".join(["fused", *kinds]))
        call = relax.Call(name, args, span=merge_spans(member.value.span for member in group))
        relax.update_struct_info(call, result)
        return call


def _as_function(
    args: list[relax.Expr], calls_by_var: dict[relax.Var, KernelCall], fresh: dict[tir.Var, tir.Var]
) -> relax.Function:
    """The group as a "Primitive" function of `args`, with `fresh` in place of its symbols."""
    inner = {
        arg: relax.Var(f"x{index}", substitute(arg.struct_info, fresh))
        for index, arg in enumerate(args)
    }
    params, bindings = list(inner.values()), []
    for position, (var, call) in enumerate(calls_by_var.items(), 1):
        info, scalars = substitute((call.result, call.scalars), fresh)
        value = relax.call_tir(
            call.name, [inner[arg] for arg in call.inputs], info, scalars or None
        )
        relax.update_struct_info(value, info)
        kind = relax.Var if position == len(calls_by_var) else relax.DataflowVar
        inner[var] = kind(var.name_hint, info)
        bindings.append(relax.VarBinding(inner[var], value))
    body = relax.SeqExpr([relax.DataflowBlock(bindings)], bindings[-1].var)
    relax.update_struct_info(body, bindings[-1].var.struct_info)
    return relax.Function(params, body, attrs={"Primitive": True})


class FuseOps(Pass):
    """Groups calls as `grouping` decides. `FuseTIR` then makes one loop function of each group.

    a = R.call_tir(cls.matmul, (x, w))
    y = R.call_tir(cls.relu, (a,))          ->      y = cls.fused_matmul_relu(x, w)

    Level 0 fuses nothing. -1 stands for the `opt_level` of the context in which it is called.
    """

    def __init__(self, fuse_opt_level: int = -1) -> None:
        super().__init__()
        self._level = fuse_opt_level

    def __call__(self, mod: IRModule) -> IRModule:
        if self._level == -1:
            return FuseOps(max(PassContext.current().opt_level, 0))(mod)
        return super().__call__(mod)

    def transform(self, module: IRModule) -> IRModule:
        return _Fuser(module).apply(functions_without_writes(module)) if self._level else module
