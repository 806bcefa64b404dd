"""Separates the calls that may change a tensor from the tensor work around them."""

from __future__ import annotations

from collections import defaultdict

from tensel import relax
from tensel.ir.module import IRModule
from tensel.ir.transform import Pass
from tensel.optimize.prepare.outline_segments import Outliner, belongs_in_segment
from tensel.relax.analysis.effects import remove_unused_computations
from tensel.relax.analysis.native import is_computation, native_functions
from tensel.relax.analysis.variables import all_bindings, count_uses
from tensel.relax.analysis.writes import MAY_WRITE, functions_reaching, is_call_of, writes
from tensel.relax.op.program.external import CallPurePacked, CallPyFunc, InvokePureClosure
from tensel.relax.op.program.in_place import InPlaceCall
from tensel.relax.rewriting.canonicalize_bindings import canonicalize


class IsolateWrites(Pass):
    """Outlines the tensor work between writes into segments, before anything is optimised.

    a = R.exp(x)                            a = cls.main_segment(x)[0]
    R.call_tir_inplace(cls.f, (x,), ...)    R.call_tir_inplace(cls.f, (x,), ...)
    b = R.exp(x)                      ->    b = cls.main_segment1(x)[0]

    No pass looks from one segment into another, so none moves a read past a write. And each result
    of a segment has memory of its own, so a write to it reaches no constant and no other value.

    A call of Python counts as a write even if it is declared pure, since programs for TVM rely on
    its being made.
    """

    def transform(self, module: IRModule) -> IRModule:
        def may_write(call: relax.Call) -> bool:
            is_python = is_call_of(call, CallPurePacked, CallPyFunc, InvokePureClosure)
            return is_python or call.op in callbacks or writes(call, module)

        callbacks = _function_parameters(module)
        if not (writers := functions_reaching(module, may_write)):
            return module
        in_place = functions_reaching(module, lambda call: is_call_of(call, InPlaceCall))
        native, outliner = native_functions(module), _AliasKeepingOutliner(module, {})
        for name, function in module.definitions:
            # The evaluator's other functions need segments too, as writers may get their results.
            is_evaluated = name not in native and not function.attrs.get("Segment")
            if isinstance(function, relax.Function) and is_evaluated:
                if name in writers:
                    function = function.with_attr(MAY_WRITE, "inputs" if name in in_place else True)
                outliner.outline(name, remove_unused_computations(canonicalize(function, module)))
        return outliner.builder_.get()


def _function_parameters(module: IRModule) -> set[relax.Var]:
    """The parameters that may be Python's functions. Those of Relay's functions cannot write."""
    return {
        param
        for _, function in module.definitions
        if isinstance(function, relax.Function) and not function.attrs.get("Typed")
        for param in function.params
        if isinstance(param.struct_info, relax.FuncStructInfo)
    }


class _AliasKeepingOutliner(Outliner):
    """Leaves out each binding that gives a tensor a second name, for which it would get a copy."""

    _only_unpacked: set[relax.Expr]

    def outline(self, name: str, function: relax.Function) -> None:
        taken: dict[relax.Expr, set[int]] = defaultdict(set)
        for binding in all_bindings(function):
            if isinstance(binding.value, relax.TupleGetItem):
                taken[binding.value.tuple_value].add(binding.value.index)
        uses = count_uses(function)
        self._only_unpacked = {var for var, count in uses.items() if len(taken[var]) == count}
        super().outline(name, function)

    def belongs_in_segment(self, binding: relax.Binding) -> bool:
        value = binding.value
        is_item = isinstance(value, relax.TupleGetItem) and value.tuple_value in self._only_unpacked
        return (is_item or is_computation(value)) and belongs_in_segment(binding)
