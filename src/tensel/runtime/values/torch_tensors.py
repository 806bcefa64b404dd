"""NumPy arrays that view the memory of PyTorch's tensors.

`Tensor.numpy` is not used: after it, the tensor's storage can never be resized.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from types import SimpleNamespace

import numpy as np
import torch

from tensel.error import ArgumentError, UnsupportedError
from tensel.runtime.values.marshal import numpy_dtype


def check_plain(tensor: torch.Tensor) -> None:
    """Refuses a tensor that is not an ordinary strided one on the CPU."""
    if tensor.device.type != "cpu":
        raise UnsupportedError(f"a tensor on the device {tensor.device.type}")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise UnsupportedError("a sparse or nested tensor")


@cache
def _numpy_dtype(dtype: torch.dtype) -> np.dtype:
    name = str(dtype).removeprefix("torch.")
    try:
        return numpy_dtype(name)
    except TypeError:
        raise UnsupportedError(f"the dtype {name}") from None


def array_at(
    shape: Sequence[int],
    strides: Sequence[int],
    dtype: torch.dtype,
    address: int,
    owner: object = None,
) -> np.ndarray:
    """A view of `address`, with strides in elements. It keeps `owner` alive, and nothing else."""
    element = _numpy_dtype(dtype)
    if 0 in shape:
        return np.empty(shape, element)
    if not address:
        raise ArgumentError("a tensor has elements, but no memory that holds them")
    interface = {
        "version": 3,
        "data": (address, False),
        "shape": tuple(shape),
        "strides": tuple([stride * element.itemsize for stride in strides]),
        "typestr": f"V{element.itemsize}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).view(element)


def as_array(tensor: torch.Tensor) -> np.ndarray:
    """An array that views the tensor's memory. It is valid until the storage is resized.

    A tensor that PyTorch negates or conjugates lazily is copied first.
    """
    check_plain(tensor)
    if tensor.is_neg() or tensor.is_conj():
        tensor = tensor.resolve_conj().resolve_neg()
    layout = tensor.shape, tensor.stride(), tensor.dtype
    return array_at(*layout, tensor.data_ptr(), tensor.untyped_storage())
