"""The micro-kernel of the window template: some pixels of one row of the result.

    for tile of pixels, vector of channels:
        accumulators[pixels of the tile] = 0                # in vector registers
        for strip:
            for each input pixel under the tile:            # unrolled, and loaded once
                for each window that holds it:              # unrolled
                    accumulators[window] += input * weight
        results = accumulators

A strip is a run of adjacent filter taps, such as one row of a 3 by 3 filter. A table says where
each strip starts, and which of its input pixels are not padding. So one micro-kernel serves any
image, any number of channels and any window that is made of such strips.
"""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

from tensel import tir
from tensel.backend.cpu.templates.microkernel import vector_index
from tensel.ir import dtype as dtypes
from tensel.tir.analysis import identity_of
from tensel.tir.builder import NestBuilder
from tensel.tir.expr import ExprLike, PrimExpr, Shuffle, as_expr

# This many accumulators hide the latency of a multiply-add, and leave a strip's weights room in 16
# registers.
PIXELS_PER_TILE = 8
MOST_TAPS = 7
# The columns of the table of strips: the offset of the strip's first input pixel and of its first
# weight, and the range of input pixels, counted from that first one, that are not padding.
DATA, WEIGHTS, FIRST, END = range(4)


class WindowTile(NamedTuple):
    """All that shapes the micro-kernel's code."""

    # `tir.Add`, or for a pool also `tir.Max`.
    combine: Any
    data: str
    # Empty for a pool.
    weights: str
    total: str
    lanes: int
    # The taps of one strip, and the input pixels from one window to the next.
    taps: int
    stride: int
    # The input and output channels of one group.
    inputs: int
    outputs: int

    def __str__(self) -> str:
        kind = "window" if self.weights else f"{self.combine.__name__.lower()}_pool"
        return f"{kind}_{self.data}_{self.taps}_by_{self.stride}"


@cache
def window_kernel(tile: WindowTile) -> tir.PrimFunc:
    return _KernelWriter(tile).function()


class _KernelWriter:
    def __init__(self, tile: WindowTile) -> None:
        self._tile, self._nest = tile, NestBuilder()
        names = "strips", "pixels", "channels", "data_size", "weights_size"
        self._sizes = [tir.Var(name, "int64") for name in names]
        self._strides = [tir.Var(f"{name}_stride", "int64") for name in ("pixel", "tap", "input")]
        strips, pixels, channels, data_size, weights_size = self._sizes
        self._data = tir.Buffer([data_size], tile.data, "data")
        self._weights = tir.Buffer([weights_size], tile.weights or tile.data, "weights")
        self._table = tir.Buffer([strips, as_expr(END + 1, "int64")], "int64", "table")
        whole_tiles = tir.ceildiv(pixels, PIXELS_PER_TILE) * PIXELS_PER_TILE
        self._results = tir.Buffer([whole_tiles, channels], tile.total, "results")

    def function(self) -> tir.PrimFunc:
        tile, nest, (strips, pixels, channels, *_) = self._tile, self._nest, self._sizes
        counts = [tir.ceildiv(pixels, PIXELS_PER_TILE), tir.ceildiv(channels, tile.lanes)]
        with nest.grid(counts) as (index, vector):
            # The last vector overlaps the one before it, so that no load needs a mask.
            channel = nest.let("channel", tir.min(vector * tile.lanes, channels - tile.lanes))
            held = nest.allocate([PIXELS_PER_TILE, tile.lanes], tile.total, "accumulators")
            self._accumulators = [held[p, self._lanes(0)] for p in range(PIXELS_PER_TILE)]
            for each in self._accumulators:
                nest.assign(each, identity_of(tile.combine, tile.total))
            with nest.loop(strips, "strip") as strip:
                self._strip(strip, index * (PIXELS_PER_TILE * tile.stride), channel)
            for p, each in enumerate(self._accumulators):
                nest.store(self._results, [index * PIXELS_PER_TILE + p, self._lanes(channel)], each)
        buffers = self._data, self._weights, self._table, self._results
        arguments: list[tir.Buffer | tir.Var] = [*buffers, *self._sizes, *self._strides]
        return tir.PrimFunc(arguments, nest.finish(), attrs={"tir.noalias": True})

    def _lanes(self, start: ExprLike) -> PrimExpr:
        return vector_index(start, self._tile.lanes)

    def _widened(self, vector: PrimExpr) -> PrimExpr:
        return vector.astype(dtypes.with_element(vector.dtype, self._tile.total))

    def _strip(self, strip: PrimExpr, column: PrimExpr, channel: PrimExpr) -> None:
        """Adds one strip to the tile whose first window starts at the input pixel `column`."""
        tile, nest, table = self._tile, self._nest, self._table
        pixel_stride, tap_stride, input_stride = self._strides
        first, end = (nest.let("bound", table[strip, each] - column) for each in (FIRST, END))
        first_input = channel // tile.outputs * tile.inputs
        origin = nest.let("origin", table[strip, DATA] + column * pixel_stride + first_input)
        span = (PIXELS_PER_TILE - 1) * tile.stride + tile.taps
        for part in range(tile.inputs):
            start = table[strip, WEIGHTS] + part * input_stride + channel
            loaded = (self._weights[self._lanes(start + k * tap_stride)] for k in range(tile.taps))
            weights = [nest.let("weight", self._widened(w)) for w in loaded if tile.weights]
            with nest.when((first <= 0) & (end >= span)):
                self._add_pixels(origin, part, weights, None)
            with nest.otherwise():
                with nest.when(first < end):
                    self._add_pixels(origin, part, weights, (first, end))
                with nest.otherwise():
                    self._add_padding(weights)

    def _add_pixels(
        self,
        origin: PrimExpr,
        part: int,
        weights: list[PrimExpr],
        bounds: tuple[PrimExpr, PrimExpr] | None,
    ) -> None:
        """`part` says which input channel of each group to take."""
        tile, nest = self._tile, self._nest
        windows_of: dict[int, list[tuple[PrimExpr, int]]] = {}
        for p, accumulator in enumerate(self._accumulators):
            for tap in range(tile.taps):
                windows_of.setdefault(p * tile.stride + tap, []).append((accumulator, tap))
        spread = [lane // tile.outputs * tile.inputs + part for lane in range(tile.lanes)]
        width = tile.lanes // tile.outputs * tile.inputs
        for pixel, windows in sorted(windows_of.items()):
            value = self._widened(
                self._data[vector_index(origin + pixel * self._strides[0], width)]
            )
            if tile.inputs * tile.outputs > 1:
                value = Shuffle(value, spread) if width > 1 else tir.Broadcast(value, tile.lanes)
            if bounds is not None:
                # One unsigned comparison tests both bounds.
                first, end = bounds
                is_inside = (pixel - first).astype("uint64") < (end - first).astype("uint64")
                value = tir.if_then_else(is_inside, value, identity_of(tile.combine, value.dtype))
            value = nest.let("input", value)
            for accumulator, tap in windows:
                term = value * weights[tap] if weights else value
                nest.assign(accumulator, tile.combine(term, accumulator))

    def _add_padding(self, weights: list[PrimExpr]) -> None:
        """Adds a strip that is all padding. That changes nothing unless a weight is not finite."""
        if weights and dtypes.is_float(self._tile.total):
            zero = tir.const(0, weights[0].dtype)
            total = zero
            for weight in weights:
                total = tir.Add(total, tir.Mul(weight, zero))
            total = self._nest.let("padding", total)
            for accumulator in self._accumulators:
                self._nest.assign(accumulator, accumulator + total)
