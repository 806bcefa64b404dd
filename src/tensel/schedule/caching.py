"""`cache_read` and `cache_write`: redirect a block's accesses to a copy of a buffer."""

from __future__ import annotations

from collections.abc import Sequence

from tensel.error import ScheduleError
from tensel.ir.scoping import own_variables
from tensel.ir.traversal import substitute
from tensel.schedule.renewal import names_in
from tensel.schedule.tree import Site, find, with_intermediates
from tensel.tir.access import accesses
from tensel.tir.analysis import loads, stores
from tensel.tir.buffer import Buffer
from tensel.tir.function import PrimFunc
from tensel.tir.stage import Stage
from tensel.tir.stmt import BlockRealize, BufferStore, IterVar, Range, Stmt, sequence


def _select_buffer(site: Site[BlockRealize], buffers: list[Buffer], which: int | str) -> Buffer:
    """The buffer with the position or name `which`. It must exist outside the block's loop nest."""
    distinct = list(dict.fromkeys(buffers))
    found = [b for index, b in enumerate(distinct) if which in (index, b.name)]
    if not found:
        raise ScheduleError(f"{which!r} is not among {[b.name for b in distinct]}")
    inside_nest = [*site.around[len(site.nest.around) :], site.stmt.block]
    if any(found[0] in own_variables(stmt) for stmt in inside_nest):
        raise ScheduleError(f"{found[0].name} exists only inside its loops")
    return found[0]


def _copy_nest(name: str, source: Buffer, target: Buffer, box: Sequence[Range]) -> Stmt:
    """A loop nest that copies the region `box` from `source` to `target`."""
    axes = [IterVar(span, f"v_ax{dim}", IterVar.DataPar) for dim, span in enumerate(box)]
    index = [axis.var for axis in axes]
    return Stage(name, tuple(axes), BufferStore(target, source[index], index)).loop_nest()


def _redirected(site: Site[BlockRealize], buffer: Buffer, scope: str) -> tuple[Buffer, Site[Stmt]]:
    """A new cache for `buffer`, and the block's top-level loop nest once the block uses it."""
    name = names_in(site.function).fresh(f"{buffer.name}_{scope}")
    cache = Buffer(buffer.shape, buffer.dtype, name, storage_scope=scope)
    realize = substitute(site.stmt, {buffer: cache})
    return cache, find(site.replaced(realize), lambda stmt: stmt is realize)[0].nest


def cache_read(site: Site[BlockRealize], which: int | str, scope: str) -> tuple[PrimFunc, str]:
    """Copies a whole input before the block's loop nest. Also returns the copy block's name."""
    block = site.stmt.block
    own = {store.buffer for store in stores(block)}
    inputs = [load.buffer for load in loads(block) if load.buffer not in own]
    buffer = _select_buffer(site, inputs, which)
    if stores(site.nest.stmt, buffer):
        raise ScheduleError(f"{buffer.name} is written inside its loops")
    cache, nest = _redirected(site, buffer, scope)
    fill = _copy_nest(cache.name, buffer, cache, [Range(dim) for dim in buffer.shape])
    return with_intermediates(nest.replaced(sequence(fill, nest.stmt)), [cache]), cache.name


def cache_write(site: Site[BlockRealize], which: int | str, scope: str) -> tuple[PrimFunc, str]:
    """Copies an output back after the block's loop nest. Also returns the copy block's name."""
    block = site.stmt.block
    buffer = _select_buffer(site, [store.buffer for store in stores(block)], which)
    domain = {axis.var: axis.dom for axis in block.spatial_axes}
    index = stores(block, buffer)[0].indices
    uses = [access for access in accesses(block) if access.buffer is buffer]
    is_plain = all(not a.guards and not a.loops and list(a.indices) == list(index) for a in uses)
    if not is_plain or len(set(index)) < len(index) or not set(index) <= set(domain):
        raise ScheduleError(f"it does not index {buffer.name} by its spatial axes alone")
    first_accesses = [a for a in uses if a.stmt in stores(block.init)] if block.init else uses
    if not first_accesses or not all(access.is_write for access in first_accesses):
        raise ScheduleError(f"it reads what {buffer.name} held before")
    if sum(access.buffer is buffer for access in accesses(site.nest.stmt)) > len(uses):
        raise ScheduleError(f"another block in its loops uses {buffer.name}")
    cache, nest = _redirected(site, buffer, scope)
    flush = _copy_nest(cache.name, cache, buffer, [domain[axis] for axis in index])  # type: ignore[index]
    return with_intermediates(nest.replaced(sequence(nest.stmt, flush)), [cache]), cache.name
