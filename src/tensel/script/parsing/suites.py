"""The nesting of a loop function while it is parsed: the open suites, loops and blocks.

A suite is Python's word for an indented run of statements. In the IR a let, an assertion or an
allocation contains the statements after it, so a suite is assembled from its end when it closes.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tensel import tir
from tensel.error import ModelError
from tensel.ir import dtype as dtypes
from tensel.script.parsing.source import Definition
from tensel.script.parsing.statements import Module, Parser
from tensel.tir.analysis import loads, uses
from tensel.tir.builder import Item, assemble
from tensel.tir.expr import bound_value, promote

_IN_ORDER = tir.ForKind.SERIAL, tir.ForKind.UNROLLED


class _Nest:
    """Loops as a scope of the running parser. `with` gives their index, or a list of them."""

    def _loops(self) -> list[Loop]:
        raise NotImplementedError

    def __enter__(self) -> Any:
        parser = SuiteParser.current("a loop")
        parser.nests.append(nest := ExitStack())
        indices = [nest.enter_context(parser.nested(loop)) for loop in self._loops()]
        return indices[0] if len(indices) == 1 else indices

    def __exit__(self, *error: Any) -> None:
        SuiteParser.current("a loop").nests.pop().__exit__(*error)


@dataclass(frozen=True)
class Loop(_Nest):
    """The value of `T.serial(...)` and the like. The body sees `domain.min + step * iteration`."""

    domain: tir.Range
    kind: tir.ForKind = tir.ForKind.SERIAL
    thread: str | None = None
    annotations: Mapping[str, Any] | None = None
    is_size_var: bool = False
    step: int = 1

    def _loops(self) -> list[Loop]:
        return [self]

    @classmethod
    def over(cls, start: Any, stop: Any = None, step: Any = None, **rest: Any) -> Loop:
        """The loop with the bounds of `range(start, stop, step)`."""
        if step is None:
            return cls(tir.Range(start, stop), **rest)
        if not isinstance(step, int | tir.IntImm) or not step:
            raise ModelError("the step of a loop must be a constant other than 0")
        start, stop = promote(0, start) if stop is None else promote(start, stop)
        count = tir.ceildiv(stop - start if int(step) > 0 else start - stop, abs(int(step)))
        return cls(tir.Range.from_min_extent(start, count), step=int(step), **rest)


@dataclass(frozen=True)
class Grid(_Nest):
    """The value of `T.grid(...)`: a nest of loops, outermost first."""

    loops: list[Loop]

    def _loops(self) -> list[Loop]:
        return self.loops


@dataclass
class OpenBlock:
    """The parts of a block that have been parsed so far. `depth` is its suite's nesting depth."""

    depth: int
    axes: list[tir.IterVar] = field(default_factory=list)
    values: list[Any] = field(default_factory=list)
    buffers: list[tir.Buffer] = field(default_factory=list)
    predicate: tir.PrimExpr | None = None
    init: tir.Stmt | None = None
    annotations: dict[str, Any] = field(default_factory=dict)


class SuiteParser(Parser):
    """Collects statements into the innermost open suite."""

    kind = "T.prim_func"

    def __init__(self, definition: Definition, module: Module | None) -> None:
        super().__init__(definition, module)
        # The range of each loop variable and axis, and the buffers that own memory.
        self.domains: dict[tir.Var, tir.Range] = {}
        self.buffers: list[tir.Buffer] = []
        self.nests: list[ExitStack] = []  # What closes each of the open `with` blocks of loops.
        self._suites: list[list[Item]] = []
        self._blocks = [OpenBlock(1)]
        self._lets: set[tir.Var] = set()
        self._concurrent_loops = 0

    def emit(self, stmt: tir.Stmt) -> None:
        """Appends to the innermost suite, with the span of the current line."""
        self._suites[-1].append(self.with_span(stmt, self.line))

    def emit_around_rest(self, kind: Callable[..., tir.Stmt], *fields: Any, **named: Any) -> None:
        """Emits a statement whose body, which follows `fields`, is the rest of the suite."""
        self._suites[-1].append(partial(kind, *fields, **named, span=self.source.span(self.line)))

    @contextmanager
    def suite(self, close: Callable[[tir.Stmt], None]) -> Iterator[None]:
        """Opens a suite with its own names. At its end, `close` gets it as one statement."""
        self._suites.append([])
        with self.scope():
            yield
        close(assemble(self._suites.pop()))

    def _body(self, lines: list[ast.stmt]) -> tir.Stmt:
        closed: list[tir.Stmt] = []
        with self.suite(closed.append):
            self.run(lines)
        return closed[0]

    def let(self, var: tir.Var, value: Any) -> None:
        self._lets.add(var)
        self.emit_around_rest(tir.LetStmt, var, bound_value(var, value))

    @contextmanager
    def nested(self, loop: Loop) -> Iterator[tir.PrimExpr]:
        """Opens the body of a loop, and gives the value of the loop's index."""
        start, extent = loop.domain.min, loop.domain.extent
        if not dtypes.is_integer(extent.dtype):
            raise ModelError(f"a loop needs integer bounds, not {extent.dtype}")
        kind = tir.SizeVar if loop.is_size_var else tir.Var
        var = kind("" if loop.step == 1 else "i", extent.dtype)
        domain = self.domains[var] = loop.domain if loop.step == 1 else tir.Range(extent)

        def close(body: tir.Stmt) -> None:
            self.emit(
                tir.For(var, domain.min, extent, loop.kind, body, loop.thread, loop.annotations)
            )

        self._concurrent_loops += loop.kind not in _IN_ORDER
        with self.suite(close):
            yield var if loop.step == 1 else start + var * loop.step
        self._concurrent_loops -= loop.kind not in _IN_ORDER

    @contextmanager
    def block(self, name: str, realize: bool) -> Iterator[None]:
        opened = OpenBlock(len(self._suites) + 1)

        def close(body: tir.Stmt) -> None:
            parts = name, body, opened.init, opened.buffers
            block = tir.Block(opened.axes, None, None, *parts, annotations=opened.annotations)
            predicate = True if opened.predicate is None else opened.predicate
            self.emit(tir.BlockRealize(opened.values, predicate, block) if realize else block)

        self._blocks.append(opened)
        with self.suite(close):
            yield
        self._blocks.pop()

    def open_block(self, user: str) -> OpenBlock:
        """The block whose suite is the innermost one. `user` names the caller in the error."""
        if len(self._blocks) == 1 or self._blocks[-1].depth != len(self._suites):
            raise ModelError(f"{user} belongs directly in a T.block")
        return self._blocks[-1]

    def allocate(self, buffer: tir.Buffer, in_block: bool) -> tir.Buffer:
        """Allocates a buffer for the rest of the suite, or with `in_block` for the open block.

        A block's buffers are allocated on entry. So a buffer cannot be one of them if it is
        declared in a nested suite, or after other statements with a size that needs a let or a
        load.
        """
        block = self._blocks[-1]
        self.buffers.append(buffer)
        layout = buffer.shape, buffer.strides
        is_late = bool(self._suites[-1]) and (uses(layout, self._lets) or bool(loads(layout)))
        if in_block and block.depth == len(self._suites) and not is_late:
            block.buffers.append(buffer)
        else:
            self.emit_around_rest(tir.Allocate, buffer)
        return buffer
