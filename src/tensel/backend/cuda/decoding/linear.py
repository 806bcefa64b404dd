"""The template of `packed_linear`.

    for each strip of columns and tile of rows:         # a block
        for each of its teams:                          # 8 threads, with 2 or 4 columns each
            for each of the team's units of K:
                words = the unit's weights              # adjacent threads load adjacent words
                for each row of the tile:
                    sums += x[row, unit] @ decoded(words)
        result = the teams' sums, added in order

A *strip* is a panel, or half of one if there are too few panels to fill a GPU. That needs no second
launch, as a split of K among blocks would. For integer codes a team also rounds its unit of x, a
quad in each thread, while the weights are on their way.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from tensel import te, tir
from tensel.backend.cuda.teams import WANTED_BLOCKS, across_lanes
from tensel.ir import dtype as dtypes
from tensel.ir.structural import exact_key
from tensel.relax.op.linalg.packed_linear import PackedLinear, clamped
from tensel.relax.op.math.quantization import MAX_CODE, MIN_SCALE
from tensel.relax.op.shape_rules import constant_size
from tensel.relax.struct_info import Dims
from tensel.runtime.native.abi import aligned
from tensel.te.tensor import extern
from tensel.tir.expr import ExprLike, PrimExpr, as_expr
from tensel.tir.gpu import WARP_SIZE, GpuNest
from tensel.tir.op import dot_product, fold_lanes, reinterpret
from tensel.weights import panels
from tensel.weights.formats import EACH_BYTE, FORMATS, QUAD, UNIT, Field, Format

# A thread for each quad of a unit.
_TEAM = UNIT // QUAD


class _Tile(NamedTuple):
    rows: int
    # The columns of one thread.
    lanes: int
    most_teams: int
    # The bytes of float weights that a thread loads at once.
    float_bytes: int


# One row waits for memory, so it has many teams, which start all their loads at once.
_FLAT, _NARROW = _Tile(1, 4, 64, 128), _Tile(1, 2, 64, 128)
# Many rows are bound by arithmetic. With few teams, adding their sums costs little.
_TALL = _Tile(8, 4, 8, 64)
# With fewer rows, or fewer blocks than this, flat tiles that share weights in the cache are faster.
_LEAST_TALL_ROWS, _LEAST_TALL_BLOCKS = 4, 2 * WANTED_BLOCKS


class _Matrix(NamedTuple):
    words: te.Tensor
    # Its columns in the result.
    first_column: int
    columns: int


class _Run(NamedTuple):
    """Adjacent words in a block of a panel, which one instruction loads."""

    block: PrimExpr
    start: PrimExpr
    length: int


def linear(
    operator: PackedLinear,
    shape: Dims,
    x: te.Tensor,
    matrices: list[te.Tensor],
    *experts: te.Tensor,
) -> te.Tensor:
    """The matrices of one format share a launch."""
    by_format: dict[str, list[_Matrix]] = {}
    starts = accumulate(operator.columns, initial=0)
    for name, *matrix in zip(operator.formats, matrices, starts, operator.columns, strict=False):
        by_format.setdefault(name, []).append(_Matrix._make(matrix))
    if not operator.suits_template(x, matrices, WARP_SIZE):
        return operator.compute(shape, x, matrices, *experts)

    def body(result: te.Tensor) -> tir.Stmt:
        nest = GpuNest()
        for name, group in by_format.items():

            def launch(tile: _Tile, name: str = name, group: list[_Matrix] = group) -> None:
                _Launch(nest, FORMATS[name], tile, x, group).write(result, *experts)

            count = sum(-(-each.columns // WARP_SIZE) for each in group)
            flat, rows = _FLAT if count >= WANTED_BLOCKS else _NARROW, x.shape[0]
            if experts:  # Each row has weights of its own.
                launch(flat)
                continue
            blocks = tir.ceildiv(rows, _TALL.rows) * count
            with nest.when((rows >= _LEAST_TALL_ROWS) & (blocks >= _LEAST_TALL_BLOCKS)):
                launch(_TALL)
            with nest.otherwise():
                launch(flat)
        return nest.finish()

    return extern([(shape, "float32")], body, "result")[0]


def _span(start: ExprLike, length: int) -> PrimExpr:
    """The index of a vector, or of one element."""
    first = as_expr(start, "int64")
    return tir.Ramp(first, 1, length) if length > 1 else first


class _Launch:
    def __init__(
        self, nest: GpuNest, format: Format, tile: _Tile, x: te.Tensor, matrices: list[_Matrix]
    ) -> None:
        self._nest, self._format, self._tile = nest, format, tile
        self._x, self._matrices, depth = x, matrices, constant_size(x.shape[1])
        floats = math.gcd(depth, tile.float_bytes // (tile.lanes * format.float_bytes))
        self._unit_size = UNIT if format.codes else floats
        self._units = depth // self._unit_size
        self._steps = -(-self._units // tile.most_teams)
        self._teams = aligned(-(-self._units // self._steps), WARP_SIZE // _TEAM)
        self._width = _TEAM * tile.lanes
        counts = (-(-each.columns // self._width) for each in matrices)
        self._first_strips = list(accumulate(counts, initial=0))

    def write(self, result: te.Tensor, experts: te.Tensor | None = None) -> None:
        nest, tile = self._nest, self._tile
        tiles = tir.ceildiv(self._x.shape[0], tile.rows)
        with (
            nest.blocks(tiles * self._first_strips[-1]) as block,
            nest.threads(self._teams * _TEAM) as self._thread,
        ):
            # Adjacent blocks have the same weights, and so find them in the cache. They are counted
            # in 32 bits, in which a division is several times faster.
            number, count = block.astype("uint32"), tiles.astype("uint32")
            self._strip = nest.let("strip", (number // count).astype("int64"))
            self._top = nest.let("top", (block - self._strip * tiles) * tile.rows)
            self._team = nest.let("team", self._thread // _TEAM)
            self._member = nest.let("member", self._thread % _TEAM)
            own = self._strip - self._of_matrix(self._first_strips)
            first = nest.let("first", own * self._width)
            self._panel = nest.let("panel", first // WARP_SIZE)
            # The thread's place in the panel, counted in threads.
            self._place = nest.let("place", first % WARP_SIZE // tile.lanes + self._member)
            stacked = self._matrices[0].words.shape[0]
            expert = 0 if experts is None else clamped(experts[self._top], stacked)
            self._expert = nest.let("expert", expert)
            self._sums = nest.allocate([tile.rows, tile.lanes], "float32", "sums")
            with nest.unrolled(tile.rows, "i") as i:
                nest.assign(self._row_sums(i), 0)
            # Declared after the loop, it would share memory that slower warps still read there.
            of_teams = nest.shared([self._teams, tile.rows, self._width], "float32", "of_teams")
            with nest.loop(self._steps, "step") as step:
                wanted = step * self._teams + self._team
                # A team past the end repeats the last unit, since shuffles need whole warps.
                unit = nest.let("unit", tir.min(wanted, self._units - 1))
                add = self._add_codes if self._format.codes else self._add_floats
                add(unit, nest.let("is_own", wanted < self._units))
            self._store(result, of_teams, first)

    def _of_matrix(self, values: Sequence[int]) -> PrimExpr:
        """The value that belongs to the block's matrix."""
        chosen: PrimExpr = tir.const(values[0], "int64")
        for start, value in zip(self._first_strips[1:-1], values[1:], strict=False):
            chosen = tir.Select.of(self._strip >= start, value, chosen)
        return chosen

    def _row_sums(self, i: PrimExpr) -> PrimExpr:
        return self._sums[i, _span(0, self._tile.lanes)]

    def _row(self, i: PrimExpr) -> PrimExpr:
        """The last row fills up its tile."""
        return self._nest.let("row", tir.min(self._top + i, self._x.shape[0] - 1))

    def _vector(self, dtype: str) -> str:
        return dtypes.with_lanes(dtype, self._tile.lanes)

    def _spread(self, scalar: PrimExpr) -> PrimExpr:
        return tir.Broadcast(scalar, self._tile.lanes)

    def _fetch(self, runs: Sequence[_Run]) -> list[PrimExpr]:
        """Loads words into registers. Only this code is repeated for each matrix."""
        nest = self._nest
        held = nest.allocate([len(runs), self._tile.lanes], "uint32", "held")
        registers: list[PrimExpr] = [held[i, _span(0, run.length)] for i, run in enumerate(runs)]

        def load_from(index: int) -> None:
            words = self._matrices[index].words
            is_last = index + 1 == len(self._matrices)
            with nest.when(is_last or self._strip < self._first_strips[index + 1]):
                for register, (block, start, length) in zip(registers, runs, strict=True):
                    at = self._expert, self._panel, block, _span(start, length)
                    nest.assign(register, words[at])
            if not is_last:
                with nest.otherwise():
                    load_from(index + 1)

        load_from(0)
        return registers

    def _float_run(self, block: PrimExpr, index: int) -> _Run:
        size = self._format.float_bytes
        length = self._tile.lanes * size // 4
        return _Run(block, index * WARP_SIZE * size // 4 + self._place * length, length)

    def _widened(self, words: PrimExpr) -> PrimExpr:
        stored = reinterpret(self._vector(self._format.float_dtype), words)
        return self._nest.let("floats", stored.astype(self._vector("float32")))

    def _add_floats(self, unit: PrimExpr, is_own: PrimExpr) -> None:
        nest, size = self._nest, self._unit_size
        with nest.when(is_own):
            held = self._fetch([self._float_run(unit * size + k, 0) for k in range(size)])
            weights = list(map(self._widened, held))
            with nest.unrolled(self._tile.rows, "i") as i:
                row = self._row(i)
                terms = (
                    self._spread(self._x[row, unit * size + k]) * weights[k] for k in range(size)
                )
                # Summed apart, a unit adds only one rounding to the running sum.
                total = sum(terms, start=next(terms))
                nest.assign(self._row_sums(i), self._row_sums(i) + total)

    def _add_codes(self, unit: PrimExpr, is_own: PrimExpr) -> None:
        nest, format, tile = self._nest, self._format, self._tile
        assert format.codes is not None
        units, parts = format.size // UNIT, UNIT // format.group
        block = nest.let("block", unit // units)
        within = nest.let("within", unit % units) if units > 1 else 0
        quads = [format.codes(within, quad) for quad in range(_TEAM)]
        groups = [within * parts + part for part in range(parts)]
        factors = [format.scale, *([] if format.offset is None else [format.offset])]
        numbers = [each.fields(group) for each in factors if each.fields for group in groups]
        floats, read = self._fetch_fields(block, [*quads, *numbers])
        inputs, input_scales = self._round(unit)

        def read_factor(fields: Sequence[Field]) -> PrimExpr:
            return read(fields, 1).astype(self._vector("int32")).astype(self._vector("float32"))

        floats = list(map(self._widened, floats))
        codes = [nest.let("codes", read(fields, EACH_BYTE)) for fields in quads]
        for part, group in enumerate(groups):
            scale, *offsets = (
                nest.let("factor", panels.scaled(value, declared, group, read_factor))
                for value, declared in zip(floats, factors, strict=True)
            )
            with nest.unrolled(tile.rows, "i") as i:
                own = range(part * _TEAM // parts, (part + 1) * _TEAM // parts)
                words = [nest.let("inputs", inputs[i, self._team * _TEAM + quad]) for quad in own]
                ones = [tir.const(EACH_BYTE, "uint32")] * len(own)
                input_sum = nest.let("input_sum", _dot(tir.const(0, "int32"), words, ones))
                start = self._spread(input_sum * -format.zero)
                products = _dot(start, words, [codes[quad] for quad in own])
                total = products.astype(self._vector("float32")) * scale
                for offset in offsets:
                    total += offset * self._spread(input_sum.astype("float32"))
                total = nest.let("total", total * self._spread(input_scales[i]))
                with nest.when(is_own):
                    nest.assign(self._row_sums(i), self._row_sums(i) + total)
        nest.warp_barrier()  # The next step overwrites the inputs.

    def _fetch_fields(
        self, block: PrimExpr, numbers: Sequence[Sequence[Field]]
    ) -> tuple[list[PrimExpr], Callable[[Sequence[Field], int], PrimExpr]]:
        """Loads a block's floats, and each word that holds a field of the `numbers`.

        The function reads such a number for each column, or with `EACH_BYTE` a quad of them.
        """
        format, lanes = self._format, self._tile.lanes
        first_word = format.floats * format.float_bytes * WARP_SIZE // 4

        def key(field: Field) -> Any:
            return exact_key(as_expr(field.word, "int64"))

        runs = {
            key(field): _Run(
                block, first_word + field.word * WARP_SIZE + self._place * lanes, lanes
            )
            for fields in numbers
            for field in fields
        }
        float_runs = [self._float_run(block, index) for index in range(format.floats)]
        held = self._fetch([*float_runs, *runs.values()])
        words = dict(zip(runs, held[format.floats :], strict=True))

        def read(fields: Sequence[Field], repeat: int) -> PrimExpr:
            def bits_of(field: Field, up: int) -> Any:
                shift = self._spread(as_expr(field.shift).astype("uint32") & 31)
                return ((words[key(field)] >> shift) & ((2**field.bits - 1) * repeat)) << up

            number: PrimExpr = panels.number(fields, bits_of)
            return number

        return held[: format.floats], read

    def _round(self, unit: PrimExpr) -> tuple[tir.Buffer, tir.Buffer]:
        """Rounds a unit of each row to bytes. Gives each thread's quad, and the rows' scales."""
        nest, rows = self._nest, self._tile.rows
        inputs = nest.shared([rows, self._teams * _TEAM], "int32", "inputs")
        scales = nest.allocate([rows], "float32", "scales")
        with nest.unrolled(rows, "i") as i:
            at = self._row(i), _span(unit * UNIT + self._member * QUAD, QUAD)
            values = nest.let("values", self._x[at])
            own_peak = fold_lanes(nest.let("sizes", tir.abs(values)), tir.max)
            peak = across_lanes(nest, tir.Max, own_peak, _TEAM)
            nest.store(scales, [i], tir.max(peak * (1 / MAX_CODE), MIN_SCALE))
            rounded = tir.nearbyint(values * tir.Broadcast(1 / scales[i], QUAD))
            codes = rounded.astype(f"int32x{QUAD}").astype(f"int8x{QUAD}")
            nest.store(inputs, [i, self._thread], reinterpret("int32", codes))
        nest.warp_barrier()
        return inputs, scales

    def _store(self, result: te.Tensor, of_teams: tir.Buffer, first: PrimExpr) -> None:
        """Adds the teams' sums. `first` is the strip's first column in its matrix."""
        nest, (rows, lanes, *_), width = self._nest, self._tile, self._width
        with nest.unrolled(rows, "row") as row:
            at = self._team, row, _span(self._member * lanes, lanes)
            nest.store(of_teams, at, self._row_sums(row))
        nest.barrier()
        start = self._of_matrix([each.first_column for each in self._matrices]) + first
        columns = tir.min(self._of_matrix([each.columns for each in self._matrices]) - first, width)
        threads = self._teams * _TEAM
        with nest.loop(-(-rows * width // threads), "step") as step:
            number = nest.let("number", step * threads + self._thread)
            i, j = nest.let("i", number // width), nest.let("j", number % width)
            with nest.when((i < rows) & (self._top + i < result.shape[0]) & (j < columns)):
                total = nest.allocate([], "float32", "total")[()]
                nest.assign(total, 0)
                with nest.unrolled(self._teams, "team") as team:
                    nest.assign(total, total + of_teams[team, i, j])
                nest.store(result, [self._top + i, start + j], total)


def _dot(total: PrimExpr, inputs: Sequence[PrimExpr], codes: Sequence[PrimExpr]) -> PrimExpr:
    """Adds the products of quads of signed inputs with each lane's quads of unsigned codes."""
    as_bytes = dtypes.with_lanes("uint8", QUAD * dtypes.lanes(total.dtype))
    for left, right in zip(inputs, codes, strict=True):
        total = dot_product(total, reinterpret(f"int8x{QUAD}", left), reinterpret(as_bytes, right))
    return total
