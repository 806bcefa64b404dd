"""Replaces the calls of private graph functions by their bodies."""

from __future__ import annotations

from tensel import relax, tir
from tensel.ir.module import IRModule
from tensel.ir.transform import Pass
from tensel.ir.traversal import find_all
from tensel.optimize.functions.private_functions import private_functions
from tensel.relax.analysis.effects import contains_impure_call, remove_unused_computations
from tensel.relax.analysis.recursion import callees_first, detect_recursion
from tensel.relax.analysis.variables import all_global_vars
from tensel.relax.lattice import definable_symbols, is_base_of
from tensel.relax.renaming import with_new_variables
from tensel.relax.rewriting.canonicalize_bindings import canonicalize
from tensel.relax.rewriting.rewriter import Rewriter


class InlinePrivateFunctions(Pass):
    """Inlines each private function that is not recursive, and removes it once nothing calls it.

    def square(a): return R.multiply(a, a)
    y = cls.square(x)                           ->      y = R.multiply(x, x)
    """

    def transform(self, module: IRModule) -> IRModule:
        recursive = {var.name_hint for group in detect_recursion(module) for var in group}
        private = [name for name in private_functions(module) if name not in recursive]
        inliner = _Inliner(module, set(private))
        module = inliner.builder_.get()
        for name in callees_first(module, dict(module.definitions)):
            function = module[name]
            if isinstance(function, relax.Function):
                inlined = inliner.visit_expr(function)
                if inlined is not function:
                    module[name] = remove_unused_computations(canonicalize(inlined, module))
        used = {var.name_hint for _, each in module.definitions for var in all_global_vars(each)}
        for name in private:
            if name not in used:
                del module[name]
        return module


class _Inliner(Rewriter):
    def __init__(self, module: IRModule, names: set[str]) -> None:
        super().__init__(module)
        self._names = names

    def rewrite(self, value: relax.Expr) -> relax.Expr:
        match value:
            case relax.Call(op=relax.GlobalVar(name_hint=name)) if name in self._names:
                callee = self.builder_.get()[name]
                if self._fits_here(callee):
                    return self._emit_body(with_new_variables(callee), value)
        return value

    def _fits_here(self, callee: relax.Function) -> bool:
        """A function hides its branches from a dataflow block, and effects with `force_pure`."""
        if callee.is_pure and contains_impure_call(callee):
            return False
        return not (self.builder_.current_block_is_dataflow() and find_all(callee, relax.If))

    def _emit_body(self, callee: relax.Function, call: relax.Call) -> relax.Expr:
        """The casts make the checks of the call, and define the callee's symbols."""
        builder = self.builder_
        infos = [param.struct_info for param in callee.params]
        if not _define_symbols_in_order(infos):
            builder.match_cast(relax.Tuple(call.args), relax.TupleStructInfo(infos))
        for param, arg in zip(callee.params, call.args, strict=True):
            builder.emit_normalized(relax.MatchCast(param, arg, param.struct_info))
        result = builder.normalize_argument(callee.body)
        if not is_base_of(callee.ret_struct_info, result.struct_info):
            result = builder.match_cast(result, callee.ret_struct_info)
        if not is_base_of(call.struct_info, result.struct_info):
            result = builder.match_cast(result, call.struct_info)
        return result


def _define_symbols_in_order(infos: list[relax.StructInfo]) -> bool:
    """Whether no parameter uses a symbol that only a later one defines."""
    defined: set[tir.Var] = set()
    for info in infos:
        defined.update(definable_symbols([info]))
        if not defined.issuperset(find_all(info, tir.Var)):
            return False
    return True
