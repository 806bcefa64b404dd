"""Passes on Relay modules."""

from __future__ import annotations

from typing import Any

from tensel.importing.facades import defined_names
from tensel.ir.module import IRModule
from tensel.ir.transform import (
    CallbackPass,
    ModulePass,
    Pass,
    PassContext,
    PassInfo,
    Sequential,
    module_pass,
)
from tensel.relay.expr import Expr
from tensel.relay.function import Function
from tensel.relay.inference.annotation import infer_types


class InferType(Pass):
    """Gives every expression its `checked_type`, and fills in missing annotations.

        fn (%x: int32) { @id(%x) }    becomes    fn (%x: int32) -> int32 { @id(%x) }

    The call also gets the `type_args` `[int32]`. A variable whose annotation was missing or
    incomplete is replaced by an annotated copy.
    """

    def transform(self, module: IRModule) -> IRModule:
        return infer_types(module)


def InferTypeLocal(expr: Expr) -> Any:
    """The type of an expression that refers to no global function or data type."""
    (function,) = infer_types(IRModule.from_expr(expr)).functions.values()
    assert isinstance(function, Function)
    return (function if isinstance(expr, Function) else function.body).checked_type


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
__all__ += ["function_pass", *defined_names(globals())]
