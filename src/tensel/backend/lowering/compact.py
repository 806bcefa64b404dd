"""Shrinks a buffer that is allocated inside a loop to the part that one iteration touches.

for i in range(n):                  for i in range(n):
    allocate t[n, m]          ->        allocate t[1, m]
    ... t[i, j] ...                     ... t[0, j] ...
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from tensel import tir
from tensel.arith import Analyzer
from tensel.ir.node import Node
from tensel.ir.traversal import map_children, substitute, walk
from tensel.tir.access import Access, accesses
from tensel.tir.analysis import loads, uses
from tensel.tir.expr import Call, IntImm, Let, PrimExpr, Var
from tensel.tir.gpu import IS_SYNCHRONIZED, is_over_threads, is_shared
from tensel.tir.rewriting import redirect_accesses
from tensel.tir.stmt import Allocate, For, LetStmt, Range, Stmt

# A wider bound says only that the index has none.
_LONGEST = 1 << 16


def compact_buffers(body: Stmt, loops: Sequence[For] = ()) -> Stmt:
    """`loops` are those around `body`."""
    inner = [*loops, body] if isinstance(body, For) else loops

    def visit(child: Node) -> Node:
        return compact_buffers(child, inner) if isinstance(child, Stmt) else child

    body = map_children(body, visit)
    return _compact(body, loops) if loops and isinstance(body, Allocate) else body


def _compact(allocate: Allocate, loops: Sequence[For]) -> Stmt:
    buffer, extent = allocate.buffer, allocate.body
    if is_shared(buffer):  # It must hold what all threads of a block touch.
        if any(loop.annotations.get(IS_SYNCHRONIZED) for loop in loops):
            return allocate
        for loop in filter(is_over_threads, reversed(loops)):
            extent = loop.replace(body=extent)
    local = set()
    for node in walk(extent):
        if isinstance(node, Call) and node.intrinsic == "address_of" and loads(node, buffer):
            return allocate
        if isinstance(node, For | Let | LetStmt):
            local.add(node.loop_var if isinstance(node, For) else node.var)
    found = [access for access in accesses(extent) if access.buffer is buffer]
    regions = [_region(found, axis, local) for axis in range(buffer.ndim)]
    if buffer.strides or not any(regions):
        return allocate
    shape = [r.extent if r else dim for r, dim in zip(regions, buffer.shape, strict=True)]
    small = buffer.replace(shape=shape)

    def shift(indices: Sequence[PrimExpr]) -> list[PrimExpr]:
        return [i - r.min if r else i for r, i in zip(regions, indices, strict=True)]

    return Allocate(small, redirect_accesses(allocate.body, {buffer: small}, shift))


def _region(found: list[Access], axis: int, local: set[Var]) -> Range | None:
    """The range of one axis that the accesses cover, if its start moves with the outer loops."""
    analyzer = Analyzer()
    spans = []
    for access in found:
        index = access.indices[axis]
        span = analyzer.range_over(index, access.loops) or _bounded_range(index, access.loops)
        if span is None or loads(span) or uses(span, local) or span.min.dtype != "int64":
            return None
        spans.append(span)
    if not spans or isinstance(base := spans[0].min, IntImm):
        return None
    offsets = [analyzer.simplify(span.min - base) for span in spans]
    if not all(isinstance(offset, IntImm) for offset in offsets):
        return None
    low: PrimExpr = reduce(tir.min, offsets)
    ends = [offset + span.extent - low for offset, span in zip(offsets, spans, strict=True)]
    return Range.from_min_extent(base + low, analyzer.simplify(reduce(tir.max, ends)))


def _bounded_range(index: PrimExpr, loops: dict[Var, Range]) -> Range | None:
    """The range of an index that is not linear, as after `fuse`, if it moves only so far."""
    if loads(index) or uses(list(loops.values()), loops):
        return None
    analyzer = Analyzer()
    first = analyzer.simplify(substitute(index, {var: each.min for var, each in loops.items()}))
    for var, domain in loops.items():
        analyzer.bind(var, domain)
    low, high = analyzer.const_int_bound(analyzer.simplify(index - first))
    return Range.from_min_extent(first + low, high - low + 1) if high - low < _LONGEST else None
