"""From the files on a command line to a model's inputs."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np

from tensel.cli import arrays
from tensel.error import ArgumentError, UnsupportedError
from tensel.runtime import Model, TensorSpec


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
    """Names and paths may both hold `=`, so the path is the longest ending that exists."""
    cuts = [at for at, character in enumerate(argument) if character == "="]
    if not cuts or os.path.exists(argument):
        return None, Path(argument)
    # A shell leaves the ~ of `input.1=~/x.npy` alone.
    endings = {at: os.path.expanduser(argument[at + 1 :]) for at in cuts}
    cut = next((at for at in cuts if os.path.exists(endings[at])), cuts[0])
    return argument[:cut], Path(endings[cut])


def signature(model: Model) -> list[TensorSpec]:
    """The model's inputs, which must be tensors for files to give them."""
    if others := [spec.name for spec in model.inputs if not isinstance(spec, TensorSpec)]:
        raise UnsupportedError(f"the inputs {others} are not tensors: call this model from Python")
    return [spec for spec in model.inputs if isinstance(spec, TensorSpec)]


def bind(given: Sequence[Given], specs: Sequence[TensorSpec]) -> dict[str, np.ndarray]:
    """Arrays by input. A bare .npy is for the input it is named after, or else the next free one.

    Going by the file's name keeps `*.npy`, which a shell sorts, from swapping inputs.
    """
    dtypes = {spec.name: spec.dtype for spec in specs}
    names = [
        item.path.stem if item.name is None and item.path.stem in dtypes else item.name
        for item in given
    ]
    free = (name for name in dtypes if name not in names)
    bound: dict[str, np.ndarray] = {}
    for item, name in zip(given, names, strict=True):
        if name is None and (name := next(free, None)) is None:
            raise ArgumentError(f"no input is left for {item.path}: the model takes {list(dtypes)}")
        if name in bound:
            raise ArgumentError(f"the input {name!r} is given twice")
        # The .npy format has no name for bfloat16, and stores it as pairs of bytes.
        is_raw = item.array.dtype == "V2" and dtypes.get(name) == "bfloat16"
        bound[name] = item.array.view(ml_dtypes.bfloat16) if is_raw else item.array
    return bound
