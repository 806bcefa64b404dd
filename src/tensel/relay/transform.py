"""Passes on Relay modules."""

from __future__ import annotations

from typing import Any

from tensel.importing import lazy
from tensel.importing.facades import defined_names
from tensel.ir.expr import Op
from tensel.ir.module import IRModule
from tensel.ir.span import Span
from tensel.ir.transform import (
    CallbackPass,
    ModulePass,
    Pass,
    PassContext,
    PassInfo,
    Sequential,
    module_pass,
)
from tensel.relay.autodiff import gradient
from tensel.relay.expr import Call, Expr, as_expr
from tensel.relay.function import Function
from tensel.relay.inference.annotation import infer_types
from tensel.relay.normal_forms import ToANormalForm, ToGraphNormalForm
from tensel.relay.simplification import (
    DeadCodeElimination,
    EliminateCommonSubexpr,
    FoldConstant,
    FunctionRewrite,
    RemoveUnusedFunctions,
)
from tensel.relay.text.printer import line_numbers
from tensel.relay.traversal import rebuild


class InferType(Pass):
    """Gives every expression its `checked_type`, and fills in missing annotations.

        fn (%x: int32) { @id(%x) }    becomes    fn (%x: int32) -> int32 { @id(%x) }

    The call also gets the `type_args` `[int32]`. A variable whose annotation was missing or
    incomplete is replaced by an annotated copy.
    """

    def transform(self, module: IRModule) -> IRModule:
        return infer_types(module)


def InferTypeLocal(expr: Expr) -> Any:
    """The type of an expression that refers to no global function or data type.

    It also becomes the `checked_type` of that node, but not of the nodes inside it.
    """
    (function,) = infer_types(IRModule.from_expr(expr)).functions.values()
    assert isinstance(function, Function)
    known = (function if isinstance(expr, Function) else function.body).checked_type
    as_expr(expr)._assign(_checked_type_=known)
    return known


class AnnotateSpans(Pass):
    """Gives each expression its line in `str(module)` as a span, for type errors to name.

    The result has its types.
    """

    def transform(self, module: IRModule) -> IRModule:
        lines = line_numbers(module)

        def located(old: Any, new: Any) -> Any:
            line = lines.get(id(old))
            return new.replace(span=Span("GeneratedSource", line, line)) if line else new

        for var, function in module.functions_items():
            if isinstance(function, Function):
                module[var] = rebuild(function, located)
        return infer_types(module)


class Legalize(FunctionRewrite):
    """Replaces each call of an operator by what the operator's attribute of this name gives.

    That is a function `(attrs, args, types)`, whose `types` are the operands' and then the
    result's. If it returns None, the call stays.
    """

    def __init__(self, legalize_map_attr_name: str = "FTVMLegalize") -> None:
        super().__init__(opt_level=1)
        self._attribute = legalize_map_attr_name

    def rewrite(self, function: Function) -> Any:
        def legalized(old: Any, new: Any) -> Any:
            is_operator = isinstance(old, Call) and isinstance(old.op, Op)
            if not is_operator or not (rule := old.op.get_attr(self._attribute)):
                return new
            types = [node.checked_type for node in (*old.args, old)]
            return (
                new if (found := rule(new.attrs, list(new.args), types)) is None else as_expr(found)
            )

        return rebuild(function, legalized)


class FunctionPass(CallbackPass):
    """Rewrites each Relay function, and infers the types of the outcome.

    Made of `(function, module, context) -> function`, or of a class with `transform_function`.
    """

    method = "transform_function"

    def transform(self, module: IRModule) -> IRModule:
        result = module.clone()
        for var, function in module.functions_items():
            if isinstance(function, Function) and not function.attrs.get("SkipOptimization"):
                result[var] = self._run(Function, function, module)
        return infer_types(result)


function_pass = FunctionPass._decorator

__all__ = ["ModulePass", "Pass", "PassContext", "PassInfo", "Sequential", "module_pass"]
__all__ += [
    "DeadCodeElimination",
    "EliminateCommonSubexpr",
    "FoldConstant",
    "RemoveUnusedFunctions",
]
__all__ += [
    "ToANormalForm",
    "ToGraphNormalForm",
    "function_pass",
    "gradient",
    *defined_names(globals()),
]

lazy.explain_missing(__name__)
