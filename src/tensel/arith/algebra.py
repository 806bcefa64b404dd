"""Division, remainder, minimum and maximum on polynomials, simplified as they are built."""

from __future__ import annotations

import math
from collections.abc import Hashable

from tensel.arith.polynomial import ONE, ZERO, Factor, FactorKind, Polynomial
from tensel.arith.prover import Prover
from tensel.ir.structural import exact_key
from tensel.tir.expr import PrimExpr, Var


class Algebra:
    """Makes factors. An operation becomes one only for the part that cannot be worked out."""

    def __init__(self, prover: Prover) -> None:
        self._prover = prover
        self._factors: dict[Hashable, Factor] = {}

    def leaf(self, expr: PrimExpr) -> Factor:
        key = exact_key(expr)
        if key not in self._factors:
            is_var = isinstance(expr, Var)
            name = expr.name if isinstance(expr, Var) else ""
            self._factors[key] = Factor("leaf", (), expr, (not is_var, name, len(self._factors)))
        return self._factors[key]

    def _operation(self, kind: FactorKind, *operands: Polynomial) -> Polynomial:
        key = kind, operands
        if key not in self._factors:
            self._factors[key] = Factor(kind, operands, None, (True, kind, len(self._factors)))
        return Polynomial.of(self._factors[key])

    def _within(self, value: Polynomial, limit: Polynomial) -> bool:
        """Whether 0 <= value < limit."""
        nonnegative = self._prover.is_nonnegative
        return nonnegative(value) and nonnegative(limit - value - 1)

    def _reduce(self, a: Polynomial, b: Polynomial) -> tuple[Polynomial, Polynomial]:
        """Takes whole multiples of `b` out of `a`: `(quotient, rest)`."""
        quotient, rest = a.divided_by(b)
        if (divisor := b.constant) is not None:
            low, high = self._prover.interval(rest)
            settled = math.isfinite(high - low) and low // divisor == high // divisor
            whole = int(low) // divisor if settled else rest.offset // divisor
            return quotient + whole, rest - whole * divisor
        return quotient, rest

    def _common_scale(self, a: Polynomial, divisor: int) -> tuple[int, Polynomial, Polynomial]:
        """`(g, high, low)` with a = g * high + low, 0 <= low < g and g dividing `divisor`."""
        for scale in sorted({math.gcd(c, divisor) for c in a.terms.values()}, reverse=True):
            high, low = self._reduce(a, Polynomial.of(scale))
            if scale > 1 and self._within(low, Polynomial.of(scale)):
                return scale, high, low
        return 1, a, ZERO

    def floordiv(self, a: Polynomial, b: Polynomial) -> Polynomial:
        divisor = b.constant
        if divisor == 0:
            return self._operation("floordiv", a, b)
        if divisor is not None and divisor < 0:
            return self.floordiv(-a, -b)
        quotient, rest = self._reduce(a, b)
        if rest == ZERO or self._within(rest, b):
            return quotient
        if divisor is not None:
            # (g*x + y) // (g*c) = x // c, where 0 <= y < g
            scale, high, _ = self._common_scale(rest, divisor)
            if scale > 1:
                return quotient + self.floordiv(high, Polynomial.of(divisor // scale))
            # (x // c + k) // d = (x + k*c) // (c*d), where c and d are positive and c*d fits
            inner = (rest - rest.offset).lone_factor
            if inner and inner.kind == "floordiv":
                x, c = inner.operands
                if 0 < (c.constant or 0) * divisor < 2**31:
                    return quotient + self.floordiv(x + c * rest.offset, c * divisor)
        return quotient + self._operation("floordiv", rest, b)

    def floormod(self, a: Polynomial, b: Polynomial) -> Polynomial:
        divisor = b.constant
        if divisor == 0:
            return self._operation("floormod", a, b)
        if divisor is not None and divisor < 0:
            return -self.floormod(-a, -b)
        _, rest = self._reduce(a, b)
        if rest == ZERO or self._within(rest, b):
            return rest
        if divisor is not None:
            # (g*x + y) % (g*c) = g * (x % c) + y, where 0 <= y < g
            scale, high, low = self._common_scale(rest, divisor)
            if scale > 1:
                return self.floormod(high, Polynomial.of(divisor // scale)) * scale + low
        # x % (k*b) % b = x % b
        inner = rest.lone_factor
        if inner and inner.kind == "floormod" and inner.operands[1].divided_by(b)[1] == ZERO:
            return self.floormod(inner.operands[0], b)
        return self._operation("floormod", rest, b)

    def recombine(self, polynomial: Polynomial) -> Polynomial:
        """Applies x // c * c + x % c = x wherever it makes quotients cancel."""
        for factor in polynomial.factors:
            if factor.kind == "floormod" and (split := polynomial.linear_in(factor)):
                slope, rest = split
                a, b = factor.operands
                quotient = self.floordiv(a, b)
                joined = slope * (a - b * quotient) + rest
                divisions = {f for f in quotient.factors if f.kind == "floordiv"} - {*a.factors}
                if divisions and divisions.isdisjoint(joined.factors):
                    return self.recombine(joined)
        return self._join_extrema(polynomial)

    def _join_extrema(self, polynomial: Polynomial) -> Polynomial:
        """Applies max(a, b) + min(a + c, b + c) = a + b + c, as for the two parts of a slice."""
        pairs = [f for f in polynomial.factors if len(f.operands) == 2]
        for high in (factor for factor in pairs if factor.kind == "max"):
            for low in (factor for factor in pairs if factor.kind == "min"):
                scale = polynomial.terms.get((high,))
                (a, b), (x, y) = high.operands, low.operands
                if scale and scale == polynomial.terms.get((low,)) and a - b in (x - y, y - x):
                    total = a + (y if a - b == x - y else x)
                    parts = Polynomial.of(high) + Polynomial.of(low)
                    return self._join_extrema(polynomial + (total - parts) * scale)
        return polynomial

    def extremum(self, kind: FactorKind, a: Polynomial, b: Polynomial) -> Polynomial:
        """The "min" or "max" of two polynomials, without the operands that cannot win."""
        sign = 1 if kind == "max" else -1

        def beats(x: Polynomial, y: Polynomial) -> bool:
            return self._prover.is_nonnegative((x - y) * sign)

        for winner, loser in (a, b), (b, a):
            if beats(winner, loser):
                return winner
        kept: list[Polynomial] = []
        for operand in _operands(kind, a) + _operands(kind, b):
            if not any(beats(other, operand) for other in kept):
                kept = [other for other in kept if not beats(operand, other)] + [operand]
        return self._symmetric(kind, kept)

    def broadcast(self, a: Polynomial, b: Polynomial) -> Polynomial:
        operands = dict.fromkeys(_operands("broadcast", a) + _operands("broadcast", b))
        operands.pop(ONE, None)
        if ZERO in operands:
            return ZERO
        constants = [c for operand in operands if (c := operand.constant) is not None]
        kept = [operand for operand in operands if operand.constant is None]
        if constants or not kept:
            kept.append(Polynomial.of(max(constants, default=1)))
        return self._symmetric("broadcast", kept)

    def _symmetric(self, kind: FactorKind, operands: list[Polynomial]) -> Polynomial:
        def rank(operand: Polynomial) -> tuple[object, ...]:
            terms = [([f.order for f in monomial], c) for monomial, c in operand.sorted_terms()]
            return operand.constant is not None, terms

        if len(operands) == 1:
            return operands[0]
        return self._operation(kind, *sorted(operands, key=rank))


def _operands(kind: FactorKind, polynomial: Polynomial) -> list[Polynomial]:
    factor = polynomial.lone_factor
    return list(factor.operands) if factor and factor.kind == kind else [polynomial]
