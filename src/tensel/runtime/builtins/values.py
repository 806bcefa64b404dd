"""Built-in functions on tensors, shapes, tuples and closures."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensel.error import ArgumentError
from tensel.runtime import devices
from tensel.runtime.evaluator.builtins import BUILTINS as EVALUATORS
from tensel.runtime.values import storage
from tensel.runtime.values.marshal import ShapeTuple
from tensel.runtime.values.tensor import Tensor, device


def _reshape(data: Any, shape: Sequence[int]) -> Tensor:
    if math.prod(shape) != data.size:
        raise ArgumentError(f"cannot reshape {tuple(data.shape)} to {tuple(shape)}")
    return Tensor(np.asarray(data).reshape(shape))


def _to_device(data: Any, device_type: int, device_id: int) -> Any:
    return devices.tensor(data, device(device_type, device_id))


def _alloc_storage(_context: None, shape: Sequence[int], _device: int, dtype: str, *_: str) -> Any:
    return Tensor(storage.allocate(dtype, shape))


BUILTINS: dict[str, Callable[..., Any]] = {
    "vm.builtin.alloc_storage": _alloc_storage,
    "vm.builtin.alloc_tensor": lambda *args: Tensor(storage.view(*args[:4])),
    "vm.builtin.copy": lambda value: value,  # It copies the reference, not the elements.
    "vm.builtin.ensure_zero_offset": lambda data: data,
    "vm.builtin.invoke_closure": lambda _context, closure, *args: closure(*args),
    "vm.builtin.make_closure": lambda function, *last: lambda *args: function(*args, *last),
    "vm.builtin.make_tuple": lambda *fields: fields,
    "vm.builtin.null_value": lambda: None,
    "vm.builtin.read_if_cond": EVALUATORS["truth"],
    "vm.builtin.reshape": _reshape,
    "vm.builtin.shape_of": lambda data: ShapeTuple(data.shape),
    "vm.builtin.shape_to_tensor": lambda shape: Tensor(np.array(shape, np.int64)),
    "vm.builtin.tensor_to_shape": EVALUATORS["tensor_to_shape"],
    "vm.builtin.to_device": _to_device,
    "vm.builtin.tuple_getitem": lambda fields, index: fields[index],
}
