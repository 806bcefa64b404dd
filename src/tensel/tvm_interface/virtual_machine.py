"""`relax.build` and `relax.VirtualMachine`: TVM's interface for compiling and calling a module."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import tensel
from tensel.error import ArgumentError
from tensel.ir.module import IRModule
from tensel.optimize.prepare.bind_params import BindParams
from tensel.runtime import Model, convert
from tensel.runtime.devices import is_usable_gpu
from tensel.target import Target


def build(
    mod: IRModule,
    target: str | Target | None = None,
    params: Mapping[str, Any] | None = None,
    *,
    exec_mode: str = "bytecode",
) -> Model:
    """`tensel.compile`, with `params` bound as constants of "main". Both modes are native."""
    if exec_mode not in ("bytecode", "compiled"):
        raise ArgumentError(f"exec_mode must be 'bytecode' or 'compiled', not {exec_mode!r}")
    return tensel.compile(mod, target, passes=[BindParams("main", params)] if params else [])


class VirtualMachine:
    """Calls the functions of a compiled model. Tensors come back with a `numpy` method.

    `device` is a device or a list of them, which must exist. The model knows where it runs.
    """

    def __init__(self, rt_mod: Model, device: object = None) -> None:
        if not isinstance(rt_mod, Model):
            raise ArgumentError(f"expected a compiled model, not {type(rt_mod).__name__}")
        for each in device if isinstance(device, list) else [device]:
            is_usable_gpu(each)
        self._model = rt_mod.session()
        self._inputs: dict[str, tuple[tuple[Any, ...], dict[str, Any]]] = {}
        self._outputs: dict[str, Any] = {}

    def __getitem__(self, key: str) -> Callable[..., Any]:
        function = self._model[key]
        return lambda *args, **kwargs: convert(function(*args, **kwargs))

    def invoke_closure(self, closure: Callable[..., Any], *args: Any) -> Any:
        return closure(*args)

    def set_input(self, func_name: str, *args: Any, **kwargs: Any) -> None:
        """Keeps the arguments for `invoke_stateful`."""
        self._inputs[func_name] = args, kwargs

    def invoke_stateful(self, func_name: str) -> None:
        """Calls a function, and keeps its result for `get_outputs`."""
        if func_name not in self._inputs:
            raise ArgumentError(f"call set_input for {func_name!r} first")
        args, kwargs = self._inputs[func_name]
        self._outputs[func_name] = self[func_name](*args, **kwargs)

    def get_outputs(self, func_name: str) -> Any:
        if func_name not in self._outputs:
            raise ArgumentError(f"call invoke_stateful for {func_name!r} first")
        return self._outputs[func_name]
