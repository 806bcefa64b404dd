"""`relay.build` and `relay.frontend.from_onnx`: TVM's way from a model to the graph executor."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import tensel
from tensel import relax
from tensel.error import ArgumentError
from tensel.ir.module import IRModule
from tensel.optimize.prepare.bind_params import BindParams
from tensel.relay.backend import Executor, Runtime
from tensel.relay.build_module import bind_params_by_name
from tensel.relay.function import Function
from tensel.relay.lowering import ONLY_ENTRY
from tensel.target import Target
from tensel.tvm_interface.relay_graph_executor import GraphExecutorFactoryModule


def build(
    ir_mod: IRModule | Function,
    target: str | Target | None = None,
    target_host: str | Target | None = None,
    executor: Executor | None = None,
    runtime: Runtime | None = None,
    *,
    params: Mapping[str, Any] | None = None,
    mod_name: str = "default",
) -> GraphExecutorFactoryModule:
    """Compiles "main", with `params` as constants. `lib[mod_name](device)` suits `GraphModule`.

    The code is the same for any `target_host`, `executor` and `runtime`.
    """
    if not isinstance(ir_mod, IRModule | Function):
        raise ArgumentError(f"expected an IRModule or a function, not {type(ir_mod).__name__}")
    module = ir_mod.clone() if isinstance(ir_mod, IRModule) else IRModule({"main": ir_mod})
    if isinstance(main := module["main"], Function):
        module["main"] = bind_params_by_name(main, params or {})
        model = tensel.compile(module.with_attr(ONLY_ENTRY, "main"), target)
    else:  # From `from_onnx`.
        model = tensel.compile(
            module, target, passes=[BindParams("main", params)] if params else []
        )
    return GraphExecutorFactoryModule(model, mod_name, tuple(params or ()))


def from_onnx(
    model: Any,
    shape: Mapping[str, Any] | None = None,
    dtype: str | Mapping[str, str] = "float32",
    opset: int | None = None,
    freeze_params: bool = True,
) -> tuple[IRModule, dict[str, Any]]:
    """A module and its parameters, for `relay.build` and `relay.create_executor`.

    The module is in the graph IR, not in Relay. Without `freeze_params`, the float weights are
    parameters of "main", and otherwise there are none.
    """
    from tensel.frontend.onnx import from_onnx

    module = from_onnx(model, shape, dtype, opset, keep_params_in_input=not freeze_params)
    module, weights = relax.frontend.detach_params(module)
    values = weights.get("main", [])
    names = [param.name_hint for param in module["main"].params]
    return module, dict(zip(names[len(names) - len(values) :], values, strict=True))
