"""The Winograd template. `relax.op.internal.winograd` explains the algorithm.

    for band of tiles, group of panels:                     # parallel: one task each
        planes[:, tile, :] = the transform of each tile's input
        for panel:
            products[plane] = planes[plane] @ filters[plane, panel]     # the matmul's micro-kernel
            for tile:
                pixels = the transform of products[:, tile, :]
                result[tile, panel] = epilogue(pixels)

The planes of a band stay in the cache. A tile that is not balanced (see `winograd_kernels`) is
convolved directly instead, by the same micro-kernel.
"""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from tensel import tir
from tensel.backend.cpu.templates.inner_product import InnerProduct
from tensel.backend.cpu.templates.microkernel import (
    IndirectMatrix,
    StridedMatrix,
    TemplateNest,
    TileCall,
    advance,
    cache_line_elements,
    call_micro_kernel,
    tallest_tile,
)
from tensel.backend.cpu.templates.winograd_kernels import input_kernel, output_kernel
from tensel.ir.traversal import substitute
from tensel.optimize.machine import AddFunction
from tensel.relax.op.internal.winograd import FIRST_PLANE, FIRST_TAP, INPUTS, OUTPUTS
from tensel.stages.contraction import analyzer_for, at
from tensel.stages.epilogue import Nest, find_epilogue
from tensel.stages.windows import guarded_load, is_winograd
from tensel.target import Target
from tensel.tir.analysis import loads, uses
from tensel.tir.expr import ExprLike, PrimExpr, is_constant
from tensel.tir.op import product, thread_count, unravel
from tensel.tir.stage import Stage
from tensel.tir.stmt import ForKind

_PLANES = INPUTS**2
# If the filters do not stay in the cache, a band has this many tiles to repay fetching them.
_TILES_FOR_LARGE_FILTERS = 64
# This much padding makes the planes fall into different cache sets.
_PLANE_PADDING = cache_line_elements("float32")


class _Operands(NamedTuple):
    pixel: tir.BufferLoad
    # Where one of these fails, the pixel is padding.
    guards: list[PrimExpr]
    weight: tir.BufferLoad
    width: int


def winograd_nest(
    stages: list[Stage], outputs: Container[tir.Buffer], target: Target, add_function: AddFunction
) -> Nest | None:
    """The loop nest for the first stage and its epilogue, if that is a `WinogradConvolution`."""
    stage, *later = stages
    if not is_winograd(stage) or (operands := _operands(stage, target)) is None:
        return None
    epilogue, nest = find_epilogue(stage, later, outputs), TemplateNest(target, add_function)
    _WinogradWriter(nest, stage, operands, epilogue.store).write()
    return Nest(nest.finish(), [stage, *epilogue.stages])


def _operands(stage: Stage, target: Target) -> _Operands | None:
    """None unless the stage has the form that the operator gave it. A user may have edited it."""
    term, analyzer = stage.value, analyzer_for(stage.axes)
    if len(stage.spatial) != 4 or len(stage.reduced) != 3 or not isinstance(term, tir.Mul):
        return None
    found, weight = guarded_load(term.a, tir.Add), term.b
    if found is None or not isinstance(weight, tir.BufferLoad) or weight.buffer.ndim != 4:
        return None
    (pixel, guards), width = found, weight.buffer.shape[3]
    _, i, j, f, p, q, c = (axis.var for axis in stage.axes)
    if not isinstance(width, tir.IntImm) or pixel.buffer.ndim != 4 or uses(guards, {f, c}):
        return None
    vectors, rest = divmod(width.value, target.lanes())
    if rest or not 0 < vectors <= max(target.vector_registers // 8, 3):
        return None
    moved = zip(pixel.indices[1:], (i + p, j + q, c), strict=True)
    offsets = [analyzer.simplify(index - plain) for index, plain in moved]
    packed = zip(weight.indices, (f // width, FIRST_TAP + p * 3 + q, c, f % width), strict=True)
    is_plain = (
        not uses([pixel.indices[0], offsets], {i, j, f, p, q, c})
        and all(analyzer.can_prove_equal(*pair) for pair in packed)
        and all(is_constant(axis.dom.extent, 3) for axis in stage.reduced[:2])
        and analyzer.can_prove(stage.reduced[2].dom.extent >= target.lanes())
        and analyzer.can_prove_equal(stage.reduced[2].dom.extent, weight.buffer.shape[2])
        and {stage.buffer.dtype, pixel.dtype, weight.dtype} == {"float32"}
    )
    return _Operands(pixel, guards, weight, width.value) if is_plain else None


class _Tile(NamedTuple):
    """A tile's image and first output, and how many of its rows and columns are in the result."""

    image: PrimExpr
    top: PrimExpr
    left: PrimExpr
    rows: PrimExpr
    columns: PrimExpr


class _WinogradWriter:
    def __init__(
        self, nest: TemplateNest, stage: Stage, operands: _Operands, epilogue: tir.BufferStore
    ) -> None:
        self._nest, self._stage, self._operands, self._epilogue = nest, stage, operands, epilogue
        vectors = operands.width // nest.target.lanes()
        self._tile = tallest_tile(nest.target, InnerProduct.plain("float32"), vectors)
        batch, self._height, self._width, self._filters = (x.dom.extent for x in stage.spatial)
        self._grid = [batch, *(tir.ceildiv(x, OUTPUTS) for x in (self._height, self._width))]
        self._channels = stage.reduced[2].dom.extent

    def write(self) -> None:
        nest, rows, width = self._nest, self._tile.rows, self._tile.width
        cache = nest.target.cache_bytes // 4
        tiles, panels = nest.let("tiles", product(self._grid)), tir.ceildiv(self._filters, width)
        with nest.unless_empty(self._stage.spatial):
            # Bands are cut in units of one register tile.
            units = nest.let("units", tir.ceildiv(tiles, rows))
            fitting = cache // 4 // (_PLANES * (self._channels + width))
            is_resident = _PLANES * self._channels * panels * width <= cache * 2 // 3
            most = tir.Select.of(is_resident, tir.max(fitting, 2 * rows), _TILES_FOR_LARGE_FILTERS)
            fewest = nest.let("fewest", tir.ceildiv(units, most // rows))
            # Each group transforms the input again, so there are no more than the threads need.
            threads = nest.let("threads", tir.max(thread_count(), 1))
            groups = nest.let("groups", tir.min(tir.ceildiv(threads, fewest), panels))
            each = tir.ceildiv(threads, groups)
            bands = nest.let("bands", tir.min(tir.ceildiv(fewest, each) * each, units))
            largest = nest.let("largest", tir.ceildiv(units, bands) * rows)
            cost = {"cost": largest * _PLANES * self._channels}
            with nest.loop(bands * groups, "task", ForKind.PARALLEL, cost) as task:
                band, group = map(nest.let, ("band", "group"), unravel(task, [bands, groups]))
                first = nest.let("first_tile", band * units // bands * rows)
                end = tir.min((band + 1) * units // bands * rows, tiles)
                first_panel = nest.let("first_panel", group * panels // groups)
                own_panels = first_panel, (group + 1) * panels // groups - first_panel
                self._task((first, nest.let("count", end - first)), own_panels, largest)

    def _task(
        self, tiles: tuple[PrimExpr, PrimExpr], panels: tuple[PrimExpr, PrimExpr], largest: PrimExpr
    ) -> None:
        """Each range is a start and a count. No band has more tiles than `largest`."""
        nest, (first, count), width = self._nest, tiles, self._tile.width
        planes, products = (
            nest.allocate([_PLANES, largest * each + _PLANE_PADDING], "float32", name)
            for each, name in ((self._channels, "planes"), (width, "products"))
        )
        is_balanced = nest.allocate([largest], "bool", "is_balanced")
        patch = nest.allocate([INPUTS, INPUTS, self._channels], "float32", "patch")
        pixels = nest.allocate([OUTPUTS**2, width], "float32", "pixels")
        with nest.loop(count, "tile") as t:
            results = planes[0, t * self._channels], is_balanced[t]
            self._transform_input(self._tile_at(first + t), patch, results, planes.shape[1])
        with nest.loop(panels[1], "panel") as index:
            panel = nest.let("panel", panels[0] + index)
            self._multiply_planes(planes, panel, products, count)
            with nest.loop(count, "tile") as t:
                tile = self._tile_at(first + t)
                with nest.when(is_balanced[t]):
                    origins = products[0, t * width], pixels[0, 0]
                    kernel, sizes = output_kernel(self._tile.lanes), products.shape[1:]
                    nest.call(kernel, "winograd_output", origins, self._tile.vectors, *sizes)
                with nest.otherwise():
                    self._convolve_directly(tile, patch, panel, pixels)
                self._apply_epilogue(tile, panel, pixels)

    def _tile_at(self, number: PrimExpr) -> _Tile:
        nest, (image, row, column) = self._nest, unravel(number, self._grid)
        top, left = nest.let("top", row * OUTPUTS), nest.let("left", column * OUTPUTS)
        rows = nest.let("rows", tir.min(self._height - top, OUTPUTS))
        columns = nest.let("columns", tir.min(self._width - left, OUTPUTS))
        return _Tile(nest.let("image", image), top, left, rows, columns)

    def _input(
        self, tile: _Tile, i: ExprLike, j: ExprLike, c: ExprLike
    ) -> tuple[PrimExpr, PrimExpr]:
        """An element of a tile's 6 by 6 input, and whether it is there to be read."""
        place = at(self._stage.spatial, [tile.image, tile.top, tile.left, 0])
        place |= at(self._stage.reduced, [i, j, c])
        pixel, guards = substitute(self._operands[:2], place)
        return pixel, tir.all(*guards, i < tile.rows + 2, j < tile.columns + 2)

    def _copy_input(self, tile: _Tile, patch: tir.Buffer) -> None:
        with self._nest.rows(patch.shape) as (i, j, c):
            pixel, is_there = self._input(tile, i, j, c)
            self._nest.store(patch, [i, j, c], tir.if_then_else(is_there, pixel, 0.0))

    def _transform_input(
        self, tile: _Tile, patch: tir.Buffer, results: tuple[PrimExpr, PrimExpr], stride: PrimExpr
    ) -> None:
        """Reads the image in place, or at its edges a padded copy."""
        nest, kernel = self._nest, input_kernel(self._tile.lanes)
        importance = self._operands.weight.buffer[0, 0, 0, 0]

        def transform(corner: PrimExpr) -> None:
            assert isinstance(corner, tir.BufferLoad)
            strides = map(corner.buffer.offset_of, _unit_steps(corner.buffer))
            scalars = self._channels, *strides, stride, tile.rows, tile.columns
            nest.call(kernel, "winograd_input", (corner, importance, *results), *scalars)

        corner, has_first = self._input(tile, 0, 0, 0)
        with nest.when(has_first & self._input(tile, INPUTS - 1, INPUTS - 1, 0)[1]):
            transform(corner)
        with nest.otherwise():
            self._copy_input(tile, patch)
            transform(patch[0, 0, 0])

    def _layer(self, panel: PrimExpr, layer: ExprLike) -> StridedMatrix:
        return StridedMatrix(self._operands.weight.buffer[panel, layer, 0, 0], self._tile.width)

    def _multiply_planes(
        self, planes: tir.Buffer, panel: PrimExpr, products: tir.Buffer, count: PrimExpr
    ) -> None:
        nest, tile, channels = self._nest, self._tile, self._channels
        offsets = nest.allocate([tile.rows + 1], "int64", "offsets")
        with nest.loop(tile.rows, "i", ForKind.UNROLLED) as i:
            nest.store(offsets, [i], i * channels)
        units = nest.let("units", tir.ceildiv(count, tile.rows))
        # Every register tile prefetches an equal share of the next plane's filters.
        share = nest.let("share", tir.min(tir.ceildiv(tile.width, units), _PLANE_PADDING))
        with nest.grid([_PLANES, units]) as (plane, unit):
            top, filters = unit * tile.rows, self._layer(panel, FIRST_PLANE + plane)
            nest.store(offsets, [tile.rows], planes.offset_of([plane, top * channels]))
            left = IndirectMatrix(planes, offsets[0], offsets[tile.rows], 1)
            sums = StridedMatrix(products[plane, top * tile.width], tile.width)
            call = TileCall(tir.min(count - top, tile.rows), 1, channels, left, sums, False)
            ahead = advance(filters.origin, channels * (tile.width + unit * share))
            call_micro_kernel(nest, tile, call, filters, StridedMatrix(ahead, share))

    def _convolve_directly(
        self, tile: _Tile, patch: tir.Buffer, panel: PrimExpr, pixels: tir.Buffer
    ) -> None:
        """One row of the tile at a time. A row of the filter is one tap, with 3 pixels as its K."""
        nest, width = self._nest, self._tile.width
        self._copy_input(tile, patch)
        offsets = nest.allocate([OUTPUTS + INPUTS], "int64", "offsets")
        for k in range(OUTPUTS):
            nest.store(offsets, [k], patch.offset_of([0, k, 0]))
        with nest.loop(INPUTS, "i") as i:
            nest.store(offsets, [OUTPUTS + i], patch.offset_of([i, 0, 0]))
        with nest.loop(tile.rows, "i") as i:
            left = IndirectMatrix(patch, offsets[0], offsets[OUTPUTS + i], 1)
            sums = StridedMatrix(pixels[i * OUTPUTS, 0], width)
            call = TileCall(tile.columns, 3, self._channels * 3, left, sums, False)
            call_micro_kernel(nest, self._tile, call, self._layer(panel, FIRST_TAP))

    def _apply_epilogue(self, tile: _Tile, panel: PrimExpr, pixels: tir.Buffer) -> None:
        first = panel * self._tile.width
        filters = tir.min(self._filters - first, self._tile.width)
        with self._nest.rows([tile.rows, tile.columns, filters]) as (i, j, f):
            place = at(self._stage.spatial, [tile.image, tile.top + i, tile.left + j, first + f])
            reads = loads(self._epilogue, self._stage.buffer)
            computed = dict.fromkeys(reads, pixels[i * OUTPUTS + j, f])
            store = substitute(self._epilogue, computed | place)
            self._nest.emit_prefetching(store, OUTPUTS * self._filters)


def _unit_steps(images: tir.Buffer) -> list[list[int]]:
    """The indices of the next row and of the next pixel, in a buffer that ends in channels."""
    return [[int(axis == images.ndim - back) for axis in range(images.ndim)] for back in (3, 2)]
