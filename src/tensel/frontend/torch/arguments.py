"""Turns the arguments of a `torch.compile` graph into arrays, and checks them for overlap.

A model passes hundreds of weights on every call, so this must be cheap. PyTorch's guards keep a
layout without symbols fixed, so for such a tensor a call reads only the address.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch

from tensel.error import UnsupportedError
from tensel.frontend.torch.aliases import axes_by_stride, owner_of, storage_id, traced, written_by
from tensel.frontend.torch.complex_values import order_of_pairs
from tensel.frontend.torch.site import number_dtype
from tensel.frontend.torch.symbols import formula_of
from tensel.runtime.values.overlap import extent, may_repeat, may_share
from tensel.runtime.values.torch_tensors import (
    array_at,
    as_array,
    element_dtype,
    footprint,
    has_lazy_sign,
)

# How many arrays are cached for one argument, by address. One graph may serve every layer of a
# model, each with its own weights.
CACHED_ADDRESSES = 128


def memory_order(traced: Any) -> list[int] | None:
    """A tensor's axes from outermost to innermost in memory, or None if no transpose is needed."""
    if storage_id(traced) is None or 0 in map(formula_of, traced.stride()):
        return None
    order = axes_by_stride(traced)
    return None if order == sorted(order) else order


def fixed_layout(traced: torch.Tensor) -> tuple[list[int], list[int]] | None:
    """A tensor's sizes and strides, or None if any of them is symbolic."""
    sizes, strides = list(map(formula_of, traced.shape)), list(map(formula_of, traced.stride()))
    return (sizes, strides) if all(isinstance(each, int) for each in sizes + strides) else None


def is_gapless(sizes: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether the elements of a layout fill a range of memory, each with a place of its own."""
    return extent(sizes, strides) == math.prod(sizes) and not may_repeat(sizes, strides)


def _is_token(traced: torch.Tensor) -> bool:
    """Whether it may be one of the empty vectors that order side effects. Those arrive as None."""
    return [*map(formula_of, traced.shape)] == [0] and not traced.is_complex()


def reader(
    traced: Any, order: Sequence[int] | None, is_guarded: bool
) -> Callable[[Any], np.ndarray]:
    """Returns a function that turns an argument into a C-contiguous array with its axes in `order`.

    The function does not copy a dense tensor. `is_guarded` says that it has its traced layout.
    """
    if not isinstance(traced, torch.Tensor):
        return partial(np.array, dtype=number_dtype(traced))
    axes, dtype = order_of_pairs(order or range(traced.ndim), traced), traced.dtype
    if _is_token(traced):
        return lambda _: np.empty(0, element_dtype(dtype))
    if not is_guarded or (layout := fixed_layout(traced)) is None or has_lazy_sign(traced):
        return lambda tensor: np.asarray(as_array(tensor).transpose(axes), order="C")

    @lru_cache(CACHED_ADDRESSES)
    def array(address: int) -> np.ndarray:
        return array_at(*layout, dtype, address).transpose(axes)

    if is_gapless(*layout):
        return lambda tensor: array(tensor.data_ptr())
    return lambda tensor: np.asarray(array(tensor.data_ptr()), order="C")


def placement(args: Sequence[Any]) -> list[Any]:
    """Describes which tensors share a storage, and the layout of each and of its base."""

    def layout(tensor: torch.Tensor | None) -> Any:
        if tensor is None:
            return None
        return tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()

    tensors, first = [each for each in args if storage_id(each) is not None], dict[Any, int]()
    return [
        (
            first.setdefault(storage_id(x), at),
            x.untyped_storage().nbytes(),
            layout(x),
            layout(x._base),
        )
        for at, x in enumerate(tensors)
    ]


def check_mergeable(module: torch.fx.GraphModule, examples: Sequence[Any]) -> None:
    """Refuses a write to an argument that PyTorch cannot merge with another that overlaps it.

    PyTorch makes both views of their base. A write through a view that repeats elements is then
    wrong, and symbolic sizes may need a guard on a size of the base, which it cannot express.
    """
    inputs = (node for node in module.graph.nodes if node.op == "placeholder")
    tensors = {node: x for node, x in zip(inputs, examples, strict=True) if storage_id(x)}
    written = {owner_of(each) for node in module.graph.nodes for each in written_by(node)}
    for node in filter(written.__contains__, tensors):
        for other, x in tensors.items():
            if other is node or storage_id(x) != storage_id(tensors[node]):
                continue
            if may_repeat(tensors[node].shape, tensors[node].stride()):
                raise UnsupportedError("it writes to an argument whose elements overlap")
            is_symbolic = None in (fixed_layout(traced(node)), fixed_layout(traced(other)))
            if is_symbolic and may_share(footprint(x), footprint(tensors[node])):
                raise UnsupportedError("it writes to an argument of symbolic size that overlaps")


class Overlaps:
    """Tests whether a written argument overlaps itself or another. PyTorch's guards do not."""

    def __init__(self, traced: Sequence[Any], written: Sequence[int]) -> None:
        self._places = [
            at
            for at, each in enumerate(traced)
            if storage_id(each) is not None and not _is_token(each)
        ]
        self._written = [index for index, at in enumerate(self._places) if at in written]
        # The bytes that each tensor spans. Those of `_varying` are worked out on each call.
        self._bytes, self._varying = np.zeros(len(self._places), np.int64), list[int]()
        for index, at in enumerate(self._places):
            if layout := fixed_layout(traced[at]):
                self._bytes[index] = extent(*layout) * traced[at].itemsize
            else:
                self._varying.append(index)

    def found_in(self, args: Sequence[Any]) -> bool:
        """Compares address ranges first, and runs the exact test only where two of them meet."""
        tensors, lengths = [args[at] for at in self._places], self._bytes.copy()
        written = [tensors[index] for index in self._written]
        if any(not x.is_contiguous() and may_repeat(x.shape, x.stride()) for x in written):
            return True
        for index in self._varying:
            tensor = tensors[index]
            lengths[index] = extent(tensor.shape, tensor.stride()) * tensor.itemsize
        starts = np.array([each.data_ptr() for each in tensors], np.int64)
        ends = starts + lengths
        meets = (starts[self._written, None] < ends) & (starts < ends[self._written, None])
        return any(
            self._written[row] != index
            and may_share(*map(footprint, (written[row], tensors[index])))
            for row, index in np.argwhere(meets).tolist()
        )
