"""The micro-kernel that multiplies a few rows of float32 by a matrix of any float dtype."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from tensel import tir
from tensel.backend.cpu.templates.microkernel import (
    StridedMatrix,
    TemplateNest,
    address,
    cache_line_elements,
    vector_index,
)
from tensel.ir import dtype as dtypes
from tensel.tir.builder import NestBuilder
from tensel.tir.expr import ExprLike, PrimExpr
from tensel.tir.op import prefetch
from tensel.tir.stmt import ForKind


class FloatTile(NamedTuple):
    """`rows` rows of sums, each `vectors` registers of `lanes` lanes."""

    rows: int
    vectors: int
    lanes: int
    # Of the right operand.
    dtype: str
    # Whether it prefetches. That pays where each element of the right operand is used only once.
    streams: bool

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    def call(
        self,
        nest: TemplateNest,
        depth: ExprLike,
        left: StridedMatrix,
        right: StridedMatrix,
        sums: StridedMatrix,
        accumulate: ExprLike,
        upcoming: PrimExpr,
    ) -> None:
        """`sums = left @ right`, or `+=`. `upcoming` starts the next right operand."""
        origins = left.origin, right.origin, sums.origin, upcoming
        scalars = depth, left.stride, right.stride, sums.stride, accumulate
        nest.call(_kernel(self), f"tile_{self.dtype}_{self.rows}x{self.width}", origins, *scalars)


@cache
def _kernel(tile: FloatTile) -> tir.PrimFunc:
    rows, vectors, lanes, width = tile.rows, tile.vectors, tile.lanes, tile.width
    depth, accumulate = tir.Var("depth", "int64"), tir.Var("accumulate", "bool")
    strides = [tir.Var(f"{name}_stride", "int64") for name in ("left", "right", "sums")]

    def matrix(shape: list[ExprLike], dtype: str, name: str, stride: PrimExpr) -> tir.Buffer:
        dims = [tir.const(each, "int64") if isinstance(each, int) else each for each in shape]
        return tir.Buffer(dims, dtype, name, [stride, tir.const(1, "int64")])

    left = matrix([rows, depth], "float32", "left", strides[0])
    right = matrix([depth, width], tile.dtype, "right", strides[1])
    sums = matrix([rows, width], "float32", "sums", strides[2])
    upcoming = matrix([depth, width], tile.dtype, "upcoming", strides[1])
    nest = NestBuilder()
    totals = nest.allocate([rows, width], "float32", "totals")
    with nest.loop(rows, "i", ForKind.UNROLLED) as i:
        for v in range(vectors):
            nest.store(totals, [i, vector_index(v * lanes, lanes)], 0)
    with nest.loop(depth, "k") as k:
        for column in range(0, width * tile.streams, cache_line_elements(tile.dtype)):
            nest.evaluate(prefetch(address(upcoming[k, column])))
        loaded = (right[k, vector_index(v * lanes, lanes)] for v in range(vectors))
        wide = [nest.let("right", x.astype(dtypes.with_lanes("float32", lanes))) for x in loaded]
        with nest.loop(rows, "i", ForKind.UNROLLED) as i:
            factor = nest.let("left", tir.Broadcast(left[i, k], lanes))
            for v, each in enumerate(wide):
                at = i, vector_index(v * lanes, lanes)
                nest.store(totals, at, totals[at] + factor * each)
    with nest.loop(rows, "i", ForKind.UNROLLED) as i:
        for v in range(vectors):
            at = i, vector_index(v * lanes, lanes)
            with nest.when(accumulate):
                nest.store(totals, at, totals[at] + sums[at])
            nest.store(sums, at, totals[at])
    arguments: list[tir.Buffer | tir.Var] = [left, right, sums, upcoming, depth, *strides]
    return tir.PrimFunc([*arguments, accumulate], nest.finish(), attrs={"tir.noalias": True})
