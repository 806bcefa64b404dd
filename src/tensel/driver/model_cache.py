"""Whole models in the disk cache, keyed by the content of their files and by the options."""

from __future__ import annotations

import dataclasses
import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from tensel.driver import disk_cache
from tensel.error import TenselError, UnsupportedError
from tensel.reporting import compile_log
from tensel.reporting.compile_log import CompileLog
from tensel.runtime import saving
from tensel.runtime.formats.archive import Archive
from tensel.runtime.model import Model
from tensel.target import Target


def entry_for(
    source: Any, target: str | Target | None, options: Mapping[str, Any]
) -> ModelEntry | None:
    """The model's cache entry, or None. A bad argument gives None, and compiling reports it."""
    if not _is_defined_by_files(source) or not disk_cache.limit():
        return None
    with suppress(TenselError, OSError, TypeError, ValueError, metadata.PackageNotFoundError):
        return ModelEntry(Path(source), dataclasses.astuple(Target(target or "host")), options)
    return None


def _is_defined_by_files(source: Any) -> bool:
    """Whether the content of the source's files is enough for a cache key.

    It is not for a script, which may import anything, nor once the user has registered a converter
    or an operator.
    """
    converters = getattr(sys.modules.get("tensel.frontend.onnx.converters"), "CONVERTERS", {})
    operators = getattr(sys.modules.get("tensel.relax.op.definition"), "OPERATORS", {})
    return (
        isinstance(source, str | os.PathLike)
        and os.path.isfile(source)
        and Path(source).suffix.lower() != ".py"
        and not any(hasattr(each, "is_custom") for each in converters.values())
        and all(each.__module__.startswith("tensel.") for each in operators.values())
    )


def _versions(packages: Iterable[str]) -> dict[str, str]:
    """The installed versions. It is an error if this process has imported another one."""
    versions = {name: metadata.version(name) for name in packages}
    for name, installed in versions.items():
        imported = getattr(sys.modules.get(name), "__version__", installed)
        # PyTorch names its build after a "+", and not always in its metadata.
        if imported.partition("+")[0] != installed.partition("+")[0]:
            raise UnsupportedError(f"{name} {imported} is running, but {installed} is installed")
    return versions


class ModelEntry:
    """One model in the cache, stored as two entries.

    The first is keyed by the model's own file, and lists its external weight files. The second is
    keyed by the content of those too, and holds the compiled model. So a lookup parses no model.
    """

    def __init__(self, path: Path, *options: object) -> None:
        self._path, self._stamp = path, compile_log.stamp(path)
        suffix = path.suffix.lower()
        # These packages read the weights, fold constants and generate the code.
        reader = "torch" if suffix == ".pt2" else "onnx"
        self._versions = _versions([reader, "numpy", "ml_dtypes", "llvmlite"])
        digest = disk_cache.file_digest(path)
        self._listing_key = disk_cache.key_of(suffix, self._versions, digest, *options)

    def _model_key(self, locations: Iterable[str]) -> str:
        digests = (disk_cache.file_digest(self._path.parent / each) for each in locations)
        return disk_cache.key_of(self._listing_key, *digests)

    def get(self, threads: int | None, seed: int) -> tuple[Model, CompileLog] | None:
        """The model, and the log of the compilation that made it."""
        found = None
        with suppress(TenselError, OSError):
            if listing := disk_cache.get(self._listing_key):
                files = {x: compile_log.stamp(self._path.parent / x) for x in listing.description}
                found = disk_cache.get(self._model_key(files))
        if found is None:
            return None
        description = found.description | {"seed": seed}
        log = CompileLog(description["warnings"], files, False, description["default_inputs"])
        return saving.from_archive(Archive(description, found.blocks), threads), log

    def put(self, model: Model, log: CompileLog) -> None:
        """Stores the model, unless it would load differently or a file or package has changed."""
        with suppress(TenselError, OSError, metadata.PackageNotFoundError):
            (description, blocks), key = saving.to_archive(model), self._model_key(log.files)
            stamps = {self._path.name: self._stamp, **log.files}
            if (
                compile_log.are_unchanged(self._path.parent, stamps)
                and _versions(self._versions) == self._versions
                and saving.loses_nothing(model)
            ):
                logged = {"warnings": log.warnings, "default_inputs": log.default_inputs}
                listing = Archive(list(log.files), [])
                whole = Archive(description | logged, blocks)
                disk_cache.put({key: whole, self._listing_key: listing})
