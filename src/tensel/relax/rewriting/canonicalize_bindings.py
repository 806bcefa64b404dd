"""Copy propagation: leaves each value of a graph function with one variable."""

from __future__ import annotations

from collections import Counter
from typing import Any

from tensel import relax
from tensel.ir.module import IRModule
from tensel.ir.scoped_tables import scoped
from tensel.ir.transform import Pass
from tensel.ir.traversal import find_all
from tensel.relax.analysis.variables import count_uses, used_vars
from tensel.relax.expr_functor import Substitution
from tensel.relax.lattice import erase, matched_symbols
from tensel.relax.long_dims import is_long
from tensel.relax.rewriting.passes import map_functions


class CanonicalizeBindings(Pass):
    """Removes aliases, redundant `match_cast`s, and items taken from tuples that were just built.

    Afterwards the outputs of a dataflow block are just those variables that are used outside it.

    a = x; t = (a, w)
    y = R.exp(t[0])                 ->      t = (x, w); y = R.exp(x)
    """

    def transform(self, module: IRModule) -> IRModule:
        return map_functions(module, lambda function: canonicalize(function, module))


def canonicalize(function: relax.Expr, module: IRModule) -> Any:
    """`CanonicalizeBindings` on one function."""
    # Without dataflow variables, no substitution can move a variable out of its scope.
    function = VarKindSetter(module, set()).visit_expr(function)
    function = _Canonicalizer({}, module).visit_expr(function)
    return VarKindSetter(module, _block_locals(function)).visit_expr(function)


class VarKindSetter(relax.PyExprMutator):
    """Makes each variable in `dataflow_vars` a `DataflowVar`, and every other a plain `Var`."""

    def __init__(self, mod: IRModule, dataflow_vars: set[relax.Var]) -> None:
        super().__init__(mod)
        self._dataflow_vars = dataflow_vars

    def visit_var_def_(self, var: relax.Var) -> relax.Var:
        kind = relax.DataflowVar if var in self._dataflow_vars else relax.Var
        var = super().visit_var_def_(var)
        return var if type(var) is kind else kind(var.name_hint, var.struct_info_, var.span)


def _block_locals(function: relax.Expr) -> set[relax.Var]:
    """The variables that only their own dataflow block uses. A use in a closure is outside it."""
    uses, found = count_uses(function), set()
    shapes = {info.shape for info in find_all(function, relax.TensorStructInfo)}
    for block in find_all(function, relax.DataflowBlock):
        bindings = (each for each in block.bindings if not isinstance(each.value, relax.Function))
        inside = Counter(var for binding in bindings for var in used_vars(binding))
        found |= {each.var for each in block.bindings if inside[each.var] == uses[each.var]}
    return {var for var in found if var not in shapes}


class _Canonicalizer(Substitution):
    def visit_var_binding_(self, binding: relax.VarBinding) -> None:
        if isinstance(binding.value, relax.Function):
            super().visit_var_binding_(binding)
        elif isinstance(value := self._source(self.visit_expr(binding.value)), _Leaf):
            self.set_var_remap(binding.var, value)
        else:
            self.rebind(binding, value)

    def _source(self, value: relax.Expr) -> relax.Expr:
        """Simplifies `(a, b)[0]` to `a`, and `(t[0], t[1])` to `t`."""
        if isinstance(value, relax.TupleGetItem):
            bound = self.lookup_binding(value.tuple_value)
            whole = value.tuple_value if bound is None else bound
            return whole.fields[value.index] if isinstance(whole, relax.Tuple) else value
        if isinstance(value, relax.Tuple):
            items = [self.lookup_binding(field) for field in value.fields]
            places = [(x.tuple_value, x.index) for x in items if isinstance(x, relax.TupleGetItem)]
            if places and places == [(places[0][0], index) for index in range(len(items))]:
                return places[0][0] if places[0][0].struct_info == value.struct_info else value
        return value

    def visit_match_cast_(self, binding: relax.MatchCast) -> None:
        value, info = self.visit_expr(binding.value), self._visit_child(binding.struct_info)
        assert isinstance(info, relax.StructInfo)
        matched = matched_symbols([(info, value.struct_info)])
        known = {
            symbol: dim for symbol, dim in matched.items() if not self.builder_.defines(symbol)
        }
        # Keep a symbol that names a long dimension, or later dimensions would grow longer still.
        may_drop = isinstance(value, _Leaf) and not any(map(is_long, known.values()))
        if may_drop and erase(info, lambda var: known.get(var, var)) == value.struct_info:
            self._symbols.update(known)
            self.set_var_remap(binding.var, value)
        else:
            super().visit_match_cast_(binding)

    def visit_with_new_scope(self, expr: Any, params: list[relax.Var] | None = None) -> relax.Expr:
        with scoped(self._symbols):
            return super().visit_with_new_scope(expr, params)


_Leaf = relax.Var | relax.Constant
