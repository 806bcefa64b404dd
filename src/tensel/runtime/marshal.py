"""Python values as the words of a native call, and back."""

from __future__ import annotations

import numbers
import struct
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from tensel.error import ArgumentError
from tensel.runtime.artifact import Dim, ScalarSpec, ShapeSpec, Spec, TensorSpec, TupleSpec


@cache
def numpy_dtype(name: str) -> np.dtype:
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def show_dims(dims: Sequence[Dim]) -> str:
    return f"({', '.join(map(str, dims))})"


def as_array(value: Any, spec: TensorSpec) -> np.ndarray:
    """`value` as an array of the right dtype and rank, in whatever layout it has."""
    wanted = numpy_dtype(spec.dtype)
    try:
        if isinstance(value, np.ndarray | np.generic):
            array = np.asarray(value)
        elif hasattr(value, "__dlpack__"):
            array = np.from_dlpack(value)
        else:
            array = _from_literal(value, wanted)
    except (BufferError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"input {spec.name!r} is not a usable tensor: {error}") from None
    if array.dtype != wanted and array.dtype.newbyteorder() != wanted:
        raise ArgumentError(f"input {spec.name!r} must have dtype {spec.dtype}, not {array.dtype}")
    if array.ndim != len(spec.shape):
        raise ArgumentError(
            f"input {spec.name!r} must have rank {len(spec.shape)}, with shape "
            f"{show_dims(spec.shape)}, but has rank {array.ndim}, with shape {array.shape}"
        )
    return array


def _from_literal(value: Any, wanted: np.dtype) -> np.ndarray:
    """Python's numbers have no width, so they take the wanted one if they are of its kind."""
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" and array.dtype != ml_dtypes.bfloat16:
        raise TypeError(f"got {type(value).__name__}")
    suits = {"i": "iufV", "u": "iufV", "f": "fV"}.get(array.dtype.kind, "")
    is_literal = isinstance(value, list | tuple | int | float)
    return np.array(value, wanted) if is_literal and wanted.kind in suits else array


def write(value: Any, spec: Spec, words: list[int], arrays: list[np.ndarray]) -> None:
    """Appends the words of an argument, and the arrays that they point into."""
    if isinstance(spec, TensorSpec):
        array = as_array(value, spec)
        if not (array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative):
            array = np.array(array, numpy_dtype(spec.dtype), order="C")
        arrays.append(array)
        words += (0, array.ctypes.data, *array.shape)
    elif isinstance(spec, ScalarSpec):
        words.append(_scalar_word(value, spec))
    elif isinstance(spec, ShapeSpec):
        for size in _items(value, len(spec.values), spec):
            if not isinstance(size, numbers.Integral) or not 0 <= int(size) < 2**63:
                raise ArgumentError(f"input {spec.name!r} must hold sizes, not {size!r}")
            words.append(int(size))
    else:
        for item, field in zip(_items(value, len(spec.fields), spec), spec.fields, strict=True):
            write(item, field, words, arrays)


def _items(value: Any, count: int, spec: Spec) -> Sequence[Any]:
    if not isinstance(value, tuple | list):
        raise ArgumentError(f"input {spec.name!r} must be a tuple, not {type(value).__name__}")
    if len(value) != count:
        raise ArgumentError(f"input {spec.name!r} must have {count} items, not {len(value)}")
    return value


def _scalar_word(value: Any, spec: ScalarSpec) -> int:
    dtype = numpy_dtype(spec.dtype)
    if "float" in spec.dtype and isinstance(value, numbers.Real):
        return int(struct.unpack("q", struct.pack("d", value))[0])
    if isinstance(value, numbers.Integral | np.bool_):
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if low <= int(value) <= high:
            return int(value)
    raise ArgumentError(f"input {spec.name!r} must be a scalar that fits {dtype}, not {value!r}")


class _Block:
    """The memory of a result, which lives as long as the arrays that view it."""

    __slots__ = ("__array_interface__", "_address", "_free")

    def __init__(self, address: int, free: Callable[[int], None], interface: object) -> None:
        self._address, self._free, self.__array_interface__ = address, free, interface

    def __del__(self) -> None:
        self._free(self._address)


def read(spec: Spec, words: Iterator[int], free: Callable[[int], None]) -> Any:
    """The result that the next words describe. Its arrays take over their blocks."""
    match spec:
        case TensorSpec():
            block, data, dtype = next(words), next(words), numpy_dtype(spec.dtype)
            shape = tuple([next(words) for _ in spec.shape])
            interface = {"version": 3, "data": (data, False), "shape": shape, "typestr": dtype.str}
            array = np.asarray(_Block(block, free, interface))
            return array if array.dtype == dtype else array.view(dtype)
        case ShapeSpec():
            return ShapeTuple(next(words) for _ in spec.values)
        case TupleSpec():
            return tuple(read(field, words, free) for field in spec.fields)
    word = next(words)
    if "float" in spec.dtype:
        return struct.unpack("d", struct.pack("q", word))[0]
    return bool(word) if spec.dtype == "bool" else word % 2**64 if spec.dtype == "uint64" else word


class ShapeTuple(tuple[int, ...]):
    """The value of a shape."""

    __slots__ = ()
