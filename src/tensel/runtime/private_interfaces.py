"""Every use of a private interface of llvmlite or NumPy, so that an upgrade touches one file.

tests/runtime/test_boundaries.py enforces this rule. Loading a model imports this module, so it
looks nothing up until it is asked.
"""

from __future__ import annotations

import ctypes
import threading
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from llvmlite.binding import ffi

from tensel.error import InternalError
from tensel.runtime.platform import memory, system

# Positions in NumPy's table of C functions, which its binary interface fixes.
_NUMPY_TABLE = {
    "PyArray_NewFromDescr": 94,
    "PyArray_EquivTypes": 182,
    "PyArray_SetBaseObject": 282,
}

# NumPy's `PyArrayObject_fields` after the object header, as an LLVM type: data, rank, dimensions,
# strides, base, dtype, flags.
NUMPY_ARRAY_FIELDS = "{ ptr, i32, ptr, ptr, ptr, ptr, i32 }"

# The word of `llvm::PassBuilder` that points to its callbacks, in LLVM 22 with GNU's C++ library.
_CALLBACKS_WORD = 12


def numpy_functions() -> dict[str, int]:
    """The addresses of the functions of NumPy's C interface that native code calls, by name."""
    open_capsule = ctypes.PYFUNCTYPE(
        ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p
    )
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    table = open_capsule(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    return {name: table[position] for name, position in _NUMPY_TABLE.items()}


def llvmlite_lock() -> Any:
    """The one lock that llvmlite holds during each of its calls into LLVM."""
    return ffi.lib._lock._lock


class Optimizer:
    """Runs LLVM's passes on a module, and emits its code.

    LLVM can compile several modules at once if each has its own context, but `llvmlite_lock`
    prevents it. So the slow C functions are called directly.
    """

    def __init__(
        self, module: Any, machine: Any, options: Any, functions: list[Any] | None
    ) -> None:
        """With `functions`, only those are simplified, each alone, after `alwaysinline` calls."""
        self._module, self._machine = module, machine
        run_on_module = ffi.lib.LLVMPY_RunNewModulePassManager._cfn
        run_on_function = ffi.lib.LLVMPY_RunNewFunctionPassManager._cfn
        builder = PassBuilder(machine, options)
        if functions is None:
            self._steps = [(run_on_module, builder.getModulePassManager(), module, builder)]
            return
        (inliner := llvm.ModulePassManager()).add_always_inliner_pass()
        self._steps = [(run_on_module, inliner, module, builder)]
        for function in functions:
            builder = PassBuilder(machine, options)
            self._steps.append(
                (run_on_function, builder.getFunctionPassManager(), function, builder)
            )

    def run_and_emit(self, lock: threading.Lock, is_assembly: bool) -> bytes:
        """The object code or the assembly. `lock` is held in place of `llvmlite_lock`."""
        emit = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn
        with ffi.OutputString() as error:
            with lock:
                for run, *args in self._steps:
                    run(*args)
                buffer = emit(self._machine, self._module, not is_assembly, error)
            for _, passes, *_ in self._steps:
                llvm.newpassmanagers.NewPassManager._dispose(passes)  # llvmlite 0.50 would leak it.
                passes.detach()
            if not buffer:
                raise InternalError(f"LLVM emitted no code: {error}")
        code = ctypes.string_at(
            ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer)
        )
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
        return code


class PassBuilder(llvm.PassBuilder):  # type: ignore[misc]
    """LLVM's pass builder, without the memory that llvmlite 0.50 leaks for each one.

    `LLVMPY_CreatePassBuilder` allocates a `PassInstrumentationCallbacks` of 1.5 KB, which the
    builder only points to and nothing deletes. A builder cannot be reused instead: each run leaves
    callbacks in that object which refer to the run's own stack.
    """

    def __init__(self, machine: Any, options: Any) -> None:
        is_linux = system.name_of(system.host_triple()) == "linux"
        self._has_known_layout = is_linux and llvm.llvm_version_info[0] == 22
        super().__init__(machine, options)

    def _dispose(self) -> None:
        callbacks = self._take_callbacks() if self._has_known_layout else None
        super()._dispose()
        # No destructor is needed: the object's vectors hold their few elements inline.
        memory.free(callbacks)

    def _take_callbacks(self) -> int | None:
        """Returns the pointer and clears it, so that a later llvmlite cannot free it as well."""
        words = ctypes.cast(self._ptr, ctypes.POINTER(ctypes.c_size_t))
        # Check the layout: an empty `SmallVector` starts two words further on, and points just past
        # its own header.
        vector = _CALLBACKS_WORD + 2
        if words[vector] != ctypes.addressof(words.contents) + 8 * (vector + 2):
            return None
        callbacks: int = words[_CALLBACKS_WORD]
        words[_CALLBACKS_WORD] = 0
        return callbacks
