"""Turns a vectorised loop of any extent into whole vectors, then one masked vector for the rest.

for j in vectorized(n):             for j in range(n // 8):
    y[j] = x[j] + 1           ->        y[j*8 : j*8 + 8] = x[j*8 : j*8 + 8] + 1
                                    if n % 8 > 0: the same, in the first n % 8 lanes

A reduction keeps a partial result in each lane, and combines them after the loop. A loop that
holds something without a vector form stays scalar. The annotation "vectors" says how many vector
registers one iteration should fill. `lanes` translates the body.
"""

from __future__ import annotations

from typing import Any

from tensel import tir
from tensel.backend.lowering.lanes import NoVectorForm, PartialResults, Vectorizer
from tensel.ir.structural import structural_equal
from tensel.ir.traversal import find_all, rewrite, substitute, walk
from tensel.target import Target
from tensel.tir.analysis import identity_of, reductions_in, stores
from tensel.tir.buffer import BufferLoad
from tensel.tir.builder import NestBuilder
from tensel.tir.expr import IntImm, PrimExpr, Ramp, is_constant
from tensel.tir.op import fold_lanes
from tensel.tir.rewriting import rewrite_loops
from tensel.tir.stmt import Allocate, For, ForKind, Stmt

# A loop with at most this many vectors, and this many nodes in its body, is unrolled, so that LLVM
# can keep a small buffer in registers.
_MAX_UNROLLED_VECTORS = 4
_MAX_UNROLLED_NODES = 48


def vectorize_loops(body: Stmt, target: Target) -> Stmt:
    scratch = set() if target.is_device else {each.buffer for each in find_all(body, Allocate)}
    padding: dict[tir.Buffer, int] = {}

    def visit(loop: For) -> Stmt:
        if loop.kind != ForKind.VECTORIZED:
            return loop
        try:
            return _vectorize(loop, target, scratch, padding)
        except NoVectorForm:
            return loop.replace(kind=ForKind.SERIAL)

    body = rewrite_loops(body, visit)
    padded = {each: each.replace(shape=[each.shape[0] + more]) for each, more in padding.items()}
    return substitute(body, padded) if padded else body


def _filled_buffers(loop: For, scratch: set[tir.Buffer]) -> list[tir.Buffer]:
    """The scratch buffers that a loop writes from first element to last, and in no other way.

    Their last vector is stored whole, into padding. A load would wait until a masked store has
    reached the cache, which takes longer than the work on a short row does.
    """
    own = [store for store in stores(loop) if store.buffer in scratch]
    irregular = {store.buffer for store in own if store.indices[0] is not loop.loop_var}
    whole = [each for each in (store.buffer for store in own) if each not in irregular]
    span = loop.min + loop.extent
    return [each for each in whole if structural_equal(each.shape[0], span)]


def _unmasked(body: Stmt, mask: PrimExpr, buffers: list[tir.Buffer]) -> Stmt:
    def visit(node: Any) -> Any:
        is_whole = isinstance(node, tir.BufferStore) and node.buffer in buffers
        return node.replace(predicate=None) if is_whole and node.predicate is mask else node

    return rewrite(body, visit) if buffers else body


def _width(loop: For, target: Target, is_reduction: bool) -> int:
    """The lanes of one vector iteration. A short loop gets no more than it can fill, rounded up."""
    lanes = min((target.lanes(store.buffer.dtype) for store in stores(loop)), default=2)
    lanes *= int(loop.annotations.get("vectors", 1))
    most = loop.annotations.get("most_iterations", lanes)
    lanes = max(2, min(lanes, 1 << (most - 1).bit_length()))
    if is_reduction and isinstance(loop.extent, IntImm):
        # Each addition waits for the previous one. Several vectors of partial results hide that
        # latency.
        return next((lanes * n for n in (4, 2) if loop.extent.value % (lanes * n) == 0), lanes)
    return lanes


def _vectorize(
    loop: For, target: Target, scratch: set[tir.Buffer], padding: dict[tir.Buffer, int]
) -> Stmt:
    """Records in `padding` the elements that buffers need after their ends."""
    reductions = reductions_in(loop)
    width = _width(loop, target, bool(reductions))
    nest = NestBuilder()
    partials, filled = {}, _filled_buffers(loop, scratch)
    for store, combine in reductions:
        buffer = nest.allocate([width], store.buffer.dtype, "partial")
        partials[store] = PartialResults(buffer[Ramp(IntImm("int64", 0), 1, width)], combine)
        nest.emit(partials[store].assign(identity_of(combine, buffer.dtype)))

    def vector(position: PrimExpr | int, mask: PrimExpr | None = None) -> None:
        first = Ramp(loop.min + position * width, 1, width)
        stmt = Vectorizer(width, {loop.loop_var: first}, partials, mask).statement(loop.body)
        nest.emit(stmt if mask is None else _unmasked(stmt, mask, filled))

    extent = nest.let("extent", tir.max(loop.extent, 0))
    whole, rest = extent // width, extent % width
    nodes = sum(1 for _ in walk(loop.body, lambda node: not isinstance(node, tir.Buffer)))
    most_unrolled = _MAX_UNROLLED_VECTORS if nodes <= _MAX_UNROLLED_NODES else 1
    if isinstance(whole, IntImm) and whole.value <= most_unrolled:
        for position in range(whole.value):
            vector(position)
    elif loop.annotations.get("most_iterations", width) >= width:
        with nest.loop(whole, loop.loop_var.name) as counter:
            vector(counter)
    if not is_constant(rest, 0):
        with nest.when(rest > 0):
            vector(whole, Ramp(0, 1, width) < rest.astype("int32"))
        padding |= {each: max(padding.get(each, 0), width) for each in filled}
    with nest.when(extent > 0):
        for store, partial in partials.items():
            total = BufferLoad(store.buffer, store.indices)
            folded = fold_lanes(partial.value, partial.combine)
            nest.emit(store.replace(value=partial.combine(total, folded)))
    return nest.finish()
