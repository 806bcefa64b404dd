"""Runs a sequential part of a loop function on the host, where that is faster than on the GPU.

A sort of one long row, or an ordered scatter, would keep a single thread of the GPU busy. The
launcher estimates the work from the sizes, and may copy the buffers to the host and back instead.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from tensel import tir
from tensel.backend.statements import StatementWriter, defined_in, size_in_bytes
from tensel.ir.traversal import children, walk
from tensel.runtime.native.abi import ALIGNMENT, BLOCK_HEADER, ON_HOST, READ, WRITE
from tensel.tir.analysis import loads, stores, variables
from tensel.tir.expr import PrimExpr, as_expr, is_constant
from tensel.tir.gpu import is_bound

# If the threads of a loop over blocks each run a sequential algorithm, this annotation counts them.
TASKS = "tasks"

# Estimates, in steps of the host: one step of a lone GPU thread, which waits for each load, and
# the wait for the GPU that a copy needs. A step's time moves about this many bytes.
_DEVICE_STEP, _ROUND_TRIP, _BYTES_PER_STEP = 50, 100_000, 16
# The iterations assumed for a loop whose length depends on data.
_UNKNOWN_ITERATIONS = 16


def is_faster_on_host(stmt: tir.Stmt, captured: Sequence[Any]) -> PrimExpr:
    """The condition, on sizes alone. `captured` has the buffers that the statement uses."""
    tasks: Any = 1
    if isinstance(stmt, tir.For) and TASKS in stmt.annotations:
        tasks = stmt.annotations[TASKS]
    elif any(map(is_bound, walk(stmt))):
        return tir.const(False, "bool")
    inner = defined_in(stmt)

    def steps(node: tir.Stmt) -> PrimExpr:
        """Those of one thread."""
        parts = [steps(part) for part in children(node) if isinstance(part, tir.Stmt)]
        total = reduce(tir.Add.of, parts) if parts else tir.const(1, "float64")
        if isinstance(node, tir.For) and not is_bound(node):
            is_known = not loads(node.extent) and inner.isdisjoint(variables(node.extent))
            return total * (node.extent.astype("float64") if is_known else _UNKNOWN_ITERATIONS)
        return total * _UNKNOWN_ITERATIONS if isinstance(node, tir.While) else total

    on_device = steps(stmt) * _DEVICE_STEP
    if is_constant(on_device > _ROUND_TRIP, 0):
        return tir.const(False, "bool")
    sizes = (size_in_bytes(each) for each in captured if isinstance(each, tir.Buffer))
    copies = reduce(tir.Add.of, sizes, tir.const(0, "int64")) // _BYTES_PER_STEP
    on_host = steps(stmt) * as_expr(tasks, "int64").astype("float64") + copies.astype("float64")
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
