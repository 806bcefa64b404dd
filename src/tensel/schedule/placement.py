"""`compute_inline` and `compute_at`: move a producer block into its consumers, or their loops."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import reduce
from typing import Any

from tensel import tir
from tensel.arith import Analyzer
from tensel.error import ScheduleError
from tensel.ir import dtype as dtypes
from tensel.ir.node import Node
from tensel.ir.scoping import own_variables
from tensel.ir.structural import exact_key
from tensel.ir.traversal import children, find_all, rewrite, substitute, walk
from tensel.schedule.dependence import dependences
from tensel.schedule.tree import Site, bind_loop, find_loop, nest_in, without_allocation
from tensel.tir.access import Access, accesses
from tensel.tir.analysis import (
    as_accumulation,
    definitions,
    loads,
    reducing_variables,
    stores,
    uses,
)
from tensel.tir.buffer import Buffer, BufferLoad
from tensel.tir.expr import Call, IntImm, Let, PrimExpr, Var, is_constant
from tensel.tir.function import PrimFunc
from tensel.tir.gpu import is_over_threads, is_shared
from tensel.tir.stmt import (
    Allocate,
    Block,
    BlockRealize,
    BufferStore,
    For,
    ForKind,
    Range,
    SeqStmt,
    Stmt,
    sequence,
    statements,
)


def definition_in(site: Site[BlockRealize]) -> BufferStore:
    """The block's first store. Raises unless the block is a function of its axes alone.

    Only such a block can be given new loops.
    """
    block = site.stmt.block
    own = stores(block.body)
    is_custom = bool(block.annotations.get("identities"))
    if not (isinstance(block.body, BufferStore) or is_custom) or block.alloc_buffers:
        raise ScheduleError("its body is not a single store")
    store, spatial = own[0], {axis.var for axis in block.spatial_axes}
    is_plain = len(store.indices) == len(spatial) and store.predicate is None
    if not is_plain or set(store.indices) != spatial:
        raise ScheduleError(f"it does not index {store.buffer.name} by its spatial axes")
    accumulation = as_accumulation(store) if block.init is not None else None
    term = accumulation.term if accumulation else store.value
    if not is_custom and loads([term, block.init], store.buffer):
        raise ScheduleError(f"it reads {store.buffer.name}, which it also writes")
    if is_custom and block.init is None:
        raise ScheduleError("another block starts its reduction")
    if uses(block, {var for stmt in site.around for var in own_variables(stmt)}):
        raise ScheduleError("it uses a variable that is not one of its axes")
    return store


def _detach_producer(
    site: Site[BlockRealize], target: Var | None = None
) -> tuple[BufferStore, PrimFunc]:
    """Checks that the block may run later, in the loop `target` if given, and takes it out.

    Returns its store, and the function with neither the block nor its buffer's allocation.
    """
    function, block, store = site.function, site.stmt.block, definition_in(site)
    buffer = store.buffer
    if len(stores(block.body)) > 1:
        raise ScheduleError("it writes several buffers")
    if buffer in function.buffers:
        raise ScheduleError(f"{buffer.name} is an argument of the function")
    if stores(function.body, buffer) != stores(block, buffer):
        raise ScheduleError(f"another block writes {buffer.name} too")
    in_order, sources = stores(function.body), {load.buffer for load in loads(block)}
    for later in in_order[in_order.index(store) + 1 :]:
        if later.buffer in sources:
            raise ScheduleError(f"{later.buffer.name}, which it reads, is written later")
    for source in sources - {buffer}:
        _check_source(site, source, target)
    return store, without_allocation(site.replaced(SeqStmt([])), buffer)


def _check_source(site: Site[BlockRealize], source: Buffer, target: Var | None) -> None:
    """Raises unless the input `source` exists, with the same values, at the block's new place."""
    function = site.function
    (buffer,) = {store.buffer for store in stores(site.stmt)}
    depths = {b: depth for depth, stmt in enumerate(site.around) for b in own_variables(stmt)}
    if (depth := depths.get(source, -1)) >= 0:
        scope = site.around[depth]
        is_visible = len(loads(scope, buffer)) == len(loads(function.body, buffer))
        if target is not None:
            is_visible = any(loop.loop_var is target for loop in find_all(scope, For))
        outlives = any(isinstance(stmt, For) for stmt in site.around[depths[buffer] : depth])
        if not is_visible or outlives:
            raise ScheduleError(f"{source.name}, which it reads, does not exist there")
    shared = [s for s in site.around[depth + 1 :] if isinstance(s, For) and stores(s, source)]
    for dependence in dependences(find_loop(function, shared[0].loop_var)) if shared else ():
        is_shared = not {loop.loop_var for loop in shared}.isdisjoint(dependence.carriers)
        if dependence.write.buffer is source and is_shared:
            raise ScheduleError(dependence.describe())


def compute_inline(site: Site[BlockRealize]) -> PrimFunc:
    block = site.stmt.block
    if block.init is not None or any(axis.is_reduction for axis in block.iter_vars):
        raise ScheduleError("it is a reduction")
    store, rest = _detach_producer(site)
    return rest.with_body(inline(rest.body, store))


def inline(root: Any, definition: BufferStore) -> Any:
    """Replaces each load in `root` from the buffer of `definition` by the stored formula."""
    buffer = definition.buffer

    def element(load: Node) -> Node:
        if not isinstance(load, BufferLoad) or load.buffer is not buffer:
            return load
        pairs = zip(definition.indices, load.indices, strict=True)
        values: dict[Node, Node] = {axis: index.astype(axis.dtype) for axis, index in pairs}
        values |= {let.var: let.var.replace() for let in find_all(definition.value, Let)}
        value = substitute(definition.value, values)
        if _needs_let(value):
            return Let(var := Var(buffer.name, value.dtype), value, var)
        return value

    def name_repeated(node: Any) -> Any:
        if not isinstance(node, BufferStore) or isinstance(definition.value, BufferLoad):
            return node
        if (accumulation := as_accumulation(node)) is None:
            return node.replace(value=_bind_repeated_loads(node.value, buffer))
        term = _bind_repeated_loads(accumulation.term, buffer)
        return node.replace(value=accumulation.combine(node.buffer[node.indices], term))

    def keep(node: Node) -> Node | None:
        is_untouched = isinstance(node, BufferStore) and not loads(node, buffer)
        return node if is_untouched or isinstance(node, Buffer) else None

    named = rewrite(root, name_repeated, before=keep)
    return rewrite(named, element, before=keep)


def _needs_let(value: PrimExpr) -> bool:
    """Whether an inlined formula needs a `Let` around it to keep the value that it stored.

    Integer data wraps on overflow, but the index arithmetic around it is assumed not to. A float
    multiplication would fuse with an addition around it into an FMA, which skips a rounding.
    """
    if dtypes.is_integer(value.dtype):
        return not isinstance(value, BufferLoad | IntImm | Let)
    match value:
        case (
            tir.Select(true_value=a, false_value=b) | Call(intrinsic="if_then_else", args=(_, a, b))
        ):
            return _needs_let(a) or _needs_let(b)  # The condition may turn out constant.
    return isinstance(value, tir.Mul)


def _bind_repeated_loads(value: PrimExpr, buffer: Buffer) -> PrimExpr:
    """Binds each element of `buffer` that is loaded twice, so that inlining computes it once.

    Loads in the branches of `if_then_else` do not count: they may be out of bounds outside it.
    """
    reads: dict[Hashable, list[BufferLoad]] = defaultdict(list)
    inner = {let.var for let in find_all(value, Let)}
    for node in walk(value, lambda n: not (isinstance(n, Call) and n.intrinsic == "if_then_else")):
        is_guarded = isinstance(node, Call) and node.intrinsic == "if_then_else"
        for child in children(node)[: 2 if is_guarded else None]:
            if isinstance(child, BufferLoad) and child.buffer is buffer and not uses(child, inner):
                reads[exact_key(child.indices)].append(child)
    for key in (key for key, found in reads.items() if len(found) > 1):
        var = Var(buffer.name, buffer.dtype)
        same = [load for load in loads(value, buffer) if exact_key(load.indices) == key]
        value = Let(var, reads[key][-1].replace(), substitute(value, dict.fromkeys(same, var)))
    return value


def compute_at(site: Site[BlockRealize], target: Var, keep_unit_loops: bool) -> PrimFunc:
    """Moves the block into the loop over `target`, to compute only what each iteration reads."""
    block = site.stmt.block
    if any(loop.loop_var is target for loop in site.loops):
        raise ScheduleError("it is already inside")
    store, rest = _detach_producer(site, target)
    buffer, place = store.buffer, find_loop(rest, target)
    loop, analyzer = place.stmt, place.analyzer()
    reads = [access for access in accesses(loop.body) if access.buffer is buffer]
    if len(reads) < sum(access.buffer is buffer for access in accesses(rest.body)) or not reads:
        raise ScheduleError(f"it must hold every read of {buffer.name}, and one at least")
    if _is_read_by_init(reads, [*place.loops, loop], rest):
        raise ScheduleError(f"an init that reads {buffer.name} runs outside that loop")
    bind_loop(analyzer, target, loop.domain)
    if is_shared(buffer):  # It holds what all threads of a GPU's block read.
        threads = {x.loop_var: x.domain for x in (*place.loops, loop) if is_over_threads(x)}
        reads = [read._replace(loops={**threads, **read.loops}) for read in reads]
    needed = {
        axis: _read_range(reads, dim, loop, analyzer) for dim, axis in enumerate(store.indices)
    }
    nest = nest_over(block, needed, analyzer, keep_unit_loops)
    body = Allocate(buffer, insert_before_readers(loop.body, nest, buffer))
    return place.replaced(loop.replace(body=body))


def _is_read_by_init(reads: list[Access], loops: list[For], function: PrimFunc) -> bool:
    """Whether one of `reads` is in the `init` of a block that reduces over one of `loops`."""
    starting = [read.block for read in reads if read.block and read.stmt in stores(read.block.init)]
    blocks = (each for each in find_all(function, BlockRealize) if each.block in starting)
    return any(loop.loop_var in reducing_variables(each) for each in blocks for loop in loops)


def nest_over(
    block: Block,
    regions: Mapping[Any, Range | None],
    analyzer: Analyzer,
    keep_unit_loops: bool,
    guards: Sequence[PrimExpr] = (),
) -> Stmt:
    """A loop nest that runs `block` over `regions`, which maps axis variables to ranges.

    An axis without a range runs over its whole domain. A range that may overhang the domain gets a
    guard, in addition to `guards`.
    """
    loops, guards = [], list(guards)
    values: dict[Var, PrimExpr] = {}
    for axis in block.iter_vars:
        domain = substitute(axis.dom, values)
        region = regions.get(axis.var) or domain
        var = Var(axis.var.name.removeprefix("v_"), axis.dtype)
        has_loop = keep_unit_loops or axis.is_reduction or not is_constant(region.extent, 1)
        value = values[axis.var] = analyzer.simplify(region.min) + (var if has_loop else 0)
        if has_loop:
            loops.append(For(var, 0, region.extent, ForKind.SERIAL, SeqStmt([])))
        with analyzer.constraint_scope((var >= 0) & (var < region.extent)):
            inside = value >= domain.min, value < domain.min + domain.extent
            guards += [guard for guard in inside if not analyzer.can_prove(guard)]
    return nest_in(loops, BlockRealize(values.values(), tir.all(*guards), block))


def _read_range(reads: list[Access], axis: int, loop: For, analyzer: Analyzer) -> Range | None:
    """The indices that one iteration of `loop` reads in dimension `axis`, or None if unknown."""
    local = definitions(loop.body)
    spans = []
    for read in reads:
        span = analyzer.range_over(read.indices[axis], read.loops)
        if span is None or loads(span) or uses(span, local):
            return None
        spans.append(span)
    start = analyzer.simplify(reduce(tir.min, (span.min for span in spans)))
    end = reduce(tir.max, (span.min + span.extent for span in spans))
    return Range.from_min_extent(start, analyzer.simplify(end - start))


def insert_before_readers(body: Stmt, nest: Stmt, buffer: Buffer) -> Stmt:
    """`body` with `nest` before the first statement that reads `buffer`, or else at its end."""
    if isinstance(body, Allocate):
        return body.replace(body=insert_before_readers(body.body, nest, buffer))
    parts = statements(body)
    first = next((index for index, part in enumerate(parts) if loads(part, buffer)), len(parts))
    return sequence(*parts[:first], nest, *parts[first:])
