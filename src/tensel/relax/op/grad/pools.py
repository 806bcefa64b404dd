"""The backward forms of the pools. Each pixel gathers from the windows that cover it."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np

from tensel import te, tir
from tensel.relax.expr import Call, Expr
from tensel.relax.op import nn
from tensel.relax.op.definition import OPERATORS, Operands, definition_of
from tensel.relax.op.math.reductions import converted, tap_axes, widened, widened_array, window_sum
from tensel.relax.op.movement.layouts import Layout
from tensel.relax.op.nn.pooling import AdaptiveAvgPool, Pool
from tensel.relax.op.nn.sliding_windows import Slide, Spatial
from tensel.relax.op.shape_rules import ShapeRules
from tensel.relax.struct_info import Dims, as_dims
from tensel.tir.expr import PrimExpr
from tensel.tir.op import product, ravel

# Up to this many windows that cover a pixel are written out, so that no reduction is needed.
_MOST_UNROLLED = 4


class PoolBackward(Spatial):
    """Takes the adjoint of a pool's result, and its operand. It has the pool's attributes."""

    pool: ClassVar[type[Spatial]]
    operands: ClassVar[Operands] = ("tensor", "tensor")
    like = 1
    domain = "floats"

    @property
    def forward(self) -> Any:
        return self.pool(**vars(self))

    def layouts(self) -> list[Layout]:
        data, result = self.forward.layouts()
        return [result, data, data]

    def plain_shape(self, rules: ShapeRules, *shapes: Dims) -> Dims:
        adjoint, data = shapes
        rules.same_shape(adjoint, self.forward.plain_shape(rules, data), "the adjoint and the pool")
        return data


def _gathered(
    pool: Pool, shape: Dims, g: te.Tensor, share: Callable[[Dims, Dims], PrimExpr]
) -> te.Tensor:
    """For each pixel, the sum of `share(window, tap)` over the windows that read it."""
    slides, taps = pool.slides(), as_dims(pool.pool_size)
    overlaps = ShapeRules().simplify(map(Slide.overlap, slides, taps))

    def term(index: Dims, *attempts: PrimExpr) -> PrimExpr:
        covering = map(Slide.covering, slides, index[2:], attempts, g.shape[2:], taps)
        window, tap, conditions = zip(*covering, strict=True)
        return tir.if_then_else(tir.all(*conditions), share((*index[:2], *window), tap), 0.0)

    sums = te.compute(
        shape, lambda *i: window_sum(overlaps, partial(term, i), _MOST_UNROLLED), "sums"
    )
    return converted(sums, g.dtype)


def _scattered(pool: Pool, x: np.ndarray, g: np.ndarray, share: Callable[[Any], Any]) -> Any:
    """The NumPy meaning of `_gathered`. `share` takes the slices of the padded image for a tap."""
    sums = pool.padded_array(np.zeros(x.shape), 0)
    for _, slices in pool.tap_slices(g.shape[2:], pool.pool_size):
        sums[..., *slices] += share(slices)
    inside: Any = [slice(a, a + size) for a, size in zip(pool.padding, x.shape[2:], strict=False)]
    return sums[..., *inside]


class MaxPoolBackward(PoolBackward):
    """A window's adjoint goes to the first of its greatest elements, or to its first NaN."""

    def plain_compute(self, shape: Dims, g: te.Tensor, x: te.Tensor) -> te.Tensor:
        pool = self.forward
        peaks, taps = pool.plain_compute(g.shape, x), tap_axes(pool.pool_size)
        sizes, offsets = as_dims(pool.pool_size), [tap.var for tap in taps]

        def first(*index: PrimExpr) -> PrimExpr:
            at = list(map(Slide.position, pool.slides(), index[2:], offsets))
            inside = map(pool.is_inside, range(self.rank), at, x.shape[2:], g.shape[2:])
            element, none = widened(x[*index[:2], *at]), product(sizes).astype("int32")
            is_peak = (element == widened(peaks[index])) | tir.isnan(element)
            number = tir.Select.of(is_peak, ravel(offsets, sizes).astype("int32"), none)
            return te.min(tir.if_then_else(tir.all(*inside), number, none), taps)

        chosen = te.compute(g.shape, first, "chosen")

        def share(window: Dims, tap: Dims) -> PrimExpr:
            is_chosen = chosen[window] == ravel(tap, sizes).astype("int32")
            return tir.Select.of(is_chosen, widened(g[window]), 0.0)

        return _gathered(pool, shape, g, share)

    def plain_evaluate(self, g: np.ndarray, x: np.ndarray) -> Any:
        pool = self.forward
        peaks, is_open = pool.plain_evaluate(x), np.ones(g.shape, bool)
        values = pool.padded_array(widened_array(x), 0)
        is_inside = pool.padded_array(np.ones(x.shape, bool), False)

        def share(slices: Any) -> Any:
            is_peak = (values[..., *slices] == peaks) | np.isnan(values[..., *slices])
            is_chosen = is_open & is_inside[..., *slices] & is_peak
            is_open[is_chosen] = False
            return np.where(is_chosen, widened_array(g), 0)

        return _scattered(pool, x, g, share)


class AvgPoolBackward(PoolBackward):
    def plain_compute(self, shape: Dims, g: te.Tensor, x: te.Tensor) -> te.Tensor:
        divisor = self.forward.divisor(g.shape, x.shape[2:])
        shares = te.compute(
            g.shape, lambda *i: widened(g[i]) / tir.max(divisor(i[2:]), 1), "shares"
        )
        return _gathered(self.forward, shape, g, lambda window, _: shares[window])

    def plain_evaluate(self, g: np.ndarray, x: np.ndarray) -> Any:
        shares = widened_array(g) / self.forward.divisor_array(g.shape, x.shape[2:])
        return _scattered(self.forward, x, g, lambda _: shares)


class AdaptiveAvgPoolBackward(PoolBackward):
    def plain_compute(self, shape: Dims, g: te.Tensor, x: te.Tensor) -> te.Tensor:
        if (counts := self.forward.output_size) is None:
            return g
        sizes, rules = [tir.max(size, 1) for size in shape[2:]], ShapeRules()
        # Windows that do not divide an axis evenly overlap.
        overlaps = rules.simplify(
            1 if rules.same(size % count, 0) else count // tir.max(size, 1) + 2
            for size, count in zip(shape[2:], counts, strict=True)
        )

        def term(index: Dims, *attempts: PrimExpr) -> PrimExpr:
            axes = zip(index[2:], counts, sizes, attempts, strict=True)
            window = [i * count // size + attempt for i, count, size, attempt in axes]
            bounds = list(map(AdaptiveAvgPool.window, window, sizes, counts))
            covers = (
                (begin <= i) & (i < end) for (begin, end), i in zip(bounds, index[2:], strict=True)
            )
            share = widened(g[*index[:2], *window]) / product(end - begin for begin, end in bounds)
            return tir.if_then_else(tir.all(*covers), share, 0.0)

        sums = te.compute(
            shape, lambda *i: window_sum(overlaps, partial(term, i), _MOST_UNROLLED), "sums"
        )
        return converted(sums, g.dtype)

    def plain_evaluate(self, g: np.ndarray, x: np.ndarray) -> Any:
        if (counts := self.forward.output_size) is None:
            return g
        sums = np.zeros(x.shape)
        for index in np.ndindex(counts):
            slices: Any = [
                slice(*ends) for ends in map(AdaptiveAvgPool.window, index, x.shape[2:], counts)
            ]
            part = sums[..., *slices]
            part += widened_array(g)[..., *index, *[None] * self.rank] / math.prod(part.shape[2:])
        return sums


def _backward(name: str, kind: type[PoolBackward], rank: int) -> Callable[..., Call]:
    """Defines the backward form of the pool `nn.<name><rank>d`."""
    pool: Any = OPERATORS[f"relax.nn.{name}{rank}d"]
    fields = {field.name: field.type for field in dataclasses.fields(pool)}
    members = {"rank": rank, "pool": pool, "__annotations__": fields, "__module__": __name__}
    defined = type(kind.__name__, (kind,), members, name=f"grad.{name}{rank}d_backward")

    def build(output_grad: Expr, data: Expr, *args: Any, **options: Any) -> Call:
        forward = definition_of(getattr(nn, f"{name}{rank}d")(data, *args, **options))
        operator: PoolBackward = defined(**vars(forward))
        return operator.call(output_grad, data)

    build.__name__ = f"{name}{rank}d_backward"
    build.__doc__ = (
        f"The adjoint of `data`, from that of `nn.{name}{rank}d` with the same arguments."
    )
    return build


max_pool1d_backward, max_pool2d_backward, max_pool3d_backward = (
    _backward("max_pool", MaxPoolBackward, rank) for rank in (1, 2, 3)
)
avg_pool1d_backward, avg_pool2d_backward, avg_pool3d_backward = (
    _backward("avg_pool", AvgPoolBackward, rank) for rank in (1, 2, 3)
)
adaptive_avg_pool1d_backward, adaptive_avg_pool2d_backward, adaptive_avg_pool3d_backward = (
    _backward("adaptive_avg_pool", AdaptiveAvgPoolBackward, rank) for rank in (1, 2, 3)
)
