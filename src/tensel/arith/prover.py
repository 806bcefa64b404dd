"""Proofs that a polynomial is not negative, from the ranges of its factors and known facts."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from tensel.arith.polynomial import ZERO, Factor, Polynomial
from tensel.ir import dtype as dtypes
from tensel.tir.expr import Cast, SizeVar

# Ends are integers, or infinite.
Interval = tuple[float, float]

_ANYTHING: Interval = (-math.inf, math.inf)

# A proof that takes more steps than this is given up, so no query is slow.
_STEPS = 48


@dataclass
class Knowledge:
    """Polynomials known not to be negative, and the constant ranges they imply for factors."""

    facts: list[Polynomial] = field(default_factory=list)
    ranges: dict[Factor, Interval] = field(default_factory=dict)

    def copy(self) -> Knowledge:
        return Knowledge(list(self.facts), dict(self.ranges))


class Prover:
    """Sound and incomplete: a failed proof says nothing."""

    def __init__(self) -> None:
        self.knowledge = Knowledge()
        self._intervals: dict[Factor, Interval] = {}
        self._steps_left = 0

    def restore(self, knowledge: Knowledge) -> None:
        self.knowledge = knowledge
        self._intervals = {}

    def assume_nonnegative(self, fact: Polynomial) -> None:
        if self.interval(fact)[0] >= 0:
            return
        for monomial, scale in fact.terms.items():
            # scale * monomial >= -rest bounds the monomial wherever the rest is bounded.
            slack = self.interval(fact - Polynomial({monomial: scale}))[1]
            if slack == math.inf or not monomial:
                continue
            limit = int(slack) // abs(scale)
            if len(monomial) == 1:
                self._narrow(monomial[0], (-limit, math.inf) if scale > 0 else (-math.inf, limit))
            elif scale > 0 > limit and all(self._factor_interval(f)[0] >= 0 for f in monomial):
                for factor in monomial:
                    self._narrow(factor, (1, math.inf))
        if self.interval(fact)[0] < 0:
            self.knowledge.facts.append(fact)

    def _narrow(self, factor: Factor, interval: Interval) -> None:
        ranges = self.knowledge.ranges
        ranges[factor] = _intersect(ranges.get(factor, _ANYTHING), interval)
        self._intervals = {}

    def interval(self, polynomial: Polynomial) -> Interval:
        """Constant bounds, both inclusive."""
        low: float = 0
        high: float = 0
        for monomial, coefficient in polynomial.terms.items():
            term: Interval = (coefficient, coefficient)
            for factor in monomial:
                term = _multiply(term, self._factor_interval(factor))
            low, high = low + term[0], high + term[1]
        return low, high

    def _factor_interval(self, factor: Factor) -> Interval:
        if factor not in self._intervals:
            known = self.knowledge.ranges.get(factor, _ANYTHING)
            self._intervals[factor] = _intersect(known, self._natural_interval(factor))
        return self._intervals[factor]

    def _natural_interval(self, factor: Factor) -> Interval:
        if factor.kind == "leaf":
            if isinstance(factor.leaf, Cast) and not dtypes.is_float(factor.leaf.value.dtype):
                source = factor.leaf.value.dtype
                if dtypes.bits(source) < dtypes.bits(factor.leaf.dtype):
                    return dtypes.integer_range(source)
            return (0, math.inf) if isinstance(factor.leaf, SizeVar) else _ANYTHING
        lows, highs = zip(*map(self.interval, factor.operands), strict=True)
        match factor.kind:
            case "min":
                return min(lows), min(highs)
            case "max":
                return max(lows), max(highs)
            case "broadcast":
                return (max(lows) if min(lows) > 0 else 0), max(0, *highs)
        # A divisor is never 0 where the result is used.
        least, greatest = max(lows[1], 1), max(highs[1], 1)
        if lows[1] < 0:
            return (lows[1] + 1, greatest - 1) if factor.kind == "floormod" else _ANYTHING
        if factor.kind == "floormod":
            return 0, min(greatest - 1, highs[0] if lows[0] >= 0 else math.inf)
        return (
            _floor_divide(lows[0], greatest if lows[0] >= 0 else least),
            _floor_divide(highs[0], least if highs[0] >= 0 else greatest),
        )

    def is_nonnegative(self, goal: Polynomial) -> bool:
        self._steps_left = _STEPS
        return self._prove(goal, depth=6)

    def _prove(self, goal: Polynomial, depth: int) -> bool:
        low, high = self.interval(goal)
        if low >= 0:
            return True
        self._steps_left -= 1
        if high < 0 or depth == 0 or self._steps_left < 0:
            return False
        options = list(self._reductions(goal))
        if any(all(self.interval(part)[0] >= 0 for part in parts) for parts in options):
            return True
        return any(all(self._prove(part, depth - 1) for part in parts) for parts in options)

    def _reductions(self, goal: Polynomial) -> Iterator[list[Polynomial]]:
        """Lists of simpler goals, any one list of which implies `goal`."""
        for factor in sorted(goal.factors, key=lambda factor: -factor.serial):
            if (split := goal.linear_in(factor)) is None:
                continue
            slope, rest = split
            low, high = self.interval(slope)
            sign = 1 if low >= 0 else -1 if high <= 0 else 0
            if sign:
                yield from self._by_facts(goal, factor, slope * sign, sign)
            yield from self._by_definition(factor, slope, rest, sign)

    def _by_facts(
        self, goal: Polynomial, factor: Factor, magnitude: Polynomial, sign: int
    ) -> Iterator[list[Polynomial]]:
        """Subtracts a multiple of a fact, chosen so that `factor` cancels."""
        for fact in reversed(self.knowledge.facts):
            split = fact.linear_in(factor)
            if split is None or split[0] == ZERO:
                continue
            weight = split[0] * sign
            if weight == magnitude:
                yield [goal - fact]
            elif (scale := weight.constant) is not None and scale > 0:
                yield [goal * scale - fact * magnitude + (scale - 1)]
        end = self.knowledge.ranges.get(factor, _ANYTHING)[0 if sign > 0 else 1]
        if abs(end) != math.inf and magnitude.constant is None:
            yield [goal - magnitude * sign * (Polynomial.of(factor) - int(end))]

    def _by_definition(
        self, factor: Factor, slope: Polynomial, rest: Polynomial, sign: int
    ) -> Iterator[list[Polynomial]]:
        if factor.kind in ("min", "max"):
            cases = [slope * operand + rest for operand in factor.operands]
            if sign == (1 if factor.kind == "max" else -1):
                yield from ([case] for case in cases)
            else:
                yield cases
        elif factor.kind in ("floordiv", "floormod") and sign:
            a, b = factor.operands
            if self.interval(b)[0] < 0:
                return
            if factor.kind == "floormod":
                yield [rest if sign > 0 else slope * (b - 1) + rest]
            else:
                # b * (a // b) lies in [a - b + 1, a], and b * goal > -b means goal >= 0.
                yield [slope * (a - b + 1 if sign > 0 else a) + rest * b + b - 1]


def _intersect(a: Interval, b: Interval) -> Interval:
    return max(a[0], b[0]), min(a[1], b[1])


def _multiply(a: Interval, b: Interval) -> Interval:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def _floor_divide(a: float, b: float) -> float:
    if abs(a) == math.inf:
        return a
    return (0 if a >= 0 else -1) if b == math.inf else a // b
