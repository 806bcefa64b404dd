"""Dimensions that share a name and differ in size.

ONNX says that dimensions with one name are equal, and Tensel compiles on that promise. ONNX Runtime
does not check it, so there are files in use that break it.
"""

from __future__ import annotations

import io
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from typing import Any

from tensel.runtime.artifact import Spec, TensorSpec


def unequal_dimensions(inputs: Iterable[Spec], feed: Mapping[str, Any]) -> set[str]:
    """The names to which the arrays of `feed` give several sizes."""
    sizes = defaultdict(set)
    for spec in inputs:
        shape = getattr(feed.get(spec.name), "shape", ())
        if isinstance(spec, TensorSpec) and len(spec.shape or ()) == len(shape):
            for dim, size in zip(spec.shape or (), shape, strict=True):
                sizes[dim].add(size)
    return {dim for dim in sizes if isinstance(dim, str) and dim != "?" and len(sizes[dim]) > 1}


def without_names(source: str | bytes, names: Container[str]) -> Any:
    """The `onnx.ModelProto`, with inputs that leave these dimensions unnamed."""
    import onnx

    model = onnx.load(source if isinstance(source, str) else io.BytesIO(source), "protobuf")
    for value in model.graph.input:
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param in names:
                dim.ClearField("dim_param")
    return model
