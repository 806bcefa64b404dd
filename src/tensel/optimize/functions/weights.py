"""Finds the functions that take their weights as parameters."""

from __future__ import annotations

from collections.abc import Iterator

from tensel import relax
from tensel.error import ModelError
from tensel.ir.module import IRModule
from tensel.relax.analysis.variables import all_global_vars


def functions_with_weights(
    module: IRModule,
) -> Iterator[tuple[str, list[relax.Var], list[relax.Var]]]:
    """The name, inputs and weights of each function with `num_input`. None may have a caller."""
    called = {var.name_hint for _, each in module.definitions for var in all_global_vars(each)}
    for name, function in module.definitions:
        if isinstance(function, relax.Function) and "num_input" in function.attrs:
            params, count = list(function.params), int(function.attrs["num_input"])
            if not 0 <= count <= len(params):
                raise ModelError(f"{name!r} has {len(params)} parameters, but num_input is {count}")
            if name in called:
                raise ModelError(f"{name!r} must keep its parameters, since the module calls it")
            yield name, params[:count], params[count:]
