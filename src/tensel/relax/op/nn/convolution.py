"""Convolutions and their transposes, over one to three axes. They are public in `nn`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensel import te
from tensel.error import ModelError
from tensel.ir import dtype as dtypes
from tensel.relax.expr import Call, Expr, static_shape
from tensel.relax.op.definition import in_domain
from tensel.relax.op.math.arithmetic import AsType
from tensel.relax.op.math.reductions import accumulator_of, converted, widened_array
from tensel.relax.op.movement.layouts import Layout
from tensel.relax.op.nn.channels_last_convolution import (
    channels_last_convolution,
    channels_last_transposed,
)
from tensel.relax.op.nn.filter_gradient import FilterGradient
from tensel.relax.op.nn.sliding_windows import (
    Sizes,
    Slide,
    Sliding,
    per_axis,
    spatial_letters,
    window_attributes,
)
from tensel.relax.op.shape_rules import ShapeRules, need_at_least
from tensel.relax.op.terms import Term, apply, ops
from tensel.relax.struct_info import Dims, ShapeExpr
from tensel.tir.expr import IntImm


class Convolution(Sliding):
    """The sums are always channels-last, so that is the plain layout here.

    The data is (batch, space..., channels), and the weights (taps..., inputs of a group, outputs).
    """

    groups: int
    data_layout: str
    kernel_layout: str
    out_layout: str
    out_dtype: str

    def layouts(self) -> list[Layout]:
        space = spatial_letters(self.rank)
        given = self.data_layout, self.kernel_layout, self.out_layout
        return list(map(Layout, given, (f"N{space}C", f"{space}IO", f"N{space}C")))

    def result_dtype(self, *operands: str) -> str:
        need_at_least("the number of groups", self.groups, 1)
        return self.out_dtype or in_domain("numbers", *operands)

    def _widened_arrays(self, *arrays: np.ndarray) -> list[np.ndarray]:
        wide = accumulator_of(self.out_dtype or arrays[0].dtype.name)
        return [widened_array(AsType(wide).evaluate(each)) for each in arrays]

    def plain_shape(self, rules: ShapeRules, *shapes: Dims) -> Dims:
        (batch, *sizes, channels), (*kernel, depth, outputs) = shapes
        rules.equal(channels, depth * self.groups, "the channels of the data and the weights")
        rules.require_groups(outputs, self.groups)
        for slide, size, taps in zip(self.slides(), sizes, kernel, strict=True):
            slide.check(rules, size, taps)
        return batch, *map(Slide.windows, self.slides(), sizes, kernel), outputs

    @property
    def is_channels_last(self) -> bool:
        """Whether the layouts are like NHWC and HWIO, which make it a matmul over pixels."""
        return all(layout.is_plain for layout in self.layouts())

    @property
    def is_channels_first(self) -> bool:
        """Whether the layouts are like NCHW and OIHW."""
        space = spatial_letters(self.rank)
        layouts = self.data_layout, self.kernel_layout, self.out_layout
        return layouts == (f"NC{space}", f"OI{space}", f"NC{space}")

    def plain_compute(self, shape: Dims, x: te.Tensor, w: te.Tensor) -> te.Tensor:
        dtype = self.result_dtype(x.dtype, w.dtype)
        return converted(self._sums(shape, x, w, accumulator_of(dtype)), dtype)

    def _sums(self, shape: Dims, x: te.Tensor, w: te.Tensor, dtype: str) -> te.Tensor:
        return channels_last_convolution(shape, x, w, self.slides(), self.groups, dtype)

    def plain_evaluate(self, x: np.ndarray, w: np.ndarray) -> Any:
        x, w = self._widened_arrays(np.moveaxis(x, -1, 1), w)
        *kernel, _, outputs = w.shape
        counts = list(map(Slide.windows, self.slides(), x.shape[2:], kernel))
        result = np.zeros((len(x), outputs, *counts), x.dtype)
        x, w = self._grouped(self.padded_array(x, 0), 1), self._grouped(w, self.rank + 1)
        for tap, slices in self.tap_slices(counts, kernel):
            products = np.einsum("ngc...,cgo->ngo...", x[..., *slices], w[tap])
            result += products.reshape(result.shape)
        return np.moveaxis(result, 1, -1)

    def _grouped(self, array: np.ndarray, axis: int) -> np.ndarray:
        return np.stack(np.split(array, self.groups, axis), axis)

    def gradient(self, g: Term, y: Term, x: Term, w: Term) -> Any:
        layouts = self.layouts()
        x, w, g = (
            a.unpack_term(b.astype(g.dtype)) for a, b in zip(layouts, (x, w, g), strict=True)
        )
        return list(map(Layout.pack_term, layouts, self._plain_gradient(g, x, w)))

    def _plain_gradient(self, g: Term, x: Term, w: Term) -> tuple[Term, Term]:
        taps, slides = w.shape[:-2], self.slides()
        kernel = static_shape(taps)
        spans = list(map(Slide.span, slides, kernel or ()))
        pairs = zip(slides, spans, strict=False)
        if kernel and all(s.stride == 1 and s.before + s.after < span for s, span in pairs):
            # It is an ordinary convolution by the mirrored filters. With more padding, its result
            # could be empty, which a convolution refuses.
            margins = [
                span - 1 - width for span, width in zip(spans * 2, self.padding, strict=True)
            ]
            mirrored = self._with_channels_swapped(w)
            for axis in range(self.rank):
                mirrored = mirrored if kernel[axis] == 1 else ops.flip(mirrored, axis)
            of_data = self._plain_call("", g, mirrored, padding=margins)
        else:
            # The last windows may leave pixels unread. A symbolic number of those is cropped later.
            unread = ShapeRules().simplify(
                slide.slack(size, k) % slide.stride
                for slide, size, k in zip(slides, x.shape[1:], taps, strict=False)
            )
            axes = zip(unread, self.strides, strict=True)
            extra = [n.value if isinstance(n, IntImm) else stride - 1 for n, stride in axes]
            of_data = self._plain_call("_transpose", g, w.transposed(), output_padding=extra)
        return of_data.cropped([0] * x.ndim, x.shape), self._filter_gradient(x, g, taps)

    def _with_channels_swapped(self, w: Term) -> Term:
        """Plain weights in which each group's outputs are its inputs, and the other way round."""
        (*taps, inputs, outputs), at = w.shape, self.rank
        grouped = w.reshape([*taps, inputs, self.groups, outputs // self.groups])
        swapped = grouped.permute([*range(at), at + 2, at + 1, at])
        return swapped.reshape([*taps, outputs // self.groups, inputs * self.groups])

    def _plain_call(self, suffix: str, x: Term, w: Term, **changes: Any) -> Term:
        """A convolution, or with the suffix its transpose, like this one but in plain layouts."""
        space = spatial_letters(self.rank)
        options = {name: vars(self)[name] for name in ("strides", "padding", "dilation", "groups")}
        options |= {"data_layout": f"N{space}C", "kernel_layout": f"{space}IO", **changes}
        result: Term = getattr(ops.nn, f"conv{self.rank}d{suffix}")(x, w, **options)
        return result

    def _filter_gradient(self, image: Term, windows: Term, taps: Dims) -> Term:
        operator = FilterGradient(self.strides, self.padding, self.dilation, self.groups)
        result: Term = apply(operator, image, windows, ShapeExpr(taps))
        return result


class Transposed(Convolution):
    """In the plain layout, the weights are (taps..., inputs, outputs of a group).

    The padding crops the result.
    """

    output_padding: tuple[int, ...]

    def _sums(self, shape: Dims, x: te.Tensor, w: te.Tensor, dtype: str) -> te.Tensor:
        return channels_last_transposed(shape, x, w, self.slides(), self.groups, dtype)

    def _sizes(self, counts: Any, kernel: Any) -> list[Any]:
        axes = zip(self.slides(), counts, kernel, self.output_padding, strict=True)
        return [s.position(n - 1, k - 1) + (1 + extra - s.after) for s, n, k, extra in axes]

    def plain_shape(self, rules: ShapeRules, *shapes: Dims) -> Dims:
        (batch, *counts, channels), (*kernel, inputs, outputs) = shapes
        rules.require_groups(rules.equal(channels, inputs, "the input channels"), self.groups)
        for slide, extra in zip(self.slides(), self.output_padding, strict=True):
            if extra >= max(slide.stride, slide.dilation):
                raise ModelError(f"an output padding of {extra} needs a greater stride or dilation")
        sizes = self._sizes(counts, kernel)
        for size in sizes:
            rules.require(size >= 0, "the padding leaves a dimension of {}", size)
        return batch, *sizes, outputs * self.groups

    def plain_evaluate(self, x: np.ndarray, w: np.ndarray) -> Any:
        x, w = self._widened_arrays(np.moveaxis(x, -1, 1), w)
        counts, kernel = x.shape[2:], w.shape[:-2]
        sizes = self._sizes(counts, kernel)
        whole = self.padded_array(np.zeros((len(x), w.shape[-1] * self.groups, *sizes), x.dtype), 0)
        x, w = self._grouped(x, 1), self._grouped(w, self.rank)
        for tap, slices in self.tap_slices(counts, kernel):
            products = np.einsum("ngc...,gco->ngo...", x, w[tap])
            whole[..., *slices] += products.reshape(*whole.shape[:2], *counts)
        kept: Any = [slice(a, a + n) for a, n in zip(self.padding, sizes, strict=False)]
        return np.moveaxis(whole[..., *kept], 1, -1)

    def _plain_gradient(self, g: Term, x: Term, w: Term) -> tuple[Term, Term]:
        """The output padding may make room for more windows than the data has pixels."""
        of_data = self._plain_call("", g, w.transposed()).cropped([0] * x.ndim, x.shape)
        return of_data, self._filter_gradient(g, x, w.shape[:-2]).transposed()


def _convolution(axes: int) -> Callable[..., Call]:
    class Defined(Convolution, name=f"nn.conv{axes}d"):
        operands, rank = ("tensor", "tensor"), axes

    def build(
        data: Expr,
        weight: Expr,
        strides: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        data_layout: str = "NC" + spatial_letters(axes),
        kernel_layout: str = "OI" + spatial_letters(axes),
        out_layout: str | None = None,
        out_dtype: str | None = None,
    ) -> Call:
        """Convolution as neural networks define it: the cross-correlation of zero-padded data.

        `strides`, `padding` and `dilation` are one number, or one for each spatial axis. `padding`
        may also list the amounts before each axis, then those after. The channels are split into
        `groups` that are convolved separately. `out_layout` defaults to `data_layout`, and the
        result is computed in `out_dtype` if that is given.
        """
        window = window_attributes(axes, strides, padding, dilation)
        layouts = data_layout, kernel_layout, out_layout or data_layout
        return Defined(*window, groups, *layouts, dtypes.canonical(out_dtype)).call(data, weight)

    build.__name__ = f"conv{axes}d"
    return build


def _transposed(axes: int) -> Callable[..., Call]:
    class Defined(Transposed, name=f"nn.conv{axes}d_transpose"):
        operands, rank = ("tensor", "tensor"), axes

    def build(
        data: Expr,
        weight: Expr,
        strides: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        data_layout: str = "NC" + spatial_letters(axes),
        kernel_layout: str = "IO" + spatial_letters(axes),
        out_layout: str | None = None,
        out_dtype: str | None = None,
    ) -> Call:
        """Transposed convolution: the gradient of a convolution with respect to its data.

        The options are those of that convolution, so `padding` crops the result. `output_padding`
        extends the end of each spatial axis, and must be less than its stride or its dilation.
        """
        window = window_attributes(axes, strides, padding, dilation)
        layouts = data_layout, kernel_layout, out_layout or data_layout
        extra = per_axis("output_padding", output_padding, axes, least=0)
        operator = Defined(*window, groups, *layouts, dtypes.canonical(out_dtype), extra)
        return operator.call(data, weight)

    build.__name__ = f"conv{axes}d_transpose"
    return build


conv1d, conv2d, conv3d = map(_convolution, (1, 2, 3))
conv1d_transpose, conv2d_transpose, conv3d_transpose = map(_transposed, (1, 2, 3))
