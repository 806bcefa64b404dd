"""LLVM itself: from IR in text to machine code."""

from __future__ import annotations

from functools import cache
from typing import Any

import llvmlite.binding as llvm

from tensel.error import InternalError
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
            features = [llvm.get_host_cpu_features().flatten()]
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
        builder.getModulePassManager().run(self._module, builder)

    def assembly(self) -> str:
        return str(self._machine.emit_assembly(self._module))

    def object_code(self) -> bytes:
        return bytes(self._machine.emit_object(self._module))
