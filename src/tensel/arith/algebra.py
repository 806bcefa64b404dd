"""Rewrite rules for division, remainder, minimum and maximum of polynomials.

Each operation simplifies as far as its rules go, and leaves the rest as an opaque `Factor`. For
example, `(8*i + j) // 4` becomes `2*i + j // 4`, and just `2*i` if `0 <= j < 4` is known. In the
rules, `//` and `%` round down, while `div` and `mod` round toward zero. A divisor is never the
constant 0, because `Integers` keeps such a division as a leaf.
"""

from __future__ import annotations

import math
from collections.abc import Hashable

from tensel.arith.knowledge import Knowledge
from tensel.arith.polynomial import ONE, QUOTIENT_OF, ZERO, Factor, FactorKind, Polynomial
from tensel.arith.prover import Prover
from tensel.ir.structural import exact_key
from tensel.tir.expr import PrimExpr, Var

# Divisors merge only while their product is sure to fit in an int32.
LARGEST_DIVISOR = 2**31 - 1


class Algebra:
    """Builds the non-polynomial operations in simplified form, and interns their factors."""

    def __init__(self, knowledge: Knowledge, prover: Prover) -> None:
        self.known = knowledge
        self._prover = prover
        self._factors: dict[Hashable, Factor] = {}

    def leaf(self, expr: PrimExpr) -> Factor:
        """The factor for an opaque expression, such as a variable or a load."""
        key = id(expr) if isinstance(expr, Var) else exact_key(expr)
        if key not in self._factors:
            is_var = isinstance(expr, Var)
            name = expr.name if isinstance(expr, Var) else ""
            self._factors[key] = Factor("leaf", (), expr, (not is_var, name, len(self._factors)))
        return self._factors[key]

    def settled(self, factor: Factor) -> Polynomial:
        """`factor` as a polynomial: a constant if its range holds only one value."""
        low, high = self.known.factor_interval(factor)
        return Polynomial.of(int(low) if low == high else factor)

    def _operation(self, kind: FactorKind, *operands: Polynomial) -> Polynomial:
        return self.settled(self._factor(kind, *operands))

    def _factor(self, kind: FactorKind, *operands: Polynomial) -> Factor:
        key = kind, operands
        if key not in self._factors:
            quotient = self._quotient(QUOTIENT_OF[kind], *operands) if kind in QUOTIENT_OF else None
            order = True, kind, len(self._factors)
            self._factors[key] = Factor(kind, operands, None, order, quotient)
        return self._factors[key]

    def _quotient(self, kind: FactorKind, a: Polynomial, b: Polynomial) -> Factor:
        """The quotient that belongs to the remainder of `a` by `b`.

        Factors are interned across scopes, so this must not depend on the current assumptions.
        """
        inner = a.lone_factor
        if inner and inner.kind == kind and _should_merge_divisors(inner.operands[1], b):
            return self._factor(kind, inner.operands[0], inner.operands[1] * b)
        return self._factor(kind, a, b)

    def _within(self, value: Polynomial, limit: Polynomial) -> bool:
        """Whether 0 <= value < limit."""
        nonnegative = self._prover.is_nonnegative
        return nonnegative(value) and nonnegative(limit - value - 1)

    def is_positive_divisor(self, divisor: Polynomial) -> bool:
        """Whether `divisor > 0`. Divisors are assumed nonzero, so proving `>= 0` is enough."""
        return divisor != ZERO and self._prover.is_nonnegative(divisor)

    def _reduce(self, a: Polynomial, b: Polynomial) -> tuple[Polynomial, Polynomial]:
        """`(quotient, rest)` with a = quotient*b + rest, taking out all evident multiples of b."""
        quotient, rest = a.divided_by(b)
        if (divisor := b.constant) is not None:
            low, high = self.known.interval(rest)
            settled = math.isfinite(high - low) and low // divisor == high // divisor
            whole = int(low) // divisor if settled else rest.offset // divisor
            return quotient + whole, rest - whole * divisor
        # A mirrored index: (i*n - j - 1) // n = i - 1, where 0 <= j < n
        if self.known.interval(rest)[1] < 0 and self._within(rest + b, b):
            return quotient - 1, rest + b
        return quotient, rest

    def _common_scale(
        self, a: Polynomial, b: Polynomial
    ) -> tuple[Polynomial, Polynomial, Polynomial, Polynomial] | None:
        """`(g, x, y, c)` with a = g*x + y and b = g*c, where y = 0, or 0 <= y < g and c > 0."""
        for scale in a.common_terms(b):
            (high, low), (cofactor, _) = self._reduce(a, scale), b.divided_by(scale)
            if low == ZERO or (self.is_positive_divisor(cofactor) and self._within(low, scale)):
                return scale, high, low, cofactor
        return None

    def _known_remainder(self, a: Polynomial, divisor: int | None) -> int | None:
        """`a % divisor`, if the known divisibility of `a` makes it a constant."""
        if not divisor:
            return None
        coeff, base = self.known.modular_set(a)
        return None if coeff % divisor else base % divisor

    def floordiv(self, a: Polynomial, b: Polynomial) -> Polynomial:
        divisor = b.constant
        if divisor is not None and divisor < 0:
            return self.floordiv(-a, -b)
        # (q*b + r) // b = q + r // b, and r // b = 0 if 0 <= r < b
        quotient, rest = self._reduce(a, b)
        if rest == ZERO or self._within(rest, b):
            return quotient
        # (g*x + y) // (g*c) = x // c
        if common := self._common_scale(rest, b):
            _, high, _, cofactor = common
            return quotient + self.floordiv(high, cofactor)
        varying = rest - rest.offset
        # (x + k) // b = x // b + (x % b + k) // b
        known = self._known_remainder(varying, divisor) if rest.offset else None
        if divisor and known is not None:
            return quotient + self.floordiv(varying, b) + (known + rest.offset) // divisor
        inner = varying.lone_factor
        if inner and inner.kind in ("floordiv", "floormod") and self.is_positive_divisor(b):
            x, c = inner.operands
            # (x // c + k) // b = (x + k*c) // (c*b)
            if inner.kind == "floordiv" and _should_merge_divisors(c, b):
                return quotient + self.floordiv(x + c * rest.offset, c * b)
            # x % (k*b) // b = x // b % k
            count, left = c.divided_by(b)
            is_digit = inner.kind == "floormod" and left == ZERO and not rest.offset
            if is_digit and self.is_positive_divisor(count):
                return quotient + self.floormod(self.floordiv(x, b), count)
        return quotient + self._operation("floordiv", rest, b)

    def floormod(self, a: Polynomial, b: Polynomial) -> Polynomial:
        divisor = b.constant
        if divisor is not None and divisor < 0:
            return -self.floormod(-a, -b)
        # (q*b + r) % b = r % b, and r % b = r if 0 <= r < b
        _, rest = self._reduce(a, b)
        if (known := self._known_remainder(rest, divisor)) is not None:
            return Polynomial.of(known)
        if rest == ZERO or self._within(rest, b):
            return rest
        # (g*x + y) % (g*c) = g * (x % c) + y
        if common := self._common_scale(rest, b):
            scale, high, low, cofactor = common
            return self.floormod(high, cofactor) * scale + low
        # (x % (k*b) + c) % b = (x + c) % b
        if (inner := (rest - rest.offset).lone_factor) and _is_remainder(inner, "floormod", b):
            return self.floormod(inner.operands[0] + rest.offset, b)
        return self._operation("floormod", rest, b)

    def _sign(self, value: Polynomial) -> int:
        """1 if `value >= 0`, -1 if `value <= 0`, and 0 if neither is known."""
        nonnegative = self._prover.is_nonnegative
        return 1 if nonnegative(value) else -1 if nonnegative(-value) else 0

    def truncdiv(self, a: Polynomial, b: Polynomial) -> Polynomial:
        # div(a, b) = sign(a) * sign(b) * (|a| // |b|)
        if (sign_b := self._sign(b)) and (sign_a := self._sign(a)):
            return self.floordiv(a * sign_a, b * sign_b) * (sign_a * sign_b)
        # div(a, -b) = -div(a, b)
        if (b.constant or 0) < 0:
            return -self.truncdiv(a, -b)
        # div(a, b) = a // b, if b divides a
        if self.floormod(a, b) == ZERO:
            return self.floordiv(a, b)
        # div(g*x, g*c) = div(x, c)
        if common := _common_divisor(a, b):
            return self.truncdiv(*common[1:])
        # div(div(x, c), b) = div(x, c*b)
        if (inner := a.lone_factor) and inner.kind == "truncdiv":
            x, c = inner.operands
            if _should_merge_divisors(c, b):
                return self.truncdiv(x, c * b)
        # div(mod(x, k*b), b) = mod(div(x, b), k)
        if (inner := a.lone_factor) and _is_remainder(inner, "truncmod", b):
            x, c = inner.operands
            return self.truncmod(self.truncdiv(x, b), c.divided_by(b)[0])
        return self._operation("truncdiv", a, b)

    def truncmod(self, a: Polynomial, b: Polynomial) -> Polynomial:
        # mod(a, b) = sign(a) * (|a| % |b|)
        if (sign_b := self._sign(b)) and (sign_a := self._sign(a)):
            return self.floormod(a * sign_a, b * sign_b) * sign_a
        # mod(a, -b) = mod(a, b)
        if (b.constant or 0) < 0:
            return self.truncmod(a, -b)
        # mod(a, b) = 0, if b divides a
        if self.floormod(a, b) == ZERO:
            return ZERO
        # mod(a, b) = a, if -b < a < b
        if self._within(a + b - 1, b * 2 - 1):
            return a
        # mod(g*x, g*c) = g * mod(x, c)
        if common := _common_divisor(a, b):
            return self.truncmod(*common[1:]) * common[0]
        # mod(mod(x, k*b), b) = mod(x, b)
        if (inner := a.lone_factor) and _is_remainder(inner, "truncmod", b):
            return self.truncmod(inner.operands[0], b)
        return self._operation("truncmod", a, b)

    def tighten(self, goal: Polynomial) -> Polynomial:
        """A polynomial, simpler if possible, that is negative exactly when `goal` is."""
        varying = goal - goal.offset
        # g*x + y >= 0 means x >= 0, where 0 <= y < g
        for scale in sorted({abs(c) for c in varying.terms.values()} | {varying.content})[::-1]:
            if scale > 1:
                high, low = self._reduce(goal, Polynomial.of(scale))
                least, greatest = self.known.interval(low)
                if least >= 0 and greatest < scale:
                    return self.tighten(high)
        # x // c >= k means x >= k*c
        for sign in 1, -1:
            inner = (varying * sign).lone_factor
            if inner and inner.kind == "floordiv" and (c := inner.operands[1].constant):
                x = inner.operands[0]
                return self.tighten(x * sign + goal.offset * c + (c - 1 if sign < 0 else 0))
        return goal

    def extremum(self, kind: FactorKind, a: Polynomial, b: Polynomial) -> Polynomial:
        """The "min" or "max" of two polynomials, flattened and without dominated operands."""
        sign = 1 if kind == "max" else -1

        def dominates(x: Polynomial, y: Polynomial) -> bool:
            return self._prover.is_nonnegative((x - y) * sign)

        for winner, loser in (a, b), (b, a):
            if dominates(winner, loser):
                return winner
        kept: list[Polynomial] = []
        for operand in _operands(kind, a) + _operands(kind, b):
            if not any(dominates(other, operand) for other in kept):
                kept = [other for other in kept if not dominates(operand, other)] + [operand]
        return self._commutative(kind, kept)

    def broadcast(self, *dims: Polynomial) -> Polynomial:
        """The dimension that `dims` broadcast to. Ones and repeats drop out, and a 0 gives 0."""
        operands = dict.fromkeys(each for dim in dims for each in _operands("broadcast", dim))
        operands.pop(ONE, None)
        if ZERO in operands:
            return ZERO
        constants = [c for operand in operands if (c := operand.constant) is not None]
        kept = [operand for operand in operands if operand.constant is None]
        if constants or not kept:
            kept.append(Polynomial.of(max(constants, default=1)))
        return self._commutative("broadcast", kept)

    def _commutative(self, kind: FactorKind, operands: list[Polynomial]) -> Polynomial:
        """A commutative operation, with its operands in a canonical order."""

        def rank(operand: Polynomial) -> tuple[object, ...]:
            terms = [([f.order for f in monomial], c) for monomial, c in operand.sorted_terms()]
            return operand.constant is not None, terms

        if len(operands) == 1:
            return operands[0]
        return self._operation(kind, *sorted(operands, key=rank))


def _should_merge_divisors(first: Polynomial, second: Polynomial) -> bool:
    """Whether to rewrite x // first // second as x // (first*second).

    Only constants merge. A symbolic x // n // m stays, to share x // n with x // n % m.
    """
    constants = first.constant or 0, second.constant or 0
    return min(constants) > 0 and math.prod(constants) <= LARGEST_DIVISOR


def _common_divisor(
    a: Polynomial, b: Polynomial
) -> tuple[Polynomial, Polynomial, Polynomial] | None:
    """`(g, x, c)` with a = g*x and b = g*c, for a `g` other than 1."""
    for scale in [*a.common_terms(b), Polynomial.of(math.gcd(a.content, b.content))]:
        quotient, rest = a.divided_by(scale)
        if rest == ZERO and scale != ONE:
            return scale, quotient, b.divided_by(scale)[0]
    return None


def _is_remainder(factor: Factor, kind: FactorKind, b: Polynomial) -> bool:
    """Whether `factor` is a remainder of this kind, by a multiple of `b`."""
    return factor.kind == kind and factor.operands[1].divided_by(b)[1] == ZERO


def _operands(kind: FactorKind, polynomial: Polynomial) -> list[Polynomial]:
    """The operands of `polynomial` if it is an operation of this kind, or else itself."""
    factor = polynomial.lone_factor
    return list(factor.operands) if factor and factor.kind == kind else [polynomial]
