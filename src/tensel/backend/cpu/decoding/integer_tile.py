"""The micro-kernels for a matrix of integer codes: one rounds the input, and one multiplies.

The input is rounded unit by unit, into *records*. For a tile they are (units, rows, RECORD) words,
so the multiplying kernel reads them from start to end, as it does a panel.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from tensel import tir
from tensel.backend.cpu.templates.microkernel import address, vector_index
from tensel.ir import dtype as dtypes
from tensel.relax.op.internal.quantize_rows import nearest_integer
from tensel.relax.op.math.quantization import MAX_CODE, MIN_SCALE
from tensel.target.dot_products import BYTE_PAIRS, SIGNED_BYTES, Dot
from tensel.target.target import CACHE_LINE
from tensel.tir.builder import NestBuilder
from tensel.tir.expr import ExprLike, PrimExpr, Shuffle, as_expr
from tensel.tir.op import dot_product, fold_lanes, prefetch, reinterpret
from tensel.tir.stmt import ForKind
from tensel.weights import panels
from tensel.weights.formats import EACH_BYTE, FORMATS, QUAD, UNIT, Field, Format

# A record has the unit's codes, its scale, the sum of its values, and then its *corrections*. Each
# is the sum of a group's codes times minus a format's zero point, and starts that group's products.
_SCALE, _SUM, _FIRST_CORRECTION = range(UNIT // QUAD, UNIT // QUAD + 3)
# For each: the zero point, and the start and the size of the group.
_CORRECTIONS = sorted(
    {(x.zero, at, x.group) for x in FORMATS.values() if x.zero for at in range(0, UNIT, x.group)},
    key=lambda each: (each[0], each[2], each[1]),
)
RECORD = _FIRST_CORRECTION + len(_CORRECTIONS)
# Hardware prefetchers stop at the end of a page, so a kernel prefetches this far ahead. A tall tile
# asks in bursts between its arithmetic, and needs a longer lead.
PREFETCH_BYTES, _TALL_PREFETCH_BYTES = 4096, 16384


def _buffer(shape: Sequence[ExprLike], dtype: str, name: str) -> tir.Buffer:
    return tir.Buffer([as_expr(dim, "int64") for dim in shape], dtype, name)


@cache
def rounding_kernel() -> tir.PrimFunc:
    """Writes the records of one row of a tile. NaN or an infinity reaches the sums as a scale."""
    units, rows = tir.Var("units", "int64"), tir.Var("rows", "int64")
    x = _buffer([units, UNIT], "float32", "x")
    records = _buffer([units, rows * RECORD], "int32", "records")
    nest = NestBuilder()
    with nest.loop(units, "unit") as unit:
        values = nest.let("values", x[unit, vector_index(0, UNIT)])
        # The bits of magnitudes order as they do, with NaN above all, and compare faster.
        peak = _folded(nest, reinterpret(f"int32x{UNIT}", tir.abs(values)), tir.max)
        scale = nest.let("scale", tir.max(reinterpret("float32", peak) * (1 / MAX_CODE), MIN_SCALE))
        codes = nest.let("codes", nearest_integer(nest, values * tir.Broadcast(1 / scale, UNIT)))
        packed = reinterpret(f"int32x{UNIT // QUAD}", codes.astype(f"int8x{UNIT}"))
        nest.store(records, [unit, vector_index(0, UNIT // QUAD)], packed)
        halves = (Shuffle(codes, range(start, start + UNIT // 2)) for start in (0, UNIT // 2))
        first, second = (_folded(nest, half, operator.add) for half in halves)
        total = (first + second).astype("float32") * scale
        nest.store(records, [unit, _SCALE], reinterpret("int32", scale))
        nest.store(records, [unit, _SUM], reinterpret("int32", total))
        for word, (zero, start, size) in enumerate(_CORRECTIONS, start=_FIRST_CORRECTION):
            code_sum = first + second if size == UNIT else second if start else first
            nest.store(records, [unit, word], code_sum * -zero)
    return tir.PrimFunc([x, records, units, rows], nest.finish(), attrs={"tir.noalias": True})


def _folded(
    nest: NestBuilder, vector: PrimExpr, combine: Callable[[PrimExpr, PrimExpr], PrimExpr]
) -> PrimExpr:
    return fold_lanes(nest.let("lanes", vector), lambda a, b: nest.let("folded", combine(a, b)))


class IntegerTile(NamedTuple):
    """`rows` rows of sums, each a panel wide."""

    format: Format
    rows: int
    vectors: int
    lanes: int
    # The instruction that multiplies codes.
    dot: Dot


@cache
def multiplying_kernel(tile: IntegerTile) -> tir.PrimFunc:
    """`sums = records @ panel`. It takes those three, and the number of blocks."""
    return _Multiplier(tile).write()


class _Multiplier:
    def __init__(self, tile: IntegerTile) -> None:
        self._tile, self._format, self._nest = tile, tile.format, NestBuilder()
        self._width, self._units = tile.vectors * tile.lanes, tile.format.size // UNIT
        self._blocks = tir.Var("blocks", "int64")
        shape = self._blocks, self._units, tile.rows, RECORD
        self._records = _buffer(shape, "int32", "records")
        self._words = tile.format.block_bytes * self._width // 4
        self._panel = _buffer([self._blocks, self._words], "uint32", "panel")

    def write(self) -> tir.PrimFunc:
        nest, format, shape = self._nest, self._format, (self._tile.rows, self._width)
        result = _buffer(shape, "float32", "result")
        self._sums = nest.allocate(shape, "float32", "sums")
        with self._each_register() as (_, _, at):
            nest.store(self._sums, at, 0)
        with nest.loop(self._blocks, "block") as self._block:
            self._floats = nest.allocate([format.floats, self._width], "float32", "floats")
            for index in range(format.floats):
                with self._unrolled(self._tile.vectors, "v") as v:
                    nest.store(self._floats, [index, self._lanes(v)], self._float(index, v))
            with nest.loop(self._units, "unit") as self._unit:
                share = -(-self._words // self._units)
                lead = PREFETCH_BYTES if self._tile.rows == 1 else _TALL_PREFETCH_BYTES
                for word in range(0, share, CACHE_LINE // 4):
                    ahead = self._unit * share + word + lead // 4
                    nest.evaluate(prefetch(address(self._panel[self._block, ahead])))
                with self._unrolled(UNIT // format.group, "part") as part:
                    self._add_group(part)
        with self._each_register() as (_, _, at):
            nest.store(result, at, self._sums[at])
        arguments: list[tir.Buffer | tir.Var] = [self._records, self._panel, result, self._blocks]
        return tir.PrimFunc(arguments, nest.finish(), attrs={"tir.noalias": True})

    def _add_group(self, part: PrimExpr) -> None:
        """Adds the products of the weights that share a scale: a unit, or one of its halves."""
        nest, format, tile = self._nest, self._format, self._tile
        products = nest.allocate([tile.rows, self._width], "int32", "products")
        # Signed instructions take the codes less their zero point. For the others, that is undone.
        with self._each_register() as (i, _, at):
            if format.zero and tile.dot != SIGNED_BYTES:
                word = _FIRST_CORRECTION + _CORRECTIONS.index((format.zero, 0, format.group))
                nest.store(products, at, self._spread(self._record(i, word + part)))
            else:
                nest.store(products, at, 0)
        quads = format.group // QUAD
        if tile.dot == BYTE_PAIRS:
            self._add_in_pairs(products, part * quads, quads)
        else:
            self._add_quads(products, part * quads, quads, self._codes)
        group = self._unit * (UNIT // format.group) + part
        with self._unrolled(tile.vectors, "v") as v:

            def read(fields: Sequence[Field]) -> PrimExpr:
                number = self._number(fields, v, 1)
                return number.astype(self._vector("int32")).astype(self._vector("float32"))

            def factor(index: int, declared: Any) -> PrimExpr:
                value = self._floats[index, self._lanes(v)]
                return nest.let("factor", panels.scaled(value, declared, group, read))

            scale = factor(0, format.scale)
            offset = None if format.offset is None else factor(1, format.offset)
            with self._unrolled(tile.rows, "i") as i:
                at = i, self._lanes(v)
                scaled = nest.let("scaled", products[at].astype(self._vector("float32")) * scale)
                total = self._sums[at] + scaled * self._recorded_float(i, _SCALE)
                if offset is not None:
                    total += offset * self._recorded_float(i, _SUM)
                nest.store(self._sums, at, total)

    def _add_quads(
        self,
        totals: tir.Buffer,
        first: PrimExpr,
        count: int,
        codes: Callable[[PrimExpr, int], PrimExpr],
    ) -> None:
        """Adds the dot products of some quads to `totals`, whose dtype is the instruction's."""
        nest, tile = self._nest, self._tile
        lanes = tile.lanes * 32 // dtypes.bits(totals.dtype)
        # Unrolled, a tall tile with much to decode or few registers would spill what it decodes.
        is_crowded = tile.rows > 1 and (self._units > 1 or tile.dot == BYTE_PAIRS)
        kind = ForKind.SERIAL if is_crowded and count == UNIT // QUAD else ForKind.UNROLLED
        with nest.loop(count, "quad", kind) as step:
            quad = first + step
            weights = [
                nest.let("codes", self._as_bytes(codes(quad, v))) for v in range(tile.vectors)
            ]
            with self._unrolled(tile.rows, "i") as i:
                inputs = nest.let("inputs", reinterpret("int8x4", self._record(i, quad)))
                for v, each in enumerate(weights):
                    at = i, vector_index(v * lanes, lanes)
                    nest.store(totals, at, dot_product(totals[at], inputs, each))

    def _add_in_pairs(self, products: tir.Buffer, first: PrimExpr, quads: int) -> None:
        """Sums in 16 bits for as long as that cannot overflow. Codes of 8 bits go as two halves."""
        nest, tile = self._nest, self._tile
        bits, shifts = (4, [0, 4]) if self._format.bits == 8 else (self._format.bits, [0])
        steps = min(quads, 1 << (7 - bits))
        pairs = nest.allocate([tile.rows, 2 * self._width], "int16", "pairs")
        for shift in shifts:

            def codes(quad: PrimExpr, v: int, shift: int = shift) -> PrimExpr:
                whole = self._codes(quad, v)
                return (whole >> shift) & (15 * EACH_BYTE) if len(shifts) > 1 else whole

            with self._unrolled(quads // steps, "run") as run:
                with self._each_register() as (i, v, _):
                    nest.store(pairs, [i, vector_index(2 * v * tile.lanes, 2 * tile.lanes)], 0)
                self._add_quads(pairs, first + run * steps, steps, codes)
                with self._each_register() as (i, v, at):
                    held = pairs[i, vector_index(2 * v * tile.lanes, 2 * tile.lanes)]
                    factors = tir.Broadcast(tir.const(1 << shift, "int16"), 2)
                    nest.store(products, at, dot_product(products[at], factors, held))

    def _codes(self, quad: PrimExpr, v: int) -> PrimExpr:
        assert self._format.codes is not None
        return self._number(self._format.codes(self._unit, quad), v, EACH_BYTE)

    def _as_bytes(self, words: PrimExpr) -> PrimExpr:
        codes = reinterpret(dtypes.with_lanes("uint8", QUAD * self._tile.lanes), words)
        if self._tile.dot != SIGNED_BYTES:
            return codes
        return reinterpret(dtypes.with_element(codes.dtype, "int8"), codes - self._format.zero)

    def _number(self, fields: Sequence[Field], v: ExprLike, repeat: int) -> PrimExpr:
        """The number in some fields, for each lane. With `EACH_BYTE`, one for each byte."""
        first_word = self._words - self._format.words * self._width

        def bits_of(field: Field, up: int) -> Any:
            start = first_word + field.word * self._width + self._start(v)
            word = self._panel[self._block, vector_index(start, self._tile.lanes)]
            shift = self._spread(as_expr(field.shift).astype("uint32") & 31)
            return ((word >> shift) & ((2**field.bits - 1) * repeat)) << up

        number: PrimExpr = panels.number(fields, bits_of)
        return number

    def _float(self, index: int, v: PrimExpr) -> PrimExpr:
        size, lanes = self._format.float_bytes, self._tile.lanes
        start = (index * self._width + v * lanes) * size // 4
        words = self._panel[self._block, vector_index(start, lanes * size // 4)]
        stored = reinterpret(self._vector(self._format.float_dtype), words)
        return stored.astype(self._vector("float32"))

    def _record(self, row: PrimExpr, word: ExprLike) -> PrimExpr:
        return self._records[self._block, self._unit, row, word]

    def _recorded_float(self, row: PrimExpr, word: int) -> PrimExpr:
        return self._spread(reinterpret("float32", self._record(row, word)))

    def _spread(self, scalar: PrimExpr) -> PrimExpr:
        return tir.Broadcast(scalar, self._tile.lanes)

    def _vector(self, dtype: str) -> str:
        return dtypes.with_lanes(dtype, self._tile.lanes)

    def _start(self, v: ExprLike) -> PrimExpr:
        return as_expr(v, "int64") * self._tile.lanes

    def _lanes(self, v: ExprLike) -> PrimExpr:
        return vector_index(self._start(v), self._tile.lanes)

    def _unrolled(self, extent: int, name: str) -> Any:
        return self._nest.loop(extent, name, ForKind.UNROLLED)

    @contextmanager
    def _each_register(self) -> Iterator[tuple[PrimExpr, PrimExpr, tuple[PrimExpr, PrimExpr]]]:
        """Yields a register's row, its place in the row, and its indices in a buffer of sums."""
        with (
            self._unrolled(self._tile.rows, "i") as i,
            self._unrolled(self._tile.vectors, "v") as v,
        ):
            yield i, v, (i, self._lanes(v))
