"""Results as PyTorch's tensors, for comparison with its own."""

import torch


def as_tensor(array):
    """`torch.from_numpy`, for the dtypes of ml_dtypes too."""
    if array.dtype.kind == "c":
        return torch.from_numpy(array.copy())
    bits = torch.from_numpy(array.copy().view(f"i{array.itemsize}"))
    return bits.view(getattr(torch, array.dtype.name))
