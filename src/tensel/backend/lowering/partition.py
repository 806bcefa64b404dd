"""Splits a vectorised loop into ranges over each of which its loads are contiguous.

    for j in vectorized(n + m):                         for j in vectorized(0, n):
        y[j] = a[j] if j < n else b[j - n]      ->          y[j] = a[j]
                                                        for j in vectorized(n, n + m):
                                                            y[j] = b[j - n]

This is index-set splitting. It also resolves a `min` or `max` in an index, as a reflecting pad has,
and a quotient or remainder of the loop's variable, as a tiling has. Left in the loop, the first
would need masks and the others gathers.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from tensel import tir
from tensel.arith import Analyzer
from tensel.ir import summary
from tensel.ir.structural import exact_key
from tensel.ir.traversal import find_all, rewrite, walk
from tensel.tir.analysis import conjuncts, definitions, loads, stores, uses
from tensel.tir.builder import NestBuilder
from tensel.tir.expr import Division, PrimExpr, is_plainly_positive
from tensel.tir.rewriting import rewrite_loops
from tensel.tir.stmt import For, ForKind, Stmt, sequence

# The most nodes in all copies of a loop's body together, since each copy takes time to compile.
_MOST_NODES = 1024
# Runs that are shorter than this are better left to shuffles or gathers.
_LEAST_RUN = 9


class _Switch(NamedTuple):
    """A part of a loop's body that is `before` until the iteration `at`, and `after` from there."""

    node: PrimExpr
    at: PrimExpr
    before: PrimExpr
    after: PrimExpr


def partition_loops(body: Stmt) -> Stmt:
    """The same object if there is nothing to split. Otherwise the result needs simplifying."""
    return rewrite_loops(body, _partition)


def _partition(loop: For) -> Stmt:
    if loop.kind != ForKind.VECTORIZED or loop.body._summary & summary.LOOP:
        return loop
    splitter = _Splitter(loop)
    pieces = splitter.pieces(loop.body, loop.min, loop.min + loop.extent)
    if len(pieces) == 1 or splitter.nodes > _MOST_NODES:
        return splitter.by_runs(loop)
    parts = (loop.replace(min=start, extent=end - start, body=body) for body, start, end in pieces)
    return sequence(*map(splitter.by_runs, parts))


class _Splitter:
    def __init__(self, loop: For) -> None:
        self._var, self._inner = loop.loop_var, definitions(loop.body)
        # The nodes in the pieces so far.
        self.nodes = 0

    def pieces(
        self, body: Stmt, start: PrimExpr, end: PrimExpr
    ) -> list[tuple[Stmt, PrimExpr, PrimExpr]]:
        """Bodies without a switch, each with the range of iterations that it is for."""
        switch = None if self.nodes > _MOST_NODES else next(self._switches(body), None)
        if switch is None:
            self.nodes += sum(1 for _ in walk(body, lambda x: not isinstance(x, tir.BufferLoad)))
            return [(body, start, end)]
        middle = tir.max(tir.min(switch.at, end), start)
        before, after = (_replaced(body, {switch.node: x}) for x in (switch.before, switch.after))
        return self.pieces(before, start, middle) + self.pieces(after, middle, end)

    def _indices(self, body: Stmt) -> list[PrimExpr]:
        accesses: list[Any] = [*loads(body), *stores(body)]
        return [each.indices[0] for each in accesses if uses(each.indices, {self._var})]

    def _switches(self, body: Stmt) -> Iterator[_Switch]:
        for call in find_all(body, tir.Call):
            if call.intrinsic == "if_then_else" and all(map(loads, call.args[1:])):
                for guard in conjuncts(call.args[0]):
                    if isinstance(guard, tir.LT | tir.GE):
                        is_less = isinstance(guard, tir.LT)
                        yield from self._switch(guard, tir.const(is_less), tir.const(not is_less))
                    elif isinstance(guard, tir.LE | tir.GT):
                        is_greater = isinstance(guard, tir.GT)
                        values = tir.const(is_greater), tir.const(not is_greater)
                        yield from self._switch(guard, *values, is_swapped=True)
        for node in walk(self._indices(body), lambda x: not isinstance(x, tir.BufferLoad)):
            if isinstance(node, tir.Min):
                yield from self._switch(node, node.a, node.b)
            elif isinstance(node, tir.Max):
                yield from self._switch(node, node.b, node.a)

    def _switch(
        self, node: Any, if_less: PrimExpr, otherwise: PrimExpr, is_swapped: bool = False
    ) -> Iterator[_Switch]:
        """The switch of a node that is `if_less` where its first operand is the lesser."""
        if node.a.dtype != "int64" or not uses(node, {self._var}):
            return
        match self._linear(node.b - node.a if is_swapped else node.a - node.b):
            case slope, rest if slope > 0:
                yield _Switch(node, tir.ceildiv(-rest, slope), if_less, otherwise)
            case slope, rest if slope < 0:
                yield _Switch(node, rest // -slope + 1, otherwise, if_less)

    def _linear(self, expr: PrimExpr) -> tuple[int, PrimExpr] | None:
        """A constant slope along the loop, and a rest that is safe to compute ahead of the loop."""
        if not self._is_known_ahead(expr):
            return None
        split = Analyzer().split_linear(expr, self._var)
        return (split[0].value, split[1]) if split and isinstance(split[0], tir.IntImm) else None

    def _is_known_ahead(self, expr: PrimExpr) -> bool:
        divisors = (each.b for each in find_all(expr, Division))
        is_plain = not expr._summary & (summary.LOAD | summary.CALL) and not uses(expr, self._inner)
        return is_plain and all(map(_is_positive, divisors))

    def by_runs(self, loop: For) -> Stmt:
        """An inner loop for each value of `(j + offset) // period`, if an index depends on it."""
        if not loop.body._summary & summary.DIVISION:
            return loop
        for node in find_all(self._indices(loop.body), Division):
            period, is_floor = node.b, isinstance(node, tir.FloorDiv | tir.FloorMod)
            if not is_floor or not uses(node.a, {self._var}) or uses(period, {self._var}):
                continue
            is_short = isinstance(period, tir.IntImm) and period.value < _LEAST_RUN
            if is_short or not _is_positive(period) or not self._is_known_ahead(period):
                continue
            if (linear := self._linear(node.a)) is not None and linear[0] == 1:
                return self._runs(loop, node, linear[1])
        return loop

    def _runs(self, loop: For, division: Division, offset: PrimExpr) -> Stmt:
        nest, dividend, period = NestBuilder(), division.a, division.b
        end, first_run = loop.min + loop.extent, (loop.min + offset) // period
        with nest.loop(tir.ceildiv(end + offset, period) - first_run, "run") as index:
            run = nest.let("run", first_run + index)
            origin = nest.let("origin", run * period - offset)
            start = nest.let("start", tir.max(origin, loop.min))
            values: dict[PrimExpr, PrimExpr] = {tir.FloorDiv(dividend, period): run}
            values[tir.FloorMod(dividend, period)] = self._var - origin
            extent, body = tir.min(origin + period, end) - start, _replaced(loop.body, values)
            nest.emit(loop.replace(min=start, extent=extent, body=body))
        return nest.finish()


def _is_positive(divisor: PrimExpr) -> bool:
    return is_plainly_positive(divisor) or (isinstance(divisor, tir.IntImm) and divisor.value > 0)


def _replaced(body: Stmt, values: dict[Any, PrimExpr]) -> Stmt:
    """Replaces all nodes that equal a key of `values`, and drops the branches that this decides."""
    by_key, kinds = {exact_key(k): v for k, v in values.items()}, set(map(type, values))

    def before(node: Any) -> Any:
        return by_key.get(exact_key(node)) if type(node) in kinds else None

    def after(node: Any) -> Any:
        if isinstance(node, tir.And):
            return tir.And.of(node.a, node.b)
        is_choice = isinstance(node, tir.Call) and node.intrinsic == "if_then_else"
        is_decided = is_choice and isinstance(node.args[0], tir.IntImm)
        return tir.if_then_else(*node.args) if is_decided else node

    return rewrite(body, after, before=before)
