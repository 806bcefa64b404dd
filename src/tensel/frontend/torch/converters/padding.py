"""Widening and cropping the last axes."""

from __future__ import annotations

from collections.abc import Sequence

from tensel import tir
from tensel.frontend.building.node import shape_of
from tensel.frontend.building.padding import padded
from tensel.frontend.torch.site import Converter, Operand, Site, Size
from tensel.relax import Expr
from tensel.relax.struct_info import Dims, as_dims


def _widths(x: Expr, pairs: Sequence[Size]) -> Dims:
    """PyTorch has a pair for each axis, from the last one on."""
    kept = [0] * (len(shape_of(x)) - len(pairs) // 2)
    return as_dims([*kept, *pairs[-2::-2], *kept, *pairs[::-2]])


def with_border(site: Site, x: Expr, pairs: Sequence[Size], value: Operand) -> Expr:
    return padded(site, x, _widths(x, pairs), site.operand(value))


def _from_inside(mode: str) -> Converter:
    """What is cropped from one end can still be repeated at the other, so cropping comes last."""

    def convert(site: Site, x: Expr, pairs: Sequence[Size]) -> Expr:
        widths, zero = _widths(x, pairs), site.operand(0)
        if mode == "reflect":
            for width, size in zip(widths, shape_of(x) * 2, strict=True):
                fits = (width <= 0) | (width < size)
                site.rules.require(fits, "cannot reflect {} elements of {}", width, size)
        wider = padded(site, x, tuple(tir.max(width, 0) for width in widths), zero, mode)
        return padded(site, wider, tuple(tir.min(width, 0) for width in widths), zero)

    return convert


CONVERTERS: dict[str, Converter] = {
    "constant_pad_nd": with_border,
    **{f"reflection_pad{rank}d": _from_inside("reflect") for rank in (1, 2, 3)},
    **{f"replication_pad{rank}d": _from_inside("edge") for rank in (1, 2, 3)},
}
