"""From a module of scheduled kernels and the graph functions that call them to native code."""

from __future__ import annotations

from tensel.codegen.backend import Backend
from tensel.codegen.entry import write_entry
from tensel.codegen.host import Host
from tensel.codegen.text import ModuleText
from tensel.ir.module import IRModule
from tensel.relax.analysis.entries import entry_points
from tensel.runtime.artifact import Artifact
from tensel.target import Target


class NativeModule:
    """The LLVM IR of a module, and what follows from it."""

    def __init__(self, module: IRModule, target: Target) -> None:
        self._text = ModuleText(target)
        self._host = Host(module, self._text)
        self._functions = {name: write_entry(self._host, name) for name in entry_points(module)}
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
            words=self._host.words,
            messages=tuple(self._text.messages),
            sites=tuple(self._text.sites),
            triple=target.triple,
            features=target.features,
        )
