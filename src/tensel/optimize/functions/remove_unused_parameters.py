"""Removes the parameters that a private function does not read."""

from __future__ import annotations

from collections.abc import Sequence

from tensel import relax, tir
from tensel.ir.module import IRModule
from tensel.ir.transform import Pass
from tensel.ir.traversal import find_all
from tensel.optimize.functions.private_functions import Change, change_parameters
from tensel.relax.analysis.variables import used_vars
from tensel.relax.lattice import definable_symbols


class RemoveUnusedParameters(Pass):
    """A parameter stays if it alone defines a symbol that the function needs.

    def f(a, b): return a               def f(a): return a
    y = cls.f(x, w)             ->      y = cls.f(x)
    """

    def transform(self, module: IRModule) -> IRModule:
        return change_parameters(module, _without_unused)


def _without_unused(function: relax.Function) -> Change | None:
    params = function.params
    infos = [function.ret_struct_info, *(param.struct_info for param in params)]
    kept = {var for part in (function.body, *infos) for var in used_vars(part)} & set(params)
    parts = [function.body, function.ret_struct_info]
    while True:
        kept_infos = [param.struct_info for param in params if param in kept]
        missing = set(find_all([parts, kept_infos], tir.Var)) - set(definable_symbols(kept_infos))
        definers = (p for p in params if missing.intersection(definable_symbols([p.struct_info])))
        if (definer := next(definers, None)) is None:
            break
        kept.add(definer)
    if len(kept) == len(params):
        return None

    def arguments(old: Sequence[relax.Expr]) -> list[relax.Expr]:
        return [arg for param, arg in zip(params, old, strict=True) if param in kept]

    return Change(function.replace(params=arguments(params)), arguments)
