"""Common subexpression elimination."""

from __future__ import annotations

from collections.abc import Hashable

from tensel import relax, tir
from tensel.ir.expr import Op
from tensel.ir.module import IRModule
from tensel.ir.structural import exact_key
from tensel.ir.transform import Pass
from tensel.relax.analysis.variables import all_global_vars
from tensel.relax.analysis.writes import functions_without_writes
from tensel.relax.inference import is_pure
from tensel.relax.rewriting.rewriter import Rewriter
from tensel.tir.draws import is_random

# Constants up to this many elements compare by value, and larger ones by identity.
_MAX_COMPARED_SIZE = 256


def _key(expr: relax.Expr) -> Hashable:
    """A key that is equal for expressions which compute the same value."""
    match expr:
        case relax.Call():
            return *map(_key, (expr.op, *expr.args)), exact_key((expr.attrs, expr.sinfo_args))
        case relax.Tuple():
            return tuple(map(_key, expr.fields))
        case relax.TupleGetItem():
            return _key(expr.tuple_value), expr.index
        case relax.Constant() if expr.array.size > _MAX_COMPARED_SIZE:
            return id(expr)
    return exact_key(expr)


def random_functions(module: IRModule) -> set[relax.GlobalVar]:
    """The functions with a random draw, and their callers. Two calls of one are two values."""
    functions = module.functions
    found = {v for v, f in functions.items() if isinstance(f, tir.PrimFunc) and is_random(f)}
    newest = found
    while newest:
        others = (var for var in functions if var not in found)
        newest = {var for var in others if not found.isdisjoint(all_global_vars(functions[var]))}
        found |= newest
    return found


class CommonSubexprEliminator(Rewriter):
    """The rewriter of `EliminateCommonSubexpr`. `seen` maps each value's key to its variable."""

    def __init__(self, mod: IRModule, call_only: bool = False) -> None:
        super().__init__(mod)
        self._call_only = call_only
        self._random = random_functions(mod)
        # `dpl.rewrite_call` gets a function without its module, so any callee may be random.
        self._knows_callees = bool(mod.functions)
        self._block: relax.BindingBlock | None = None

    def visit_binding_block(self, block: relax.BindingBlock) -> relax.BindingBlock:
        outer, self._block = self._block, block
        rewritten: relax.BindingBlock = super().visit_binding_block(block)
        self._block = outer
        return rewritten

    def visit_binding(self, binding: relax.Binding) -> None:
        if not self._is_reusable(binding.value):
            super().visit_binding(binding)
            return
        value, is_cast = self.visit_expr(binding.value), isinstance(binding, relax.MatchCast)
        key = _key(value), exact_key(getattr(binding, "struct_info", None))
        # A dataflow variable is visible only in its block, so its key includes the block.
        first = self.seen.get(key, self.seen.get((self._block, key)))
        if first is not None:
            self.rebind(binding, first)
        elif is_cast:
            super().visit_binding(binding)
        else:
            self.rebind(binding, value)
        var = self.visit_expr(binding.var)
        # If a block's output copies a dataflow variable, later blocks must reuse the output.
        if first is None or (type(first), type(var)) == (relax.DataflowVar, relax.Var):
            if var.struct_info == getattr(binding, "struct_info", value.struct_info):
                self.seen[(self._block, key) if isinstance(var, relax.DataflowVar) else key] = var
        else:
            self.set_var_remap(binding.var, first)

    def _is_reusable(self, value: relax.Expr) -> bool:
        if isinstance(value, relax.Call):
            return is_pure(value) and not self._may_draw(value)
        return not self._call_only and not isinstance(value, relax.If | relax.Function)

    def _may_draw(self, call: relax.Call) -> bool:
        """Whether a call may make a random draw. A closure could be any function of the module."""
        if self._knows_callees and not self._random:
            return False
        callee = call.args[0] if isinstance(call.op, Op) and call.args else call.op
        if isinstance(callee, relax.GlobalVar):
            return callee in self._random or not self._knows_callees
        return isinstance(callee.struct_info, relax.FuncStructInfo | relax.ObjectStructInfo)

    visit_var_binding_ = relax.PyExprMutator.visit_var_binding_


class EliminateCommonSubexpr(Pass):
    """Reuses the result of an earlier pure binding of the same value; with `call_only`, of a call.

    a = R.exp(x)                            a = R.exp(x)
    b = R.exp(x)                    ->      b = a
    y = R.add(a, b)                         y = R.add(a, a)
    """

    def __init__(self, call_only: bool = False) -> None:
        super().__init__(opt_level=1)
        self._call_only = call_only

    def transform(self, module: IRModule) -> IRModule:
        return CommonSubexprEliminator(module, self._call_only).apply(
            functions_without_writes(module)
        )
