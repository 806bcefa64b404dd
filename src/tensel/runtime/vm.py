"""`VirtualMachine`: TVM's interface for calling a compiled model."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tensel.error import ArgumentError
from tensel.runtime.devices import is_usable_gpu
from tensel.runtime.model import Model
from tensel.runtime.profiling import Report, take_profile
from tensel.runtime.timing import BenchmarkResult, time_evaluator
from tensel.runtime.values.tensor import convert

__all__ = ["VirtualMachine"]

# The methods that TVM also offers by name, beside the model's functions.
_NAMED_METHODS = ("invoke_closure", "invoke_stateful", "set_input")


class VirtualMachine:
    """Calls the functions of a compiled model. Tensors come back with a `numpy` method.

    `device` is a device or a list of them, which must exist. The model knows where it runs, and
    manages its own memory, so `memory_cfg` changes nothing. Nor does `profile`: any can profile.
    """

    def __init__(
        self, rt_mod: Model, device: Any = None, memory_cfg: object = None, profile: bool = False
    ) -> None:
        if not isinstance(rt_mod, Model):
            raise ArgumentError(f"expected a compiled model, not {type(rt_mod).__name__}")
        for each in device if type(device) in (list, tuple) else [device]:
            is_usable_gpu(each)
        self._model = rt_mod.session()
        self._inputs: dict[str, tuple[tuple[Any, ...], dict[str, Any]]] = {}
        self._outputs: dict[str, Any] = {}
        self._saved: dict[str, Callable[[], Any]] = {}

    @property
    def module(self) -> VirtualMachine:
        """The machine itself, which is indexed as TVM's module of it is."""
        return self

    def __getitem__(self, key: str) -> Callable[..., Any]:
        if key in self._saved:
            return self._saved[key]
        if key in _NAMED_METHODS and not self._model.implements_function(key):
            method: Callable[..., Any] = getattr(self, key)
            return method
        function = self._model[key]
        return lambda *args, **kwargs: convert(function(*args, **kwargs))

    get_function = __getitem__

    def invoke_closure(self, closure: Callable[..., Any], *args: Any) -> Any:
        return closure(*args)

    def save_function(
        self,
        func_name: str,
        saved_name: str,
        *args: Any,
        include_return: bool = True,
        **kwargs: Any,
    ) -> None:
        """Makes `vm[saved_name]()` call a function with these arguments."""
        call = partial(self[func_name], *args, **kwargs)

        def call_for_nothing() -> None:
            call()

        self._saved[saved_name] = call if include_return else call_for_nothing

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

    def time_evaluator(
        self, func_name: str, dev: object = None, *args: Any, **options: Any
    ) -> Callable[..., BenchmarkResult]:
        """As `Model.time_evaluator`. The name may be a saved one, or "invoke_stateful"."""
        return time_evaluator(self[func_name], *args, **options)

    def profile(self, func_name: str, *args: Any) -> Report:
        """Times each kernel of a call. Without arguments, it takes those of `set_input`."""
        args, named = self._inputs.get(func_name, ((), {})) if not args else (args, {})
        return take_profile(self._model, func_name, args, named)
