"""The ONNX importer's top level: declares the inputs, converts the graph, collects the outputs."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import onnx

from tensel import relax, tir
from tensel.error import ArgumentError, ModelError, UnsupportedError
from tensel.frontend.building import sequence
from tensel.frontend.building.node import Node, dtype_of, shape_of
from tensel.frontend.building.program import Decisions, NeedsSpecialization, Program
from tensel.frontend.building.refusals import ValueUnavailable
from tensel.frontend.building.sequence import Absent, Packed, Value
from tensel.frontend.onnx.files import dtype_of_code
from tensel.frontend.onnx.scope import Import, Scope, TooLarge
from tensel.frontend.onnx.source import Source
from tensel.ir import IRModule
from tensel.ir.dtype import is_float
from tensel.ir.names import NameSupply
from tensel.reporting import compile_log
from tensel.runtime.artifact import ObjectSpec, SequenceSpec, Spec, TensorSpec
from tensel.runtime.values.sequences import ROW

# Names that some tools give to every unnamed dimension. They do not mean that sizes are equal.
_PLACEHOLDERS = ("", "?", "*", "-1", "None")

# For each input, its dimensions, with None or a name for a symbolic one. An optional input that is
# absent has None in place of the list.
Shapes = Mapping[str, Sequence[int | str | None] | None]


class Imported(NamedTuple):
    """The result of an import, and what it was specialised for (see `building.program`).

    If `needed` is not empty, it names a value that only a call can tell, and the module runs only
    as far as the guard that reports that value.
    """

    module: IRModule
    decisions: Decisions
    guards: Sequence[tuple[Hashable, int]]
    needed: str


class Signature(NamedTuple):
    """How the parameters of "main" differ from the inputs that the model declares."""

    dtypes: Mapping[str, str]
    weights: Mapping[str, relax.Constant] | None  # They follow the inputs.
    sanitizes_names: bool


_AS_DECLARED = Signature({}, None, False)


def from_onnx(
    model: str | os.PathLike[str] | bytes | onnx.ModelProto,
    shape_dict: Mapping[str, Sequence[int | str | None]] | None = None,
    dtype_dict: str | Mapping[str, str] | None = None,
    opset: int | None = None,
    keep_params_in_input: bool = False,
    sanitize_input_names: bool = False,
    *,
    extra_outputs: Iterable[str] = (),
) -> IRModule:
    """An ONNX model, or the one at a path, as a module with the function "main".

    Its parameters have the inputs' names, and its attribute "output_names" those of the outputs.
    With `sanitize_input_names`, a "." in an input's name becomes "_", and a leading digit gets the
    prefix "input_". Dimensions stay symbolic, but for the inputs in `shape_dict`. A dict in
    `dtype_dict` replaces inputs' dtypes, and `opset` the model's version of the default domain.
    `extra_outputs` names further tensors of the main graph.

    Initializers are constants, even if they are listed as inputs. With `keep_params_in_input`, the
    float weights follow the inputs instead, and `relax.frontend.detach_params` gives their values.
    One `UnsupportedError` lists all that Tensel cannot import.
    """
    if (source := Source(model)).labels:
        raise UnsupportedError(
            "a module can hold no strings and no ZipMap; tensel.compile takes them"
        )
    if opset is not None:
        if not 1 <= opset <= (newest := onnx.defs.onnx_opset_version()):
            raise ArgumentError(f"opset must be from 1 to {newest}, not {opset}")
        source.opsets = {**source.opsets, "": opset}
    signature = Signature(
        dtype_dict if isinstance(dtype_dict, Mapping) else {},
        _take_weights(source) if keep_params_in_input else None,
        sanitize_input_names,
    )
    imported = import_model(source, shape_dict or {}, extra_outputs, {}, signature)
    if imported.needed:
        raise UnsupportedError(
            f"the model is no single module, since its structure depends on {imported.needed}; "
            "tensel.compile takes it, and specialises it when it is called"
        )
    return imported.module


def _take_weights(source: Source) -> dict[str, relax.Constant]:
    """Removes the weights from the initializers of the main graph, and returns them.

    Integers, scalars and the scales of a resize stay, since converters may need their values.
    """
    main, weights = source.main, {}
    resizes = (node for node, _ in main.entries if node.op_type in ("Resize", "Upsample"))
    settings = {name for node in resizes for name in node.input[1:]}
    for name, proto in list(main.initializers.items()):
        values = proto.values if isinstance(proto, onnx.SparseTensorProto) else proto
        if is_float(dtype_of_code(values.data_type)) and proto.dims and name not in settings:
            weights[name] = relax.Constant(source.tensor(main.initializers.pop(name)))
    return weights


def import_model(
    source: Source,
    shapes: Shapes,
    extra_outputs: Iterable[str],
    decisions: Decisions,
    signature: Signature = _AS_DECLARED,
) -> Imported:
    """Imports a model for these input shapes, specialised for the `decisions` made so far."""
    program = Program(decisions)
    shared = Import(source, program)
    scope = Scope(shared, source.opsets)
    needed = ""
    names = output_names(source, extra_outputs)
    compile_log.current().default_inputs = source.defaults
    params, kinds = _Inputs(source, shapes, signature).declare(scope)
    attrs: dict[str, Any] = {"output_names": names}
    input_count = len(params) - len(signature.weights or ())
    if signature.weights is not None:
        attrs["num_input"] = input_count
    if signature.weights:
        attrs["params"] = list(signature.weights.values())
    if any(kind != "tensor" for kind in kinds):
        attrs["input_kinds"] = kinds
    with program.scope(params) as bindings:
        results: list[relax.Expr] = []
        try:
            if input_count == len(source.main.inputs) and (
                unranked := inputs_of_unknown_rank(source, shapes)
            ):
                raise NeedsSpecialization(f"the rank of the input {unranked[0]!r}")
            scope.run(source.main, ())
            node = Node(program, "outputs", "outputs", 0, 0)
            pairs = [_result(node, value) for value in scope.read(names)]
            results, kinds = map(list, zip(*pairs, strict=True))
            if any(kind != "tensor" for kind in kinds):
                attrs["output_kinds"] = kinds
        except NeedsSpecialization as missing:
            needed = str(missing)
            attrs["output_names"] = []
        except ValueUnavailable:
            pass
        except TooLarge as limit:
            raise UnsupportedError(str(limit)) from None
        shared.refusals.check()
        result = program.builder.emit(results[0] if len(results) == 1 else relax.Tuple(results))
    module = program.finish(params, bindings, result, attrs)
    return Imported(module, program.decisions, program.guards, needed)


def output_names(source: Source, extra_outputs: Iterable[str]) -> list[str]:
    """The names of the model's outputs, followed by those of `extra_outputs`."""
    if isinstance(extra_outputs, str):
        raise ArgumentError("extra_outputs must be a list of names, not one string")
    main = source.main
    names = list(main.outputs)
    known = {name for entry in main.entries for name in entry.proto.output if name}
    known.update(main.inputs, main.initializers)
    for name in extra_outputs:
        if name not in known:
            raise ArgumentError(f"the model's main graph has no tensor {name!r}")
        if name not in names:
            names.append(name)
    return names


def _result(node: Node, value: Value | None) -> tuple[relax.Expr, str]:
    """A value as a result of "main", and its kind: "tensor", "sequence" or "absent"."""
    if isinstance(value, relax.Expr):
        return value, "tensor"
    if isinstance(value, Absent | None):
        return relax.Tuple([]), "absent"
    held = sequence.packed(node, value, None)
    return relax.Tuple([held.data, held.table]), "sequence"


def _without_optional(kind: onnx.TypeProto) -> onnx.TypeProto:
    return kind.optional_type.elem_type if kind.HasField("optional_type") else kind


def _declared_dims(tensor: onnx.TypeProto.Tensor) -> list[int | str]:
    return [d.dim_value if d.HasField("dim_value") else d.dim_param for d in tensor.shape.dim]


def _declared_inputs(source: Source) -> list[onnx.ValueInfoProto]:
    names = set(source.main.inputs)
    return [value for value in source.model.graph.input if value.name in names]


def inputs_of_unknown_rank(source: Source, shapes: Shapes) -> list[str]:
    """The inputs whose rank, or whose presence, only a call can tell."""
    return [
        value.name
        for value in _declared_inputs(source)
        if value.name not in shapes
        and not value.type.HasField("sequence_type")
        and not value.type.tensor_type.HasField("shape")
    ]


def declared_specs(source: Source, names: Iterable[str]) -> tuple[Spec, ...]:
    """The types and shapes that the file declares for some inputs or outputs."""
    graph = source.model.graph
    kinds = {value.name: value.type for value in (*graph.output, *graph.input)}

    def spec(name: str, kind: onnx.TypeProto) -> Spec:
        if code := kind.sequence_type.elem_type.tensor_type.elem_type:
            return SequenceSpec(name, dtype_of_code(code))
        if not (tensor := kind.tensor_type).elem_type:
            return ObjectSpec(name)
        dims = tuple("?" if str(dim) in _PLACEHOLDERS else dim for dim in _declared_dims(tensor))
        return TensorSpec(
            name, dtype_of_code(tensor.elem_type), dims if tensor.HasField("shape") else None
        )

    return tuple(spec(name, kinds.get(name, onnx.TypeProto())) for name in names)


class _Inputs:
    """Makes the parameters of "main". Dimensions with the same name share one symbol."""

    def __init__(self, source: Source, shapes: Shapes, signature: Signature) -> None:
        self._values, self._shapes, self._signature = _declared_inputs(source), shapes, signature
        self._parameter_names = NameSupply(separator="_")
        for name in {*shapes, *signature.dtypes} - set(source.main.inputs):
            raise ArgumentError(f"the model has no input {name!r}")
        self._symbols: dict[str, tir.SizeVar] = {}
        declared = (_without_optional(value.type).tensor_type.shape for value in self._values)
        self._names = NameSupply((dim.dim_param for shape in declared for dim in shape.dim), "_")

    def declare(self, scope: Scope) -> tuple[list[relax.Var], list[str]]:
        """Returns the parameters and the kind of each, and defines their values in `scope`."""
        params, kinds = [], []
        for value in self._values:
            if value.name in scope.values:
                raise ModelError(f"the input {value.name!r} is listed twice")
            with scope.shared.refusals.at(f"input {value.name!r}"):
                info, kind = self._struct_info(value.name, _without_optional(value.type))
                params.append(param := self._parameter(value.name, info))
                kinds.append(kind)
                if kind == "sequence":
                    scope.values[value.name] = _sequence_of_parameter(param)
                elif kind == "absent":
                    scope.values[value.name] = Absent()
                elif isinstance(info, relax.TensorStructInfo) and info.ndim >= 0:
                    scope.values[value.name] = param
        for name, weight in (self._signature.weights or {}).items():
            params.append(self._parameter(name, weight.struct_info))
            kinds.append("tensor")
            scope.values[name] = params[-1]
        return params, kinds

    def _parameter(self, name: str, info: relax.StructInfo) -> relax.Var:
        if self._signature.sanitizes_names:
            prefix = "input_" if name[:1].isdigit() else ""
            name = self._parameter_names.fresh(prefix + name.replace(".", "_"))
        return relax.Var(name, info)

    def _struct_info(self, name: str, kind: onnx.TypeProto) -> tuple[relax.StructInfo, str]:
        if self._shapes.get(name, ()) is None:
            return relax.TupleStructInfo([]), "absent"
        element = kind.sequence_type.elem_type if kind.HasField("sequence_type") else kind
        if (case := element.WhichOneof("value")) not in ("tensor_type", None):
            raise UnsupportedError(f"a value of {case.replace('_', ' ')}")
        dtype = self._signature.dtypes.get(name) or dtype_of_code(element.tensor_type.elem_type)
        if element is not kind:
            total, count = (self._dimension(None, f"{name}_{part}") for part in ("total", "count"))
            parts = (
                relax.TensorStructInfo([total], dtype),
                relax.TensorStructInfo([count, ROW], "int64"),
            )
            return relax.TupleStructInfo(parts), "sequence"
        given = self._shapes.get(name)
        if element.tensor_type.HasField("shape") and not given:
            given = _declared_dims(element.tensor_type)
        if given is None:
            return relax.TensorStructInfo(None, dtype), "tensor"
        dims = (self._dimension(dim, f"{name}_dim{axis}") for axis, dim in enumerate(given))
        return relax.TensorStructInfo(dims, dtype), "tensor"

    def _dimension(self, dim: int | str | None, hint: str) -> tir.PrimExpr | int:
        if dim is not None and not isinstance(dim, str) and dim >= 0:
            return int(dim)
        name = dim if isinstance(dim, str) and dim not in _PLACEHOLDERS else self._names.fresh(hint)
        return self._symbols.setdefault(name, tir.SizeVar(name, "int64"))


def _sequence_of_parameter(param: relax.Var) -> Packed:
    data, table = param[0], param[1]
    return Packed(dtype_of(data), shape_of(table)[0], None, data, table)
