"""From an ONNX model to a module: its inputs, its weights, then each node by its converter."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx

from tensel import relax, tir
from tensel.error import ArgumentError, ModelError, UnsupportedError
from tensel.frontend.onnx.files import check_names, dtype_of_code, read_model, read_tensor
from tensel.frontend.onnx.node import Node
from tensel.frontend.onnx.ordering import name_of, ordered_nodes
from tensel.frontend.onnx.schemas import DEFAULT_DOMAINS, OLDEST_OPSET, operation_of
from tensel.ir import IRModule
from tensel.ir.names import NameSupply

# What some tools write as the name of every dimension that has none.
_PLACEHOLDERS = ("", "?", "*", "-1", "None")


def from_onnx(model: str | os.PathLike[str] | onnx.ModelProto) -> IRModule:
    """An ONNX model, or the one at a path, as a module with the function "main".

    Its parameters have the inputs' names, and its attribute "output_names" those of the outputs.
    Initializers are constants, even if they are listed as inputs. Dimensions stay symbolic.
    One `UnsupportedError` lists all that Tensel cannot import.
    """
    if isinstance(model, onnx.ModelProto):
        return _Importer(model, None).run()
    if not isinstance(model, str | os.PathLike):
        raise ArgumentError(f"expected a path or an onnx.ModelProto, not {type(model).__name__}")
    return _Importer(read_model(Path(model)), Path(model)).run()


def _opset(model: onnx.ModelProto) -> int:
    newest = onnx.defs.onnx_opset_version()
    if not model.opset_import and not 0 < model.ir_version < 3:
        raise ModelError("the model names no opset")
    versions = [each.version for each in model.opset_import if each.domain in DEFAULT_DOMAINS]
    opset = max(versions, default=newest if model.opset_import else 1)
    if not OLDEST_OPSET <= opset <= newest:
        raise UnsupportedError(
            f"the model has opset {opset}; Tensel imports opsets {OLDEST_OPSET} to {newest}"
        )
    return opset


class _Importer:
    def __init__(self, model: onnx.ModelProto, path: Path | None) -> None:
        if not model.graph.output:
            raise ModelError("the model has no outputs")
        check_names(model.graph)
        self._graph, self._path, self._opset = model.graph, path, _opset(model)
        self._builder = relax.BlockBuilder()
        # What follows from something unsupported has no entry.
        self._values: dict[str, relax.Expr] = {}
        self._unsupported: dict[str, list[str]] = {}
        self._symbols: dict[str, tir.SizeVar] = {}
        shapes = (each.type.tensor_type.shape for each in model.graph.input)
        self._names = NameSupply((dim.dim_param for shape in shapes for dim in shape.dim), "_")

    def run(self) -> IRModule:
        nodes, builder = ordered_nodes(self._graph), self._builder
        names = [output.name for output in self._graph.output]
        with builder.function("main", self._parameters(), {"output_names": names}):
            for tensor in self._graph.initializer:
                with self._place(f"initializer {tensor.name!r}"):
                    self._values[tensor.name] = relax.Constant(read_tensor(tensor, self._path))
            for sparse in self._graph.sparse_initializer:
                self._refuse("a sparse tensor", f"initializer {sparse.values.name!r}")
            with builder.dataflow():
                for node in nodes:
                    with self._place(f"node {name_of(node)!r}"):
                        self._convert(node)
                if self._unsupported:
                    raise UnsupportedError(self._report())
                outputs = [self._values[name] for name in names]
                result = builder.emit_output(outputs if len(outputs) > 1 else outputs[0])
            builder.emit_func_output(result)
        return builder.finalize()

    @contextmanager
    def _place(self, place: str) -> Iterator[None]:
        """Names `place` in an error. What is unsupported is noted, and the import goes on."""
        try:
            yield
        except UnsupportedError as error:
            self._refuse(str(error), place)
        except (ModelError, ArgumentError) as error:
            raise ModelError(f"{place}: {error}") from None

    def _refuse(self, feature: str, place: str) -> None:
        self._unsupported.setdefault(feature, []).append(place)

    def _report(self) -> str:
        lines = ["the model uses what Tensel does not support:"]
        for feature, (first, *others) in self._unsupported.items():
            lines.append(
                f"  {feature}, in {first}" + (f" and {len(others)} more" if others else "")
            )
        return "\n".join(lines)

    def _parameters(self) -> list[relax.Var]:
        weights = {tensor.name for tensor in self._graph.initializer}
        parameters = []
        for value in self._graph.input:
            if value.name in self._values:
                raise ModelError(f"the input {value.name!r} is listed twice")
            if value.name not in weights:
                with self._place(f"input {value.name!r}"):
                    parameters.append(relax.Var(value.name, self._struct_info(value)))
                    self._values[value.name] = parameters[-1]
        return parameters

    def _struct_info(self, value: onnx.ValueInfoProto) -> relax.TensorStructInfo:
        if (kind := value.type.WhichOneof("value")) not in ("tensor_type", None):
            raise UnsupportedError(f"a value of {kind.replace('_', ' ')}")
        tensor = value.type.tensor_type
        dtype = dtype_of_code(tensor.elem_type)
        if not tensor.HasField("shape"):
            raise UnsupportedError("a tensor of unknown rank")
        hints = (f"{value.name}_dim{axis}" for axis in range(len(tensor.shape.dim)))
        return relax.TensorStructInfo(map(self._dimension, tensor.shape.dim, hints), dtype)

    def _dimension(self, dim: onnx.TensorShapeProto.Dimension, hint: str) -> tir.PrimExpr | int:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return dim.dim_value
        name = self._names.fresh(hint) if dim.dim_param in _PLACEHOLDERS else dim.dim_param
        return self._symbols.setdefault(name, tir.SizeVar(name, "int64"))

    def _convert(self, proto: onnx.NodeProto) -> None:
        operation = operation_of(proto, self._opset)
        unknown = list(operation.unknown_attributes(proto))
        for name in unknown:
            self._refuse(f"the attribute {name!r} of {proto.op_type}", f"node {name_of(proto)!r}")
        if unknown:
            return
        operation.check_arity(proto)
        attributes = operation.attributes(proto)
        for name, value in attributes.items():
            if isinstance(value, onnx.TensorProto):
                attributes[name] = read_tensor(value, self._path)
        if any(name and name not in self._values for name in proto.input):
            return
        node = Node(self._builder, name_of(proto), self._opset, len(proto.output))
        if operation.takes_node:
            attributes["node"] = node
        result = operation.converter(*map(self._values.get, proto.input), **attributes)
        outputs = [result] if isinstance(result, relax.Expr) else result
        for position, name in enumerate(proto.output):
            if name and position >= len(outputs):
                raise UnsupportedError(f"output {position} of {proto.op_type}")
            if name:
                self._values[name] = node.emit(outputs[position])
        node.emit_requirements()
