"""Gives a CPU build of PyTorch CUDA tensors, in the memory of Tensel's simulated GPU.

They are plain tensors with real device addresses, so `torch.compile` and DLPack treat them as on
hardware, and reading one from the host crashes. Each eager operator copies its operands to the CPU
and runs there. So this shows nothing of cuDNN's strides, or of the order of streams.
A device needs its number, as in "cuda:0", since there is no current one.
"""

import ctypes
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
from torch.utils import _pytree as pytree

from tensel.runtime.cuda.device import current_gpu
from tensel.runtime.cuda.tensor import CudaTensor, to_gpu
from tensel.runtime.values.torch_tensors import as_array

aten = torch.ops.aten
CPU = torch._C.DispatchKey.CPU
# Their CPU kernels touch no elements.
LAYOUT_OPERATORS = (
    *(aten.as_strided.default, aten.view.default, aten._reshape_alias.default),
    aten.unfold.default,
)
# These have one kernel for all devices, but it resizes tensors or asks for the device's libraries.
WHOLE_OPERATORS = (
    *("aten::arange", "aten::arange.start", "aten::arange.start_step", "aten::convolution"),
    "aten::copy_",
)


def _to_gpu(tensor):
    """A copy of a tensor's whole storage, viewed in the same way."""
    data = as_array(torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()))
    padded = np.concatenate([data, np.zeros(0 if data.size else 8, np.uint8)])
    flat = torch.from_dlpack(to_gpu(padded.view(as_array(tensor).dtype)))
    return flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).data


def _run_on_cpu(operator, *args, **kwargs):
    storages, originals = {}, {}

    def to_cpu(value):
        if isinstance(value, torch.device):
            return torch.device("cpu")
        if not getattr(value, "is_cuda", False):
            return value
        storage = value.untyped_storage()
        if (address := storage.data_ptr()) not in storages:
            data = CudaTensor(current_gpu(), address, (storage.nbytes(),), np.dtype("u1"), None)
            storages[address] = torch.tensor(data.numpy())
        copy = torch.empty(0, dtype=value.dtype)
        copy.set_(
            storages[address].untyped_storage(), value.storage_offset(), value.shape, value.stride()
        )
        return copy

    def remembered(value):
        originals[id(copy := to_cpu(value))] = value
        return copy

    cpu_args, cpu_kwargs = pytree.tree_map(remembered, (args, kwargs))
    result = operator(*cpu_args, **cpu_kwargs)
    if operator._schema.is_mutable:
        with (gpu := current_gpu()).turn():
            for address, data in storages.items():
                gpu.write(address, data.data_ptr(), data.nbytes)
    place = (lambda x: x) if kwargs.get("device") == torch.device("cpu") else _to_gpu
    return pytree.tree_map_only(
        torch.Tensor, lambda x: originals[id(x)] if id(x) in originals else place(x), result
    )


def _lacks_kernel(name):
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    is_per_device = name in WHOLE_OPERATORS or has_kernel(name, "CPU")
    return name.startswith("aten::") and is_per_device and not has_kernel(name, "CUDA")


@contextmanager
def _device_guard():
    """PyTorch needs a guard for each kind of device. That of "meta" does nothing, so it serves."""
    library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libc10.so"))
    guards = (ctypes.c_void_p * 16).in_dll(library, "_ZN3c104impl26device_guard_impl_registryE")
    kinds = torch._C._autograd.DeviceType
    before, guards[int(kinds.CUDA)] = guards[int(kinds.CUDA)], guards[int(kinds.Meta)]
    try:
        yield
    finally:
        guards[int(kinds.CUDA)] = before


@contextmanager
def cuda_tensors():
    """Use it within `simulated_cuda`."""
    stand_ins = {
        "_lazy_init": lambda: None,
        "current_device": lambda: 0,
        "current_stream": lambda device=None: SimpleNamespace(cuda_stream=0),
        "ExternalStream": lambda handle: SimpleNamespace(cuda_stream=0),
        "get_rng_state": lambda device=None: None,
        "set_rng_state": lambda state, device=None: None,
        "is_current_stream_capturing": lambda: False,
        "synchronize": lambda device=None: None,
    }
    with ExitStack() as stack:
        stack.enter_context(_device_guard())
        stack.enter_context(mock.patch.multiple(torch.cuda, **stand_ins))
        library = stack.enter_context(torch.library._scoped_library("aten", "IMPL"))
        for operator in LAYOUT_OPERATORS:
            library.impl(operator, partial(operator._op_dk, CPU), "CUDA")
        for name in torch._C._dispatch_get_all_op_names():
            if _lacks_kernel(name):
                packet, _, overload = name.removeprefix("aten::").partition(".")
                operator = getattr(getattr(aten, packet), overload or "default")
                library.impl(operator, partial(_run_on_cpu, operator), "CUDA")
        yield
