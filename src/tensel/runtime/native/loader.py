"""Links object code into the process, along with the support code that all models share."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Iterable
from functools import cache
from importlib.resources import files
from typing import Any

import llvmlite.binding as llvm

from tensel.error import UnsupportedError
from tensel.runtime.artifact import Artifact
from tensel.runtime.native import bridge
from tensel.runtime.native.abi import SUPPORT
from tensel.runtime.platform import cores, cuda, fork, system
from tensel.runtime.private_interfaces import llvmlite_lock

# The files of the support code, which form one module with the file for the processor.
_SUPPORT_FILES = ("layouts.ll", "blocks.ll", "reserve.ll", "memory.ll", "pool.ll", "undo.ll")
_PROCESSOR_FILES = {"x86_64": "x86_64.ll", "aarch64": "aarch64.ll"}

# The functions of the support code that Python calls, and those that the bridge calls.
_FOR_PYTHON = [f"tensel_{n}" for n in ("dismiss", "dispose", "trim", "undo", "limit_by_cpu_quota")]
_FOR_THE_BRIDGE = ("tensel_free", "tensel_process_id")

_linking = threading.Lock()
fork.wait_for(llvmlite_lock())
fork.wait_for(_linking)


def architecture(triple: str) -> str:
    """The triple's first part. Apple's name for AArch64 gives way to the usual one."""
    name = triple.partition("-")[0]
    return "aarch64" if name == "arm64" else name


@cache
def host_features() -> tuple[str, ...]:
    """The instruction set extensions of this processor, under LLVM's names."""
    llvm.initialize_native_target()
    return tuple(sorted(name for name, has in cores.features().items() if has))


def support_source(triple: str) -> str:
    """The memory manager, the thread pool and the rollback of state, as LLVM IR."""
    if architecture(triple) not in _PROCESSOR_FILES:
        raise UnsupportedError(f"Tensel runs on x86-64 and AArch64, not on {triple}")
    names = (*_SUPPORT_FILES, _PROCESSOR_FILES[architecture(triple)])
    portable = [(files(__package__) / name).read_text("utf-8") for name in names]
    return "\n".join([*portable, system.support_source(triple)])


def _machine() -> Any:
    triple = system.host_triple()
    return llvm.Target.from_triple(triple).create_target_machine(opt=1, **system.code_model(triple))


def _link(objects: Iterable[bytes], exports: Iterable[str], imports: dict[str, int]) -> Any:
    """Links one library. Each has its own JIT, because a JIT frees code only when it is deleted."""
    builder = llvm.JITLibraryBuilder().add_current_process()
    for each in objects:
        builder.add_object_img(each)
    for name, address in imports.items():
        builder.import_symbol(name, address)
    for name in exports:
        builder.export_symbol(name)
    has_jitlink = system.has_jitlink(system.host_triple())
    jit = llvm.create_lljit_compiler(_machine(), use_jit_link=has_jitlink)
    return builder.link(jit, "library")


def link_library(objects: Iterable[bytes], exports: Iterable[str], imports: dict[str, int]) -> Any:
    """Links object files. The result maps each of `exports` to its address, and owns the code."""
    with _linking:
        return _link(objects, exports, imports)


def compile_support(source: str) -> bytes:
    code: bytes = _machine().emit_object(llvm.parse_assembly(source, llvm.create_context()))
    return code


class SupportCode:
    """The support code and the bridge, linked. Workers run in it, so it is never unloaded."""

    def __init__(self, compile_source: Callable[[str], bytes]) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        sources = support_source(triple := system.host_triple()), bridge.source(triple)
        support_object, bridge_object = map(compile_source, sources)
        linked = self._linked = _link(
            [support_object], [*SUPPORT, *_FOR_PYTHON, *_FOR_THE_BRIDGE], {}
        )
        self.addresses = {name: linked[name] for name in SUPPORT}
        imports = {name: linked[name] for name in _FOR_THE_BRIDGE} | bridge.imports()
        self.bridge = bridge.Bridge(_link([bridge_object], bridge.SYMBOLS, imports))
        self.dispose = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(linked["tensel_dispose"])
        self.dismiss = ctypes.CFUNCTYPE(None)(linked["tensel_dismiss"])
        self.trim = ctypes.CFUNCTYPE(None)(linked["tensel_trim"])
        prototype = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
        self.undo = prototype(linked["tensel_undo"])
        prototype = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p, ctypes.c_int64)
        self.limit_by_cpu_quota = prototype(linked["tensel_limit_by_cpu_quota"])
        # This reference is never dropped, so the code stays loaded even while Python exits.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))


_support: list[SupportCode] = []


def support_code(compile_source: Callable[[str], bytes] = compile_support) -> SupportCode:
    """The process's one copy of the support code, which the first use compiles and links."""
    with _linking:
        if not _support:
            _support.append(SupportCode(compile_source))
        return _support[0]


class Library:
    """The code of an artifact, loaded for as long as this object lives."""

    def __init__(self, artifact: Artifact) -> None:
        native = {name: each for name, each in artifact.functions.items() if each.symbol}
        symbols = [each.symbol for each in native.values()]
        support = self.support = support_code()
        self._linked = link_library(artifact.objects, symbols, support.addresses) if symbols else {}
        self.call = support.bridge.call
        self._plans = {name: bridge.plan(x, self._linked[x.symbol]) for name, x in native.items()}
        # For each function, the address of its call plan, and its `direct_arity`.
        self.plans = {
            name: (ctypes.addressof(plan), bridge.direct_arity(native[name]))
            for name, plan in self._plans.items()
        }


def why_cannot_run(triple: str, features: Iterable[str]) -> str:
    """Why code for this triple and these features cannot run here, or "" if it can."""
    here = system.host_triple()
    if any(part(triple) != part(here) for part in (architecture, system.name_of)):
        return f"code for {triple} cannot run on {here}; compile the model here"
    known = (*host_features(), *cuda.ARCHITECTURES)  # The GPU is asked only by the first call.
    if missing := [name for name in features if name not in known]:
        return (
            f"the code needs {', '.join(missing)}, which this processor lacks; "
            "compile the model here, or for a lower target"
        )
    return ""
