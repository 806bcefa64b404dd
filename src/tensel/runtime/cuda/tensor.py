"""Tensors in a GPU's memory, which come from and go to other libraries by DLPack."""

from __future__ import annotations

import math
import weakref
from types import SimpleNamespace
from typing import Any

import numpy as np

from tensel.error import ArgumentError
from tensel.runtime.cuda.device import Chunk, Gpu, current_gpu
from tensel.runtime.platform import cuda
from tensel.runtime.values import dlpack
from tensel.runtime.values.marshal import numpy_dtype


def is_on_gpu(value: Any) -> bool:
    locate = getattr(value, "__dlpack_device__", None)
    return locate is not None and locate()[0] == dlpack.CUDA


class CudaTensor:
    """A tensor on the GPU. `torch.from_dlpack` and its like share it, and `numpy` copies it."""

    def __init__(
        self, gpu: Gpu, address: int, shape: tuple[int, ...], dtype: np.dtype, owner: Any
    ) -> None:
        self.shape, self.dtype = shape, dtype
        self._gpu, self._address, self._owner = gpu, address, owner
        # In elements, if the tensor is not dense and in row-major order.
        self._strides: tuple[int, ...] | None = None
        # The streams on which other libraries may be using it.
        self._streams: set[int] = set()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __repr__(self) -> str:
        return f"<{self.dtype.name} tensor of shape {self.shape} on the GPU>"

    def numpy(self) -> np.ndarray:
        """A copy in the host's memory."""
        if self._strides is None or not self.nbytes:
            return download(self._gpu, self._address, self.shape, self.dtype)
        reaches = [(size - 1) * step for size, step in zip(self.shape, self._strides, strict=True)]
        first, size = sum(min(reach, 0) for reach in reaches), self.dtype.itemsize
        length = sum(map(abs, reaches)) + 1
        span = download(self._gpu, self._address + first * size, (length,), self.dtype)
        steps = [step * size for step in self._strides]
        return np.lib.stride_tricks.as_strided(span[-first:], self.shape, steps).copy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a tensor on the GPU cannot become an array without a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, 0

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        """The call that made the tensor has finished, so no stream has to wait for it."""
        if options.get("copy") or options.get("dl_device") not in (None, (dlpack.CUDA, 0)):
            raise BufferError("a tensor on the GPU is exported only as it is: call numpy() to copy")
        if stream != -1:  # That value asks for no synchronisation.
            self._streams.add(stream or cuda.LEGACY_STREAM)
        # NumPy writes the capsule and owns the tensor through it, but never reads the memory.
        kind, data = f"<u{self.dtype.itemsize}", (self._address, False)
        interface = {"version": 3, "shape": self.shape, "typestr": kind, "data": data}
        holder = SimpleNamespace(__array_interface__=interface, tensor=self)
        capsule = np.asarray(holder).__dlpack__(max_version=options.get("max_version"))
        dlpack.relabel(capsule, self.dtype, (dlpack.CUDA, 0))
        return capsule


def download(gpu: Gpu, address: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    array = np.empty(shape, dtype)
    with gpu.turn():
        gpu.read(array.ctypes.data, address, array.nbytes)
    return array


def owning(gpu: Gpu, chunk: Chunk, shape: tuple[int, ...], dtype: np.dtype) -> CudaTensor:
    """A tensor whose chunk goes back to the pool once nothing uses it."""
    tensor = CudaTensor(gpu, chunk.address, shape, dtype, None)
    weakref.finalize(tensor, gpu.later, _give_back, gpu, chunk, tensor._streams).atexit = False
    return tensor


def _give_back(gpu: Gpu, chunk: Chunk, streams: set[int]) -> None:
    for stream in streams:
        gpu.wait_for(stream)
    gpu.release(chunk)


def to_gpu(array: np.ndarray) -> CudaTensor:
    gpu = current_gpu()
    dense = array.astype(array.dtype.newbyteorder("="), order="C", copy=False)
    with gpu.turn():
        chunk = gpu.upload(dense)
        gpu.synchronize()
    return owning(gpu, chunk, dense.shape, dense.dtype)


def borrowed(gpu: Gpu, producer: Any) -> CudaTensor:
    """Another library's tensor. That library makes the GPU's stream wait until it is ready."""
    if isinstance(producer, CudaTensor):
        for stream in producer._streams:
            gpu.wait_for(stream)
        return producer
    if (number := producer.__dlpack_device__()[1]) != 0:
        raise ArgumentError(f"it is on GPU {number}, and the model runs on GPU 0")
    if hasattr(producer, "resolve_neg"):  # PyTorch exports such a view without its sign.
        producer = producer.detach().resolve_neg()
    capsule = producer.__dlpack__(stream=gpu.stream)
    address, shape, strides, dtype = dlpack.describe(capsule)
    tensor = CudaTensor(gpu, address, shape, numpy_dtype(dtype), capsule)
    dense = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    if strides and any(a != b and n > 1 for a, b, n in zip(strides, dense, shape, strict=True)):
        tensor._strides = strides
    return tensor
