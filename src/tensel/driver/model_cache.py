"""Whole models in the disk cache, keyed by the content of their source and by the options."""

from __future__ import annotations

import dataclasses
import os
import sys
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from tensel.driver import disk_cache
from tensel.error import TenselError, UnsupportedError
from tensel.ir.module import IRModule
from tensel.ir.traversal import walk
from tensel.reporting import compile_log
from tensel.reporting.compile_log import CompileLog
from tensel.runtime import saving
from tensel.runtime.background import Background
from tensel.runtime.formats.archive import Archive
from tensel.runtime.formats.files import digest
from tensel.runtime.model import Model
from tensel.target.target import Target, TargetLike

# A module with more would take long to turn into text. Only its kernels are cached.
_MOST_CONSTANT_BYTES = 4 << 20


class Recipe(NamedTuple):
    """Text that decides a generated module, and so stands for it."""

    text: str


def entry_for(
    source: Any, target: TargetLike | None, options: Mapping[str, Any]
) -> ModelEntry | None:
    """The model's cache entry, or None. A bad argument gives None, and compiling reports it."""
    if _has_custom_operators() or not disk_cache.limit():
        return None
    with suppress(TenselError, OSError, TypeError, ValueError, metadata.PackageNotFoundError):
        settings = dataclasses.astuple(Target(target or "host")), options
        if _is_model_file(source):
            return ModelEntry(Path(source), *settings)
        if isinstance(source, bytes):
            return ModelEntry(source, *settings)
        if isinstance(source, Recipe):
            return ModelEntry(source.text, *settings)
        if (text := _as_text(source)) is not None:
            return ModelEntry(text, *settings)
    return None


def _has_custom_operators() -> bool:
    """Whether the user has registered a converter or an operator, whose code no key covers."""
    converters = getattr(sys.modules.get("tensel.frontend.onnx.converters"), "CONVERTERS", {})
    operators = getattr(sys.modules.get("tensel.relax.op.definition"), "OPERATORS", {})
    return any(hasattr(each, "is_custom") for each in converters.values()) or not all(
        each.__module__.startswith("tensel.") for each in operators.values()
    )


def _is_model_file(source: Any) -> bool:
    """A script does not count, since it may import anything."""
    is_file = isinstance(source, str | os.PathLike) and os.path.isfile(source)
    return is_file and Path(source).suffix.lower() != ".py"


def _as_text(source: Any) -> str | None:
    """A module as stored IR, which has its names and spans too. None for any other source."""
    if not isinstance(source, IRModule):
        return None
    from tensel.ir.serialization.storage import save_json

    return save_json(source) if has_few_constants(source) else None


def has_few_constants(module: IRModule) -> bool:
    arrays = {id(x): x for node in walk(module) if (x := vars(node).get("array")) is not None}
    return bool(sum(each.nbytes for each in arrays.values()) <= _MOST_CONSTANT_BYTES)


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

    def __init__(self, source: Path | bytes | str, *options: object) -> None:
        """`source` is a model's file, an ONNX model's bytes, or the text of a module."""
        # These packages read the weights, fold constants and generate the code.
        packages = ["numpy", "ml_dtypes", "llvmlite"]
        if isinstance(source, Path):
            self._folder, self._stamps = source.parent, {source.name: compile_log.stamp(source)}
            content = source.suffix.lower(), disk_cache.file_digest(source)
            packages.append("torch" if content[0] == ".pt2" else "onnx")
        elif isinstance(source, bytes):
            self._folder, self._stamps, content = Path(), {}, ("bytes", digest(source))
            packages.append("onnx")
        else:
            self._folder, self._stamps, content = Path(), {}, ("module", digest(source.encode()))
        self._versions = _versions(packages)
        self._digests: dict[str, Future[str]] = {}
        self._listing_key = disk_cache.key_of(content, self._versions, *options)

    def hash_ahead(self, background: Background, location: str) -> None:
        """Hashes a file of weights for `put`, on a core that the graph passes leave idle."""
        self._digests[location] = background.submit(disk_cache.file_digest, self._folder / location)

    def _model_key(self, locations: Iterable[str]) -> str:
        digests = (
            self._digests[x].result()
            if x in self._digests
            else disk_cache.file_digest(self._folder / x)
            for x in locations
        )
        return disk_cache.key_of(self._listing_key, *digests)

    def get(self, threads: int | None, seed: int) -> tuple[Model, CompileLog] | None:
        """The model, and the log of the compilation that made it."""
        found = None
        with suppress(TenselError, OSError):
            if listing := disk_cache.get(self._listing_key):
                files = {x: compile_log.stamp(self._folder / x) for x in listing.description}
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
            stamps = self._stamps | log.files
            if (
                compile_log.are_unchanged(self._folder, stamps)
                and _versions(self._versions) == self._versions
                and saving.loses_nothing(model)
            ):
                logged = {"warnings": log.warnings, "default_inputs": log.default_inputs}
                listing = Archive(list(log.files), [])
                whole = Archive(description | logged, blocks)
                disk_cache.put({key: whole, self._listing_key: listing})
