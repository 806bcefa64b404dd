"""`function_pass` and `dataflowblock_pass`, which make a pass of a user's callback."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensel.error import ArgumentError
from tensel.ir.module import IRModule
from tensel.ir.transform import CallbackPass
from tensel.relax.analysis.symbols import defined_symbolic_vars
from tensel.relax.expr import BindingBlock, DataflowBlock, DataflowVar, Function, Var
from tensel.relax.expr_functor import PyExprMutator


def map_functions(module: IRModule, rewrite: Callable[[Function], Any]) -> IRModule:
    """A copy of `module` with each graph function rewritten."""
    result = module.clone()
    for var, function in module.functions_items():
        if isinstance(function, Function):
            result[var] = rewrite(function)
    return result


class FunctionPass(CallbackPass):
    """Made of `(function, module, context) -> function`, or a class with `transform_function`."""

    method = "transform_function"

    def transform(self, module: IRModule) -> IRModule:
        return map_functions(module, lambda function: self._run(Function, function, module))


class DataflowBlockPass(CallbackPass):
    """Made of `(block, module, context) -> block`, or of a class with `transform_dataflowblock`.

    The new block must define the symbols of the old one, and outputs of the same names.
    """

    method = "transform_dataflowblock"

    def transform(self, module: IRModule) -> IRModule:
        return map_functions(module, _BlockMutator(module, self).visit_expr)


function_pass = FunctionPass._decorator
dataflowblock_pass = DataflowBlockPass._decorator


def _outputs(block: BindingBlock) -> list[Var]:
    return [each.var for each in block.bindings if not isinstance(each.var, DataflowVar)]


class _BlockMutator(PyExprMutator):
    """Runs the callback on each dataflow block, and maps the old outputs to the new by name."""

    def __init__(self, mod: IRModule, owner: CallbackPass) -> None:
        super().__init__(mod)
        self._module, self._owner, self._name = mod, owner, owner.info.name

    def visit_dataflow_block_(self, block: DataflowBlock) -> BindingBlock:
        visited = super().visit_dataflow_block_(block)
        assert isinstance(visited, DataflowBlock)
        rewritten = self._owner._run(DataflowBlock, visited, self._module)
        before, after = dict.fromkeys(_outputs(visited)), dict.fromkeys(_outputs(rewritten))
        new: dict[str, list[Var]] = {}
        for var in reversed(after):
            if var not in before:
                new.setdefault(var.name_hint, []).append(var)
        # Each variable of the new block is inferred again, since the callback may have built it.
        result = PyExprMutator(self.builder_.get())
        checked: BindingBlock = result.visit_binding_block(rewritten)
        for original, var in zip(_outputs(block), before, strict=True):
            if var not in after and not new.get(var.name_hint):
                raise ArgumentError(f"the pass {self._name} drops the output {var.name_hint}")
            successor = var if var in after else new[var.name_hint].pop()
            self.set_var_remap(original, result.visit_expr(successor))
        kept = set(defined_symbolic_vars(rewritten))
        for symbol in defined_symbolic_vars(visited):
            if symbol not in kept:
                raise ArgumentError(f"the pass {self._name} drops the symbol {symbol.name}")
        return checked
