"""Compiles one kernel: schedule, lowering and code generation."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tensel import tir
from tensel.backend.interface import Backend, Kernel, KernelRequest
from tensel.backend.llvm.text import Failure, ModuleText
from tensel.backend.statements import declare_kernel
from tensel.ir.expr import GlobalVar
from tensel.ir.names import NameSupply
from tensel.ir.structural import fingerprint


class Job(NamedTuple):
    """A loop function that is to be compiled. Jobs with one `key` give the same code."""

    name: str
    function: tir.PrimFunc
    is_scheduled: bool
    # Whether another kernel calls it. That may pass any parts of buffers, even overlapping ones.
    is_callee: bool
    # The loop functions that it calls, by name. Scheduling may add more.
    callees: Mapping[str, Job]
    key: str

    @staticmethod
    def of(
        name: str,
        function: tir.PrimFunc,
        is_scheduled: bool,
        is_callee: bool,
        callees: Mapping[str, Job],
    ) -> Job:
        """The key covers the function's structure, and none of its names."""
        if "global_symbol" in function.attrs:
            function = function.without_attr("global_symbol")
        parts = fingerprint(function), is_scheduled, is_callee, [x.key for x in callees.values()]
        key = hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
        return Job(name, function, is_scheduled, is_callee, callees, key)


def write_kernel(
    job: Job, backend: Backend, precision: str, module: ModuleText, symbol_of: Callable[[Job], str]
) -> list[Job]:
    """Defines the job's kernel in a module of LLVM IR. Returns the callees, which it declares."""
    known, names = dict(job.callees), NameSupply(job.callees)
    called: dict[str, Job] = {}

    def add_function(function: tir.PrimFunc, name: str) -> GlobalVar:
        """A template's micro-kernel needs no schedule."""
        known[name := names.fresh(name)] = Job.of(name, function, True, True, {})
        return GlobalVar(name)

    def callee(name: str) -> Kernel:
        called[known[name].key] = known[name]
        declare_kernel(module, kernel := Kernel(symbol_of(known[name]), known[name].function))
        return kernel

    function = job.function
    if not job.is_scheduled:
        function = backend.schedule(function, add_function, precision)
    is_noalias = not job.is_callee or bool(function.attrs.get("tir.noalias"))
    request = KernelRequest(Kernel(symbol_of(job), function), is_noalias, job.is_callee, callee)
    backend.generate_kernel(module, request)
    return list(called.values())


def symbol_by_key(job: Job) -> str:
    """The symbol of a kernel that has an object file to itself. It is the same in every model."""
    return f"kernel.{job.key}"


class KernelSource(NamedTuple):
    """A kernel as LLVM IR that any model can link, and what that model must define."""

    # The module for the host, and then any for a GPU.
    modules: list[str]
    failures: list[Failure]
    callees: list[Job]


def write_alone(job: Job, backend: Backend, precision: str) -> KernelSource:
    module = ModuleText(backend.target, is_relocatable=True)
    callees = write_kernel(job, backend, precision, module, symbol_by_key)
    return KernelSource([module.finish(), *module.device_sources], list(module.failures), callees)
