"""Tensors in a GPU's memory, which come from and go to other libraries by DLPack."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from tensel.error import ArgumentError
from tensel.runtime.artifact import Devices, Spec, TensorSpec
from tensel.runtime.cuda.device import Chunk, Gpu, current_gpu
from tensel.runtime.native.abi import DEVICE_ALIGNMENT
from tensel.runtime.platform import cuda
from tensel.runtime.values import dlpack, marshal
from tensel.runtime.values.tensor import Device


class CudaTensor:
    """A tensor on the GPU. `torch.from_dlpack` and its like share it, and `numpy` copies it."""

    device = Device("cuda", 0)

    def __init__(
        self, gpu: Gpu, address: int, shape: tuple[int, ...], dtype: np.dtype, owner: Any
    ) -> None:
        self.shape, self.dtype = shape, dtype
        self._gpu, self._address, self._owner = gpu, address, owner
        # In elements, if the tensor is not dense and in row-major order.
        self._strides: tuple[int, ...] | None = None
        self._is_read_only = False
        # The streams on which other libraries may be using it.
        self._streams: set[int] = set()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_writable(self) -> bool:
        """Whether Tensel can write to it. That needs a dense tensor."""
        return self._strides is None and not self._is_read_only

    @property
    def is_usable_in_place(self) -> bool:
        """Whether it is dense and aligned, as kernels need. An empty one's address may be null."""
        is_aligned = self._address != 0 and self._address % DEVICE_ALIGNMENT == 0
        return self._strides is None and is_aligned

    def __repr__(self) -> str:
        return f"<{self.dtype.name} tensor of shape {self.shape} on the GPU>"

    def __str__(self) -> str:
        return str(self.numpy())

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __float__(self) -> float:
        return float(self.numpy())

    def __int__(self) -> int:
        return int(self.numpy())

    def __reduce__(self) -> tuple[Any, ...]:
        return to_gpu, (self.numpy(),)

    def _span(self) -> range:
        """The addresses from the lowest element to the end of the highest."""
        if self._strides is None:
            return range(self._address, self._address + self.nbytes)
        size, axes = self.dtype.itemsize, zip(self.shape, self._strides, strict=True)
        reaches = [(extent - 1) * step * size for extent, step in axes]
        start = self._address + sum(min(reach, 0) for reach in reaches)
        return range(start, start + sum(map(abs, reaches)) + size)

    def may_share(self, other: Any) -> bool:
        """Whether `other` is a tensor on the GPU whose memory may overlap this one's."""
        if not isinstance(other, CudaTensor):
            return False
        a, b = self._span(), other._span()
        return max(a.start, b.start) < min(a.stop, b.stop)

    def read_only(self) -> CudaTensor:
        """A view that refuses `copyfrom`, and tells DLPack's consumers not to write."""
        view = CudaTensor(self._gpu, self._address, self.shape, self.dtype, self)
        view._strides, view._streams, view._is_read_only = self._strides, self._streams, True
        return view

    def is_same_view(self, other: Any) -> bool:
        fields = ("_address", "shape", "dtype", "_strides")
        return all(getattr(self, name) == getattr(other, name, None) for name in fields)

    def numpy(self) -> np.ndarray:
        """A copy in the host's memory."""
        return np.asarray(self.__array__(), order="C")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """A copy in the host's memory, with the same strides."""
        if copy is False:
            raise ValueError("a tensor on the GPU cannot become an array without a copy")
        gpu, span, size = self._gpu, self._span(), self.dtype.itemsize
        with gpu.turn():
            gpu.wait_for_past_users(self._streams)
            if self._strides is None:
                return np.asarray(download(gpu, self._address, self.shape, self.dtype), dtype)
            data = download(gpu, span.start, (len(span),), np.dtype(np.uint8))
        steps = [step * size for step in self._strides]
        array = np.ndarray(self.shape, self.dtype, data, self._address - span.start, steps)
        return np.asarray(array, dtype)

    def copyfrom(self, source_array: Any) -> Self:
        """Takes the elements of an array or a tensor of the same shape."""
        source: Any = borrowed(source_array) if dlpack.is_on_gpu(source_array) else source_array
        if np.shape(source) != self.shape:
            raise ArgumentError(f"cannot copy shape {np.shape(source)} into {self.shape}")
        if not self.is_writable:
            raise ArgumentError("cannot copy into a tensor that is read-only or not dense")
        is_direct = (
            isinstance(source, CudaTensor)
            and (source.dtype, source._strides) == (self.dtype, None)
            and not self.may_share(source)
        )
        if not is_direct:
            source = np.asarray(source, self.dtype, order="C")
        with (gpu := self._gpu).turn():
            try:
                gpu.wait_for_past_users(self._streams.union(source._streams if is_direct else ()))
                if is_direct:
                    gpu.copy(self._address, source._address, self.nbytes)
                else:
                    gpu.write_array(self._address, source)
            finally:
                gpu.synchronize()
        return self

    def copy_on(self, stream: int, target: int) -> None:
        """Starts a copy of a dense tensor to an address, on another library's stream."""
        self._streams.add(stream)
        with self._gpu.turn():
            self._gpu.copy(target, self._address, self.nbytes, stream)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, 0

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Every call of Tensel waits for its work, so the consumer's stream need not."""
        if dl_device == (dlpack.CPU, 0) and copy is not False:
            return self.numpy().__dlpack__(max_version=max_version)
        if dl_device not in (None, (dlpack.CUDA, 0)):
            raise BufferError("the tensor is on GPU 0: call numpy() to copy it")
        tensor = to_gpu(self) if copy else self
        tensor._streams.add(stream or cuda.LEGACY_STREAM)
        # NumPy writes the capsule and owns the tensor through it, but never reads the memory.
        size, strides = self.dtype.itemsize, tensor._strides
        interface = {
            "version": 3,
            "shape": self.shape,
            "strides": strides and tuple(step * size for step in strides),
            "typestr": f"<u{size}",
            # Before version 1, a capsule cannot say that it is read-only.
            "data": (tensor._address, tensor._is_read_only and (max_version or (0,))[0] > 0),
        }
        holder = SimpleNamespace(__array_interface__=interface, tensor=tensor)
        capsule = np.asarray(holder).__dlpack__(max_version=max_version)
        dlpack.relabel(capsule, self.dtype, (dlpack.CUDA, 0))
        return capsule


def download(gpu: Gpu, address: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    with gpu.turn():
        return gpu.read_array(address, shape, dtype)


def owning(gpu: Gpu, chunk: Chunk, shape: tuple[int, ...], dtype: np.dtype) -> CudaTensor:
    """A tensor whose chunk goes back to the pool once nothing uses it."""
    tensor = CudaTensor(gpu, chunk.address, shape, dtype, None)
    weakref.finalize(tensor, gpu.later, _give_back, gpu, chunk, tensor._streams).atexit = False
    return tensor


def _give_back(gpu: Gpu, chunk: Chunk, streams: set[int]) -> None:
    gpu.wait_for_past_users(streams)
    gpu.release(chunk)


def empty_on_gpu(shape: tuple[int, ...], dtype: np.dtype) -> CudaTensor:
    if min(shape, default=0) < 0:
        raise ArgumentError(f"a dimension cannot be negative, but got {min(shape)}")
    if dtype.kind in "OSUcMm" or dtype.fields:
        raise ArgumentError(f"a tensor on the GPU needs a real or boolean dtype, not {dtype}")
    with (gpu := current_gpu()).turn():
        gpu.begin_call()
        return owning(gpu, gpu.acquire(math.prod(shape) * dtype.itemsize), shape, dtype)


def extended_on_gpu(
    start: CudaTensor | None, shape: tuple[int, ...], dtype: np.dtype
) -> CudaTensor:
    """A new tensor that begins with as many of a dense one's bytes as fit. The rest is not set."""
    tensor = empty_on_gpu(shape, dtype)
    if start is not None:
        with (gpu := tensor._gpu).turn():
            gpu.wait_for_past_users(start._streams)
            gpu.copy(tensor._address, start._address, min(start.nbytes, tensor.nbytes))
            gpu.synchronize()
    return tensor


def to_gpu(source: np.ndarray | CudaTensor) -> CudaTensor:
    """A dense copy on the GPU. Pickles name this function, so it keeps its name."""
    return empty_on_gpu(source.shape, source.dtype.newbyteorder("=")).copyfrom(source)


def borrowed(producer: Any) -> CudaTensor:
    """Another library's tensor. That library makes the GPU's stream wait until it is ready."""
    gpu = current_gpu()
    if isinstance(producer, CudaTensor):
        if producer._gpu is not gpu:
            raise BufferError("it is on another GPU, such as a simulated one")
        return producer
    if (number := producer.__dlpack_device__()[1]) != 0:
        raise BufferError(f"it is on GPU {number}, and Tensel runs on GPU 0")
    if hasattr(producer, "resolve_neg"):  # PyTorch exports such a view without its sign.
        producer = producer.detach().resolve_neg()
    try:
        capsule = producer.__dlpack__(stream=gpu.stream, max_version=(1, 0))
    except TypeError:  # The protocol says to ask a producer from before its versions again.
        capsule = producer.__dlpack__(stream=gpu.stream)
    address, shape, strides, dtype, is_read_only = dlpack.describe(capsule)
    tensor = CudaTensor(gpu, address, shape, marshal.numpy_dtype(dtype), capsule)
    tensor._is_read_only = is_read_only
    if tensor.size and not address:
        raise BufferError("it has elements, but no memory that holds them")
    if tensor.size and strides:
        dense = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        if any(a != b and n > 1 for a, b, n in zip(strides, dense, shape, strict=True)):
            tensor._strides = strides
    return tensor


def conform(value: Any, spec: Spec, place: str = "") -> Any:
    """`marshal.conform`, with each tensor that is on the GPU as a `CudaTensor`."""
    if type(value) is CudaTensor and type(spec) is TensorSpec and spec.dtype:  # The usual case.
        has_the_rank = spec.shape is not None and len(value.shape) == len(spec.shape)
        has_the_dtype = value.dtype == marshal.numpy_dtype(spec.dtype)
        if has_the_rank and has_the_dtype and value._gpu is current_gpu():
            return value
    return marshal.conform(value, spec, place, borrowed)


def tensors_in(value: Any) -> Iterator[np.ndarray | CudaTensor]:
    """The tensors in a value and its nested tuples."""
    if isinstance(value, tuple):
        for field in value:
            yield from tensors_in(field)
    elif isinstance(value, np.ndarray | CudaTensor):
        yield value


def placed(devices: Devices, value: Any, default: str = "") -> Any:
    """`value` with each tensor copied to its device, or else to `default`, unless it is there."""
    if type(value) is tuple:
        each = [devices] * len(value) if isinstance(devices, str) else devices
        return tuple(placed(*pair, default) for pair in zip(each, value, strict=True))
    if isinstance(value, CudaTensor) and (devices or default) == "cpu":
        return value.numpy()
    if isinstance(value, np.ndarray) and (devices or default) == "cuda":
        return to_gpu(value)
    return value
