"""The template of `packed_linear`.

The rows are cut into *spans*: rows of one expert, few enough to stay in the cache. A task
multiplies one span by one panel, tile by tile. So one row, as in decoding, streams each panel once.
"""

from __future__ import annotations

from itertools import accumulate

from tensel import te, tir
from tensel.backend.cpu.decoding.float_tile import FloatTile
from tensel.backend.cpu.decoding.integer_tile import (
    PREFETCH_BYTES,
    RECORD,
    IntegerTile,
    multiplying_kernel,
    rounding_kernel,
)
from tensel.backend.cpu.templates.microkernel import (
    StridedMatrix,
    TemplateNest,
    advance,
)
from tensel.relax.op.linalg.packed_linear import PackedLinear, clamped
from tensel.relax.op.shape_rules import constant_size
from tensel.relax.struct_info import Dims
from tensel.target.dot_products import (
    BYTE_PAIRS,
    SIGNED_BY_UNSIGNED,
    SIGNED_BYTES,
    dot_instructions,
)
from tensel.te.tensor import extern
from tensel.tir.expr import PrimExpr
from tensel.tir.stmt import ForKind
from tensel.weights.formats import FORMATS, UNIT
from tensel.weights.panels import panel_width

# The fields of a span: its first row of x, its number of rows, and its first row of *records*,
# which are the rounded input as `integer_tile` lays it out.
_FIRST_ROW, _ROW_COUNT, _FIRST_RECORDS = range(3)
_CYCLES_PER_ROUNDED_UNIT = 24
# Float weights are summed afresh after so many terms. A decoder's activations have a few huge
# channels, and each term after one of those is rounded at its scale.
_TERMS_PER_SUM = 64


def linear(
    nest: TemplateNest,
    operator: PackedLinear,
    shape: Dims,
    x: te.Tensor,
    matrices: list[te.Tensor],
    *experts: te.Tensor,
) -> te.Tensor:
    if not operator.suits_template(x, matrices, panel_width(nest.target)):
        return operator.compute(shape, x, matrices, *experts)
    writer = _Linear(nest, operator, x, matrices, experts[0] if experts else None)
    return extern([(shape, "float32")], writer.write, "result")[0]


class _Linear:
    def __init__(
        self,
        nest: TemplateNest,
        operator: PackedLinear,
        x: te.Tensor,
        matrices: list[te.Tensor],
        experts: te.Tensor | None,
    ) -> None:
        self._nest, self._x, self._matrices, self._experts = nest, x, matrices, experts
        self._formats, self._columns = [FORMATS[f] for f in operator.formats], operator.columns
        self._names = operator.formats
        target, self._depth = nest.target, constant_size(x.shape[1])
        self._lanes, self._width = target.lanes("float32"), panel_width(target)
        self._rounds = any(each.codes for each in self._formats)
        # Half of the registers hold a tile's sums.
        self._tile_rows = target.vector_registers // 4
        # The words of one row's records.
        self._row_words = self._depth // UNIT * RECORD
        row_bytes = 4 * (self._row_words if self._rounds else self._depth)
        tiles = max(target.cache_bytes // 3 // row_bytes // self._tile_rows, 2)
        self._most_rows = tiles * self._tile_rows

    def write(self, result: te.Tensor) -> tir.Stmt:
        nest, self._result = self._nest, result
        spans, records = self._find_spans()
        if self._rounds:
            # A row's strided view of its tile's records ends up to a record of each row later.
            words = records * self._row_words + self._tile_rows * RECORD
            self._records = nest.allocate([words], "int32", "records")
            self._round(records)
        counts = [-(-columns // self._width) for columns in self._columns]
        rows = tir.ceildiv(self._x.shape[0], tir.max(spans, 1))
        cost = {"cost": tir.max(rows, 4) * (self._depth // 3)}
        with nest.loop(spans * sum(counts), "task", ForKind.PARALLEL, cost) as task:
            span, panel = nest.let("span", task // sum(counts)), task % sum(counts)
            self._multiply(span, nest.let("panel", panel), counts)
        return nest.finish()

    def _find_spans(self) -> tuple[PrimExpr, PrimExpr]:
        """Fills the table. Gives the number of spans, and of rows of records."""
        nest, rows = self._nest, self._x.shape[0]
        self._spans = nest.allocate([rows, 3], "int64", "spans")
        # For each row of records, the row of x that it is made from, and its span.
        self._sources = nest.allocate([rows * self._tile_rows, 2], "int64", "sources")
        counters = nest.allocate([4], "int64", "counters")
        spans, records, first, end = (counters[i] for i in range(4))
        for each in spans, records, first:
            nest.assign(each, 0)
        with nest.repeat_while(first < rows):
            limit = nest.let("limit", tir.min(first + self._most_rows, rows))
            nest.assign(end, limit if self._experts is None else first + 1)
            if self._experts is not None:
                is_same = self._experts[end] == self._experts[first]
                with nest.repeat_while(tir.if_then_else(end < limit, is_same, False)):
                    nest.assign(end, end + 1)
            count = nest.let("count", end - first)
            for field, value in enumerate([first, count, records]):
                nest.store(self._spans, [spans, field], value)
            height = self._height(count)
            padded = nest.let("padded", tir.ceildiv(count, height) * height)
            with nest.loop(padded, "i") as i:  # The last row fills up its tile.
                nest.store(self._sources, [records + i, 0], first + tir.min(i, count - 1))
                nest.store(self._sources, [records + i, 1], spans)
            nest.assign(records, records + padded)
            nest.assign(spans, spans + 1)
            nest.assign(first, end)
        return nest.let("span_count", spans), nest.let("record_rows", records)

    def _height(self, rows: PrimExpr) -> PrimExpr:
        """The rows in each tile of a span. A few rows are faster one by one."""
        is_few = rows * 4 <= self._tile_rows
        return self._nest.let("height", tir.Select.of(is_few, 1, self._tile_rows).astype("int64"))

    def _round(self, records: PrimExpr) -> None:
        nest, units = self._nest, self._depth // UNIT
        cost = {"cost": units * _CYCLES_PER_ROUNDED_UNIT}
        with nest.loop(records, "row", ForKind.PARALLEL, cost) as row:
            span = nest.let("span", self._sources[row, 1])
            height = self._height(self._spans[span, _ROW_COUNT])
            within = nest.let("within", (row - self._spans[span, _FIRST_RECORDS]) % height)
            target = self._records[(row - within) * self._row_words + within * RECORD]
            source = self._x[self._sources[row, 0], 0]
            nest.call(rounding_kernel(), "round_to_int8", [source, target], units, height)

    def _multiply(self, span: PrimExpr, panel: PrimExpr, counts: list[int]) -> None:
        """One task. `panel` counts through those of all matrices, which have `counts` each."""
        nest, width = self._nest, self._width
        first, count, records = (nest.let("entry", self._spans[span, field]) for field in range(3))
        experts = self._matrices[0].shape[0]
        expert = 0 if self._experts is None else clamped(self._experts[first], experts)
        expert, height = nest.let("expert", expert), self._height(count)
        sums = nest.allocate([self._tile_rows, width], "float32", "sums")
        first_panels = [0, *accumulate(counts)]
        first_columns = [0, *accumulate(self._columns)]
        column, end = panel * width, tir.const(first_columns[1], "int64")
        for part in range(1, len(counts)):
            is_reached, own = panel >= first_panels[part], panel - first_panels[part]
            column = tir.Select.of(is_reached, first_columns[part] + own * width, column)
            end = tir.Select.of(is_reached, first_columns[part + 1], end)
        column = nest.let("column", column)
        is_whole = all(each % width == 0 for each in self._columns)
        columns = nest.let("columns", width if is_whole else tir.min(end - column, width))
        with nest.loop(tir.ceildiv(count, height), "tile") as tile:
            top = nest.let("top", tile * height)
            rows = nest.let("rows", tir.min(count - top, height))
            for part, matrix in enumerate(self._matrices):
                own = panel - first_panels[part]
                with nest.when(len(counts) == 1 or (own >= 0) & (own < counts[part])):
                    weights = matrix[expert, own, 0, 0]
                    if self._formats[part].codes:
                        self._integer_tile(part, height, records + top, weights, sums)
                    else:
                        self._float_tiles(part, first + top, rows, weights, sums)
            with nest.rows([rows, columns]) as (i, j):
                nest.store(self._result, [first + top + i, column + j], sums[i, j])

    def _integer_tile(
        self, part: int, height: PrimExpr, records: PrimExpr, weights: PrimExpr, sums: tir.Buffer
    ) -> None:
        nest, format = self._nest, self._formats[part]
        available = dot_instructions(nest.target)
        fastest_first = SIGNED_BY_UNSIGNED, SIGNED_BYTES, BYTE_PAIRS
        dot = next((each for each in fastest_first if each in available), SIGNED_BY_UNSIGNED)
        origins = self._records[records * self._row_words], weights, sums[0, 0]
        for rows in 1, self._tile_rows:
            kernel = multiplying_kernel(IntegerTile(format, rows, 2, self._lanes, dot))
            name = f"tile_{self._names[part]}_{rows}x{self._width}"
            with nest.when(height == rows):
                nest.call(kernel, name, origins, self._depth // format.size)

    def _float_tiles(
        self, part: int, top: PrimExpr, rows: PrimExpr, weights: PrimExpr, sums: tir.Buffer
    ) -> None:
        """Reads x where it is, so a tile that is not full goes row by row."""
        nest, format, depth = self._nest, self._formats[part], self._depth

        def multiply(height: int, row: PrimExpr | int) -> None:
            tile = FloatTile(height, 2, self._lanes, format.float_dtype, streams=True)
            with nest.loop(-(-depth // _TERMS_PER_SUM), "part_of_k") as chunk:
                k = chunk * _TERMS_PER_SUM
                right = advance(weights, k * (self._width * format.float_bytes // 4))
                tile.call(
                    nest,
                    tir.min(depth - k, _TERMS_PER_SUM),
                    StridedMatrix(self._x[top + row, k], depth),
                    StridedMatrix(right, self._width),
                    StridedMatrix(sums[row, 0], self._width),
                    accumulate=chunk > 0,
                    upcoming=advance(right, PREFETCH_BYTES // 4),
                )

        with nest.when(rows == self._tile_rows):
            multiply(self._tile_rows, 0)
        with nest.otherwise(), nest.loop(rows, "i") as i:
            multiply(1, i)
