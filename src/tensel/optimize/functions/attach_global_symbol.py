"""Makes every function of a module public."""

from __future__ import annotations

from tensel import relax
from tensel.ir.module import IRModule
from tensel.ir.transform import Pass


class AttachGlobalSymbol(Pass):
    """Gives each private function its name as its `global_symbol`.

    @R.function(private=True)       ->      @R.function
    """

    def transform(self, module: IRModule) -> IRModule:
        for name, function in module.definitions:
            if not isinstance(function, relax.ExternFunc) and "global_symbol" not in function.attrs:
                module[name] = function.with_attr("global_symbol", name)
        return module
