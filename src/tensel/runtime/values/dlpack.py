"""DLPack, where NumPy does not serve: for narrow dtypes, and for tensors on a GPU."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

# From dlpack.h: the code of unsigned integers, and the codes of the dtypes that ml_dtypes has.
_UNSIGNED = 1
_NARROW = {
    4: "bfloat16",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
    14: "float8_e8m0fnu",
    15: "float6_e2m3fn",
    16: "float6_e3m2fn",
    17: "float4_e2m1fn",
}
_INTEGERS = {0: "int", _UNSIGNED: "uint"}
_KINDS = {**_INTEGERS, 2: "float", 6: "bool"}
# The kinds of device that the host and NVIDIA's GPUs are.
CPU, CUDA = 1, 2
# Two flags. The second says that an element of fewer than 8 bits has a byte to itself.
_IS_READ_ONLY, _IS_PADDED = 1 << 0, 1 << 2


class _Tensor(ctypes.Structure):
    """A `DLTensor`, with which an unversioned capsule starts too."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    """The start of a `DLManagedTensorVersioned` of major version 1."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def is_on_gpu(value: Any) -> bool:
    locate = getattr(value, "__dlpack_device__", None)
    return locate is not None and locate()[0] == CUDA


def _opened(capsule: Any) -> tuple[_Tensor, int]:
    """The tensor in a capsule, and its flags."""
    address = _address_in(capsule, name := _name_of(capsule))
    if name == b"dltensor":
        return _Tensor.from_address(address), 0
    if name != b"dltensor_versioned" or (whole := _Versioned.from_address(address)).version[0] != 1:
        raise BufferError("its capsule is used up, or is not of DLPack 1")
    return whole.tensor, whole.flags


def describe(capsule: Any) -> tuple[int, tuple[int, ...], tuple[int, ...], str, bool]:
    """A tensor's address, shape, strides in elements if any, dtype, and whether it is read-only."""
    tensor, flags = _opened(capsule)
    if tensor.lanes != 1 or tensor.bits < 8 or tensor.code not in _KINDS | _NARROW:
        raise BufferError("its elements are packed, complex or vectors")
    kind = _KINDS.get(tensor.code)
    dtype = _NARROW.get(tensor.code) or ("bool" if kind == "bool" else f"{kind}{tensor.bits}")
    shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else ()
    address = (tensor.data or 0) + tensor.byte_offset
    return address, shape, strides, dtype, bool(flags & _IS_READ_ONLY)


def relabel(capsule: Any, dtype: np.dtype, device: tuple[int, int]) -> None:
    """Gives a capsule of unsigned integers its real dtype and device."""
    codes = {name: code for code, name in (_KINDS | _NARROW).items()}
    code = codes.get(dtype.name, codes.get(dtype.name.rstrip("0123456789")))
    if code is None or dtype.name.startswith(
        ("float4_", "float6_", "int4", "int2", "uint4", "uint2")
    ):
        raise BufferError(f"{dtype.name} cannot be exported from a GPU: call numpy() to copy it")
    tensor, _ = _opened(capsule)
    tensor.code, tensor.device = code, device


class _AsUnsigned:
    """Exports a tensor of a narrow dtype as unsigned integers, and notes the dtype."""

    def __init__(self, producer: Any) -> None:
        self._producer, self.dtype = producer, ""

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._producer.__dlpack__(**options)
        tensor, flags = _opened(capsule)
        if tensor.bits < 8 and tensor.code in _INTEGERS:
            self.dtype = f"{_INTEGERS[tensor.code]}{tensor.bits}"
        else:
            self.dtype = _NARROW.get(tensor.code, "")
        if self.dtype:
            if tensor.bits < 8 and not flags & _IS_PADDED:
                raise BufferError(f"its {self.dtype} elements are packed: give each a byte")
            tensor.code, tensor.bits = _UNSIGNED, max(tensor.bits, 8)
        return capsule


def from_dlpack(producer: Any) -> np.ndarray:
    """An array that shares the producer's memory."""
    # PyTorch negates some views lazily, and exports their memory without the sign.
    if hasattr(producer, "resolve_neg"):
        producer = producer.resolve_neg()
    try:
        return np.from_dlpack(producer)
    except (BufferError, RuntimeError):
        import ml_dtypes  # Imported late: most models do not need it.

        disguised = _AsUnsigned(producer)
        bits = np.from_dlpack(disguised)
        return bits.view(getattr(ml_dtypes, disguised.dtype, bits.dtype))
