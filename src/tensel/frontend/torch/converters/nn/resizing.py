"""Converters that interpolate images, to a new size or at the points of a grid."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tensel import tir
from tensel.error import UnsupportedError
from tensel.frontend.building.grid_sampling import grid_sample
from tensel.frontend.building.node import shape_of
from tensel.frontend.building.resizing import LARGEST_EXACT_DENOMINATOR, scaled_size
from tensel.frontend.torch.converters.nn.gradients import adjoints, backward_converter
from tensel.frontend.torch.site import Converter, Site
from tensel.ir import dtype as dtypes
from tensel.relax import Expr, ShapeExpr, const, op
from tensel.relax.op.terms import Term, fields_of_tuple, ops
from tensel.relax.op.vision.resampling import Resample
from tensel.relax.op.vision.resampling_taps import ResampleTaps
from tensel.relax.struct_info import Dims, as_dims
from tensel.tir.expr import PrimExpr

# A spatial axis: its old size, its new size, and its scale if one is given.
Axis = tuple[PrimExpr, PrimExpr, float | None]

# For these integer factors, the source positions that PyTorch computes in float32 are exact.
_EXACT_FACTORS = range(1, 17)
# With this many bits after the point, a weighted sum of bytes still fits in int32.
_MOST_FRACTION_BITS = 22


def _resized_axes(site: Site, x: Expr, sizes: Any, given: Sequence[Any]) -> tuple[Dims, list[Axis]]:
    """The new spatial sizes, and how each spatial axis changes.

    The "vec" overloads take a list of sizes or a list of scales. The others take the sizes, then
    one optional scale for each axis.
    """
    old_sizes = shape_of(x)[2:]
    scales = given[0] if isinstance(given[0], list | tuple) else (list(given) * 3)[: len(old_sizes)]
    if not all(isinstance(each, int | float | None) for each in scales):
        raise UnsupportedError("a symbolic scale")
    if sizes is None:
        sizes = [
            scaled_size(site, old, scale, "float64")
            for old, scale in zip(old_sizes, scales, strict=True)
        ]
    new_sizes = site.rules.simplify(sizes)
    return new_sizes, list(zip(old_sizes, new_sizes, scales, strict=True))


def _resampled(x: Expr, sizes: Dims, method: str, coordinates: str) -> Expr:
    if len(sizes) != 2:
        return Resample(tuple(range(2, 2 + len(sizes))), method, coordinates).call(
            x, ShapeExpr(sizes)
        )
    # `resize2d` has a layout attribute, so it can follow the layout of the convolutions around it.
    method = method.replace("nearest", "nearest_neighbor")
    return op.image.resize2d(x, ShapeExpr(sizes), None, "NCHW", method, coordinates, "floor", -0.75)


def _nearest(offset: float) -> Converter:
    """The converter of nearest-neighbour resizing. `offset` is 0.5 for the "exact" variant."""

    def convert(site: Site, x: Expr, sizes: Any, *given: Any) -> Expr:
        new_sizes, axes = _resized_axes(site, x, sizes, given)
        if all(
            any(scale in (None, k) and site.rules.same(old * k, new) for k in _EXACT_FACTORS)
            for old, new, scale in axes
        ):
            return _resampled(x, new_sizes, "nearest", "asymmetric")
        for axis, (old, new, scale) in enumerate(axes, 2):
            step: Expr = op.divide(site.operand(old, "float32"), site.operand(new, "float32"))
            if scale:
                step = const(1 / scale, "float32")
                # Here PyTorch ignores the scale if the size stays the same or doubles.
                if not offset and len(axes) == 2:
                    for factor in 1, 2:
                        is_whole = site.operand(new == old * factor, "bool")
                        step = op.where(is_whole, const(1 / factor, "float32"), step)
            at = op.add(op.arange(0, new, 1, "float32"), const(offset, "float32"))
            x = op.take(x, op.astype(op.multiply(at, step), "int64"), axis, "clip")
        return x

    return convert


def _interpolation(method: str, antialias: bool = False) -> Converter:
    """The converter of linear, cubic or Lanczos interpolation."""

    def convert(site: Site, x: Expr, sizes: Any, align_corners: bool, *given: Any) -> Expr:
        if not dtypes.is_float(site.dtype) and site.dtype != "uint8":
            raise UnsupportedError(f"{method} interpolation of {site.dtype}")
        x = site.wide(x)
        new_sizes, axes = _resized_axes(site, x, sizes, given)
        coordinates = "align_corners" if align_corners else "half_pixel"
        if site.working == "float32" and not antialias:
            coordinates += "_in_float32"
        is_exact = align_corners or all(_is_exact(site, *axis) for axis in axes)
        if is_exact and not antialias and site.dtype != "uint8":
            return _resampled(x, new_sizes, method, coordinates)
        ratios = [_ratio(*axis, method == "linear" or antialias) for axis in axes]
        if antialias and align_corners:
            coordinates, ratios = "half_pixel_corner_scale", [_corner_ratio(*x[:2]) for x in axes]
        alpha, along = -0.5 if antialias else -0.75, tuple(range(2, 2 + len(new_sizes)))
        resample = Resample(along, method, coordinates, "floor", alpha, antialias, antialias)
        if site.dtype == "uint8":
            return _resized_bytes(site, x, resample, new_sizes, ratios)
        return resample.call(
            x, ShapeExpr(new_sizes), op.from_scalars(ratios, [len(ratios)], "float64")
        )

    return convert


def _corner_ratio(old: PrimExpr, new: PrimExpr) -> PrimExpr:
    """PyTorch's scale for aligned corners. It is infinite if either size is 1."""
    spans = (new - 1).astype("float64") / (old - 1).astype("float64")
    return tir.Select.of(new > 1, spans, tir.const(math.inf, "float64"))


def _resized_bytes(
    site: Site, x: Expr, resample: Resample, sizes: Dims, ratios: Sequence[PrimExpr]
) -> Expr:
    """PyTorch's integer arithmetic: the last axis comes first, and each pass rounds to bytes."""
    taps = ResampleTaps.of(resample)
    for axis, new, ratio in reversed(list(zip(resample.axes, sizes, ratios, strict=True))):
        image = Term(x)
        if site.rules.same(old := image.shape[axis], new):
            continue
        # PyTorch leaves an axis that keeps its size alone, whatever the scale.
        ratio = tir.Select.of(old == new, tir.const(1, "float64"), ratio)
        tables = site.emit(
            taps.call(ShapeExpr([old, new]), op.from_scalars([ratio], [1], "float64"))
        )
        positions, exact = (Term(site.emit(each)) for each in fields_of_tuple(tables))
        weights, bits = _fixed_point(positions, exact)
        spread = site.term(ops.expand_dims(weights, range(2, image.ndim - axis + 1)), "int32")
        total = ops.sum(ops.take(image, positions, axis, "clip").astype("int32") * spread, [axis])
        rounded = ops.right_shift(ops.right_shift(total, bits - 1) + 1, 1)
        x = site.operand(ops.clip(rounded, 0, 255).astype("uint8"))
    return x


def _fixed_point(positions: Term, weights: Term) -> tuple[Term, Term]:
    """The weights as integers, and how many bits they have after the point.

    There are as many as let the greatest weight fit in int16. Filter taps that read the same
    element, at an edge, are first added up into the last of them.
    """
    k = ops.expand_dims(ops.arange(0, positions.shape[0], 1, "int64"), [1])
    is_same, other = ops.equal(ops.expand_dims(positions, [1]), positions), ops.expand_dims(k, [1])
    running = ops.sum(ops.where(is_same & (k <= other), weights, 0), [1])
    later = ops.sum((is_same & (k > other)).astype("int32"), [1])
    limits = Term(const((2**15 - 0.5) / 2.0 ** np.arange(1, _MOST_FRACTION_BITS + 1), "float64"))
    bits = ops.sum((ops.max(running) < limits).astype("int32"))
    scaled = ops.where(later > 0, 0, running) * ops.left_shift(1, bits).astype("float64")
    return ops.trunc(scaled + ops.sign(scaled) / 2).astype("int32"), bits


def _is_exact(site: Site, old: PrimExpr, new: PrimExpr, scale: float | None) -> bool:
    """Whether the scale is known to be the ratio of the sizes."""
    if not scale:
        return True
    numerator, denominator = float(scale).as_integer_ratio()
    return denominator <= LARGEST_EXACT_DENOMINATOR and site.rules.same(
        old * numerator, new * denominator
    )


def _ratio(old: PrimExpr, new: PrimExpr, scale: float | None, copies: bool) -> PrimExpr:
    """The scale to use for an axis. With `copies`, it is 1 for an axis that keeps its size."""
    exact = new.astype("float64") / old.astype("float64")
    if not scale:
        return exact
    stated = tir.const(scale, "float64")
    return tir.Select.of(old == new, exact, stated) if copies else stated


def _grid_sampler(site: Site, x: Expr, grid: Expr, mode: int, padding: int, corners: bool) -> Expr:
    method = ("linear", "nearest", "cubic")[mode]
    outside = ("zeros", "border", "reflection")[padding]
    return grid_sample(site, site.wide(x), grid, method, outside, corners)


def _grid_sampler_backward(site: Site, adjoint: Expr, *args: Any) -> list[Any]:
    *operands, mask = args
    wanted = [0 if mask[0] else None, 1]
    return adjoints(site, partial(_grid_sampler, site), operands, adjoint, wanted)


def _backward(forward: Converter) -> Converter:
    """A resize is linear, so its backward operator takes only the shape of the input."""

    def convert(site: Site, adjoint: Expr, sizes: Any, shape: Any, *given: Any) -> Any:
        x = site.emit(op.zeros(as_dims(shape), site.working))
        return backward_converter(forward)(site, adjoint, x, sizes, *given)

    return convert


_RESIZES: dict[str, Converter] = {
    **{f"upsample_nearest{rank}d": _nearest(0) for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": _nearest(0.5) for rank in (1, 2, 3)},
    "_upsample_bicubic2d_aa": _interpolation("cubic", antialias=True),
    "_upsample_bilinear2d_aa": _interpolation("linear", antialias=True),
    "_upsample_lanczos2d_aa": _interpolation("lanczos", antialias=True),
    "upsample_bicubic2d": _interpolation("cubic"),
    "upsample_bilinear2d": _interpolation("linear"),
    "upsample_linear1d": _interpolation("linear"),
    "upsample_trilinear3d": _interpolation("linear"),
}

CONVERTERS: dict[str, Converter] = {
    **_RESIZES,
    **{f"{name}_backward": _backward(forward) for name, forward in _RESIZES.items()},
    **{f"grid_sampler_{rank}d": _grid_sampler for rank in (2, 3)},
    **{f"grid_sampler_{rank}d_backward": _grid_sampler_backward for rank in (2, 3)},
}
