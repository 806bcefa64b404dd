"""Operators on images."""

from __future__ import annotations

from typing import Any

from tensel import relax
from tensel.relax import op as R
from tensel.relay.op.record import Sizes
from tensel.relay.op.table import CallSite, operator

__all__ = ["resize2d"]


@operator("image.resize2d", "Resize2DAttrs")
def resize2d(
    site: CallSite,
    data: relax.Expr,
    size: Sizes,
    roi: tuple[float, ...] | None = None,
    layout: str = "NCHW",
    method: str = "linear",
    coordinate_transformation_mode: str = "half_pixel",
    rounding_method: str = "",
    cubic_alpha: float = -0.5,
    cubic_exclude: int = 0,
    extrapolation_value: float = 0.0,
    out_dtype: str | None = None,
) -> Any:
    """Resamples to a height and a width, by "nearest_neighbor", "linear" or "cubic"."""
    sampling = method, coordinate_transformation_mode, rounding_method, cubic_alpha, cubic_exclude
    return R.image.resize2d(
        data, site.shape(size).values, roi, layout, *sampling, extrapolation_value, out_dtype
    )
