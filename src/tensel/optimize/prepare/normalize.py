"""Brings a module that was built by hand to the form that every other pass expects."""

from __future__ import annotations

from tensel import relax, tir
from tensel.ir.module import IRModule
from tensel.ir.transform import Pass


class Normalize(Pass):
    """Names every nested expression, and infers all struct info.

    y = R.exp(x + x)            ->      lv = R.add(x, x)
                                        y = R.exp(lv)
    """

    def transform(self, module: IRModule) -> IRModule:
        builder = relax.BlockBuilder(module)
        for var, function in module.functions_items():
            if isinstance(function, tir.PrimFunc):
                builder.update_func(var, function)
        for var, function in module.functions_items():
            if isinstance(function, relax.Function):
                builder.update_func(var, builder.normalize(function))
        return builder.get()
