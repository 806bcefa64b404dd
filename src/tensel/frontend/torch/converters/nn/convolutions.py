"""The converter of convolutions."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import NamedTuple

from tensel.error import UnsupportedError
from tensel.frontend.building.indices import strided_indices
from tensel.frontend.building.node import shape_of
from tensel.frontend.building.padding import padded
from tensel.frontend.torch.converters.nn.layers import affine, factors
from tensel.frontend.torch.site import Converter, Site, Size
from tensel.relax import Expr, op
from tensel.relax.expr import static_shape
from tensel.relax.op.terms import Term, ops
from tensel.relax.struct_info import Dims, as_dims
from tensel.tir.expr import PrimExpr
from tensel.tir.op import product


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
    settings = [static_shape(site.rules.simplify(each)) for each in (*given, [groups])]
    if None in settings:
        per_axis = (as_dims([*each] * rank)[:rank] for each in (stride, padding, dilation))
        windows = _Windows(shape_of(weight)[2:], *per_axis)
        operands = site.term(site.wide(x)), site.term(site.wide(weight)), as_dims([groups])[0]
        if transposed:
            more = as_dims([*output_padding] * rank)[:rank]
            result = _transposed_by_matmul(site, *operands, windows, more)
        else:
            result = _by_matmul(site, *operands, windows)
        return affine(site, site.operand(result, site.working), None, bias, rank)
    convolve = getattr(op.nn, f"conv{rank}d" + "_transpose" * transposed)
    x, weight, out_dtype = factors(site, x, weight)
    result = convolve(
        x, weight, *settings[:-1], *site.fixed([groups], "groups"), out_dtype=out_dtype
    )
    return affine(site, result, None, bias, rank)


class _Windows(NamedTuple):
    """The sizes of a filter, and how it moves, for each spatial axis."""

    filter: Dims
    stride: Dims
    padding: Dims
    dilation: Dims

    def reach(self, axis: int) -> PrimExpr:
        return self.dilation[axis] * (self.filter[axis] - 1) + 1

    def places(self, site: Site, image: Dims, counts: Dims) -> Term:
        """The flat index into the padded `image` for each filter tap, and in that each window."""
        pitches = [product(image[axis + 1 :]) for axis in range(len(image))]
        steps = map(operator.mul, (*self.dilation, *self.stride), pitches * 2)
        return site.term(op.flatten(strided_indices([*self.filter, *counts], [*steps], 0)), "int64")


def _by_matmul(site: Site, x: Term, weight: Term, groups: PrimExpr, windows: _Windows) -> Term:
    """For symbolic settings, as where there is a group for each sample of a batch.

    The windows are gathered into a matrix, and the groups become the batch of a matmul.
    """
    batch, (outputs, inputs) = x.shape[0], weight.shape[:2]
    widths = as_dims([0, 0, *windows.padding] * 2)
    x = Term(site.emit(padded(site, x.expr, widths, site.operand(0, x.dtype))))
    image = x.shape[2:]
    for axis, size in enumerate(image):
        site.rules.require(windows.reach(axis) <= size, "the filter does not fit in {}", size)
    counts = site.rules.simplify(
        (size - windows.reach(axis)) // windows.stride[axis] + 1 for axis, size in enumerate(image)
    )
    planes = x.reshape([batch, groups, inputs, product(image)])
    columns = ops.take(planes, windows.places(site, image, counts), 3, "clip")
    depth = inputs * product(windows.filter)
    filters = weight.reshape([groups, *site.rules.simplify([outputs // groups]), depth])
    result: Term = filters @ columns.reshape([batch, groups, depth, product(counts)])
    return result.reshape([batch, outputs, *counts])


def _transposed_by_matmul(
    site: Site, x: Term, weight: Term, groups: PrimExpr, windows: _Windows, output_padding: Dims
) -> Term:
    """The transpose of `_by_matmul`: a matmul, whose windows are then added into the image."""
    (batch, channels, *counts), outputs = x.shape, weight.shape[1]
    inputs, taps = *site.rules.simplify([channels // groups]), product(windows.filter)
    image = site.rules.simplify(
        (count - 1) * windows.stride[axis] + windows.reach(axis) + output_padding[axis]
        for axis, count in enumerate(counts)
    )
    filters = weight.reshape([groups, inputs, outputs * taps]).transposed()
    columns = filters @ x.reshape([batch, groups, inputs, product(counts)])
    shares = columns.reshape([batch, groups * outputs, taps * product(counts)])
    places = windows.places(site, image, tuple(counts)).broadcast(shares.shape)
    zeros = ops.zeros([batch, groups * outputs, product(image)], x.dtype)
    whole: Term = ops.scatter_elements(zeros, places, shares, 2, "add")
    kept = site.sizes(size - 2 * pad for size, pad in zip(image, windows.padding, strict=True))
    outer = shares.shape[:2]
    return whole.reshape([*outer, *image]).cropped([0, 0, *windows.padding], [*outer, *kept])


CONVERTERS: dict[str, Converter] = {"convolution": convolution}
