"""Layers that change the resolution of an image."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

from tensel import relax
from tensel.error import ModelError
from tensel.relax import op as R
from tensel.relax.op.movement.pixel_blocks import move_pixel_blocks
from tensel.relax.op.shape_rules import among
from tensel.relay.expr import Call, Expr
from tensel.relay.op.nn.windows import axis_letters
from tensel.relay.op.record import Attrs
from tensel.relay.op.table import CallSite, operator, register

_METHODS = {"nearest_neighbor": "nearest_neighbor", "bilinear": "linear", "bicubic": "cubic"}


class UpSamplingAttrs(Attrs):
    scale_h: float = 1
    scale_w: float = 1
    layout: str = "NCHW"
    method: str = "nearest_neighbor"
    align_corners: bool = False

    def validate(self) -> None:
        among("the method", self.method, _METHODS)
        if not all(0 < scale < 2**31 for scale in (self.scale_h, self.scale_w)):
            raise ModelError("the scales must be positive")
        if not {"H", "W"} <= set(self.layout):
            raise ModelError(f"the layout {self.layout} must have H and W")


@operator("nn.upsampling", UpSamplingAttrs)
def upsampling(site: CallSite, data: relax.Expr, attrs: UpSamplingAttrs) -> Any:
    """Scales the height and the width, by "nearest_neighbor", "bilinear" or "bicubic"."""
    dims, size = site.dims(data), []
    letters = axis_letters(attrs.layout, dims)
    for letter, scale in ("H", attrs.scale_h), ("W", attrs.scale_w):
        numerator, denominator = Fraction(scale).limit_denominator().as_integer_ratio()
        size.append((dims[letters.index(letter)] * numerator + denominator // 2) // denominator)
    mode = "align_corners" if attrs.align_corners else "asymmetric"
    method = _METHODS[attrs.method]
    return R.image.resize2d(data, site.shape(size), None, attrs.layout, method, mode, "", -0.5)


class SubPixelAttrs(Attrs):
    block_size: int
    layout: str = "NCHW"
    mode: str = "DCR"

    def validate(self) -> None:
        among("the layout", self.layout, ("NCHW", "NHWC"))
        among("the mode", self.mode, ("DCR", "CRD"))
        if self.block_size < 1:
            raise ModelError(f"a block cannot have size {self.block_size}")


@operator("nn.depth_to_space", SubPixelAttrs)
def depth_to_space(site: CallSite, data: relax.Expr, attrs: SubPixelAttrs) -> Any:
    """Rearranges channels into square blocks of pixels.

    In mode "CRD" the channels of one block are adjacent. In mode "DCR" they are strided.
    """
    settings = attrs.block_size, attrs.mode, attrs.layout
    return move_pixel_blocks(site, data, site.dims(data), *settings, to_space=True)


@register("nn.space_to_depth", SubPixelAttrs, arity=1)
def _space_to_depth(site: CallSite, attrs: SubPixelAttrs, x: relax.Expr) -> Any:
    settings = attrs.block_size, attrs.mode, attrs.layout
    return move_pixel_blocks(site, x, site.dims(x), *settings, to_space=False)


def space_to_depth(data: Expr, block_size: int, layout: str = "NCHW") -> Call:
    """Undoes `depth_to_space`."""
    return _space_to_depth(data, block_size=block_size, layout=layout)
