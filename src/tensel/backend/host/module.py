"""Compiles a whole module: the host functions, the kernels that they launch, and the weights."""

from __future__ import annotations

import re

import numpy as np

from tensel import relax, tir
from tensel.backend.host.entry import signature_of, write_entry
from tensel.backend.host.evaluator_programs import Programs
from tensel.backend.host.function import Host
from tensel.backend.host.tracing import Tracer
from tensel.backend.host.weights import view_of
from tensel.backend.interface import Backend
from tensel.backend.kernel_compiler import KernelCompiler, has_callees
from tensel.backend.llvm.compiler import LlvmCompiler, ObjectCache
from tensel.backend.llvm.parts import Parts
from tensel.ir.expr import GlobalVar
from tensel.ir.module import IRModule
from tensel.ir.traversal import find_all, substitute
from tensel.relax.analysis.entries import entry_points
from tensel.relax.analysis.native import native_functions
from tensel.reporting import progress
from tensel.runtime.artifact import Artifact, Signature
from tensel.runtime.background import Background
from tensel.runtime.cuda.recorder import is_ptx
from tensel.tir.analysis import walk_statements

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
        self._kernels = KernelCompiler(self._module, backend, precision, is_scheduled)
        self._text = self._kernels.module
        if tracer and backend.target.gpu:
            tracer.count_copies(self._text)
        self._host = Host(self._kernels, tracer)
        self._functions: dict[str, Signature] = {}

    def llvm(self) -> str:
        self._write_functions()
        return "\n".join([self._text.finish(), *self._text.device_sources])

    def assembly(self) -> str:
        """For a GPU, the PTX of the kernels, without the host code that launches them."""
        return "".join(self._listings())

    def _listings(self) -> list[str]:
        target = self._text.target
        parts = self._compile(LlvmCompiler(target, is_assembly=True))
        return [part.decode() for part in parts if is_ptx(part) or not target.gpu]

    def assembly_by_kernel(self) -> dict[str, str]:
        """The assembly of each loop function, with the routines of its parallel loops."""
        by_symbol: dict[str, str] = {}
        for listing in self._listings():
            if entry := _ENTRY.search(listing):  # Each loop function has a PTX module to itself.
                by_symbol[f"kernel.{entry[1]}"] = listing
            for routine in _ROUTINE.finditer(listing):
                by_symbol[routine[1]] = by_symbol.get(routine[1], "") + routine[0]
        found: dict[str, str] = {}
        for (name, _), kernel in self._kernels.by_name.items():
            found[name] = found.get(name, "") + by_symbol.get(kernel.symbol, "")
        return found

    def artifact(self, cache: ObjectCache | None = None) -> Artifact:
        target, weights = self._text.target, self._host.weights
        for constant in find_all(list(self._graphs.values()), relax.Constant):
            weights.offset_of(constant.array)
        # NumPy copies without the interpreter's lock, so the weights are packed meanwhile.
        with Background() as background:
            packed = background.submit(weights.finish)
            objects = self._compile(LlvmCompiler(target, cache))
            return Artifact(
                objects=objects,
                weights=packed.result(),
                functions=self._functions,
                public=tuple(self._public),
                programs=self._programs.written,
                words=self._host.words,
                messages=tuple(self._text.messages),
                sites=tuple(self._text.sites),
                triple=target.triple,
                features=(*target.features, target.gpu) if target.gpu else target.features,
            )

    def with_views_of(self, module: IRModule, weights: np.ndarray) -> IRModule:
        """The module with its constants replaced by views of the artifact's weights.

        A model that keeps its IR then holds one copy of its weights, not two.
        """
        module, offset_of = module.clone(), self._host.weights.offset_of
        for name, function in self._graphs.items():
            views = {
                each: relax.Constant(view_of(weights, offset_of(each.array), each.array))
                for each in find_all(function, relax.Constant)
            }
            module[name] = substitute(function, views)
        return module

    def _compile(self, compiler: LlvmCompiler) -> tuple[bytes, ...]:
        """LLVM works on the finished parts on other threads, while Python writes the next."""
        with compiler:
            progress.step("scheduling and lowering the kernels")
            parts = Parts(self._text, compiler.start)
            self._kernels.on_compiled = parts.add
            # Matmuls and convolutions take LLVM the longest, so kernels that reduce go first.
            graphs = [self._graphs[name] for name in self._public if name in self._graphs]
            for callee in find_all(graphs, GlobalVar):
                if _reduces_or_calls(self._module[callee]):
                    self._kernels.compile(callee.name_hint)
            parts.end_callers()
            self._write_functions()
            parts.finish()
            for source in self._text.device_sources:
                compiler.start(source, is_for_device=True)
            progress.step("LLVM")
            return compiler.results()

    def _write_functions(self) -> None:
        """Writes each public function and all that it reaches, as native code or as a program."""
        waiting = list(self._public)
        while waiting:
            if (name := waiting.pop()) in self._functions:
                continue
            if name in self._native or name in self._programs.scalar_functions:
                self._functions[name] = write_entry(self._host, name)
            else:
                self._functions[name] = signature_of(self._module, name)
                if not self._module[name].attrs.get("Segment"):
                    waiting += self._programs.add(name)
        self._host.finish()


def _reduces_or_calls(function: object) -> bool:
    """Whether a kernel may be a matmul: a reduction before scheduling, and a caller after it."""
    if not isinstance(function, tir.PrimFunc):
        return False
    nodes = walk_statements(function.body)
    reduces = any(isinstance(node, tir.Block) and node.init is not None for node in nodes)
    return reduces or has_callees(function)
