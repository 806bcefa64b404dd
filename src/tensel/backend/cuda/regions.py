"""A region is the statement that one launch runs. This module works out the launch's sizes."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

from tensel import tir
from tensel.backend.cuda.synchronization import synchronized
from tensel.backend.statements import size_in_bytes
from tensel.error import ModelError, UnsupportedError
from tensel.ir import dtype as dtypes
from tensel.ir.structural import exact_key
from tensel.ir.traversal import children, find_all, rewrite, substitute
from tensel.runtime.native.abi import DEVICE_ALIGNMENT, aligned
from tensel.tir.analysis import definitions, loads, variables
from tensel.tir.expr import PrimExpr, as_expr, is_constant
from tensel.tir.gpu import (
    BLOCK_AXES,
    IS_SYNCHRONIZED,
    LEAST_BLOCKS,
    THREAD_AXES,
    is_bound,
    is_shared,
)
from tensel.tir.op import product

# The hardware's limits. A loop with more iterations gives each block or thread several.
MOST_BLOCKS = 2**31 - 1, 65535, 65535
_MOST_THREADS = 1024, 1024, 64
# What every GPU that runs the code gives a block.
_MOST_SHARED_BYTES = {"sm_80": 99 * 1024, "sm_90a": 227 * 1024}
# The swizzle of a tile repeats after this many bytes, and counts from a multiple of them.
_TILE_ALIGNMENT = 1024
# A thread's larger buffers are not in its registers or on its stack, but in global memory.
_MOST_LOCAL_BYTES = 1024
# Fewer blocks are launched if their threads' buffers in global memory would take more than this.
_SCRATCH_BUDGET = 1 << 28
# The threads in x of a block whose size the program does not fix.
_USUAL_THREADS = 256


def is_region_root(node: object) -> bool:
    """Whether a statement is a bound loop, or the allocation of shared memory around some."""
    if isinstance(node, tir.Allocate):
        return is_shared(node.buffer) and any(map(is_bound, find_all(node.body, tir.For)))
    return isinstance(node, tir.For) and is_bound(node)


def is_too_large_for_a_thread(buffer: tir.Buffer) -> bool:
    size = size_in_bytes(buffer)
    return not (isinstance(size, tir.IntImm) and size.value <= _MOST_LOCAL_BYTES)


class Region:
    """A statement with the sizes of its launch, which the host can compute before it."""

    def __init__(self, body: tir.Stmt, architecture: str) -> None:
        annotations = dict(body.annotations) if isinstance(body, tir.For) else {}
        self._is_synchronized = IS_SYNCHRONIZED in annotations
        self.least_blocks = int(annotations.get(LEAST_BLOCKS, 1))
        self._inner = definitions(body)
        self._loops: dict[str | None, list[tir.For]] = {a: [] for a in (*BLOCK_AXES, *THREAD_AXES)}
        for loop in filter(is_bound, find_all(body, tir.For)):
            if loop.thread_binding not in self._loops:
                known = ", ".join(map(str, self._loops))
                raise ModelError(f"a loop cannot be bound to {loop.thread_binding!r}, only {known}")
            self._loops[loop.thread_binding].append(loop)
        self.threads = self._block_size()
        self.block = [as_expr(count, "int64") for count in self.threads]
        self.grid = list(map(self._grid_size, BLOCK_AXES, MOST_BLOCKS))
        if not self._is_synchronized and any(self._loops.values()):
            body = synchronized(body, dict(zip(THREAD_AXES, self.threads, strict=True)))

        # The host makes each tensor map, and passes it as a variable.
        calls = [call for call in find_all(body, tir.Call) if call.intrinsic == "tensor_map"]
        variable_of = {exact_key(call): tir.Var("map", "handle") for call in calls}
        self.maps = {variable_of[exact_key(call)]: call.args for call in calls}
        self.body: tir.Stmt = substitute(body, {c: variable_of[exact_key(c)] for c in calls})

        self.shared_offsets: dict[tir.Buffer, int] = {}
        # LLVM may widen a load to a whole aligned vector.
        self.shared_bytes = aligned(self._place_shared(self.body, 0), DEVICE_ALIGNMENT)
        if self.shared_bytes > (most := _MOST_SHARED_BYTES[architecture]):
            raise UnsupportedError(
                f"a block needs {self.shared_bytes} bytes of shared memory, and may have {most}"
            )
        # For each large private buffer, the global one that holds it for all threads in turn.
        self.scratch: dict[tir.Buffer, tir.Buffer] = {}
        self._add_scratch([each.buffer for each in find_all(self.body, tir.Allocate)])

    def has_one_each(self, loop: tir.For) -> bool:
        """Whether a bound loop has as many iterations as its axis has threads or blocks."""
        if (axis := loop.thread_binding) in THREAD_AXES:
            return is_constant(loop.extent, self.threads[THREAD_AXES.index(axis)])
        return axis == BLOCK_AXES[0] and self._is_known_to_host(loop.extent) and not self.scratch

    def _is_known_to_host(self, size: PrimExpr) -> bool:
        return not loads(size) and self._inner.isdisjoint(variables(size))

    def _block_size(self) -> list[int]:
        sizes: list[int] = []
        for axis, most in zip(THREAD_AXES, _MOST_THREADS, strict=True):
            room = min(most, _MOST_THREADS[0] // math.prod(sizes))
            nested = {inner for loop in self._loops[axis] for inner in find_all(loop.body, tir.For)}
            extents = (loop.extent for loop in self._loops[axis] if loop not in nested)
            wanted = (n.value if isinstance(n, tir.IntImm) else _USUAL_THREADS for n in extents)
            sizes.append(max(min(max(wanted, default=1), room), 1))
        return sizes

    def _grid_size(self, axis: str, most: int) -> PrimExpr:
        extents = [loop.extent for loop in self._loops[axis]]
        if len(extents) != 1 or not self._is_known_to_host(extents[0]):
            if len(extents) > 1:
                raise UnsupportedError(
                    f"two loops of one kernel are bound to {axis}, but blocks cannot wait for "
                    "each other: bind the outermost loop of each nest"
                )
            return as_expr(1, "int64")
        # No tensor that fits in memory has enough elements to need more blocks in x.
        return extents[0] if axis == BLOCK_AXES[0] else tir.min(extents[0], most)

    def _place_shared(self, stmt: tir.Stmt, start: int) -> int:
        """Gives offsets to the shared buffers, and returns the end of the last.

        Buffers whose scopes do not overlap share memory, but only if the kernel's own barriers
        provide for that.
        """
        if isinstance(stmt, tir.Allocate) and is_shared(buffer := stmt.buffer):
            if not isinstance(size := size_in_bytes(buffer), tir.IntImm):
                raise UnsupportedError(f"the shared buffer {buffer.name!r} needs a constant size")
            # An unrolled loop allocates one buffer several times.
            alignment = _TILE_ALIGNMENT if size.value % _TILE_ALIGNMENT == 0 else DEVICE_ALIGNMENT
            offset = self.shared_offsets.setdefault(buffer, aligned(start, alignment))
            start = max(start, offset + size.value)
        end = start
        for part in children(stmt):
            if isinstance(part, tir.Stmt):
                end = max(end, self._place_shared(part, start if self._is_synchronized else end))
        return end

    def scratch_length(self, buffer: tir.Buffer) -> PrimExpr:
        """The elements that a large private buffer has at most, in any thread."""

        def bound(node: Any) -> Any:
            if isinstance(node, tir.Select) and not self._is_known_to_host(node.condition):
                return tir.max(node.true_value, node.false_value)
            return node

        if not self._is_known_to_host(length := rewrite(buffer.shape[0], bound)):
            raise UnsupportedError(
                f"the size of {buffer.name!r} differs between the threads of a GPU kernel"
            )
        return length

    def _add_scratch(self, buffers: list[tir.Buffer]) -> None:
        private = (each for each in buffers if not is_shared(each))
        lengths = {b: self.scratch_length(b) for b in private if is_too_large_for_a_thread(b)}
        if not lengths:
            return
        threads_per_column = product([*self.block, *self.grid[1:]])
        sizes = (length * dtypes.itemsize(buffer.dtype) for buffer, length in lengths.items())
        per_column = reduce(tir.Add.of, sizes) * threads_per_column
        self.grid[0] = tir.min(self.grid[0], tir.max(_SCRATCH_BUDGET // tir.max(per_column, 1), 1))
        for buffer, length in lengths.items():
            total = length * threads_per_column * self.grid[0]
            self.scratch[buffer] = tir.Buffer([total], buffer.dtype, f"{buffer.name}_scratch")
