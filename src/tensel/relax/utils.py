"""Functions that TVM has in a module of this name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensel import tir
from tensel.relax.analysis.symbols import free_symbolic_vars
from tensel.relax.analysis.variables import free_vars
from tensel.relax.expr import Expr, Function, to_expr
from tensel.relax.renaming import with_new_variables
from tensel.relax.struct_info import ShapeExpr, TensorStructInfo
from tensel.relax.te_call import KernelScope

__all__ = ["convert_to_expr", "copy_with_new_vars", "gen_call_tir_inputs"]

convert_to_expr = to_expr


def copy_with_new_vars(func: Function) -> Function:
    """A copy of `func` with new variables and symbols in place of those that it defines."""
    return with_new_variables(func, kept=[*free_vars(func), *free_symbolic_vars(func)])


def gen_call_tir_inputs(
    func: Callable[..., Any], *args: Any, **kwargs: Any
) -> tuple[tir.PrimFunc, list[Expr], list[TensorStructInfo], ShapeExpr | None]:
    """The loop function of `BlockBuilder.call_te`, and the other arguments for its `call_tir`.

    No graph can hold the conditions on sizes here, so the loop function checks them itself.
    """
    attrs = kwargs.pop("primfunc_attrs", None) or {}
    scope = KernelScope()
    kernel = scope.trace_call(func, args, kwargs, has_checks=True)
    symbols = ShapeExpr(kernel.symbols) if kernel.symbols else None
    return kernel.function.with_attrs(attrs), scope.args, kernel.results, symbols
