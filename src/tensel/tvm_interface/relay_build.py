"""`relay.build`: TVM's interface for compiling a Relay module for the graph executor."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import tensel
from tensel.error import ArgumentError
from tensel.ir.module import IRModule
from tensel.relay.build_module import bind_params_by_name
from tensel.relay.function import Function
from tensel.relay.lowering import ONLY_ENTRY
from tensel.target import Target
from tensel.tvm_interface.relay_graph_executor import GraphExecutorFactoryModule


def build(
    ir_mod: IRModule | Function,
    target: str | Target | None = None,
    target_host: str | Target | None = None,
    *,
    params: Mapping[str, Any] | None = None,
    mod_name: str = "default",
) -> GraphExecutorFactoryModule:
    """Compiles "main", with `params` as constants. `lib[mod_name](device)` suits `GraphModule`.

    Kernels are launched from this machine, so `target_host` decides nothing.
    """
    if not isinstance(ir_mod, IRModule | Function):
        raise ArgumentError(f"expected an IRModule or a function, not {type(ir_mod).__name__}")
    module = ir_mod.clone() if isinstance(ir_mod, IRModule) else IRModule({"main": ir_mod})
    if not isinstance(main := module["main"], Function):
        raise ArgumentError("relay.build needs a Relay function as 'main'")
    module["main"] = bind_params_by_name(main, params or {})
    model = tensel.compile(module.with_attr(ONLY_ENTRY, "main"), target)
    return GraphExecutorFactoryModule(model, mod_name, tuple(params or ()))
