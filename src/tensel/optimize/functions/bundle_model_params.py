"""Gathers the weights of a function into one tuple."""

from __future__ import annotations

from tensel import relax
from tensel.ir.module import IRModule
from tensel.ir.transform import Pass
from tensel.optimize.functions.weights import functions_with_weights


class BundleModelParams(Pass):
    """The weights are the parameters after the first `num_input`, an attribute of the function.

    def main(x, w, b):                      def main(x, model_params):
        y = R.matmul(x, w)          ->          w = model_params[0]; y = R.matmul(x, w)
    """

    def __init__(self, param_tuple_name: str | None = None) -> None:
        super().__init__()
        self._name = param_tuple_name or "model_params"

    def transform(self, module: IRModule) -> IRModule:
        for name, inputs, weights in functions_with_weights(module):
            bundle = relax.Var(self._name, relax.TupleStructInfo(w.struct_info for w in weights))
            function = module[name].replace(params=[*inputs, bundle])
            module[name] = _Unbundler(module, bundle, weights).visit_expr(function)
        return module


class _Unbundler(relax.PyExprMutator):
    """Takes a weight out of the tuple just before each use."""

    def __init__(self, module: IRModule, bundle: relax.Var, weights: list[relax.Var]) -> None:
        super().__init__(module)
        self._bundle, self._positions = bundle, {var: at for at, var in enumerate(weights)}

    def visit_var_(self, op: relax.Var) -> relax.Expr:
        if op not in self._positions:
            return super().visit_var_(op)
        return self.builder_.emit(self._bundle[self._positions[op]], op.name_hint)
