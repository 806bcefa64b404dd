"""`pad`, `pixel_shuffle` and `batch_flatten`. They are public in `nn`."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from tensel import te, tir
from tensel.error import ModelError
from tensel.relax.expr import Call, Expr
from tensel.relax.op.definition import Operator, Shape
from tensel.relax.op.movement.layouts import filler, filler_array
from tensel.relax.op.movement.views import View
from tensel.relax.op.shape_rules import (
    ShapeRules,
    among,
    as_axes,
    need_at_least,
    need_least_rank,
    replaced,
)
from tensel.relax.op.terms import Term, ops
from tensel.relax.struct_info import Dims
from tensel.tir.expr import PrimExpr
from tensel.tir.op import product

# For each mode: NumPy's name, and where position `i` of an axis of `size` is read.
_MODES: dict[str, tuple[Any, Any]] = {
    "constant": ("constant", lambda i, size: i),
    "reflect": ("reflect", lambda i, size: tir.min(tir.max(i, -i), 2 * (size - 1) - i)),
    "replicate": ("edge", lambda i, size: tir.max(tir.min(i, size - 1), 0)),
    "circular": ("wrap", lambda i, size: i % size),
}


class Pad(Operator, name="nn.pad"):
    pad_width: tuple[int, ...]
    pad_mode: str
    pad_value: float

    def _widths(self) -> list[tuple[int, int]]:
        among("the mode", self.pad_mode, _MODES)
        if len(self.pad_width) % 2 or any(width < 0 for width in self.pad_width):
            raise ModelError(f"{list(self.pad_width)} is not pairs of widths from 0 up")
        return list(zip(self.pad_width[::2], self.pad_width[1::2], strict=True))

    def result_rank(self, *ranks: int) -> int:
        return len(self._widths())

    def result_shape(self, rules: ShapeRules, x: te.Tensor) -> Shape:
        widths = self._widths()
        if len(widths) != x.ndim:
            raise ModelError(f"rank {x.ndim} needs {2 * x.ndim} widths, not {len(self.pad_width)}")
        for size, most in zip(x.shape, map(max, widths), strict=True):
            if most and self.pad_mode != "constant":
                message = f"cannot pad a dimension of {{}} by {most} in mode {self.pad_mode!r}"
                rules.require(size > (most if self.pad_mode == "reflect" else 0), message, size)
        return [size + sum(pair) for size, pair in zip(x.shape, widths, strict=True)]

    def compute(self, shape: Dims, x: te.Tensor) -> te.Tensor:
        def at(*index: PrimExpr) -> PrimExpr:
            source, inside = [], []
            for i, size, (before, after) in zip(index, x.shape, self._widths(), strict=True):
                source.append(_MODES[self.pad_mode][1](i - before, size) if before + after else i)
                if before + after and self.pad_mode == "constant":
                    inside += [i >= before, i < size + before]
            return tir.if_then_else(tir.all(*inside), x[source], filler(self.pad_value, x.dtype))

        return te.compute(shape, at, "pad")

    def evaluate(self, x: np.ndarray) -> Any:
        fill: dict[str, Any] = {"constant_values": filler_array((), self.pad_value, x.dtype.name)}
        mode, _ = _MODES[self.pad_mode]
        options = fill if mode == "constant" else {}
        return np.pad(x, self._widths(), mode, **options) if x.ndim else x

    def gradient(self, g: Term, y: Term, x: Term) -> Any:
        if self.pad_mode == "constant":
            return g.cropped(self.pad_width[::2], x.shape)
        for axis, widths in enumerate(self._widths()):
            if any(widths):
                sources = ops.nn.pad(ops.arange(x.shape[axis]), widths, self.pad_mode)
                unpadded = ops.zeros(replaced(g.shape, axis, x.shape[axis]), g.dtype)
                g = ops.grad.take_backward(g, unpadded, sources, axis)
        return g


def pad(
    data: Expr, pad_width: Iterable[int], pad_mode: str = "constant", pad_value: float = 0.0
) -> Call:
    """Pads the axes. `pad_width` lists the amounts before and after axis 0, then axis 1, and so on.

    `pad_mode` is "constant" (with `pad_value`), "reflect" (mirrors without repeating the edge),
    "replicate" (repeats the edge) or "circular" (wraps around).
    """
    return Pad(as_axes(pad_width), pad_mode, float(pad_value or 0)).call(data)


class PixelShuffle(Operator, name="nn.pixel_shuffle"):
    upscale_factor: int

    def result_shape(self, rules: ShapeRules, x: te.Tensor) -> Shape:
        r = self.upscale_factor
        need_least_rank("the data", x.shape, 3)
        need_at_least("the factor", r, 1)
        *batch, channels, height, width = x.shape
        message = f"{{}} channels do not divide into squares of {r} by {r}"
        rules.require(channels % (r * r) == 0, message, channels)
        return *batch, channels // (r * r), height * r, width * r

    def compute(self, shape: Dims, x: te.Tensor) -> te.Tensor:
        def at(*index: PrimExpr) -> PrimExpr:
            *batch, c, i, j = index
            r = self.upscale_factor
            return x[*batch, (c * r + i % r) * r + j % r, i // r, j // r]

        return te.compute(shape, at, "pixel_shuffle")

    def evaluate(self, x: np.ndarray) -> Any:
        *batch, channels, height, width = x.shape
        r = self.upscale_factor
        squares = x.reshape(*batch, channels // r**2, r, r, height, width)
        moved = np.moveaxis(squares, (-4, -3), (-3, -1))
        return moved.reshape(*batch, channels // r**2, height * r, width * r)

    def gradient(self, g: Term, y: Term, x: Term) -> Any:
        (*outer, _, _), (height, width), r = g.shape, x.shape[-2:], self.upscale_factor
        squares, at = g.reshape([*outer, height, r, width, r]), len(outer)
        return squares.permute([*range(at), at + 1, at + 3, at, at + 2]).reshape(x.shape)


def pixel_shuffle(data: Expr, upscale_factor: int) -> Call:
    """Rearranges (..., C * r * r, H, W) into (..., C, H * r, W * r), where `r` is the factor."""
    return PixelShuffle(int(upscale_factor)).call(data)


class BatchFlatten(View, name="nn.batch_flatten"):
    fixed_rank = 2

    def result_shape(self, rules: ShapeRules, x: te.Tensor) -> Shape:
        need_least_rank("the data", x.shape, 2)
        return x.shape[0], product(x.shape[1:])

    def evaluate(self, x: np.ndarray) -> Any:
        return x.reshape(len(x), math.prod(x.shape[1:]))


def batch_flatten(data: Expr) -> Call:
    """Flattens all axes but the first, which gives a matrix."""
    return BatchFlatten().call(data)
