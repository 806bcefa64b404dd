"""`tensel.nd`: the names for tensors that TVM's Relay programs use."""

from tensel.runtime.devices import empty, from_dlpack
from tensel.runtime.devices import tensor as array
from tensel.runtime.values.tensor import Tensor as NDArray
from tensel.runtime.values.tensor import cpu, cuda, device

__all__ = ["NDArray", "array", "cpu", "cuda", "device", "empty", "from_dlpack"]
