"""NumPy arrays that view the memory of PyTorch's tensors.

`Tensor.numpy` is not used: after it, the tensor's storage can never be resized. A complex
tensor is viewed as its pairs: real numbers, with a last axis for the two parts.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from types import SimpleNamespace

import numpy as np
import torch

from tensel.error import ArgumentError, UnsupportedError
from tensel.runtime.values.marshal import numpy_dtype

FIRST_GPU = torch.device("cuda", 0)


def check_plain(tensor: torch.Tensor) -> None:
    """Refuses a tensor that is not an ordinary strided one, on the CPU or NVIDIA's first GPU."""
    if tensor.is_cuda and torch.version.hip:  # PyTorch calls AMD's GPUs "cuda" too.
        raise UnsupportedError("a tensor on a GPU of AMD")
    if not tensor.is_cpu and tensor.device != FIRST_GPU:
        raise UnsupportedError(f"a tensor on the device {tensor.device}")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise UnsupportedError("a sparse or nested tensor")


@cache
def element_dtype(dtype: torch.dtype) -> np.dtype:
    name = str(dtype).removeprefix("torch.")
    try:
        return numpy_dtype(name)
    except TypeError:
        raise UnsupportedError(f"the dtype {name}") from None


def check_address(address: int, shape: Sequence[int]) -> None:
    if not address and 0 not in shape:
        raise ArgumentError("a tensor has elements, but no memory that holds them")


def array_at(
    shape: Sequence[int],
    strides: Sequence[int],
    dtype: torch.dtype,
    address: int,
    owner: object = None,
) -> np.ndarray:
    """A view of `address`, with strides in elements. It keeps `owner` alive, and nothing else."""
    if dtype.is_complex:
        shape, strides = [*shape, 2], [*(2 * stride for stride in strides), 1]
    element = element_dtype(dtype.to_real())
    if 0 in shape:
        return np.empty(shape, element)
    check_address(address, shape)
    interface = {
        "version": 3,
        "data": (address, False),
        "shape": tuple(shape),
        "strides": tuple([stride * element.itemsize for stride in strides]),
        "typestr": f"V{element.itemsize}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).view(element)


def has_lazy_sign(tensor: torch.Tensor) -> bool:
    """Whether a tensor's elements are the negatives or the conjugates of what its memory holds."""
    return bool(tensor.is_neg() or tensor.is_conj())


def with_lazy_signs(tensor: torch.Tensor, is_conj: bool, is_neg: bool) -> torch.Tensor:
    """The same elements, conjugated or negated lazily. `tensor` has no lazy sign itself."""
    tensor = tensor.conj_physical().conj() if is_conj else tensor
    return tensor.neg()._neg_view() if is_neg else tensor


def as_real_tensor(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor without gradient or lazy sign, and for a complex one its pairs."""
    plain = tensor.detach().resolve_conj().resolve_neg()
    return torch.view_as_real(plain) if plain.is_complex() else plain


def as_array(tensor: torch.Tensor) -> np.ndarray:
    """An array that views the tensor's memory. It is valid until the storage is resized.

    A tensor that PyTorch negates or conjugates lazily is copied first.
    """
    check_plain(tensor)
    if tensor.is_cuda:
        raise UnsupportedError("a tensor on the GPU, where one on the CPU is needed")
    if has_lazy_sign(tensor):
        tensor = tensor.resolve_conj().resolve_neg()
    layout = tensor.shape, tensor.stride(), tensor.dtype
    return array_at(*layout, tensor.data_ptr(), tensor.untyped_storage())


def on_host(tensor: torch.Tensor) -> np.ndarray:
    """Like `as_array`, but a tensor on the GPU is copied to the host first."""
    check_plain(tensor)
    return as_array(tensor.detach().cpu() if tensor.is_cuda else tensor)


def footprint(tensor: torch.Tensor) -> np.ndarray:
    """An array at the tensor's addresses, for tests of overlap. It must never be read.

    CUDA gives the host and the GPUs one address space, so tensors on any devices can be compared.
    """
    return array_at(tensor.shape, tensor.stride(), tensor.dtype, tensor.data_ptr())
