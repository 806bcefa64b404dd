"""Records the side inputs and side effects of a compilation: files read, warnings, user code.

The model cache needs these: it must notice when a file of weights changes, and repeat any warning.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tensel.importing import installation


@dataclass
class CompileLog:
    warnings: list[str] = field(default_factory=list)
    # Each file of weights, relative to the model's folder, with its stamp from before it was read.
    files: dict[str, object] = field(default_factory=dict)
    # Whether the model uses an operator that the user's own Python defines.
    uses_user_code: bool = False
    # The ONNX inputs that became constants, because they have an initializer.
    default_inputs: list[str] = field(default_factory=list)
    # What an ONNX file says about itself.
    description: dict[str, Any] = field(default_factory=dict)
    # Called with each new entry of `files`.
    on_file: Callable[[str], object] = lambda location: None


_current: ContextVar[CompileLog | None] = ContextVar("compile_log", default=None)


@contextmanager
def recording() -> Iterator[CompileLog]:
    log = CompileLog()
    token = _current.set(log)
    try:
        yield log
    finally:
        _current.reset(token)


def current() -> CompileLog:
    """The log that is being recorded, or else one that nobody reads."""
    return _current.get() or CompileLog()


def warn(message: str) -> None:
    """Issues a warning, and records it so that a cache hit can repeat it."""
    current().warnings.append(message)
    warnings.warn(message, stacklevel=1)


def note_file(folder: Path, location: str) -> None:
    """Records a file of weights. Call it before reading, so that a change meanwhile is noticed."""
    if (log := _current.get()) and location not in log.files:
        log.files.setdefault(location, stamp(folder / location))
        log.on_file(location)


def stamp(path: Path) -> object:
    """A value that changes whenever the file does."""
    return installation.stamp(path.stat())


def are_unchanged(folder: Path, stamps: Mapping[str, object]) -> bool:
    paths = {folder / location: old for location, old in stamps.items()}
    return all(path.exists() and stamp(path) == old for path, old in paths.items())
