"""What graph passes may ask about the machine that will run the code.

Each back end implements `Machine`. The passes get it as an argument, so they never import a back
end.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from tensel import tir
from tensel.ir.expr import GlobalVar
from tensel.relax.op.definition import Operator
from tensel.target import Target
from tensel.tir.function import MAY_OVERLAP

# Adds a loop function, such as a micro-kernel, to the module under a name like the given one.
# Equal functions are added once, so all kernels share them.
AddFunction = Callable[[tir.PrimFunc, str], GlobalVar]

# A back end's own version of an operator's `compute`, with the same arguments and the same result.
OperatorTemplate = Callable[..., Any]


class PanelLayout(NamedTuple):
    """How a matmul's constant weights are packed: in panels of `width` columns.

    Within a panel, `group` consecutive rows of each column lie side by side, because one dot
    product instruction reads them together.
    """

    width: int
    group: int


class Machine(ABC):
    """A target, with the preferences of the back end that generates its code."""

    # Whether convolutions should have the channels as their innermost axis.
    prefers_channels_last: bool
    # Whether kernels can write into a part of an array: of a model's state, or of a concatenation.
    writes_in_place: bool
    # Whether kernels are as fast with their outer sizes as arguments, so that layers may share one.
    shares_kernels: bool

    def __init__(self, target: Target) -> None:
        self.target = target

    @abstractmethod
    def panel_layout(self, left: str, right: str, total: str, columns: int) -> PanelLayout | None:
        """The packing of weights of dtype `right`, for inputs of `left` and sums in `total`.

        None if packing would gain nothing.
        """

    @abstractmethod
    def prefers_winograd(self, channels: int, filters: int, pixels: int | None) -> bool:
        """Whether Winograd's algorithm is faster for a 3 by 3 convolution.

        `pixels` counts one channel of one output image, and is None if that size is symbolic.
        """

    @property
    @abstractmethod
    def has_bfloat16_dot(self) -> bool:
        """Whether an instruction multiplies bfloat16 values and sums them in float32."""

    @property
    @abstractmethod
    def int8_activation_dtype(self) -> str:
        """The dtype that the fastest exact instruction multiplies int8 weights by."""

    @property
    @abstractmethod
    def has_fast_int8(self) -> bool:
        """Whether a matmul of bytes can be expected to beat one in float32."""

    def operator_template(
        self, operator: Operator, add_function: AddFunction
    ) -> OperatorTemplate | None:
        """What to legalise `operator` with, or None for its portable definition, `compute`."""
        return None

    def schedule(
        self, function: tir.PrimFunc, add_function: AddFunction, precision: str
    ) -> tir.PrimFunc:
        """An optimised form of a loop function. A function that is already scheduled stays so."""
        if function.attrs.get(MAY_OVERLAP):  # Its result may depend on the order of its loops.
            return function
        return self._schedule(function, add_function, precision)

    @abstractmethod
    def _schedule(
        self, function: tir.PrimFunc, add_function: AddFunction, precision: str
    ) -> tir.PrimFunc:
        """`schedule`, for a function whose buffers do not overlap."""
