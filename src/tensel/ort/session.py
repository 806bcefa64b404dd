"""`InferenceSession`: a compiled ONNX model behind ONNX Runtime's methods."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensel.driver.cached_compile import compile
from tensel.error import ArgumentError, TenselError, UnsupportedError
from tensel.ort.binding import IOBinding, OrtValue, type_name
from tensel.ort.options import RunOptions, SessionOptions, compile_options, lacking
from tensel.ort.providers import CPU, TARGETS, Provider, chosen
from tensel.ort.shared_names import SharedNames
from tensel.runtime.artifact import SequenceSpec, Spec, TensorSpec
from tensel.runtime.saving import is_saved

_NO_VERSION = 2**63 - 1
# They steer ONNX Runtime's own optimiser and its retries.
_HARMLESS_KEYWORDS = "disabled_optimizers", "enable_fallback"


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. A dimension is a size, a name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def _node_arg(declared: Sequence[Any], spec: Spec | None = None) -> NodeArg:
    """The file's own words, and the compiler's where the file has none."""
    name, kind, shape = declared
    if isinstance(spec, TensorSpec):
        kind = kind or type_name(spec.dtype)
        found = [
            dim if isinstance(dim, int) or dim.isidentifier() else None for dim in spec.shape or ()
        ]
        shape = found if shape is None else shape
    elif isinstance(spec, SequenceSpec):
        kind = kind or f"seq({type_name(spec.dtype)})"
    return NodeArg(name, kind, list(shape or ()))


def _among_the_symbols(sizes: Mapping[str, int], source: str | bytes) -> dict[str, int]:
    """One set of options may serve several models, so a name that this one lacks is no error."""
    from tensel.frontend.onnx.source import Source

    shapes = (shape or () for *_, shape in Source(source).description["inputs"])
    return {dim: sizes[dim] for shape in shapes for dim in shape if dim in sizes}


def _as_text(value: Any) -> Any:
    """ONNX Runtime takes each Python object for its `str`, so None or NaN is one more category.

    Bytes are left to be refused, since their `str` is not the text that they hold.
    """
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value
    array = np.asarray(value, object)
    words = [each if isinstance(each, bytes) else str(each) for each in array.flat]
    return np.array(words, object).reshape(array.shape)


class InferenceSession:
    """Compiles an ONNX model, from its path or its bytes, for the first provider that can."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        for name in kwargs.keys() - _HARMLESS_KEYWORDS:
            raise UnsupportedError(f"the keyword {name!r} of InferenceSession: leave it out")
        if isinstance(path_or_bytes, str | os.PathLike):
            is_other = os.fspath(path_or_bytes).lower().endswith((".py", ".json", ".pt2", ".ort"))
            if is_other or is_saved(path_or_bytes):
                raise ArgumentError(f"{path_or_bytes} is not an ONNX file")
            path_or_bytes = os.path.abspath(path_or_bytes)
        elif not isinstance(path_or_bytes, bytes):
            raise ArgumentError(f"give a path or bytes, not a {type(path_or_bytes).__name__}")
        if not isinstance(sess_options, SessionOptions | None):
            raise ArgumentError(
                f"sess_options must be a SessionOptions, not a {type(sess_options).__name__}; "
                "give providers as providers=[...]"
            )
        self._source, self._options = path_or_bytes, sess_options or SessionOptions()
        # Libraries read this private attribute of ONNX Runtime's sessions.
        self._model_path = path_or_bytes if isinstance(path_or_bytes, str) else None
        self.set_providers(providers, provider_options)

    __getattr__ = lacking

    def set_providers(
        self,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        usable, settings = chosen(providers, provider_options), compile_options(self._options)
        if overrides := self._options._shapes:
            settings["shapes"] = _among_the_symbols(overrides, self._source)
        for name in list(usable):
            try:
                model = compile(self._source, TARGETS[name], **settings)
                break
            except UnsupportedError as error:
                if name == CPU:
                    raise
                warnings.warn(f"{name} cannot run the model: {error}", stacklevel=2)
                del usable[name]
        self._model, self._providers = model, usable
        self._names = SharedNames(model, self._source, settings | {"target": TARGETS[name]})
        self._positions = {each.name: position for position, each in enumerate(model.outputs)}
        self._scalars = {name for name, _, shape in model._description["inputs"] if shape == []}
        self._optional = {
            name: None
            for name, kind, _ in model._description["inputs"]
            if kind.startswith("optional")
        }
        self._strings = {
            name for name, kind, _ in model._description["inputs"] if kind == type_name("str")
        }
        self._has_special_inputs = bool(self._scalars or self._optional or self._strings)

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, Any]]:
        return {name: dict(options) for name, options in self._providers.items()}

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_inputs(self) -> list[NodeArg]:
        return list(map(_node_arg, self._model._description["inputs"]))

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(map(_node_arg, self._model._description["defaults"]))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(_node_arg, self._model._description["outputs"], self._model.outputs))

    def get_modelmeta(self) -> ModelMetadata:
        found = self._model._description
        names = "producer_name", "graph_name", "domain", "description", "graph_description"
        return ModelMetadata(
            **{name: found[name] for name in names},
            version=_NO_VERSION if found["version"] is None else found["version"],
            custom_metadata_map=self._model.metadata,
        )

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The named outputs, or without names all. Every output is computed in either case."""
        if output_names and isinstance(output_names, str):
            raise ArgumentError(f"output_names must be a list, such as [{output_names!r}]")
        for name in output_names or ():
            if name not in self._positions:
                known = list(self._positions)
                raise ArgumentError(f"the model has no output {name!r}; it has {known}")
        if run_options is not None and run_options.terminate:
            raise TenselError("the run's options say to terminate")
        if type(input_feed) is not dict and not isinstance(input_feed, Mapping):
            raise ArgumentError("input_feed must be a dict from each input's name to its value")
        if self._has_special_inputs or OrtValue in map(type, input_feed.values()):
            input_feed = self._converted(input_feed)
        try:
            results = self._names.model._outputs_for(input_feed)
        except ArgumentError:
            if not self._names.allow(input_feed):
                raise
            results = self._names.model._outputs_for(input_feed)
        if not output_names:
            return list(results)
        return [results[self._positions[name]] for name in output_names]

    def _converted(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """An optional input may be left out, and any array of one element is a scalar."""
        feed = {name: x._value if type(x) is OrtValue else x for name, x in given.items()}
        for name in self._scalars:
            if isinstance(value := feed.get(name), np.ndarray) and value.size == 1:
                feed[name] = value.reshape(())
        for name in self._strings & feed.keys():
            feed[name] = _as_text(feed[name])
        return self._optional | feed

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if not iobinding._outputs:
            raise ArgumentError("no output is bound")
        iobinding._receive(self.run(list(iobinding._outputs), iobinding._inputs, run_options))

    def disable_fallback(self) -> None:
        """Has no effect: a run that fails is never repeated on another provider."""

    enable_fallback = disable_fallback
