"""Compiles one kernel at a time: schedule, lowering and code generation.

A kernel is looked up by its structure before it is scheduled, so loop functions that differ only
in their names are compiled once.
"""

from __future__ import annotations

from collections.abc import Callable

from tensel import relax, tir
from tensel.backend.interface import Backend, Kernel, KernelRequest
from tensel.backend.llvm.text import ModuleText
from tensel.error import ModelError, UnsupportedError
from tensel.ir.expr import GlobalVar
from tensel.ir.module import IRModule
from tensel.ir.structural import fingerprint
from tensel.tir.analysis import walk_statements


class KernelCompiler:
    """Compiles the loop functions of one module into one module of LLVM IR, each on demand."""

    def __init__(
        self, source: IRModule, backend: Backend, precision: str, is_scheduled: bool
    ) -> None:
        """`is_scheduled` says that `ScheduleKernels` has run on `source`."""
        self.source, self.backend, self._precision = source, backend, precision
        self.module = ModuleText(backend.target)
        # Scheduling adds micro-kernels to this copy of the source. They need no schedule.
        self._builder = relax.BlockBuilder(source)
        self._unscheduled = set() if is_scheduled else {name for name, _ in source.definitions}
        self._by_structure: dict[tuple[str, bool], Kernel] = {}
        self.by_name: dict[tuple[str, bool], Kernel] = {}
        self._in_progress: list[str] = []
        # Called for each finished kernel that a host function launches, with its symbol and whether
        # it calls other kernels.
        self.on_compiled: Callable[[str, bool], None] = lambda *_: None

    def compile(self, name: str, is_noalias: bool = True) -> Kernel:
        """The kernel of a loop function. With `is_noalias`, its outputs overlap no argument."""
        function = (self.source if name in self.source else self._builder.get())[name]
        if not isinstance(function, tir.PrimFunc):
            raise ModelError(f"{name!r} is called as a loop function, but is none")
        if name in self._in_progress:
            raise UnsupportedError(f"the loop function {name!r} calls itself")
        is_noalias = is_noalias or bool(function.attrs.get("tir.noalias"))
        if (name, is_noalias) not in self.by_name:
            key = fingerprint(function.without_attr("global_symbol")), is_noalias
            if key not in self._by_structure:
                self._by_structure[key] = self._compile_new(name, function, is_noalias)
            self.by_name[name, is_noalias] = self._by_structure[key]
        return self.by_name[name, is_noalias]

    def _compile_new(self, name: str, function: tir.PrimFunc, is_noalias: bool) -> Kernel:
        if name in self._unscheduled:
            function = self.backend.schedule(function, self._builder.add_func, self._precision)
        kernel = Kernel(self.module.new_symbol("kernel", name), function)
        is_callee = bool(self._in_progress)
        self._in_progress.append(name)
        request = KernelRequest(kernel, is_noalias, is_callee, self._compile_callee)
        self.backend.generate_kernel(self.module, request)
        self._in_progress.pop()
        if not is_callee:
            self.on_compiled(kernel.symbol, has_callees(function))
        return kernel

    def _compile_callee(self, name: str) -> Kernel:
        """A kernel may pass overlapping parts of one buffer to its callee."""
        return self.compile(name, is_noalias=False)


def has_callees(function: tir.PrimFunc) -> bool:
    """Whether a loop function calls others."""
    nodes = walk_statements(function.body)
    return any(isinstance(n, tir.Call) and isinstance(n.op, GlobalVar) for n in nodes)
