"""LLVM itself: from IR in text to machine code."""

from __future__ import annotations

from dataclasses import astuple
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from tensel import cache as disk
from tensel.error import InternalError
from tensel.runtime.archive import Archive
from tensel.target import Target


@cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


class Backend:
    """A module, optimised for a target."""

    def __init__(self, source: str, target: Target) -> None:
        _initialize()
        features = [f"+{name}" for name in target.features]
        if target.name == "host":  # A virtual machine may hide what its processor's name implies.
            known = llvm.get_host_cpu_features()
            features += (f"-{name}" for name in sorted(known) if name not in target.features)
        self._machine = llvm.Target.from_triple(target.triple).create_target_machine(
            cpu=target.cpu, features=",".join(features), opt=2, reloc="pic", codemodel="default"
        )
        try:
            self._module: Any = llvm.parse_assembly(source, llvm.create_context())
            self._module.verify()
        except RuntimeError as error:
            raise InternalError(f"Tensel generated invalid LLVM IR: {error}") from None
        self._module.data_layout = str(self._machine.target_data)
        # The code is already as vectorised and as unrolled as it should be.
        options = llvm.create_pipeline_tuning_options(speed_level=1)
        options.loop_vectorization = options.slp_vectorization = False
        options.loop_unrolling = options.loop_interleaving = False
        builder = llvm.create_pass_builder(self._machine, options)
        (passes := builder.getModulePassManager()).run(self._module, builder)
        llvm.newpassmanagers.NewPassManager._dispose(passes)  # llvmlite 0.50 never does.
        passes.detach()

    def assembly(self) -> str:
        return str(self._machine.emit_assembly(self._module))

    def object_code(self) -> bytes:
        return bytes(self._machine.emit_object(self._module))


def object_code(source: str, target: Target, is_cached: bool = False) -> bytes:
    """Weights are not in the source, so models that differ in them alone share an entry."""
    if not is_cached or not disk.limit():
        return Backend(source, target).object_code()
    key = disk.key_of(astuple(target), source)
    if (entry := disk.get(key)) is None:
        entry = Archive(None, [memoryview(Backend(source, target).object_code())])
        disk.put(key, entry)
    return bytes(entry.blocks[0])
