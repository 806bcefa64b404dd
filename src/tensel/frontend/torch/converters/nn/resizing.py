"""Converters that interpolate images, to a new size or at the points of a grid."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensel import tir
from tensel.error import UnsupportedError
from tensel.frontend.building.grid_sampling import grid_sample
from tensel.frontend.building.node import shape_of
from tensel.frontend.building.resizing import LARGEST_EXACT_DENOMINATOR, scaled_size
from tensel.frontend.torch.site import Converter, Site
from tensel.ir import dtype as dtypes
from tensel.relax import Expr, ShapeExpr, const, op
from tensel.relax.op.vision.resampling import Resample
from tensel.relax.struct_info import Dims
from tensel.tir.expr import PrimExpr

# A spatial axis: its old size, its new size, and its scale if one is given.
Axis = tuple[PrimExpr, PrimExpr, float | None]

# For these integer factors, the source positions that PyTorch computes in float32 are exact.
_EXACT_FACTORS = range(1, 17)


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
    """The converter of linear or cubic interpolation."""

    def convert(site: Site, x: Expr, sizes: Any, align_corners: bool, *given: Any) -> Expr:
        if not dtypes.is_float(site.dtype):
            raise UnsupportedError(f"{method} interpolation of {site.dtype}")
        if antialias and align_corners:
            raise UnsupportedError("antialiasing with align_corners")
        x = site.wide(x)
        new_sizes, axes = _resized_axes(site, x, sizes, given)
        coordinates = "align_corners" if align_corners else "half_pixel"
        is_exact = align_corners or all(_is_exact(site, *axis) for axis in axes)
        if is_exact and not antialias:
            return _resampled(x, new_sizes, method, coordinates)
        ratios = [_ratio(*axis, method == "linear" or antialias) for axis in axes]
        alpha, along = -0.5 if antialias else -0.75, tuple(range(2, 2 + len(new_sizes)))
        resample = Resample(along, method, coordinates, "floor", alpha, antialias, antialias)
        return resample.call(
            x, ShapeExpr(new_sizes), op.from_scalars(ratios, [len(ratios)], "float64")
        )

    return convert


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


CONVERTERS: dict[str, Converter] = {
    **{f"upsample_nearest{rank}d": _nearest(0) for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": _nearest(0.5) for rank in (1, 2, 3)},
    "_upsample_bicubic2d_aa": _interpolation("cubic", antialias=True),
    "_upsample_bilinear2d_aa": _interpolation("linear", antialias=True),
    "grid_sampler_2d": _grid_sampler,
    "grid_sampler_3d": _grid_sampler,
    "upsample_bicubic2d": _interpolation("cubic"),
    "upsample_bilinear2d": _interpolation("linear"),
    "upsample_linear1d": _interpolation("linear"),
    "upsample_trilinear3d": _interpolation("linear"),
}
