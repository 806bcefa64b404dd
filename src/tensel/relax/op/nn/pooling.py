"""Max, average and adaptive average pooling, over one to three axes. They are public in `nn`."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from tensel import te, tir
from tensel.relax.expr import Call, Expr
from tensel.relax.op.math.arithmetic import truncated_quotient
from tensel.relax.op.math.reductions import (
    extremes,
    mean_summand,
    mean_summands,
    tap_axes,
    widened_array,
)
from tensel.relax.op.movement.layouts import Layout
from tensel.relax.op.nn.sliding_windows import (
    Sizes,
    Slide,
    Sliding,
    Spatial,
    per_axis,
    spatial_letters,
    window_attributes,
)
from tensel.relax.op.shape_rules import ShapeRules
from tensel.relax.op.terms import Term, ops
from tensel.relax.struct_info import Dims
from tensel.te.reduction import Reduce
from tensel.tir.analysis import identity_of
from tensel.tir.expr import BinaryOp, PrimExpr
from tensel.tir.op import product


def _means(totals: te.Tensor, count: Callable[[Dims], PrimExpr], dtype: str) -> te.Tensor:
    def at(*i: PrimExpr) -> PrimExpr:
        return tir.truncdiv(totals[i], tir.max(count(i[2:]), 1)).astype(dtype)

    return te.compute(totals.shape, at, "mean")


def _backward_of(pool: Spatial, g: Term, x: Term) -> Any:
    """The operator of `relax.op.grad` that is named after a pool, and has its attributes."""
    return getattr(ops.grad, f"{pool.op.name.rpartition('.')[2]}_backward")(g, x, **vars(pool))


class Window(NamedTuple):
    """What a pool does with each window: it combines a `term` of each element of `data` in it."""

    data: te.Tensor
    combine: type[BinaryOp]
    term: Callable[[PrimExpr], PrimExpr] = lambda value: value


# Defines the reduced windows, given their shape. A back end may pass its own to `Pool.compute`.
WindowReducer = Callable[[Dims, Window], te.Tensor]


class Pool(Sliding):
    pool_size: tuple[int, ...]
    ceil_mode: bool
    count_include_pad: bool
    layout: str
    out_layout: str

    def layouts(self) -> list[Layout]:
        return [self.image_layout(self.layout), self.image_layout(self.out_layout)]

    def _counts(self, sizes: Any, least: Callable[[Any, Any], Any]) -> list[Any]:
        """The number of windows along each axis. `least` is the `min` that suits the sizes."""

        def count(slide: Slide, size: Any, taps: int) -> Any:
            if not self.ceil_mode:
                return slide.windows(size, taps)
            slack, stride = slide.slack(size, taps), slide.stride
            # `ceil_mode` adds no window that would start past the end of the data.
            return least((slack + stride - 1) // stride, (size + slide.before - 1) // stride) + 1

        return list(map(count, self.slides(), sizes, self.pool_size))

    def plain_shape(self, rules: ShapeRules, *shapes: Dims) -> Dims:
        batch, channels, *sizes = shapes[0]
        for slide, size, taps in zip(self.slides(), sizes, self.pool_size, strict=True):
            slide.check(rules, size, taps, slide.stride - 1 if self.ceil_mode else 0)
        return batch, channels, *self._counts(sizes, tir.min)

    def is_inside(
        self, axis: int, position: PrimExpr, size: PrimExpr, windows: PrimExpr
    ) -> PrimExpr:
        """Whether a tap is in the data. Only the sides that a window may cross get a test."""
        slide = self.slides()[axis]
        end = slide.position(windows - 1, self.pool_size[axis] - 1)
        may_overhang = not ShapeRules().analyzer.can_prove(end < size)
        return tir.all(
            position >= 0 if slide.before else True, position < size if may_overhang else True
        )

    def _whole_windows(self, shape: Dims, window: Window) -> te.Tensor:
        """Reduces each window in one stage."""
        x, slides, taps = window.data, self.slides(), tap_axes(self.pool_size)

        def element(batch: PrimExpr, channel: PrimExpr, *index: PrimExpr) -> Any:
            at = list(map(Slide.position, slides, index, (tap.var for tap in taps)))
            inside = map(self.is_inside, range(self.rank), at, x.shape[2:], shape[2:])
            fill = identity_of(window.combine, x.dtype)
            value = tir.if_then_else(tir.all(*inside), x[batch, channel, *at], fill)
            return Reduce(window.combine.symbol, taps, window.term(value))

        return te.compute(shape, element, "pool")

    def _reduce_array(self, padded: np.ndarray, x: np.ndarray, combine: np.ufunc) -> Any:
        taps = self.tap_slices(self._counts(x.shape[2:], min), self.pool_size)
        return reduce(combine, (padded[..., *slices] for _, slices in taps))

    def gradient(self, g: Term, y: Term, x: Term) -> Any:
        return _backward_of(self, g, x)


class MaxPool(Pool):
    def plain_compute(
        self, shape: Dims, x: te.Tensor, reducer: WindowReducer | None = None
    ) -> te.Tensor:
        return (reducer or self._whole_windows)(shape, Window(x, tir.Max))

    def plain_evaluate(self, x: np.ndarray) -> Any:
        padded = self.padded_array(widened_array(x), extremes(x)[0])
        return self._reduce_array(padded, x, np.maximum)


class AvgPool(Pool):
    domain = "numbers"

    def _is_counted(self, slide: Slide, position: Any, size: Any) -> Any:
        """Whether a position counts toward the divisor of its window's mean."""
        if self.count_include_pad:
            return position < size + slide.after
        return (position >= 0) & (position < size)

    def divisor(self, shape: Dims, sizes: Dims) -> Callable[[Dims], PrimExpr]:
        """From a window's position, how many elements it counts, for images of these `sizes`."""

        def counted(slide: Slide, size: PrimExpr, windows: PrimExpr, tap: tir.IterVar) -> te.Tensor:
            def at(i: PrimExpr) -> PrimExpr:
                is_counted = self._is_counted(slide, slide.position(i, tap.var), size)
                return te.sum(is_counted.astype("int64"), tap)

            return te.compute([windows], at, "counted")

        taps = tap_axes(self.pool_size)
        counts = list(map(counted, self.slides(), sizes, shape[2:], taps))
        return lambda i: product(map(te.Tensor.__call__, counts, i))

    def plain_compute(
        self, shape: Dims, x: te.Tensor, reducer: WindowReducer | None = None
    ) -> te.Tensor:
        divisor = self.divisor(shape, x.shape[2:])
        totals = (reducer or self._whole_windows)(shape, Window(x, tir.Add, mean_summand))
        return _means(totals, divisor, x.dtype)

    def divisor_array(self, shape: tuple[int, ...], sizes: tuple[int, ...]) -> Any:
        axes = zip(self.slides(), sizes, shape[2:], self.pool_size, strict=True)
        counts = [
            self._is_counted(slide, slide.position(*np.ogrid[:windows, :taps]), size).sum(1)
            for slide, size, windows, taps in axes
        ]
        return np.maximum(reduce(np.multiply.outer, counts), 1)

    def plain_evaluate(self, x: np.ndarray) -> Any:
        totals = self._reduce_array(self.padded_array(mean_summands(x), 0), x, np.add)
        return truncated_quotient(totals, self.divisor_array(totals.shape, x.shape[2:]))


class AdaptiveAvgPool(Spatial):
    output_size: tuple[int, ...] | None
    layout: str
    out_layout: str

    domain = "numbers"

    def layouts(self) -> list[Layout]:
        return [self.image_layout(self.layout), self.image_layout(self.out_layout)]

    def plain_shape(self, rules: ShapeRules, *shapes: Dims) -> Dims:
        (shape,) = shapes
        if self.output_size is None:
            return shape
        rules.require(tir.all(*(size > 0 for size in shape[2:])), "an empty image has no mean")
        return shape[:2] + rules.simplify(self.output_size)

    @staticmethod
    def window(index: Any, size: Any, count: int) -> tuple[Any, Any]:
        """The begin and the end of window `index`, when `count` windows cover `size` elements."""
        return index * size // count, ((index + 1) * size + (count - 1)) // count

    def plain_compute(self, shape: Dims, x: te.Tensor) -> te.Tensor:
        counts = self.output_size
        if counts is None:
            return x
        sizes, rules = x.shape[2:], ShapeRules()
        # Windows that do not divide an axis evenly have up to `size // count + 2` elements.
        even = [rules.same(size % n, 0) for size, n in zip(sizes, counts, strict=True)]
        extents = (s // n + (0 if e else 2) for s, n, e in zip(sizes, counts, even, strict=True))
        taps = tap_axes(extents)

        def total(n: PrimExpr, c: PrimExpr, *i: PrimExpr) -> PrimExpr:
            begins, ends = zip(*map(self.window, i, sizes, counts), strict=True)
            at = [begin + tap.var for begin, tap in zip(begins, taps, strict=True)]
            inside = tir.all(*(j < end for j, end, e in zip(at, ends, even, strict=True) if not e))
            value = tir.if_then_else(inside, x[n, c, *at], tir.const(0, x.dtype))
            return te.sum(mean_summand(value), taps)

        def count(i: Dims) -> PrimExpr:
            return product(end - begin for begin, end in map(self.window, i, sizes, counts))

        return _means(te.compute(shape, total, "pool"), count, x.dtype)

    def plain_evaluate(self, x: np.ndarray) -> Any:
        counts = self.output_size
        if counts is None:
            return x
        x = mean_summands(x)
        result = np.empty(x.shape[:2] + counts, x.dtype)
        for index in np.ndindex(counts):
            slices: Any = [slice(*ends) for ends in map(self.window, index, x.shape[2:], counts)]
            part = x[..., *slices]
            total, count = part.sum(tuple(range(2, x.ndim))), math.prod(part.shape[2:])
            result[..., *index] = truncated_quotient(total, np.array(count))
        return result

    def gradient(self, g: Term, y: Term, x: Term) -> Any:
        return _backward_of(self, g, x)


def _pool(name: str, kind: type[Pool], axes: int, doc: str) -> Callable[..., Call]:
    defined = type(kind.__name__, (kind,), {"rank": axes}, name=f"nn.{name}_pool{axes}d")

    def build(
        data: Expr,
        pool_size: Sizes = 1,
        strides: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        count_include_pad: bool = False,
        layout: str = "NC" + spatial_letters(axes),
        out_layout: str | None = None,
    ) -> Call:
        window = window_attributes(axes, strides, padding, dilation)
        options = per_axis("pool_size", pool_size, axes), bool(ceil_mode), bool(count_include_pad)
        operator: Pool = defined(*window, *options, layout, out_layout or layout)
        return operator.call(data)

    build.__name__ = f"{name}_pool{axes}d"
    build.__doc__ = (
        f"{doc}\n\n`strides`, `padding` and `dilation` are as for a convolution. With `ceil_mode` "
        "the number of windows is rounded up, so the last may extend past the padding."
    )
    return build


def _adaptive(axes: int) -> Callable[..., Call]:
    class Defined(AdaptiveAvgPool, name=f"nn.adaptive_avg_pool{axes}d"):
        rank = axes

    def build(
        data: Expr,
        output_size: Sizes | None = None,
        layout: str = "NC" + spatial_letters(axes),
        out_layout: str | None = None,
    ) -> Call:
        """Average pooling with windows chosen so that the result's spatial size is `output_size`.

        None keeps the size of the input.
        """
        counts = None if output_size is None else per_axis("output_size", output_size, axes)
        return Defined(counts, layout, out_layout or layout).call(data)

    build.__name__ = f"adaptive_avg_pool{axes}d"
    return build


max_pool1d, max_pool2d, max_pool3d = (
    _pool("max", MaxPool, axes, "The maximum of each window. Padding is ignored.")
    for axes in (1, 2, 3)
)
avg_pool1d, avg_pool2d, avg_pool3d = (
    _pool(
        "avg", AvgPool, axes, "The mean of each window. Padding counts only if `count_include_pad`."
    )
    for axes in (1, 2, 3)
)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(_adaptive, (1, 2, 3))
