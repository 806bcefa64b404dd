"""Turns a vectorised loop of any extent into whole vectors, then one masked vector for the rest.

for j in vectorized(n):             for j in range(n // 8):
    y[j] = x[j] + 1           ->        y[j*8 : j*8 + 8] = x[j*8 : j*8 + 8] + 1
                                    if n % 8 > 0: the same, in the first n % 8 lanes

A reduction keeps a partial result in each lane, and combines them after the loop. A loop that
holds something without a vector form stays scalar. The annotation "vectors" says how many vector
registers one iteration should fill. `lanes` translates the body.
"""

from __future__ import annotations

from tensel import tir
from tensel.backend.lowering.lanes import NoVectorForm, PartialResults, Vectorizer
from tensel.ir.traversal import walk
from tensel.target import Target
from tensel.tir.analysis import identity_of, reductions_in, stores
from tensel.tir.buffer import BufferLoad
from tensel.tir.builder import NestBuilder
from tensel.tir.expr import IntImm, PrimExpr, Ramp, is_constant
from tensel.tir.op import fold_lanes
from tensel.tir.rewriting import rewrite_loops
from tensel.tir.stmt import For, ForKind, Stmt

# A loop with at most this many vectors, and this many nodes in its body, is unrolled, so that LLVM
# can keep a small buffer in registers.
_MAX_UNROLLED_VECTORS = 4
_MAX_UNROLLED_NODES = 48


def vectorize_loops(body: Stmt, target: Target) -> Stmt:
    def visit(loop: For) -> Stmt:
        if loop.kind != ForKind.VECTORIZED:
            return loop
        try:
            return _vectorize(loop, target)
        except NoVectorForm:
            return loop.replace(kind=ForKind.SERIAL)

    return rewrite_loops(body, visit)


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


def _vectorize(loop: For, target: Target) -> Stmt:
    reductions = reductions_in(loop)
    width = _width(loop, target, bool(reductions))
    nest = NestBuilder()
    partials = {}
    for store, combine in reductions:
        buffer = nest.allocate([width], store.buffer.dtype, "partial")
        partials[store] = PartialResults(buffer[Ramp(IntImm("int64", 0), 1, width)], combine)
        nest.emit(partials[store].assign(identity_of(combine, buffer.dtype)))

    def vector(position: PrimExpr | int, mask: PrimExpr | None = None) -> None:
        first = Ramp(loop.min + position * width, 1, width)
        nest.emit(Vectorizer(width, {loop.loop_var: first}, partials, mask).statement(loop.body))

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
    with nest.when(extent > 0):
        for store, partial in partials.items():
            total = BufferLoad(store.buffer, store.indices)
            folded = fold_lanes(partial.value, partial.combine)
            nest.emit(store.replace(value=partial.combine(total, folded)))
    return nest.finish()
