"""The normal form of integer expressions: polynomials over opaque factors."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from tensel.tir.expr import PrimExpr

FactorKind = Literal["leaf", "floordiv", "floormod", "min", "max", "broadcast"]


@dataclass(frozen=True, eq=False)
class Factor:
    """What a polynomial cannot see into: a leaf expression, or an operation on polynomials.

    Factors are interned, so equal ones are identical. `order` sorts them the same way in every
    run; `serial` tells which was met later.
    """

    kind: FactorKind
    operands: tuple[Polynomial, ...]
    leaf: PrimExpr | None
    order: tuple[bool, str, int]

    @property
    def serial(self) -> int:
        return self.order[2]


Monomial = tuple[Factor, ...]


class Polynomial:
    """An immutable sum of monomials with integer coefficients, none of them 0."""

    __slots__ = ("terms",)

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = {monomial: c for monomial, c in terms.items() if c}

    @staticmethod
    def of(value: Polynomial | Factor | int) -> Polynomial:
        if isinstance(value, Polynomial):
            return value
        return Polynomial({(value,): 1} if isinstance(value, Factor) else {(): value})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __add__(self, other: Polynomial | int) -> Polynomial:
        terms = dict(self.terms)
        for monomial, coefficient in Polynomial.of(other).terms.items():
            terms[monomial] = terms.get(monomial, 0) + coefficient
        return Polynomial(terms)

    def __neg__(self) -> Polynomial:
        return self * -1

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return self + -other

    def __mul__(self, other: Polynomial | int) -> Polynomial:
        if isinstance(other, int):
            return Polynomial({monomial: c * other for monomial, c in self.terms.items()})
        terms: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                monomial = tuple(sorted(left + right, key=lambda factor: factor.order))
                terms[monomial] = terms.get(monomial, 0) + a * b
        return Polynomial(terms)

    @property
    def offset(self) -> int:
        """The constant term."""
        return self.terms.get((), 0)

    @property
    def constant(self) -> int | None:
        """The value, if there are no factors."""
        return None if any(self.terms) else self.offset

    @property
    def lone_factor(self) -> Factor | None:
        """The factor that this polynomial is, if it is nothing else."""
        factors = self.factors
        return factors[0] if factors and self.terms == {(factors[0],): 1} else None

    @property
    def factors(self) -> list[Factor]:
        return list(dict.fromkeys(factor for monomial in self.terms for factor in monomial))

    @property
    def content(self) -> int:
        """The greatest common divisor of the coefficients."""
        return math.gcd(*self.terms.values())

    def sorted_terms(self) -> list[tuple[Monomial, int]]:
        """The terms as one would write them: added ones first, large first, the constant last."""

        def rank(term: tuple[Monomial, int]) -> tuple[object, ...]:
            monomial, c = term
            return not monomial, c < 0, -len(monomial), -abs(c), [f.order for f in monomial]

        return sorted(self.terms.items(), key=rank)

    def linear_in(self, factor: Factor) -> tuple[Polynomial, Polynomial] | None:
        """`(slope, rest)` such that this is `slope * factor + rest`, unless `factor` is squared."""
        if any(monomial.count(factor) > 1 for monomial in self.terms):
            return None
        return self.divided_by_term((factor,), 1)

    def divided_by_term(self, monomial: Monomial, scale: int) -> tuple[Polynomial, Polynomial]:
        """The quotient of the terms that `scale * monomial` divides, and the other terms."""
        quotient, rest = {}, {}
        for term, coefficient in self.terms.items():
            reduced = _without(term, monomial)
            if reduced is not None and coefficient % scale == 0:
                quotient[reduced] = coefficient // scale
            else:
                rest[term] = coefficient
        return Polynomial(quotient), Polynomial(rest)

    def divided_by(self, divisor: Polynomial) -> tuple[Polynomial, Polynomial]:
        """`(quotient, rest)` such that this is `quotient * divisor + rest`, with a small rest."""
        lead, scale = divisor.sorted_terms()[0]
        quotient, _ = self.divided_by_term(lead, scale)
        rest = self - quotient * divisor
        return (quotient, rest) if len(rest.terms) < len(self.terms) else (ZERO, self)


def _without(term: Monomial, factors: Iterable[Factor]) -> Monomial | None:
    remaining = list(term)
    for factor in factors:
        if factor not in remaining:
            return None
        remaining.remove(factor)
    return tuple(remaining)


ZERO = Polynomial({})
ONE = Polynomial.of(1)
