"""Turns the results of a compiled model into PyTorch's tensors and Python's numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from tensel.frontend.building.axes import inverse_permutation
from tensel.frontend.torch.graph import Output
from tensel.runtime.cuda.tensor import CudaTensor
from tensel.runtime.values.torch_tensors import FIRST_GPU, as_array
from tensel.torch_backend import gpu


def converter(output: Output, is_returned: bool) -> Callable[[np.ndarray | CudaTensor], Any]:
    """Makes an output a Python number, or a tensor on the device where it was traced.

    A tensor that is returned to the user is copied, because PyTorch can resize only its own memory.
    """
    if not isinstance(traced := output.source.meta["val"], torch.Tensor):
        return lambda result: np.asarray(result).item()
    # A traced tensor takes tens of microseconds to tell its device, so it is asked only once.
    is_cuda, dtype = traced.is_cuda, traced.dtype
    order = tuple(output.order or range(traced.ndim))
    back = inverse_permutation(order)

    def convert(result: np.ndarray | CudaTensor) -> torch.Tensor:
        if is_cuda and isinstance(result, CudaTensor):
            if is_returned:
                return gpu.copy_of(result, [result.shape[axis] for axis in back], order, dtype)
            return gpu.as_tensor(result, dtype).permute(back).detach()
        array = np.asarray(result).transpose(back)
        if not is_cuda and not is_returned:
            return torch.from_numpy(array.view(f"i{array.itemsize}")).view(dtype)
        tensor = torch.empty_permuted(array.shape, order, dtype=dtype, device="cpu")
        as_array(tensor)[...] = array
        # A model that was given no CUDA tensor returns all its results on the host.
        return tensor.to(FIRST_GPU) if is_cuda else tensor

    return convert
