"""Rewrites a model with strings or ZipMap into one of numbers alone.

Classifiers and encoders only move strings and compare them. So each string becomes its position in
a vocabulary, and `runtime.labels` translates a call's arguments and results.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tensel.error import ModelError, UnsupportedError
from tensel.frontend.onnx.body import Body, Entry, name_of
from tensel.frontend.onnx.schemas import full_name
from tensel.runtime.labels import Labels

_ML = "ai.onnx.ml."
# The operators that take strings, and which of their operands then are strings.
_FIRST, _ALL = slice(1), slice(None)
_COMPARING = dict.fromkeys(("Equal", "Shape", "Size"), _ALL)
# Their results are strings too.
_MOVING = {
    **dict.fromkeys(("Compress", "Expand", "Flatten", "Identity", "Reshape", "Slice"), _FIRST),
    **dict.fromkeys(("Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"), _FIRST),
    **dict.fromkeys(
        ("Gather", "GatherElements", "GatherND", f"{_ML}ArrayFeatureExtractor"), _FIRST
    ),
    "Concat": _ALL,
    "Where": slice(1, None),
}
# Each attribute of strings, and its twin for integers.
TWINS = {
    "Constant": {"value_strings": "value_ints", "value_string": "value_int"},
    "TfIdfVectorizer": {"pool_strings": "pool_int64s"},
    f"{_ML}LabelEncoder": {"keys_strings": "keys_int64s", "values_strings": "values_int64s"},
    f"{_ML}LinearClassifier": {"classlabels_strings": "classlabels_ints"},
    f"{_ML}OneHotEncoder": {"cats_strings": "cats_int64s"},
    f"{_ML}SVMClassifier": {"classlabels_strings": "classlabels_ints"},
    f"{_ML}TreeEnsembleClassifier": {"classlabels_strings": "classlabels_int64s"},
}
# The attributes whose strings an operand is compared with, and those that become the first result.
_READ = {"pool_strings", "keys_strings", "keys_tensor", "cats_strings"}
_GIVEN = {
    "value",
    "value_string",
    "value_strings",
    "values_strings",
    "values_tensor",
    "classlabels_strings",
}
ZIP_MAP, MAPPER = f"{_ML}ZipMap", f"{_ML}CategoryMapper"


def needs_labels(graph: onnx.GraphProto) -> bool:
    declared = (each.type.tensor_type.elem_type for each in (*graph.input, *graph.output))
    return (
        TensorProto.STRING in (*declared, *(each.data_type for each in graph.initializer))
        or any(each.op_type in ("ZipMap", "CategoryMapper") for each in graph.node)
        or any(map(_string_attributes, graph.node))
    )


def _string_attributes(node: onnx.NodeProto) -> list[onnx.AttributeProto]:
    if (twins := TWINS.get(full_name(node.domain, node.op_type))) is None:
        return []
    return [
        each
        for each in node.attribute
        if each.name in twins or each.t.data_type == TensorProto.STRING
    ]


def replace_strings(graph: onnx.GraphProto) -> Labels:
    """Changes the graph in place. It refuses any node that would look into a string."""
    replacer = _Replacer()
    initialized = {each.name for each in graph.initializer}
    for tensor in graph.initializer:
        if tensor.data_type == TensorProto.STRING:
            replacer.convert(tensor)
            replacer.strings.add(tensor.name)
    inputs = [x.name for x in graph.input if x.type.tensor_type.elem_type == TensorProto.STRING]
    replacer.strings.update(inputs)
    for entry in Body(graph).entries:
        replacer.visit(entry)
    if replacer.refused:
        raise UnsupportedError(
            f"Tensel can move and compare strings, but has no {', '.join(replacer.refused)}: "
            "do that step before or after the model"
        )
    for value in *graph.input, *graph.output, *graph.value_info:
        if value.name in replacer.maps:
            value.type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, None))
        elif value.name in replacer.strings:
            value.type.tensor_type.elem_type = TensorProto.INT64
    if defaults := initialized.intersection(inputs):
        kept = [each for each in graph.input if each.name not in defaults]
        del graph.input[:]
        graph.input.extend(kept)
    return Labels(list(replacer.vocabulary), sorted(replacer.strings), replacer.maps)


def _text(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        raise ModelError(f"the string {value!r} is not UTF-8") from None


class _Replacer:
    def __init__(self) -> None:
        self.vocabulary: dict[str, int] = {}
        # The names of the tensors of strings, and the keys of each result of ZipMap.
        self.strings: set[str] = set()
        self.maps: dict[str, list[str] | list[int]] = {}
        self.refused: list[str] = []

    def numbers(self, values: Iterable[bytes]) -> list[int]:
        return [self.vocabulary.setdefault(_text(each), len(self.vocabulary)) for each in values]

    def convert(self, tensor: TensorProto) -> None:
        numbers = numpy_helper.from_array(np.array(self.numbers(tensor.string_data), np.int64))
        tensor.ClearField("string_data")
        tensor.data_type, tensor.raw_data = numbers.data_type, numbers.raw_data

    def visit(self, entry: Entry) -> None:
        node, reads = entry.proto, list(entry.reads())
        kind, given = full_name(node.domain, node.op_type), {x.name: x for x in node.attribute}
        has_strings = not self.strings.isdisjoint(reads)
        if not self.maps.keys().isdisjoint(reads):
            if kind != "Identity":
                self.refused.append(f"{node.op_type} of maps (node {name_of(node)!r})")
            self.maps |= dict.fromkeys(node.output, self.maps.get(reads[0], []))
        elif kind == ZIP_MAP and not has_strings:
            self._zip_map(node, given)
        elif kind == MAPPER:
            self._category_mapper(node, given, has_strings)
        elif attributes := _string_attributes(node):
            self._with_attributes(node, attributes, has_strings)
        elif kind == "Cast" and "to" in given and given["to"].i == TensorProto.STRING:
            if not has_strings:
                self.refused.append(f"Cast to strings (node {name_of(node)!r})")
            given["to"].i = TensorProto.INT64
            self.strings.update(node.output)
        elif has_strings and (operands := (_MOVING | _COMPARING).get(kind)):
            positions = [at for at, name in enumerate(reads) if name in self.strings]
            if positions != list(range(len(reads)))[operands] and not self.refused:
                raise ModelError(f"node {name_of(node)!r} mixes strings with numbers")
            self.strings.update(node.output if kind in _MOVING else ())
        elif has_strings:
            self.refused.append(f"{node.op_type} of strings (node {name_of(node)!r})")

    def _zip_map(self, node: onnx.NodeProto, given: dict[str, onnx.AttributeProto]) -> None:
        if len(given) != 1:
            raise ModelError(f"node {name_of(node)!r} needs one list of class labels")
        (keys,) = given.values()
        self.maps |= dict.fromkeys(node.output, list(map(_text, keys.strings)) or list(keys.ints))
        node.domain, node.op_type = "", "Identity"
        del node.attribute[:]

    def _category_mapper(
        self, node: onnx.NodeProto, given: dict[str, onnx.AttributeProto], has_strings: bool
    ) -> None:
        """Makes it a LabelEncoder, in the direction that its operand asks for."""
        empty = onnx.AttributeProto()
        words, values = given.get("cats_strings", empty), given.get("cats_int64s", empty)
        keys, results = self.numbers(words.strings), list(values.ints)
        default = given["default_int64"].i if "default_int64" in given else -1
        if not has_strings:
            keys, results, default = results, keys, self._default(given)
            self.strings.update(node.output)
        node.op_type = "LabelEncoder"
        del node.attribute[:]
        node.attribute.extend([_integers("keys_int64s", keys), _integers("values_int64s", results)])
        node.attribute.append(_integers("default_int64", default))

    def _default(self, given: dict[str, onnx.AttributeProto]) -> int:
        return self.numbers(
            [given["default_string"].s if "default_string" in given else b"_Unused"]
        )[0]

    def _with_attributes(
        self, node: onnx.NodeProto, attributes: list[onnx.AttributeProto], has_strings: bool
    ) -> None:
        names, twins = {x.name for x in attributes}, TWINS[full_name(node.domain, node.op_type)]
        if has_strings == names.isdisjoint(_READ) and not self.refused:
            raise ModelError(f"node {name_of(node)!r} compares strings with numbers")
        for each in attributes:
            if each.HasField("t"):
                self.convert(each.t)
            elif each.type == each.STRING:
                each.CopyFrom(_integers(twins[each.name], self.numbers([each.s])[0]))
            else:
                each.CopyFrom(_integers(twins[each.name], self.numbers(each.strings)))
        if names.isdisjoint(_GIVEN):
            return
        self.strings.update(node.output[:1])
        if node.op_type == "LabelEncoder":
            given = {each.name: each for each in node.attribute}
            default = _integers("default_int64", self._default(given))
            (given.get("default_int64") or node.attribute.add()).CopyFrom(default)


def _integers(name: str, value: list[int] | int) -> onnx.AttributeProto:
    kind = onnx.AttributeProto.INTS if isinstance(value, list) else onnx.AttributeProto.INT
    return helper.make_attribute(name, value, attr_type=kind)
