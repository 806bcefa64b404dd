"""Turns the results of a compiled model into PyTorch's tensors and Python's numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from tensel.frontend.building.axes import inverse_permutation
from tensel.frontend.torch.complex_values import order_of_pairs
from tensel.frontend.torch.graph import Output
from tensel.runtime.cuda.tensor import CudaTensor
from tensel.runtime.values.torch_tensors import FIRST_GPU, as_array, with_lazy_signs
from tensel.torch_backend import gpu


def converter(output: Output, is_returned: bool) -> Callable[[np.ndarray | CudaTensor], Any]:
    """Makes an output a Python number, or a tensor on the device where it was traced.

    A tensor that is returned to the user is copied, because PyTorch can resize only its own memory.
    """
    if not isinstance(traced := output.source.meta["val"], torch.Tensor):
        return lambda result: np.asarray(result).item()
    # A traced tensor takes tens of microseconds to tell its device, so it is asked only once.
    is_cuda, dtype, is_complex = traced.is_cuda, traced.dtype, traced.is_complex()
    order = tuple(output.order or range(traced.ndim))
    back = inverse_permutation(order_of_pairs(order, traced))

    def shared(tensor: torch.Tensor) -> torch.Tensor:
        """A tensor that views a result's memory, in the traced dtype."""
        if is_complex and not tensor.numel():  # Its strides may be odd.
            return tensor.new_empty(tensor.shape[:-1], dtype=dtype)
        return (
            torch.view_as_complex(tensor.view(dtype.to_real()))
            if is_complex
            else tensor.view(dtype)
        )

    def convert(result: np.ndarray | CudaTensor) -> torch.Tensor:
        if is_cuda and isinstance(result, CudaTensor):
            if is_returned:
                shape = [result.shape[axis] for axis in back[: len(order)]]
                return gpu.copy_of(result, shape, order, dtype)
            return shared(gpu.as_tensor(result, dtype.to_real()).permute(back)).detach()
        array = np.asarray(result).transpose(back)
        if not is_cuda and not is_returned:
            return shared(torch.from_numpy(array.view(f"i{array.itemsize}")))
        tensor = torch.empty_permuted(array.shape[: len(order)], order, dtype=dtype, device="cpu")
        as_array(tensor)[...] = array
        # A model that was given no CUDA tensor returns all its results on the host.
        return tensor.to(FIRST_GPU) if is_cuda else tensor

    # What PyTorch runs later, such as `imag`, may rely on the lazy signs that it traced.
    signs = traced.is_conj(), traced.is_neg()
    return (lambda result: with_lazy_signs(convert(result), *signs)) if any(signs) else convert
