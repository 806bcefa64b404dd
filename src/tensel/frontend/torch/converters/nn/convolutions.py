"""The converter of convolutions."""

from __future__ import annotations

from collections.abc import Sequence

from tensel.error import UnsupportedError
from tensel.frontend.building.node import shape_of
from tensel.frontend.torch.converters.nn.layers import affine, factors
from tensel.frontend.torch.site import Converter, Site, Size
from tensel.relax import Expr, op


def convolution(
    site: Site,
    x: Expr,
    weight: Expr,
    bias: Expr | None,
    stride: Sequence[Size],
    padding: Sequence[Size],
    dilation: Sequence[Size],
    transposed: bool,
    output_padding: Sequence[Size],
    groups: Size,
) -> Expr:
    if not 1 <= (rank := len(shape_of(weight)) - 2) <= 3:
        raise UnsupportedError(f"a convolution over {rank} axes")
    given = [stride, padding, *[output_padding] * transposed, dilation]
    settings = [site.fixed(each, "the settings of a convolution") for each in given]
    convolve = getattr(op.nn, f"conv{rank}d" + "_transpose" * transposed)
    x, weight, out_dtype = factors(site, x, weight)
    result = convolve(x, weight, *settings, *site.fixed([groups], "groups"), out_dtype=out_dtype)
    return affine(site, result, None, bias, rank)


CONVERTERS: dict[str, Converter] = {"convolution": convolution}
