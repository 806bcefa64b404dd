"""What an ONNX file says about itself, in a form that a compiled model keeps."""

from __future__ import annotations

from typing import Any

import onnx


def describe(model: onnx.ModelProto) -> dict[str, Any]:
    """The metadata, and the name, type and shape that each input and output is declared with."""
    graph, initialized = model.graph, {each.name for each in model.graph.initializer}
    texts = {
        "producer_name": model.producer_name,
        "graph_name": graph.name,
        "domain": model.domain,
        "description": model.doc_string,
        "graph_description": graph.doc_string,
    }
    has_defaults = model.ir_version >= 4
    return {
        **{name: _text(each) for name, each in texts.items()},
        "version": model.model_version if model.HasField("model_version") else None,
        "metadata": {_text(each.key): _text(each.value) for each in model.metadata_props},
        "inputs": [_declared(x) for x in graph.input if x.name not in initialized],
        "defaults": [_declared(x) for x in graph.input if x.name in initialized and has_defaults],
        "outputs": list(map(_declared, graph.output)),
    }


def _text(value: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="surrogateescape")


def _declared(value: onnx.ValueInfoProto) -> list[Any]:
    """A dimension is a size, a name or None. The shape of anything but a tensor is None."""
    tensor = value.type.tensor_type
    dims = [
        d.dim_value if d.HasField("dim_value") else _text(d.dim_param) or None
        for d in tensor.shape.dim
    ]
    known = [None if isinstance(dim, int) and dim < 0 else dim for dim in dims]
    return [_text(value.name), _spelled(value.type), known if tensor.HasField("shape") else None]


def _spelled(kind: onnx.TypeProto) -> str:
    """As ONNX's specification spells it, such as "seq(tensor(float))". It is "" if unknown."""

    def element(code: int) -> str:
        is_known = code in onnx.TensorProto.DataType.values()
        return str(onnx.TensorProto.DataType.Name(code)).lower() if is_known else str(code)

    match kind.WhichOneof("value"):
        case "tensor_type":
            return f"tensor({element(kind.tensor_type.elem_type)})"
        case "sequence_type":
            return f"seq({_spelled(kind.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_spelled(kind.optional_type.elem_type)})"
        case "map_type":
            return f"map({element(kind.map_type.key_type)},{_spelled(kind.map_type.value_type)})"
    return ""
