"""Compiled models, as Python calls them."""

from __future__ import annotations

import difflib
import os
import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np

from tensel.error import ArgumentError, UnsupportedError
from tensel.importing.lazy import lazy_attribute, upward
from tensel.runtime.artifact import Signature, Spec, TensorSpec, TupleSpec
from tensel.runtime.executable import Functions
from tensel.runtime.formats import archive
from tensel.runtime.formats.files import replacing
from tensel.runtime.rng_keys import Keys
from tensel.runtime.state import Stateful
from tensel.runtime.timing import BenchmarkResult, time_evaluator
from tensel.runtime.torch_convention import Convention
from tensel.runtime.values.marshal import show_dims
from tensel.runtime.values.named_outputs import record_class


class Model:
    """A compiled module. Calling it runs its function "main", or its only function.

    It may be called from several threads at once, and pickled.
    """

    _convention: Convention | None = None
    # What the model's ONNX file says about itself: see `frontend.onnx.description`.
    _description: Mapping[str, Any] = MappingProxyType({})
    # The `driver.onnx_defaults.Files` that it was compiled from in this process, if any.
    _files: Any = None
    # The `driver.kept_source.KeptSource` of a model that this process compiled from a module.
    _source: Any = None

    def __init__(self, executable: Functions, keys: Keys, function: str | None = None) -> None:
        names = executable.public
        self._executable, self._keys = executable, keys
        self._name = function or (names[0] if len(names) == 1 else "main")

    @lazy_attribute
    def _signature(self) -> Signature:
        functions = self._executable.public
        if self._name not in functions:
            raise ArgumentError(
                f"the model has no function {self._name!r}; it has {_listed(functions)}"
            )
        return self._executable.signature(self._name)

    @property
    def inputs(self) -> tuple[Spec, ...]:
        """The name, dtype and symbolic shape of each input."""
        return self._signature.inputs

    @property
    def outputs(self) -> tuple[Spec, ...]:
        """The name, dtype and symbolic shape of each output."""
        return self._signature.outputs

    @property
    def metadata(self) -> dict[str, str]:
        """The `metadata_props` of an ONNX model. For any other source it is empty."""
        return dict(self._description.get("metadata", {}))

    @property
    def threads(self) -> int:
        """The most threads that a call uses."""
        return int(self._executable.threads)

    def __getitem__(self, name: str) -> Model:
        """The same model, with another of its functions as the one that a call runs."""
        model = self if name == self._name else Model(self._executable, self._keys, name)
        model._signature  # noqa: B018 - an unknown name fails here, not at the call
        return model

    def session(self) -> Model:
        """Shares the code and weights, but has its own state and random draws, both reset."""
        session = self.__copy__()
        session._keys = Keys(self._keys.seed)
        if isinstance(self._executable, Stateful):
            session._executable = self._executable.fresh()
        return session

    @property
    def state(self) -> Mapping[str, np.ndarray]:
        """The arrays that calls change, by name. They may be read and written between calls."""
        executable = self._executable
        return MappingProxyType(executable.arrays if isinstance(executable, Stateful) else {})

    def seed(self, seed: int) -> None:
        """Starts the random draws afresh. The same seed and calls give the same numbers."""
        self._keys.restart(seed)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file for `tensel.load`, atomically. It holds the initial state."""
        saved = upward("Model.save")(self)
        with replacing(Path(path)) as file:
            archive.write(file, saved)

    def export(self, folder: str | os.PathLike[str], *, name: str = "model") -> None:
        """Writes libNAME.so, NAME.h and NAME.weights, which need only the C library.

        All symbols start with `name`, so models of different names can be in one program.
        """
        executable = self._executable
        artifact = executable.native_artifact("export")
        if artifact.gpu:
            raise UnsupportedError(
                f"cannot export a model for cuda:{artifact.gpu}, since Python launches its "
                "kernels: save it, or compile it for a CPU"
            )
        state = executable.initial if isinstance(executable, Stateful) else {}
        upward("Model.export")(artifact, state, Keys(self._keys.seed).take(), Path(folder), name)

    # TVM's names for what a built module does.

    def export_library(self, file_name: str | os.PathLike[str]) -> None:
        """Writes one file for `runtime.load_module`, whatever its name says: no shared library.

        It is the file that `save` writes or, for a model that needs the evaluator, a pickle.
        """
        try:
            self.save(file_name)
        except UnsupportedError:
            with replacing(Path(file_name)) as file:
                pickle.dump(self, file)

    def jit(self) -> Model:
        """The model itself, since its code is loaded already."""
        return self

    @property
    def mod(self) -> Model:
        return self

    def get_function(self, name: str, query_imports: bool = False) -> Model:
        return self[name]

    def implements_function(self, name: str, query_imports: bool = False) -> bool:
        return name in self._executable.public

    @property
    def entry_name(self) -> str:
        """The name of the function that a call runs."""
        return self._name

    def time_evaluator(
        self, func_name: str, dev: object = None, *args: Any, **options: Any
    ) -> Callable[..., BenchmarkResult]:
        """A function that takes the inputs of the named one, and times it.

        The options are `number`, `repeat`, `min_repeat_ms` and the others of `runtime.timing`.
        """
        return time_evaluator(self[func_name], *args, **options)

    def __copy__(self) -> Model:
        copy = object.__new__(type(self))
        vars(copy).update(vars(self))
        return copy

    def __reduce__(self) -> tuple[Any, ...]:
        recipe: tuple[Any, ...] = upward("Model.__reduce__")(self)
        return recipe

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Takes inputs by position or name. Returns the output, or a named tuple of several."""
        result = self._executable.call(self._name, self._order_inputs(args, kwargs), self._keys)
        return result if self._result_class is None else self._result_class._make(result)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Takes inputs by name, and returns outputs by name."""
        if not isinstance(inputs, (dict, Mapping)):
            raise ArgumentError(f"run takes a dict of inputs, not {type(inputs).__name__}")
        return dict(zip(self._output_names, self._outputs_for(inputs), strict=True))

    def _outputs_for(self, inputs: Mapping[str, Any]) -> Sequence[Any]:
        """Takes inputs by name, and returns outputs in the signature's order."""
        result = self._executable.call(self._name, self._order_inputs((), inputs), self._keys)
        if not self._output_names:  # A loop function has no result.
            return ()
        return (result,) if self._result_class is None else result

    @lazy_attribute
    def _result_class(self) -> Any:
        """The named tuple class of the result, or None if the result is not a tuple."""
        if not isinstance(self._signature.result, TupleSpec):
            return None
        return record_class(tuple(self._output_names))

    @lazy_attribute
    def _names(self) -> list[str]:
        return [spec.name for spec in self.inputs]

    @lazy_attribute
    def _name_set(self) -> frozenset[str]:
        return frozenset(self._names)

    @lazy_attribute
    def _output_names(self) -> list[str]:
        return [spec.name for spec in self.outputs]

    def _order_inputs(self, args: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
        """The inputs in the signature's order. The two common cases come first, for speed."""
        names = self._names
        if not named and len(args) == len(names):
            return args
        if not args and named.keys() == self._name_set:
            return [named[name] for name in names]
        if len(args) > len(names):
            raise ArgumentError(f"got {len(args)} inputs, but the model takes {_listed(names)}")
        rest = names[len(args) :]
        for name in named:
            if name not in names:
                absent = [each for each in rest if each not in named]
                near = difflib.get_close_matches(str(name), absent, n=1)
                hint = f"did you mean {near[0]!r}?" if near else f"it takes {_listed(names)}"
                raise ArgumentError(f"the model has no input {name!r}; {hint}")
            if name not in rest:
                raise ArgumentError(f"input {name!r} is given both by position and by name")
        if len(named) < len(rest):
            missing = [name for name in rest if name not in named]
            raise ArgumentError(f"missing input{'s' * (len(missing) > 1)} {_listed(missing)}")
        return [*args, *(named[name] for name in rest)]

    def __repr__(self) -> str:
        functions = self._executable.public
        if self._name not in functions:
            return f"<Model with the functions {_listed(functions)}>"
        return f"<Model {self._name}({_summary(self.inputs)}) -> ({_summary(self.outputs)})>"


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names)) or "none"


def _summary(specs: Iterable[Spec]) -> str:
    return ", ".join(
        f"{spec.name}: {spec.dtype}{show_dims(spec.shape)}"
        if isinstance(spec, TensorSpec)
        else spec.name
        for spec in specs
    )
