"""`reverse_compute_at` and `reverse_compute_inline`: move a consumer into its producer's loops."""

from __future__ import annotations

from collections.abc import Container

from tensel.arith import Analyzer
from tensel.error import ScheduleError
from tensel.ir.structural import structural_equal
from tensel.ir.traversal import substitute
from tensel.schedule.loops import check_kinds
from tensel.schedule.placement import definition_in, inline, insert_before_readers, nest_over
from tensel.schedule.regions import contains, dense_box, only_trims
from tensel.schedule.tree import Site, bind_loop, find_loop, without_allocation, writers_of
from tensel.tir.access import accesses
from tensel.tir.analysis import conjuncts, loads, reducing_variables, stores, uses
from tensel.tir.buffer import Buffer
from tensel.tir.expr import PrimExpr, Var
from tensel.tir.function import PrimFunc
from tensel.tir.stmt import Allocate, Block, BlockRealize, For, Range, SeqStmt, Stmt


def _check_can_move_up(site: Site[BlockRealize], place: Site[Stmt], given: Buffer) -> None:
    """Raises unless the block may run as early as `place`, which writes its input `given`.

    No statement that the block moves past may access its outputs or write its other inputs.
    """
    ours, theirs = [*site.around, site.stmt], [*place.around, place.stmt]
    shared = sum(a is b for a, b in zip(ours, theirs, strict=False))
    parts = parent.seq if isinstance(parent := ours[shared - 1], SeqStmt) else ()
    if ours[shared] not in parts or parts.index(theirs[shared]) > parts.index(ours[shared]):
        raise ScheduleError("the block must come after it, outside")
    if stores(ours[shared]) != stores(site.stmt) or any(isinstance(s, For) for s in ours[:shared]):
        raise ScheduleError("it shares its loops with another block")
    sources = {load.buffer for load in loads(site.stmt)} - {given}
    results = {store.buffer for store in stores(site.stmt)}
    for stmt in parts[parts.index(theirs[shared]) : parts.index(ours[shared])]:
        for access in accesses(stmt):
            if access.buffer in results or (access.is_write and access.buffer in sources):
                raise ScheduleError(f"{access.buffer.name} is still in use there")


def _produced_region(
    producer: Site[BlockRealize], place: Site[For]
) -> tuple[list[Range], list[PrimExpr]]:
    """The region that the producer completes in one iteration of the loop at `place`.

    Returns a range for each dimension, which may overhang the producer's domain, and the conditions
    under which the iteration runs the producer at all.
    """
    realize, outer = producer.stmt, [*place.loops, place.stmt]
    name, reducing = realize.block.name_hint, reducing_variables(realize)
    if any(loop.loop_var in reducing for loop in outer):
        raise ScheduleError(f"the reduction {name!r} is not finished there")
    inner = {loop.loop_var: loop.domain for loop in producer.loops[len(outer) :]}
    spatial = {var: domain for var, domain in inner.items() if var not in reducing}
    reducing.intersection_update(inner)
    guards = [guard for guard in conjuncts(realize.predicate) if not uses(guard, reducing)]
    indices = substitute(stores(realize.block.body)[0].indices, realize.bindings)
    box = dense_box(indices, spatial, place.analyzer())
    edges = [guard for guard in guards if uses(guard, spatial)]
    if box is None or not only_trims(edges, realize, producer.analyzer()):
        raise ScheduleError(f"what {name!r} writes in one iteration may have gaps")
    return box, [guard for guard in guards if not uses(guard, spatial)]


def _computable_region(
    block: Block, producer: Block, buffer: Buffer, box: list[Range], analyzer: Analyzer
) -> dict[Var, Range]:
    """The ranges of the consumer's axes for which it reads `buffer` only inside `box`.

    An axis that is missing from the result keeps its whole domain.
    """
    written: dict[PrimExpr, Range] = {axis.var: axis.dom for axis in producer.iter_vars}
    domain = {axis.var: axis.dom for axis in block.iter_vars}
    free = [axis.var for axis in block.spatial_axes]
    regions = {}
    for dim, (span, index) in enumerate(zip(box, stores(producer.body)[0].indices, strict=True)):
        reads = [load.indices[dim] for load in loads(block, buffer)]
        needed = [analyzer.range_over(read, domain) for read in reads]
        if not all(contains(analyzer, written.get(index), each) for each in needed):
            raise ScheduleError(f"it may read more of {buffer.name} than is written")
        if all(contains(analyzer, span, each) for each in needed):
            continue
        for axis in free:
            shifts = [analyzer.simplify(read - axis) for read in reads]
            if not uses(shifts, domain) and all(shift == shifts[0] for shift in shifts):
                regions[axis] = Range.from_min_extent(span.min - shifts[0], span.extent)
                free = [each for each in free if each is not axis]
                break
        else:
            raise ScheduleError(f"an element needs {buffer.name} from other iterations")
    return regions


def reverse_compute_at(
    site: Site[BlockRealize], target: Var, partial: Container[str], keep_unit_loops: bool
) -> PrimFunc:
    """Moves the block to the end of the loop over `target`, which produces one of its inputs.

    `partial` names the blocks that run over only a part of their domain.
    """
    function, block = site.function, site.stmt.block
    result = definition_in(site).buffer
    place = find_loop(function, target)
    loop, analyzer = place.stmt, place.analyzer()
    given = {store.buffer for store in stores(loop)} & {load.buffer for load in loads(block)}
    if len(given) != 1 or stores(loop, buffer := given.pop()) != stores(function.body, buffer):
        raise ScheduleError("the loop must hold all that writes one of its inputs")
    _check_can_move_up(site, place, buffer)
    writers = writers_of(function, buffer)
    provided = [_produced_region(writer, place) for writer in writers]
    is_whole = writers and all(writer.stmt.block.name_hint not in partial for writer in writers)
    if not is_whole or not all(structural_equal(each, provided[0]) for each in provided):
        raise ScheduleError(f"{buffer.name} is written in pieces")
    bind_loop(analyzer, target, loop.domain)
    box, guards = provided[0]
    regions = _computable_region(block, writers[-1].stmt.block, buffer, box, analyzer)
    nest = nest_over(block, regions, analyzer, keep_unit_loops, guards)
    rest = site.replaced(SeqStmt([]))
    # If nothing else reads the buffer, its allocation can move into the loop.
    own_reads = sum(len(loads(writer.stmt, buffer)) for writer in writers)
    is_private = buffer not in function.buffers and len(loads(rest.body, buffer)) == own_reads
    place = find_loop(without_allocation(rest, buffer) if is_private else rest, target)
    body = insert_before_readers(place.stmt.body, nest, result)
    body = Allocate(buffer, body) if is_private else body
    function = place.replaced(place.stmt.replace(body=body))
    check_kinds(function, [*place.loops, place.stmt])
    return function


def reverse_compute_inline(site: Site[BlockRealize], partial: Container[str]) -> PrimFunc:
    """Merges an elementwise block into its only producer, and removes the buffer between them."""
    function, block = site.function, site.stmt.block
    store = definition_in(site)
    sources = dict.fromkeys(load.buffer for load in loads(store))
    inputs = [buffer for buffer in sources if writers_of(function, buffer)]
    writers = writers_of(function, inputs[0]) if len(inputs) == 1 else []
    if len(writers) != 1:
        raise ScheduleError("it must have exactly one")
    buffer, producer = inputs[0], writers[0]
    reads = loads(store, buffer)
    source, definition = producer.stmt.block, definition_in(producer)
    if any(axis.is_reduction for axis in block.iter_vars + source.iter_vars):
        raise ScheduleError("one of them is a reduction")
    is_private = buffer not in function.buffers and loads(function.body, buffer) == reads
    if not is_private or source.name_hint in partial:
        raise ScheduleError(f"{buffer.name} is needed elsewhere, or is written in part")
    ours, theirs = ({a.var: a.dom for a in each.iter_vars} for each in (block, source))
    axes = dict(zip(reads[0].indices, definition.indices, strict=True))
    reads_one_element = all(structural_equal(read.indices, reads[0].indices) for read in reads)
    is_paired = reads_one_element and set(axes) == set(ours)
    if not is_paired or not all(structural_equal(ours[a], theirs[b]) for a, b in axes.items()):  # type: ignore[index]
        raise ScheduleError("their elements do not pair off")
    _check_can_move_up(site, producer, buffer)
    joined = inline(substitute(store, axes), definition)
    (place,) = writers_of(without_allocation(site.replaced(SeqStmt([])), buffer), buffer)
    return place.replaced(place.stmt.replace(block=source.replace(body=joined)))
