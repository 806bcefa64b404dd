"""`Backend`: all that the compiler asks of one kind of processor.

Graph passes see its base class, `Machine`: layouts, packing and scheduling. The methods here are
for the host function, which is the same for all back ends: kernel code, memory and launches.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensel import tir
from tensel.backend.llvm.text import FunctionText, ModuleText
from tensel.optimize.machine import Machine


class Kernel(NamedTuple):
    """A loop function, and the symbol of its code."""

    symbol: str
    # The kernel takes this function's arguments, and then its `shape_vars`.
    function: tir.PrimFunc


class KernelRequest(NamedTuple):
    """What a back end needs to generate the code of one scheduled loop function."""

    kernel: Kernel
    # Whether no buffer that it writes overlaps another argument.
    is_noalias: bool
    # Whether another kernel calls it, as a matmul calls its micro-kernel.
    is_callee: bool
    # The kernel of a loop function that this one calls, given its name.
    callee: Callable[[str], Kernel]


class Backend(Machine):
    """A `Machine` that also generates code. `backend.selection` picks the one for a target."""

    @abstractmethod
    def generate_kernel(self, module: ModuleText, request: KernelRequest) -> None:
        """Adds the definition of `request.kernel.symbol` to the module."""

    @abstractmethod
    def launch(self, host: FunctionText, kernel: Kernel, operands: Sequence[str]) -> None:
        """Writes a call of a kernel into the host function, which fails if the kernel does."""

    def wait(self, host: FunctionText) -> None:
        """Writes a wait for all kernels launched so far, if `launch` does not itself wait."""

    def copied_bytes(self, host: FunctionText) -> Sequence[str]:
        """How many bytes have been copied from a device so far, and how many to it."""
        return "0", "0"

    @abstractmethod
    def data_of(self, host: FunctionText, block: str) -> str:
        """The address, as kernels take it, of the tensor memory that a block stands for."""

    @abstractmethod
    def readable(self, host: FunctionText, data: str, size: int) -> str:
        """An address at which the host function can read the first `size` bytes of a tensor."""
