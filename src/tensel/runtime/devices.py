"""Making tensors on a device, with the names that TVM programs use."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tensel.error import ArgumentError, UnsupportedError
from tensel.runtime.cuda.device import current_gpu
from tensel.runtime.cuda.tensor import CudaTensor, borrowed, empty_on_gpu, to_gpu
from tensel.runtime.values import dlpack
from tensel.runtime.values.marshal import numpy_dtype
from tensel.runtime.values.tensor import Device, Tensor


def is_usable_gpu(device: object) -> bool:
    """Whether `device` is a GPU. If it is one that cannot be used, the error says why."""
    if not isinstance(device, Device) or device.kind != "cuda":
        return False
    if device.index != 0:
        raise UnsupportedError(
            f"Tensel runs on GPU 0, not {device.index}: choose the GPU with CUDA_VISIBLE_DEVICES"
        )
    current_gpu()
    return True


def tensor(arr: Any, device: Device | None = None) -> Tensor | CudaTensor:
    """A tensor with a copy of `arr`, by default on the host."""
    try:
        source = borrowed(arr) if dlpack.is_on_gpu(arr) else arr
    except BufferError as error:
        raise ArgumentError(f"the tensor is not usable: {error}") from None
    if not is_usable_gpu(device):
        return Tensor(np.array(source, order="C"))
    return to_gpu(source if isinstance(source, CudaTensor) else np.asarray(source))


def from_dlpack(ext_tensor: Any) -> Tensor | CudaTensor:
    """A tensor that shares the memory of another library's."""
    try:
        if dlpack.is_on_gpu(ext_tensor):
            return borrowed(ext_tensor)
        return Tensor(dlpack.from_dlpack(ext_tensor))
    except (AttributeError, BufferError) as error:
        raise ArgumentError(f"the tensor is not usable: {error}") from None


def empty(shape: Any, dtype: str = "float32", device: Device | None = None) -> Tensor | CudaTensor:
    """A tensor whose elements are not set."""
    if not is_usable_gpu(device):
        return Tensor(np.empty(shape, numpy_dtype(dtype)))
    sizes = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
    return empty_on_gpu(sizes, numpy_dtype(dtype))
