"""`tensel.compile`. A file that was compiled before comes from the cache, with no pass imported."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensel.driver import disk_cache, model_cache
from tensel.driver.kept_source import KeptSource
from tensel.driver.onnx_defaults import Files, ModelWithDefaults
from tensel.error import ArgumentError
from tensel.importing.lazy import upward
from tensel.ir.module import IRModule
from tensel.reporting import compile_log, progress
from tensel.runtime.background import Background
from tensel.runtime.model import Model
from tensel.runtime.native.loader import support_code
from tensel.target.target import Target, TargetLike

if TYPE_CHECKING:
    from tensel.ir.transform import Pass


def compile(
    source: Any,
    target: TargetLike | None = "host",
    *,
    threads: int | None = None,
    precision: str = "float32",
    shapes: Mapping[str, int] | None = None,
    passes: Sequence[Pass] | Mapping[str, Sequence[Pass]] = (),
    seed: int = 0,
    extra_outputs: Sequence[str] = (),
    cache: bool = True,
    relax_pipeline: str | Pass | None = None,
    tir_pipeline: str | Pass | None = None,
) -> Model:
    """Compiles a model once, for all sizes.

    `source` is the path of an ONNX or .pt2 file, a script or stored IR; an `onnx.ModelProto` or its
    bytes, a torch `ExportedProgram`, an `IRModule`, or a graph or loop function.
    `precision` may be "bfloat16" or "int8", for faster and less accurate matmuls.
    `shapes` pins symbolic dimensions by name.
    `threads` does not affect the code. By default there is one for each processor.
    `passes` run before Tensel's own; in a dict, each list runs after the stage that is its key.
    `seed` seeds the random draws.
    `extra_outputs` names tensors inside an ONNX model, which follow its own outputs.
    Without `cache`, the disk cache is neither read nor written.
    `relax_pipeline` and `tir_pipeline` are TVM's way to give `passes`.
    """
    if relax_pipeline or tir_pipeline:
        if passes:
            raise ArgumentError("give either passes or a pipeline, not both")
        passes = upward("compile.passes_for")(relax_pipeline, tir_pipeline)
    target = target or Target.current()
    source = bytes(source) if isinstance(source, bytearray | memoryview) else source
    options: dict[str, Any] = {
        "precision": precision,
        "shapes": shapes,
        "extra_outputs": extra_outputs,
    }
    stamps = _stamp_of(source)
    if cache and disk_cache.limit():
        support_code(disk_cache.compile_support)
    entry = model_cache.entry_for(source, target, options) if cache and not passes else None
    options |= {"target": target, "passes": passes, "cache": cache}

    if entry and (hit := entry.get(threads, seed)):
        model, log = hit
        for message in log.warnings:
            compile_log.warn(message)
    else:
        with progress.showing(), compile_log.recording() as log, Background() as background:
            from tensel.driver import build

            if entry:
                log.on_file = partial(entry.hash_ahead, background)
            model = build.compile(source, threads=threads, seed=seed, **options)
            model._description = log.description
            if entry and not log.uses_user_code:
                progress.step("writing to the cache")
                entry.put(model, log)
    if isinstance(source, str | os.PathLike):
        model._files = Files(Path(source).absolute(), stamps | log.files)
    if isinstance(source, IRModule):
        model._source = KeptSource(source, options)
    if not log.default_inputs:
        return model
    origin = model._files or copy.deepcopy(source)
    return ModelWithDefaults(model, log.default_inputs, origin, options)


def compile_generated(
    recipe: str, generate: Callable[[], IRModule], target: Target, threads: int | None
) -> Model:
    """Compiles a module that Tensel itself generates, from nothing but what `recipe` spells out.

    The cache is asked by the recipe, so after a hit the module is never built.
    """
    entry = model_cache.entry_for(model_cache.Recipe(recipe), target, {})
    if entry:
        support_code(disk_cache.compile_support)
        if hit := entry.get(threads, 0):
            return hit[0]
    with progress.showing(), compile_log.recording() as log:
        from tensel.driver import build

        with build.compiling():
            model = build.compile(generate(), target=target, threads=threads, seed=0)
        if entry:
            entry.put(model, log)
    return model


def _stamp_of(source: Any) -> dict[str, object]:
    """The name and stamp of the source's file, if it is one. Call it before the file is read."""
    is_file = isinstance(source, str | os.PathLike) and os.path.isfile(source)
    return {Path(source).name: compile_log.stamp(Path(source))} if is_file else {}
