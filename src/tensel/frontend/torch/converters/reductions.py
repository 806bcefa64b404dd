"""Converters of reductions, softmax and cumulative operators."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from tensel.frontend.building.node import cast, scalar, shape_of
from tensel.frontend.torch.converters.indexing import at_least_vector
from tensel.frontend.torch.site import Converter, Site
from tensel.relax import Expr, op
from tensel.relax.op.math.scans import LogCumSumExp
from tensel.tir.op import product

Axes = int | Sequence[int] | None


def _reduction(function: Callable[..., Expr]) -> Converter:
    """The converter of a reduction. Bools are reduced as bytes."""

    def convert(site: Site, x: Expr, dims: Axes = None, keepdim: bool = False) -> Expr:
        x, axes = site.operand(x), site.axes(x, dims)
        if function in (op.max, op.min):
            for axis in axes:
                site.rules.require(shape_of(x)[axis] > 0, "an empty axis has no extreme")
        return function(cast(x, "uint8") if site.dtype == "bool" else x, axes, keepdim)

    return convert


def _any(site: Site, x: Expr, dims: Axes = None, keepdim: bool = False) -> Expr:
    truths = site.operand(site.operand(x, "bool"), "uint8")
    return op.max(truths, [] if dims == [] else site.axes(x, dims), keepdim)


def _variance(
    is_root: bool, site: Site, x: Expr, dims: Axes, *, correction: float | None, keepdim: bool
) -> Expr:
    """The variance, or with `is_root` the standard deviation.

    The latter has its own operator, because the variance may overflow where its root does not.
    """
    x, axes = site.wide(x), site.axes(x, dims)
    uncorrected = (op.std if is_root else op.variance)(x, axes, keepdim)
    if correction == 0:
        return uncorrected
    count = site.operand(product(shape_of(x)[axis] for axis in axes), site.working)
    freedom = op.subtract(count, site.wide(1 if correction is None else correction))
    factor = op.divide(count, op.maximum(freedom, site.wide(0)))
    return op.multiply(uncorrected, op.sqrt(factor) if is_root else factor)


def _variance_and_mean(
    is_root: bool, site: Site, x: Expr, dims: Axes, *, correction: float | None, keepdim: bool
) -> list[Expr]:
    mean = op.mean(x, site.axes(x, dims), keepdim)
    return [_variance(is_root, site, x, dims, correction=correction, keepdim=keepdim), mean]


def _along(function: Callable[..., Expr]) -> Converter:
    """The converter of an operator along one axis.

    A scalar is treated as a vector of one element.
    """

    def convert(site: Site, x: Expr, dim: int, half_to_float: bool = False) -> Expr:
        result = function(at_least_vector(site, site.wide(x)), dim)
        return result if shape_of(x) else op.reshape(result, [])

    return convert


def _safe_softmax(x: Expr, dim: int) -> Expr:
    """A softmax that gives zeros, not NaN, for a row that is all -inf."""
    is_fully_masked = op.equal(op.max(x, [dim], True), scalar(-math.inf, x))
    return op.where(is_fully_masked, scalar(0, x), op.nn.softmax(x, dim))


CONVERTERS: dict[str, Converter] = {
    "_log_softmax": _along(op.nn.log_softmax),
    "_safe_softmax": _along(_safe_softmax),
    "_softmax": _along(op.nn.softmax),
    "amax": _reduction(op.max),
    "amin": _reduction(op.min),
    "any": _any,
    "cumprod": _along(op.cumprod),
    "cumsum": _along(op.cumsum),
    "logcumsumexp": _along(lambda x, dim: LogCumSumExp(dim, "", False).call(x)),
    "max.default": _reduction(op.max),
    "mean": _reduction(op.mean),
    "min.default": _reduction(op.min),
    "prod": _reduction(op.prod),
    "std.correction": partial(_variance, True),
    "std_mean.correction": partial(_variance_and_mean, True),
    "sum": _reduction(op.sum),
    "var.correction": partial(_variance, False),
    "var_mean.correction": partial(_variance_and_mean, False),
}
