"""Activations, softmax, dropout, padding and flattening."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from tensel import relax, tir
from tensel.error import ModelError
from tensel.relax import op as R
from tensel.relax.op.shape_rules import among, need_at_least, need_rank
from tensel.relay.expr import Call, Expr, TupleGetItem, const
from tensel.relay.op.elementwise import as_dtype, unary
from tensel.relay.op.nn.matmuls import along_axis
from tensel.relay.op.positions import along, as_scalar
from tensel.relay.op.record import Attrs, Ints
from tensel.relay.op.table import CallSite, dtype_of, operator, rank_of, register

relu = unary("nn.relu", R.nn.relu)
batch_flatten = unary(
    "nn.batch_flatten", lambda x: R.expand_dims(x, 1) if rank_of(x) == 1 else R.nn.batch_flatten(x)
)


@operator("nn.leaky_relu", "LeakyReluAttrs")
def leaky_relu(site: CallSite, data: relax.Expr, alpha: float = 0.01) -> Any:
    """Scales the negative elements by `alpha`."""
    return R.nn.leakyrelu(data, alpha)


@operator("nn.prelu", "PReluAttrs", along_axis)
def prelu(site: CallSite, data: relax.Expr, alpha: relax.Expr, axis: int = 1) -> Any:
    """`leaky_relu` with a slope for each position along an axis."""
    return R.nn.prelu(data, alpha, axis)


class SoftmaxAttrs(Attrs):
    axis: int = -1


@operator("nn.softmax", SoftmaxAttrs)
def softmax(site: CallSite, data: relax.Expr, axis: int = -1) -> Any:
    """`exp(data)`, scaled to sum to 1 along an axis."""
    return R.nn.softmax(data, axis)


@operator("nn.fast_softmax", SoftmaxAttrs)
def fast_softmax(site: CallSite, data: relax.Expr, axis: int = -1) -> Any:
    """`softmax`, which needs no rougher approximation to be fast."""
    return R.nn.softmax(data, axis)


@operator("nn.log_softmax", SoftmaxAttrs)
def log_softmax(site: CallSite, data: relax.Expr, axis: int = -1) -> Any:
    """The logarithm of `softmax`."""
    return R.nn.log_softmax(data, axis)


@operator("nn.dropout", "DropoutAttrs")
def dropout_raw(site: CallSite, data: relax.Expr, rate: float = 0.5) -> Any:
    """A tuple of the data and a mask of ones: inference drops nothing."""
    return R.nn.dropout(data, rate)


def dropout(data: Expr, rate: float = 0.5) -> Expr:
    """The data: inference drops nothing."""
    return TupleGetItem(dropout_raw(data, rate), 0)


_PAD_MODES = {"constant": "constant", "edge": "replicate", "reflect": "reflect"}


class PadAttrs(Attrs):
    pad_width: tuple[Ints, ...]
    pad_mode: str = "constant"

    def validate(self) -> None:
        among("pad_mode", self.pad_mode, _PAD_MODES)
        if any(len(pair) != 2 for pair in self.pad_width):
            raise ModelError("pad_width needs a pair, before and after, for each axis")


@register("nn.pad", PadAttrs, arity=2)
def _pad(site: CallSite, attrs: PadAttrs, x: relax.Expr, value: relax.Expr) -> Any:
    need_rank("the data, by its widths,", site.dims(x), len(attrs.pad_width))
    if rank_of(value):
        value = site.emit(R.reshape(value, site.shape([])))
    widths = [max(width, 0) for pair in attrs.pad_width for width in pair]
    mode = _PAD_MODES[attrs.pad_mode]
    if mode != "constant":
        padded = R.nn.pad(x, widths, mode)
    elif isinstance(value, relax.Constant) and not abs(value.array.item()) > 2**53:
        padded = R.nn.pad(x, widths, mode, value.array.item())
    else:
        is_data = R.nn.pad(R.ones_like(x, "bool"), widths)
        padded = R.where(is_data, R.nn.pad(x, widths), as_dtype(value, dtype_of(x)))
    for axis, (before, after) in enumerate(attrs.pad_width):
        if min(before, after) < 0:
            end = site.dims(x)[axis] + max(before, 0) + after
            padded = R.strided_slice(padded, [axis], [max(-before, 0)], [end], assume_inbound=True)
    return padded


def pad(
    data: Expr,
    pad_width: Iterable[Iterable[int]] | Expr,
    pad_value: float | Expr = 0,
    pad_mode: str = "constant",
) -> Call:
    """Widens each axis by a pair, before and after; a negative width crops.

    The modes are "constant", "edge" and "reflect".
    """
    if not isinstance(pad_value, Expr):
        pad_value = const(pad_value, np.asarray(pad_value).dtype.name)
    return _pad(data, pad_value, pad_width=pad_width, pad_mode=pad_mode)


@operator("nn.mirror_pad", "MirrorPadAttrs")
def mirror_pad(
    site: CallSite, data: relax.Expr, pad_width: tuple[Ints, ...], mode: str = "SYMMETRIC"
) -> Any:
    """Widens each axis by its mirror image, which in mode "REFLECT" leaves out the edge."""
    repeats_edge = among("the mode", mode, ("SYMMETRIC", "REFLECT")) == "SYMMETRIC"
    need_rank("the data, by its widths,", dims := site.dims(data), len(pad_width))
    if any(len(pair) != 2 or min(pair) < 0 for pair in pad_width):
        raise ModelError("pad_width needs two sizes, before and after, for each axis")
    for axis, (size, (before, after)) in enumerate(zip(dims, pad_width, strict=True)):
        if widest := max(before, after):
            message = f"a dimension of {{}} cannot mirror {widest} elements"
            site.require(size >= widest + (not repeats_edge), message, size)
            places = R.subtract(R.arange(size + (before + after)), as_scalar(before))
            places = R.maximum(places, R.subtract(as_scalar(-repeats_edge), places))
            places = R.minimum(places, R.subtract(as_scalar(2 * size + (repeats_edge - 2)), places))
            data = R.take(data, places, axis, "clip")
    return data


@operator("nn.dilate", "DilateAttrs")
def dilate(site: CallSite, data: relax.Expr, strides: Ints, dilation_value: float = 0.0) -> Any:
    """Moves the elements `strides` apart, with `dilation_value` between them."""
    need_rank("the data, by its strides,", dims := site.dims(data), len(strides))
    filling = relax.const(dilation_value, dtype_of(data))
    for axis, (size, stride) in enumerate(zip(dims, strides, strict=True)):
        need_at_least("a stride", stride, 1)
        if stride > 1:
            (length,) = site.simplify([tir.max((size - 1) * stride + 1, 0)])
            places, step = R.arange(length), as_scalar(stride)
            is_kept = R.equal(R.floor_mod(places, step), as_scalar(0))
            spread = R.take(data, R.floor_divide(places, step), axis, "clip")
            data = R.where(along(site, is_kept, length, axis, len(dims)), spread, filling)
    return data
