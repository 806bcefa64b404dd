"""The two ways in which an operand gets from global memory into a shared tile.

Both write zeros for what lies outside the operand, so every tile can be multiplied whole.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tensel import tir
from tensel.backend.cuda.templates.operands import Operand
from tensel.backend.cuda.templates.tiles import SharedTile, per_line, per_run, slot_of
from tensel.ir import dtype as dtypes
from tensel.ir.traversal import substitute
from tensel.stages.contraction import at, at_point, nontrivial_axes, points
from tensel.tir.expr import ExprLike, PrimExpr
from tensel.tir.gpu import LINE_BYTES, GpuNest, tensor_map

# A thread with more runs to fetch takes them in a loop, to keep the code short.
_MOST_UNROLLED_RUNS = 8


class Block(NamedTuple):
    """The block of threads that a template is writing."""

    nest: GpuNest
    thread: PrimExpr
    threads: int


class ThreadFeed:
    """Each thread fetches some runs: by asynchronous copies, or else by computing the formula.

    The data is there once the threads have waited for their copies, and then for each other.
    """

    def __init__(
        self, block: Block, tile: SharedTile, operand: Operand, batch: PrimExpr, first: ExprLike
    ) -> None:
        """The tile holds the rows or columns from `first` on, of the matrix `batch`."""
        self._block, self._tile, self._operand, self._first = block, tile, operand, first
        nest, self._run = block.nest, per_run(tile.dtype)
        self._batch = {v: nest.let("batch", i) for v, i in at_point(operand.batches, batch).items()}
        has_pixels = tile.is_depth_major and len(nontrivial_axes(operand.outer)) > 1
        if operand.run_var is None and not has_pixels:
            self._run = 1  # Adjacent threads then load adjacent elements, which coalesces.
        self._runs = tile.rows * tile.columns // self._run
        self._pieces = -(-self._runs // block.threads)
        self._is_unrolled = self._pieces <= _MOST_UNROLLED_RUNS
        # Finding the pixel of a convolution's row takes divisions, which each step need not repeat.
        self._points: tir.Buffer | None = None
        if self._is_unrolled and has_pixels:
            self._points = nest.allocate([self._pieces, len(operand.outer)], "int64", "points")
            with self._each_run() as (piece, outer, _):
                for axis, index in enumerate(at_point(operand.outer, outer + first).values()):
                    nest.store(self._points, [piece, axis], index)

    @contextmanager
    def _each_run(self) -> Iterator[tuple[PrimExpr, PrimExpr, PrimExpr]]:
        """Yields the number of each of the thread's runs, and its outer index and depth."""
        (nest, thread, threads), tile = self._block, self._tile
        kind = tir.ForKind.UNROLLED if self._is_unrolled else tir.ForKind.SERIAL
        with nest.loop(self._pieces, "piece", kind) as piece:
            position, per_row = piece * threads + thread, tile.columns // self._run
            row, column = position // per_row, position % per_row * self._run
            with nest.when(self._runs % threads == 0 or position < self._runs):
                yield (piece, row, column) if tile.is_depth_major else (piece, column, row)

    def _locate(
        self, piece: PrimExpr, i: PrimExpr, k: PrimExpr
    ) -> tuple[dict[tir.Var, PrimExpr], PrimExpr]:
        """The values of the operand's axes at an element, and whether it is not padding."""
        operand, place = self._operand, dict(self._batch)
        if self._points is None:
            place |= at_point(operand.outer, i)
        else:
            place |= at(operand.outer, [self._points[piece, n] for n in range(len(operand.outer))])
        place |= at_point(operand.depths, k)
        is_inside = (i < points(operand.outer)) & (k < points(operand.depths))
        return place, is_inside & substitute(operand.guard, place)

    def start(self, slot: ExprLike, first_depth: ExprLike) -> None:
        nest, tile, operand = self._block.nest, self._tile, self._operand
        zero, value = tir.const(0, tile.dtype), operand.value.astype(tile.dtype)
        with self._each_run() as (piece, outer, depth):
            i, k = outer + self._first, depth + first_depth
            target = nest.let("target", tile.offset(slot, outer, depth))
            if operand.run_var is None:
                # All loads of a run start before the first is needed.
                elements = nest.allocate([self._run], tile.dtype, "elements")
                with nest.unrolled(self._run, "element") as step:
                    index = (i, k + step) if tile.is_depth_major else (i + step, k)
                    place, is_inside = self._locate(piece, *index)
                    element = tir.if_then_else(is_inside, substitute(value, place), zero)
                    nest.store(elements, [step], element)
                with nest.lanes(self._run) as lane:
                    nest.store(tile.buffer, [target + lane], elements[lane])
                return
            place, is_inside = self._locate(piece, i, k)
            if operand.is_copyable:
                nest.copy_async(tile.buffer[target], substitute(value, place), is_inside)
                return
            with nest.when(is_inside), nest.lanes(self._run) as lane:
                place[operand.run_var] += lane
                nest.store(tile.buffer, [target + lane], substitute(value, place))
            with nest.otherwise(), nest.lanes(self._run) as lane:
                nest.store(tile.buffer, [target + lane], zero)


class BoxFeed:
    """One thread has the tensor memory accelerator of sm_90a copy each panel as a box.

    The operand must have the form of `as_tensor`. A barrier must come before the first `start`.
    """

    def __init__(
        self,
        block: Block,
        tile: SharedTile,
        operand: Operand,
        batch: PrimExpr,
        first: PrimExpr,
        leader: int,
    ) -> None:
        """Thread `leader` issues the copies. Leaders in different warps do so concurrently."""
        self._block, self._tile, self._batch, self._first = block, tile, batch, first
        self._is_leader = block.thread == leader
        nest, tensor = block.nest, operand.as_tensor()
        assert tensor is not None
        start, groups = tensor
        self._rank, size = len(groups), dtypes.itemsize(tile.dtype)
        boxes = zip(groups, (per_line(tile.dtype), tile.rows, 1), strict=False)
        axes = [(tir.max(points(each.axes), 1), each.stride * size, box) for each, box in boxes]
        self._map = tensor_map(start, axes)
        self._arrivals = nest.shared([tile.slots], "uint64", "arrivals")
        with nest.when(self._is_leader):
            with nest.unrolled(tile.slots, "slot") as slot:
                nest.init_mbarrier(self._arrivals[slot])
            nest.fence_async()

    def start(self, slot: ExprLike, first_depth: PrimExpr) -> None:
        nest, tile, arrival = self._block.nest, self._tile, self._arrivals[slot]
        with nest.when(self._is_leader):
            nest.expect_bytes(arrival, tile.panels * tile.rows * LINE_BYTES)
            for column in range(0, tile.columns, per_line(tile.dtype)):
                if tile.is_depth_major:
                    target, corner = (
                        tile.corner(slot, 0, column),
                        [first_depth + column, self._first],
                    )
                else:
                    target, corner = (
                        tile.corner(slot, column, 0),
                        [self._first + column, first_depth],
                    )
                nest.copy_box(target, arrival, self._map, [*corner, self._batch][: self._rank])

    def wait(self, step: PrimExpr) -> None:
        nest, slots = self._block.nest, self._tile.slots
        nest.wait_mbarrier(
            self._arrivals[slot_of(nest, step, slots)], step.astype("uint32") // slots
        )
