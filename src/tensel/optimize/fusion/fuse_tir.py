"""Turns each group that `FuseOps` made into one loop function."""

from __future__ import annotations

from typing import Any

from tensel import relax, tir
from tensel.ir.module import IRModule
from tensel.ir.names import NameSupply
from tensel.ir.transform import Pass
from tensel.ir.traversal import substitute
from tensel.optimize.fusion.kernel_calls import KernelCallRecognizer
from tensel.optimize.simplify.dead_code_elimination import DeadCodeElimination
from tensel.relax.analysis.entries import entry_points
from tensel.relax.analysis.native import native_functions
from tensel.relax.analysis.variables import all_global_vars
from tensel.relax.lattice import erase, is_base_of, matched_symbols
from tensel.relax.rewriting.rewriter import Rewriter
from tensel.relax.signature import match_arguments
from tensel.relax.struct_info import dims_of
from tensel.relax.te_call import Kernel, KernelScope
from tensel.tir.draws import with_independent_draws
from tensel.tir.stage import function_of_nests, substitute_stage


class FuseTIR(Pass):
    """Concatenates the stages of each group's kernels. Scheduling will interleave their loops.

    y = cls.fused_matmul_relu(x, w)     ->      y = R.call_tir(cls.fused_matmul_relu, (x, w))

    With `native_only`, a group that the evaluator calls stays a graph function, because only native
    functions can launch kernels.
    """

    def __init__(self, *, native_only: bool = False) -> None:
        super().__init__()
        self._native_only = native_only

    def transform(self, module: IRModule) -> IRModule:
        kept = _needed_as_functions(module)
        if self._native_only:
            native = native_functions(module)
            evaluated = (each for name, each in module.definitions if name not in native)
            kept.update(var for function in evaluated for var in all_global_vars(function))
        return DeadCodeElimination().transform(_GroupReplacer(module, kept).apply())


class _GroupReplacer(Rewriter):
    """Replaces each group, except those in `kept`, with a loop function and `call_tir`."""

    def __init__(self, mod: IRModule, kept: set[relax.Expr]) -> None:
        super().__init__(mod)
        self._groups: dict[relax.Expr, tuple[relax.Function, Kernel]] = {}
        recognizer = KernelCallRecognizer(mod)
        for var, function in mod.functions_items():
            if not isinstance(function, relax.Function) or not function.attrs.get("Primitive"):
                continue
            if var not in kept and (kernel := _join(function, recognizer)) is not None:
                self._groups[var] = function, kernel
                self.builder_.update_func(var.name_hint, kernel.function)

    def rewrite(self, value: relax.Expr) -> relax.Expr:
        if not isinstance(value, relax.Call) or value.op not in self._groups:
            return value
        assert isinstance(value.op, relax.GlobalVar)
        group, kernel = self._groups[value.op]
        pairs = zip(group.params, value.args, strict=True)
        outer = matched_symbols((param.struct_info, arg.struct_info) for param, arg in pairs)
        tensors = [arg for arg in value.args if isinstance(arg.struct_info, relax.TensorStructInfo)]
        name = self.builder_.get().get_global_var(value.op.name_hint)
        scalars = substitute(kernel.symbols, outer)
        return relax.call_tir(name, tensors, value.struct_info, scalars or None)


def _needed_as_functions(module: IRModule) -> set[relax.Expr]:
    """The functions that are public, are passed as values, or have calls that need shape checks."""
    kept: set[relax.Expr] = {module.get_global_var(name) for name in entry_points(module)}

    class Finder(relax.PyExprVisitor):
        def visit_global_var_(self, op: Any) -> None:
            kept.add(op)

        def visit_call_(self, op: Any) -> None:
            if isinstance(op.op, relax.GlobalVar) and _needs_no_check(op, module[op.op]):
                self.visit_expr(relax.Tuple(op.args))
            else:
                super().visit_call_(op)

    for _, function in module.definitions:
        Finder().visit_expr(function)
    return kept


def _needs_no_check(call: relax.Call, group: Any) -> bool:
    """Whether the arguments provably match the callee, and all shapes are known."""
    if not isinstance(group, relax.Function) or dims_of(call.struct_info) is None:
        return False
    params, args = ([each.struct_info for each in part] for part in (group.params, call.args))
    known = match_arguments(params, args)
    return all(
        dims_of(param) is not None and is_base_of(erase(param, lambda v: known.get(v, v)), arg)
        for param, arg in zip(params, args, strict=True)
    )


def _join(group: relax.Function, recognizer: KernelCallRecognizer) -> Kernel | None:
    """One loop function with the stages of all the group's kernels, if they can be joined."""
    scope, names = KernelScope(), NameSupply(["root"], separator="_")
    nests: list[tir.Stmt] = []
    buffers: dict[relax.Expr, tir.Buffer] = {}
    for param in group.params:
        if isinstance(info := param.struct_info, relax.TensorStructInfo):
            if info.get_shape() is None or not info.dtype:
                return None
            shape = scope.localize(info.get_shape())
            buffer = tir.Buffer(shape, info.dtype, names.fresh(param.name_hint))
            buffers[param] = scope.add_input(param, buffer)
    for binding in group.body.bindings:
        call = recognizer.recognize(binding.value)
        if (
            call is None
            or isinstance(binding, relax.MatchCast)
            or not all(arg in buffers for arg in call.inputs)
        ):
            return None
        symbols = {var: scope.localize(value) for var, value in call.symbols.items()}
        own = call.callee.function.buffers
        renamed: dict[Any, Any] = {
            b: buffers[arg] for b, arg in zip(own, call.inputs, strict=False)
        }
        renamed |= symbols
        for stage in call.callee.stages:
            name, shape = names.fresh(stage.name), substitute(stage.buffer.shape, symbols)
            renamed[stage.buffer] = tir.Buffer(shape, stage.buffer.dtype, name)
            nest = substitute_stage(stage, renamed, name).loop_nest()
            nests.append(with_independent_draws(nest, len(nests)))
        buffers[binding.var] = renamed[own[-1]]
    if not nests or group.body.body is not group.body.bindings[-1].var:
        return None
    return scope.finish(function_of_nests([*scope.inputs, buffers[group.body.body]], nests))
