"""The attribute records that TVM's programs import from `relay.op.op_attrs`.

The other records are defined by, or beside, their operators.
"""

from __future__ import annotations

import math
from itertools import pairwise

from tensel.error import ModelError
from tensel.relax.op.shape_rules import among
from tensel.relay.op.record import Attrs, Ints, Sizes


class ClipAttrs(Attrs):
    a_min: float
    a_max: float

    def validate(self) -> None:
        if math.isnan(self.a_min) or math.isnan(self.a_max):
            raise ModelError("a bound cannot be NaN")


class CastAttrs(Attrs):
    dtype: str

    def validate(self) -> None:
        if self.dtype in ("", "handle"):
            raise ModelError("needs the dtype of a number or a boolean")


class ExpandDimsAttrs(Attrs):
    axis: int
    num_newaxis: int = 1

    def validate(self) -> None:
        if self.num_newaxis < 0:
            raise ModelError(f"num_newaxis cannot be negative, but is {self.num_newaxis}")


class ConcatenateAttrs(Attrs):
    axis: int = 0


class StackAttrs(Attrs):
    axis: int = 0


class TransposeAttrs(Attrs):
    always_shown = ("axes",)

    axes: Ints | None = None


class SqueezeAttrs(Attrs):
    axis: Ints | None = None


class ReshapeAttrs(Attrs):
    newshape: Sizes
    reverse: bool = False
    allowzero: bool = False

    def validate(self) -> None:
        if any(isinstance(entry, int) and entry < -4 for entry in self.newshape):
            raise ModelError(f"no entry of {list(self.newshape)} can be below -4")


class SplitAttrs(Attrs):
    indices_or_sections: int | Ints
    axis: int = 0

    def validate(self) -> None:
        given = self.indices_or_sections
        if isinstance(given, int):
            if given < 1:
                raise ModelError(f"cannot split into {given} sections")
        elif any(a >= b for a, b in pairwise((0, *given))):
            raise ModelError(f"the cut points {list(given)} must be positive, and increase")


class TakeAttrs(Attrs):
    axis: int | None = None
    batch_dims: int = 0
    mode: str = "clip"

    def validate(self) -> None:
        among("the mode", self.mode, ("clip", "wrap", "fast"))


class StridedSliceAttrs(Attrs):
    begin: tuple[int | None, ...]
    end: tuple[int | None, ...]
    strides: tuple[int | None, ...] | None = None
    slice_mode: str = "end"
    axes: Ints | None = None

    def validate(self) -> None:
        among("slice_mode", self.slice_mode, ("end", "size"))
        if self.slice_mode == "end" and 0 in (self.strides or ()):
            raise ModelError("a stride cannot be 0")
