"""TVM's graph executor: a model with stored inputs and outputs, and the factory that makes it."""

from __future__ import annotations

import json
import os
import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tensel.error import ArgumentError
from tensel.runtime import Model, ShapeTuple, Tensor, TensorSpec, TupleSpec
from tensel.runtime.devices import is_usable_gpu
from tensel.runtime.formats.files import replacing
from tensel.runtime.timing import BenchmarkResult, time_evaluator


def as_input(value: Any, spec: object) -> Any:
    """An array in the dtype of an input: rounded to floats, or unchanged as any other dtype.

    What cannot be converted is returned as it is, for the model to refuse.
    """
    if not (isinstance(spec, TensorSpec) and isinstance(value, np.ndarray | np.generic | float)):
        return value
    if (array := np.asarray(value)).dtype.kind not in "biuf" or array.dtype.name == spec.dtype:
        return value
    with np.errstate(invalid="ignore"):
        converted = array.astype(spec.dtype)
    return converted if "float" in spec.dtype or np.array_equal(converted, value) else value


class GraphExecutorFactoryModule(Model):
    """What `relay.build` returns: a model whose `self[mod_name](device)` is a `GraphModule`.

    `bound` names the parameters that were compiled in as constants.
    """

    def __init__(self, model: Model, mod_name: str, bound: tuple[str, ...]) -> None:
        vars(self).update(vars(model))
        self._model, self.libmod_name, self._bound = model, mod_name, bound

    def __getitem__(self, name: str) -> Any:
        if name == self.libmod_name:
            return lambda *devices: GraphModule(self, *devices)
        return self._model[name]

    def __iter__(self) -> Iterator[Any]:
        """Older programs unpack a graph, a library and parameters."""
        return iter((self.get_graph_json(), self, self.get_params()))

    def __reduce__(self) -> tuple[Any, ...]:
        return GraphExecutorFactoryModule, (self._model, self.libmod_name, self._bound)

    def export_library(self, file_name: str | os.PathLike[str]) -> None:
        """Writes this factory as a pickle for `runtime.load_module`: it is no shared library."""
        with replacing(Path(file_name)) as file:
            pickle.dump(self, file)

    def get_graph_json(self) -> str:
        """The inputs, as the nodes of a graph. All the rest of the graph is compiled code."""
        nodes = [{"op": "null", "name": spec.name, "inputs": []} for spec in self.inputs]
        return json.dumps({"nodes": nodes, "arg_nodes": list(range(len(nodes)))})

    def get_lib(self) -> GraphExecutorFactoryModule:
        return self

    def get_params(self) -> dict[str, Tensor]:
        """The parameters that are left to set: none, since the library holds them."""
        return {}

    graph_json, lib, params = property(get_graph_json), property(get_lib), property(get_params)


class GraphModule:
    """Runs a model on the inputs that were set last. The tensors of nested results are numbered.

    `module` is a model, or what a factory made. The `devices` must exist.
    """

    def __init__(self, module: Model | GraphModule, *devices: object) -> None:
        module = module._model if isinstance(module, GraphModule) else module
        if not isinstance(module, Model):
            raise ArgumentError(f"expected a built module, not {type(module).__name__}")
        for device in devices:
            is_usable_gpu(device)
        self._model: Model = module.session()
        self._bound = module._bound if isinstance(module, GraphExecutorFactoryModule) else ()
        self._inputs: dict[int, Any] = {}
        self._outputs: list[Any] | None = None

    @property
    def module(self) -> GraphModule:
        return self

    def __getitem__(self, name: str) -> Callable[..., Any]:
        """A method by its name."""
        if name.startswith("_") or not callable(method := getattr(self, name, None)):
            raise ArgumentError(f"a graph module has no function {name!r}")
        return method  # type: ignore[no-any-return]

    def get_num_inputs(self) -> int:
        return len(self._model.inputs)

    def get_input_index(self, name: str) -> int:
        """The position of an input, or -1 if there is none of that name."""
        return next((at for at, spec in enumerate(self._model.inputs) if spec.name == name), -1)

    def get_input_info(self) -> tuple[dict[str, ShapeTuple], dict[str, str]]:
        """The shapes and the dtypes of the inputs, by name. An unknown dimension is -1."""
        specs = [spec for spec in self._model.inputs if isinstance(spec, TensorSpec)]
        return {s.name: ShapeTuple(_sizes(s)) for s in specs}, {s.name: s.dtype for s in specs}

    def _position(self, key: str | int) -> int:
        position = self.get_input_index(key) if isinstance(key, str) else key
        if not 0 <= position < self.get_num_inputs():
            names = ", ".join(repr(spec.name) for spec in self._model.inputs) or "none"
            raise ArgumentError(f"the module has no input {key!r}; it has {names}")
        return position

    def set_input(self, key: str | int | None = None, value: Any = None, **params: Any) -> None:
        """Copies inputs, given by name or position. Keywords that `build` has bound are skipped."""
        given: dict[Any, Any] = {} if key is None else {key: value}
        for name, each in params.items():
            if name not in self._bound or self.get_input_index(name) >= 0:
                given[name] = each
        for name, each in given.items():
            spec = self._model.inputs[position := self._position(name)]
            if isinstance(spec, TensorSpec):
                each = Tensor(
                    as_input(each.numpy() if hasattr(each, "numpy") else np.array(each), spec)
                )
            self._inputs[position] = each

    def set_input_zero_copy(
        self, key: str | int | None = None, value: Any = None, **params: Any
    ) -> None:
        """Like `set_input`, but each run reads the caller's own tensors."""
        given: dict[Any, Any] = params if key is None else {key: value, **params}
        self._inputs |= {self._position(name): each for name, each in given.items()}

    def load_params(self, params_bytes: bytes | bytearray) -> None:
        """Sets the inputs that `relay.save_param_dict` has stored."""
        from tensel.relay.param_dict import load_param_dict  # A run needs no compiler otherwise.

        self.set_input(None, None, **load_param_dict(params_bytes))

    def get_input(self, index: str | int, out: Any = None) -> Any:
        """The tensor that runs read, which may be written. It starts as zeros."""
        spec = self._model.inputs[position := self._position(index)]
        if position not in self._inputs:
            if not isinstance(spec, TensorSpec) or -1 in _sizes(spec):
                raise ArgumentError(f"the input {spec.name!r} has not been set")
            self._inputs[position] = Tensor(np.zeros(_sizes(spec), spec.dtype))
        return _copied_to(out, self._inputs[position])

    def run(self, **input_dict: Any) -> None:
        """Sets the given inputs, and runs the model. An input that was never set is zeros."""
        self.set_input(**input_dict)
        self._outputs = None
        for position, spec in enumerate(self._model.inputs):
            if position not in self._inputs:
                self.get_input(position)
                warnings.warn(f"the input {spec.name!r} was not set, so it is zeros", stacklevel=2)
        result = self._model(*map(self._inputs.get, range(self.get_num_inputs())))
        self._outputs = list(_flattened(result))

    def get_num_outputs(self) -> int:
        return len(list(_flattened_specs(self._model.outputs)))

    def get_output(self, index: int, out: Any = None) -> Any:
        """A tensor of the last run's result. With `out`, it is copied there."""
        if self._outputs is None:
            raise ArgumentError("there are no outputs until run succeeds")
        if not 0 <= index < len(self._outputs):
            raise ArgumentError(f"there is no output {index}: the module has {len(self._outputs)}")
        return _copied_to(out, self._outputs[index])

    def time_evaluator(
        self, func_name: str, dev: object = None, *args: Any, **options: Any
    ) -> Callable[..., BenchmarkResult]:
        """A function that times a method, such as "run", as `Model.time_evaluator` does."""
        return time_evaluator(self[func_name], *args, **options)

    def benchmark(
        self,
        device: object,
        func_name: str = "run",
        repeat: int = 5,
        number: int = 5,
        min_repeat_ms: float | None = None,
        end_to_end: bool = False,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
        **kwargs: Any,
    ) -> BenchmarkResult:
        """Times runs on the inputs `kwargs`. With `end_to_end`, setting those is timed too."""
        self.set_input(**kwargs)
        cooling: dict[str, Any] = {
            "cooldown_interval_ms": cooldown_interval_ms,
            "repeats_to_cooldown": repeats_to_cooldown,
        }
        timed = partial(self.run, **kwargs) if end_to_end else self[func_name]
        return time_evaluator(timed, number, repeat, min_repeat_ms or 0, **cooling)()


def create(graph_json_str: str, libmod: Model, device: object) -> GraphModule:
    """A `GraphModule` of a built library, which needs no graph beside it."""
    return GraphModule(libmod, *(device if isinstance(device, list) else [device]))


def _sizes(spec: TensorSpec) -> list[int]:
    return [dim if isinstance(dim, int) else -1 for dim in spec.shape or ()]


def _flattened(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        for field in value:
            yield from _flattened(field)
    else:
        yield Tensor(value) if isinstance(value, np.ndarray | np.generic) else value


def _flattened_specs(specs: Iterable[object]) -> Iterator[object]:
    for spec in specs:
        yield from _flattened_specs(spec.fields) if isinstance(spec, TupleSpec) else [spec]


def _copied_to(out: Any, tensor: Any) -> Any:
    return tensor if out is None else out.copyfrom(tensor.numpy())
