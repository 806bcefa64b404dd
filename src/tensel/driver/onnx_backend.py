"""ONNX's standard interface to a backend, as `onnx.backend.base.Backend` describes it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import BackendRep, namedtupledict

from tensel.driver import cached_compile
from tensel.error import ArgumentError, ModelError, UnsupportedError
from tensel.frontend.onnx.importer import import_model
from tensel.frontend.onnx.schemas import domain_of
from tensel.frontend.onnx.source import Source
from tensel.runtime import Model, TensorSpec
from tensel.runtime.cuda.tensor import conform
from tensel.runtime.values.tensor import cuda
from tensel.target import Target

# ONNX's test runner hands these to `prepare` along with the backend's own options.
_FOR_THE_RUNNER = ("rtol", "atol")
# ONNX's names of the devices.
_CPU, _GPU = ("CPU", "CPU:0"), ("CUDA", "CUDA:0")


class Prepared(BackendRep):
    """A compiled model, as `prepare` returns it."""

    def __init__(self, model: Model) -> None:
        self._model, self._names = model, [spec.name for spec in model.outputs]
        self._record = namedtupledict("Outputs", self._names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list of inputs, a dict of them, or one array. Index outputs by position or name.

        A sequence is a list of arrays, and an optional is its value or None.
        """
        if kwargs:
            raise ArgumentError(f"run takes no options, but got {', '.join(kwargs)}")
        outputs = self._model.run(_by_name(inputs, [spec.name for spec in self._model.inputs]))
        return self._record(*(outputs[name] for name in self._names))


def _by_name(inputs: Any, names: Sequence[str]) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(values) != len(names):
        raise ArgumentError(f"got {len(values)} inputs for {list(names)}")
    return dict(zip(names, values, strict=True))


def supports_device(device: str) -> bool:
    """Whether `device` is "CPU", or is "CUDA" on a machine with a GPU. Either may end in ":0"."""
    return device in _CPU or (device in _GPU and cuda().exist)


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
    """Whether the model imports, as far as that can be told before a call."""
    try:
        import_model(Source(model), {}, (), {})
    except (ModelError, UnsupportedError):
        return False
    return supports_device(device)


def prepare(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> Prepared:
    """Compiles a model, for its `run` to be called. The options are those of `tensel.compile`.

    For the device "CUDA", the default target is "cuda".
    """
    if device not in _CPU + _GPU:
        raise UnsupportedError(f"the device {device!r} is not supported; 'CPU' and 'CUDA' are")
    own = {name: value for name, value in options.items() if name not in _FOR_THE_RUNNER}
    if device in _GPU:
        own["target"] = Target(own.get("target") or "cuda")
        if not own["target"].gpu:
            raise ArgumentError(f"the device {device!r} cannot run the target {own['target']}")
    return Prepared(cached_compile.compile(model, **own))


def run_model(
    model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any
) -> tuple[Any, ...]:
    """Compiles a model and runs it once."""
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Any,
    device: str = "CPU",
    outputs_info: object = None,
    *,
    opset_version: int | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    """Runs one node, by default in the newest opset, on a value for each input that has a name.

    The outputs' types follow from the inputs, so `outputs_info` is not needed.
    """
    values = _by_name(inputs, [name for name in node.input if name])
    graph = helper.make_graph(
        [node],
        "node",
        [helper.make_value_info(name, _type_of(name, value)) for name, value in values.items()],
        [onnx.ValueInfoProto(name=name) for name in node.output if name],
    )
    domain = domain_of(node.domain)
    if opset_version is None:
        is_known = onnx.defs.has(node.op_type, domain)
        opset_version = onnx.defs.get_schema(node.op_type, domain).since_version if is_known else 1
    opset = helper.make_opsetid(domain, opset_version)
    return run_model(helper.make_model(graph, opset_imports=[opset]), values, device, **options)


def _type_of(name: str, value: Any) -> onnx.TypeProto:
    """The ONNX type of a value. An empty sequence or optional is taken to be of float32."""
    if value is None or isinstance(value, list):
        element = _type_of(name, value[0] if value else np.float32(0))
        element.tensor_type.ClearField("shape")
        wrap = helper.make_optional_type_proto if value is None else helper.make_sequence_type_proto
        return wrap(element)
    is_numpy = isinstance(value, np.ndarray | np.generic)
    array = value if is_numpy else conform(value, TensorSpec(name, "", None))
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
