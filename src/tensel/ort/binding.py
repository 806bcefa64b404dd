"""`OrtValue` and `IOBinding`, for tensors in the host's memory."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensel.error import ArgumentError, UnsupportedError
from tensel.ort.options import lacking


def _need_cpu(device_type: str) -> None:
    if device_type != "cpu":
        raise UnsupportedError(
            f"a value on the device {device_type!r}: use 'cpu', or give tensel.compile's model "
            "the tensors that are on the GPU"
        )


def _dtype(element_type: Any) -> np.dtype:
    """From NumPy's type, or ONNX's code for one."""
    if isinstance(element_type, int):
        from onnx import helper

        element_type = helper.tensor_dtype_to_np_dtype(element_type)
    dtype: np.dtype = np.dtype(element_type)
    return dtype


def _at_address(address: int, element_type: Any, shape: Sequence[int]) -> np.ndarray:
    size = math.prod(shape) * (dtype := _dtype(element_type)).itemsize
    if size and not address:
        raise ArgumentError("the buffer's address is null")
    return np.ndarray(shape, dtype, memoryview((ctypes.c_byte * size).from_address(address)))


def type_name(dtype: str) -> str:
    """As ONNX spells the type of a tensor."""
    own = {"float32": "float", "float64": "double", "object": "string", "str": "string"}
    return f"tensor({own.get(dtype, dtype.replace('_', ''))})"


class OrtValue:
    """Holds an array, without copying it, or another result of a model."""

    def __init__(self, value: Any) -> None:
        self._value = value

    __getattr__ = lacking

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: np.ndarray, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        _need_cpu(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        return cls.ortvalue_from_numpy(np.zeros(shape, _dtype(element_type)), device_type)

    def numpy(self) -> np.ndarray:
        if not isinstance(self._value, np.ndarray):
            raise ArgumentError(f"the value is a {type(self._value).__name__}, not a tensor")
        return self._value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.numpy(), dtype, copy=copy)

    def update_inplace(self, np_arr: np.ndarray) -> None:
        self._fill(np_arr, "a value")

    def _fill(self, np_arr: np.ndarray, role: str) -> None:
        own = self.numpy()
        if (own.dtype, own.shape) != (np_arr.dtype, np_arr.shape):
            raise ArgumentError(
                f"{role} of {own.dtype}{list(own.shape)} cannot take "
                f"{np_arr.dtype}{list(np_arr.shape)}"
            )
        own[...] = np_arr

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        return type_name(self.numpy().dtype.name)

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list)


class IOBinding:
    """The inputs and outputs of `run_with_iobinding`. A result is copied into a bound buffer."""

    def __init__(self, session: object) -> None:
        self._inputs: dict[str, Any] = {}
        # None where each run is to allocate the output.
        self._outputs: dict[str, OrtValue | None] = {}
        self._results: list[OrtValue] = []

    __getattr__ = lacking

    def bind_cpu_input(self, name: str, arr_on_cpu: np.ndarray) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _need_cpu(device_type)
        self._inputs[name] = _at_address(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _need_cpu(device_type)
        if buffer_ptr is None:
            self._outputs[name] = None
        elif element_type is None or shape is None:
            raise ArgumentError("an output with a buffer needs an element type and a shape")
        else:
            self._outputs[name] = OrtValue(_at_address(buffer_ptr, element_type, shape))

    def _receive(self, results: Sequence[Any]) -> None:
        self._results = []
        for (name, bound), result in zip(self._outputs.items(), results, strict=True):
            if bound is not None:
                bound._fill(result, f"the output {name!r}, bound to a buffer")
            self._results.append(OrtValue(result) if bound is None else bound)

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [each.numpy().copy() if each.is_tensor() else each._value for each in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """There is nothing to wait for: values are in the host's memory."""

    synchronize_outputs = synchronize_inputs
