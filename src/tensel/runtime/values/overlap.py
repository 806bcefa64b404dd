"""Whether the elements of strided arrays may lie in the same memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

# The exact test can take exponential time. After this many candidates, arrays count as sharing.
_MOST_WORK = 10_000


def extent(sizes: Sequence[Any], strides: Sequence[Any]) -> Any:
    """How many elements lie from an array's first to its last, gaps included.

    The strides count elements, and none is negative.
    """
    if any(size == 0 for size in sizes):
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))


def may_repeat(sizes: Sequence[Any], strides: Sequence[Any]) -> bool:
    """Whether two indices may address one element.

    They cannot if each stride exceeds the span of all the axes with smaller strides.
    """
    if any(size == 0 for size in sizes):
        return False
    axes = [(abs(stride), size) for size, stride in zip(sizes, strides, strict=True) if size != 1]
    reach = 0
    for stride, size in sorted(axes, key=lambda axis: axis[0]):
        if stride <= reach:
            return True
        reach = reach + (size - 1) * stride
    return False


def may_share(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether two arrays may have a common element. Merely interleaved arrays do not."""
    try:
        return np.shares_memory(a, b, _MOST_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
