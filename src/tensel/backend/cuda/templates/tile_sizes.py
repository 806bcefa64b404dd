"""The tile sizes of a matmul, and the estimate of time that picks one for a shape.

A large tile reads each operand least often. A small one gives a small result more blocks, and
wastes less in the last wave of blocks, which need not fill the GPU.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tensel import tir
from tensel.backend.cuda.teams import WANTED_BLOCKS
from tensel.relax.expr import static_shape
from tensel.tir.expr import ExprLike, PrimExpr, as_expr


class Tile(NamedTuple):
    rows: int
    columns: int
    threads: int
    # One slot is multiplied while the others are on their way.
    slots: int
    # The blocks on a multiprocessor. With several, one's epilogue overlaps with another's products.
    at_once: int
    # The nanoseconds for which a block occupies a multiprocessor: in each step, and besides.
    step_time: int
    fixed_time: int
    # Whether its sums leave registers only for the addresses of plain matrices of a constant depth.
    is_tight: bool = False


# Each list ends in its smallest tile. The times are fitted to measurements on an H100. Up to 96 KiB
# of slots fit on every GPU, and twice that on Hopper.
SCALAR_TILES = (
    Tile(64, 128, 128, 3, 2, 1720, 900),
    Tile(64, 64, 128, 3, 2, 990, 0),
    Tile(32, 64, 128, 3, 3, 590, 0),
)
MMA_TILES = (
    Tile(128, 128, 128, 3, 2, 585, 1700, is_tight=True),
    Tile(64, 128, 128, 4, 2, 340, 900),
    Tile(64, 64, 128, 4, 3, 210, 0),
    Tile(32, 64, 128, 4, 3, 145, 0),
)
WGMMA_TILES = (
    Tile(128, 256, 256, 4, 1, 540, 4200),
    Tile(192, 192, 384, 4, 1, 620, 4700),
    Tile(192, 128, 384, 4, 1, 420, 3600),
    Tile(128, 128, 256, 3, 2, 310, 1500),
    Tile(64, 128, 128, 3, 3, 220, 700),
    Tile(64, 64, 128, 4, 3, 135, 600),
)
# The nanoseconds that gathering a row adds to a step, unless other blocks hide half of them.
_GATHER_TIME = 2
# The sizes that a symbolic extent is taken to have, when the tiles to compile are chosen.
_LIKELY_EXTENTS = 256, 1024, 2048, 4096, 8192, 32768


class Shape(NamedTuple):
    batches: PrimExpr
    rows: PrimExpr
    columns: PrimExpr
    steps: PrimExpr
    # Whether threads work out the address of each row of the left operand, as for a convolution.
    is_gathered: bool

    def grid(self, tile: Tile) -> list[PrimExpr]:
        down, across = tir.ceildiv(self.rows, tile.rows), tir.ceildiv(self.columns, tile.columns)
        return [self.batches, down, across]

    def time_with(self, tile: Tile) -> PrimExpr:
        """An estimate, in quarters of a nanosecond. It does not depend on the actual GPU."""
        batches, down, across = self.grid(tile)
        waves = tir.ceildiv(batches * down * across, WANTED_BLOCKS)
        step_time = tile.step_time
        if self.is_gathered:
            step_time += tile.rows * _GATHER_TIME // min(tile.at_once, 2)
        # A block that is meant to share a multiprocessor is a quarter slower alone.
        quarters = tir.max(4 * waves, 5 if tile.at_once > 1 else 4)
        return quarters * (self.steps * step_time + tile.fixed_time)


def tiles_to_compile(shape: Shape, tiles: Sequence[Tile], most: int) -> list[Tile]:
    """The best tile for a constant shape. For any other, the smallest and those most often best."""

    def samples(extent: PrimExpr, likely: Sequence[ExprLike]) -> list[PrimExpr]:
        is_known = isinstance(extent, tir.IntImm)
        return [extent] if is_known else [as_expr(each, "int64") for each in likely]

    def best(sample: Shape) -> Tile:
        times = static_shape(map(sample.time_with, tiles))
        assert times is not None
        return tiles[times.index(min(times))]

    extents = (
        samples(shape.batches, (4, 64)),
        samples(shape.rows, _LIKELY_EXTENTS),
        samples(shape.columns, _LIKELY_EXTENTS[:4]),
        samples(shape.steps, (12, 64)),
    )
    sizes = list(itertools.product(*extents))
    wins = Counter(best(Shape(b, m, n, k, shape.is_gathered)) for b, m, n, k in sizes)
    if len(sizes) == 1:
        return list(wins)
    larger = [tile for tile, _ in wins.most_common() if tile is not tiles[-1]]
    return [*larger[: most - 1], tiles[-1]]
