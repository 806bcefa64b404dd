"""Region of interest (RoI) pooling: each region of an image is pooled into a fixed grid of bins.

How much a bin reads depends on the data, so the definitions are loop nests. The channels are the
innermost loop.
"""

from __future__ import annotations

from itertools import product
from typing import Any

import numpy as np

from tensel import te, tir
from tensel.error import ArgumentError, ModelError
from tensel.relax.op.definition import Shape, in_domain
from tensel.relax.op.movement.indexing import as_index
from tensel.relax.op.portable_nest import NestOperator, PortableNest
from tensel.relax.op.shape_rules import ShapeRules, need_rank
from tensel.relax.op.vision.interpolation import TIR, clamped
from tensel.tir.builder import NestBuilder
from tensel.tir.compensation import CompensatedSums
from tensel.tir.expr import PrimExpr

_NO_IMAGE = "a region names image {0}, but the batch has {1}"
_TOO_LARGE = "region {0} is too large to sample"
# The limit on the samples of one region. Only corrupt coordinates need more: minutes of work.
_MOST_SAMPLES = 1 << 30
# The mean of a bin with more samples than this is a compensated sum.
_COMPENSATED_SAMPLES = 16


class RegionPool(NestOperator):
    """Operands: NHWC images, each region's left, top, right and bottom, and its image's index."""

    bins: tuple[int, ...]
    scale: float

    operands = ("tensor", "tensor", "tensor")
    fixed_rank = 4

    def result_dtype(self, *operands: str) -> str:
        in_domain("integers", operands[2])
        return in_domain("floats", *operands[:2])

    def result_shape(
        self, rules: ShapeRules, x: te.Tensor, regions: te.Tensor, images: te.Tensor
    ) -> Shape:
        need_rank("the images", x.shape, 4)
        need_rank("the images' numbers", images.shape, 1)
        if len(self.bins) != 2 or min(self.bins) < 1:
            raise ModelError(f"needs a height and a width of at least 1, not {list(self.bins)}")
        count, _ = rules.same_shape([images.shape[0], 4], regions.shape, "the regions")
        rules.require((x.shape[1] * x.shape[2] > 0) | (count == 0), "an empty image has no regions")
        return count, *self.bins, x.shape[3]

    def write_region(
        self, nest: NestBuilder, x: te.Tensor, image: PrimExpr, ends: Any, y: te.Tensor, r: PrimExpr
    ) -> None:
        """Fills `y[r]`. `ends` has the scaled start and end for the rows, then for the columns."""
        raise NotImplementedError

    def region_array(self, image: np.ndarray, ends: Any, number: int) -> Any:
        """The NumPy meaning of `write_region`, for the region with the index `number`."""
        raise NotImplementedError

    def write(
        self, nest: PortableNest, y: te.Tensor, x: te.Tensor, regions: te.Tensor, images: te.Tensor
    ) -> None:
        batch = x.shape[0]
        with nest.tasks(y.shape[0], "r") as r:
            image = nest.let("image", as_index(images[r]))
            nest.require((image >= 0) & (image < batch), _NO_IMAGE, image, batch)
            left, top, right, bottom = (regions[r, k] * self.scale for k in range(4))
            self.write_region(nest, x, image, [(top, bottom), (left, right)], y, r)

    def evaluate(self, x: np.ndarray, regions: np.ndarray, images: np.ndarray) -> Any:
        result = np.empty((len(regions), *self.bins, x.shape[3]))
        for r, (left, top, right, bottom) in enumerate(regions * self.scale):
            if not 0 <= images[r] < len(x):
                raise ArgumentError(_NO_IMAGE.format(images[r], len(x)))
            result[r] = self.region_array(x[images[r]], [(top, bottom), (left, right)], r)
        return result


class RoiAlign(RegionPool, name="roi_align"):
    """The mean of `samples` by `samples` bilinear samples in each bin.

    If `samples` is 0, a bin has one sample for each pixel of its side, rounded up. With `takes_max`
    the result is the greatest of the samples' weighted corners, as in ONNX Runtime.
    """

    samples: int
    is_centered: bool
    takes_max: bool

    def _sampling_grid(self, xp: Any, ends: Any, bins: int) -> tuple[Any, Any, Any]:
        """Along one axis: the start, a bin's length, and the samples in a bin, as floats."""
        start, end = ends
        length = (end - start if self.is_centered else xp.maximum(end - start, 1)) / bins
        count = xp.where(length > 0, xp.ceil(length), 0) if self.samples == 0 else self.samples
        return start - 0.5 * self.is_centered, length, count

    @staticmethod
    def _sample(xp: Any, grid: Any, bin: Any, k: Any, size: Any) -> tuple[Any, Any, Any]:
        """Whether sample `k` is within a pixel of the image, its clamped place, and its floor."""
        start, length, count = grid
        place = start + bin * length + (k + 0.5) * length / count
        inner = clamped(xp, place, size)
        return (place >= -1) & (place <= size), inner, xp.floor(inner)

    def write_region(
        self, nest: NestBuilder, x: te.Tensor, image: PrimExpr, ends: Any, y: te.Tensor, r: PrimExpr
    ) -> None:
        dtype, channels = x.dtype, x.shape[3]
        grids = [
            [
                nest.let("grid", tir.const(0, dtype) + each)
                for each in self._sampling_grid(TIR, *axis)
            ]
            for axis in zip(ends, self.bins, strict=True)
        ]
        rows, columns = (tir.max(grid[2], 1) for grid in grids)
        nest.require(rows * columns * (self.bins[0] * self.bins[1]) <= _MOST_SAMPLES, _TOO_LARGE, r)
        counts = [nest.let("count", grid[2].astype("int64")) for grid in grids]
        is_sampled = counts[0] * counts[1] > 0
        first = tir.Select.of(is_sampled, tir.const(-np.inf if self.takes_max else 0, dtype), 0)
        share = nest.let("share", tir.const(1, dtype) if self.takes_max else 1 / (rows * columns))

        def neighbours(axis: int, bin: PrimExpr, k: PrimExpr) -> list[tuple[PrimExpr, PrimExpr]]:
            """The index and the weight of the two pixels around a sample, along one axis."""
            size = x.shape[1 + axis]
            numbers = (each.astype(dtype) for each in (bin, k, size))
            is_near, place, low = self._sample(TIR, grids[axis], *numbers)
            index, part = nest.let("low", low.astype("int64")), nest.let("part", place - low)
            return [
                (nest.let("at", clamped(TIR, at, size)), nest.let("w", TIR.where(is_near, w, 0)))
                for at, w in [(index, 1 - part), (index + 1, part)]
            ]

        is_compensated = (counts[0] * counts[1] > _COMPENSATED_SAMPLES) & (not self.takes_max)
        running = nest.allocate([channels], dtype, "running")
        settled = CompensatedSums(nest, running, is_compensated)
        with nest.grid(self.bins) as (i, j):
            with nest.rows([channels]) as (c,):
                nest.store(running, [c], first)
            with nest.when(is_compensated):
                settled.start(nest, [])
            with nest.grid(counts) as (down, across):
                corners = [
                    (row, column, nest.let("weight", a * b * share))
                    for (row, a), (column, b) in product(
                        neighbours(0, i, down), neighbours(1, j, across)
                    )
                ]
                with nest.rows([channels]) as (c,):
                    total: PrimExpr = running[c]
                    for row, column, weight in corners:
                        term = weight * x[image, row, column, c]
                        total = tir.max(total, term) if self.takes_max else total + term
                    nest.store(running, [c], total)
                with nest.when(is_compensated):
                    settled.settle(nest, [])
            with nest.when(is_compensated):
                settled.finish(nest, [])
            with nest.rows([channels]) as (c,):
                nest.store(y, [r, i, j, c], running[c])

    def region_array(self, image: np.ndarray, ends: Any, number: int) -> Any:
        grids = [self._sampling_grid(np, *axis) for axis in zip(ends, self.bins, strict=True)]
        counts = [float(grid[2]) for grid in grids]
        if np.prod(np.maximum(counts, 1)) * np.prod(self.bins) > _MOST_SAMPLES:
            raise ArgumentError(_TOO_LARGE.format(number))
        if not all(counts):
            return 0
        terms = image.astype(np.float64)
        for axis in 1, 0:  # Each axis becomes three: the bin, the sample, and the neighbour.
            bins, samples = np.ogrid[: self.bins[axis], : int(counts[axis])]
            size = image.shape[axis]
            is_near, place, low = self._sample(np, grids[axis], bins, samples, size)
            sides = np.nan_to_num(low).astype(np.int64)[..., None] + [0, 1]
            weights = np.where(
                is_near[..., None], np.stack([1 - (place - low), place - low], -1), 0
            )
            terms = terms.take(sides, axis, mode="clip")
            terms = terms * weights.reshape(*weights.shape, *[1] * (terms.ndim - axis - 3))
        within = 1, 2, 4, 5
        return terms.max(within) if self.takes_max else terms.sum(within) / np.prod(counts)


class RoiMaxPool(RegionPool, name="roi_max_pool"):
    """The maximum of each bin, or 0 if it is empty. Region ends are rounded, and inclusive."""

    @staticmethod
    def _bin_range(xp: Any, ends: Any, bins: int, bin: Any, size: Any) -> list[Any]:
        """A bin's first pixel along one axis, and the one past its last, as floats."""
        start, end = (xp.where(at < 0, xp.ceil(at - 0.5), xp.floor(at + 0.5)) for at in ends)
        length = xp.maximum(end - start + 1, 1) / bins
        return [
            clamped(xp, start + at, size + 1)
            for at in (xp.floor(bin * length), xp.ceil((bin + 1) * length))
        ]

    def write_region(
        self, nest: NestBuilder, x: te.Tensor, image: PrimExpr, ends: Any, y: te.Tensor, r: PrimExpr
    ) -> None:
        dtype, channels = x.dtype, x.shape[3]
        with nest.grid(self.bins) as at:
            firsts, counts = [], []
            for pair, bins, bin, size in zip(ends, self.bins, at, x.shape[1:], strict=False):
                edges = self._bin_range(TIR, pair, bins, bin.astype(dtype), size.astype(dtype))
                first, last = (clamped(TIR, edge.astype("int64"), size + 1) for edge in edges)
                firsts.append(nest.let("first", first))
                counts.append(nest.let("count", tir.max(last - firsts[-1], 0)))
            least = tir.Select.of(counts[0] * counts[1] > 0, tir.const(-np.inf, dtype), 0)
            with nest.rows([channels]) as (c,):
                nest.store(y, [r, *at, c], least)
            with nest.grid(counts) as (i, j), nest.rows([channels]) as (c,):
                element = x[image, firsts[0] + i, firsts[1] + j, c]
                nest.store(y, [r, *at, c], tir.max(y[r, *at, c], element))

    def region_array(self, image: np.ndarray, ends: Any, number: int) -> Any:
        result = np.zeros((*self.bins, image.shape[2]))
        for at in np.ndindex(self.bins):
            axes = zip(ends, self.bins, at, image.shape, strict=False)
            edges = np.nan_to_num([self._bin_range(np, *axis) for axis in axes]).astype(np.int64)
            if (part := image[*(slice(*pair) for pair in edges)]).size:
                result[at] = part.max((0, 1))
        return result
