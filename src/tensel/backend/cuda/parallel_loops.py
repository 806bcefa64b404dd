"""Binds the independent loops of a nest that is not in stage form, such as a sort or a user's.

Each iteration of the outermost such loops becomes a thread. What is left runs on one thread.
"""

from __future__ import annotations

from typing import Any

from tensel import tir
from tensel.backend.cuda.general_schedule import nest_for
from tensel.backend.cuda.on_host import TASKS
from tensel.backend.cuda.teams import each_point
from tensel.ir.structural import exact_key
from tensel.ir.traversal import rewrite, substitute, walk
from tensel.tir.analysis import definitions, loads, stores, uses
from tensel.tir.expr import is_constant
from tensel.tir.gpu import GpuNest, is_bound
from tensel.tir.op import product
from tensel.tir.stage import as_stage


def bind_parallel_loops(body: tir.Stmt) -> tir.Stmt:
    def visit(node: Any) -> Any:
        if not isinstance(node, tir.For):
            return None if isinstance(node, tir.Stmt) else node
        inner = list(walk(node))
        if any(map(is_bound, inner)):
            return node
        if any(isinstance(n, tir.Call) and n.intrinsic is None for n in inner):
            return node  # Only the host can call another loop function.
        if (stage := as_stage(node)) is not None:
            return nest_for([stage], ()).body
        if loops := _independent_loops(node):
            return _bound(loops)
        # A launch for each iteration of this loop would cost more than its inner loops can gain.
        return node

    return rewrite(body, before=visit)


def _independent_loops(outermost: tir.For) -> list[tir.For]:
    """The longest run of directly nested loops, from the outermost, whose iterations commute."""
    found: list[tir.For] = []
    loop: tir.Stmt = outermost
    while isinstance(loop, tir.For):
        is_rectangular = not uses(loop.domain, {each.loop_var for each in found})
        is_free = loop.kind == tir.ForKind.PARALLEL or is_constant(loop.extent, 1)
        is_free = is_free or _owns_what_it_writes(loop)
        if not is_rectangular or not is_free or (found and loads(loop.domain)):
            break
        found.append(loop)
        loop = loop.body
    return found


def _owns_what_it_writes(loop: tir.For) -> bool:
    """Whether each buffer that it writes has an axis along which the loop's variable is the index.

    Two iterations then never touch one element of such a buffer.
    """
    local, key = set(definitions(loop.body)), exact_key(loop.loop_var)
    for buffer in dict.fromkeys(store.buffer for store in stores(loop.body)):
        accesses: list[Any] = [*stores(loop.body, buffer), *loads(loop.body, buffer)]
        axes = zip(*(access.indices for access in accesses), strict=True)
        is_owned = any(all(exact_key(index) == key for index in axis) for axis in axes)
        if buffer not in local and (buffer.strides or not is_owned):
            return False
    return True


def _bound(loops: list[tir.For]) -> tir.Stmt:
    around, nest = GpuNest(), GpuNest()
    extents = [around.let("extent", tir.max(loop.extent, 0)) for loop in loops]
    with each_point(nest, extents) as point:
        pairs = zip(loops, point, strict=True)
        place = {loop.loop_var: loop.min + index for loop, index in pairs}
        nest.emit(substitute(loops[-1].body, place))
    blocks = nest.finish()
    assert isinstance(blocks, tir.For)
    around.emit(blocks.replace(annotations={**blocks.annotations, TASKS: product(extents)}))
    return around.finish()
