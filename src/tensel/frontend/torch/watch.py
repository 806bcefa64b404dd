"""Noticing that a weight has changed since it was packed."""

from __future__ import annotations

from collections.abc import Hashable

import torch

from tensel.runtime.torch_tensors import as_array

# Of a larger weight, so many elements are compared, evenly spread.
_WHOLE, _SAMPLES = 1024, 16


class Watch:
    """PyTorch counts the writes to a tensor, but not those through `.data` or a NumPy view. To
    see those too, some elements are compared.
    """

    def __init__(self, weight: torch.Tensor) -> None:
        elements = as_array(weight).transpose(weight.dim_order())
        if elements.size > _WHOLE and elements.flags.c_contiguous:
            elements = elements.reshape(-1)[:: elements.size // _SAMPLES + 1]
        elif elements.size > _WHOLE:
            elements = elements[*(slice(None, None, size // 2 + 1) for size in elements.shape)]
        self._elements, self._counts = elements, not weight.is_inference()
        self._mark = self._read(weight)

    def _read(self, weight: torch.Tensor) -> Hashable:
        return weight.data_ptr(), self._counts and weight._version, self._elements.tobytes()

    def has_changed(self, weight: torch.Tensor) -> bool:
        return self._read(weight) != self._mark
