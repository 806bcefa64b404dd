"""Saving, loading and pickling: converts models to archives and pickles, and back."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tensel.error import UnsupportedError
from tensel.runtime.executable import Executable, Functions
from tensel.runtime.formats import archive, artifact_archive
from tensel.runtime.formats.files import contents, reading
from tensel.runtime.labels import Labelled, Labels
from tensel.runtime.model import Model
from tensel.runtime.native.loader import why_cannot_run
from tensel.runtime.platform import memory
from tensel.runtime.rng_keys import Keys
from tensel.runtime.saved_variants import SavedVariants
from tensel.runtime.state import Stateful
from tensel.runtime.thread_count import thread_count
from tensel.runtime.torch_convention import Convention
from tensel.runtime.torch_model import TorchModel


def load(
    path: str | os.PathLike[str], *, threads: int | None = None, shared: bool = False
) -> Model:
    """The model that `Model.save` wrote. The file is code, so load only what you would run.

    The file is read, and may change afterwards. With `shared` it is mapped instead, so processes
    share the weights, and nothing may write into it while the model lives.
    `threads` is as for `compile`.
    """
    found = read_archive(Path(path), shared)
    if cause := why_cannot_run(found.description["triple"], found.description["features"]):
        raise UnsupportedError(f"{path}: {cause}")
    return from_archive(found, threads)


def read_archive(path: Path, is_shared: bool = False) -> archive.Archive:
    with reading(path) as file:
        archive.check_magic(file.read(len(archive.MAGIC)), path)  # Before gigabytes are read.
        data = memory.map_file(file) if is_shared else contents(file)
    found = archive.read(data, path)
    if is_shared:
        # Verifying the checksums touched every page; calls may need fewer.
        memory.discard_pages(data)
    return found


def is_saved(source: object) -> bool:
    """Whether `source` is the path of a saved model, by its suffix or its first bytes."""
    if not isinstance(source, str | os.PathLike):
        return False
    if Path(source).suffix.lower() == ".tsl":
        return True
    if not os.path.isfile(source):
        return False
    with reading(Path(source)) as file:
        return file.read(len(archive.MAGIC)) == archive.MAGIC


def to_archive(model: Model) -> archive.Archive:
    """The model with its initial state and seed, as a .tsl file holds it."""
    functions, convention = model._executable, model._convention
    return artifact_archive.as_archive(
        functions.native_artifact("save"),
        functions.initial if isinstance(functions, Stateful) else {},
        function=model._name,
        seed=int(model._keys.seed),
        convention=convention and convention.description(),
        source=dict(model._description),
        labels=functions.labels if isinstance(functions, Labelled) else None,
    )


def loses_nothing(model: Model) -> bool:
    """Whether an archive preserves the model: it cannot name the classes of PyTorch's pytrees."""
    convention = model._convention
    return convention is None or (convention.taken.is_plain and convention.given.is_plain)


def from_archive(found: archive.Archive, threads: int | None) -> Model:
    loaded = Executable(artifact_archive.artifact_in(found), thread_count(threads))
    functions: Functions = SavedVariants(loaded) if loaded.artifact.has_variants else loaded
    if labels := found.description.get("labels"):
        functions = Labelled(functions, Labels(*labels))
    return assemble(functions, found.description, artifact_archive.state_in(found))


def to_pickle(model: Model) -> tuple[Any, ...]:
    """The result of `__reduce__` for a model, with its current state and RNG key."""
    functions, convention = model._executable, model._convention
    states = []
    if isinstance(functions, Stateful):
        states = [dict(functions.initial), functions.snapshot()]
        functions = functions.inner
    description = {
        "function": model._name,
        "seed": model._keys.seed,
        "key": model._keys.peek(),
        "convention": convention and convention.description(is_exact=True),
        "source": dict(model._description),
    }
    return assemble, (functions, description, *states)


def assemble(
    functions: Functions,
    description: Mapping[str, Any],
    initial: Mapping[str, np.ndarray] | None = None,
    current: Mapping[str, np.ndarray] | None = None,
) -> Model:
    """Builds a model from its parts. Pickles name this function: keep its name and parameters."""
    keys = Keys(description["seed"], description.get("key"))
    if initial:
        functions = Stateful(functions, initial, current)
    if description["convention"] is not None:
        return TorchModel(functions, keys, Convention.described(description["convention"]))
    model = Model(functions, keys, description["function"])
    model._description = description.get("source", {})
    return model
