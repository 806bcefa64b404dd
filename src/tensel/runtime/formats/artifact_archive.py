"""Converts an artifact to an archive, and back. The keys written here are part of the format."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tensel.runtime.artifact import (
    AbsentSpec,
    Artifact,
    Message,
    ScalarSpec,
    SequenceSpec,
    ShapeSpec,
    Signature,
    Spec,
    TensorSpec,
    TupleSpec,
)
from tensel.runtime.formats.archive import Archive, lists_to_tuples
from tensel.runtime.platform import memory
from tensel.runtime.values.marshal import numpy_dtype

_SPECS: dict[str, Any] = {
    "tensor": TensorSpec,
    "shape": ShapeSpec,
    "scalar": ScalarSpec,
    "tuple": TupleSpec,
    "sequence": SequenceSpec,
    "absent": AbsentSpec,
}
_KINDS = {spec: kind for kind, spec in _SPECS.items()}
# The fields of an artifact that JSON holds as they are.
_PLAIN = ("public", "words", "sites", "triple", "features")


def bytes_of(array: np.ndarray) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def as_archive(artifact: Artifact, state: Mapping[str, np.ndarray], **more: Any) -> Archive:
    """The blocks are the object files, the weights, and each array of the state."""
    functions = {
        name: {
            "symbol": each.symbol,
            "inputs": list(map(_spec_to_json, each.inputs)),
            "result": each.result and _spec_to_json(each.result),
            "written": each.written,
            "renewed": each.renewed,
            **({"devices": each.devices} if each.devices else {}),
            **({"conditions": each.conditions} if each.conditions else {}),
        }
        for name, each in artifact.functions.items()
    }
    description = {
        **{name: getattr(artifact, name) for name in _PLAIN},
        "messages": artifact.messages,
        "objects": len(artifact.objects),
        "functions": functions,
        "state": [(name, array.dtype.name, array.shape) for name, array in state.items()],
        **({"has_variants": True} if artifact.has_variants else {}),
    }
    arrays = map(bytes_of, (artifact.weights, *state.values()))
    return Archive(description | more, [*(memoryview(o) for o in artifact.objects), *arrays])


def _spec_to_json(spec: Spec) -> list[Any]:
    if isinstance(spec, TupleSpec):
        return ["tuple", spec.name, list(map(_spec_to_json, spec.fields))]
    return [_KINDS[type(spec)], *spec]


def _spec_from_json(row: list[Any]) -> Any:
    kind, name, *rest = row
    if kind == "tuple":
        return TupleSpec(name, tuple(map(_spec_from_json, *rest)))
    return _SPECS[kind](name, *lists_to_tuples(rest))


def _object_count(archive: Archive) -> int:
    return int(archive.description.get("objects", 1))  # Version 1 has one, and does not say so.


def artifact_in(archive: Archive) -> Artifact:
    description = archive.description
    *objects, block = archive.blocks[: _object_count(archive) + 1]
    # Copy the weights out of a pickle: its bytes need not be aligned, and the heap would hold on to
    # their memory after the model is dropped.
    if isinstance(block.obj, bytes):
        weights = memory.zeros(len(block))
        weights.data[:] = block
    else:
        weights = np.frombuffer(block, np.uint8)
    functions = {
        name: Signature(
            each["symbol"],
            tuple(map(_spec_from_json, each["inputs"])),
            each["result"] and _spec_from_json(each["result"]),
            tuple(each["written"]),
            tuple(each["renewed"]),
            lists_to_tuples(each.get("devices", "")),
            lists_to_tuples(each.get("conditions", [])),
        )
        for name, each in description["functions"].items()
    }
    return Artifact(
        objects=tuple(map(bytes, objects)),
        weights=weights,
        functions=functions,
        programs={},
        has_variants=description.get("has_variants", False),
        messages=tuple(Message(*each) for each in description["messages"]),
        **{name: lists_to_tuples(description[name]) for name in _PLAIN},
    )


def state_in(archive: Archive) -> dict[str, np.ndarray]:
    blocks = archive.blocks[_object_count(archive) + 1 :]
    return {
        name: np.frombuffer(block, numpy_dtype(dtype)).reshape(shape)
        for (name, dtype, shape), block in zip(archive.description["state"], blocks, strict=True)
    }
