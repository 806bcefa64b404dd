"""`Module`, the base of layers and models, and the modules that only hold others."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any, TypeVar

from tensel.error import ArgumentError
from tensel.frontend.nn.effects import Effect
from tensel.frontend.nn.exporter import Exporter
from tensel.frontend.nn.jit import CompiledModule
from tensel.frontend.nn.spec import ModuleSpec
from tensel.frontend.nn.subroutine import SubroutineMixin
from tensel.frontend.nn.tensor import Parameter

T = TypeVar("T")


class Module(SubroutineMixin):
    """A layer or a model. Its attributes are its parameters, effects and submodules."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(self, "forward"):
            raise NotImplementedError(f"{type(self).__name__} has no method forward")
        return self.forward(*args, **kwargs)

    def _members(self) -> list[tuple[Any, Any]]:
        """Pairs of a key and a value, among which are the parameters, effects and submodules."""
        return list(vars(self).items())

    def _replace_member(self, key: Any, value: Any) -> None:
        setattr(self, key, value)

    def _find(self, kind: type[T], prefix: str) -> Iterator[tuple[str, T]]:
        for key, member in self._members():
            if isinstance(member, kind):
                yield f"{prefix}{key}", member
            elif isinstance(member, Module):
                yield from member._find(kind, f"{prefix}{key}.")

    def named_parameters(self, prefix: str = "") -> Iterator[tuple[str, Parameter]]:
        """All parameters with their paths, such as "layers.0.weight", in order of definition."""
        return self._find(Parameter, prefix)

    def named_effects(self, prefix: str = "") -> Iterator[tuple[str, Effect]]:
        """All effects with their paths, in order of definition."""
        return self._find(Effect, prefix)

    def parameters(self) -> Iterator[Parameter]:
        return (param for _, param in self.named_parameters())

    def state_dict(
        self, *, prefix: str = "", destination: dict[str, Parameter] | None = None
    ) -> dict[str, Parameter]:
        """The parameters by path."""
        destination = {} if destination is None else destination
        destination.update(self.named_parameters(prefix))
        return destination

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True
    ) -> tuple[list[str], list[str]]:
        """Sets the parameters' data from parameters, NumPy arrays or PyTorch's tensors.

        Returns the missing and the unexpected keys, which with `strict` are an error. After an
        error, no parameter has changed.
        """
        own = self.state_dict()
        missing = [key for key in own if key not in state_dict]
        unexpected = [key for key in state_dict if key not in own]
        if strict and (missing or unexpected):
            raise KeyError(f"missing keys: {missing}; unexpected keys: {unexpected}")
        loaded = []
        for key, value in state_dict.items():
            if key in own:
                try:
                    data = own[key].checked(value.data if isinstance(value, Parameter) else value)
                except ArgumentError as error:
                    raise ArgumentError(f"{key}: {error}") from None
                loaded.append((own[key], data))
        for param, data in loaded:
            param.data = data
        return missing, unexpected

    def to(self, dtype: str | None = None) -> None:
        """Changes the dtype of all parameters and effects, and any attribute `dtype`."""
        for _, member in self._members():
            if isinstance(member, Module | Parameter | Effect):
                member.to(dtype=dtype)
        if dtype is not None and isinstance(vars(self).get("dtype"), str):
            self.dtype = dtype

    def export_tvm(
        self, spec: ModuleSpec | Mapping[str, Any], debug: bool = False, allow_extern: bool = False
    ) -> tuple[Any, ...]:
        """An `IRModule` with a function for each method in `spec`, and the named parameters.

        `debug` allows `debug_func` and `print_`. With `allow_extern`, a third result lists the
        modules of C code to link, of which there are none.
        """
        exporter = Exporter(ModuleSpec.from_raw(spec, self), debug)
        exported = exporter.build(), exporter.params
        return (*exported, []) if allow_extern else exported

    def jit(
        self,
        spec: ModuleSpec | Mapping[str, Any],
        device: Any = "cpu",
        pipeline: Any = "default_build",
        out_format: str = "torch",
        debug: bool = False,
    ) -> CompiledModule:
        """Exports and compiles the module, whose parameters must have data.

        The methods take NumPy arrays or PyTorch's tensors, and give those of `out_format`, "torch"
        or "numpy". `pipeline` is a pass to run first, or the name of one.
        """
        return CompiledModule(ModuleSpec.from_raw(spec, self), device, pipeline, out_format, debug)


class ModuleList(Module):
    """A list of modules. Calling it calls each on the result of the one before."""

    def __init__(self, modules: Iterable[Any] = ()) -> None:
        self.modules = list(modules)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.modules)

    def __len__(self) -> int:
        return len(self.modules)

    def __getitem__(self, index: Any) -> Any:
        return self.modules[index]

    def __setitem__(self, index: int, module: Any) -> None:
        self.modules[index] = module

    def append(self, module: Any) -> None:
        self.modules.append(module)

    def forward(self, x: Any) -> Any:
        for module in self.modules:
            x = module(x)
        return x

    def _members(self) -> list[tuple[Any, Any]]:
        return list(enumerate(self.modules))

    def _replace_member(self, key: Any, value: Any) -> None:
        self.modules[key] = value


class ModuleDict(Module, MutableMapping[str, Any]):
    """Modules by name."""

    def __init__(self, modules: Mapping[str, Any] | None = None) -> None:
        self.modules = dict(modules or {})

    def __iter__(self) -> Iterator[str]:
        return iter(self.modules)

    def __len__(self) -> int:
        return len(self.modules)

    def __getitem__(self, key: str) -> Any:
        return self.modules[key]

    def __setitem__(self, key: str, module: Any) -> None:
        self.modules[key] = module

    def __delitem__(self, key: str) -> None:
        del self.modules[key]

    def _members(self) -> list[tuple[Any, Any]]:
        return list(self.modules.items())

    def _replace_member(self, key: Any, value: Any) -> None:
        self.modules[key] = value
