"""Convolutions of channels-first images, whose vectors run along the pixels.

`ChannelsLast` leaves a convolution so if its transposes would take longer than it does. With one
group it is a matmul whose columns are pixels:

    patches[n, c, p, q, i, j] = x[n, c, i + p, j + q]
    y[n, f, i, j] = sum over c, p, q of w[f, c, p, q] * patches[n, c, p, q, i, j]

A depthwise one pads a channel at a time in the cache, and has its filter taps written out.
"""

from __future__ import annotations

import math

from tensel import te, tir
from tensel.relax.op.math.reductions import accumulator_of, converted, tap_axes, window_sum
from tensel.relax.op.nn.convolution import Convolution, Transposed
from tensel.relax.op.nn.sliding_windows import Slide
from tensel.relax.struct_info import Dims
from tensel.tir.expr import ExprLike, PrimExpr, is_constant
from tensel.tir.op import product

_MOST_UNROLLED_TAPS = 32
_MOST_STRIDED_READS = 3


def convolution(operator: Convolution, shape: Dims, x: te.Tensor, w: te.Tensor) -> te.Tensor:
    is_grouped = operator.groups > 1 and not is_constant(w.shape[1], 1)
    if not operator.is_channels_first or isinstance(operator, Transposed) or is_grouped:
        return operator.compute(shape, x, w)
    dtype = operator.result_dtype(x.dtype, w.dtype)
    define = _as_matmul if operator.groups == 1 else _depthwise
    return converted(define(operator.slides(), shape, x, w, accumulator_of(dtype)), dtype)


def _is_plain(slide: Slide) -> bool:
    return (slide.stride, slide.before, slide.after) == (1, 0, 0)


def _padded(slides: list[Slide], x: te.Tensor, n: PrimExpr, c: PrimExpr, at: Dims) -> PrimExpr:
    inside = tir.all(*map(Slide.is_inside, slides, at, x.shape[2:]))
    return tir.if_then_else(inside, x[n, c, *at], tir.const(0, x.dtype))


def _as_matmul(
    slides: list[Slide], shape: Dims, x: te.Tensor, w: te.Tensor, dtype: str
) -> te.Tensor:
    def patch(n: PrimExpr, c: PrimExpr, *index: PrimExpr) -> PrimExpr:
        taps, pixel = index[: len(slides)], index[len(slides) :]
        return _padded(slides, x, n, c, tuple(map(Slide.position, slides, pixel, taps)))

    # Each block of filters packs the patches again, so they are gathered only once, ahead of that.
    sizes = [shape[0], *w.shape[1:], *shape[2:]]
    patches = te.compute(sizes, patch, "patches", attrs={"is_stored": True})
    if all(is_constant(each, 1) for each in w.shape[2:]) and all(map(_is_plain, slides)):
        patches = te.compute(sizes, lambda n, c, *i: x[n, c, *i[len(slides) :]], "pixels")
    axes = tap_axes(w.shape[1:])

    def total(n: PrimExpr, f: PrimExpr, *pixel: PrimExpr) -> PrimExpr:
        depth = [axis.var for axis in axes]
        return te.sum(w[f, *depth].astype(dtype) * patches[n, *depth, *pixel].astype(dtype), axes)

    return te.compute(shape, total, "convolution")


def _depthwise(
    slides: list[Slide], shape: Dims, x: te.Tensor, w: te.Tensor, dtype: str
) -> te.Tensor:
    *outer, last = slides
    # If many taps read each element, a row is stored phase by phase of the stride, for dense loads.
    taps, steps = product(w.shape[2:]), math.prod(slide.stride for slide in slides)
    is_reused = isinstance(taps, tir.IntImm) and taps.value > _MOST_STRIDED_READS * steps
    phases = last.stride if is_reused else 1

    def element(n: PrimExpr, c: PrimExpr, *index: PrimExpr) -> PrimExpr:
        *row, phase, step = index
        places = zip(slides, [*row, step * phases + phase], strict=True)
        return _padded(slides, x, n, c, tuple(i - slide.before for slide, i in places)).astype(
            dtype
        )

    *rows, width = (n + (s.before + s.after) for s, n in zip(slides, x.shape[2:], strict=True))
    sizes: list[ExprLike] = [*x.shape[:2], *rows, phases, tir.ceildiv(width, phases)]
    padded = te.compute(sizes, element, "padded")
    per_channel = tir.max(w.shape[0] // tir.max(x.shape[1], 1), 1)

    def total(n: PrimExpr, f: PrimExpr, *pixel: PrimExpr) -> PrimExpr:
        def term(*taps: PrimExpr) -> PrimExpr:
            row = (s.position(i, k) + s.before for s, i, k in zip(outer, pixel, taps, strict=False))
            reach = taps[-1] * last.dilation
            at = *row, reach % phases, pixel[-1] * (last.stride // phases) + reach // phases
            return padded[n, f // per_channel, *at] * w[f, 0, *taps].astype(dtype)

        return window_sum(w.shape[2:], term, _MOST_UNROLLED_TAPS)

    return te.compute(shape, total, "depthwise")
