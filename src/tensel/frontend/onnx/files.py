"""Reads ONNX files and their tensors, including sparse tensors and external data."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import TensorProto, numpy_helper

from tensel.error import ArgumentError, ModelError, UnsupportedError
from tensel.ir.dtype import NARROW, canonical, to_numpy
from tensel.reporting import compile_log

# Sparse tensors are made dense, so without a limit a tiny file could ask for all memory.
_LARGEST_SPARSE = 1 << 31


def dtype_of_code(code: int) -> str:
    """The dtype for one of ONNX's `TensorProto.DataType` codes."""
    # Tensel names its dtypes as NumPy and ml_dtypes do. A newer onnx may know further ones.
    with suppress(KeyError, ModelError):
        return canonical(onnx.helper.tensor_dtype_to_np_dtype(code).name)
    if not code:
        raise ModelError("the element type is missing")
    is_known = code in TensorProto.DataType.values()
    raise UnsupportedError(
        f"the dtype {TensorProto.DataType.Name(code).lower() if is_known else code}"
    )


def code_of_dtype(dtype: str) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(to_numpy(dtype))


def read_model(path: Path) -> onnx.ModelProto:
    """The model in a file, without its external weights."""
    try:
        data = path.read_bytes()
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise ArgumentError(f"cannot read {path}: {reason}") from None
    return parse_model(data, path)


def parse_model(data: bytes, path: Path | str) -> onnx.ModelProto:
    """`path` names the data in errors."""
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(data)
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise UnsupportedError(f"{path} nests its graphs too deeply to be read") from None
        model = onnx.ModelProto()
    # Arbitrary bytes may decode without an error, and so does a file cut between two fields.
    if not model.HasField("graph") or not (model.opset_import or 0 < model.ir_version < 3):
        raise ModelError(f"{path} is not an ONNX model, or is truncated")
    return model


def dense(sparse: onnx.SparseTensorProto, read: Callable[[TensorProto], np.ndarray]) -> np.ndarray:
    """A sparse tensor as a dense array. `read` loads its values and its indices."""
    values, indices, shape = read(sparse.values), read(sparse.indices), tuple(sparse.dims)
    if math.prod(shape) > _LARGEST_SPARSE:
        raise UnsupportedError(f"a sparse tensor of over {_LARGEST_SPARSE:,} elements")
    try:
        array = np.zeros(shape, values.dtype)
        if (indices < 0).any():
            raise IndexError(f"it has the index {indices.min()}")
        flat = np.ravel_multi_index(tuple(indices.T), shape) if indices.ndim == 2 else indices
        array.reshape(-1)[flat] = values
    except (IndexError, TypeError, ValueError) as error:
        raise ModelError(f"the sparse tensor is damaged: {error}") from None
    return array


def read_tensor(tensor: TensorProto, model_path: Path | None) -> np.ndarray:
    dtype = to_numpy(dtype_of_code(tensor.data_type))
    try:
        if any(dim < 0 for dim in tensor.dims):
            raise ValueError("a dimension is negative")
        if tensor.data_location == TensorProto.EXTERNAL:
            return _read_external(tensor, dtype, model_path)
        return numpy_helper.to_array(tensor)
    except ModelError:
        raise
    except ValueError as error:
        raise ModelError(f"the tensor is damaged: {error}") from None


def _read_external(tensor: TensorProto, dtype: np.dtype, model_path: Path | None) -> np.ndarray:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, offset = entries.get("location", ""), int(entries.get("offset", 0))
    if model_path is None:
        raise ModelError(f"its data is in the file {location!r}: pass the model's path to load it")
    path, count = model_path.parent / location, math.prod(tensor.dims)
    # A download cache makes both files symbolic links into one store, so the folder that the
    # model's link points into is allowed too.
    folders = map(os.path.realpath, (model_path.parent, model_path.resolve().parent))
    if not any(Path(os.path.realpath(path)).is_relative_to(folder) for folder in folders):
        raise ModelError(f"the weights file {location!r} is outside the model's folder")
    bits = NARROW.get(dtype.name, 8 * dtype.itemsize)
    size = -(-count * bits // 8)
    if offset < 0 or int(entries.get("length", size)) != size:
        raise ValueError(f"its place in {location!r} does not suit its {size} bytes")
    try:
        compile_log.note_file(model_path.parent, location)
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size < offset + size:
                raise ModelError(f"the weights file {path} is truncated")
            data = np.fromfile(file, np.uint8, size, offset=offset)
    except OSError as error:
        raise ModelError(f"cannot read the weights file {path}: {error.strerror}") from None
    if bits < 8:
        packed = TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=data.tobytes())
        return numpy_helper.to_array(packed)
    return data.view(dtype).reshape(tensor.dims)


def tensors_in(message: Any) -> Iterator[TensorProto]:
    """All tensors in a model or in any part of one, at any depth."""
    if isinstance(message, TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for each in [value] if hasattr(value, "ListFields") else value:
                yield from tensors_in(each)
