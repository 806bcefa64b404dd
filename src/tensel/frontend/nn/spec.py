"""Specs say which methods of a module to export, and what their arguments are.

    {"forward": {"x": spec.Tensor(["batch", 784], "float32"), "steps": int}}

A method's spec may also have the key "$", with a dict of "param_mode" and "effect_mode".
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tensel.error import ArgumentError
from tensel.frontend.nn.tensor import Dim, as_array
from tensel.ir import dtype as dtypes

if TYPE_CHECKING:
    from tensel.frontend.nn.module import Module

__all__ = ["Int", "MethodSpec", "ModuleSpec", "Object", "Tensor", "Tuple"]

_MODES = "plain", "packed", "none"


class Int:
    """An integer. The method gets a symbol, and the compiled function takes a shape of one size."""

    def __repr__(self) -> str:
        return "int"


class Tensor:
    """A tensor. A string in its shape names a symbolic size."""

    def __init__(self, shape: Iterable[Dim], dtype: str) -> None:
        self.shape, self.dtype = list(shape), dtype

    def __repr__(self) -> str:
        return f"Tensor([{', '.join(map(str, self.shape))}], '{self.dtype}')"


@dataclass
class Object:
    """An opaque value, which the method gets as this subclass of `nn.Object`."""

    object_type: type


@dataclass
class Tuple:
    """A tuple or a list of arguments. The method gets the same kind as `elements` is."""

    name: str
    elements: list[ArgSpec] | tuple[ArgSpec, ...]


ArgSpec = Int | Tensor | Object | Tuple


def _argument(name: str, spec: Any) -> ArgSpec:
    if spec is int or spec is Int or (isinstance(spec, str) and spec == "int"):
        return Int()
    if isinstance(spec, Int | Tensor | Object):
        return spec
    if isinstance(elements := spec.elements if isinstance(spec, Tuple) else spec, list | tuple):
        specs = [_argument(f"{name}_{i}", each) for i, each in enumerate(elements)]
        return Tuple(name, specs if isinstance(elements, list) else tuple(specs))
    raise ArgumentError(
        f"the spec of {name!r} must be int, spec.Tensor, spec.Object or a tuple, not {spec!r}"
    )


@dataclass
class MethodSpec:
    """A method, and the arguments to call it with.

    The two modes say how the function takes the weights and the effects: one by one ("plain"), in
    one tuple ("packed"), or not at all ("none").
    """

    method: Callable[..., Any]
    arg_names: list[str]
    arg_specs: list[ArgSpec]
    param_mode: str = "plain"
    effect_mode: str = "plain"

    def __post_init__(self) -> None:
        for name, mode in ("param_mode", self.param_mode), ("effect_mode", self.effect_mode):
            if mode not in _MODES:
                raise ArgumentError(f"{name} must be one of {_MODES}, not {mode!r}")

    @staticmethod
    def from_raw(spec: MethodSpec | Mapping[str, Any], method: Callable[..., Any]) -> MethodSpec:
        """From a dict by argument name. An argument that it leaves out keeps its default."""
        if isinstance(spec, MethodSpec):
            return spec
        declared = inspect.signature(method).parameters
        for name in spec:
            if name != "$" and name not in declared:
                raise ArgumentError(f"the spec names {name!r}, but the method takes {[*declared]}")
        names = [name for name in declared if name in spec]
        specs = [_argument(name, spec[name]) for name in names]
        return MethodSpec(method, names, specs, **spec.get("$", {}))

    @staticmethod
    def from_torch(args: Sequence[Any], method: Callable[..., Any]) -> MethodSpec:
        """From example arguments, which are tensors and integers."""

        def spec_of(arg: Any) -> ArgSpec:
            if isinstance(arg, int):
                return Int()
            array = as_array(arg)
            return Tensor(array.shape, dtypes.name_of(array.dtype))

        bound = inspect.signature(method).bind(*args).arguments
        return MethodSpec(method, list(bound), [spec_of(arg) for arg in bound.values()])


@dataclass
class ModuleSpec:
    """A module, and the methods to export."""

    module: Module
    method_names: list[str]
    method_specs: list[MethodSpec]

    @staticmethod
    def from_raw(spec: ModuleSpec | Mapping[str, Any], module: Module) -> ModuleSpec:
        """From a dict by method name."""
        if isinstance(spec, ModuleSpec):
            return spec
        methods = []
        for name, each in spec.items():
            if not isinstance(each, MethodSpec) and not callable(getattr(module, name, None)):
                raise ArgumentError(f"{type(module).__name__} has no method {name!r}")
            methods.append(MethodSpec.from_raw(each, getattr(module, name, module)))
        return ModuleSpec(module, list(spec), methods)
