"""Launching a sequence of kernels, one by one or as a CUDA graph."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensel.runtime.cuda.device import Gpu
from tensel.runtime.platform import cuda


class Launch(NamedTuple):
    function: int
    # The sizes of the grid and of a block in x, y and z, and the bytes of shared memory.
    sizes: Sequence[int]
    # A word for each parameter.
    arguments: list[int]
    # The parameters after those, from `tensor_map`.
    maps: list[np.ndarray]


def tensor_map(gpu: Gpu, address: int, axes: Sequence[Sequence[int]]) -> np.ndarray:
    """Encodes a tensor for box copies. Each axis is its extent, its stride and the box's size."""
    (extents, strides, box), rank = zip(*axes, strict=True), len(axes)
    room = np.empty(2 * cuda.TENSOR_MAP_BYTES, np.uint8)  # The map must be aligned.
    encoded = room[-room.ctypes.data % cuda.TENSOR_MAP_BYTES :][: cuda.TENSOR_MAP_BYTES]
    gpu.driver.call(
        "cuTensorMapEncodeTiled",
        *(encoded.ctypes.data, cuda.UNSIGNED_OF_SIZE[strides[0]], rank, address),
        (ctypes.c_uint64 * rank)(*extents),
        (ctypes.c_uint64 * rank)(*strides[1:]),
        (ctypes.c_uint * rank)(*box),
        (ctypes.c_uint * rank)(*[1] * rank),
        *(0, cuda.SWIZZLE_128_BYTES, cuda.L2_PROMOTION_128_BYTES, 0),
    )
    return encoded


def _parameters(launch: Launch) -> Any:
    """The array of pointers to the arguments that the driver takes. It keeps them alive."""
    count = len(launch.arguments)
    words = (ctypes.c_int64 * count)(*launch.arguments)
    start = ctypes.addressof(words)
    places = [*range(start, start + 8 * count, 8), *(each.ctypes.data for each in launch.maps)]
    pointers: Any = (ctypes.c_void_p * len(places))(*places)
    pointers.kept = words, launch.maps
    return pointers


def launch_now(gpu: Gpu, launch: Launch) -> None:
    settings = launch.function, *launch.sizes, gpu.stream
    gpu.driver.call("cuLaunchKernel", *settings, _parameters(launch), None)


def _node(launch: Launch) -> cuda.KernelNode:
    grid, block, shared_bytes = tuple(launch.sizes[:3]), tuple(launch.sizes[3:6]), launch.sizes[6]
    return cuda.KernelNode(launch.function, grid, block, shared_bytes, _parameters(launch))


class Graph:
    """Kernels that run one after another, and that one call of the driver launches."""

    def __init__(self, gpu: Gpu, launches: Sequence[Launch]) -> None:
        self._gpu, driver = gpu, gpu.driver
        self._graph, self._nodes = driver.get("cuGraphCreate", 0), list[int]()
        try:
            for launch in launches:
                after = (ctypes.c_void_p * len(self._nodes[-1:]))(*self._nodes[-1:])
                settings = self._graph, after if self._nodes else None, len(after), _node(launch)
                self._nodes.append(driver.get("cuGraphAddKernelNode_v2", *settings))
            self._executable = driver.get("cuGraphInstantiateWithFlags", self._graph, 0)
        except BaseException:
            driver.call("cuGraphDestroy", self._graph)
            raise

    def update(self, position: int, launch: Launch) -> None:
        settings = self._executable, self._nodes[position], _node(launch)
        self._gpu.driver.call("cuGraphExecKernelNodeSetParams_v2", *settings)

    def launch(self) -> None:
        self._gpu.driver.call("cuGraphLaunch", self._executable, self._gpu.stream)

    def destroy(self) -> None:
        self._gpu.driver.call("cuGraphExecDestroy", self._executable)
        self._gpu.driver.call("cuGraphDestroy", self._graph)
