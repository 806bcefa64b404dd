"""Compiles a whole module: the host functions, the kernels that they launch, and the weights."""

from __future__ import annotations

import re

import numpy as np

from tensel import relax, tir
from tensel.backend.host.entry import signature_of, write_entry
from tensel.backend.host.evaluator_programs import Programs
from tensel.backend.host.function import Host
from tensel.backend.host.tracing import Tracer
from tensel.backend.host.weights import Weights, view_of
from tensel.backend.interface import Backend
from tensel.backend.kernels.queue import KernelQueue
from tensel.backend.kernels.table import KernelTable
from tensel.backend.kernels.workers import Workers
from tensel.backend.llvm.compiler import Effort, LlvmCompiler, ObjectCache
from tensel.backend.llvm.text import ModuleText, identifier
from tensel.ir.expr import GlobalVar
from tensel.ir.module import IRModule
from tensel.ir.traversal import find_all, substitute
from tensel.relax.analysis.entries import entry_points
from tensel.relax.analysis.native import native_functions
from tensel.reporting import progress
from tensel.runtime.artifact import Artifact, Signature
from tensel.runtime.background import Background

# Host functions with more text launch so many kernels that their own speed does not matter.
_LONG_HOST_BYTES = 60_000
# One routine of a kernel in an assembly listing. The group is the kernel's own symbol.
_ROUTINE = re.compile(r"^_?(kernel\.\w*)[\w.]*:.*?(?=^\.Lfunc_end|^\t\.globl|\Z)", re.M | re.S)
# A kernel in PTX. It is named after the symbol of its loop function, and ends in a number.
_ENTRY = re.compile(r"\.entry (\w+)_\d+\(")


class NativeModule:
    """A module on its way to native code. Ask it for one of its LLVM IR, assembly or artifact."""

    def __init__(
        self,
        module: IRModule,
        backend: Backend,
        *,
        precision: str = "float32",
        is_scheduled: bool = False,
        tracer: Tracer | None = None,
    ) -> None:
        """The module is at the stage "fused", or with `is_scheduled` at the stage "loops"."""
        self._module = module.clone()
        self._public = entry_points(module)
        self._native = native_functions(module)
        self._graphs = {
            name: function
            for name, function in module.definitions
            if name in self._native and isinstance(function, relax.Function)
        }
        # This adds graph functions to the module, for the evaluator's arithmetic on scalars.
        self._programs = Programs(self._module)
        self._backend, self._precision, self._is_scheduled = backend, precision, is_scheduled
        self._text, self._tracer = ModuleText(backend.target), tracer
        self._weights, self._words = Weights(), 1
        self._functions: dict[str, Signature] = {}

    def llvm(self) -> str:
        self._write_whole()
        return "\n".join([self._text.finish(), *self._text.device_sources])

    def assembly(self) -> str:
        """For a GPU, the PTX of the kernels, without the host code that launches them."""
        self._write_whole()
        return "".join(self._listings())

    def _listings(self) -> list[str]:
        target = self._text.target
        with LlvmCompiler(target, is_assembly=True) as compiler:
            for source in self._text.device_sources if target.gpu else [self._text.finish()]:
                compiler.start(source, is_for_device=bool(target.gpu))
            return [listing.decode() for listing in compiler.results()]

    def assembly_by_kernel(self) -> dict[str, str]:
        """The assembly of each loop function, with the routines of its parallel loops."""
        symbols = self._write_whole()
        by_symbol: dict[str, str] = {}
        for listing in self._listings():
            if entry := _ENTRY.search(listing):  # Each loop function has a PTX module to itself.
                by_symbol[f"kernel.{entry[1]}"] = listing
            for routine in _ROUTINE.finditer(listing):
                by_symbol[routine[1]] = by_symbol.get(routine[1], "") + routine[0]
        return {name: by_symbol.get(symbol, "") for name, symbol in symbols.items()}

    def artifact(
        self, cache: ObjectCache | None = None, workers: Workers | None = None
    ) -> Artifact:
        target = self._text.target
        for constant in find_all(list(self._graphs.values()), relax.Constant):
            self._weights.offset_of(constant.array)
        # NumPy copies without the interpreter's lock, so the weights are packed meanwhile.
        with Background() as background, LlvmCompiler(target, cache) as compiler:
            packed = background.submit(self._weights.finish)
            progress.step("compiling the kernels")
            objects = self._compile_apart(compiler, cache, workers or Workers(self._backend, 0))
            return Artifact(
                objects=objects,
                weights=packed.result(),
                functions=self._functions,
                public=tuple(self._public),
                programs=self._programs.written,
                words=self._words,
                messages=tuple(self._text.messages),
                sites=tuple(self._text.sites),
                triple=target.triple,
                features=(*target.features, target.gpu) if target.gpu else target.features,
            )

    def with_views_of(self, module: IRModule, weights: np.ndarray) -> IRModule:
        """The module with its constants replaced by views of the artifact's weights.

        A model that keeps its IR then holds one copy of its weights, not two.
        """
        module, offset_of = module.clone(), self._weights.offset_of
        for name, function in self._graphs.items():
            views = {
                each: relax.Constant(view_of(weights, offset_of(each.array), each.array))
                for each in find_all(function, relax.Constant)
            }
            module[name] = substitute(function, views)
        return module

    def _write_whole(self) -> dict[str, str]:
        """Writes the host functions and the kernels as one module. Returns the kernels' symbols."""
        kernels = KernelTable(self._module, self._text, self._is_scheduled, are_apart=False)
        self._write_functions(kernels)
        jobs = kernels.write_all(self._backend, self._precision)
        return {name: kernels.symbol_of(job) for name, job in jobs.items()}

    def _compile_apart(
        self, compiler: LlvmCompiler, cache: ObjectCache | None, workers: Workers
    ) -> tuple[bytes, ...]:
        """An object file for the host functions, one for each kernel, and one for failures."""
        kernels = KernelTable(self._module, self._text, self._is_scheduled, are_apart=True)
        queue = KernelQueue(self._backend, self._precision, compiler, cache, workers)
        # Workers start on the kernels of the public functions while those functions are written.
        graphs = [self._graphs[name] for name in self._public if name in self._graphs]
        for callee in find_all(graphs, GlobalVar):
            if isinstance(self._module[callee], tir.PrimFunc):
                kernels.kernel(callee.name_hint)
        queue.add(kernels.jobs.values())
        self._write_functions(kernels)
        is_long = len(host := self._text.finish()) > _LONG_HOST_BYTES
        compiler.start(host, effort=Effort.LEAST if is_long else Effort.WHOLE_PIPELINE)
        queue.add(kernels.jobs.values())
        code, failures = queue.finish()
        if failures:
            reporters = ModuleText(self._text.target)
            reporters.messages = self._text.messages
            for failure in failures:
                reporters.define_failure(failure)
            compiler.start(reporters.finish(), effort=Effort.LEAST)
        names = {job.key: identifier(name) for name, job in reversed(kernels.jobs.items())}
        objects = list(compiler.results())
        for key, (object_file, *device_modules) in code.items():
            # A GPU's profilers show the names of its kernels, which a key would not explain.
            old, new = (each.encode() for each in (f"kernel_{key}", names.get(key, "callee")))
            objects += object_file, *(ptx.replace(old, new) for ptx in device_modules)
        return tuple(objects)

    def _write_functions(self, kernels: KernelTable) -> None:
        """Writes each public function and all that it reaches, as native code or as a program."""
        host = Host(self._module, self._text, self._backend, kernels, self._weights, self._tracer)
        waiting = list(self._public)
        while waiting:
            if (name := waiting.pop()) in self._functions:
                continue
            if name in self._native or name in self._programs.scalar_functions:
                self._functions[name] = write_entry(host, name)
            else:
                self._functions[name] = signature_of(self._module, name)
                if not self._module[name].attrs.get("Segment"):
                    waiting += self._programs.add(name)
        host.finish()
        self._words = host.words
