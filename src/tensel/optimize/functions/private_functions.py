"""Changes the parameters of private functions, together with their calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensel import relax
from tensel.ir.module import IRModule
from tensel.ir.traversal import find_all
from tensel.relax.analysis.entries import entry_points
from tensel.relax.analysis.variables import all_bindings, all_global_vars
from tensel.relax.rewriting.rewriter import Rewriter


class Change(NamedTuple):
    """A function with other parameters, and how to get its arguments from the old ones."""

    function: relax.Function
    arguments: Callable[[Sequence[relax.Expr]], Sequence[relax.Expr]]


def private_functions(module: IRModule) -> list[str]:
    """The graph functions that only the module can call."""
    entries = set(entry_points(module))
    graphs = (name for name, each in module.definitions if isinstance(each, relax.Function))
    return [name for name in graphs if name not in entries]


def change_parameters(
    module: IRModule, change: Callable[[relax.Function], Change | None]
) -> IRModule:
    """Applies `change` to each private function that is only called, and never used as a value."""
    escaping = _used_as_values(module)
    changes = {n: change(module[n]) for n in private_functions(module) if n not in escaping}
    changed = {name: each for name, each in changes.items() if each is not None}
    for name, each in changed.items():
        module[name] = each.function
    return _CallUpdater(module, changed).apply()


def _used_as_values(module: IRModule) -> set[str]:
    found: list[relax.Expr] = []
    for _, function in module.definitions:
        if isinstance(function, relax.Function):
            found += (sequence.body for sequence in find_all(function, relax.SeqExpr))
            for binding in all_bindings(function):
                if isinstance(binding.value, relax.Call):
                    found += binding.value.args
                elif not isinstance(binding.value, relax.If | relax.Function):
                    found.append(binding.value)
    return {var.name_hint for each in found for var in all_global_vars(each)}


class _CallUpdater(Rewriter):
    def __init__(self, module: IRModule, changes: dict[str, Change]) -> None:
        super().__init__(module)
        self._changes = changes

    def visit_call_(self, op: relax.Call) -> relax.Expr:
        if not isinstance(op.op, relax.GlobalVar) or op.op.name_hint not in self._changes:
            return super().visit_call_(op)
        name, old = op.op.name_hint, list(map(self.visit_expr, op.args))
        callee = self.builder_.get().get_global_var(name)
        return relax.Call(callee, self._changes[name].arguments(old), span=op.span)
