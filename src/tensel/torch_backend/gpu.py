"""Passes the CUDA tensors of a `torch.compile` graph to a model, and takes its results back.

Tensel and PyTorch share the GPU's primary context, so an address means the same to both. Tensel's
stream waits for PyTorch's before a call, and the call has finished on the GPU when it returns.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch.utils import _pytree as pytree

from tensel.error import UnsupportedError
from tensel.frontend.torch.aliases import all_nodes, traced
from tensel.frontend.torch.arguments import CACHED_ADDRESSES, fixed_layout, is_gapless
from tensel.frontend.torch.complex_values import order_of_pairs
from tensel.runtime.cuda.device import current_gpu
from tensel.runtime.cuda.tensor import CudaTensor
from tensel.runtime.platform.cuda import LEGACY_STREAM
from tensel.runtime.values.torch_tensors import (
    FIRST_GPU,
    as_real_tensor,
    check_address,
    check_plain,
    element_dtype,
    has_lazy_sign,
)


def uses_gpu(graph: torch.fx.GraphModule) -> bool:
    """Whether any value of a graph is a CUDA tensor. Such a graph runs on the GPU as a whole."""
    values = pytree.tree_leaves([traced(node) for node in all_nodes(graph)])
    return any(isinstance(each, torch.Tensor) and each.is_cuda for each in values)


def check_one_stream(graph: torch.fx.GraphModule) -> None:
    """Refuses a graph with `torch.cuda.stream` in it, since a call waits for one stream only."""
    if any(node.meta.get("custom", {}).get("stream") is not None for node in all_nodes(graph)):
        raise UnsupportedError("it chooses a CUDA stream of its own")


def reader(
    value: torch.Tensor, order: Sequence[int] | None, is_guarded: bool
) -> Callable[[Any], CudaTensor]:
    """Like `arguments.reader`, for an argument that was traced as the CUDA tensor `value`."""
    check_plain(value)
    axes = order_of_pairs(order or range(value.ndim), value)
    dtype = element_dtype(value.dtype.to_real())

    def at(address: int, shape: tuple[int, ...], owner: Any = None) -> CudaTensor:
        check_address(address, shape)
        return CudaTensor(current_gpu(), address, shape, dtype, owner)

    def read_any(tensor: torch.Tensor) -> CudaTensor:
        dense = as_real_tensor(tensor).permute(axes).contiguous()
        return at(dense.data_ptr(), tuple(dense.shape), dense)

    layout = fixed_layout(value) if is_guarded else None
    if layout is None or has_lazy_sign(value) or not is_gapless(*layout):
        return read_any
    shape = tuple([*layout[0], 2][axis] for axis in axes)
    cached = lru_cache(CACHED_ADDRESSES)(lambda address: at(address, shape))
    return lambda tensor: cached(tensor.data_ptr())


def wait_for_pytorch() -> None:
    """Makes Tensel's next call wait for all that PyTorch has given to its current stream."""
    stream = _current_stream()
    with (gpu := current_gpu()).turn():
        gpu.wait_for(stream)


def _current_stream() -> int:
    return int(torch.cuda.current_stream(0).cuda_stream or LEGACY_STREAM)


def copy_of(
    result: CudaTensor, shape: Sequence[int], order: Sequence[int], dtype: torch.dtype
) -> torch.Tensor:
    """A result in PyTorch's own memory. Its axes are those of the new tensor, in `order`."""
    tensor = torch.empty_permuted(shape, order, dtype=dtype, device=FIRST_GPU)
    result.copy_on(_current_stream(), tensor.data_ptr())
    return tensor


def as_tensor(result: CudaTensor, dtype: torch.dtype) -> torch.Tensor:
    """A tensor that shares a result's memory. DLPack tells the result which stream reads it."""
    if not result.nbytes:
        return torch.empty(result.shape, dtype=dtype, device=FIRST_GPU)
    return torch.from_dlpack(result)
