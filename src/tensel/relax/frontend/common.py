"""Separates an imported module from its weights."""

from __future__ import annotations

from tensel import relax, runtime
from tensel.ir import IRModule


def detach_params(mod: IRModule) -> tuple[IRModule, dict[str, list[runtime.Tensor]]]:
    """The module without the attribute "params" of its functions, and those weights by function.

    An importer that keeps weights as inputs puts their values there, in the order of the inputs.
    """
    detached, weights = mod.clone(), {}
    for var, function in mod.functions_items():
        if "params" in function.attrs:
            weights[var.name_hint] = [
                each.data if isinstance(each, relax.Constant) else runtime.Tensor(each)
                for each in function.attrs["params"]
            ]
            detached[var] = function.without_attr("params")
    return detached, weights
