"""Runs small PTX programs on the simulated GPU."""

import ctypes
import functools
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tensel.testing import simulated_cuda


def program(body, arrays=1, declarations="", directives="", params="", target="sm_90a"):
    """The kernel `k`, with its arrays in %a0.., its thread in %t, and its global index in %i."""
    signature = ", ".join([f".param .u64 p{i}" for i in range(arrays)] + [params] * bool(params))
    return f"""
.version 8.0
.target {target}
.address_size 64
{declarations}
.visible .entry k({signature}) {directives}
{{
  .reg .pred %p<4>; .reg .b16 %h<4>; .reg .b32 %r<32>, %t, %i; .reg .b64 %d<8>, %a<5>;
  {"".join(f"ld.param.u64 %a{i}, [p{i}];" for i in range(arrays))}
  mov.u32 %t, %tid.x; mov.u32 %r0, %ctaid.x; mov.u32 %r1, %ntid.x; mad.lo.u32 %i, %r0, %r1, %t;
  {body}
  ret;
}}
"""


def element(array, size=4):
    """Puts the address of the array's element %i in %d0."""
    return f"mad.wide.u32 %d0, %i, {size}, %a{array};"


# Stores %r1 as the thread's element of the first array.
RESULT = f"{element(0)} st.global.u32 [%d0], %r1;"


@functools.cache
def assemble(text):
    """Checks that a test's program is real PTX, where NVIDIA's assembler is installed."""
    if shutil.which("ptxas"):
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "k.ptx")).write_text(text)
            subprocess.run(["ptxas", "-arch=sm_90a", "-o", os.devnull, path], check=True)


@contextmanager
def current_gpu(*args, **options):
    with simulated_cuda(*args, **options) as gpu:
        gpu.driver.call("cuCtxPushCurrent_v2", gpu.driver.get("cuDevicePrimaryCtxRetain", 0))
        yield gpu


def upload(gpu, array):
    address = gpu.driver.get("cuMemAlloc_v2", array.nbytes)
    gpu.driver.call("cuMemcpyHtoDAsync_v2", address, array.ctypes.data, array.nbytes, None)
    return address


def download(gpu, address, like):
    array = np.empty_like(like)
    gpu.driver.call("cuMemcpyDtoHAsync_v2", array.ctypes.data, address, array.nbytes, None)
    return array


def load(gpu, text):
    library = gpu.driver.get("cuLibraryLoadData", text.encode(), *(None, None, 0) * 2)
    module = gpu.driver.get("cuLibraryGetModule", library)
    return gpu.driver.get("cuModuleGetFunction", module, b"k")


def pointers_to(values):
    pointers = (ctypes.c_void_p * len(values))(*[each.ctypes.data for each in values])
    pointers.values = values
    return pointers


def launch(gpu, function, addresses, threads=32, blocks=1, shared=0, by_value=()):
    params = pointers_to([np.array(each, np.uint64) for each in addresses] + list(by_value))
    shape = blocks, 1, 1, threads, 1, 1
    gpu.driver.call("cuLaunchKernel", function, *shape, shared, None, params, None)


def run(body, *arrays, threads=32, blocks=1, shared=0, seed=0, declarations=""):
    """The first array after the launch. If none is given, it has an int32 for each thread."""
    arrays = [np.ascontiguousarray(a) for a in arrays or [np.zeros(threads * blocks, np.int32)]]
    assemble(text := program(body, len(arrays), declarations))
    with current_gpu(seed=seed) as gpu:
        addresses = [upload(gpu, each) for each in arrays]
        launch(gpu, load(gpu, text), addresses, threads, blocks, shared)
        return download(gpu, addresses[0], arrays[0])
