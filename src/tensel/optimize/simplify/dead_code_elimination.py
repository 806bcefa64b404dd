"""Dead code elimination, of bindings and of whole functions."""

from __future__ import annotations

from collections.abc import Iterable

from tensel import relax
from tensel.ir.module import IRModule
from tensel.ir.transform import Pass
from tensel.relax.analysis.effects import remove_all_unused, remove_unused_computations
from tensel.relax.analysis.entries import entry_points
from tensel.relax.analysis.variables import all_global_vars
from tensel.relax.analysis.writes import writing_functions


class DeadCodeElimination(Pass):
    """Removes unused pure bindings, and functions that no public or entry function reaches.

    a = R.exp(x)
    y = R.log(x)                    ->      y = R.log(x)
    return y                                return y
    """

    def __init__(self, entry_functions: Iterable[str] | None = None) -> None:
        super().__init__(opt_level=1)
        self._entries = list(entry_functions or ())

    def transform(self, module: IRModule) -> IRModule:
        waiting, reached = entry_points(module), set()
        if self._entries:
            waiting = [n for n in waiting if "global_symbol" in module[n].attrs] + self._entries
        writers = writing_functions(module)
        while waiting:
            if (name := waiting.pop()) not in reached:
                reached.add(name)
                prune = remove_unused_computations if name in writers else remove_all_unused
                module[name] = prune(module[name])
                waiting += (var.name_hint for var in all_global_vars(module[name]))
        for name, function in module.definitions:
            if name not in reached and not isinstance(function, relax.ExternFunc):
                del module[name]
        return module
