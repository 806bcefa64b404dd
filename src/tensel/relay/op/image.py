"""Operators on images."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensel import relax
from tensel.error import ModelError
from tensel.relax import op as R
from tensel.relax.op.shape_rules import among
from tensel.relax.op.vision.resampling import Resample
from tensel.relay.expr import Call
from tensel.relay.op.elementwise import as_dtype
from tensel.relay.op.record import Sizes
from tensel.relay.op.table import CallSite, dtype_of, operator
from tensel.relay.op.windows import axis_letters, spatial_axes

__all__ = ["resize1d", "resize2d", "resize3d"]


def resampled(
    site: CallSite,
    data: relax.Expr,
    layout: str,
    sizes: Mapping[str, Any],
    method: str,
    mode: str,
    rounding: str = "",
    roi: Sequence[float] | None = None,
    **options: Any,
) -> relax.Expr:
    """Resamples each axis that `sizes` names by its letter in `layout`."""
    letters = axis_letters(layout, site.dims(data))
    for letter in sizes:
        if letter not in letters or letter.lower() in letters:
            raise ModelError(f"the layout {layout} must have {letter}, in one piece")
    among("the method", method, ("nearest_neighbor", "linear", "cubic"))
    rounding = rounding or ("round" if mode == "align_corners" else "floor")
    axes = tuple(map(letters.index, sizes))
    resample = Resample(axes, method.removesuffix("_neighbor"), mode, rounding, **options)
    new = site.shape(list(sizes.values()))
    if mode != "tf_crop_and_resize":
        return resample.call(data, new)
    old = site.dims(data)
    counts = (
        R.from_scalars(x, [len(axes)], "float64") for x in (new.values, [old[a] for a in axes])
    )
    region = relax.const(roi or [0.0] * 2 * len(axes), "float64")
    return resample.call(data, new, R.divide(*counts), region)


def _resize(rank: int) -> Callable[..., Call]:
    @operator(f"image.resize{rank}d", f"Resize{rank}DAttrs")
    def resize(
        site: CallSite,
        data: relax.Expr,
        size: Sizes,
        roi: tuple[float, ...] | None = None,
        layout: str = "NC" + spatial_axes(rank),
        method: str = "linear",
        coordinate_transformation_mode: str = "half_pixel",
        rounding_method: str = "",
        cubic_alpha: float = -0.5,
        cubic_exclude: int = 0,
        extrapolation_value: float = 0.0,
        out_dtype: str | None = None,
    ) -> Any:
        """Resamples the spatial axes to `size`, by "nearest_neighbor", "linear" or "cubic"."""
        sampling = method, coordinate_transformation_mode, rounding_method
        if rank == 2:  # The graph has an operator of its own, which takes blocked layouts too.
            options: Any = cubic_alpha, cubic_exclude, extrapolation_value, out_dtype
            return R.image.resize2d(data, site.shape(size).values, roi, layout, *sampling, *options)
        if len(size) not in (1, rank):
            raise ModelError(f"needs {rank} sizes, not {len(size)}")
        return resampled(
            site,
            site.emit(as_dtype(data, out_dtype or dtype_of(data))),
            layout,
            dict(zip(spatial_axes(rank), size * (rank // len(size)), strict=True)),
            *sampling,
            roi,
            cubic_alpha=cubic_alpha,
            exclude_outside=method == "cubic" and bool(cubic_exclude),
            extrapolation_value=extrapolation_value,
        )

    return resize


resize1d, resize2d, resize3d = map(_resize, (1, 2, 3))
