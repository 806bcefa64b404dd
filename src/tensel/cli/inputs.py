"""Reads the array files on a command line, and binds them to a model's inputs."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import numpy as np

from tensel.cli import arrays
from tensel.cli.values import item_of
from tensel.error import ArgumentError, UnsupportedError
from tensel.runtime import Model
from tensel.runtime.artifact import ObjectSpec, SequenceSpec, Spec, TensorSpec
from tensel.runtime.values.marshal import numpy_dtype

# The inputs that files can give. An optional has an `ObjectSpec`, as it may hold a tensor, a
# sequence or nothing.
_FROM_FILES = TensorSpec | SequenceSpec | ObjectSpec


@dataclass(frozen=True)
class Given:
    """An array, with the name that the command line or its .npz file gave it, if any."""

    name: str | None
    path: Path
    array: np.ndarray


def read(arguments: Iterable[str]) -> list[Given]:
    """Reads each `FILE` or `NAME=FILE`. It needs no model, so a bad file costs no compilation."""
    given: list[Given] = []
    for name, path in map(_split, arguments):
        content = arrays.read(path)
        if isinstance(content, np.ndarray):
            given.append(Given(name, path, content))
        elif name is not None and len(content) != 1:
            raise ArgumentError(f"{name!r} needs one array, but {path} holds {len(content)}")
        else:
            given += (Given(name or key, path, array) for key, array in content.items())
    return given


def _split(argument: str) -> tuple[str | None, Path]:
    """Splits `NAME=FILE`. Both may contain `=`, so the file is the longest suffix that exists."""
    cuts = [at for at, character in enumerate(argument) if character == "="]
    if not cuts or os.path.exists(argument):
        return None, Path(argument)
    # A shell leaves the ~ of `input.1=~/x.npy` alone.
    endings = {at: os.path.expanduser(argument[at + 1 :]) for at in cuts}
    cut = next((at for at in cuts if os.path.exists(endings[at])), cuts[0])
    return argument[:cut], Path(endings[cut])


def bind(given: Sequence[Given], model: Model) -> dict[str, Any]:
    """Maps the names of the model's inputs to values.

    A bare .npy file goes to the input that it is named after, or else to the next free one.
    Matching by name keeps `*.npy`, which a shell sorts, from swapping inputs.
    """
    inputs = {spec.name: spec for spec in model.inputs}
    if others := [name for name, spec in inputs.items() if not isinstance(spec, _FROM_FILES)]:
        raise UnsupportedError(f"the inputs {others} are not tensors: call this model from Python")
    lists: dict[str, dict[int, np.ndarray]] = {
        spec.name: {} for spec in model.inputs if not isinstance(spec, TensorSpec)
    }

    def owner(name: str) -> str | None:
        if name in inputs:
            return name
        return item[0] if (item := item_of(name)) and item[0] in lists else None

    names = [
        item.path.stem if item.name is None and owner(item.path.stem) else item.name
        for item in given
    ]
    taken = {owner(name) for name in names if name is not None}
    free = (name for name in inputs if name not in taken)
    bound: dict[str, Any] = {}
    for item, name in zip(given, names, strict=True):
        if name is None and (name := next(free, None)) is None:
            raise ArgumentError(f"no input is left for {item.path}: the model takes {list(inputs)}")
        if name in bound:
            raise ArgumentError(f"the input {name!r} is given twice")
        spec = inputs.get(owner(name) or name)
        if isinstance(spec, SequenceSpec) and name == spec.name:
            raise ArgumentError(f"{name!r} is a sequence: give its items as '{name}[0]=FILE', ...")
        bound[name] = _restore_dtype(item.array, getattr(spec, "dtype", ""))
    for name in [name for name in bound if name not in inputs]:
        if (place := item_of(name)) and place[0] in lists:
            lists[place[0]][place[1]] = bound.pop(name)
    for name, items in lists.items():
        if name not in bound:
            bound[name] = _sequence_or_optional(inputs[name], items)
        elif items:
            raise ArgumentError(f"the input {name!r} is given twice")
    return bound


def _restore_dtype(array: np.ndarray, dtype: str) -> np.ndarray:
    """Views raw bytes as `dtype`: the .npy format has no names for the dtypes of ml_dtypes."""
    wanted = numpy_dtype(dtype or "bool")
    is_raw = wanted.isbuiltin != 1 and array.dtype == f"V{wanted.itemsize}"
    return array.view(wanted) if is_raw else array


def _sequence_or_optional(spec: Spec, items: Mapping[int, np.ndarray]) -> list[np.ndarray] | None:
    if gaps := set(range(len(items))) - items.keys():
        raise ArgumentError(f"item {min(gaps)} of the sequence {spec.name!r} is missing")
    if items:
        return [items[index] for index in range(len(items))]
    is_sequence = isinstance(spec, SequenceSpec)
    state = "empty" if is_sequence else "absent"
    click.echo(f"No file gives {spec.name!r}, so it is {state}.", err=True)
    return [] if is_sequence else None
