"""`strided_slice` and `split`, and the arithmetic of Python's slices on symbolic dimensions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tensel import te, tir
from tensel.error import ArgumentError, ModelError
from tensel.relax.expr import Call, Expr, static_shape
from tensel.relax.op.adjoints import adjoints_of
from tensel.relax.op.definition import Operator, Shape
from tensel.relax.op.movement.dynamic_pad import Reframe
from tensel.relax.op.shape_rules import (
    ShapeRules,
    as_axes,
    need_at_least,
    normalize_axes,
    normalize_axis,
    replaced,
)
from tensel.relax.op.terms import Term, apply, ops, or_zeros
from tensel.relax.struct_info import Dims, ShapeExpr, as_dims
from tensel.tir.expr import ExprLike, IntImm, PrimExpr, is_constant

Bounds = Expr | Iterable[ExprLike | Expr]

# Stands for an unbounded end. No dimension is this large, and sums of a few still fit in int64.
_UNBOUNDED = 2**60


class Cut(NamedTuple):
    """A resolved slice of one axis: the `extent` elements at `first`, `first + stride`, ..."""

    first: PrimExpr
    stride: PrimExpr
    extent: PrimExpr

    @staticmethod
    def between(first: PrimExpr, last: PrimExpr, stride: PrimExpr) -> Cut:
        """The slice from `first` up to but not including `last`, with no wrapping or clamping."""
        gap = tir.Select.of(stride > 0, last - first, first - last)
        if isinstance(stride, IntImm) and abs(stride.value) == _UNBOUNDED:
            return Cut(first, IntImm("int64", 1), tir.min(gap, 1))
        return Cut(first, stride, tir.ceildiv(gap, tir.abs(stride)))

    @staticmethod
    def clamped(begin: PrimExpr, end: PrimExpr, stride: PrimExpr, size: PrimExpr) -> Cut:
        """The Python slice `begin:end:stride` of an axis of `size` elements.

        Each end is clamped only on the side where it would add elements, so that `x[1:]` and
        `x[:-1]` get the same expression for their extent.
        """

        def low(index: PrimExpr, limit: int) -> PrimExpr:
            if isinstance(index, IntImm) and index.value == -_UNBOUNDED:
                return IntImm("int64", limit)
            return tir.Select.of(index < 0, tir.max(index + size, limit), index)

        def high(index: PrimExpr, limit: PrimExpr) -> PrimExpr:
            if isinstance(index, IntImm) and index.value == _UNBOUNDED:
                return limit
            return tir.Select.of(index < 0, index + size, tir.min(index, limit))

        first = tir.Select.of(stride > 0, low(begin, 0), high(begin, size - 1))
        last = tir.Select.of(stride > 0, high(end, size), low(end, -1))
        cut = Cut.between(first, last, stride)
        return cut._replace(extent=tir.max(cut.extent, 0))


def bounded(value: PrimExpr) -> PrimExpr:
    """Clamps a constant bound, such as the greatest int64, so that sums with it cannot overflow."""
    if isinstance(value, IntImm):
        return IntImm("int64", max(-_UNBOUNDED, min(value.value, _UNBOUNDED)))
    return value


class StridedSlice(Operator, name="strided_slice"):
    """Operands: the tensor, then the axes, begins, ends and optionally strides."""

    assume_inbound: bool

    operands = ("tensor", "prims", "prims", "prims", "prims")
    optional = 1

    def _cuts(self, x: te.Tensor | Term, axes: Dims, *bounds: Dims) -> dict[int, Cut]:
        if (fixed := static_shape(axes)) is None:
            raise ModelError("the axes must be constants")
        if any(len(each) != len(axes) for each in bounds):
            raise ModelError("the axes, begins, ends and strides must be equally many")
        given = *bounds, as_dims([1] * len(axes))
        begins, ends, strides = (map(bounded, as_dims(each)) for each in given[:3])
        cuts = {}
        for axis, *cut in zip(normalize_axes(fixed, x.ndim), begins, ends, strides, strict=True):
            begin, end, stride = cut
            if self.assume_inbound:
                cuts[axis] = Cut.between(begin, end, stride)
            else:
                cuts[axis] = Cut.clamped(begin, end, stride, x.shape[axis])
        return cuts

    def result_shape(self, rules: ShapeRules, x: te.Tensor, *args: Dims) -> Shape:
        shape = list(x.shape)
        for axis, (first, stride, extent) in self._cuts(x, *args).items():
            rules.require(stride != 0, "a stride cannot be 0")
            if self.assume_inbound:
                size, last = shape[axis], first + (extent - 1) * stride
                inside = tir.all(*((index >= 0) & (index < size) for index in (first, last)))
                message = "{} elements from position {} are not within a dimension of size {}"
                rules.require((extent == 0) | (extent > 0) & inside, message, extent, first, size)
            shape[axis] = extent
        return shape

    def compute(self, shape: Dims, x: te.Tensor, *args: Dims) -> te.Tensor:
        cuts = self._cuts(x, *args)

        def at(*index: PrimExpr) -> PrimExpr:
            moved = {axis: cut.first + index[axis] * cut.stride for axis, cut in cuts.items()}
            return x[[moved.get(axis, i) for axis, i in enumerate(index)]]

        return te.compute(shape, at, "slice")

    def evaluate(self, x: np.ndarray, *args: Sequence[int]) -> Any:
        index = [slice(None)] * x.ndim
        for axis, begin, end, *stride in zip(*args, strict=True):
            if stride == [0]:
                raise ArgumentError("a stride cannot be 0")
            index[axis] = slice(begin, None if self.assume_inbound and end < 0 else end, *stride)
        return x[tuple(index)]

    def gradient(self, g: Term, y: Term, x: Term, *args: Dims) -> Any:
        """Axes with a stride are scattered into zeros, and the others padded with them."""
        starts: list[ExprLike] = [0] * x.ndim
        for axis, (first, stride, _) in self._cuts(x, *args).items():
            if is_constant(stride, 1):
                (starts[axis],) = ShapeRules().simplify([first])
            else:
                whole = ops.zeros(replaced(g.shape, axis, x.shape[axis]), g.dtype)
                g = ops.grad.take_backward(
                    g, whole, ops.arange(g.shape[axis]) * stride + first, axis
                )
        return g if g.has_shape(x.shape) else apply(Reframe(), g, 0, ShapeExpr(x.shape), starts)


def strided_slice(
    x: Expr,
    axes: Bounds,
    begin: Bounds,
    end: Bounds,
    strides: Bounds | None = None,
    assume_inbound: bool = False,
) -> Call:
    """`x[begin:end:stride]` along each of `axes`, as Python slices. Bounds may be symbolic.

    With `assume_inbound`, bounds are neither wrapped nor clamped, which gives simpler symbolic
    dimensions, and a range that leaves the tensor is an error.
    """

    def prims(values: Bounds) -> Any:
        if isinstance(values, Expr):
            return values
        return [value if isinstance(value, Expr) else as_dims([value])[0] for value in values]

    bounds = (prims(each) for each in (axes, begin, end, strides) if each is not None)
    return StridedSlice(bool(assume_inbound)).call(x, *bounds)


class Split(Operator, name="split"):
    indices_or_sections: int | tuple[int, ...]
    axis: int

    def outputs(self) -> int:
        if isinstance(self.indices_or_sections, tuple):
            return len(self.indices_or_sections) + 1
        need_at_least("the number of sections", self.indices_or_sections, 1)
        return self.indices_or_sections

    def ranges(self, size: Any) -> list[tuple[Any, Any]]:
        """The begin and end of each part, as Python slices."""
        points = self.indices_or_sections
        if isinstance(points, int):
            points = tuple((size + points - 1) // points * i for i in range(1, points))
        return list(pairwise([0, *points, _UNBOUNDED]))

    def _cuts(self, x: te.Tensor) -> list[Cut]:
        size = x.shape[normalize_axis(self.axis, x.ndim)]
        bounds = (as_dims([begin, end, 1]) for begin, end in self.ranges(size))
        return [Cut.clamped(begin, end, stride, size) for begin, end, stride in bounds]

    def result_shape(self, rules: ShapeRules, x: te.Tensor) -> list[Shape]:
        axis = normalize_axis(self.axis, x.ndim)
        return [replaced(x.shape, axis, cut.extent) for cut in self._cuts(x)]

    def compute(self, shapes: Sequence[Dims], x: te.Tensor) -> list[te.Tensor]:
        axis = normalize_axis(self.axis, x.ndim)

        def part(shape: Dims, cut: Cut) -> te.Tensor:
            return te.compute(shape, lambda *i: x[replaced(i, axis, i[axis] + cut.first)], "split")

        return list(map(part, shapes, self._cuts(x)))

    def evaluate(self, x: np.ndarray) -> Any:
        return np.split(x, [end for _, end in self.ranges(x.shape[self.axis])][:-1], self.axis)

    def gradient(self, g: list[Term | None], y: list[Term], x: Term) -> Any:
        points = self.indices_or_sections
        if isinstance(points, int) or [0, *points] == sorted([0, *points]):
            return ops.concat(or_zeros(g, y), self.axis)
        # Parts may overlap if the indices do not ascend.
        bounds = self.ranges(x.shape[self.axis])
        parts = [ops.strided_slice(x, [self.axis], [begin], [end]) for begin, end in bounds]
        return adjoints_of(ops.concat(parts, self.axis), ops.concat(or_zeros(g, y), self.axis), [x])


def split(x: Expr, indices_or_sections: int | Iterable[int], axis: int = 0) -> Call:
    """Splits `x` along an axis into a tuple: at the given indices, or into that many sections.

    The size of a section is rounded up, so the last sections may be shorter, or empty.
    """
    given = indices_or_sections
    return Split(as_axes(given) if isinstance(given, Iterable) else int(given), axis).call(x)
