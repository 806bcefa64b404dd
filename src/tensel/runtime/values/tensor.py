"""`Tensor` and `Device`, with the names and methods that TVM programs use."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from tensel.error import ArgumentError, TenselError
from tensel.runtime.platform.cuda import usable_architectures
from tensel.runtime.values.marshal import ShapeTuple


class Device(NamedTuple):
    """Where tensors live: "cpu" or "cuda", and a number."""

    kind: str
    index: int  # type: ignore[assignment]

    @property
    def exist(self) -> bool:
        """Whether Tensel can run on it. Of the GPUs, it uses only the first."""
        try:
            return self.kind == "cpu" or (self == cuda() and bool(usable_architectures()))
        except TenselError:
            return False

    def sync(self) -> None:
        """Does nothing, since every call of Tensel waits for its work."""


def cpu(dev_id: int = 0) -> Device:
    """The host."""
    return Device("cpu", dev_id)


def cuda(dev_id: int = 0) -> Device:
    """An NVIDIA GPU. The driver is needed only once a tensor is put there."""
    return Device("cuda", dev_id)


class Tensor(np.ndarray):
    """A NumPy array with TVM's methods. It shares the memory of the array it is made from."""

    def __new__(cls, array: Any) -> Self:
        return np.asarray(array).view(cls)

    @property
    def device(self) -> Device:  # type: ignore[override]
        """The host."""
        return cpu()

    def numpy(self) -> np.ndarray:
        """A copy, as a plain array."""
        return np.array(self)

    def copyfrom(self, source_array: Any) -> Self:
        """Takes the elements of an array of the same shape."""
        if np.shape(source_array) != self.shape:
            raise ArgumentError(f"cannot copy shape {np.shape(source_array)} into {self.shape}")
        self[...] = source_array
        return self


def convert(value: Any) -> Any:
    """`value` with every array in it as a `Tensor`, and every list as a tuple."""
    if isinstance(value, np.ndarray):
        return Tensor(value)
    if isinstance(value, Mapping):
        return {key: convert(item) for key, item in value.items()}
    is_sequence = isinstance(value, tuple | list) and not isinstance(value, ShapeTuple | Device)
    return tuple(map(convert, value)) if is_sequence else value
