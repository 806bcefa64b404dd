"""The product of two shared tiles, whose sums stay in the registers of a block's threads."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from tensel import tir
from tensel.backend.cuda.templates.feeds import Block
from tensel.backend.cuda.templates.tiles import SharedTile, per_run
from tensel.ir import dtype as dtypes
from tensel.tir.expr import ExprLike, PrimExpr, Ramp, as_expr
from tensel.tir.gpu import (
    LINE_BYTES,
    WARP_SIZE,
    WARPGROUP_SIZE,
    load_matrices,
    mma,
    wait_wgmma,
    wgmma,
)
from tensel.tir.op import reinterpret, unravel

# The tile of one `mma`.
MMA_ROWS, _MMA_COLUMNS, MMA_DEPTH = 16, 8, 16
# With this many more columns, the rows that a warp stages at once are in different banks.
_STAGING_PADDING = 8


def uses_tensor_cores(operands: str, total: str) -> bool:
    return dtypes.is_half(operands) and total == "float32"


class BlockProduct(ABC):
    """A block's sums, which start at 0. Each thread has `height` rows and `width` columns."""

    # The adjacent lanes that share a row, if one warp has whole rows.
    lanes_per_row: int

    def __init__(
        self, block: Block, size: tuple[int, int], share: tuple[int, int], dtype: str
    ) -> None:
        self._block, self._nest, self._size = block, block.nest, size
        self.height, self.width = share
        self._sums = self._nest.allocate([self.height * self.width], dtype, "sums")
        self.clear()

    @abstractmethod
    def add(self, left: SharedTile, right: SharedTile, slot: ExprLike, depth: int) -> None:
        """Adds the product of the two tiles in one slot."""

    @abstractmethod
    def row(self, i: ExprLike) -> PrimExpr:
        """Which row of the block the thread's row `i` is."""

    @abstractmethod
    def column(self, j: ExprLike) -> PrimExpr:
        """Which column of the block the thread's column `j` is."""

    @abstractmethod
    def register(self, i: ExprLike, j: ExprLike) -> PrimExpr:
        """The sum in the thread's row `i` and column `j`."""

    @contextmanager
    def each_sum(self) -> Iterator[tuple[PrimExpr, PrimExpr]]:
        with self._nest.unrolled(self.height, "i") as i, self._nest.unrolled(self.width, "j") as j:
            yield i, j

    def clear(self) -> None:
        with self._nest.unrolled(self.height * self.width, "i") as i:
            self._nest.store(self._sums, [i], 0)

    def absorb(self, other: BlockProduct) -> None:
        """Adds the sums of another product of the same kind and size."""
        with self._nest.unrolled(self.height * self.width, "i") as i:
            self._nest.store(self._sums, [i], self._sums[i] + other._sums[i])

    def staged(self) -> tir.Buffer:
        """The block's sums in shared memory, so that any thread can finish any of them.

        No thread may still be using a shared buffer whose scope has ended.
        """
        nest, (rows, columns) = self._nest, self._size
        staged = nest.shared([rows, columns + _STAGING_PADDING], self._sums.dtype, "staged")
        with self.each_sum() as (i, j):
            nest.store(staged, [self.row(i), self.column(j)], self.register(i, j))
        nest.barrier()
        return staged

    def each_run(
        self,
        lanes: int,
        valid: Sequence[PrimExpr],
        write: Callable[[PrimExpr, PrimExpr], None],
        unrolled: int = 1,
    ) -> None:
        """Gives adjacent threads adjacent runs of `lanes` sums. `write` takes a row and a column.

        `valid` says how many rows and columns lie inside the result. If all do, the loop has no
        branch, and the loads of `unrolled` runs can start at once.
        """
        (nest, thread, threads), (rows, columns) = self._block, self._size
        pieces = -(-rows * columns // lanes // threads)

        def place(piece: PrimExpr) -> list[PrimExpr]:
            row, run = unravel(piece * threads + thread, [rows, columns // lanes])
            return [nest.let("row", row), run * lanes]

        with ExitStack() as branch:
            if unrolled > 1 and rows * columns % (lanes * threads * unrolled) == 0:
                with (
                    nest.when((valid[0] >= rows) & (valid[1] >= columns)),
                    nest.loop(pieces // unrolled, "round") as turn,
                    nest.unrolled(unrolled, "piece") as piece,
                ):
                    write(*place(turn * unrolled + piece))
                branch.enter_context(nest.otherwise())
            with nest.loop(pieces, "piece") as piece:
                row, column = place(piece)
                with nest.when((row < tir.min(valid[0], rows)) & (column < valid[1])):
                    write(row, column)


class ScalarProduct(BlockProduct):
    """Multiplies and adds one by one. The threads form a grid that is 16 wide.

    A thread loads whole vectors from both tiles. So its rows or columns come in runs if a tile is
    contiguous along them, and are otherwise interleaved with those of its neighbours.
    """

    lanes_per_row = 16

    def __init__(
        self, block: Block, size: tuple[int, int], dtype: str, is_depth_major: tuple[bool, bool]
    ) -> None:
        self._grid = block.threads // self.lanes_per_row, self.lanes_per_row
        share = size[0] // self._grid[0], size[1] // self._grid[1]
        self._runs = [
            1 if major or count % per_run(dtype) else per_run(dtype)
            for major, count in zip(is_depth_major, share, strict=True)
        ]
        super().__init__(block, size, share, dtype)

    def _index(self, axis: int, i: ExprLike) -> PrimExpr:
        run, place = self._runs[axis], unravel(self._block.thread, self._grid)[axis]
        i = as_expr(i, "int64")
        return (i // run * self._grid[axis] + place) * run + i % run

    def row(self, i: ExprLike) -> PrimExpr:
        return self._index(0, i)

    def column(self, j: ExprLike) -> PrimExpr:
        return self._index(1, j)

    def register(self, i: ExprLike, j: ExprLike) -> PrimExpr:
        return self._sums[as_expr(i, "int64") * self.width + j]

    def _factors(
        self, tile: SharedTile, slot: ExprLike, axis: int, depth: PrimExpr
    ) -> Callable[[int, int], PrimExpr]:
        """Loads one run along the depth for each of the thread's rows or columns."""
        count, run, let = (self.height, self.width)[axis], per_run(tile.dtype), self._nest.let
        outers = [self._index(axis, i) for i in range(count)]
        if tile.is_depth_major:
            vectors = [let("factors", tile.vector(slot, outer, depth, run)) for outer in outers]
            return lambda i, k: tir.Shuffle(vectors[i], [k])
        if self._runs[axis] == 1:
            table = [
                [let("factor", tile.at(slot, x, depth + k)) for k in range(run)] for x in outers
            ]
            return lambda i, k: table[i][k]
        table = [
            [let("factors", tile.vector(slot, outer, depth + k, run)) for k in range(run)]
            for outer in outers[::run]
        ]
        return lambda i, k: tir.Shuffle(table[i // run][k], [i % run])

    def add(self, left: SharedTile, right: SharedTile, slot: ExprLike, depth: int) -> None:
        nest, run = self._nest, per_run(left.dtype)
        with nest.loop(depth // run, "run") as step:
            a, b = (
                self._factors(left, slot, 0, step * run),
                self._factors(right, slot, 1, step * run),
            )
            for i in range(self.height):
                for j in range(self.width):
                    total = self.register(i, j)
                    for k in range(run):
                        total += a(i, k) * b(j, k)
                    nest.assign(self.register(i, j), total)


class WarpProduct(BlockProduct):
    """Each warp has a rectangle of the tiles of `mma`. The warps form a grid, `across` wide."""

    lanes_per_row = 4

    def __init__(self, block: Block, size: tuple[int, int], across: int) -> None:
        warp, self._lane = block.thread // WARP_SIZE, block.thread % WARP_SIZE
        rows, columns = size[0] // (block.threads // WARP_SIZE // across), size[1] // across
        self._top, self._left = warp // across * rows, warp % across * columns
        super().__init__(block, size, (rows // 8, columns // 4), "float32")

    def row(self, i: ExprLike) -> PrimExpr:
        return self._top + as_expr(i, "int64") * 8 + self._lane // 4

    def column(self, j: ExprLike) -> PrimExpr:
        j = as_expr(j, "int64")
        return self._left + j // 2 * _MMA_COLUMNS + self._lane % 4 * 2 + j % 2

    def register(self, i: ExprLike, j: ExprLike) -> PrimExpr:
        i, j = as_expr(i, "int64"), as_expr(j, "int64")
        return self._sums[(i // 2 * (self.width // 2) + j // 2) * 4 + i % 2 * 2 + j % 2]

    def _fragments(
        self, tile: SharedTile, slot: ExprLike, corner: tuple[ExprLike, ExprLike], is_left: bool
    ) -> PrimExpr:
        """A square of 16, as four matrices of 8 by 8.

        The outer index changes first in the left operand. The depth does in the right one, whose
        square serves two adjacent tiles.
        """
        first, second, row = self._lane // 8 % 2 * 8, self._lane // 16 * 8, self._lane % 8
        outer, depth = (first, second) if is_left else (second, first)
        outer, depth = (outer + row, depth) if tile.is_depth_major else (outer, depth + row)
        start = tile.at(slot, corner[0] + outer, corner[1] + depth)
        return self._nest.let("fragments", load_matrices(start, not tile.is_depth_major))

    def add(self, left: SharedTile, right: SharedTile, slot: ExprLike, depth: int) -> None:
        def square(i: int, k: PrimExpr) -> PrimExpr:
            return self._fragments(left, slot, (self._top + i * MMA_ROWS, k), is_left=True)

        self._add(square, right, slot, depth)

    def add_from_registers(self, left: WarpProduct, right: SharedTile, slot: ExprLike) -> None:
        """Like `add`, with the rounded sums of a product with the same rows as the left tile.

        Two adjacent tiles of sums lie in a warp's registers just as a left operand must.
        """

        def square(i: int, k: PrimExpr) -> PrimExpr:
            sums = left._sums[Ramp(k // 2 + i * 2 * left.width, 1, 8)]
            rounded = sums.astype(dtypes.with_lanes(right.dtype, 8))
            return self._nest.let("fragments", reinterpret("uint32x4", rounded))

        self._add(square, right, slot, left._size[1])

    def _add(
        self,
        left_square: Callable[[int, PrimExpr], PrimExpr],
        right: SharedTile,
        slot: ExprLike,
        depth: int,
    ) -> None:
        nest = self._nest
        with nest.unrolled(depth // MMA_DEPTH, "step") as step:
            k = step * MMA_DEPTH
            lefts = [left_square(i, k) for i in range(self.height // 2)]
            with nest.unrolled(self.width // 4, "pair") as pair:
                corner = self._left + pair * 2 * _MMA_COLUMNS, k
                rights = self._fragments(right, slot, corner, is_left=False)
                for half in range(2):
                    b = tir.Shuffle(rights, [2 * half, 2 * half + 1])
                    for i, a in enumerate(lefts):
                        first = (pair * 2 + half + i * (self.width // 2)) * 4
                        sums = self._sums[Ramp(first, 1, 4)]
                        nest.assign(sums, mma(right.dtype, a, b, sums))


class WarpgroupProduct(WarpProduct):
    """Each warpgroup multiplies 64 whole rows by `wgmma`, straight from shared memory.

    `add` only starts the product, and waits for the one before. `finish` waits for the last.
    """

    def __init__(self, block: Block, size: tuple[int, int]) -> None:
        super().__init__(block, size, across=1)
        self._all = self._sums[Ramp(as_expr(0, "int64"), 1, self.height * self.width)]

    def add(self, left: SharedTile, right: SharedTile, slot: ExprLike, depth: int) -> None:
        nest, top = self._nest, self._block.thread // WARPGROUP_SIZE * 4 * MMA_ROWS

        def part(tile: SharedTile, outer: ExprLike, k: PrimExpr) -> tuple[PrimExpr, int]:
            return tile.corner(slot, outer, k), 0 if tile.is_depth_major else tile.rows * LINE_BYTES

        nest.fence_wgmma()
        with nest.unrolled(depth // MMA_DEPTH, "step") as step:
            k = step * MMA_DEPTH
            nest.assign(self._all, wgmma(part(left, top, k), part(right, 0, k), self._all))
        nest.commit_wgmma()
        nest.assign(self._all, wait_wgmma(1, self._all))

    def finish(self) -> None:
        self._nest.assign(self._all, wait_wgmma(0, self._all))
