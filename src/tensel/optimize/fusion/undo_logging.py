"""Derives, from a kernel that writes in place, the kernel that first logs the old values.

`tensel.runtime.undo_log` gives the format of the log, and reads it after a failure.

    for i in range(n):                          for i in range(n):
        check(at[i])                                check(at[i])
        for j in range(64):               ->        append(log, cache[at[i], :])
            cache[at[i], j] = rows[i, j]
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tensel import tir
from tensel.ir import dtype as dtypes
from tensel.ir.structural import structural_equal
from tensel.ir.traversal import find_all, rewrite
from tensel.relax.expr import static_shape
from tensel.runtime.undo_log import NUMBER_BYTES, log_length
from tensel.tir.analysis import loads, uses
from tensel.tir.builder import NestBuilder
from tensel.tir.expr import ExprLike, PrimExpr, as_expr, is_constant
from tensel.tir.op import reinterpret
from tensel.tir.stmt import Allocate, sequence


def logging_kernel(write: tir.PrimFunc) -> tir.PrimFunc | None:
    """The kernel that logs what `write` will overwrite in its last buffer.

    It takes the arguments of `write`, with the log after that buffer. Returns None if the places
    that are written cannot be known beforehand.
    """
    state, root = write.buffers[-1], write.body
    assert isinstance(root, tir.BlockRealize)
    shape = static_shape(state.shape)
    has_blocks = bool(find_all(root.block.body, tir.BlockRealize))
    if shape is None or has_blocks or dtypes.NARROW.get(state.dtype, 8) < 8:
        return None
    writes = _without_values(root.block.body, state)
    if not {load.buffer for load in loads(writes)} <= set(write.buffers[:-1]):
        return None
    log = _LogWriter(state, shape)
    body = root.replace(block=root.block.replace(body=log.kernel_body(writes)))
    after = write.arguments.index(state) + 1
    arguments = [*write.arguments[:after], log.buffer, *write.arguments[after:]]
    return tir.PrimFunc(arguments, body, attrs=write.attrs)


def _without_values(body: tir.Stmt, state: tir.Buffer) -> tir.Stmt:
    """Keeps the loops, checks and indices of the stores to `state`, and drops their values."""

    def prune(node: Any) -> Any:
        match node:
            case tir.BufferStore() if node.buffer is state:
                return node.replace(value=tir.Var("new", state.dtype))
            case tir.BufferStore():
                return sequence()
            case tir.SeqStmt():
                return sequence(*node)
            case tir.LetStmt() if not uses(node.body, {node.var}):
                return node.body
            case Allocate():
                return node.body
        return node

    return rewrite(body, prune)


def written_slice(stmt: tir.Stmt, state: tir.Buffer) -> Sequence[PrimExpr] | None:
    """The indices `leading`, if `stmt` does nothing but write the whole slice `state[*leading]`."""
    loops = []
    while isinstance(stmt, tir.For):
        loops.append(stmt)
        stmt = stmt.body
    if not isinstance(stmt, tir.BufferStore) or stmt.buffer is not state or len(loops) > state.ndim:
        return None
    rank = state.ndim - len(loops)
    leading = stmt.indices[:rank]
    is_whole = all(
        index is loop.loop_var and is_constant(loop.min, 0) and structural_equal(loop.extent, dim)
        for loop, index, dim in zip(loops, stmt.indices[rank:], state.shape[rank:], strict=True)
    )
    return leading if is_whole and not uses(leading, {each.loop_var for each in loops}) else None


class _LogWriter:
    """Writes the loops that append to the undo log of `state`."""

    def __init__(self, state: tir.Buffer, shape: Sequence[int]) -> None:
        width = dtypes.itemsize(state.dtype)
        self._state, self._shape = state, shape
        self._size = math.prod(shape)
        self._bits = 8 * width
        # Counts, starts and lengths are 64-bit numbers, stored as several elements of the log.
        self._elements_per_number = NUMBER_BYTES // width
        length = as_expr(log_length(self._size, width), "int64")
        self.buffer = tir.Buffer([length], f"uint{self._bits}", "log")

    def kernel_body(self, writes: tir.Stmt) -> tir.Stmt:
        """Replaces each store in `writes` with the logging of its old value.

        The log's count is stored last, so a check that fails on the way leaves the log as it was.
        """
        nest = NestBuilder()
        before = nest.let("before", self._read_number(0))
        count = nest.allocate([1], "int64", "count")

        def log_slice(node: Any) -> tir.Stmt | None:
            if (leading := written_slice(node, self._state)) is None:
                return None
            inner = NestBuilder()
            end = inner.let("end", count[0])
            inner.store(count, [0], end + self._record_length(leading))
            with inner.when(count[0] <= self._size):
                self._write_record(inner, end, leading)
            return inner.finish()

        def serialize(node: Any) -> Any:
            return node.replace(kind=tir.ForKind.SERIAL) if isinstance(node, tir.For) else node

        # A log that is longer than the state ends with a copy of the whole state, so it needs no
        # more records.
        with nest.when(before <= self._size):
            nest.store(count, [0], before)
            nest.emit(rewrite(writes, serialize, before=log_slice))
            with nest.when(count[0] > self._size):
                self._write_record(nest, before, ())
                nest.store(count, [0], before + self._record_length(()))
            self._write_number(nest, 0, count[0])
        return nest.finish()

    def _record_length(self, leading: Sequence[PrimExpr]) -> int:
        return math.prod(self._shape[len(leading) :]) + 2 * self._elements_per_number

    def _write_record(self, nest: NestBuilder, end: PrimExpr, leading: Sequence[PrimExpr]) -> None:
        """Adds the slice `state[*leading]` to a log that has `end` elements after its count."""
        state, shape = self._state, self._shape[len(leading) :]
        first, length = end + self._elements_per_number, math.prod(shape)
        with nest.rows(shape) as trailing:
            old, dtype = state[*leading, *trailing], self.buffer.dtype
            bits = old.astype(dtype) if dtypes.is_bool(old.dtype) else reinterpret(dtype, old)
            nest.store(self.buffer, [first + state.offset_of([0] * len(leading) + trailing)], bits)
        self._write_number(nest, first + length, state.offset_of([*leading, *[0] * len(shape)]))
        self._write_number(nest, first + length + self._elements_per_number, length)

    def _write_number(self, nest: NestBuilder, at: ExprLike, value: ExprLike) -> None:
        number = nest.let("number", as_expr(value, "int64").astype("int64"))
        for part in range(self._elements_per_number):
            bits = (number >> part * self._bits).astype(self.buffer.dtype)
            nest.store(self.buffer, [as_expr(at, "int64") + part], bits)

    def _read_number(self, at: int) -> PrimExpr:
        number = as_expr(0, "int64")
        for part in range(self._elements_per_number):
            number |= self.buffer[at + part].astype("int64") << part * self._bits
        return number
