"""Dependence analysis: which iterations of a loop nest may access the same element.

Two accesses conflict when their indices are equal. From those equations the solver derives the loop
variables that must be equal in both iterations, by undoing what `split` and `fuse` do to an index.
With primes for the second iteration:

- `c*x + y = c*x' + y'`, with `y` and `y'` in one window of width `c`, gives `x = x'` and `y = y'`.
- `x // c = x' // c` and `x % c = x' % c` give `x = x'`.

A loop whose variable must be equal carries no dependence. Every other loop is assumed to carry one,
so the analysis is conservative.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from tensel.arith import Analyzer
from tensel.error import ScheduleError
from tensel.ir.structural import exact_key
from tensel.ir.traversal import find_all
from tensel.schedule.tree import Site, bind_loop
from tensel.tir.access import Access, accesses
from tensel.tir.analysis import as_accumulation, definitions, loads, uses
from tensel.tir.expr import Add, Call, Cast, FloorMod, IntImm, Mul, PrimExpr, Sub, Var, const
from tensel.tir.notation import format_expr
from tensel.tir.stmt import BufferStore, For


class Dependence(NamedTuple):
    """A write and another access that may touch one element, and the loops that carry this."""

    write: Access
    other: Access
    carriers: list[Var]
    # For some carriers, how many iterations after the write the other access comes.
    distances: dict[Var, int]

    @property
    def is_accumulation(self) -> bool:
        """Whether both accesses belong to one reduction, whose terms may be reordered."""
        block, stmt = self.write.block, self.write.stmt
        is_one_statement = stmt is self.other.stmt
        if block is not None and block is self.other.block:
            if block.annotations.get("identities"):
                return True
            if block.init is not None or stmt is block.body:
                stmt, is_one_statement = block.body, True
        return is_one_statement and isinstance(stmt, BufferStore) and bool(as_accumulation(stmt))

    def describe(self) -> str:
        write, other = map(_show, (self.write, self.other))
        verb = "writes" if self.other.is_write else "reads"
        return f"one iteration writes {write} and another {verb} {other}"


def _show(access: Access) -> str:
    return f"{access.buffer.name}[{', '.join(map(format_expr, access.indices))}]"


def dependences(site: Site[For]) -> Iterator[Dependence]:
    """The dependences between different iterations of a loop and of the loops in it."""
    loop = site.stmt
    if any(call.intrinsic is None for call in find_all(loop, Call)):
        raise ScheduleError(f"the loop {loop.loop_var.name!r} makes a call of unknown effect")
    local = definitions(loop)
    shared = [access for access in accesses(loop) if access.buffer not in local]
    for write in (access for access in shared if access.is_write):
        for other in (access for access in shared if access.buffer is write.buffer):
            equations = _Equations(site, write, other, {v for v in local if isinstance(v, Var)})
            free = equations.solve()
            if carriers := [var for var in write.loops if var in other.loops and var in free]:
                yield Dependence(write, other, carriers, equations.distances)


_Terms = list[tuple[PrimExpr, PrimExpr]]


class _Equations:
    """The equations that hold if two accesses touch the same element.

    An equation is a pair of expressions: one evaluated in the first access's iteration, and one in
    the second's. `free` holds the variables that may still differ between the two.
    """

    def __init__(self, site: Site[For], first: Access, second: Access, free: set[Var]) -> None:
        self._free = free
        self.distances: dict[Var, int] = {}
        self._sides = _analyzer_at(site, first), _analyzer_at(site, second)
        self._known: dict[Hashable, tuple[PrimExpr, PrimExpr]] = {}
        for var, domain in first.loops.items():
            is_single = self._sides[0].can_prove(domain.extent <= 1) and not uses(domain.min, free)
            values = self._simplified(var, var)
            if is_single or (isinstance(values[0], IntImm) and values[0] == values[1]):
                free.discard(var)
        for a, b in zip(first.indices, second.indices, strict=True):
            self._add_equation(a.astype("int64"), b.astype("int64"))

    def solve(self) -> set[Var]:
        """The variables in which the iterations may differ. Empty if there is no conflict."""
        state = None
        while state != (len(self._known), len(self._free)):  # Until a round finds nothing new.
            state = len(self._known), len(self._free)
            for a, b in list(self._known.values()):
                if not self._deduce(a, b):
                    return set()
        return self._free

    def _simplified(self, a: PrimExpr, b: PrimExpr) -> tuple[PrimExpr, PrimExpr]:
        return self._sides[0].simplify(a), self._sides[1].simplify(b)

    def _add_equation(self, a: PrimExpr, b: PrimExpr) -> None:
        pair = self._simplified(a, b)
        self._known.setdefault(exact_key(pair), pair)

    def _is_invariant(self, expr: PrimExpr) -> bool:
        """Whether `expr` is known to have the same value in both iterations."""
        return not loads(expr) and not uses(expr, self._free)

    def _linear_terms(self, expr: PrimExpr, sign: int = 1) -> tuple[PrimExpr, _Terms]:
        """Writes `sign * expr` as an invariant plus pairs `(coefficient, varying)`."""
        if self._is_invariant(expr):
            return expr * sign, []
        if isinstance(expr, Add | Sub):
            fixed, terms = self._linear_terms(expr.a, sign)
            more = self._linear_terms(expr.b, sign if isinstance(expr, Add) else -sign)
            return fixed + more[0], terms + more[1]
        coefficient, varying, factors = const(sign, "int64"), const(1, "int64"), [expr]
        while factors:
            if self._is_invariant(factor := factors.pop()):
                coefficient *= factor
            elif isinstance(factor, Mul):
                factors += factor.a, factor.b
            else:
                varying *= factor
        return const(0, "int64"), [(coefficient, varying)]

    def _deduce(self, a: PrimExpr, b: PrimExpr) -> bool:
        """Records the consequences of `a = b`. Returns False if the equation has no solution."""
        analyzer = self._sides[0]
        (left, first), (right, second) = self._linear_terms(a), self._linear_terms(b)
        gap = analyzer.simplify(left - right)
        if not first and not second:
            return not analyzer.can_prove(gap != 0)
        variables = find_all(a, Var)
        lone = variables[0].astype("int64") if len(variables) == 1 else None
        if lone is not None and exact_key(a) == exact_key(b) == exact_key(lone):
            self._free.discard(variables[0])
        elif isinstance(a, FloorMod) and isinstance(b, FloorMod):
            quotients = self._simplified(a.a // a.b, b.a // b.b)
            if self._is_invariant(a.b) and a.b == b.b and exact_key(quotients) in self._known:
                self._add_equation(a.a, b.a)
        for coefficient, _ in first:
            is_negative = isinstance(coefficient, IntImm) and coefficient.value < 0
            self._split_digits(-coefficient if is_negative else coefficient, gap, first, second)
        if len(first) == len(second) == 1:
            (p, x), (q, y) = first[0], second[0]
            if analyzer.can_prove((gap == 0) & (p == q) & (p != 0)):
                self._add_equation(x, y)
            elif isinstance(gap, IntImm) and isinstance(p, IntImm) and p == q and x == y:
                counter = x.value if isinstance(x, Cast) else x
                if isinstance(counter, Var) and p.value:
                    self.distances[counter] = gap.value // p.value
                    return gap.value % p.value == 0
        return True

    def _split_digits(self, base: PrimExpr, gap: PrimExpr, first: _Terms, second: _Terms) -> None:
        """Splits `base*x + y = base*x' + y'` into `x = x'` and `y = y'`, if `|y - y'| < base`."""
        highs, lows = [], []
        for analyzer, terms, low in zip(self._sides, (first, second), (gap, gap * 0), strict=True):
            high = const(0, "int64")
            for coefficient, varying in terms:
                if analyzer.can_prove(coefficient % base == 0):
                    high += coefficient // base * varying
                else:
                    low += coefficient * varying
            highs.append(high)
            lows.append(low)
        sides = list(zip(self._sides, lows, strict=True))
        start = min(analyzer.const_int_bound(low).min_value for analyzer, low in sides)
        if start > -(2**62) and all(side.can_prove(low - start < base) for side, low in sides):
            self._add_equation(*highs)
            self._add_equation(*lows)


def _analyzer_at(site: Site[For], access: Access) -> Analyzer:
    """An analyzer that knows the loop ranges and the guards around `access`."""
    analyzer = site.analyzer()
    for var, domain in access.loops.items():
        bind_loop(analyzer, var, domain)
    for guard in access.guards:
        if not loads(guard):
            analyzer.assume(guard)
    return analyzer
