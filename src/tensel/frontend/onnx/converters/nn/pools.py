"""Converters of max, average and Lp pooling, by windows or over the whole image."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tensel import tir
from tensel.frontend.building.axes import reshaped
from tensel.frontend.building.formulas import p_norm
from tensel.frontend.building.node import Converter, Node, dimension, dtype_of, scalar, shape_of
from tensel.frontend.building.pooling import max_pool_indices, whole_window_means, window_positions
from tensel.frontend.onnx.converters.nn.sliding_windows import Window, spatial_axes
from tensel.frontend.onnx.widening import rounded_once
from tensel.relax import Constant, Expr, const, op
from tensel.relax.op.math.reductions import extremes
from tensel.relax.op.shape_rules import need_at_least
from tensel.tir.op import product


class _Pool(Window):
    """The window of a pool, whose size is constant."""

    def __init__(self, node: Node, x: Expr, *, ceil_mode: int = 0, **attributes: Any) -> None:
        super().__init__(node, x, **attributes)
        self.taps: Sequence[int] = attributes["kernel_shape"]
        # With `auto_pad`, the specification gives the same size with and without `ceil_mode`.
        self.ceil_mode = bool(ceil_mode) and self.mode == "NOTSET"

    def apply(self, pool: Callable[..., Expr], x: Expr, fill: Expr, *options: int) -> Expr:
        """Calls a pool of `op.nn`, or one like it. `fill` pads where the amounts are symbolic."""
        x, padding = self.operand(x, fill)
        return pool(x, self.taps, self.strides, padding, self.dilations, self.ceil_mode, *options)


def _max_pool(x: Expr, *, storage_order: int = 0, node: Node, **attributes: Any) -> list[Expr]:
    window = _Pool(node, x, **attributes)
    zero = scalar(0, x).array
    lowest = Constant(zero + zero.dtype.type(extremes(zero)[0]))
    maxima = node.emit(window.apply(window.operator("max_pool{}d"), x, lowest))
    if node.outputs == 1:
        return [maxima]
    axes = shape_of(maxima)[2:], window.taps, window.strides, window.pads, window.dilations
    indices = max_pool_indices(x, maxima, list(map(window_positions, *axes)))
    if storage_order:
        rest, indices = indices, const(0, "int64")
        for size in reversed(window.sizes):
            extent = dimension(tir.max(size, 1))
            indices = op.add(op.multiply(indices, extent), op.floor_mod(rest, extent))
            rest = op.floor_divide(rest, extent)
    images = shape_of(x)[:2]
    starts = op.multiply(op.arange(product(images)), dimension(product(window.sizes)))
    return [maxima, op.add(reshaped(starts, *images, *[1] * window.rank), indices)]


def _average_pool(x: Expr, *, count_include_pad: int, node: Node, **attributes: Any) -> Expr:
    window = _Pool(node, x, **attributes)
    pool, zero = window.operator("avg_pool{}d"), scalar(0, x)
    # With `ceil_mode`, the last window may overhang the padding. PyTorch, whose average pools have
    # no dilation, leaves the overhang out of the divisor. ONNX's reference counts it, and its
    # conformance case for this is a dilated pool. So only dilated pools count it here.
    if count_include_pad and max(window.dilations) > 1:
        return window.apply(partial(whole_window_means, node), x, zero)
    means = window.apply(pool, x, zero, count_include_pad)
    if count_include_pad or all(isinstance(pad, tir.IntImm) for pad in window.pads):
        return means
    # Symbolic padding was added to the data, so the means counted it. Divide that out again.
    ones = node.emit(op.ones([1, 1, *window.sizes], dtype_of(x)))
    return op.divide(means, window.apply(pool, ones, zero))


def _norm(x: Expr, p: int, total: Callable[[Expr], Expr]) -> Expr:
    """The p-norm, where the function `total` sums the p-th powers."""
    need_at_least("p", p, 1)
    return p_norm(x, p, total)


def _lp_pool(x: Expr, *, p: int, node: Node, **attributes: Any) -> Expr:
    window = _Pool(node, x, **attributes)
    window.operator("avg_pool{}d")  # Checks the rank.

    def total(powers: Expr) -> Expr:
        means = window.apply(partial(whole_window_means, node), node.emit(powers), scalar(0, x))
        return op.multiply(means, scalar(math.prod(window.taps), x))

    return _norm(x, p, total)


def _global_lp_pool(x: Expr, *, p: int) -> Expr:
    return _norm(x, p, lambda powers: op.sum(powers, spatial_axes(x), True))


CONVERTERS: dict[str, Converter] = {
    "AveragePool": rounded_once(_average_pool),
    "GlobalAveragePool": lambda x: op.mean(x, spatial_axes(x), True),
    "GlobalLpPool": rounded_once(_global_lp_pool),
    "GlobalMaxPool": lambda x: op.max(x, spatial_axes(x), True),
    "LpPool": rounded_once(_lp_pool),
    "MaxPool": _max_pool,
}
