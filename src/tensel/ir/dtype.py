"""Data types are strings such as "float32", "bool" or, for vectors, "int64x8". Unknown is ""."""

from __future__ import annotations

import re
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tensel.error import ModelError
from tensel.runtime.values.marshal import numpy_dtype

# The narrow dtypes and their widths, named as in ml_dtypes. They are for storage, at one element
# per byte: they can be moved and cast, but are neither floats nor integers and have no arithmetic.
NARROW = {
    **{f"float8_{kind}": 8 for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")},
    "float6_e2m3fn": 6,
    "float6_e3m2fn": 6,
    "float4_e2m1fn": 4,
    "int4": 4,
    "uint4": 4,
    "int2": 2,
    "uint2": 2,
}

_PATTERN = re.compile(
    rf"(?:(u?int)(8|16|32|64)|(float)(16|32|64)|(bfloat)(16)|(bool)|({'|'.join(NARROW)}))"
    r"(?:x([2-9]|[1-9][0-9]+))?"
)
_COMMON = frozenset(("float32", "int64", "int32", "bool"))


class Parts(NamedTuple):
    """The parts of a dtype. `kind` is int, uint, float, bfloat, bool, narrow, handle or void."""

    kind: str
    bits: int
    lanes: int


@cache
def parse(dtype: str) -> Parts:
    """Splits a dtype into its parts, or refuses it."""
    if dtype in ("handle", "void", ""):
        return Parts(dtype or "void", 64 if dtype == "handle" else 0, 1)
    match = _PATTERN.fullmatch(dtype)
    if match is None:
        raise ModelError(f"unknown dtype {dtype!r}")
    kind, *bits = (group for group in match.groups()[:-1] if group)
    if kind in NARROW:
        return Parts("narrow", NARROW[kind], int(match[9] or 1))
    return Parts(kind, int(bits[0]) if bits else 1, int(match[9] or 1))


def canonical(dtype: Any) -> str:
    """The name of a dtype given as a string, a NumPy dtype or type, or None for unknown."""
    if dtype.__class__ is str and dtype in _COMMON:
        return str(dtype)
    if dtype is None or dtype in ("void", ""):
        return ""
    name = str(dtype) if isinstance(dtype, str) else np.dtype(dtype).name
    name = {"float": "float32", "int": "int32"}.get(name, name)
    parse(name)
    return name


@cache
def name_of(dtype: np.dtype) -> str:
    """NumPy works out `dtype.name` anew each time, which is slow."""
    return dtype.name


@cache
def lanes(dtype: str) -> int:
    return parse(dtype).lanes


@cache
def element(dtype: str) -> str:
    """The dtype of one lane."""
    return dtype.partition("x")[0]


@cache
def with_lanes(dtype: str, count: int) -> str:
    return element(dtype) if count == 1 else f"{element(dtype)}x{count}"


@cache
def with_element(dtype: str, scalar: str) -> str:
    """The dtype with the lanes of `dtype` and the element type `scalar`."""
    return with_lanes(scalar, lanes(dtype))


@cache
def bits(dtype: str) -> int:
    return parse(dtype).bits


@cache
def itemsize(dtype: str) -> int:
    """Bytes that one lane takes in memory."""
    return (bits(dtype) + 7) // 8


@cache
def is_float(dtype: str) -> bool:
    return parse(dtype).kind in ("float", "bfloat")


@cache
def is_integer(dtype: str) -> bool:
    return parse(dtype).kind in ("int", "uint")


@cache
def is_signed(dtype: str) -> bool:
    return parse(dtype).kind == "int"


@cache
def is_bool(dtype: str) -> bool:
    return parse(dtype).kind == "bool"


@cache
def is_half(dtype: str) -> bool:
    """Whether `dtype` is one of the 16-bit floats, which are computed in float32."""
    return is_float(dtype) and bits(dtype) == 16


@cache
def is_narrow(dtype: str) -> bool:
    return parse(dtype).kind == "narrow"


@cache
def widened(dtype: str) -> str:
    """A dtype with arithmetic that holds every value of `dtype`: itself, unless it is narrow."""
    if not is_narrow(dtype):
        return dtype
    wide = {"f": "float32", "i": "int8", "u": "uint8"}[dtype[0]]
    return with_element(dtype, wide)


def check_arithmetic(dtype: str) -> None:
    if is_narrow(dtype):
        name = element(dtype)
        raise ModelError(f"{name} is storage and has no arithmetic: cast it to {widened(name)}")


@cache
def integer_range(dtype: str) -> tuple[int, int]:
    """The least and the greatest value of an integer, narrow integer or boolean dtype."""
    size = 1 << bits(dtype)
    return (-size // 2, size // 2 - 1) if is_signed(widened(dtype)) else (0, size - 1)


def wrap(value: int, dtype: str) -> int:
    """`value` reduced into the range of an integer dtype, as the hardware does."""
    low, high = integer_range(dtype)
    return (value - low) % (high - low + 1) + low


def to_numpy(dtype: str) -> np.dtype:
    return numpy_dtype(dtype)


def float_info(dtype: str) -> Any:
    """NumPy's `finfo`, for any float dtype or narrow float."""
    if parse(dtype).kind == "float":
        return np.finfo(dtype)
    import ml_dtypes  # Imported late: it takes most of a second, and most models do not need it.

    return ml_dtypes.finfo(to_numpy(dtype))
