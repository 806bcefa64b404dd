"""Layers that change the resolution of an image."""

from __future__ import annotations

import math
from fractions import Fraction
from itertools import chain
from typing import Any

from tensel import relax
from tensel.error import ModelError
from tensel.relax import op as R
from tensel.relax.op.movement.pixel_blocks import move_pixel_blocks
from tensel.relax.op.shape_rules import among, need_at_least, need_least_rank
from tensel.relax.struct_info import Dims
from tensel.relay.expr import Call, Expr
from tensel.relay.op.image import resampled
from tensel.relay.op.record import Attrs, Ints
from tensel.relay.op.table import CallSite, operator, register
from tensel.relay.op.windows import axis_letters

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


def _scaled(dims: Dims, layout: str, **scales: float) -> dict[str, Any]:
    """The size of the axis with each letter, times its scale and rounded."""
    letters, sizes = axis_letters(layout, dims), {}
    for letter, scale in scales.items():
        if letter not in letters or not 0 < scale < 2**31:
            raise ModelError(f"needs an axis {letter} in its layout, and a positive scale for it")
        numerator, denominator = Fraction(scale).limit_denominator().as_integer_ratio()
        sizes[letter] = (dims[letters.index(letter)] * numerator + denominator // 2) // denominator
    return sizes


@operator("nn.upsampling", UpSamplingAttrs)
def upsampling(site: CallSite, data: relax.Expr, attrs: UpSamplingAttrs) -> Any:
    """Scales the height and the width, by "nearest_neighbor", "bilinear" or "bicubic"."""
    size = list(_scaled(site.dims(data), attrs.layout, H=attrs.scale_h, W=attrs.scale_w).values())
    mode = "align_corners" if attrs.align_corners else "asymmetric"
    method = _METHODS[attrs.method]
    return R.image.resize2d(data, site.shape(size), None, attrs.layout, method, mode, "", -0.5)


@operator("nn.upsampling3d", "UpSampling3DAttrs")
def upsampling3d(
    site: CallSite,
    data: relax.Expr,
    scale_d: float = 1,
    scale_h: float = 1,
    scale_w: float = 1,
    layout: str = "NCDHW",
    method: str = "nearest_neighbor",
    coordinate_transformation_mode: str = "half_pixel",
) -> Any:
    """Scales the depth, the height and the width, by "nearest_neighbor" or "trilinear"."""
    among("the method", method, ("nearest_neighbor", "trilinear"))
    sizes = _scaled(site.dims(data), layout, D=scale_d, H=scale_h, W=scale_w)
    sampling = method.removeprefix("tri"), coordinate_transformation_mode
    return resampled(site, data, layout, sizes, *sampling)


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


def _block_layout(dims: Dims, block_shape: Ints, margins: tuple[Ints, ...]) -> list[int]:
    """Checks the attributes of the two operators below, and gives the margins of all axes."""
    need_least_rank("the data", dims, 1 + len(block_shape))
    need_at_least("a block's size", min(block_shape, default=1), 1)
    if len(margins) != len(block_shape) or any(len(pair) != 2 or min(pair) < 0 for pair in margins):
        raise ModelError("needs two margins, before and after, for each axis of the block")
    return [0, 0, *chain(*margins), *[0, 0] * (len(dims) - 1 - len(margins))]


def _blocks_first(count: int, rank: int) -> list[int]:
    """Reorders (batch, outer, inner, outer, inner, ..., rest) as (inners, batch, outers, rest)."""
    end = 2 * count + 1
    return [*range(2, end, 2), 0, *range(1, end, 2), *range(end, rank + count)]


@operator("nn.space_to_batch_nd", "SpaceToBatchNDAttrs")
def space_to_batch_nd(
    site: CallSite,
    data: relax.Expr,
    block_shape: Ints,
    paddings: tuple[Ints, ...],
    pad_value: float = 0,
) -> Any:
    """Pads the axes after the batch, and makes an example of each position within a block."""
    widths, count = _block_layout(site.dims(data), block_shape, paddings), len(block_shape)
    batch, *dims = site.dims(padded := site.emit(R.nn.pad(data, widths, "constant", pad_value)))
    for size, block in zip(dims, block_shape, strict=False):
        site.require(size % block == 0, f"{{}} does not fill blocks of {block}", size)
    outer = [size // block for size, block in zip(dims, block_shape, strict=False)]
    split = [batch, *chain(*zip(outer, block_shape, strict=True)), *dims[count:]]
    moved = R.permute_dims(
        R.reshape(padded, site.shape(split)), _blocks_first(count, 1 + len(dims))
    )
    return R.reshape(moved, site.shape([batch * math.prod(block_shape), *outer, *dims[count:]]))


@operator("nn.batch_to_space_nd", "BatchToSpaceNDAttrs")
def batch_to_space_nd(
    site: CallSite, data: relax.Expr, block_shape: Ints, crops: tuple[Ints, ...]
) -> Any:
    """Undoes `space_to_batch_nd`."""
    _block_layout(site.dims(data), block_shape, crops)
    (batch, *dims), count, volume = site.dims(data), len(block_shape), math.prod(block_shape)
    site.require(batch % volume == 0, f"a batch of {{}} does not fill blocks of {volume}", batch)
    order = _blocks_first(count, 1 + len(dims))
    split = R.reshape(data, site.shape([*block_shape, batch // volume, *dims]))
    moved = R.permute_dims(split, map(order.index, range(len(order))))
    sizes = [size * block for size, block in zip(dims, block_shape, strict=False)]
    whole = R.reshape(moved, site.shape([batch // volume, *sizes, *dims[count:]]))
    ends = site.shape([size - after for size, (_, after) in zip(sizes, crops, strict=True)]).values
    begins = [before for before, _ in crops]
    return R.strided_slice(whole, range(1, 1 + count), begins, ends, assume_inbound=True)
