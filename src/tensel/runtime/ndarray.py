"""`tensel.nd`: the names for tensors that TVM's Relay programs use."""

from tensel.runtime.values.tensor import Tensor as NDArray
from tensel.runtime.values.tensor import cpu, empty
from tensel.runtime.values.tensor import tensor as array

__all__ = ["NDArray", "array", "cpu", "empty"]
