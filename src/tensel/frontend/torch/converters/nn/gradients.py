"""Converters of the backward operators of Core ATen that PyTorch does not decompose well."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensel.frontend.building.node import dimension, dtype_of, scalar, shape_of
from tensel.frontend.building.padding import padded
from tensel.frontend.building.pooling import window_positions
from tensel.frontend.torch.converters.nn.pools import adaptive_weights, window_settings
from tensel.frontend.torch.site import Converter, Site
from tensel.relax import Expr, ShapeExpr, op
from tensel.relax.op.math.reductions import accumulator_of
from tensel.relax.struct_info import as_dims


def _spread(site: Site, gradient: Expr, down: Expr, across: Expr) -> Expr:
    """The gradient of a separable average pool, as two matmuls.

    `down` and `across` hold the weight that each window gives to each row, and to each column.
    """
    return op.matmul(op.permute_dims(down), op.matmul(site.wide(gradient), across))


def _adaptive_avg_pool_backward(site: Site, gradient: Expr, x: Expr) -> Expr:
    shares = (adaptive_weights(site, shape_of(x)[a], shape_of(gradient)[a]) for a in (-2, -1))
    return _spread(site, gradient, *shares)


def _avg_pool_backward(site: Site, gradient: Expr, x: Expr, *args: Any) -> Expr:
    *window, _, counts_padding, divisor = args
    shares = []
    for axis, taps, stride, pad in zip((-2, -1), *window_settings(site, 2, *window), strict=True):
        size, count = shape_of(x)[axis], shape_of(gradient)[axis]
        at = op.expand_dims(window_positions(count, taps, stride, pad, 1), [2])
        share: Expr = op.sum(op.astype(op.equal(at, op.arange(size)), site.working), [1])
        if divisor is None and counts_padding:
            counted = op.astype(op.less(at, dimension(size + pad)), site.working)
            share = op.divide(share, op.sum(counted, [1]))
        elif divisor is None:
            share = op.divide(share, op.sum(share, [1], True))
        shares.append(share)
    return op.divide(_spread(site, gradient, *shares), site.wide(divisor or 1))


def _max_pool_backward(site: Site, gradient: Expr, x: Expr, *args: Any) -> Expr:
    def flat(images: Expr) -> Expr:
        *rest, height, width = shape_of(images)
        return op.reshape(images, ShapeExpr([*rest, height * width]))

    zeros = op.zeros_like(flat(x), site.working)
    totals = op.scatter_elements(zeros, flat(args[-1]), flat(site.wide(gradient)), -1, "add")
    return op.reshape(totals, ShapeExpr(shape_of(x)))


def _convolution_backward(
    site: Site, gradient: Expr, x: Expr, weight: Expr, *args: Any
) -> list[Any]:
    """The gradients of the input, the weight and the bias, with None for those not wanted."""
    _, stride, padding, dilation, transposed, _, count, wanted = args
    rank, (groups,) = len(shape_of(x)) - 2, site.fixed([count], "groups")
    stride, padding, dilation = window_settings(site, rank, stride, padding, dilation)
    dtype = accumulator_of(dtype_of(x))
    gradient, x, weight = (site.operand(each, dtype) for each in (gradient, x, weight))
    convolve = getattr(op.nn, f"conv{rank}d")

    def fitted(found: Expr, starts: Sequence[int], like: Expr) -> Expr:
        """The part from `starts` on, cropped or zero-padded to the spatial sizes of `like`."""
        found = site.emit(found)
        axes = zip(starts, shape_of(found)[2:], shape_of(like)[2:], strict=True)
        after = [start + new - old for start, old, new in axes]
        widths = as_dims([0, 0, *(-start for start in starts), 0, 0, *after])
        framed = padded(site, found, widths, scalar(0, x))
        return op.reshape(framed, ShapeExpr(shape_of(like)))

    def of_input() -> Expr:
        if transposed:
            return fitted(
                convolve(gradient, weight, stride, padding, dilation, groups), [0] * rank, x
            )
        spread = getattr(op.nn, f"conv{rank}d_transpose")
        return fitted(spread(gradient, weight, stride, 0, 0, dilation, groups), padding, x)

    def of_weight() -> Expr:
        """A convolution with the batch as channels, and the smaller image as the filter."""
        image, kernel = (gradient, x) if transposed else (x, gradient)
        (batch, channels, *sizes), swap = shape_of(image), [1, 0, *range(2, 2 + rank)]
        split = op.reshape(image, ShapeExpr([batch, groups, channels // groups, *sizes]))
        turned = op.permute_dims(split, [2, 1, 0, *range(3, 3 + rank)])
        images = op.reshape(turned, ShapeExpr([channels // groups, groups * batch, *sizes]))
        found = convolve(images, op.permute_dims(kernel, swap), dilation, padding, stride, groups)
        return fitted(op.permute_dims(found, swap), [0] * rank, weight)

    def of_bias() -> Expr:
        return op.sum(gradient, [0, *range(2, 2 + rank)])

    parts = of_input, of_weight, of_bias
    return [part() if is_wanted else None for part, is_wanted in zip(parts, wanted, strict=True)]


CONVERTERS: dict[str, Converter] = {
    "_adaptive_avg_pool2d_backward": _adaptive_avg_pool_backward,
    "avg_pool2d_backward": _avg_pool_backward,
    "convolution_backward": _convolution_backward,
    "max_pool2d_with_indices_backward": _max_pool_backward,
}
