"""The micro-kernel of a matmul: the loop over K that computes one register tile.

    accumulators[rows, width] = 0                       # in vector registers
    for tap, k:
        prefetch a little of the next panel
        for i in rows, j in vectors of the width:       # unrolled
            accumulators[i, j] += left[row_offsets[i] + tap_offsets[tap] + k] * panel[tap, k, j]
    sums = accumulators, or sums += accumulators

The left operand is never packed here. Two tables of offsets address it, so the same code serves a
matrix and a convolution's windows (implicit GEMM). All sizes are arguments, so each shape of tile
needs at most two micro-kernels: one for dense operands, and one that takes strides.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import NamedTuple

from tensel import tir
from tensel.arith import Analyzer
from tensel.backend.cpu.templates.amx_kernel import AMX_ROWS, amx_is_permitted, amx_kernel, has_amx
from tensel.backend.cpu.templates.inner_product import InnerProduct
from tensel.ir import dtype as dtypes
from tensel.ir.structural import exact_key
from tensel.optimize.machine import AddFunction
from tensel.target import Target
from tensel.target.target import CACHE_LINE
from tensel.tir.analysis import definitions, loads, uses
from tensel.tir.builder import NestBuilder
from tensel.tir.expr import ExprLike, PrimExpr, Ramp, as_expr, is_constant
from tensel.tir.op import address_of, prefetch, product, thread_count
from tensel.tir.stmt import ForKind

# Rounding error grows with the length of a running sum, so a longer K is split over several calls
# of the micro-kernel, each of which starts its accumulators at zero.
K_STEPS_PER_CALL = 256
# With 256-bit vectors, advancing the pointers takes nearly as many instructions as the arithmetic
# of a K step, so the K loop of a full, dense float32 tile is unrolled. Other tiles have no register
# to spare for that.
_K_UNROLL_VECTOR_BITS = 256
_K_UNROLL = 4
_TASKS_PER_THREAD = 24


class Tile(NamedTuple):
    """A register tile: up to `rows` rows of sums, each `vectors` registers of `lanes` lanes."""

    inner: InnerProduct
    rows: int
    vectors: int
    lanes: int
    # For a tile in AMX's registers: the rows of one in vector registers, which runs a few rows.
    vector_rows: int = 0

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.vectors * self.lanes

    @property
    def panel_width(self) -> int:
        """The number of elements of a panel that one K step reads."""
        return self.width * self.inner.group

    @property
    def cycles(self) -> int:
        """The cycles of one K step, at two vector multiply-adds a cycle."""
        return self.rows * self.vectors // (32 if self.vector_rows else 2)


def choose_tile(target: Target, inner: InnerProduct, columns: PrimExpr | int) -> Tile:
    """The register tile for a matmul whose N is `columns`."""
    lanes = target.lanes(inner.total)
    # A width of an eighth of the registers leaves room for six rows, and needs the fewest loads
    # for each multiply-add.
    vectors = target.vector_registers // 8
    if isinstance(columns, int | tir.IntImm):
        # Take the widest tile that pads N by at most a sixteenth, or else the one that pads least.
        needed = max(1, -(-int(columns) // lanes))
        choices = range(min(vectors, needed), min(2, needed) - 1, -1)
        vectors = min(choices, key=lambda count: max(-needed % count, needed // 16))
        if needed == 3 and inner.group == 1:  # One tile covers N, and fits even in 16 registers.
            vectors = needed
    return tallest_tile(target, inner, vectors)


def tallest_tile(target: Target, inner: InnerProduct, vectors: int) -> Tile:
    """The tile that is `vectors` wide and has as many rows as the registers allow."""
    # Besides the sums, registers hold one row of the panel and one value of the left operand.
    # Past eight rows, the rows' addresses no longer fit in the general registers.
    rows = min(8, (target.vector_registers - vectors - 1) // vectors)
    return Tile(inner, rows, vectors, target.lanes(inner.total))


def on_matrix_unit(target: Target, tile: Tile) -> Tile:
    """The tile of the same width for AMX, if the target has that for its dtypes."""
    is_possible = has_amx(target, tile.inner)
    return tile._replace(rows=AMX_ROWS, vector_rows=tile.rows) if is_possible else tile


def cache_line_elements(dtype: str) -> int:
    return CACHE_LINE // dtypes.itemsize(dtype)


def vector_index(start: ExprLike, count: int) -> PrimExpr:
    """The index of `count` consecutive elements: a ramp, or a scalar if `count` is 1."""
    return Ramp(as_expr(start, "int64"), 1, count) if count > 1 else as_expr(start, "int64")


class IndirectMatrix(NamedTuple):
    """The left operand of a micro-kernel, addressed through tables of offsets into `buffer`.

    K step `k` of tap `t` of row `i` is at `row_offsets[i] + tap_offsets[t] + k * k_stride`. The two
    fields hold the first element of each table.
    """

    buffer: tir.Buffer
    row_offsets: PrimExpr
    tap_offsets: PrimExpr
    k_stride: ExprLike


class StridedMatrix(NamedTuple):
    """A matrix within a buffer: its first element, and the distance between its rows."""

    origin: PrimExpr
    stride: ExprLike


class TileCall(NamedTuple):
    """A request for `sums = left @ panel`, or `+=` if `accumulate`, for one register tile."""

    rows: PrimExpr
    taps: ExprLike
    # The K steps in each tap.
    steps: PrimExpr
    left: IndirectMatrix
    sums: StridedMatrix
    accumulate: ExprLike
    # A long K takes several calls of a micro-kernel. This writes the code that follows each.
    after_call: Callable[[], None] = lambda: None


class TemplateNest(NestBuilder):
    """A nest builder that knows its target, and can call loop functions such as micro-kernels."""

    def __init__(self, target: Target, add_function: AddFunction) -> None:
        super().__init__()
        self.target = target
        self.add_function = add_function
        self._analyzer = Analyzer()

    def settled(self, expr: PrimExpr) -> PrimExpr:
        """`expr` as a constant, if the bounds of the sizes make it one."""
        simpler = self._analyzer.simplify(expr)
        return simpler if isinstance(simpler, tir.IntImm) else expr

    def unless_empty(self, axes: Iterable[tir.IterVar]) -> AbstractContextManager[None]:
        """A scope that is skipped if an axis is empty. Within it, divisions by extents simplify."""
        return self.when(tir.all(*(axis.dom.extent > 0 for axis in axes)))

    def wanted_tasks(self) -> PrimExpr:
        """Enough tasks for the threads to finish together. Ask outside any parallel loop."""
        threads = self.let("threads", thread_count())
        return tir.max((threads - 1) * _TASKS_PER_THREAD, 1)

    def emit_prefetching(self, store: tir.BufferStore, distance: ExprLike) -> None:
        """Emits an epilogue's store, and prefetches `distance` elements after it.

        It does likewise for the operands of the same shape, such as a residual. Epilogues run in
        bursts between calls of a micro-kernel, so their cache misses would overlap with nothing.
        """
        shape = exact_key(store.buffer.shape)
        alike = (each for each in loads(store.value) if exact_key(each.buffer.shape) == shape)
        elements = {each.buffer: each for each in alike if not loads(each.indices)}
        for element in store.buffer[store.indices], *elements.values():
            if not uses(element, definitions(store)):
                self.evaluate(prefetch(address(advance(element, distance))))
        self.emit(store)

    def call(
        self, callee: tir.PrimFunc, name: str, origins: Iterable[PrimExpr], *scalars: ExprLike
    ) -> None:
        """Adds `callee` to the module and calls it. `origins` are its buffers' first elements."""
        arguments = [*map(address, origins), *(as_expr(each, "int64") for each in scalars)]
        self.evaluate(tir.Call("int32", self.add_function(callee, name), arguments))


def call_micro_kernel(
    nest: TemplateNest,
    tile: Tile,
    call: TileCall,
    panel: StridedMatrix,
    upcoming: StridedMatrix | None = None,
) -> None:
    """The micro-kernel prefetches from `upcoming`, advancing by its stride with each K step."""
    upcoming = upcoming or StridedMatrix(panel.origin, 0)
    if not tile.vector_rows:
        _call_in_chunks(nest, tile, call, panel, upcoming)
        return
    # The operating system may refuse AMX, and for a few rows it is not worth its setting up.
    small = tile._replace(rows=tile.vector_rows, vector_rows=0)
    with nest.when(tir.if_then_else(call.rows > small.rows, amx_is_permitted(), False)):
        _call_in_chunks(nest, tile, call, panel, upcoming)
    with nest.otherwise():
        with nest.loop(tir.ceildiv(call.rows, small.rows), "part") as part:
            top, sums = part * small.rows, call.sums
            own = call._replace(
                rows=tir.min(call.rows - top, small.rows),
                left=call.left._replace(row_offsets=advance(call.left.row_offsets, top)),
                sums=sums._replace(origin=advance(sums.origin, top * sums.stride)),
                after_call=lambda: None,
            )
            _call_in_chunks(nest, small, own, panel, upcoming)
        call.after_call()


def _call_in_chunks(
    nest: TemplateNest, tile: Tile, call: TileCall, panel: StridedMatrix, upcoming: StridedMatrix
) -> None:
    left, taps, depth = call.left, as_expr(call.taps, "int64"), call.steps
    # Short taps share a call, up to twice the usual K steps, so that a small window takes only one.
    taps_that_fit = tir.Select.of(
        depth * 2 > K_STEPS_PER_CALL, 1, 2 * K_STEPS_PER_CALL // tir.max(depth, 1)
    )
    taps_per_call = taps if is_constant(taps, 1) else taps_that_fit
    tap_groups = tir.max(tir.ceildiv(taps, taps_per_call), 1)
    k_chunks = nest.settled(tir.max(tir.ceildiv(depth, K_STEPS_PER_CALL), 1))
    # These two loops belong to the caller, where most of them have an extent of 1 and disappear.
    # Inside the micro-kernel they would be a large overhead for a short K.
    with (
        _loop_unless_single(nest, tap_groups, "tap_group") as tap_group,
        _loop_unless_single(nest, k_chunks, "part_of_k") as k_chunk,
    ):
        first_tap = tap_group * taps_per_call
        first_step = k_chunk * K_STEPS_PER_CALL
        panel_row = first_tap * depth + first_step
        left_offset = first_step * left.k_stride
        origins = (
            advance(left.buffer[[0] * left.buffer.ndim], left_offset),
            left.row_offsets,
            advance(left.tap_offsets, first_tap),
            advance(panel.origin, panel_row * panel.stride),
            call.sums.origin,
            advance(upcoming.origin, panel_row * upcoming.stride),
        )
        sizes = (
            call.rows,
            tir.min(taps - first_tap, taps_per_call),
            tir.min(depth - first_step, K_STEPS_PER_CALL),
            product(left.buffer.shape) - left_offset,
        )
        strides = [as_expr(x, "int64") for x in (left.k_stride, panel.stride, call.sums.stride)]
        is_dense = not tile.vector_rows and all(map(is_constant, strides, _dense_strides(tile)))
        adds = (first_tap + k_chunk > 0) | call.accumulate
        name = f"tile_{tile.inner}_{tile.rows}x{tile.width}{'_dense' * is_dense}"
        scalars = *sizes, *(() if is_dense else strides), upcoming.stride, adds
        if tile.vector_rows:
            nest.call(amx_kernel(tile.inner, tile.vectors), f"amx_{name}", origins, *scalars)
        else:
            nest.call(_micro_kernel(tile, is_dense), name, origins, *scalars)
        call.after_call()


def _loop_unless_single(
    nest: NestBuilder, count: PrimExpr, name: str
) -> AbstractContextManager[PrimExpr]:
    return nullcontext(as_expr(0, "int64")) if is_constant(count, 1) else nest.loop(count, name)


def advance(element: PrimExpr, distance: ExprLike) -> PrimExpr:
    """The element `distance` places later in memory, which may be past the end of its row."""
    assert isinstance(element, tir.BufferLoad)
    if not element.indices:  # A scalar's strides are all 0.
        return element
    return element.buffer[*element.indices[:-1], element.indices[-1] + distance]


def address(element: PrimExpr) -> PrimExpr:
    assert isinstance(element, tir.BufferLoad)
    return address_of(element)


def _dense_strides(tile: Tile) -> tuple[int, int, int]:
    """The strides of the left operand along K, of the panel and of the sums, with no gaps."""
    return tile.inner.group, tile.panel_width, tile.width


@cache
def _micro_kernel(tile: Tile, is_dense: bool) -> tir.PrimFunc:
    """The micro-kernel for a tile, with one unrolled variant of its loop for each count of rows.

    A dense one takes no strides, which frees the registers for them and shortens each call.
    """
    inner, lanes = tile.inner, tile.lanes
    sizes = [tir.Var(name, "int64") for name in ("rows", "taps", "depth", "left_size")]
    strides = [tir.Var(f"{name}_stride", "int64") for name in ("k", "panel", "sums")]
    prefetch_stride = tir.Var("prefetch_stride", "int64")
    rows, taps, depth, left_size = sizes
    constants = [as_expr(each, "int64") for each in _dense_strides(tile)]
    k_stride, panel_stride, sums_stride = constants if is_dense else strides
    accumulate = tir.Var("accumulate", "bool")
    one, width = as_expr(1, "int64"), as_expr(tile.width, "int64")
    left = tir.Buffer([left_size], inner.left, "left")
    row_offsets = tir.Buffer([rows], "int64", "row_offsets")
    tap_offsets = tir.Buffer([taps], "int64", "tap_offsets")
    panel_shape = [taps * depth, width * inner.group]
    panel = tir.Buffer(panel_shape, inner.right, "panel", [panel_stride, one])
    sums = tir.Buffer([rows, width], inner.total, "sums", [sums_stride, one])
    upcoming = tir.Buffer([taps * depth], inner.right, "upcoming", [prefetch_stride])
    nest = NestBuilder()

    def write_step(accumulators: tir.Buffer, left_indices: list[PrimExpr], row: PrimExpr) -> None:
        step = lanes * inner.group
        columns = (panel[row, vector_index(v * step, step)] for v in range(tile.vectors))
        rights = [nest.let("right", each) for each in columns]
        for i, index in enumerate(left_indices):
            a = nest.let("left", left[vector_index(index, inner.group)])
            for v, b in enumerate(rights):
                at = i, vector_index(v * lanes, lanes)
                nest.store(accumulators, at, inner.step(accumulators[at], a, b))

    def write_variant(row_count: int, k_unroll: int = 1) -> None:
        accumulators = nest.allocate([row_count, width], inner.total, "accumulators")
        stride = 1 if k_unroll > 1 else k_stride
        with each_register(nest, tile, row_count) as at:
            nest.store(accumulators, at, 0)
        with nest.loop(taps, "tap") as tap:
            first = nest.let("first", tap_offsets[tap])
            starts = [nest.let("start", row_offsets[i] + first) for i in range(row_count)]
            with nest.loop(depth // k_unroll, "unrolled_step") as unrolled_step:
                nest.evaluate(prefetch(address(upcoming[tap * depth + unrolled_step * k_unroll])))
                with nest.loop(k_unroll, "k_inner", ForKind.UNROLLED) as k_inner:
                    k = unrolled_step * k_unroll + k_inner
                    write_step(
                        accumulators, [start + k * stride for start in starts], tap * depth + k
                    )
        with nest.when(accumulate), each_register(nest, tile, row_count) as at:
            nest.store(accumulators, at, accumulators[at] + sums[at])
        with each_register(nest, tile, row_count) as at:
            nest.store(sums, at, accumulators[at])

    unrolls_k: ExprLike = False
    if inner == inner.plain("float32") and lanes * 32 == _K_UNROLL_VECTOR_BITS:
        has_no_gaps = (k_stride == 1) & (panel_stride == tile.panel_width)
        # The unrolled loop prefetches once an iteration, which must not skip cache lines.
        prefetch_keeps_up = prefetch_stride * _K_UNROLL <= cache_line_elements(inner.right)
        can_unroll = (depth % _K_UNROLL == 0) & prefetch_keeps_up
        unrolls_k = nest.let("unrolls_k", (rows == tile.rows) & has_no_gaps & can_unroll)
        with nest.when(unrolls_k):
            write_variant(tile.rows, _K_UNROLL)
    for row_count in range(tile.rows, 0, -1):
        with nest.when(tir.Select.of(unrolls_k, 0, rows) == row_count):
            write_variant(row_count)
    buffers = [left, row_offsets, tap_offsets, panel, sums, upcoming]
    scalars = *sizes, *(() if is_dense else strides), prefetch_stride, accumulate
    arguments: list[tir.Buffer | tir.Var] = [*buffers, *scalars]
    return tir.PrimFunc(arguments, nest.finish(), attrs={"tir.noalias": True})


@contextmanager
def each_register(nest: NestBuilder, tile: Tile, rows: int) -> Iterator[tuple[PrimExpr, Ramp]]:
    """Unrolled loops over the registers of a tile. Yields a register's row and its columns."""
    with (
        nest.loop(rows, "i", ForKind.UNROLLED) as i,
        nest.loop(tile.vectors, "v", ForKind.UNROLLED) as v,
    ):
        yield i, Ramp(v * tile.lanes, 1, tile.lanes)
