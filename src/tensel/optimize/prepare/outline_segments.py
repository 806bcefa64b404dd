"""Moves the tensor work of functions that the evaluator runs into native functions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from tensel import relax, tir
from tensel.ir.module import IRModule
from tensel.ir.transform import Pass
from tensel.ir.traversal import substitute
from tensel.relax.analysis.native import is_computation, is_data, native_functions
from tensel.relax.analysis.variables import count_uses, used_vars
from tensel.relax.lattice import definable_symbols, erase, is_base_of
from tensel.relax.op.definition import operator_of
from tensel.relax.op.program.objects import Construct, Unpack
from tensel.tir.analysis import variables


class OutlineSegments(Pass):
    """Outlines each run of consecutive tensor operators into a function, called a segment.

    A segment with unknown ranks or dtypes is specialised when it is called (see `specialize`).

    R.print(x)                              R.print(x)
    y = R.exp(R.add(x, x))          ->      y = cls.main_segment(x)[0]
    """

    def transform(self, module: IRModule) -> IRModule:
        native, outliner = native_functions(module), Outliner(module, {})
        for name, function in module.definitions:
            is_evaluated = name not in native and not function.attrs.get("Segment")
            if isinstance(function, relax.Function) and is_evaluated:
                outliner.outline(name, function)
        return outliner.builder_.get()


def belongs_in_segment(binding: relax.Binding) -> bool:
    """Whether a binding is tensor work, or only packs or unpacks tensors."""
    value = binding.value
    if isinstance(binding, relax.MatchCast) or not is_data(value.struct_info):
        return False
    if isinstance(value, relax.TupleGetItem):
        return is_data(value.tuple_value.struct_info)
    return is_computation(value) or isinstance(value, relax.Tuple | relax.Var)


def _only_packs(binding: relax.Binding) -> bool:
    """Whether a binding packs or unpacks values. It cannot fail, so it may run early."""
    value = binding.value
    return isinstance(binding, relax.VarBinding) and (
        isinstance(value, relax.Tuple | relax.TupleGetItem | relax.Var)
        or isinstance(operator_of(value), Construct | Unpack)
    )


class Outliner(relax.PyExprMutator):
    """Outlines the segments of a function, and gives each the attributes `attrs`."""

    _name: str
    _uses: Counter[relax.Var]

    def __init__(self, mod: IRModule, attrs: Mapping[str, Any]) -> None:
        super().__init__(mod)
        self._copier = _Copier(mod, {"Segment": True, **attrs})

    def belongs_in_segment(self, binding: relax.Binding) -> bool:
        return belongs_in_segment(binding)

    def outline(self, name: str, function: relax.Function) -> None:
        self._name, self._uses = name, count_uses(function)
        self.builder_.update_func(name, self.visit_expr(function))

    def _visit_bindings(self, block: relax.BindingBlock, begin: Any) -> relax.BindingBlock:
        begin()
        run: dict[relax.Var, relax.Binding] = {}
        for binding in block.bindings:
            # Move such a binding ahead of the run. It then neither splits the run, nor makes the
            # segment return a copy of a tensor.
            if _only_packs(binding) and run.keys().isdisjoint(used_vars(binding)):
                self.visit_binding(binding)
            elif self.belongs_in_segment(binding):
                run[binding.var] = binding
            else:
                self._call_segment(list(run.values()))
                self.visit_binding(binding)
                run.clear()
        self._call_segment(list(run.values()))
        return self.builder_._end_block()

    def _call_segment(self, run: list[relax.Binding]) -> None:
        """Emits a call of a new segment in place of `run`, unless the run has no operator."""
        if all(operator_of(binding.value) is None for binding in run):
            for binding in run:
                self.visit_binding(binding)
            return
        inside = Counter(var for binding in run for var in used_vars(binding))
        own = {binding.var for binding in run}
        results = [b.var for b in run if self._uses[b.var] > inside[b.var]]
        function, args = self._copier.copy(run, [var for var in inside if var not in own], results)
        name = self.builder_.add_func(function, f"{self._name}_segment")
        call = self.visit_expr(name(*args))
        if not results:  # The segment only makes checks. A cast saves it from elimination.
            self.builder_.match_cast(call, call.struct_info)
            return
        packed = self.builder_.emit(call)
        for index, var in enumerate(results):
            value = packed[index]
            if is_base_of(var.struct_info, value.struct_info):
                self.builder_.emit_normalized(relax.VarBinding(var, value))
            else:
                self.builder_.emit_normalized(relax.MatchCast(var, value, var.struct_info))


class _Copier(relax.PyExprMutator):
    """Copies bindings into a function that shares no variable and no symbol with them."""

    def __init__(self, mod: IRModule, attrs: Mapping[str, Any]) -> None:
        super().__init__(mod)
        self._attrs = attrs
        self._symbols: dict[tir.Var, tir.Var] = {}

    def _symbol(self, var: Any) -> Any:
        return self._symbols.setdefault(var, var.replace()) if isinstance(var, tir.Var) else None

    def visit_prim_expr(self, expr: tir.PrimExpr) -> tir.PrimExpr:
        return substitute(expr, {var: self._symbol(var) for var in variables(expr)})

    def copy(
        self, run: list[relax.Binding], inputs: list[relax.Var], results: list[relax.Var]
    ) -> tuple[relax.Function, list[relax.Expr]]:
        """The segment's function, and the arguments with which to call it in place of the run."""
        builder, self._symbols, self._remap = self.builder_, {}, {}
        params = [relax.Var(v.name_hint, erase(v.struct_info, self._symbol)) for v in inputs]
        self._remap.update(zip(inputs, params, strict=True))
        with builder._open_sequence() as blocks:
            for old in run:
                copy = builder.emit(self.visit_expr(old.value), old.var.name_hint)
                self.set_var_remap(old.var, copy)
        body = builder.normalize(relax.SeqExpr(blocks, relax.Tuple(map(self.visit_expr, results))))
        defined = set(definable_symbols(param.struct_info for param in params))
        free_symbols = {old: new for old, new in self._symbols.items() if new not in defined}
        params += [relax.Var(v.name, relax.PrimStructInfo(value=v)) for v in free_symbols.values()]
        function = relax.Function(params, body, attrs=self._attrs)
        return function, [*inputs, *map(relax.PrimValue, free_symbols)]
