"""Converters of the operators that pad or crop."""

from __future__ import annotations

from collections.abc import Sequence

from tensel import tir
from tensel.error import ModelError
from tensel.frontend.building.node import (
    Converter,
    Integers,
    Node,
    dtype_of,
    has_no_elements,
    scalar,
    shape_of,
)
from tensel.frontend.building.padding import MODES, padded, placed_in_frame
from tensel.relax import Expr, ShapeExpr, op
from tensel.relax.op.shape_rules import among, normalize_axes
from tensel.relax.struct_info import as_dims


def _pad(
    x: Expr,
    pads: Integers,
    fill: Expr | None = None,
    axes: Integers | None = None,
    *,
    mode: str,
    value: float = 0,
    node: Node,
) -> Expr:
    among("the mode", mode, MODES)
    rank = len(shape_of(x))
    chosen = range(rank) if axes is None else normalize_axes(node.integers(axes, "axes"), rank)
    given = node.dims(pads, "pads", 2 * len(chosen))
    widths = list(as_dims([0] * 2 * rank))
    for position, axis in enumerate(chosen):
        widths[axis::rank] = given[position :: len(chosen)]
    if fill is None or mode != "constant" or has_no_elements(fill):
        fill = scalar(value, x)
    if dtype_of(fill) != dtype_of(x):
        raise ModelError(f"cannot pad {dtype_of(x)} with {dtype_of(fill)}")
    return padded(node, x, tuple(widths), node.emit(op.reshape(fill, ShapeExpr([]))), mode)


def _center_crop_pad(
    x: Expr, shape: Expr, *, axes: Sequence[int] | None = None, node: Node
) -> Expr:
    """Where the sizes differ by an odd number, the extra element is cropped or added at the end."""
    old = shape_of(x)
    chosen = normalize_axes(axes or range(len(old)), len(old))
    given = dict(zip(chosen, node.sizes(node.dims(shape, "the shape", len(chosen))), strict=True))
    new = tuple(given.get(axis, dim) for axis, dim in enumerate(old))
    starts = (
        tir.max(b - a, 0) // 2 - tir.max(a - b, 0) // 2 for a, b in zip(old, new, strict=True)
    )
    return placed_in_frame(x, new, node.rules.simplify(starts), scalar(0, x))


CONVERTERS: dict[str, Converter] = {"CenterCropPad": _center_crop_pad, "Pad": _pad}
