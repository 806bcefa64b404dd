"""Finding a statement in a function, and rebuilding the function with that statement replaced."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from tensel.arith import Analyzer
from tensel.error import ScheduleError
from tensel.ir.scoping import own_variables
from tensel.ir.traversal import children, map_children
from tensel.tir.analysis import loads
from tensel.tir.buffer import Buffer
from tensel.tir.expr import Var
from tensel.tir.function import PrimFunc
from tensel.tir.stage import root_block
from tensel.tir.stmt import (
    Allocate,
    Block,
    BlockRealize,
    BufferStore,
    For,
    Range,
    SeqStmt,
    Stmt,
    sequence,
)

S = TypeVar("S", bound=Stmt, covariant=True)


@dataclass(frozen=True)
class Site(Generic[S]):
    """A statement's place in a function. `around` holds its ancestors, outermost first."""

    function: PrimFunc
    around: tuple[Stmt, ...]
    stmt: S

    @property
    def loops(self) -> list[For]:
        """The loops around the statement."""
        return [each for each in self.around if isinstance(each, For)]

    @property
    def nest(self) -> Site[Stmt]:
        """The loop nest around the statement that has only blocks and sequences around itself."""
        for depth, stmt in enumerate(self.around):
            if not isinstance(stmt, BlockRealize | Block | SeqStmt):
                return Site(self.function, self.around[:depth], stmt)
        return self

    def analyzer(self) -> Analyzer:
        """An analyzer that knows the argument shapes, and the enclosing loops and block axes."""
        analyzer = Analyzer()
        analyzer.assume_shape(dim for buffer in self.function.buffers for dim in buffer.shape)
        for stmt in self.around:
            if isinstance(stmt, For):
                bind_loop(analyzer, stmt.loop_var, stmt.domain)
            elif isinstance(stmt, BlockRealize):
                for var, value in stmt.bindings.items():
                    analyzer.bind(var, value)
        return analyzer

    def replaced(self, new: Stmt) -> PrimFunc:
        """The function with `new` in place of the statement. Loops left empty are removed."""
        old: Stmt = self.stmt
        for parent in reversed(self.around):
            if not (isinstance(parent, For) and isinstance(new, SeqStmt) and not new.seq):
                new = _with_child(parent, old, new)
            old = parent
        return self.function.with_body(new)


def _with_child(parent: Stmt, old: Stmt, new: Stmt) -> Stmt:
    return sequence(map_children(parent, lambda child: new if child is old else child))


def bind_loop(analyzer: Analyzer, var: Var, domain: Range) -> None:
    """Tells the analyzer a loop's range, unless the bounds load from memory, which may change."""
    if not loads(domain):
        analyzer.bind(var, domain)


def find(function: PrimFunc, is_wanted: Callable[[Any], bool]) -> list[Site[Any]]:
    """The statements that `is_wanted` accepts, in the order of the text."""
    found, stack = [], [Site(function, (), function.body)]
    while stack:
        site = stack.pop()
        if is_wanted(site.stmt):
            found.append(site)
        inside = [part for part in children(site.stmt) if isinstance(part, Stmt)]
        stack.extend(Site(function, (*site.around, site.stmt), part) for part in reversed(inside))
    return found


def find_loop(function: PrimFunc, var: Var) -> Site[For]:
    found = find(function, lambda stmt: isinstance(stmt, For) and stmt.loop_var is var)
    if not found:
        raise ScheduleError(f"the loop {var.name!r} no longer exists: an earlier step replaced it")
    return found[0]


def find_blocks(function: PrimFunc) -> list[Site[BlockRealize]]:
    return find(function, lambda stmt: isinstance(stmt, BlockRealize))


def find_block(function: PrimFunc, name: str) -> Site[BlockRealize]:
    blocks = find_blocks(function)
    found = [site for site in blocks if site.stmt.block.name_hint == name]
    if len(found) > 1:
        raise ScheduleError(f"{len(found)} blocks are named {name!r}")
    if not found:
        names = ", ".join(repr(site.stmt.block.name_hint) for site in blocks)
        raise ScheduleError(f"there is no block {name!r}; the blocks are {names}")
    return found[0]


def writers_of(function: PrimFunc, buffer: Buffer) -> list[Site[BlockRealize]]:
    """The innermost blocks around the stores to a buffer."""
    sites = find(function, lambda stmt: isinstance(stmt, BufferStore) and stmt.buffer is buffer)
    blocks = ([s for s in site.around if isinstance(s, BlockRealize)] for site in sites)
    wanted = {around[-1] for around in blocks if around}
    return find(function, wanted.__contains__)


def with_intermediates(function: PrimFunc, buffers: Sequence[Buffer]) -> PrimFunc:
    """The function with more buffers in its root block."""
    root = root_block(function)
    root = root.replace(alloc_buffers=[*root.alloc_buffers, *buffers])
    return function.with_body(BlockRealize((), True, root))


def nest_in(loops: Sequence[For], body: Stmt) -> Stmt:
    """`body` inside copies of the loops, outermost first."""
    for loop in reversed(loops):
        body = loop.replace(body=body)
    return body


def without_allocation(function: PrimFunc, buffer: Buffer) -> PrimFunc:
    """The function without the statement or the block entry that allocates `buffer`."""
    (site,) = find(function, lambda stmt: buffer in own_variables(stmt))
    if isinstance(site.stmt, Allocate):
        return site.replaced(site.stmt.body)
    kept = [each for each in site.stmt.alloc_buffers if each is not buffer]
    return site.replaced(site.stmt.replace(alloc_buffers=kept))
