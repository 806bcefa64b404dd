"""The calls of NVIDIA's driver that Tensel makes. The library is loaded when it is first needed.

Names, types and constants are those of `cuda.h` from CUDA 12.0 on.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Mapping
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_ulonglong, c_void_p
from typing import Any

from tensel.error import AllocationError, TenselError, UnsupportedError

# Code for sm_80 also runs on every later GPU. Code for sm_90a runs on Hopper alone.
ARCHITECTURES = ("sm_80", "sm_90a")

OUT_OF_MEMORY = 2

# Attributes of a device.
MULTIPROCESSORS, CAPABILITY_MAJOR, CAPABILITY_MINOR = 16, 75, 76
# The attribute of a function that lets it have more than 48 KiB of shared memory.
MAX_DYNAMIC_SHARED_BYTES = 8
STREAM_NON_BLOCKING, EVENT_WITHOUT_TIMING = 1, 2
# The handle of the stream that libraries use unless they are told otherwise.
LEGACY_STREAM = 1
# The size of a tensor map, its code for elements of each size, and two of its settings.
TENSOR_MAP_BYTES, UNSIGNED_OF_SIZE = 128, {1: 0, 2: 1, 4: 2, 8: 4}
SWIZZLE_128_BYTES, L2_PROMOTION_128_BYTES = 3, 2


class KernelNode(ctypes.Structure):
    """`CUDA_KERNEL_NODE_PARAMS_v2`: one launch in a graph."""

    _fields_ = (
        ("function", c_void_p),
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("params", POINTER(c_void_p)),
        ("extra", c_void_p),
        ("kernel", c_void_p),
        ("context", c_void_p),
    )


_Handle, _Address, _NewHandle = c_void_p, c_uint64, POINTER(c_void_p)

# The parameters of each function. All return a status, which is 0 for success.
PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuGetErrorString": (c_int, POINTER(c_char_p)),
    "cuDeviceGet": (POINTER(c_int), c_int),
    "cuDeviceGetAttribute": (POINTER(c_int), c_int, c_int),
    "cuDevicePrimaryCtxRetain": (_NewHandle, c_int),
    "cuCtxPushCurrent_v2": (_Handle,),
    "cuCtxPopCurrent_v2": (_NewHandle,),
    "cuCtxSynchronize": (),
    # The library, its code, and two lists of options, each as names, values and a count.
    "cuLibraryLoadData": (_NewHandle, c_char_p, *(c_void_p, c_void_p, c_uint) * 2),
    "cuLibraryGetModule": (_NewHandle, _Handle),
    "cuLibraryUnload": (_Handle,),
    "cuModuleGetFunction": (_NewHandle, _Handle, c_char_p),
    "cuFuncSetAttribute": (_Handle, c_int, c_int),
    "cuMemAlloc_v2": (POINTER(_Address), c_size_t),
    "cuMemFree_v2": (_Address,),
    "cuMemcpyHtoDAsync_v2": (_Address, c_void_p, c_size_t, _Handle),
    "cuMemcpyDtoHAsync_v2": (c_void_p, _Address, c_size_t, _Handle),
    "cuMemcpyDtoDAsync_v2": (_Address, _Address, c_size_t, _Handle),
    "cuStreamCreate": (_NewHandle, c_uint),
    "cuStreamDestroy_v2": (_Handle,),
    "cuStreamSynchronize": (_Handle,),
    "cuStreamWaitEvent": (_Handle, _Handle, c_uint),
    "cuEventCreate": (_NewHandle, c_uint),
    "cuEventRecord": (_Handle, _Handle),
    "cuEventDestroy_v2": (_Handle,),
    # The function, its grid, its block, its shared bytes, the stream, the parameters, and null.
    "cuLaunchKernel": (_Handle, *[c_uint] * 7, _Handle, POINTER(c_void_p), c_void_p),
    "cuGraphCreate": (_NewHandle, c_uint),
    "cuGraphDestroy": (_Handle,),
    "cuGraphAddKernelNode_v2": (_NewHandle, _Handle, _NewHandle, c_size_t, POINTER(KernelNode)),
    "cuGraphInstantiateWithFlags": (_NewHandle, _Handle, c_ulonglong),
    "cuGraphExecKernelNodeSetParams_v2": (_Handle, _Handle, POINTER(KernelNode)),
    "cuGraphLaunch": (_Handle, _Handle),
    "cuGraphExecDestroy": (_Handle,),
    # The map, its dtype, its rank, the tensor's address, dimensions and strides in bytes, the box,
    # the element strides, and four settings: interleaving, swizzle, L2 promotion and fill.
    "cuTensorMapEncodeTiled": (
        *(c_void_p, c_int, c_uint, c_void_p),
        *(POINTER(c_uint64), POINTER(c_uint64), POINTER(c_uint), POINTER(c_uint)),
        *[c_int] * 4,
    ),
}


class Driver:
    """The driver's functions, with a status other than success raised as an error."""

    def __init__(self, functions: Mapping[str, Callable[..., int]]) -> None:
        self._functions = functions
        self.call("cuInit", 0)

    def call(self, name: str, *args: Any) -> None:
        if status := self._functions[name](*args):
            self._functions["cuGetErrorString"](status, ctypes.byref(text := c_char_p()))
            reason = (text.value or b"unknown error").decode(errors="replace")
            error = AllocationError if status == OUT_OF_MEMORY else TenselError
            raise error(f"the CUDA driver reports from {name}: {reason}")

    def get(self, name: str, *args: Any) -> int:
        """Calls a function that gives a handle, an address or a number in its first parameter."""
        result = PROTOTYPES[name][0]._type_()
        self.call(name, ctypes.byref(result), *args)
        return int(result.value or 0)


def _load_library() -> Driver:
    try:
        library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        functions = {
            name: ctypes.CFUNCTYPE(c_int, *params)((name, library))
            for name, params in PROTOTYPES.items()
        }
    except OSError:
        raise UnsupportedError("there is no NVIDIA driver here: libcuda is not installed") from None
    except AttributeError:
        raise UnsupportedError("the NVIDIA driver is too old: Tensel needs CUDA 12.0") from None
    return Driver(functions)


# The last is the driver in use. `tensel.testing.simulated_cuda` appends its own for a while.
DRIVERS: list[Driver] = []


def driver() -> Driver:
    if not DRIVERS:
        DRIVERS.append(_load_library())
    return DRIVERS[-1]


def usable_architectures() -> tuple[str, ...]:
    """The architectures whose code the first GPU runs, the best last."""
    cuda = driver()
    device = cuda.get("cuDeviceGet", 0)
    attributes = CAPABILITY_MAJOR, CAPABILITY_MINOR
    major, minor = (cuda.get("cuDeviceGetAttribute", each, device) for each in attributes)
    if major < 8:
        raise UnsupportedError(
            f"the GPU has compute capability {major}.{minor}, and Tensel needs 8.0"
        )
    return ARCHITECTURES if (major, minor) == (9, 0) else ARCHITECTURES[:1]


def best_architecture() -> str:
    return usable_architectures()[-1]
