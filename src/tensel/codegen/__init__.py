"""From a module of scheduled kernels and the graph functions that call them to native code."""

from __future__ import annotations

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tensel import progress, relax
from tensel._lazy import lazy_attribute
from tensel.codegen.backend import Backend, object_code
from tensel.codegen.entry import signature_of, write_entry
from tensel.codegen.host import Host
from tensel.codegen.programs import Programs
from tensel.codegen.text import ModuleText
from tensel.codegen.tracing import Tracer
from tensel.codegen.weights import view_of
from tensel.ir.module import IRModule
from tensel.ir.traversal import find_all, substitute
from tensel.relax.analysis.entries import entry_points
from tensel.relax.analysis.native import native_functions
from tensel.runtime.artifact import Artifact, Signature
from tensel.target import Target

_ROUTINE = re.compile(r"^_?(kernel\.\w*)[\w.]*:.*?(?=^\.Lfunc_end|^\t\.globl|\Z)", re.M | re.S)


class NativeModule:
    """The LLVM IR of a module, and what follows from it."""

    def __init__(self, module: IRModule, target: Target, tracer: Tracer | None = None) -> None:
        self._module, self._public = module.clone(), entry_points(module)
        self._text = ModuleText(target)
        self._host = Host(self._module, self._text, tracer)
        self._functions: dict[str, Signature] = {}
        self._programs = Programs(self._module)
        self._native = native_functions(module)

    @lazy_attribute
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

    def assembly_by_kernel(self) -> dict[str, str]:
        """A kernel's parallel loops are routines of their own, whose symbols extend its symbol."""
        routines, found = _ROUTINE.finditer(self.assembly()), dict[str, str]()
        owners = {symbol: name for (name, _), symbol in self._host.kernels.symbols.items()}
        for routine in routines:
            name = owners[routine[1]]
            found[name] = found.get(name, "") + routine[0]
        return found

    @lazy_attribute
    def _graphs(self) -> dict[str, relax.Function]:
        functions = self._module.definitions
        return {n: f for n, f in functions if n in self._native and isinstance(f, relax.Function)}

    def on_weights(self, module: IRModule, weights: np.ndarray) -> IRModule:
        """The module with views of the artifact's weights for constants, so one copy is kept."""
        module, offset_of = module.clone(), self._host.weights.offset_of
        for name, function in self._graphs.items():
            views = {
                each: relax.Constant(view_of(weights, offset_of(each.array), each.array))
                for each in find_all(function, relax.Constant)
            }
            module[name] = substitute(function, views)
        return module

    def artifact(self, is_cached: bool = False) -> Artifact:
        target, weights = self._text.target, self._host.weights
        for constant in find_all(list(self._graphs.values()), relax.Constant):
            weights.offset_of(constant.array)
        # NumPy copies without the interpreter's lock, so the weights are packed meanwhile.
        with ThreadPoolExecutor(1) as background:
            packed = background.submit(weights.finish)
            progress.step("lowering the loops")
            source = self.llvm
            progress.step("LLVM")
            code = object_code(source, target, is_cached)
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
