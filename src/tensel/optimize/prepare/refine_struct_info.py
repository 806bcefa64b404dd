"""Infers the shapes and dtypes that loose annotations hide, so more functions can be native."""

from __future__ import annotations

from tensel import relax
from tensel.ir.module import IRModule
from tensel.ir.transform import Pass
from tensel.relax.analysis.recursion import callees_first
from tensel.relax.rewriting.rewriter import Rewriter
from tensel.relax.struct_info import dims_of


class _Refiner(Rewriter):
    def visit_global_var_(self, op: relax.GlobalVar) -> relax.Expr:
        current = self.builder_.get().get_global_var(op.name_hint)
        return op if current.struct_info_ in (None, op.struct_info_) else current

    def rewrite(self, value: relax.Expr) -> relax.Expr:
        """Copies a value with unknown dimensions, so that its struct info is inferred again.

        A loose annotation may have overwritten the struct info of the value as well as the
        variable's.
        """
        is_derived = isinstance(value, relax.Call | relax.If | relax.TupleGetItem | relax.Tuple)
        return value.replace() if is_derived and dims_of(value.struct_info) is None else value

    def rebind(self, binding: relax.Binding, value: relax.Expr) -> None:
        var = self.with_struct_info(self.visit_var_def(binding.var), value.struct_info)
        if var is not binding.var or value is not binding.value:
            binding = relax.VarBinding(self._define(binding.var, var), value, binding.span)
        self.builder_.emit_normalized(binding)


class RefineStructInfo(Pass):
    """Gives each variable the struct info of its value, callees before their callers.

    y: R.Tensor = R.exp(x)          ->      y: R.Tensor((n,), "float32") = R.exp(x)
    """

    def transform(self, module: IRModule) -> IRModule:
        return _Refiner(module).apply(callees_first(module, dict(module.definitions)))
