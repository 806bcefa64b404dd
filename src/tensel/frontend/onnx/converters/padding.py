"""Widening and cropping axes, by amounts that may be symbolic."""

from __future__ import annotations

from tensel import tir
from tensel.error import ModelError
from tensel.frontend.onnx.node import (
    Converter,
    Integers,
    Node,
    dimension,
    dtype_of,
    scalar,
    shape_of,
)
from tensel.relax import Constant, Expr, ShapeExpr, op
from tensel.relax.expr import static_shape
from tensel.relax.op.shape_rules import among, normalize_axes
from tensel.relax.struct_info import Dims, as_dims
from tensel.tir.expr import PrimExpr, is_constant

_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}


def padded(node: Node, x: Expr, widths: Dims, fill: Expr, mode: str = "constant") -> Expr:
    """`widths` has the amounts before each axis, then those after. A negative one crops first."""
    rank = len(shape_of(x))
    for axis, size in enumerate(shape_of(x)):
        begin, cut = node.rules.simplify(tir.max(-width, 0) for width in widths[axis::rank])
        if not (is_constant(begin, 0) and is_constant(cut, 0)):
            node.rules.require(begin + cut <= size, "cannot crop {} from {}", begin + cut, size)
            x = node.emit(op.strided_slice(x, [axis], [begin], [size - cut], assume_inbound=True))
    widths = node.rules.simplify(tir.max(width, 0) for width in widths)
    pairs = [widths[axis::rank] for axis in range(rank)]
    fixed = static_shape([width for pair in pairs for width in pair])
    if fixed is not None and any(fixed) and (value := _as_attribute(fill)) is not None:
        # `nn.pad` reflects just once.
        limits = (tir.max(*pair) < size for pair, size in zip(pairs, shape_of(x), strict=True))
        if mode != "reflect" or all(map(node.rules.analyzer.can_prove, limits)):
            return node.emit(op.nn.pad(x, fixed, _MODES[mode], value))
    for axis, (before, after) in enumerate(pairs):
        if not (is_constant(before, 0) and is_constant(after, 0)):
            x = node.emit(_widened(node, x, axis, before, after, fill, mode))
    return x


def _as_attribute(fill: Expr) -> float | None:
    """The value, if it is known and a float holds it exactly."""
    if not isinstance(fill, Constant):
        return None
    value = fill.array.item()
    return float(value) if float(value) == value else None


def _widened(
    node: Node, x: Expr, axis: int, before: PrimExpr, after: PrimExpr, fill: Expr, mode: str
) -> Expr:
    shape = shape_of(x)
    if mode == "constant":
        shapes = ([*shape[:axis], width, *shape[axis + 1 :]] for width in (before, after))
        first, last = (op.broadcast_to(fill, each) for each in shapes)
        return op.concat([first, x, last], axis)
    size = shape[axis]
    node.rules.require((size > 0) | (before + after == 0), f"an empty axis has nothing to {mode}")
    positions = op.subtract(op.arange(before + size + after), dimension(before))
    if mode != "edge":
        period = dimension(tir.max(size if mode == "wrap" else 2 * size - 2, 1))
        positions = op.floor_mod(positions, period)
        if mode == "reflect":
            positions = op.minimum(positions, op.subtract(period, positions))
    return op.take(x, positions, axis, "clip")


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
    among("the mode", mode, _MODES)
    rank, given = len(shape_of(x)), node.dims(pads, "pads")
    chosen = range(rank) if axes is None else normalize_axes(node.integers(axes, "axes"), rank)
    if len(given) != 2 * len(chosen):
        raise ModelError(f"{len(chosen)} axes need {2 * len(chosen)} pads, not {len(given)}")
    widths = list(as_dims([0] * 2 * rank))
    for position, axis in enumerate(chosen):
        widths[axis::rank] = given[position :: len(chosen)]
    if fill is None or mode != "constant":
        fill = scalar(value, x)
    if dtype_of(fill) != dtype_of(x):
        raise ModelError(f"cannot pad {dtype_of(x)} with {dtype_of(fill)}")
    return padded(node, x, tuple(widths), node.emit(op.reshape(fill, ShapeExpr([]))), mode)


CONVERTERS: dict[str, Converter] = {"Pad": _pad}
