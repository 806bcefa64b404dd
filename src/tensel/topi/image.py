"""Operators on images."""

from __future__ import annotations

from collections.abc import Sequence

from tensel import te
from tensel.relax import op
from tensel.tir.expr import ExprLike
from tensel.topi.tracing import apply

__all__ = ["resize2d"]


def resize2d(
    data: te.Tensor,
    roi: Sequence[float],
    size: Sequence[ExprLike],
    layout: str = "NCHW",
    method: str = "linear",
    coordinate_transformation_mode: str = "half_pixel",
    rounding_method: str = "",
    bicubic_alpha: float = -0.75,
    bicubic_exclude: int = 0,
    extrapolation_value: float = 0.0,
    out_dtype: str | None = None,
) -> te.Tensor:
    """`relax.op.image.resize2d`, with the region before the size."""
    modes = layout, method, coordinate_transformation_mode, rounding_method
    numbers = bicubic_alpha, bicubic_exclude, extrapolation_value
    return apply("resize", op.image.resize2d, data, size, roi, *modes, *numbers, out_dtype)
