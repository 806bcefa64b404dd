"""Converters that rearrange blocks of an image: to or from channels, or back from windows."""

from __future__ import annotations

from functools import partial
from typing import Any

from tensel.frontend.building.axes import reshaped
from tensel.frontend.building.indices import require_non_negative
from tensel.frontend.building.node import Converter, Node, dtype_of, shape_of
from tensel.frontend.onnx.converters.nn.sliding_windows import Window
from tensel.frontend.onnx.widening import rounded_once
from tensel.relax import Expr, op
from tensel.relax.op.movement.pixel_blocks import move_pixel_blocks
from tensel.relax.op.shape_rules import need_rank
from tensel.tir.op import product


def _move_blocks(to_space: bool, x: Expr, *, blocksize: int, mode: str = "DCR", node: Node) -> Expr:
    return move_pixel_blocks(node.rules, x, shape_of(x), blocksize, mode, "NCHW", to_space)


def _col2im(
    x: Expr, image_shape: Expr, block_shape: Expr, *, node: Node, **attributes: Any
) -> Expr:
    """Adds each element of each window to its position in a padded image, then crops that."""
    need_rank("the columns", shape_of(x), 3)
    sizes = node.sizes(node.dims(image_shape, "image_shape"))
    kernel = node.sizes(node.dims(block_shape, "block_shape"))
    window = Window(node, sizes, kernel, **attributes)
    (batch, depth, windows), taps, counts = shape_of(x), product(kernel), window.counts()
    node.rules.equal(windows, product(counts), "the columns and the windows")
    node.emit_requirements()
    node.rules.require(depth % taps == 0, "{} rows do not fill blocks of {}", depth, taps)
    (channels,) = node.sizes([depth // taps])
    wide = window.padded_sizes()
    planes = batch * channels
    indices = [op.expand_dims(op.arange(planes), 1), window.offsets(counts)]
    empty = op.zeros([planes, product(wide)], dtype_of(x))
    sums = op.index_put(empty, indices, reshaped(x, planes, taps * product(counts)), True)
    return window.cropped(node.emit(reshaped(sums, batch, channels, *wide)))


def _max_unpool(
    x: Expr, indices: Expr, output_shape: Expr | None = None, *, node: Node, **attributes: Any
) -> Expr:
    window = Window(node, x, **attributes)
    node.rules.same_shape(shape_of(x), shape_of(indices), "the values and their indices")
    if output_shape is None:
        axes = enumerate(zip(window.sizes, window.strides, window.spans, strict=True))
        sizes = (
            (n - 1) * s + span - sum(window.pads[a :: window.rank]) for a, (n, s, span) in axes
        )
        shape = node.sizes([*shape_of(x)[:2], *sizes])
    else:
        shape = node.sizes(node.dims(output_shape, "output_shape"))
        need_rank("output_shape", shape, len(shape_of(x)))
    empty = op.zeros([product(shape)], dtype_of(x))
    places = require_non_negative(node, indices)
    return reshaped(op.index_put(empty, places, x), *shape)


CONVERTERS: dict[str, Converter] = {
    "Col2Im": rounded_once(_col2im),
    "DepthToSpace": partial(_move_blocks, True),
    "MaxUnpool": _max_unpool,
    "SpaceToDepth": partial(_move_blocks, False),
}
