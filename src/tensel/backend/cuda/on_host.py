"""Runs a sequential part of a loop function on the host, where that is faster than on the GPU.

A sort of one long row, or an ordered scatter, would keep a single thread of the GPU busy. The
launcher estimates the work from the sizes, and may copy the buffers to the host and back instead.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from tensel import tir
from tensel.backend.statements import StatementWriter, size_in_bytes
from tensel.ir.traversal import children, walk
from tensel.runtime.native.abi import ALIGNMENT, BLOCK_HEADER, ON_HOST, READ, WRITE
from tensel.tir.analysis import definitions, loads, stores, variables
from tensel.tir.expr import ExprLike, PrimExpr, as_expr, is_constant
from tensel.tir.gpu import is_bound

# If the threads of a loop over blocks each run a sequential algorithm, this annotation counts them.
TASKS = "tasks"

# Estimates, in steps of the host: one step of a lone GPU thread, which waits for each load, and
# the wait for the GPU that a copy needs. A step's time moves about this many bytes.
_DEVICE_STEP, _ROUND_TRIP, _BYTES_PER_STEP = 50, 100_000, 16
# Loops that depend on data are taken to make this many passes, as a merge sort or a heap does.
_PASSES = 8


def is_faster_on_host(stmt: tir.Stmt, captured: Sequence[Any]) -> PrimExpr:
    """The condition, on sizes alone. `captured` has the buffers that the statement uses."""
    tasks: Any = 1
    if isinstance(stmt, tir.For) and TASKS in stmt.annotations:
        tasks = stmt.annotations[TASKS]
    elif any(map(is_bound, walk(stmt))):
        return tir.const(False, "bool")
    inner = definitions(stmt)

    def known_extent(node: object) -> PrimExpr | None:
        if not isinstance(node, tir.For) or is_bound(node) or loads(node.extent):
            return None
        return node.extent.astype("float64") if inner.isdisjoint(variables(node.extent)) else None

    known = [extent for extent in map(known_extent, walk(stmt)) if extent is not None]
    longest = reduce(tir.max, known, tir.const(1, "float64"))

    def steps(node: tir.Stmt, if_unknown: ExprLike) -> PrimExpr:
        """Those of one thread. A loop that depends on data makes `if_unknown` iterations."""
        count: ExprLike = 1
        if (extent := known_extent(node)) is not None:
            count, if_unknown = extent, _PASSES
        elif isinstance(node, tir.For | tir.While) and not is_bound(node):
            count, if_unknown = if_unknown, 1
        parts = [steps(part, if_unknown) for part in children(node) if isinstance(part, tir.Stmt)]
        # A step is an access to global memory, or the test of a `while` loop.
        own = [part for part in children(node) if not isinstance(part, tir.Stmt)]
        waits = isinstance(node, tir.While) or any(x.buffer not in inner for x in loads(own))
        waits |= isinstance(node, tir.BufferStore) and node.buffer not in inner
        return reduce(tir.Add.of, parts, tir.const(float(waits), "float64")) * count

    per_task = steps(stmt, longest * _PASSES)
    on_device = per_task * _DEVICE_STEP
    if is_constant(on_device > _ROUND_TRIP, 0):
        return tir.const(False, "bool")
    sizes = (size_in_bytes(each) for each in captured if isinstance(each, tir.Buffer))
    copies = reduce(tir.Add.of, sizes, tir.const(0, "int64")) // _BYTES_PER_STEP
    on_host = per_task * as_expr(tasks, "int64").astype("float64") + copies.astype("float64")
    return on_device > on_host + _ROUND_TRIP


class HostWriter(StatementWriter):
    """Writes a function whose buffers are device addresses, but whose loops the host runs."""

    def with_copies(self, stmt: tir.Stmt) -> None:
        on_device = {b: name for b, name in self._names.items() if isinstance(b, tir.Buffer)}

        def transfer(kind: int, buffer: tir.Buffer, target: str, source: str) -> None:
            size = self._values.size(size_in_bytes(buffer))
            status = self.text.call("tensel_transfer", "%context", kind, target, source, size)
            self.text.propagate(status)

        with self._allocated(list(on_device)):
            for buffer, address in on_device.items():
                transfer(READ, buffer, self._names[buffer], address)
            self.statement(stmt)
            for buffer in dict.fromkeys(store.buffer for store in stores(stmt)):
                if buffer in on_device:
                    transfer(WRITE, buffer, on_device[buffer], self._names[buffer])

    def _new_block(self, size: str) -> tuple[str, str]:
        block = self.text.acquire(size, ON_HOST)
        return self.text.offset(block, BLOCK_HEADER + ALIGNMENT), block
