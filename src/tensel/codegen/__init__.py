"""From a module of scheduled kernels and the graph functions that call them to native code."""

from __future__ import annotations

from tensel.codegen.backend import Backend
from tensel.codegen.entry import signature_of, write_entry
from tensel.codegen.host import Host
from tensel.codegen.programs import Programs
from tensel.codegen.text import ModuleText
from tensel.ir.module import IRModule
from tensel.relax.analysis.entries import entry_points
from tensel.relax.analysis.native import native_functions
from tensel.runtime.artifact import Artifact, Signature
from tensel.target import Target


class NativeModule:
    """The LLVM IR of a module, and what follows from it."""

    def __init__(self, module: IRModule, target: Target) -> None:
        module, self._public = module.clone(), entry_points(module)
        self._text = ModuleText(target)
        self._host = Host(module, self._text)
        self._functions: dict[str, Signature] = {}
        self._programs = Programs(module)
        native, waiting = native_functions(module), list(self._public)
        while waiting:
            if (name := waiting.pop()) in self._functions:
                continue
            function = module[name]
            if name in native or name in self._programs.scalar_functions:
                self._functions[name] = write_entry(self._host, name)
            else:
                self._functions[name] = signature_of(function)
                if not function.attrs.get("Segment"):
                    waiting += self._programs.add(name)
        self._host.finish()
        self.llvm = self._text.finish()

    def assembly(self) -> str:
        return Backend(self.llvm, self._text.target).assembly()

    def artifact(self) -> Artifact:
        target = self._text.target
        return Artifact(
            code=Backend(self.llvm, target).object_code(),
            weights=self._host.weights.finish(),
            functions=self._functions,
            public=tuple(self._public),
            programs=self._programs.written,
            words=self._host.words,
            messages=tuple(self._text.messages),
            sites=tuple(self._text.sites),
            triple=target.triple,
            features=target.features,
        )
