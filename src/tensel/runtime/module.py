"""TVM's `runtime.module`: its names for a compiled model, and for loading one."""

from __future__ import annotations

import os
import pickle
from pathlib import Path

from tensel.error import ModelError
from tensel.runtime.formats.files import reading
from tensel.runtime.model import Model as Module
from tensel.runtime.saving import load
from tensel.runtime.timing import BenchmarkResult
from tensel.runtime.values.tensor import device

__all__ = ["BenchmarkResult", "Module", "enabled", "load_module"]


def load_module(path: str | os.PathLike[str]) -> Module:
    """The model that `export_library` wrote. The file is code, so load only what you would run."""
    with reading(Path(path)) as file:
        data = pickle.PROTO + file.read() if file.read(1) == pickle.PROTO else None
    if data is None:
        return load(path)
    try:
        model = pickle.loads(data)
    except (pickle.UnpicklingError, EOFError) as error:
        raise ModelError(f"{path} is damaged: {error}") from None
    if not isinstance(model, Module):
        raise ModelError(f"{path} is not a saved Tensel model")
    return model


def enabled(target: str) -> bool:
    """Whether this machine can run code for a kind of target, such as "llvm" or "cuda"."""
    try:
        return device(target).exist
    except ValueError:
        return False
