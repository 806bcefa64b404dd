"""Convolutions over one, two and three axes, and their transposes."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import reduce
from operator import mul
from typing import Any

from tensel import relax
from tensel.error import ModelError
from tensel.relax import op as R
from tensel.relay.expr import Call
from tensel.relay.op.record import Ints
from tensel.relay.op.table import CallSite, operator
from tensel.relay.op.windows import WindowAttrs, axis_letters, spatial_axes


class ConvAttrs(WindowAttrs, abstract=True):
    strides: Ints = (1,)
    padding: Ints = (0,)
    dilation: Ints = (1,)
    groups: int = 1
    channels: int | None = None
    kernel_size: Ints | None = None
    data_layout: str
    kernel_layout: str
    out_layout: str = ""

    def validate(self) -> None:
        if self.groups < 1:
            raise ModelError(f"cannot have {self.groups} groups")
        if self.kernel_size is not None and len(self.kernel_size) != self.rank:
            raise ModelError(f"kernel_size needs {self.rank} sizes, not {len(self.kernel_size)}")

    def channel_dims(self, inputs: Any) -> dict[str, Any]:
        """The sizes of the weight's input (I) and output (O) axes, for `inputs` data channels."""
        return {"I": inputs // self.groups, "O": self.channels}


class ConvForwardAttrs(ConvAttrs, abstract=True):
    out_dtype: str = ""


class ConvTransposeAttrs(ConvAttrs, abstract=True):
    output_padding: Ints = (0,)
    out_dtype: str = ""

    def channel_dims(self, inputs: Any) -> dict[str, Any]:
        return {"I": inputs, "O": self.channels and self.channels // self.groups}


class Conv1DAttrs(ConvForwardAttrs):
    rank, data_layout, kernel_layout = 1, "NCW", "OIW"


class Conv2DAttrs(ConvForwardAttrs):
    rank, data_layout, kernel_layout = 2, "NCHW", "OIHW"


class Conv3DAttrs(ConvForwardAttrs):
    rank, data_layout, kernel_layout = 3, "NCDHW", "OIDHW"


class Conv1DTransposeAttrs(ConvTransposeAttrs):
    rank, data_layout, kernel_layout = 1, "NCW", "IOW"


class Conv2DTransposeAttrs(ConvTransposeAttrs):
    rank, data_layout, kernel_layout = 2, "NCHW", "IOHW"


class Conv3DTransposeAttrs(ConvTransposeAttrs):
    rank, data_layout, kernel_layout = 3, "NCDHW", "IODHW"


def axis_size(layout: str, shape: Sequence[Any], letter: str) -> Any:
    """The whole size of an axis, which a blocked layout such as NCHW16c splits in two."""
    letters = axis_letters(layout, shape)
    parts = [dim for each, dim in zip(letters, shape, strict=True) if each.upper() == letter]
    if not parts:
        raise ModelError(f"the layout {layout} has no axis {letter}")
    return reduce(mul, parts)


def weight_shape(attrs: ConvAttrs, shape: Sequence[Any]) -> Any:
    """The weight's shape, if the attributes give `channels` and `kernel_size`."""
    if attrs.channels is None or attrs.kernel_size is None:
        return None
    sizes = attrs.channel_dims(axis_size(attrs.data_layout, shape, "C"))
    sizes |= zip(spatial_axes(attrs.rank), attrs.kernel_size, strict=True)
    axes = re.findall(r"(\d*)(\D)", attrs.kernel_layout)
    if any(letter.upper() not in sizes for _, letter in axes):
        raise ModelError(f"{attrs.kernel_layout} is not the layout of a kernel")
    blocks = {letter.upper(): int(block) for block, letter in axes if block}
    return [int(block) if block else sizes[a.upper()] // blocks.get(a, 1) for block, a in axes]


def _convolution(name: str, record: type[ConvAttrs]) -> Callable[..., Call]:
    @operator(f"nn.{name}", record, weight_shape)
    def convolve(site: CallSite, data: relax.Expr, weight: relax.Expr, attrs: ConvAttrs) -> Any:
        """The correlation of zero-padded data with weights, computed in `out_dtype` if given.

        The transpose is the gradient of that for its data. Its `output_padding` widens the far end.
        """
        options = {k: v for k, v in attrs.items() if k not in ("channels", "kernel_size")}
        dims, inputs = site.dims(weight), axis_size(attrs.data_layout, site.dims(data), "C")
        if attrs.kernel_layout.isalpha() and _is_depthwise(site, attrs, dims, inputs):
            weight = _as_grouped(site, attrs, weight)
            dims = site.dims(weight)
        stated = dict(zip(spatial_axes(attrs.rank), attrs.kernel_size or (), strict=False))
        for letter, size in {**stated, "O": attrs.channel_dims(inputs)["O"]}.items():
            if size is not None:
                message = f"by the attributes, the weight's {letter} is {size}, not {{}}"
                actual = axis_size(attrs.kernel_layout, dims, letter)
                site.require(actual == size, message, actual)
        return getattr(R.nn, name)(data, weight, **options)

    return convolve


def _is_depthwise(site: CallSite, attrs: ConvAttrs, weight: Sequence[Any], inputs: Any) -> bool:
    """Whether the weight is in Relay's depthwise form.

    In that form there is one group for each input channel. O counts the groups, and I the outputs
    of each group (the channel multiplier).
    """
    if isinstance(attrs, ConvTransposeAttrs) or attrs.groups == 1:
        return False
    groups, each = (axis_size(attrs.kernel_layout, weight, letter) for letter in "OI")
    # The usual form has O equal to the groups too, if each group gives one output.
    is_stated = attrs.channels not in (None, attrs.groups) or site.same(inputs, groups)
    return is_stated and site.same(groups, attrs.groups) and not site.same(each, 1)


def _as_grouped(site: CallSite, attrs: ConvAttrs, weight: relax.Expr) -> relax.Expr:
    """A depthwise weight in the usual grouped form, where O counts all outputs and I is 1."""
    layout, dims = attrs.kernel_layout, site.dims(weight)
    order = [layout.index("O"), layout.index("I")]
    order += [axis for axis in range(len(dims)) if axis not in order]
    joined = [dims[order[0]] * dims[order[1]], 1, *(dims[axis] for axis in order[2:])]
    grouped = R.reshape(R.permute_dims(weight, order), site.shape(joined))
    return site.emit(R.permute_dims(grouped, map(order.index, range(len(dims)))))


conv1d = _convolution("conv1d", Conv1DAttrs)
conv2d = _convolution("conv2d", Conv2DAttrs)
conv3d = _convolution("conv3d", Conv3DAttrs)
conv1d_transpose = _convolution("conv1d_transpose", Conv1DTransposeAttrs)
conv2d_transpose = _convolution("conv2d_transpose", Conv2DTransposeAttrs)
conv3d_transpose = _convolution("conv3d_transpose", Conv3DTransposeAttrs)
