"""Named tensors as bytes, in the format of TVM's .params files. All numbers are little-endian.

A file is a header, the names and the tensors. A tensor is a header with its dtype in DLPack's
terms, its shape, and its elements in row-major order.
"""

from __future__ import annotations

import io
import math
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensel import relax, runtime
from tensel.error import ArgumentError, ModelError
from tensel.ir import dtype as dtypes

_FILE_MAGIC, _TENSOR_MAGIC = 0xF7E58D4F05049CB7, 0xDD5E40F096B4A13F
# The magic number, a reserved word, the device's type and index, the rank, and the dtype's code,
# bits and lanes.
_TENSOR_HEADER = "<QQiiiBBH"
_CPU = 1
_DTYPES = {
    (1, 1): "bool",
    **{(0, bits): f"int{bits}" for bits in (8, 16, 32, 64)},
    **{(1, bits): f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{(2, bits): f"float{bits}" for bits in (16, 32, 64)},
    (4, 16): "bfloat16",
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


def save_param_dict(params: Mapping[str, Any]) -> bytearray:
    """The bytes of arrays or tensors by name, which `load_param_dict` reads."""
    data = bytearray(struct.pack("<QQQ", _FILE_MAGIC, 0, len(params)))
    for name in map(str.encode, params):
        data += struct.pack("<Q", len(name)) + name
    data += struct.pack("<Q", len(params))
    for key, value in params.items():
        array = relax.Constant(value).array
        if (code := _CODES.get(array.dtype.name)) is None:
            raise ArgumentError(f"the parameter {key!r} cannot be saved as {array.dtype.name}")
        data += struct.pack(_TENSOR_HEADER, _TENSOR_MAGIC, 0, _CPU, 0, array.ndim, *code, 1)
        data += struct.pack(f"<{array.ndim + 1}q", *array.shape, array.nbytes) + array.tobytes()
    return data


def load_param_dict(param_bytes: bytes | bytearray) -> dict[str, runtime.Tensor]:
    """The tensors in the bytes that `save_param_dict` gave, in Tensel or in TVM."""
    stream = io.BytesIO(param_bytes)
    magic, _, count = _unpack(stream, "<QQQ")
    if magic != _FILE_MAGIC:
        raise ModelError("the bytes are not a dictionary of parameters")
    names = [_read(stream, *_unpack(stream, "<Q")).decode() for _ in range(count)]
    _unpack(stream, "<Q")
    return {name: runtime.Tensor(read_tensor(stream)) for name in names}


def read_tensor(stream: io.BytesIO) -> np.ndarray:
    magic, _, _, _, rank, code, bits, lanes = _unpack(stream, _TENSOR_HEADER)
    if magic != _TENSOR_MAGIC or rank < 0 or lanes != 1 or (code, bits) not in _DTYPES:
        raise ModelError("a stored tensor is damaged, or has an unknown dtype")
    *shape, size = _unpack(stream, f"<{rank + 1}q")
    dtype = dtypes.to_numpy(_DTYPES[code, bits])
    if min(shape, default=0) < 0 or size != math.prod(shape) * dtype.itemsize:
        raise ModelError(f"a stored tensor of shape {shape} cannot have {size} bytes")
    return np.frombuffer(_read(stream, size), dtype).reshape(shape).copy()


def _read(stream: io.BytesIO, size: int) -> bytes:
    if size >= 2**63 or len(data := stream.read(size)) < size:
        raise ModelError("the stored tensors are cut short")
    return data


def _unpack(stream: io.BytesIO, layout: str) -> tuple[int, ...]:
    return struct.unpack(layout, _read(stream, struct.calcsize(layout)))
