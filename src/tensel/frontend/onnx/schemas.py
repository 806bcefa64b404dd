"""Matching a node with its converter, by the operator's definition in the model's opset."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from functools import cache
from typing import Any

import onnx
from onnx import AttributeProto, defs

from tensel.error import ModelError, UnsupportedError
from tensel.frontend.onnx.converters import CONVERTERS

OLDEST_OPSET = 7
DEFAULT_DOMAINS = ("", "ai.onnx")


class Operation:
    """An operator as one opset defines it, and what its converter takes of that."""

    def __init__(self, op_type: str, opset: int) -> None:
        try:
            self._schema = defs.get_schema(op_type, opset)
        except defs.SchemaError:
            raise ModelError(f"opset {opset} has no operator {op_type}") from None
        self.converter = CONVERTERS[op_type]
        parameters = inspect.signature(self.converter).parameters
        self.takes_node = "node" in parameters
        self._attributes = {n: a for n, a in self._schema.attributes.items() if n in parameters}
        self._defaults = {
            name: _value(attribute.default_value)
            for name, attribute in self._attributes.items()
            if attribute.default_value.type
        }

    def unknown_attributes(self, node: onnx.NodeProto) -> Iterator[str]:
        return (each.name for each in node.attribute if each.name not in self._attributes)

    def attributes(self, node: onnx.NodeProto) -> dict[str, Any]:
        """The node's attributes, with the opset's defaults for those that it leaves out."""
        given = dict(self._defaults)
        for attribute in node.attribute:
            if attribute.type != (wanted := int(self._attributes[attribute.name].type)):  # type: ignore[call-overload]
                kind = AttributeProto.AttributeType.Name(wanted).lower()
                raise ModelError(f"the attribute {attribute.name!r} must be of type {kind}")
            given[attribute.name] = _value(attribute)
        for name, declared in self._attributes.items():
            if declared.required and name not in given:
                raise ModelError(f"the attribute {name!r} is missing")
        return given

    def check_arity(self, node: onnx.NodeProto) -> None:
        schema = self._schema
        for kind, count, least, most in (
            ("inputs", len(node.input), schema.min_input, schema.max_input),
            ("outputs", len(node.output), schema.min_output, schema.max_output),
        ):
            if not least <= count <= most:
                limit = f"at least {least}" if count < least else f"at most {most}"
                raise ModelError(f"the number of {kind} must be {limit}, not {count}")
        for position, name in enumerate(node.input):
            if not name:
                formal = schema.inputs[min(position, len(schema.inputs) - 1)]
                if formal.option != defs.OpSchema.FormalParameterOption.Optional:
                    raise ModelError(f"the input {formal.name!r} is missing")


_operation = cache(Operation)


def operation_of(node: onnx.NodeProto, opset: int) -> Operation:
    is_standard = node.domain in DEFAULT_DOMAINS
    if not is_standard or node.op_type not in CONVERTERS:
        prefix = "" if is_standard else f"{node.domain}."
        raise UnsupportedError(f"the operator {prefix}{node.op_type}")
    return _operation(node.op_type, opset)


def _value(attribute: AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value
