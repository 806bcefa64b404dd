"""Checks the arguments of a call, and converts them to the kinds that a signature asks for."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from tensel.error import ArgumentError
from tensel.runtime.artifact import (
    AbsentSpec,
    Dim,
    ScalarSpec,
    SequenceSpec,
    ShapeSpec,
    Spec,
    TensorSpec,
    TupleSpec,
)
from tensel.runtime.values import dlpack, sequences

_DTYPES = {
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("bool", "bfloat16", "float16", "float32", "float64"),
}
# Turns another library's tensor on a GPU into the runtime's, which has a dtype and a shape.
Borrow = Callable[[Any], Any]


@cache
def numpy_dtype(name: str) -> np.dtype:
    if name not in np.sctypeDict:
        import ml_dtypes  # Imported late: most models do not need it.

        return np.dtype(getattr(ml_dtypes, name, name))
    return np.dtype(name)


def show_dims(dims: Sequence[Dim] | None) -> str:
    return "(...)" if dims is None else f"({', '.join(map(str, dims))})"


def conform(value: Any, spec: Spec, place: str = "", borrow: Borrow | None = None) -> Any:
    """Converts `value` to the kind that `spec` asks for, and checks its dtype and rank.

    `place` names the value in error messages. Without `borrow`, a tensor on a GPU is refused.
    """
    place = place or f"input {spec.name!r}"
    match spec:
        case TensorSpec():
            return _as_array(value, spec, place, borrow)
        case ScalarSpec():
            return _as_scalar(value, spec.dtype, place)
        case ShapeSpec():
            sizes = _items(value, spec.values, place)
            for size in sizes:
                if not isinstance(size, numbers.Integral) or not 0 <= int(size) < 2**63:
                    raise ArgumentError(f"{place} must hold sizes, not {size!r}")
            return ShapeTuple(map(int, sizes))
        case TupleSpec():
            fields = enumerate(zip(_items(value, spec.fields, place), spec.fields, strict=True))
            return tuple(conform(*pair, f"field {at} of {place}", borrow) for at, pair in fields)
        case SequenceSpec():
            item, items = TensorSpec("", spec.dtype, None), enumerate(_items(value, None, place))
            arrays = [_as_array(x, item, f"item {at} of {place}", borrow) for at, x in items]
            return sequences.pack(list(map(np.asarray, arrays)), numpy_dtype(spec.dtype), place)
        case AbsentSpec():
            if value is not None:
                raise ArgumentError(f"{place} must be None")
            return ()
    return value


def _as_array(value: Any, spec: TensorSpec, place: str, borrow: Borrow | None) -> Any:
    try:
        if borrow and type(value) is not np.ndarray and dlpack.is_on_gpu(value):
            array = borrow(value)
        else:
            array = _read_tensor(value, spec.dtype)
    except (ArithmeticError, BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"{place} is not a usable tensor: {error}") from None
    is_right = spec.dtype and array.dtype == numpy_dtype(spec.dtype)
    if not is_right and array.dtype.name not in ([spec.dtype] if spec.dtype else _DTYPES):
        wanted = f"dtype {spec.dtype}" if spec.dtype else "a real or boolean dtype"
        raise ArgumentError(f"{place} must have {wanted}, not {array.dtype}")
    if spec.shape is not None and array.ndim != len(spec.shape):
        raise ArgumentError(
            f"{place} must have rank {len(spec.shape)}, with shape {show_dims(spec.shape)}, "
            f"but has ndim {array.ndim}, with shape {array.shape}"
        )
    return array


def _read_tensor(value: Any, dtype: str) -> np.ndarray:
    """Converts to an array. A value with a dtype keeps it; Python's own numbers take `dtype`."""
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    if dlpack.is_on_gpu(value):
        raise TypeError("it is on a GPU, but is read on the CPU: copy it, or compile for 'cuda'")
    if hasattr(value, "__dlpack__"):
        return dlpack.from_dlpack(value)
    if isinstance(value, ShapeTuple):
        raise TypeError("got ShapeTuple")
    if isinstance(value, list | tuple) and not _is_literal(value):
        return _stacked(value, dtype)
    array = np.asarray(value)
    if array.dtype.name not in _DTYPES:
        raise TypeError(f"got {type(value).__name__}")
    allowed_kinds = ("int", "float") if array.dtype.kind in "iu" or not array.size else ("float",)
    if _is_literal(value) and array.dtype != bool and any(kind in dtype for kind in allowed_kinds):
        return _convert_literal(value, array, dtype)
    return array


def _is_literal(value: Any) -> bool:
    """Whether a value holds only Python's own numbers, which have no fixed width."""
    if not isinstance(value, list | tuple):
        return isinstance(value, int | float) and not isinstance(value, np.generic)
    return set(map(type, value)) <= {bool, int, float} or all(map(_is_literal, value))


def _stacked(items: Sequence[Any], dtype: str) -> np.ndarray:
    arrays = [_read_tensor(item, dtype) for item in items]
    if len(found := dict.fromkeys(array.dtype.name for array in arrays)) > 1:
        raise TypeError(f"its items mix {' and '.join(found)}")
    return np.stack(arrays)


def _convert_literal(literal: Any, exact: np.ndarray, dtype: str) -> np.ndarray:
    """Converts numbers to `dtype`. They may be rounded to a float, but may not wrap or overflow."""
    with np.errstate(over="ignore"):
        array = np.array(literal, numpy_dtype(dtype))
    is_lost = np.isfinite(exact) & ~np.isfinite(array) if "float" in dtype else array != exact
    if is_lost.any():
        raise OverflowError(f"{exact[is_lost][0]} is out of bounds for {dtype}")
    return array


def _items(value: Any, wanted: Sequence[object] | None, place: str) -> Sequence[Any]:
    if value is None and wanted == ():
        return ()
    if not isinstance(value, tuple | list):
        raise ArgumentError(f"{place} must be a tuple, not {type(value).__name__}")
    if wanted is not None and len(value) != len(wanted):
        raise ArgumentError(f"{place} must have {len(wanted)} items, not {len(value)}")
    return value


def _as_scalar(value: Any, dtype: str, place: str) -> float:
    if "float" in dtype and isinstance(value, numbers.Real):
        return float(value)
    if isinstance(value, numbers.Integral | np.bool_):
        if dtype == "bool" and value in (0, 1):
            return bool(value)
        if "int" in dtype and np.iinfo(dtype).min <= int(value) <= np.iinfo(dtype).max:
            return int(value)
    raise ArgumentError(f"{place} must be a scalar that fits {dtype}, not {value!r}")


class ShapeTuple(tuple[int, ...]):
    """The value of a shape."""

    __slots__ = ()
