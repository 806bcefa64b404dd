"""Flattens arguments into the leaves that the bridge takes, and rebuilds results from its leaves.

A leaf is a dense NumPy array, or an integer that holds one word: a scalar, or a size of a shape.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tensel.runtime.artifact import (
    AbsentSpec,
    ScalarSpec,
    SequenceSpec,
    ShapeSpec,
    Spec,
    TensorSpec,
    TupleSpec,
)
from tensel.runtime.values import sequences
from tensel.runtime.values.marshal import ShapeTuple

FlatSpec = TensorSpec | ShapeSpec | ScalarSpec


def flat_specs(specs: Iterable[Spec]) -> Iterator[FlatSpec]:
    """The tensors, shapes and scalars that native code has for these values, in order."""
    for spec in specs:
        match spec:
            case TupleSpec():
                yield from flat_specs(spec.fields)
            case SequenceSpec(name, dtype):
                yield TensorSpec(name, dtype, ("?",))
                yield TensorSpec(f"{name}_table", "int64", ("?", sequences.ROW))
            case TensorSpec() | ShapeSpec() | ScalarSpec():
                yield spec


def flatten(values: Iterable[Any]) -> Iterator[Any]:
    """The leaves of results of `marshal.conform`. An array that code cannot read is copied."""
    for value in values:
        if isinstance(value, np.ndarray):
            is_readable = value.flags.c_contiguous and value.flags.aligned and value.dtype.isnative
            yield value if is_readable else value.astype(value.dtype.newbyteorder("="), order="C")
        elif isinstance(value, tuple):
            yield from flatten(value)
        elif isinstance(value, float):
            yield from struct.unpack("q", struct.pack("d", value))
        else:
            yield value


def unflatten(spec: Spec | None, leaves: Iterator[Any]) -> Any:
    """The result that `spec` describes, from the next of `leaves`."""
    match spec:
        case None | AbsentSpec():
            return None
        case ShapeSpec():
            return ShapeTuple(next(leaves) for _ in spec.values or ())
        case TupleSpec():
            return tuple(unflatten(field, leaves) for field in spec.fields)
        case SequenceSpec():
            return sequences.unpack(next(leaves), next(leaves))
        case ScalarSpec(dtype="bool"):
            return bool(next(leaves))
        case ScalarSpec(dtype="uint64"):
            return next(leaves) % 2**64
        case ScalarSpec() if "float" in spec.dtype:
            return struct.unpack("d", struct.pack("q", next(leaves)))[0]
    return next(leaves)
