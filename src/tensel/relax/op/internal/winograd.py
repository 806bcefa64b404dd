"""Winograd's convolution F(4x4, 3x3): 36 multiplications give 16 outputs, in place of 144.

The output is cut into tiles of 4 by 4 pixels. For the 6 by 6 input pixels `d` of a tile and a
filter `g`, the tile is `A^T ((G g G^T) * (B^T d B)) A` (Lavin and Gray, 2016). One of the 36
positions, taken over all tiles and channels, is a "plane". Summing the elementwise products over
the input channels is then one matmul for each plane. The matrices follow from `POINTS`, by
polynomial interpolation.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from tensel import te, tir
from tensel.relax.op.definition import Operator, Shape
from tensel.relax.op.internal.packed_weights import UnpackPanels, pack_panels
from tensel.relax.op.math.reductions import tap_axes, widened, widened_array
from tensel.relax.op.nn.sliding_windows import Slide
from tensel.relax.op.portable_nest import NestOperator, PortableNest
from tensel.relax.op.shape_rules import ShapeRules, need_at_least, need_rank
from tensel.relax.struct_info import Dims
from tensel.tir.builder import NestBuilder
from tensel.tir.expr import PrimExpr

# The side of a tile in output pixels, and in the input pixels that it reads.
OUTPUTS, INPUTS = 4, 6
# The points at which the polynomials are evaluated, besides infinity. These two pairs err about a
# quarter as much as 1 and 2 do, and the matrices below are still exact in float32.
POINTS = 0, 5 / 8, -5 / 8, 3 / 2, -3 / 2
# The layers of a panel of `pack_filters`: the importance of each channel, the planes, and the taps.
FIRST_PLANE, FIRST_TAP, LAYERS = 1, 1 + INPUTS**2, 1 + INPUTS**2 + 9


def _with_roots(roots: Sequence[float]) -> list[float]:
    """The coefficients of the monic polynomial with these roots, from the constant one up."""
    return [*np.poly(roots)[::-1].tolist(), 0][:INPUTS]


# B^T, A^T and G.
INPUT_TRANSFORM = [_with_roots([q for q in POINTS if q != p]) for p in (*POINTS, math.inf)]
OUTPUT_TRANSFORM = [[*(p**i for p in POINTS), int(i == OUTPUTS - 1)] for i in range(OUTPUTS)]
_FILTER_TRANSFORM: list[list[float]] = [
    *([p**i / math.prod(p - q for q in POINTS if q != p) for i in range(3)] for p in POINTS),
    [0, 0, 1],
]


def transform(
    nest: NestBuilder, matrix: Iterable[Sequence[float]], vector: Sequence[PrimExpr]
) -> list[PrimExpr]:
    """`matrix @ vector`, with each element loaded only once, and no term for a coefficient of 0."""
    values = [nest.let("value", value) for value in vector]
    terms = (
        (x if factor == 1 else x * factor for x, factor in zip(values, row, strict=True) if factor)
        for row in matrix
    )
    return [reduce(tir.Add, each) for each in terms]


def pack_filters(weights: np.ndarray, importance: np.ndarray, width: int) -> np.ndarray:
    """Packs filters of shape (3, 3, inputs, outputs) as (panels, `LAYERS`, inputs, `width`).

    The first layer of the first panel starts with each input channel's `importance`, by which
    the template weighs pixels. If that is NaN, it convolves directly.
    """
    taps = pack_panels(weights.reshape(9, *weights.shape[2:]), width)
    panels, _, inputs, _ = taps.shape
    packed = np.zeros((panels, LAYERS, inputs * width), weights.dtype)
    packed[:, FIRST_TAP:] = taps.reshape(panels, 9, -1)
    both_axes = np.kron(_FILTER_TRANSFORM, _FILTER_TRANSFORM).astype(weights.dtype)
    np.matmul(both_axes, packed[:, FIRST_TAP:], out=packed[:, FIRST_PLANE:FIRST_TAP])
    packed[0, 0, :inputs] = importance
    return packed.reshape(panels, LAYERS, inputs, width)


class PackFilters(NestOperator, name="pack_winograd_filters"):
    """`pack_filters`, for weights that are known only at run time."""

    width: int

    operands, domain = ("tensor", "tensor"), "floats"

    def result_shape(self, rules: ShapeRules, weights: te.Tensor, importance: te.Tensor) -> Shape:
        need_rank("the filters", weights.shape, 4)
        need_at_least("the width of a panel", self.width, 1)
        *taps, inputs, outputs = weights.shape
        rules.same_shape([*taps, *importance.shape], rules.simplify([3, 3, inputs]), "the operands")
        rules.require(outputs > 0, "there must be a filter")
        return tir.ceildiv(outputs, self.width), LAYERS, inputs, self.width

    def write(
        self, nest: PortableNest, packed: te.Tensor, weights: te.Tensor, importance: te.Tensor
    ) -> None:
        panels, _, inputs, width = packed.shape
        zero = tir.const(0, weights.dtype)
        with nest.tasks(panels * inputs, "row") as row, nest.rows([width]) as (j,):
            panel, c = row // inputs, row % inputs
            f, channel = panel * width + j, row * width + j

            def store(layer: int, value: PrimExpr) -> PrimExpr:
                nest.store(packed, [panel, layer, c, j], value.astype(packed.dtype))
                return value

            def tap(p: int, q: int) -> PrimExpr:
                weight = tir.if_then_else(f < weights.shape[3], weights[p, q, c, f], zero)
                return store(FIRST_TAP + 3 * p + q, nest.let("tap", widened(weight)))

            store(0, tir.if_then_else(channel < inputs, importance[channel], zero))
            rows = [
                transform(nest, _FILTER_TRANSFORM, [tap(p, q) for q in range(3)]) for p in range(3)
            ]
            for q, column in enumerate(zip(*rows, strict=True)):
                for p, value in enumerate(transform(nest, _FILTER_TRANSFORM, column)):
                    store(FIRST_PLANE + p * INPUTS + q, value)

    def evaluate(self, weights: np.ndarray, importance: np.ndarray) -> Any:
        return pack_filters(widened_array(weights), importance, self.width)


class WinogradConvolution(Operator, name="winograd_convolution"):
    """A 3 by 3 convolution of NHWC images, with a stride of 1, by the result of `pack_filters`.

    It is defined by the taps alone. Its stage is marked, so that a template may use the planes.
    """

    padding: tuple[int, ...]
    filters: int

    operands, domain = ("tensor", "tensor"), "floats"

    def _slides(self) -> list[Slide]:
        return [Slide(1, 1, *self.padding[axis::2]) for axis in range(2)]

    def result_shape(self, rules: ShapeRules, x: te.Tensor, packed: te.Tensor) -> Shape:
        need_rank("the images", x.shape, 4)
        need_rank("the filters", packed.shape, 4)
        (batch, *sizes, channels), (panels, *inner, width) = x.shape, packed.shape
        rules.same_shape(inner, rules.simplify([LAYERS, channels]), "the filters")
        rules.require(panels * width >= self.filters, "{} filters are too few", panels * width)
        for slide, size in zip(self._slides(), sizes, strict=True):
            slide.check(rules, size, 3)
        return batch, *map(Slide.windows, self._slides(), sizes, (3, 3)), self.filters

    def compute(self, shape: Dims, x: te.Tensor, packed: te.Tensor) -> te.Tensor:
        slides, width, axes = self._slides(), packed.shape[3], tap_axes([3, 3, x.shape[3]])
        p, q, c = (axis.var for axis in axes)

        def total(n: PrimExpr, i: PrimExpr, j: PrimExpr, f: PrimExpr) -> PrimExpr:
            at = list(map(Slide.position, slides, (i, j), (p, q)))
            inside = tir.all(*map(Slide.is_inside, slides, at, x.shape[1:3]))
            pixel = tir.if_then_else(inside, x[n, *at, c], tir.const(0, x.dtype))
            return te.sum(pixel * packed[f // width, FIRST_TAP + p * 3 + q, c, f % width], axes)

        return te.compute(shape, total, "convolution", attrs={"winograd": True})

    def evaluate(self, x: np.ndarray, packed: np.ndarray) -> Any:
        taps = UnpackPanels(self.filters, 0).evaluate(packed[:, FIRST_TAP:])
        ends = [(slide.before, slide.after) for slide in self._slides()]
        padded = np.pad(x.astype(np.float64), [(0, 0), *ends, (0, 0)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
        return np.einsum("nhwcpq,pqco->nhwo", windows, taps.reshape(3, 3, *taps.shape[1:]))
