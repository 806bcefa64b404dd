"""PyTorch's tensors as NumPy arrays and back, in the same memory."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from tensel.error import ModelError, UnsupportedError
from tensel.ir import dtype as dtypes

# NumPy lacks these, so they cross as integers of their width.
_CARRIERS = {1: torch.uint8, 2: torch.int16}


def dtype_name(dtype: torch.dtype) -> str:
    name = str(dtype).removeprefix("torch.")
    try:
        return dtypes.canonical(name)
    except ModelError:
        raise UnsupportedError(f"the dtype {name}") from None


def check_plain(tensor: torch.Tensor) -> None:
    if tensor.device.type != "cpu":
        raise UnsupportedError(f"a tensor on the device {tensor.device.type}")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise UnsupportedError("a sparse or nested tensor")


def as_array(tensor: torch.Tensor) -> np.ndarray:
    array: np.ndarray
    try:
        array = tensor.detach().numpy()
    except (RuntimeError, TypeError):
        check_plain(tensor)
        dtype, plain = dtypes.to_numpy(dtype_name(tensor.dtype)), tensor.detach().resolve_neg()
        array = plain.view(_CARRIERS.get(dtype.itemsize, plain.dtype)).numpy().view(dtype)
    return array


def as_tensor(array: np.ndarray) -> Any:
    if array.dtype.isbuiltin == 1:
        return torch.from_numpy(array)
    carrier = array.view(dtype_name(_CARRIERS[array.itemsize]))
    return torch.from_numpy(carrier).view(getattr(torch, array.dtype.name))
