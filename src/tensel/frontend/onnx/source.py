"""`Source`: a model that has been read and checked, and can be imported any number of times."""

from __future__ import annotations

import contextvars
import copy
import os
from collections.abc import Container, Hashable, Iterable, Mapping
from pathlib import Path

import numpy as np
import onnx

from tensel.error import ArgumentError, ModelError, UnsupportedError
from tensel.frontend.building.refusals import Refusals
from tensel.frontend.onnx.body import Body, check_depth, check_text, name_of
from tensel.frontend.onnx.description import describe
from tensel.frontend.onnx.files import dense, parse_model, read_model, read_tensor, tensors_in
from tensel.frontend.onnx.schemas import OLDEST_OPSET, Opsets, domain_of, operation_of, opsets_of
from tensel.frontend.onnx.strings import needs_labels, replace_strings
from tensel.runtime.background import Background
from tensel.runtime.thread_count import thread_count

# The largest model, with each function's nodes counted once for every call.
MOST_NODES = 1_000_000


class Source:
    def __init__(
        self,
        model: str | os.PathLike[str] | bytes | onnx.ModelProto,
        external: Mapping[bytes, np.ndarray] | None = None,
        *,
        overridden: Container[str] = (),
    ) -> None:
        """`external` is the result of `external()` on an earlier source of the same model.

        The initializers named in `overridden` are deleted, which makes them ordinary inputs.
        """
        self._path, is_own = None, not isinstance(model, onnx.ModelProto)
        if isinstance(model, str | os.PathLike):
            model = read_model(path := Path(model))
            self._path = path
        elif isinstance(model, bytes):
            model = parse_model(model, "the given data")
        elif not isinstance(model, onnx.ModelProto):
            raise ArgumentError(
                f"expected a path, bytes or an onnx.ModelProto, not {type(model).__name__}"
            )
        if not model.graph.output:
            raise ModelError("the model has no outputs")
        self.description, self.labels = describe(model), None
        if needs_labels(model.graph):
            model = model if is_own else copy.deepcopy(model)
            self.labels = replace_strings(model.graph)
            # ZipMap becomes Identity, and a CategoryMapper the LabelEncoder of opset 2.
            _need_opsets(model, {"": OLDEST_OPSET, "ai.onnx.ml": 2})
        for tensors in model.graph.initializer, model.graph.sparse_initializer:
            for position in reversed(range(len(tensors))):
                if getattr(tensors[position], "values", tensors[position]).name in overridden:
                    del tensors[position]
        self.model, self.opsets = model, _opsets(model)
        check_text(d.dim_param for x in model.graph.input for d in x.type.tensor_type.shape.dim)
        self.main = Body(model.graph).closed()
        self._protos = {(domain_of(f.domain), f.name, f.overload): f for f in model.functions}
        self._functions: dict[Hashable, Body] = {}
        self._external = dict(external or {})
        self._sizes: dict[Body, int] = {}

    @property
    def defaults(self) -> list[str]:
        """The inputs that have an initializer as their default value.

        Before IR version 4, every initializer had to be listed as an input. As in ONNX Runtime,
        none of those counts.
        """
        needed, listed = set(self.main.inputs), (each.name for each in self.model.graph.input)
        return [name for name in listed if name not in needed and self.model.ir_version >= 4]

    def function(self, node: onnx.NodeProto) -> Body | None:
        """The model's own function that a node calls, if it calls one."""
        if (key := (domain_of(node.domain), node.op_type, node.overload)) not in self._protos:
            return None
        if key not in self._functions:
            self._functions[key] = Body(self._protos[key]).closed()
        return self._functions[key]

    def tensor(self, proto: onnx.TensorProto | onnx.SparseTensorProto) -> np.ndarray:
        """A tensor's data, as a dense array.

        External data is cached, since its file may be gone by a later import.
        """
        if isinstance(proto, onnx.SparseTensorProto):
            return dense(proto, self.tensor)
        if proto.data_location != onnx.TensorProto.EXTERNAL:
            return read_tensor(proto, self._path)
        check_text(entry.value for entry in proto.external_data)
        if (key := proto.SerializeToString()) not in self._external:
            self._external[key] = read_tensor(proto, self._path)
        return self._external[key]

    def read_ahead(self, protos: Iterable[onnx.TensorProto | onnx.SparseTensorProto]) -> None:
        """Reads the external ones among these tensors on all cores. `tensor` reports any error."""
        dense_ones = (each for each in protos if isinstance(each, onnx.TensorProto))
        if external := [x for x in dense_ones if x.data_location == onnx.TensorProto.EXTERNAL]:
            with Background(thread_count(None)) as threads:
                for each in external:  # The context has the log in which files are noted.
                    threads.submit(contextvars.copy_context().run, self.tensor, each)

    def external(self) -> dict[bytes, np.ndarray]:
        """Loads all external data, so that a `Source` can be made again without its files."""
        for proto in tensors_in(self.model):
            if proto.data_location == onnx.TensorProto.EXTERNAL:
                self.tensor(proto)
        return self._external

    def survey(self, refusals: Refusals) -> int:
        """Records every unsupported operator and attribute, and returns the number of nodes."""
        self._sizes = {}
        return self._survey(self.main, self.opsets, refusals, 0)

    def _survey(self, body: Body, opsets: Opsets, refusals: Refusals, depth: int) -> int:
        check_depth(depth)
        if body in self._sizes:
            return self._sizes[body]
        size = len(body.entries)
        for node, graphs in body.entries:
            size += sum(self._survey(each, opsets, refusals, depth + 1) for each in graphs.values())
            if (function := self.function(node)) is not None:
                size += self._survey(function, inner_opsets(function, opsets), refusals, depth + 1)
                continue
            with refusals.at(place := f"node {name_of(node)!r}"):
                operation = operation_of(node, opsets)
                for each in node.attribute:
                    if not operation.takes(each.name):
                        refusals.add(f"the attribute {each.name!r} of {node.op_type}", place)
        if size > MOST_NODES:
            raise UnsupportedError(f"the model has over {MOST_NODES:,} nodes, with its functions")
        self._sizes[body] = size
        return size


def inner_opsets(function: Body, outer: Opsets) -> Opsets:
    """The opsets inside a function: its own imports override those of its caller."""
    assert isinstance(function.proto, onnx.FunctionProto)
    return {**outer, **opsets_of(function.proto.opset_import)}


def _need_opsets(model: onnx.ModelProto, least: Opsets) -> None:
    present = opsets_of(model.opset_import)
    for domain, version in least.items():
        if domain not in present or (domain and present[domain] < version):
            model.opset_import.add(domain=domain, version=version)


def _opsets(model: onnx.ModelProto) -> Opsets:
    newest = onnx.defs.onnx_opset_version()
    if not model.opset_import and not 0 < model.ir_version < 3:
        raise ModelError("the model names no opset")
    opsets = {"": newest if model.opset_import else 1} | opsets_of(model.opset_import)
    if not 1 <= opsets[""] <= newest:
        raise UnsupportedError(f"the model has opset {opsets['']}; the newest known is {newest}")
    return opsets
