"""Lambda lifting: turns each local function into a function of the module."""

from __future__ import annotations

from typing import Any

from tensel import relax, tir
from tensel.ir.module import IRModule
from tensel.ir.names import NameSupply
from tensel.ir.transform import Pass
from tensel.ir.traversal import find_all
from tensel.relax.analysis.variables import count_uses, free_vars, used_vars
from tensel.relax.expr_functor import Substitution
from tensel.relax.inference import is_pure
from tensel.relax.lattice import definable_symbols, erase
from tensel.relax.op import invoke_closure, invoke_pure_closure, make_closure
from tensel.relax.renaming import rename, with_new_variables


class LambdaLift(Pass):
    """Lifts each local function. The values that it captures become its last parameters.

    def f(y): return R.add(x, y)            f = R.make_closure(cls.main_f, (x,))
    z = f(w)                        ->      z = R.invoke_pure_closure(f, (w,), ...)

    A closure that is passed on, returned or captured is cast back to its signature.
    """

    def transform(self, module: IRModule) -> IRModule:
        names = NameSupply((name for name, _ in module.definitions), separator="_")
        lifter = _Lifter(module, names)
        waiting = [name for name, each in module.definitions if isinstance(each, relax.Function)]
        for name in waiting:  # Outer functions first, so that what inner ones capture is settled.
            waiting.extend(lifter.lift_from(name))
        return lifter.builder_.get()


class _Lifter(relax.PyExprMutator):
    def __init__(self, mod: IRModule, names: NameSupply) -> None:
        super().__init__(mod)
        self._names, self._parent = names, ""
        self._lifted: list[str] = []
        self._escaping: set[relax.Var] = set()
        self._calls: dict[relax.Expr, list[relax.Call]] = {}
        # The closure of each local function that is only ever called.
        self._closures: dict[relax.Expr, relax.Expr] = {}

    def lift_from(self, name: str) -> list[str]:
        """Lifts the local functions of one function, and returns their new names."""
        function = self.builder_.get()[name]
        self._parent, self._lifted, self._escaping = name, [], _escaping(function)
        self._calls.clear()
        for call in find_all(function, relax.Call):
            self._calls.setdefault(call.op, []).append(call)
        self.builder_.update_func(name, self.visit_expr(function))
        return self._lifted

    def visit_var_binding_(self, binding: relax.VarBinding) -> None:
        var, function = binding.var, binding.value
        if not isinstance(function, relax.Function):
            super().visit_var_binding_(binding)
            return
        outside = {each: self.visit_expr(each) for each in free_vars(function)}
        name, captured = self._lift(Substitution(outside).visit_expr(function), var)
        if not captured:
            self.set_var_remap(var, name)
            return
        closure = self.builder_.normalize(make_closure(name, captured))
        if var in self._escaping:
            var = self._define(var, self.visit_var_def(var))
            self.builder_.emit_normalized(relax.MatchCast(var, closure, var.struct_info))
        else:
            self._closures[var] = self.builder_.emit(closure, var.name_hint)
            if not isinstance(var, relax.DataflowVar) and self.builder_.current_block_is_dataflow():
                self._closures[var] = self.builder_.emit_output(self._closures[var], var.name_hint)

    def visit_match_cast_(self, binding: relax.MatchCast) -> None:
        if isinstance(binding.value, relax.Function):
            var = relax.Var(binding.var.name_hint, binding.value.struct_info)
            self._escaping.add(var)
            self.visit_var_binding_(relax.VarBinding(var, binding.value))
            binding = binding.replace(value=var)
        super().visit_match_cast_(binding)

    def visit_call_(self, op: relax.Call) -> relax.Expr:
        call = self.builder_.normalize(super().visit_call_(op))
        if not isinstance(call, relax.Call) or call.op not in self._closures:
            return call
        invoke = invoke_pure_closure if is_pure(call) else invoke_closure
        closure, args = self._closures[call.op], relax.Tuple(call.args)
        return invoke(closure, args, call.struct_info).replace(span=call.span)

    def _all_calls_match(self, var: relax.Var) -> bool:
        """Whether every call of the local function `var` provably matches its parameters."""
        info = var.struct_info
        if not isinstance(info, relax.FuncStructInfo) or info.params is None:
            return False
        params = relax.TupleStructInfo(info.params)
        calls = self._calls.get(var, ())
        return all(params.is_base_of(relax.Tuple(call.args).struct_info) for call in calls)

    def _lift(self, function: Any, var: relax.Var) -> tuple[relax.GlobalVar, list[relax.Expr]]:
        """Adds the function to the module. Returns its name, and the values that it captures."""
        needed = [
            each for free in free_vars(function) for each in (*used_vars(free.struct_info), free)
        ]
        captured = dict.fromkeys(each for each in needed if each is not var)
        values: dict[Any, Any] = {}
        for each in captured:
            values[each] = relax.Var(each.name_hint, rename(each.struct_info, values))
        extra = list(values.values())
        # A symbol of the enclosing function is captured too, unless an argument is sure to define
        # it.
        mentioned = find_all([function, *extra], tir.Var)
        carried = set(definable_symbols(each.struct_info for each in extra))
        if var not in self._escaping and self._all_calls_match(var):
            carried.update(definable_symbols(param.struct_info for param in function.params))
        symbols = [s for s in mentioned if self.builder_.defines(s) and s not in carried]
        extra += [relax.Var(each.name, relax.PrimStructInfo(value=each)) for each in symbols]

        def without_captured_shapes(info: relax.StructInfo) -> relax.StructInfo:
            """Captured values are the last parameters, so earlier ones cannot refer to them."""
            return erase(info, lambda each: None if each in captured else each)

        for param in function.params:
            values[param] = param.replace(
                struct_info_=rename(without_captured_shapes(param.struct_info), values)
            )
        params = [*(values[param] for param in function.params), *extra]
        ret = rename(without_captured_shapes(function.ret_struct_info), values)
        name = relax.GlobalVar(self._names.fresh(f"{self._parent}_{var.name_hint}"))
        infos = [param.struct_info for param in params]
        relax.update_struct_info(name, relax.FuncStructInfo(infos, ret, function.is_pure))
        body = _BodyCopier(values, var, name, extra).copy(function, params)
        lifted = function.replace(params=params, body=body, ret_struct_info=ret)
        lifted = with_new_variables(lifted.without_attr("global_symbol"))
        self.builder_.update_func(name.name_hint, lifted)
        self._lifted.append(name.name_hint)
        name = self.builder_.get().get_global_var(name.name_hint)
        return name, [*captured, *map(relax.PrimValue, symbols)]


class _BodyCopier(Substitution):
    """Copies a lifted function's body. Recursive calls use the new name and pass the captures."""

    def __init__(
        self, values: dict[Any, Any], old: relax.Var, new: relax.GlobalVar, extra: list[relax.Var]
    ) -> None:
        super().__init__(values if extra else values | {old: new})
        self._old, self._new, self._extra = old, new, extra

    def copy(self, function: relax.Function, params: list[relax.Var]) -> relax.Expr:
        body = function.body
        if self._extra and self._old in _escaping(function):
            own = relax.Var(self._old.name_hint, self._visit_child(self._old.struct_info))  # type: ignore[arg-type]
            cast = relax.MatchCast(own, make_closure(self._new, self._extra), own.struct_info)
            self.set_var_remap(self._old, own)
            body = relax.SeqExpr([relax.BindingBlock([cast]), *body.blocks], body.body)
        return self.visit_with_new_scope(body, params)

    def visit_call_(self, op: relax.Call) -> relax.Expr:
        if op.op is not self._old or self.get_var_remap(self._old) is not None:
            return super().visit_call_(op)
        return op.replace(op=self._new, args=[*map(self.visit_expr, op.args), *self._extra])


def _escaping(function: relax.Function) -> set[relax.Var]:
    """The variables that `function` uses other than by calling them, or that a closure captures."""
    uses = count_uses(function)
    stack = [function.body]
    while stack:
        for binding in stack.pop().bindings:
            match binding.value:
                case relax.If(true_branch=first, false_branch=second):
                    stack += first, second
                case relax.Call(op=relax.Var() as callee):
                    uses[callee] -= 1
                case relax.Function() as local:
                    uses[binding.var] -= used_vars(local).count(binding.var)
    return {var for var, count in uses.items() if count}
