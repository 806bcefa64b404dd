"""Looks up a node's operator in ONNX's schemas, checks the node, and finds how to convert it."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, Literal

import onnx
from onnx import AttributeProto, defs

from tensel.error import ModelError, UnsupportedError
from tensel.frontend.building.node import Converter, Node
from tensel.frontend.building.sequence import Absent, Value
from tensel.frontend.onnx.body import Body
from tensel.frontend.onnx.converters import CONVERTERS
from tensel.importing.lazy import lazy_attribute
from tensel.relax import Expr

OLDEST_OPSET = 7

# The opset version of each domain, with "" for ONNX's own.
Opsets = Mapping[str, int]

# ONNX Runtime's optimiser writes these operators into files whose opset predates them.
_WRITTEN_BEFORE_THEIR_OPSET = ("LayerNormalization",)
_OPTIONS = defs.OpSchema.FormalParameterOption


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def full_name(domain: str, op_type: str) -> str:
    """An operator's key in `CONVERTERS`."""
    return f"{domain}.{op_type}" if domain_of(domain) else op_type


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    ordered = sorted(imports, key=lambda each: each.version)
    return {domain_of(each.domain): each.version for each in ordered}


class Operation:
    """An operator as one opset defines it, together with its converter.

    Without a converter, the operator is expanded to its function body. Without a schema, as for a
    custom operator, the converter's signature defines the inputs and the attributes.
    """

    def __init__(self, schema: Any, converter: Converter | None, opset: int) -> None:
        self.schema, self.converter, self.opset = schema, converter, opset
        self._signature = inspect.signature(converter or (lambda **attributes: None))
        self._kinds = {name: each.kind for name, each in self._signature.parameters.items()}
        self._takes_any = inspect.Parameter.VAR_KEYWORD in self._kinds.values()
        self._declared: dict[str, Any] = {} if schema is None else dict(schema.attributes)
        self.defaults: dict[str, AttributeProto] = {
            name: declared.default_value
            for name, declared in self._declared.items()
            if declared.default_value.type and self.takes(name)
        }

    def takes(self, attribute: str) -> bool:
        """Whether an attribute is both valid for the operator and understood by its converter."""
        if self.schema is None:
            is_keyword = self._kinds.get(attribute) is inspect.Parameter.KEYWORD_ONLY
            return attribute not in ("node", "builder") and (self._takes_any or is_keyword)
        return attribute in self._declared and (self._takes_any or attribute in self._kinds)

    def check_attributes(self, given: Mapping[str, AttributeProto]) -> None:
        for name, declared in self._declared.items():
            if name in given and given[name].type != (wanted := int(declared.type)):
                kind = AttributeProto.AttributeType.Name(wanted).lower()
                raise ModelError(f"the attribute {name!r} must be of type {kind}")
            if declared.required and name not in given:
                raise ModelError(f"the attribute {name!r} is missing")

    @lazy_attribute
    def _formals(self) -> list[tuple[str, bool, set[str]]]:
        """Each input's name, whether it may be left out, and the kinds of value that it takes."""
        formals = []
        for formal in self.schema.inputs:
            kinds = {"sequence" if "seq(" in each else "tensor" for each in formal.types}
            kinds |= {"empty optional" for each in formal.types if "optional(" in each}
            is_optional = formal.option == _OPTIONS.Optional
            formals.append((formal.name, is_optional, kinds))
        return formals

    def without_omitted(
        self, names: Sequence[str], side: Literal["inputs", "outputs"]
    ) -> list[str]:
        """A node's input or output names, without the trailing empty ones, which mean "omitted".

        In variadic outputs, such as those of Split, an empty name still counts as an output.
        """
        formals, kept = getattr(self.schema, side, ()), list(names)
        if side == "outputs" and formals and formals[-1].option == _OPTIONS.Variadic:
            return kept
        needed = [at + 1 for at, formal in enumerate(formals) if formal.option != _OPTIONS.Optional]
        while len(kept) > max(needed, default=1) and not kept[-1]:
            kept.pop()
        return kept

    def check_values(self, inputs: Sequence[Value | None], outputs: int) -> None:
        """Checks the number and the kinds of a node's inputs, and the number of its outputs."""
        if (schema := self.schema) is None:
            if not all(isinstance(value, Expr | None) for value in inputs):
                raise ModelError("the inputs must be tensors")
            return
        for what, count, least, most in (
            ("inputs", len(inputs), schema.min_input, schema.max_input),
            ("outputs", outputs, schema.min_output, schema.max_output),
        ):
            if not least <= count <= most:
                limit = f"at least {least}" if count < least else f"at most {most}"
                raise ModelError(f"the number of {what} must be {limit}, not {count}")
        for position, value in enumerate(inputs):
            name, is_optional, kinds = self._formals[min(position, len(self._formals) - 1)]
            if value is None:
                if not is_optional:
                    raise ModelError(f"the input {name!r} is missing")
                continue
            kind = "empty optional" if isinstance(value, Absent) else "sequence"
            if (kind := "tensor" if isinstance(value, Expr) else kind) not in kinds:
                raise ModelError(f"the input {name!r} cannot be a {kind}".replace("a e", "an e"))

    def convert(self, inputs: Sequence[Value | None], keywords: dict[str, Any], node: Node) -> Any:
        """Calls the converter, and adds the node or its builder to `keywords` if it asks."""
        assert self.converter is not None
        if self._kinds.get("node") is inspect.Parameter.KEYWORD_ONLY:
            keywords["node"] = node
        if "builder" in self._kinds:
            keywords["builder"] = node.builder
        if self.schema is None:
            while inputs and inputs[-1] is None:
                inputs = inputs[:-1]
            try:
                bound = self._signature.bind(*inputs, **keywords)
            except TypeError as error:
                raise ModelError(f"wrong inputs or attributes: {error}") from None
            for name, formal in self._signature.parameters.items():
                if bound.arguments.get(name, ()) is None and formal.default is formal.empty:
                    raise ModelError(f"the input {name!r} is missing")
        return self.converter(*inputs, **keywords)

    def function(self, node: onnx.NodeProto, types: Iterable[onnx.TypeProto]) -> Body:
        """ONNX's function body of the operator, for a node whose inputs have these types."""
        schema = self.schema
        if not schema.has_context_dependent_function:
            return self._plain_function
        version = self._nearest(schema.context_dependent_function_opset_versions)
        encoded = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), [each.SerializeToString() for each in types]
        )
        if not encoded:
            raise UnsupportedError(f"{node.op_type} with these inputs and attributes")
        return Body(onnx.FunctionProto.FromString(encoded)).closed()

    @lazy_attribute
    def _plain_function(self) -> Body:
        version = self._nearest(self.schema.function_opset_versions)
        encoded = self.schema.get_function_with_opset_version(version)
        return Body(onnx.FunctionProto.FromString(encoded)).closed()

    def _nearest(self, versions: Sequence[int]) -> int:
        return max((each for each in versions if each <= self.opset), default=min(versions))


def has_function(schema: Any) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)


@cache
def _operation(domain: str, op_type: str, opset: int, converter: Converter | None) -> Operation:
    schema = None
    if defs.has(op_type, domain):
        if op_type in _WRITTEN_BEFORE_THEIR_OPSET and not defs.has(op_type, opset, domain):
            opset = defs.get_schema(op_type, domain).since_version
        if not defs.has(op_type, opset, domain):
            raise ModelError(f"opset {opset} has no operator {op_type}")
        schema = defs.get_schema(op_type, opset, domain)
        is_old = not domain and opset < OLDEST_OPSET
        if is_old and schema.since_version != defs.get_schema(op_type, OLDEST_OPSET).since_version:
            raise UnsupportedError(f"{op_type} as it was before opset {OLDEST_OPSET}")
    if converter is None and (schema is None or not has_function(schema)):
        raise UnsupportedError(f"the operator {full_name(domain, op_type)}")
    return Operation(schema, converter, opset)


def operation_of(node: onnx.NodeProto, opsets: Opsets) -> Operation:
    domain = domain_of(node.domain)
    converter = CONVERTERS.get(full_name(domain, node.op_type))
    return _operation(domain, node.op_type, opsets.get(domain, 1), converter)
