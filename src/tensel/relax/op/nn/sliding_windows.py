"""Base classes of convolutions and pooling: image layouts, and sliding windows.

A filter tap is one position within a window.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tensel import te, tir
from tensel.error import ModelError
from tensel.relax.op.definition import Operator, Shape
from tensel.relax.op.movement.layouts import Layout
from tensel.relax.op.shape_rules import ShapeRules, as_axes
from tensel.relax.struct_info import Dims
from tensel.tir.expr import PrimExpr

Sizes = int | Iterable[int]


def spatial_letters(rank: int) -> str:
    """The names of the spatial axes in a layout: "W", "HW" or "DHW"."""
    return "DHW"[-rank:]


def per_axis(name: str, sizes: Sizes, rank: int, least: int = 1, sides: int = 1) -> tuple[int, ...]:
    """Checks an attribute, and expands it to one number for each of the `sides` of each axis."""
    given = as_axes(sizes)
    if len(given) not in (1, rank, rank * sides) or min(given) < least:
        wanted = " or ".join(map(str, sorted({1, rank, rank * sides})))
        raise ModelError(f"{name} must be {wanted} numbers of at least {least}, not {list(given)}")
    return given * (rank * sides // len(given))


class Spatial(Operator):
    """An operator on batches of images in any layout.

    Subclasses define the `plain_` methods, which see tensors in the plain form of their `layouts`.
    For `image_layout` that is (batch, channel, space...). This class converts operands and result.
    """

    rank: ClassVar[int]

    def layouts(self) -> list[Layout]:
        """The layouts of the tensor operands, then the layout of the result."""
        raise NotImplementedError

    def image_layout(self, text: str) -> Layout:
        return Layout(text, "NC" + spatial_letters(self.rank))

    def plain_shape(self, rules: ShapeRules, *shapes: Dims) -> Dims:
        raise NotImplementedError

    def plain_compute(self, shape: Dims, *args: Any, **_: Any) -> te.Tensor:
        raise NotImplementedError

    def plain_evaluate(self, *args: Any, **_: Any) -> Any:
        raise NotImplementedError

    def result_rank(self, *ranks: int) -> int:
        *operands, result = self.layouts()
        for layout, rank in zip(operands, ranks, strict=False):
            if rank >= 0:
                layout.plain_shape([1] * rank)
        return result.rank

    def result_shape(self, rules: ShapeRules, *args: Any) -> Shape:
        *layouts, result = self.layouts()
        shapes = [layout.check(rules, x) for layout, x in zip(layouts, args, strict=False)]
        return result.shape(self.plain_shape(rules, *shapes, *args[len(shapes) :]), rules)

    def compute(self, shape: Dims, *args: Any) -> te.Tensor:
        *layouts, result = self.layouts()
        plain = (*map(Layout.unpack, layouts, args), *args[len(layouts) :])
        return result.pack(self.plain_compute(result.plain_shape(shape), *plain), shape)

    def evaluate(self, *args: Any) -> Any:
        *layouts, result = self.layouts()
        plain = (*map(Layout.unpack_array, layouts, args), *args[len(layouts) :])
        return result.pack_array(self.plain_evaluate(*plain))


class Slide(NamedTuple):
    """The stride, dilation and padding of one axis. Methods take expressions or integers."""

    stride: int
    dilation: int
    before: int
    after: int

    def span(self, taps: Any) -> Any:
        """The distance that a window covers, with its dilation."""
        return (taps - 1) * self.dilation + 1

    def position(self, window: Any, tap: Any) -> Any:
        """The index in the unpadded input that a filter tap of a window reads."""
        return window * self.stride + tap * self.dilation - self.before

    def is_inside(self, position: PrimExpr, size: PrimExpr) -> PrimExpr:
        """Whether a position in a window is no padding. Only a padded side gets a test."""
        return tir.all(
            position >= 0 if self.before else True, position < size if self.after else True
        )

    def overlap(self, taps: Any) -> Any:
        """How many windows `covering` must try to find all that read one position."""
        return tir.ceildiv(taps, self.stride) if self.dilation == 1 else taps

    def covering(
        self, position: PrimExpr, attempt: PrimExpr, windows: PrimExpr, taps: Any
    ) -> tuple[PrimExpr, PrimExpr, PrimExpr]:
        """A window and its tap that may read a position of the input, and whether they do."""
        at = position + self.before
        if self.dilation == 1:
            window, tap = at // self.stride - attempt, at % self.stride + attempt * self.stride
            is_tap = ShapeRules().same(taps % self.stride, 0) or tap < taps
        else:
            window, tap = (at - attempt * self.dilation) // self.stride, attempt
            is_tap = (at - attempt * self.dilation) % self.stride == 0
        return window, tap, tir.all(is_tap, window >= 0, window < windows)

    def slack(self, size: Any, taps: Any) -> Any:
        """How far a window can move within the padded input."""
        return size + self.before + self.after - self.span(taps)

    def windows(self, size: Any, taps: Any) -> Any:
        """How many windows lie wholly within the padded input."""
        return self.slack(size, taps) // self.stride + 1

    def check(self, rules: ShapeRules, size: PrimExpr, taps: Any, overhang: int = 0) -> None:
        """Requires that a window fits in the padded input, or exceeds it by at most `overhang`."""
        message = "a window of {} does not fit in {}, with the padding"
        padded = size + (self.before + self.after)
        rules.require(self.slack(size, taps) >= -overhang, message, self.span(taps), padded)


class Sliding(Spatial):
    """A sliding window operator. `padding` has the amounts before each axis, then those after."""

    strides: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]

    def slides(self) -> list[Slide]:
        return list(
            map(Slide, self.strides, self.dilation, self.padding, self.padding[self.rank :])
        )

    def tap_slices(self, counts: Sequence[int], kernel: Sequence[int]) -> Iterator[tuple[Any, Any]]:
        """Yields each filter tap, and the slices of the padded image that it reads."""
        for tap in product(*map(range, kernel)):
            axes = zip(self.strides, self.dilation, counts, tap, strict=True)
            yield tap, [slice(k * d, k * d + n * stride, stride) for stride, d, n, k in axes]

    def padded_array(self, x: np.ndarray, fill: Any) -> np.ndarray:
        """Pads `x`, with `stride - 1` more at the end for a last window that overhangs."""
        widths = [(slide.before, slide.after + slide.stride - 1) for slide in self.slides()]
        return np.pad(x, [(0, 0), (0, 0), *widths], constant_values=np.array(fill, x.dtype))


def window_attributes(
    rank: int, strides: Sizes, padding: Sizes, dilation: Sizes
) -> tuple[Any, Any, Any]:
    """The strides, padding and dilation in the form that `Sliding` stores."""
    return (
        per_axis("strides", strides, rank),
        per_axis("padding", padding, rank, least=0, sides=2),
        per_axis("dilation", dilation, rank),
    )
