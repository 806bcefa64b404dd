"""The geometry of the sliding window of a convolution or a pool: strides, dilations and padding."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensel import tir
from tensel.error import ModelError, UnsupportedError
from tensel.frontend.building.indices import strided_indices
from tensel.frontend.building.node import Node, scalar, shape_of
from tensel.frontend.building.padding import padded
from tensel.relax import Expr, op
from tensel.relax.expr import static_shape
from tensel.relax.op.shape_rules import among, need_least_rank
from tensel.relax.struct_info import Dims, as_dims
from tensel.tir.expr import PrimExpr
from tensel.tir.op import product

# An attribute with a number for each spatial axis.
PerAxis = Sequence[int] | None


def spatial_axes(x: Expr) -> range:
    """The axes after the batch and the channels, of which there must be at least one."""
    need_least_rank("a batch of images with channels", shape_of(x), 3)
    return range(2, len(shape_of(x)))


class Window:
    """A node's window attributes, checked and with defaults filled in.

    A converter collects the attributes that it does not name itself, and passes them on as
    keywords. `pads` lists the amounts before each spatial axis, then the amounts after. `spans` is
    the extent of the dilated window along each axis.
    """

    def __init__(
        self,
        node: Node,
        x: Expr | Dims,
        kernel: Dims | None = None,
        /,
        *,
        auto_pad: str = "NOTSET",
        dilations: PerAxis = None,
        kernel_shape: PerAxis = None,
        pads: PerAxis = None,
        strides: PerAxis = None,
        **unknown: object,
    ) -> None:
        """`x` is a batch of images, or only its spatial sizes.

        `kernel` is the window's shape where an input, such as the weights, tells it.
        """
        if unknown:
            raise UnsupportedError(f"the attribute {' and '.join(map(repr, unknown))}")
        stated = as_dims(kernel_shape or ())
        if stated and kernel is not None:
            kernel = node.rules.same_shape(stated, kernel, "kernel_shape and the weights")
        self.kernel = stated if kernel is None else kernel
        self.sizes = tuple(shape_of(x)[a] for a in spatial_axes(x)) if isinstance(x, Expr) else x
        self._node, self.rank = node, len(self.sizes)
        if (rank := len(self.kernel)) != self.rank:
            raise ModelError(f"a window of {rank} dimensions cannot slide over {self.rank}")
        for taps in self.kernel:
            node.rules.require(taps > 0, "a window needs at least one element, not {}", taps)
        self.mode = auto_pad or "NOTSET"
        among("auto_pad", self.mode, ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
        self.strides = self.per_axis("strides", strides, 1)
        self.dilations = self.per_axis("dilations", dilations, 1)
        self.spans = [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True)]
        self.pads = as_dims(self.per_axis("pads", pads if self.mode == "NOTSET" else None, 0, 2))
        if self.mode.startswith("SAME"):
            axes = zip(self.spans, self.sizes, self.strides, strict=True)
            self.share([tir.max(span - 1 - (size - 1) % stride, 0) for span, size, stride in axes])

    def per_axis(self, name: str, given: PerAxis, least: int, sides: int = 1) -> tuple[int, ...]:
        """Checks an attribute with `sides` numbers for each axis. `least` is also the default."""
        count = self.rank * sides
        if given and (len(given) != count or min(given) < least):
            raise ModelError(f"{name} must be {count} numbers of at least {least}, not {given}")
        return tuple(given or [least] * count)

    def share(self, totals: Sequence[PrimExpr]) -> None:
        """Splits each axis's total padding between its two ends.

        An odd element goes at the start, except in the mode SAME_UPPER.
        """
        less, more = [each // 2 for each in totals], [each - each // 2 for each in totals]
        self.pads = self._node.rules.simplify(
            less + more if self.mode == "SAME_UPPER" else more + less
        )

    def padded_sizes(self) -> list[PrimExpr]:
        return [size + sum(self.pads[axis :: self.rank]) for axis, size in enumerate(self.sizes)]

    def counts(self) -> Dims:
        """How many whole windows there are along each axis."""
        axes = list(zip(self.padded_sizes(), self.spans, self.strides, strict=True))
        for size, span, _ in axes:
            message = "a window of {} does not fit in {}, with the padding"
            self._node.rules.require(span <= size, message, span, size)
        return self._node.rules.simplify((size - span) // stride + 1 for size, span, stride in axes)

    def offsets(self, counts: Dims) -> Expr:
        """The index into the flattened, padded image that each filter tap of each window reads.

        The result is a vector, in the order (taps..., windows...).
        """
        pitches = [product(self.padded_sizes()[axis + 1 :]) for axis in range(self.rank)]
        steps = [a * b for a, b in zip(self.dilations + self.strides, pitches * 2, strict=True)]
        return op.flatten(strided_indices([*self.kernel, *counts], steps, 0))

    def operator(self, name: str) -> Callable[..., Expr]:
        """The function of `op.nn` with this name, after the rank is put in place of `{}`."""
        if self.rank > 3:
            raise UnsupportedError(f"windows of {self.rank} dimensions")
        function: Callable[..., Expr] = getattr(op.nn, name.format(self.rank))
        return function

    def widened(self, x: Expr, widths: Sequence[PrimExpr], fill: Expr) -> Expr:
        """`x` padded along its spatial axes."""
        every = as_dims([0, 0, *widths[: self.rank], 0, 0, *widths[self.rank :]])
        return padded(self._node, x, every, fill)

    def cropped(self, x: Expr) -> Expr:
        """A padded image without its padding. Where an amount is negative, zeros are added."""
        return self.widened(x, [-pad for pad in self.pads], scalar(0, x))

    def operand(self, x: Expr, fill: Expr) -> tuple[Expr, Sequence[int]]:
        """The data and the padding to pass to a graph operator.

        Graph operators take only constant padding, so symbolic amounts are applied to `x` here.
        """
        if (fixed := static_shape(self.pads)) is not None:
            return x, fixed
        return self.widened(x, self.pads, fill), [0, 0] * self.rank


def per_channel(vector: Expr, shape: Dims, node: Node) -> Expr:
    """Reshapes a vector with an element for each channel to broadcast over images of `shape`."""
    node.rules.same_shape(shape[1:2], shape_of(vector), "the channels and the weights")
    return op.expand_dims(vector, range(1, len(shape) - 1)) if len(shape) > 2 else vector
