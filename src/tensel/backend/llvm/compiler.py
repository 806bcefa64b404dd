"""Runs LLVM on background threads, to turn modules of textual IR into machine code."""

from __future__ import annotations

import re
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import astuple
from enum import Enum, auto
from functools import cache
from typing import Any, Protocol

import llvmlite.binding as llvm

from tensel.backend.llvm.ptx import with_untyped_stores
from tensel.error import InternalError
from tensel.runtime.background import Background
from tensel.runtime.platform import cores, fork, system
from tensel.runtime.private_interfaces import Optimizer
from tensel.target import Target
from tensel.target.target import device_of

# A thread holds one of these locks while it is in LLVM, so that a fork can wait for it. There are
# two because two threads keep up with the Python code that generates their modules.
_LLVM_LOCKS = threading.Lock(), threading.Lock()
_CALLERS_LOCK = threading.Lock()  # For a thread that runs LLVM itself.
for _lock in (*_LLVM_LOCKS, _CALLERS_LOCK):
    fork.wait_for(_lock)

# The definition of a kernel, or of one of its parallel loops. The group is the symbol.
_KERNEL = re.compile(r"^define [^@]*@(kernel\.[\w.]+)", re.M)


@cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


@cache
def _known_features() -> list[str]:
    return sorted(cores.features())


class Effort(Enum):
    """How hard LLVM works on a module."""

    WHOLE_PIPELINE = auto()
    # Half the time of the whole pipeline, for kernels whose hot loop is in a micro-kernel.
    EACH_KERNEL = auto()
    # The optimising register allocator takes time and memory quadratic in a function's length.
    LEAST = auto()


class _Job:
    """One module with its own LLVM context and target machine, so that jobs can run in parallel."""

    def __init__(self, source: str, target: Target, effort: Effort) -> None:
        _initialize()
        self._is_for_device = target.is_device
        features = [f"+{name}" for name in target.features]
        # A virtual machine may lack features that the CPU's name implies.
        if target.name == "host":
            features += (f"-{name}" for name in _known_features() if name not in target.features)
        self._machine = llvm.Target.from_triple(target.triple).create_target_machine(
            cpu=target.cpu,
            features=",".join(features),
            opt=0 if effort is Effort.LEAST else 2,
            **system.code_model(target.triple),
        )
        try:
            self._module: Any = llvm.parse_assembly(source, llvm.create_context())
            self._module.verify()
        except RuntimeError as error:
            raise InternalError(f"Tensel generated invalid LLVM IR: {error}") from None
        self._module.data_layout = str(self._machine.target_data)
        # The code is already as vectorised and as unrolled as it should be.
        options = llvm.create_pipeline_tuning_options(speed_level=2 if target.is_device else 1)
        options.loop_vectorization = options.slp_vectorization = False
        options.loop_unrolling = options.loop_interleaving = False
        alone = None
        if effort is not Effort.WHOLE_PIPELINE:
            alone = [self._module.get_function(name) for name in _KERNEL.findall(source)]
        self._optimizer = Optimizer(self._module, self._machine, options, alone)

    def run(self, lock: threading.Lock, is_assembly: bool) -> bytes:
        """For a GPU, the result is PTX."""
        code = self._optimizer.run_and_emit(lock, is_assembly or self._is_for_device)
        return with_untyped_stores(code) if self._is_for_device else code


class ObjectCache(Protocol):
    """Keeps LLVM's results from one compilation to the next. The driver provides it.

    An entry is the code of some modules, and a description of it in values that JSON can hold.
    """

    def key_of(self, *parts: object) -> str: ...

    def get(self, key: str) -> tuple[Sequence[bytes], Any] | None: ...

    def put(self, objects: Mapping[str, tuple[Sequence[bytes], Any]]) -> None: ...


class LlvmCompiler(Background):
    """Turns modules into object files, or assembly, on other threads. It is a context manager."""

    def __init__(
        self, target: Target, cache: ObjectCache | None = None, is_assembly: bool = False
    ) -> None:
        super().__init__(len(_LLVM_LOCKS))
        self._target, self._cache, self._is_assembly = target, cache, is_assembly
        self._free_locks = list(_LLVM_LOCKS)
        self._results: list[Future[bytes] | bytes] = []
        self._uncached: dict[str, Future[bytes]] = {}

    def _run(self, job: _Job, is_assembly: bool) -> bytes:
        lock = self._free_locks.pop()
        try:
            return job.run(lock, is_assembly)
        finally:
            self._free_locks.append(lock)

    def start(
        self, source: str, is_for_device: bool = False, effort: Effort = Effort.WHOLE_PIPELINE
    ) -> None:
        """Starts compiling a module, unless it is cached. One for a GPU becomes PTX.

        Weights are not in the source, so models that differ only in weights share cache entries.
        """
        target = device_of(self._target) if is_for_device else self._target
        is_assembly, key = self._is_assembly, ""
        if self._cache is not None:
            key = self._cache.key_of(astuple(target), is_assembly, effort.name, source)
            if (found := self._cache.get(key)) is not None:
                self._results.extend(found[0])
                return
        future = self.submit(self._run, _Job(source, target, effort), is_assembly)
        self._results.append(future)
        if key:
            self._uncached[key] = future

    def kernel(
        self, sources: Sequence[str], has_callees: bool, waits: bool
    ) -> list[bytes | Future[bytes]]:
        """Compiles a kernel's modules: with `waits` on this thread, and otherwise on another.

        The first module is for the host, and any other for a GPU.
        """
        effort = Effort.EACH_KERNEL if has_callees else Effort.WHOLE_PIPELINE
        jobs = [_Job(sources[0], self._target, effort)]
        jobs += (_Job(each, device_of(self._target), Effort.WHOLE_PIPELINE) for each in sources[1:])
        if waits:
            return [job.run(_CALLERS_LOCK, False) for job in jobs]
        return [self.submit(self._run, job, False) for job in jobs]

    def results(self) -> tuple[bytes, ...]:
        """Waits for the code of each module, in the order started, and caches what is new."""
        if self._cache is not None:
            self._cache.put({key: ([x.result()], None) for key, x in self._uncached.items()})
        return tuple(each if isinstance(each, bytes) else each.result() for each in self._results)
