"""PyTorch's tensors as NumPy arrays and back, in the same memory."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from tensel.error import UnsupportedError
from tensel.runtime.marshal import numpy_dtype

# NumPy lacks some dtypes, so they cross as integers of their width.
_CARRIERS = {1: "uint8", 2: "int16"}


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
        name = str(tensor.dtype).removeprefix("torch.")
        try:
            dtype = numpy_dtype(name)
        except TypeError:
            raise UnsupportedError(f"the dtype {name}") from None
        carrier = getattr(torch, _CARRIERS.get(dtype.itemsize, name))
        array = tensor.detach().resolve_conj().resolve_neg().view(carrier).numpy().view(dtype)
    return array


def as_tensor(array: np.ndarray) -> Any:
    if array.dtype.isbuiltin == 1:
        return torch.from_numpy(array)
    carrier = array.view(_CARRIERS[array.itemsize])
    return torch.from_numpy(carrier).view(getattr(torch, array.dtype.name))
