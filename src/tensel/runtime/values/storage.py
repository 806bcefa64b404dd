"""Blocks of bytes on the host, and tensors that are views of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensel.error import AllocationError, ArgumentError, UnsupportedError
from tensel.runtime.values.marshal import numpy_dtype


def allocate(dtype: str, shape: Sequence[int]) -> np.ndarray:
    """A new tensor of zeros."""
    if min(shape, default=0) < 0:
        raise ArgumentError(f"a dimension cannot be negative, but got {min(shape)}")
    try:
        return np.zeros(shape, numpy_dtype(dtype))
    except (MemoryError, ValueError):
        raise AllocationError(f"cannot allocate a tensor of shape {tuple(shape)}") from None


def view(whole: Any, offset: int, shape: Sequence[int], dtype: str) -> np.ndarray:
    """The tensor `offset` bytes into `whole`. It shares the memory of a dense `whole`."""
    if not isinstance(whole, np.ndarray):
        raise UnsupportedError(f"only memory of the host has views, not a {type(whole).__name__}")
    element = numpy_dtype(str(dtype))
    end = offset + math.prod(shape) * element.itemsize
    if min(shape, default=0) < 0 or not 0 <= offset <= end <= whole.nbytes:
        raise ArgumentError(
            f"a {dtype} tensor of shape {tuple(shape)} at offset {offset} "
            f"does not fit in {whole.nbytes} bytes"
        )
    flat = np.ascontiguousarray(whole).reshape(-1).view(np.uint8)
    return flat[offset:end].view(element).reshape(shape)
