"""From a module of scheduled kernels and the graph functions that call them to native code."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

from tensel import relax
from tensel.codegen.backend import Backend
from tensel.codegen.entry import signature_of, write_entry
from tensel.codegen.host import Host
from tensel.codegen.programs import Programs
from tensel.codegen.text import ModuleText
from tensel.codegen.tracing import Tracer
from tensel.ir.module import IRModule
from tensel.ir.traversal import find_all
from tensel.relax.analysis.entries import entry_points
from tensel.relax.analysis.native import native_functions
from tensel.runtime.artifact import Artifact, Signature
from tensel.target import Target


class NativeModule:
    """The LLVM IR of a module, and what follows from it."""

    def __init__(self, module: IRModule, target: Target, tracer: Tracer | None = None) -> None:
        self._module, self._public = module.clone(), entry_points(module)
        self._text = ModuleText(target)
        self._host = Host(self._module, self._text, tracer)
        self._functions: dict[str, Signature] = {}
        self._programs = Programs(self._module)
        self._native = native_functions(module)

    @cached_property
    def llvm(self) -> str:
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
        return self._text.finish()

    def assembly(self) -> str:
        return Backend(self.llvm, self._text.target).assembly()

    def artifact(self) -> Artifact:
        target, weights = self._text.target, self._host.weights
        graphs = [
            f
            for name, f in self._module.definitions
            if name in self._native and isinstance(f, relax.Function)
        ]
        for constant in find_all(graphs, relax.Constant):
            weights.offset_of(constant.array)
        # NumPy copies without the interpreter's lock, so the weights are packed meanwhile.
        with ThreadPoolExecutor(1) as background:
            packed = background.submit(weights.finish)
            code = Backend(self.llvm, target).object_code()
        return Artifact(
            code=code,
            weights=packed.result(),
            functions=self._functions,
            public=tuple(self._public),
            programs=self._programs.written,
            words=self._host.words,
            messages=tuple(self._text.messages),
            sites=tuple(self._text.sites),
            triple=target.triple,
            features=target.features,
        )
