"""Python's side of the bridge into generated code, which is `bridge.ll` and `signals.ll`."""

from __future__ import annotations

import ctypes
import re
import threading
from collections.abc import Iterable, Iterator
from importlib.resources import files
from itertools import chain
from typing import Any

import numpy as np

from tensel.error import UnsupportedError
from tensel.runtime import private_interfaces
from tensel.runtime.artifact import ShapeSpec, Signature, Spec, TensorSpec
from tensel.runtime.native.leaves import flat_specs
from tensel.runtime.platform import clocks, fork, system
from tensel.runtime.values.marshal import numpy_dtype

SYMBOLS = ("tensel_bridge", "tensel_main_thread")
_METH_FASTCALL = 0x80
# What a call plan has in place of a dtype and a rank, for a leaf that is an integer.
_INTEGER = 0, -1


class _MethodDefinition(ctypes.Structure):
    """Python's `PyMethodDef`, which is part of its stable binary interface."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class Bridge:
    """The linked bridge. `library` gives the address of each of `SYMBOLS`."""

    def __init__(self, library: Any) -> None:
        self._library = library
        # A built-in function takes a tenth of the time that ctypes needs to pass the arguments.
        self._definition = _MethodDefinition(b"bridge", library["tensel_bridge"], _METH_FASTCALL)
        prototype = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
        new_function = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
        self.call = new_function(ctypes.addressof(self._definition), None, None)
        self._note_main_thread()
        fork.call_in_child(self._note_main_thread)

    def _note_main_thread(self) -> None:
        main_thread = ctypes.c_uint64.from_address(self._library["tensel_main_thread"])
        main_thread.value = threading.main_thread().ident or 0


def source(triple: str) -> str:
    """The bridge as one module of LLVM IR."""
    names = ("layouts.ll", "bridge.ll", "signals.ll")
    return "\n".join(
        [
            f"%Array = type {private_interfaces.NUMPY_ARRAY_FIELDS}",
            f"@largest_c_ulong = internal constant i64 {ctypes.c_ulong(-1).value}",
            clocks.reader_source("now", triple, is_coarse=True),
            *((files(__package__) / name).read_text("utf-8") for name in names),
        ]
    )


def imports() -> dict[str, int]:
    """The address of each function of Python and NumPy that the bridge calls."""
    addresses = private_interfaces.numpy_functions()
    for name in re.findall(r"^declare \w+ @(Py\w+)", source(system.host_triple()), re.MULTILINE):
        if name not in addresses:
            addresses[name] = ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0
    return addresses


def plan(signature: Signature, entry: int) -> Any:
    """The call plan of a function: its signature as the `%Plan` structure of `bridge.ll`."""
    inputs, outputs = list(_leaf_types(signature.inputs)), list(_leaf_types(signature.outputs))
    words = [entry, object.__basicsize__, id(np.ndarray), id(None)]
    words += [len(inputs), len(outputs), not isinstance(signature.result, TensorSpec)]
    words += chain(*inputs, *outputs)
    return (ctypes.c_int64 * len(words))(*words)


def _leaf_types(specs: Iterable[Spec]) -> Iterator[tuple[int, int]]:
    for spec in flat_specs(specs):
        if isinstance(spec, TensorSpec):
            try:
                yield id(numpy_dtype(spec.dtype)), len(spec.shape or ())
            except TypeError:
                raise UnsupportedError(f"no array can pass {spec.name!r} as {spec.dtype}") from None
        else:
            yield from [_INTEGER] * (len(spec.values or ()) if isinstance(spec, ShapeSpec) else 1)


def direct_arity(signature: Signature) -> int | None:
    """The number of inputs, if they and the outputs are all tensors and so need no flattening."""
    are_tensors = all(isinstance(s, TensorSpec) for s in (*signature.inputs, *signature.outputs))
    return len(signature.inputs) if are_tensors and signature.outputs else None
