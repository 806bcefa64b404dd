"""The distinct kernels of a module. Loop functions that differ only in their names are one."""

from __future__ import annotations

from tensel import tir
from tensel.backend.interface import Backend, Kernel
from tensel.backend.kernels.job import Job, symbol_by_key, write_kernel
from tensel.backend.llvm.text import ModuleText
from tensel.backend.statements import declare_kernel
from tensel.error import ModelError, UnsupportedError
from tensel.ir.expr import GlobalVar
from tensel.ir.module import IRModule
from tensel.ir.traversal import find_all


class KernelTable:
    """Gives the host functions a symbol for each loop function, and lists the jobs for them."""

    def __init__(
        self, source: IRModule, module: ModuleText, is_scheduled: bool, are_apart: bool
    ) -> None:
        """With `are_apart`, each kernel will be an object file, and `module` only declares it."""
        self._source, self._module = source, module
        self._is_scheduled, self._are_apart = is_scheduled, are_apart
        # The jobs for the kernels that host functions launch, by the loop function's name.
        self.jobs: dict[str, Job] = {}
        self._symbols: dict[str, str] = {}

    def kernel(self, name: str) -> Kernel:
        """The kernel that a host function launches for a loop function."""
        if name not in self.jobs:
            self.jobs[name] = self._job(name, callers=())
        kernel = Kernel(self.symbol_of(self.jobs[name]), self.jobs[name].function)
        declare_kernel(self._module, kernel)
        return kernel

    def _job(self, name: str, callers: tuple[str, ...]) -> Job:
        if not isinstance(function := self._source[name], tir.PrimFunc):
            raise ModelError(f"{name!r} is called as a loop function, but is none")
        if name in callers:
            raise UnsupportedError(f"the loop function {name!r} calls itself")
        called = dict.fromkeys(each.name_hint for each in find_all(function.body, GlobalVar))
        callees = {each: self._job(each, (*callers, name)) for each in called}
        return Job.of(name, function, self._is_scheduled, bool(callers), callees)

    def symbol_of(self, job: Job) -> str:
        """Within one module, a kernel is named after its loop function, so that it can be read."""
        if self._are_apart:
            return symbol_by_key(job)
        if job.key not in self._symbols:
            self._symbols[job.key] = self._module.new_symbol("kernel", job.name)
        return self._symbols[job.key]

    def write_all(self, backend: Backend, precision: str) -> dict[str, Job]:
        """Defines every kernel in the module itself. Returns them and their callees, by name."""
        jobs, written = dict(self.jobs), set()
        waiting = list(jobs.values())
        for job in waiting:  # The list grows during the loop.
            jobs.setdefault(job.name, job)
            if job.key not in written:
                written.add(job.key)
                waiting += write_kernel(job, backend, precision, self._module, self.symbol_of)
        return jobs
