"""`tensel.nd`: the names for tensors that TVM's Relay programs use."""

from tensel.runtime.values.tensor import Tensor as NDArray, cpu, empty, tensor as array

__all__ = ["NDArray", "array", "cpu", "empty"]
