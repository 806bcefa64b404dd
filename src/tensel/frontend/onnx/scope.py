"""Converts the nodes of a graph, including its subgraphs and the functions that it calls."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import onnx
from onnx import AttributeProto, helper

from tensel import relax, tir
from tensel.error import ArgumentError, ModelError, UnsupportedError
from tensel.frontend.building.node import Node, dtype_of, shape_of
from tensel.frontend.building.program import NeedsSpecialization, Program
from tensel.frontend.building.refusals import Refusals, ValueUnavailable
from tensel.frontend.building.sequence import Tensors, Value
from tensel.frontend.onnx.atan2_idiom import Atan2Recognizer
from tensel.frontend.onnx.body import DEEPEST, Body, Entry, name_of
from tensel.frontend.onnx.files import code_of_dtype
from tensel.frontend.onnx.schemas import Operation, Opsets, operation_of
from tensel.frontend.onnx.source import Source, inner_opsets
from tensel.frontend.onnx.widening import rounded_once
from tensel.ir.span import Span
from tensel.relax.op.program.calls import require
from tensel.relax.op.shape_rules import Requirement, as_template
from tensel.tir.notation import format_expr

# How many times each node may be converted, on average. A loop's body is imported several times to
# find its types, so the cost of nested loops grows exponentially.
_MOST_TRIALS = 256


class TooLarge(Exception):
    """The import is abandoned at once. Unlike an `UnsupportedError`, this is not collected."""


class Import:
    """The state that all scopes of one import share.

    `allowance` counts down the nodes converted.
    """

    def __init__(self, source: Source, program: Program) -> None:
        self.source, self.program, self.refusals = source, program, Refusals()
        self.allowance = _MOST_TRIALS * source.survey(self.refusals)
        self.atan2 = Atan2Recognizer()


class _Attribute(NamedTuple):
    """An attribute. A subgraph also has its body, and the scope whose values it may read."""

    proto: AttributeProto
    body: Body | None = None
    scope: Scope | None = None


@dataclass(frozen=True)
class Scope:
    """The values that are visible in one graph, subgraph or function call, by name."""

    shared: Import
    opsets: Opsets
    # An omitted input of a function is None.
    values: ChainMap[str, Value | None] = field(default_factory=ChainMap)
    # Inside a function: the attributes of the node that calls it.
    attributes: Mapping[str, _Attribute] = field(default_factory=dict)
    # Inside one of ONNX's own function bodies: the name of the model's node, which errors then use.
    alias: str = ""
    prefix: str = ""
    depth: int = 0

    def run(self, body: Body, place: Hashable) -> None:
        """Converts a body's initializers and nodes. Its inputs must already be in `values`."""
        if self.depth > 2 * DEEPEST:
            raise TooLarge("the model nests graphs and functions too deeply")
        source, refusals = self.shared.source, self.shared.refusals
        source.read_ahead(body.initializers.values())
        for name, tensor in body.initializers.items():
            with refusals.at(f"initializer {name!r}"):
                self.values[name] = relax.Constant(source.tensor(tensor))
        if not self.alias:
            self.shared.allowance -= len(body.entries)
            if self.shared.allowance < 0:
                raise TooLarge("the model nests too many loops whose values change shape")
        for position, entry in enumerate(body.entries):
            name = self.alias or self.prefix + name_of(entry.proto)
            named = nullcontext() if self.alias else refusals.at(f"node {name!r}")
            with self._deferring_errors(name), suppress(ValueUnavailable), named:
                self._convert(entry, name, (place, position))

    def read(self, names: Sequence[str]) -> list[Value | None]:
        try:
            return [self.values[name] if name else None for name in names]
        except KeyError:
            raise ValueUnavailable from None

    @contextmanager
    def _deferring_errors(self, name: str) -> Iterator[None]:
        """Turns an error after a guard into a run-time failure.

        The error may only follow from a wrong guess at that guard, which a call would correct
        first.
        """
        program = self.shared.program
        try:
            yield
        except (ModelError, ArgumentError) as error:
            if not program.guards:
                raise
            failure = Requirement(tir.const(False, "bool"), as_template(str(error)), ())
            program.builder.emit(require(failure).replace(span=Span(name) if self.alias else None))
            raise NeedsSpecialization(str(error)) from None

    def _convert(self, entry: Entry, name: str, place: Hashable) -> None:
        proto, attributes = entry.proto, self._attributes(entry)
        if (function := self.shared.source.function(proto)) is not None:
            inner = replace(self, prefix=f"{name}/")
            outputs = inner._call(function, self.read(proto.input), attributes, place)
        else:
            try:
                operation = operation_of(proto, self.opsets)
                if not all(map(operation.takes, attributes)):
                    raise UnsupportedError(f"an attribute of {proto.op_type}")
            except UnsupportedError:
                if self.alias:
                    raise
                # `Source.survey` has already recorded the unsupported operator or attribute.
                raise ValueUnavailable from None
            operation.check_attributes({key: each.proto for key, each in attributes.items()})
            inputs = self.read(operation.without_omitted(proto.input, "inputs"))
            count = len(operation.without_omitted(proto.output, "outputs"))
            operation.check_values(inputs, count)
            node = Node(self.shared.program, name, place, operation.opset, count)
            defaults = {key: _Attribute(each) for key, each in operation.defaults.items()}
            attributes = defaults | attributes
            if operation.converter is None:
                result = replace(self, alias=name)._expand(
                    operation, proto, inputs, attributes, node
                )
            else:
                keywords = {key: self._value(each, node) for key, each in attributes.items()}
                result = operation.convert(inputs, keywords, node)
            outputs = _emitted(node, result, proto.output)
            if isinstance(result, relax.Call) and outputs and isinstance(outputs[0], relax.Expr):
                outputs[0] = self.shared.atan2.after(node, proto, result, outputs[0])
        for position, output in enumerate(proto.output):
            if output and (position >= len(outputs) or outputs[position] is None):
                raise UnsupportedError(f"output {position} of {proto.op_type}")
            if output:
                self.values[output] = outputs[position]

    def _expand(
        self,
        operation: Operation,
        proto: onnx.NodeProto,
        inputs: Sequence[Value | None],
        attributes: Mapping[str, _Attribute],
        node: Node,
    ) -> Any:
        """Converts an operator that has no converter by inlining ONNX's function body for it."""

        def call(*given: Value | None) -> list[Value | None]:
            body = operation.function(_resolved(proto, given, attributes), map(_type, given))
            return self._call(body, given, attributes, node.place)

        kinds = {dtype_of(x) if isinstance(x, relax.Expr) else "" for x in inputs if x is not None}
        # With mixed input dtypes, only the function body can tell the dtypes of the outputs.
        is_uniform = len(kinds) == 1 and all(kinds)
        return rounded_once(call)(*inputs, node=node) if is_uniform else call(*inputs)

    def _attributes(self, entry: Entry) -> dict[str, _Attribute]:
        """A node's attributes, with references to those of the enclosing function resolved."""
        found = {}
        for each in entry.proto.attribute:
            if not each.ref_attr_name:
                found[each.name] = _Attribute(each, entry.graphs.get(each.name), self)
            elif each.ref_attr_name in self.attributes:
                found[each.name] = self.attributes[each.ref_attr_name]
        return found

    def _value(self, attribute: _Attribute, node: Node) -> Any:
        """An attribute as the Python value that a converter receives."""
        if attribute.body is not None and attribute.scope is not None:
            return _Subgraph(attribute.body, attribute.scope, node)
        match value := helper.get_attribute_value(attribute.proto):
            case onnx.TensorProto() | onnx.SparseTensorProto():
                return self.shared.source.tensor(value)
            case bytes():
                return value.decode(errors="replace")
            case [bytes(), *_]:
                return [each.decode(errors="replace") for each in value]
        return value

    def _call(
        self,
        function: Body,
        inputs: Sequence[Value | None],
        attributes: Mapping[str, _Attribute],
        place: Hashable,
    ) -> list[Value | None]:
        """Inlines a function, and returns its outputs."""
        assert isinstance(function.proto, onnx.FunctionProto)
        if any(value is not None for value in inputs[len(function.inputs) :]):
            raise ModelError(f"the function takes {len(function.inputs)} inputs, not {len(inputs)}")
        values = dict.fromkeys(function.inputs) | dict(zip(function.inputs, inputs, strict=False))
        defaults = {each.name: _Attribute(each) for each in function.proto.attribute_proto}
        inner = replace(
            self,
            opsets=inner_opsets(function, self.opsets),
            values=ChainMap(values),
            attributes={**defaults, **attributes},
            depth=self.depth + 1,
        )
        inner.run(function, place)
        return inner.read(function.outputs)


class _Subgraph:
    """A subgraph attribute as a converter receives it: a call converts its nodes."""

    def __init__(self, body: Body, scope: Scope, node: Node) -> None:
        assert isinstance(body.proto, onnx.GraphProto)
        self.proto, self._body, self._scope, self._node = body.proto, body, scope, node

    def __call__(self, *inputs: Value) -> list[Value]:
        body, outer = self._body, self._scope
        if len(inputs) != len(body.inputs):
            raise ModelError(f"its graph must take {len(inputs)} inputs, not {len(body.inputs)}")
        self._node.emit_requirements()
        values = outer.values.new_child(dict(zip(body.inputs, inputs, strict=True)))
        inner = replace(outer, values=values, depth=outer.depth + 1)
        inner.run(body, self._node.place)
        outputs = [value for value in inner.read(body.outputs) if value is not None]
        if not outputs or len(outputs) < len(body.outputs):
            raise ModelError("its graph lacks an output")
        return outputs


def _emitted(node: Node, result: Any, names: Sequence[str]) -> list[Value | None]:
    """Emits those of a converter's results that the node names. The others become None."""
    outputs = []
    for name, value in zip(
        names, result if isinstance(result, list | tuple) else [result], strict=False
    ):
        if name and isinstance(value, relax.Expr):
            value = node.with_plain_shape(node.emit(value))
        outputs.append(value if name else None)
    node.emit_requirements()
    return outputs


def _resolved(
    proto: onnx.NodeProto, inputs: Sequence[Value | None], attributes: Mapping[str, _Attribute]
) -> onnx.NodeProto:
    """A copy of a node with the attributes and omitted inputs that it has in this call."""
    names = ["" if x is None else name for name, x in zip(proto.input, inputs, strict=False)]
    node = onnx.NodeProto(
        op_type=proto.op_type, domain=proto.domain, input=names, output=proto.output
    )
    for name, attribute in attributes.items():
        node.attribute.append(attribute.proto)
        node.attribute[-1].name = name
    return node


def _type(value: Value | None) -> onnx.TypeProto:
    if isinstance(value, relax.Expr):
        dims = [d.value if isinstance(d, tir.IntImm) else format_expr(d) for d in shape_of(value)]
        return helper.make_tensor_type_proto(code_of_dtype(dtype_of(value)), dims)
    if isinstance(value, Tensors):
        element = helper.make_tensor_type_proto(code_of_dtype(value.dtype), None)
        return helper.make_sequence_type_proto(element)
    return onnx.TypeProto()
