"""`Tensor` and `Device`, with the names and methods that TVM programs use."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from tensel.error import ArgumentError, TenselError
from tensel.runtime.platform.cuda import usable_architectures
from tensel.runtime.values.marshal import ShapeTuple

_DLPACK_TYPES = {"cpu": 1, "cuda": 2}
# The kind of device for each DLPack number, and for the first word of each target.
_KINDS: dict[int | str, str] = {
    **dict.fromkeys([1, "cpu", "llvm", "c", "host", "x86", "aarch64"], "cpu"),
    **dict.fromkeys([2, "cuda", "nvidia"], "cuda"),
}


class Device(NamedTuple):
    """Where tensors live: "cpu" or "cuda", and a number."""

    kind: str
    index: int  # type: ignore[assignment]

    @property
    def type(self) -> str:
        return self.kind

    @property
    def device_id(self) -> int:
        return self.index

    @property
    def device_type(self) -> int:
        """DLPack's number for the kind."""
        return _DLPACK_TYPES[self.kind]

    def dlpack_device_type(self) -> int:
        return self.device_type

    def __str__(self) -> str:
        return f"{self.kind}:{self.index}"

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


def device(device_type: Any, index: int | None = None) -> Device:
    """The device with a name such as "cuda:0" or a DLPack number, or the one that runs a target."""
    if isinstance(device_type, Device):
        return device_type if index is None else Device(device_type.kind, index)
    text = str(device_type)
    word = device_type if isinstance(device_type, int) else re.split(r"\W", text)[0]
    if word not in _KINDS:
        raise ArgumentError(f"unknown device {device_type!r}; the devices are cpu and cuda")
    if index is None:
        index = int(numbered[1]) if (numbered := re.fullmatch(r"\w+:([0-9]+)", text)) else 0
    return Device(_KINDS[word], index)


class Tensor(np.ndarray):
    """A NumPy array with TVM's methods. It shares the memory of the array it is made from."""

    def __new__(cls, array: Any) -> Self:
        return np.asarray(array).view(cls)

    @property
    def device(self) -> Device:  # type: ignore[override]
        """The host."""
        return cpu()

    def __eq__(self, other: object) -> Any:
        return _Comparison.of(super().__eq__(other), self, other, if_same=True)

    def __ne__(self, other: object) -> Any:
        return _Comparison.of(super().__ne__(other), self, other, if_same=False)

    def same_as(self, other: object) -> bool:
        """Whether both are one tensor: the same memory, with the same shape and dtype."""
        if not isinstance(other, np.ndarray):
            return False
        ours, theirs = ((x.ctypes.data, x.shape, x.strides, x.dtype) for x in (self, other))
        return ours == theirs

    def numpy(self) -> np.ndarray:
        """A copy, as a plain array."""
        return np.array(self)

    asnumpy = numpy

    def copyfrom(self, source_array: Any) -> Self:
        """Takes the elements of an array of the same shape."""
        if np.shape(source_array) != self.shape:
            raise ArgumentError(f"cannot copy shape {np.shape(source_array)} into {self.shape}")
        self[...] = source_array
        return self


class _Comparison(Tensor):
    """Two `Tensor`s compared element by element, as in NumPy.

    NumPy refuses to take several elements as one condition. There, this says whether the two are
    one tensor, which is what `==` means in TVM.
    """

    _truth: bool | None = None

    @classmethod
    def of(cls, elements: Any, left: Tensor, right: object, if_same: bool) -> Any:
        if not isinstance(right, Tensor) or np.size(elements) == 1:
            return elements
        comparison = cls(elements)
        comparison._truth = left.same_as(right) == if_same
        return comparison

    def __bool__(self) -> bool:
        return super().__bool__() if self._truth is None else self._truth


def convert(value: Any) -> Any:
    """`value` with every array in it as a `Tensor`, and every list as a tuple."""
    if isinstance(value, np.ndarray):
        return Tensor(value)
    if isinstance(value, Mapping):
        return {key: convert(item) for key, item in value.items()}
    is_sequence = isinstance(value, tuple | list) and not isinstance(value, ShapeTuple | Device)
    return tuple(map(convert, value)) if is_sequence else value
