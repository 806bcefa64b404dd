"""Conversion of integer expressions to polynomials, and back.

In a dtype that wraps, a polynomial gives the value only modulo 2**bits. That suffices for sums and
products. Division, comparison and widening need the true value, so there an operand that may have
wrapped becomes an opaque leaf.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator
from functools import reduce
from typing import TypeVar

from tensel.arith import intervals
from tensel.arith.algebra import Algebra
from tensel.arith.bitwise import as_arithmetic
from tensel.arith.floats import exact_integers
from tensel.arith.intervals import Interval
from tensel.arith.polynomial import INDEX_DTYPES, ZERO, Factor, Monomial, Polynomial
from tensel.arith.recombine import recombine
from tensel.ir import dtype as dtypes
from tensel.ir.traversal import walk
from tensel.tir import op
from tensel.tir.expr import (
    BITWISE,
    Add,
    BinaryOp,
    Call,
    Cast,
    Div,
    Division,
    FloorDiv,
    FloorMod,
    IntImm,
    Max,
    Min,
    Mod,
    Mul,
    PrimExpr,
    Sub,
    Var,
    as_expr,
)

T = TypeVar("T")

INTEGER_DTYPES = frozenset(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))
_WHOLE_NUMBERS = INTEGER_DTYPES | {"bool"}

_OPERATIONS: dict[type, Callable[[Algebra, Polynomial, Polynomial], Polynomial]] = {
    FloorDiv: Algebra.floordiv,
    FloorMod: Algebra.floormod,
    Div: Algebra.truncdiv,
    Mod: Algebra.truncmod,
    Min: lambda algebra, a, b: algebra.extremum("min", a, b),
    Max: lambda algebra, a, b: algebra.extremum("max", a, b),
}
_RING_OPERATIONS: dict[type, Callable[[Polynomial, Polynomial], Polynomial]] = {
    Add: Polynomial.__add__,
    Sub: Polynomial.__sub__,
    Mul: Polynomial.__mul__,
}
_LONGEST_CHAIN = 32

_BUILDERS: dict[str, Callable[[PrimExpr, PrimExpr], PrimExpr]] = {
    "floordiv": FloorDiv,
    "floormod": FloorMod,
    "truncdiv": Div,
    "truncmod": Mod,
    "min": Min,
    "max": Max,
    "broadcast": op.broadcast_dim,
}


class Integers:
    """Converts between integer expressions and polynomials.

    `simplify_parts` is called for each node that is not integer arithmetic, such as a load.
    """

    def __init__(self, algebra: Algebra, simplify_parts: Callable[[PrimExpr], PrimExpr]) -> None:
        self._algebra, self._known = algebra, algebra.known
        self._simplify_parts = simplify_parts
        self._expressions: dict[tuple[Factor, str], PrimExpr] = {}
        # Sums that start alike share that start, so that later passes visit it once.
        self._sums: dict[Hashable, PrimExpr] = {}

    def simplify(self, expr: PrimExpr) -> PrimExpr:
        return self.expression(self._normal(expr), expr.dtype)

    def value(self, expr: PrimExpr) -> Polynomial:
        """The exact value of an integer or boolean scalar, after any wrapping."""
        polynomial = self._normal(expr)
        if expr.dtype in INDEX_DTYPES:
            return polynomial
        least, greatest = dtypes.integer_range(expr.dtype)
        low, high = self._known.interval(polynomial)
        if math.isfinite(high - low):
            shift = dtypes.wrap(int(low), expr.dtype) - int(low)
            if least <= high + shift <= greatest:
                return polynomial + shift
        return self._leaf(self.expression(polynomial, expr.dtype))

    def difference(self, a: PrimExpr, b: PrimExpr) -> Polynomial:
        convert = self._convert if a.dtype in INDEX_DTYPES else self.value
        return recombine(self._algebra, convert(a) - convert(b))

    def _normal(self, expr: PrimExpr) -> Polynomial:
        """The normal form of `expr`. In a dtype that wraps, it is right only modulo 2**bits."""
        polynomial = self._convert(expr)
        joined = recombine(self._algebra, polynomial)
        if expr.dtype in INDEX_DTYPES:
            return joined
        size = 1 << dtypes.bits(expr.dtype)
        terms = (joined if self._is_computable(joined, expr.dtype) else polynomial).terms
        return Polynomial({m: c if abs(c) < size else c % size for m, c in terms.items()})

    def _convert(self, expr: PrimExpr) -> Polynomial:
        """`_translate`, memoised until the assumptions change."""
        if isinstance(expr, IntImm):
            return Polynomial.of(expr.value)
        if (done := self._known.converted.get(id(expr))) is None:
            done = expr, self._translate(expr)
            self._known.converted[id(expr)] = done
        return done[1]

    def _leaf(self, expr: PrimExpr) -> Polynomial:
        if isinstance(expr, IntImm):
            return Polynomial.of(expr.value)
        return self._algebra.settled(self._algebra.leaf(expr))

    def _translate(self, expr: PrimExpr) -> Polynomial:
        if expr.dtype == "bool":
            return self._leaf(self._simplify_parts(expr))
        if (kind := type(expr)) in _RING_OPERATIONS:
            assert isinstance(expr, BinaryOp)
            return _RING_OPERATIONS[kind](self._convert(expr.a), self._convert(expr.b))
        match expr:
            case Var():
                bound = self._known.values.get(expr)
                return self._leaf(expr) if bound is None else self._convert(bound)
            case Division(b=b) if self.value(b).constant in (0, dtypes.integer_range(b.dtype)[0]):
                pass  # No rule holds for a divisor of 0, and negating the least integer overflows.
            case BinaryOp():
                operands = self.value(expr.a), self.value(expr.b)
                result = _OPERATIONS[type(expr)](self._algebra, *operands)
                if expr.dtype in INDEX_DTYPES or self._is_computable(result, expr.dtype):
                    return result
            case Call(intrinsic="broadcast_dim") if expr.dtype in INDEX_DTYPES:
                # Flatten nested calls at once, or each level would sort all operands below it.
                dims = (node for node in walk(expr, _is_broadcast) if not _is_broadcast(node))
                return self._algebra.broadcast(
                    *(self._normal(dim) for dim in dims if isinstance(dim, PrimExpr))
                )
            case Call(intrinsic=name) if name in BITWISE:
                return self._bitwise(expr)
            case Cast() if (kept := self._value_through_cast(expr)) is not None:
                return kept
        simpler = self._simplify_parts(expr)
        is_alike = type(simpler) is type(expr)
        return self._leaf(simpler) if is_alike else self._convert(simpler)

    def _bitwise(self, call: Call) -> Polynomial:
        call = call.replace(args=[self.simplify(arg) for arg in call.args])
        if (plain := as_arithmetic(call)) is not None:
            return self._convert(plain)
        ranges = (self._known.interval(self.value(arg)) for arg in call.args)
        self._known.narrow(
            self._algebra.leaf(call), intervals.bitwise(call.intrinsic or "", *ranges)
        )
        return self._leaf(call)

    def _value_through_cast(self, cast: Cast) -> Polynomial | None:
        """The operand's polynomial, if the cast provably preserves its value. Otherwise None."""
        source, target_range = cast.value, dtypes.integer_range(cast.dtype)
        # Skip intermediate casts to dtypes that can hold the value.
        while isinstance(source, Cast) and source.value.dtype in _WHOLE_NUMBERS:
            if dtypes.is_narrow(source.dtype):
                return None
            is_float = dtypes.is_float(source.dtype)
            middle_range = (exact_integers if is_float else dtypes.integer_range)(source.dtype)
            both_ranges = intervals.intersect(middle_range, target_range)
            if not self._fits(self.value(source.value), both_ranges):
                break
            source = source.value
        if source.dtype not in _WHOLE_NUMBERS:
            return None
        value = self.value(source)
        if intervals.contains(target_range, dtypes.integer_range(source.dtype)):
            return value
        is_kept = self._fits(value, target_range) and self._is_computable(value, cast.dtype)
        return value if is_kept else None

    def _fits(self, polynomial: Polynomial, target_range: Interval) -> bool:
        found = self._known.interval(polynomial)
        if (factor := polynomial.lone_factor) and factor.leaf is not None:
            found = intervals.intersect(found, dtypes.integer_range(factor.leaf.dtype))
        return intervals.contains(target_range, found)

    def _is_computable(self, polynomial: Polynomial, dtype: str) -> bool:
        """Whether every factor, and every operand of one, fits in `dtype`."""
        target_range = dtypes.integer_range(dtype)
        return all(
            self._fits(Polynomial.of(factor), target_range)
            and all(
                self._fits(p, target_range) and self._is_computable(p, dtype)
                for p in factor.operands
            )
            for factor in polynomial.factors
        )

    def expression(self, polynomial: Polynomial, dtype: str) -> PrimExpr:
        """`polynomial` as an expression of `dtype`, with its terms in canonical order."""
        if polynomial == ZERO:
            return IntImm(dtype, 0)
        if factor := polynomial.lone_factor:
            return self._factor(factor, dtype)
        terms = polynomial.sorted_terms()
        if terms[0][1] < 0 < polynomial.offset:
            terms.insert(0, terms.pop())
        return reduce(Add, (self._sum(chain, dtype) for chain in _chains(terms)))

    def _sum(self, terms: list[tuple[Monomial, int]], dtype: str) -> PrimExpr:
        def literal(value: int) -> PrimExpr:
            return as_expr(dtypes.wrap(value, dtype), dtype)

        total: PrimExpr | None = None
        for monomial, coefficient in terms:
            key = id(total), monomial, coefficient, dtype
            if key not in self._sums:
                parts = [self._factor(factor, dtype) for factor in monomial]
                scale = coefficient if total is None else abs(coefficient)
                term = reduce(Mul, parts if parts and scale == 1 else [*parts, literal(scale)])
                join = Add if coefficient > 0 else Sub
                self._sums[key] = term if total is None else join(total, term)
            total = self._sums[key]
        assert total is not None
        return total

    def _factor(self, factor: Factor, dtype: str) -> PrimExpr:
        if (factor, dtype) not in self._expressions:
            if factor.leaf is not None:
                expr = factor.leaf.astype(dtype)
            else:
                operands = [self.expression(operand, dtype) for operand in factor.operands]
                build = _BUILDERS[factor.kind]
                expr = reduce(build, (reduce(build, chain) for chain in _chains(operands)))
            self._expressions[factor, dtype] = expr
        return self._expressions[factor, dtype]


def _chains(operands: list[T]) -> Iterator[list[T]]:
    """Splits operands into short runs, since a chain of hundreds is too deep to recurse over."""
    length = max(_LONGEST_CHAIN, math.isqrt(len(operands)))
    return (operands[start : start + length] for start in range(0, len(operands), length))


def _is_broadcast(node: object) -> bool:
    return isinstance(node, Call) and node.intrinsic == "broadcast_dim"
