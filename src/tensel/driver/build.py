"""From a source to a model that runs: import, the pipeline, and code generation."""

from __future__ import annotations

import gc
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tensel.backend.host.module import NativeModule
from tensel.backend.kernels.workers import Workers
from tensel.driver import disk_cache
from tensel.driver.options import Options, options_of
from tensel.driver.parallelism import workers_for
from tensel.driver.pipeline import checked, run_to
from tensel.driver.sources import as_module, is_exported, is_onnx
from tensel.error import ArgumentError, UnsupportedError
from tensel.ir.garbage_collection import collecting_rarely
from tensel.ir.memo import remembering
from tensel.ir.module import IRModule
from tensel.ir.serialization.storage import load_json, save_json
from tensel.optimize.prepare.place_on_devices import without_devices
from tensel.optimize.prepare.specialize import only_functions, specialize
from tensel.relax.analysis.native import OTHER_DEVICE
from tensel.reporting import progress
from tensel.runtime.artifact import Artifact
from tensel.runtime.executable import Executable
from tensel.runtime.model import Model
from tensel.runtime.platform import memory
from tensel.runtime.rng_keys import Keys
from tensel.runtime.thread_count import thread_count
from tensel.target import Target

_is_compiling = ContextVar("is_compiling", default=False)


@contextmanager
def compiling() -> Iterator[None]:
    """Wraps each entry to the compiler: shows progress, and returns freed memory to the OS."""
    is_outermost, token = not _is_compiling.get(), _is_compiling.set(True)
    try:
        with collecting_rarely(), remembering(), progress.showing():
            yield
    except RecursionError:
        raise UnsupportedError("the program nests its expressions or branches too deeply") from None
    finally:
        _is_compiling.reset(token)
        if is_outermost:
            # Passes leave reference cycles, such as recursive closures, that hold old copies of the
            # weights. They are young objects, so this need not walk the application's own.
            if gc.isenabled():
                gc.collect(generation=1)
            memory.trim()


@compiling()
def compile(
    source: Any,
    threads: int | None,
    seed: int = 0,
    extra_outputs: Sequence[str] = (),
    **settings: Any,
) -> Model:
    """`tensel.compile`, for a model that is not in the cache. Its object code still may be.

    `settings` are the arguments of `options_of`.
    """
    options, threads, keys = options_of(**settings), thread_count(threads), Keys(seed)
    build = partial(build_executable, options, threads)
    if is_onnx(source):
        from tensel.driver.onnx_variants import compile_onnx

        return Model(compile_onnx(source, extra_outputs, build, threads), keys)
    if extra_outputs:
        raise ArgumentError("only an ONNX model has named tensors for extra_outputs")
    if is_exported(source):
        from tensel.frontend.torch.compile_exported import compile_exported

        return compile_exported(source, build, keys)
    return Model(build(as_module(source)), keys)


@compiling()
def build_executable(options: Options, threads: int, module: IRModule) -> Executable:
    """Runs the pipeline on a module, then generates and loads its code."""
    # Only a user's pass on scheduled loops needs all kernels scheduled before any is compiled.
    is_scheduled = bool(options.passes_after("loops"))
    with workers_for(module, options.backend) as workers:
        module = run_to("loops" if is_scheduled else "fused", checked(module), options)
        return link(options, threads, module, is_scheduled, workers)


@compiling()
def executable_from_json(
    options: Options, threads: int, text: str, is_scheduled: bool = True
) -> Executable:
    """Unpickles a model that is not all native code. Its pickle holds its IR as JSON."""
    module = checked(load_json(text), "the pickled module")
    # The first release kept virtual devices in its pickles, and ran them all on the target.
    return link(options, threads, without_devices(module), is_scheduled)


def native_module(module: IRModule, options: Options, is_scheduled: bool = False) -> NativeModule:
    return NativeModule(
        module,
        options.backend,
        precision=options.precision,
        is_scheduled=is_scheduled,
        tracer=options.tracer,
    )


def link(
    options: Options,
    threads: int,
    module: IRModule,
    is_scheduled: bool,
    workers: Workers | None = None,
) -> Executable:
    """Generates and loads the code of a module that has been through the pipeline."""
    native = native_module(module, options, is_scheduled)
    artifact = native.artifact(disk_cache.object_cache(options.is_cached), workers)
    not_native = [name for name, each in artifact.functions.items() if not each.symbol]
    if not not_native:
        return Executable(artifact, threads)
    generic = only_functions(module, [name for name in not_native if name not in artifact.programs])
    whole = native.with_views_of(module, artifact.weights)
    origin = _Origin(whole, is_scheduled, generic, replace(options, shapes=(), passes=()))
    return Executable(artifact, threads, origin)


@dataclass(frozen=True)
class _Origin:
    """The IR that a model keeps if it is not all native code. See `runtime.executable.Origin`."""

    whole: IRModule
    is_scheduled: bool
    # The functions that are compiled when they are called: those whose ranks or dtypes are unknown
    # until then, and those for another device than the target's.
    generic: IRModule
    options: Options

    def variant(self, name: str, structure: Hashable) -> Artifact:
        options = self.options
        if device := self.generic[name].attrs.get(OTHER_DEVICE):
            target = Target("cuda" if device == "cuda" else "host")
            options = replace(options, target=target, tracer=None)
        fused = run_to("fused", specialize(self.generic, name, structure), options)
        return native_module(fused, options).artifact(disk_cache.object_cache(options.is_cached))

    def pickled(self, threads: int) -> tuple[Any, ...]:
        text = save_json(self.whole)
        return executable_from_json, (self.options, threads, text, self.is_scheduled)
