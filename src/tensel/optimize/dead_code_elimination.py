"""Removes what no result depends on."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tensel import relax
from tensel.ir.module import IRModule
from tensel.ir.transform import Pass
from tensel.relax.analysis.entries import entry_points
from tensel.relax.analysis.variables import all_global_vars, used_vars
from tensel.relax.inference import is_pure
from tensel.relax.normalizer import merge_blocks
from tensel.relax.op.base import Require
from tensel.relax.op.definition import operator_of
from tensel.relax.struct_info import update_struct_info


class DeadCodeElimination(Pass):
    """Drops pure bindings that nothing uses, and functions that no public one reaches.

    a = R.exp(x)
    y = R.log(x)                    ->      y = R.log(x)
    return y                                return y
    """

    def __init__(self, entry_functions: Iterable[str] | None = None) -> None:
        super().__init__()
        self._entries = list(entry_functions or ())

    def transform(self, module: IRModule) -> IRModule:
        waiting, reached = [*entry_points(module), *self._entries], set()
        while waiting:
            if (name := waiting.pop()) not in reached:
                reached.add(name)
                module[name] = _prune(module[name], set())
                waiting += (var.name_hint for var in all_global_vars(module[name]))
        for name, _ in module.definitions:
            if name not in reached:
                del module[name]
        return module


def _matters(value: relax.Expr) -> bool:
    """Whether computing `value` does more than give a result."""
    if isinstance(value, relax.If):
        bindings = value.true_branch.bindings + value.false_branch.bindings
        return any(_matters(binding.value) for binding in bindings)
    is_check = isinstance(operator_of(value), Require)
    return is_check or (isinstance(value, relax.Call) and not is_pure(value))


def _prune(expr: relax.Expr, live: set[relax.Var]) -> Any:
    """`expr` without its dead bindings. Adds the variables that the rest uses to `live`."""
    pruned: relax.Expr
    match expr:
        case relax.Function():
            live.update(used_vars(expr.ret_struct_info))
            return expr.replace(body=_prune(expr.body, live))
        case relax.If():
            parts = expr.cond, expr.true_branch, expr.false_branch
            cond, first, second = (_prune(part, live) for part in parts)
            pruned = relax.If(cond, first, second, expr.span)
        case relax.SeqExpr():
            live.update(used_vars(expr.body))
            blocks = [type(block)(_live_bindings(block, live)) for block in reversed(expr.blocks)]
            pruned = relax.SeqExpr(merge_blocks(reversed(blocks)), expr.body, expr.span)
        case _:
            live.update(used_vars(expr))
            return expr
    update_struct_info(pruned, expr.struct_info)
    return pruned


def _live_bindings(block: relax.BindingBlock, live: set[relax.Var]) -> list[relax.Binding]:
    kept = []
    for binding in reversed(block.bindings):
        if binding.var in live or isinstance(binding, relax.MatchCast) or _matters(binding.value):
            live.update(used_vars(binding.var.struct_info))
            value = _prune(binding.value, live)
            kept.append(binding if value is binding.value else binding.replace(value=value))
    return kept[::-1]
