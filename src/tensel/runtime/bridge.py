"""The short way into native code, for functions from tensors to tensors: see `bridge.ll`."""

from __future__ import annotations

import ctypes
import re
from importlib.resources import files
from typing import Any

import numpy as np

from tensel.runtime.artifact import Signature, TensorSpec, TupleSpec
from tensel.runtime.marshal import numpy_dtype

SYMBOL = "tensel_bridge"
# Where a plan has the number of inputs.
INPUTS = 4
CALL = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3, ctypes.py_object)

# Positions in NumPy's table of C functions, which its binary interface fixes.
_NUMPY = {"PyArray_NewFromDescr": 94, "PyArray_EquivTypes": 182, "PyArray_SetBaseObject": 282}


def source() -> str:
    return (files(__package__) / "bridge.ll").read_text("utf-8")


def imports() -> dict[str, int]:
    """The address of each function of Python and NumPy that the bridge calls."""
    open_capsule = ctypes.PYFUNCTYPE(
        ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p
    )
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    table = open_capsule(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    return {
        name: table[_NUMPY[name]]
        if name in _NUMPY
        else ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0
        for name in re.findall(r"^declare \w+ @(Py\w+)", source(), re.MULTILINE)
    }


def plan(signature: Signature, entry: int) -> Any:
    """What the bridge needs to know of a function, or None if it cannot call it."""
    result = signature.result
    outputs = result.fields if isinstance(result, TupleSpec) else (result,)
    words = [entry, object.__basicsize__, id(np.ndarray), id(None)]
    words += [len(signature.inputs), len(outputs), isinstance(result, TupleSpec)]
    for spec in (*signature.inputs, *outputs):
        if not isinstance(spec, TensorSpec) or spec.shape is None:
            return None
        words += [id(numpy_dtype(spec.dtype)), len(spec.shape)]
    return (ctypes.c_int64 * len(words))(*words) if outputs else None
