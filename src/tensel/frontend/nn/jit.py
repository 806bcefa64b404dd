"""A compiled module that is called like the module itself. It supplies the weights and state."""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from tensel import relax, runtime
from tensel.error import ArgumentError
from tensel.frontend.nn import spec
from tensel.frontend.nn.exporter import Exporter
from tensel.runtime.builtins.kv_cache import undoing_appends
from tensel.runtime.cuda.tensor import CudaTensor


class CompiledModule:
    """The result of `Module.jit`. `compiled["forward"](x)` calls a method."""

    def __init__(
        self, module_spec: spec.ModuleSpec, device: Any, pipeline: Any, out_format: str, debug: bool
    ) -> None:
        if out_format not in ("torch", "numpy"):
            raise ArgumentError(f"out_format must be 'torch' or 'numpy', not {out_format!r}")
        kind = device.kind if isinstance(device, runtime.Device) else str(device)
        exporter = Exporter(module_spec, debug)
        if missing := [name for name, param in exporter.params if param.data is None]:
            raise ArgumentError(f"these parameters have no data: {', '.join(missing)}")
        module = exporter.build()
        if pipeline not in (None, "default", "default_build"):  # Compiling does their work.
            module = (relax.get_pipeline(pipeline) if isinstance(pipeline, str) else pipeline)(
                module
            )
        is_gpu = kind.startswith("cuda")
        self._model = relax.build(module, "cuda" if is_gpu else "host" if kind == "cpu" else kind)
        self._methods = dict(zip(module_spec.method_names, module_spec.method_specs, strict=True))
        self._gives_torch = out_format == "torch"
        self._lock = threading.Lock()
        self.params: list[Any] = [param.data for _, param in exporter.params]
        if is_gpu:
            self.params = [runtime.tensor(each, runtime.Device("cuda", 0)) for each in self.params]
        self.effects = self._model["_initialize_effect"]() if exporter.effects else ()

    def __getitem__(self, name: str) -> Callable[..., Any]:
        if name not in self._methods:
            raise ArgumentError(f"the spec has no method {name!r}, only {[*self._methods]}")
        method, function = self._methods[name], self._model[name]

        def call(*args: Any) -> Any:
            inputs = _as_inputs(name, method.arg_specs, args)
            weights = _in_mode(self.params, method.param_mode)
            if not self.effects or method.effect_mode == "none":
                return self._as_output(
                    function(*inputs, *_in_mode((), method.effect_mode), *weights)
                )
            with self._lock, undoing_appends(self.effects):
                state = _in_mode(self.effects, method.effect_mode)
                result, self.effects = function(*inputs, *state, *weights)
            return self._as_output(result)

        return call

    def _as_output(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return [self._as_output(each) for each in value]
        if isinstance(value, CudaTensor) and not self._gives_torch:
            return value.numpy()
        if isinstance(value, np.ndarray):  # A view of a cache is read-only, and so is copied.
            value = np.require(np.asarray(value), requirements=["C", "W"])
        if not self._gives_torch or not isinstance(value, np.ndarray | CudaTensor):
            return value
        import torch

        if isinstance(value, CudaTensor):
            return torch.from_dlpack(value)
        # Through bytes, as PyTorch does not know NumPy's bfloat16 and 8-bit floats.
        raw = value.reshape(-1).view(np.uint8)
        dtype = getattr(torch, value.dtype.name)
        flat = torch.from_numpy(raw).view(dtype) if raw.size else torch.empty(0, dtype=dtype)
        return flat.reshape(value.shape)


def _in_mode(values: Any, mode: str) -> list[Any]:
    return list(values) if mode == "plain" else [tuple(values)] if mode == "packed" else []


def _as_inputs(name: str, specs: Any, args: Any) -> tuple[Any, ...]:
    """The arguments as the compiled function takes them: each integer as a shape."""
    if len(args) != len(specs):
        raise ArgumentError(f"{name} takes {len(specs)} values, but got {len(args)}")
    inputs = []
    for each, arg in zip(specs, args, strict=True):
        if isinstance(each, spec.Int):
            arg = runtime.ShapeTuple([operator.index(arg)])
        elif isinstance(each, spec.Tuple):
            arg = _as_inputs(each.name, each.elements, arg)
        inputs.append(arg)
    return tuple(inputs)
