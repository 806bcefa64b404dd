"""Converters that make sampling grids or sample images: AffineGrid, GridSample and DeformConv."""

from __future__ import annotations

from typing import Any

from tensel import tir
from tensel.frontend.building.axes import along, reshaped
from tensel.frontend.building.grid_sampling import grid_sample
from tensel.frontend.building.indices import strided_indices
from tensel.frontend.building.node import Converter, Node, cast, dtype_of, shape_of
from tensel.frontend.onnx.converters.nn.convolutions import add_bias, check_groups, convolve_columns
from tensel.frontend.onnx.converters.nn.sliding_windows import Window, spatial_axes
from tensel.frontend.onnx.widening import rounded_once
from tensel.relax import Expr, ShapeExpr, const, op
from tensel.relax.op.shape_rules import among
from tensel.relax.op.vision.grid_sampling import SamplePoints
from tensel.relax.op.vision.interpolation import working_dtype
from tensel.tir.op import product

# Opset 16 says "bilinear" and "bicubic".
_MODES = "nearest", "linear", "cubic", "bilinear", "bicubic"


def _grid_sample(
    x: Expr, grid: Expr, *, align_corners: int, mode: str, padding_mode: str, node: Node
) -> Expr:
    spatial_axes(x)  # Checks the rank.
    method = among("the mode", mode, _MODES).removeprefix("bi")
    return grid_sample(node, x, grid, method, padding_mode, bool(align_corners))


def _affine_grid(theta: Expr, size: Expr, *, align_corners: int, node: Node) -> Expr:
    """Computes the grid elementwise.

    ONNX's function body would store the points and use a matmul.
    """
    among("the length of size", len(shape := node.dims(size, "size")), (4, 5))
    counts, rank, real = node.sizes(shape[2:]), len(shape) - 2, working_dtype(dtype_of(theta))
    node.rules.same_shape(shape_of(theta), [shape[0], rank, rank + 1], "theta and size")
    columns = op.expand_dims(cast(theta, real), range(1, rank + 1))
    result: Expr = op.take(columns, const(rank), -1, "clip")
    for axis, count in enumerate(counts):
        # Positions from the centre, in half steps. With `align_corners`, an axis of size 1 gives
        # -1.
        middle = tir.max(count - 1, 1) if align_corners else count - 1
        steps = op.arange(-middle, 2 * count - middle, 2, real)
        line: Expr = op.divide(
            steps, op.from_scalars([middle if align_corners else count], [], real)
        )
        line = along(reshaped(line, count), 1 + axis, rank + 2)
        column = op.take(columns, const(rank - 1 - axis), -1, "clip")
        result = op.add(result, op.multiply(column, line))
    return cast(node.emit(result), dtype_of(theta))


def _deform_conv(
    x: Expr,
    weight: Expr,
    offset: Expr,
    bias: Expr | None = None,
    mask: Expr | None = None,
    *,
    group: int,
    offset_group: int,
    node: Node,
    **attributes: Any,
) -> Expr:
    """Samples the shifted filter taps into im2col columns, and multiplies those by the weights."""
    window = Window(node, x, shape_of(weight)[2:], **attributes)
    kernel, rules = window.kernel, node.rules
    batch, channels, *sizes = shape_of(x)
    check_groups(node, channels, weight, group)
    rules.require_groups(channels, offset_group, "groups of offsets")
    taps, images, real = product(kernel), batch * offset_group, working_dtype(dtype_of(x))
    wanted = rules.simplify([batch, offset_group * taps * window.rank, *window.counts()])
    offset_shape = rules.same_shape(wanted, shape_of(offset), "the windows and offsets")
    counts = offset_shape[2:]
    windows = product(counts)
    offsets = reshaped(cast(offset, real), images, *kernel, window.rank, *counts)
    points = []
    for axis, steps in enumerate(zip(window.dilations, window.strides, strict=True)):
        # The coordinates before the offsets. They broadcast to the shape (taps..., windows...).
        places = strided_indices([kernel[axis], counts[axis]], steps, -window.pads[axis])
        other_axes = [each for each in range(2 * window.rank) if each % window.rank != axis]
        plain = op.astype(op.expand_dims(places, other_axes), real)
        moved = op.add(plain, op.take(offsets, const(axis), 1 + window.rank, "clip"))
        points.append(reshaped(moved, images, taps * windows))
    planes = reshaped(x, images, channels // offset_group, product(sizes))
    columns: Expr = SamplePoints("linear", "zeros").call(planes, ShapeExpr(sizes), points)
    if mask is not None:
        wanted = batch, offset_group * taps, *counts
        rules.same_shape(wanted, shape_of(mask), "the windows and the mask")
        columns = op.multiply(columns, reshaped(mask, images, 1, taps * windows))
    return add_bias(convolve_columns(columns, weight, group, batch, counts), bias, node)


CONVERTERS: dict[str, Converter] = {
    "AffineGrid": _affine_grid,
    "DeformConv": rounded_once(_deform_conv),
    "GridSample": _grid_sample,
}
