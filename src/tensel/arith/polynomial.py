"""The normal form of integer expressions: polynomials over opaque factors.

`(i + 1) * n + j // 4` has the factors `i`, `n` and `j // 4`, and the monomials `i*n`, `n` and `j //
4`. A monomial is a sorted tuple of factors, and the empty one holds the constant term.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import Literal

from tensel.tir.expr import PrimExpr

FactorKind = Literal[
    "leaf", "floordiv", "floormod", "truncdiv", "truncmod", "min", "max", "broadcast"
]

QUOTIENT_OF: dict[FactorKind, FactorKind] = {"floormod": "floordiv", "truncmod": "truncdiv"}

# The dtypes of indices and dimensions, which are taken never to overflow. The others wrap.
INDEX_DTYPES = ("int32", "int64")


@dataclass(frozen=True, eq=False)
class Factor:
    """An unknown of a polynomial: a leaf expression, or a non-polynomial operation on polynomials.

    Factors are interned, so equal ones are identical. `order` sorts them the same way in every run,
    and `serial` counts them in order of creation.
    """

    kind: FactorKind
    operands: tuple[Polynomial, ...]
    leaf: PrimExpr | None
    order: tuple[bool, str, int]
    # The quotient that goes with a remainder.
    quotient: Factor | None = None

    @property
    def serial(self) -> int:
        return self.order[2]


Monomial = tuple[Factor, ...]
_ORDER = attrgetter("order")


class Polynomial:
    """An immutable sum of monomials with integer coefficients, none of them 0."""

    __slots__ = ("_factors", "_hash", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms if all(terms.values()) else {m: c for m, c in terms.items() if c}
        self._factors: dict[Factor, None] | None = None
        self._hash: int | None = None

    @staticmethod
    def of(value: Factor | int) -> Polynomial:
        return Polynomial({(value,): 1} if isinstance(value, Factor) else {(): value})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __add__(self, other: Polynomial | int, sign: int = 1) -> Polynomial:
        added = ({(): other} if other else {}) if isinstance(other, int) else other.terms
        if not added:
            return self
        terms = self.terms.copy()
        for monomial, c in added.items():
            if total := terms.get(monomial, 0) + c * sign:
                terms[monomial] = total
            else:
                terms.pop(monomial, None)
        return Polynomial(terms)

    def __neg__(self) -> Polynomial:
        return self * -1

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return self.__add__(other, -1)

    def __mul__(self, other: Polynomial | int) -> Polynomial:
        if isinstance(other, int):
            return self if other == 1 else Polynomial({m: c * other for m, c in self.terms.items()})
        if len(other.terms) == 1 and () in other.terms:
            return self * other.terms[()]
        terms: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                monomial = left + right
                if left and right:
                    monomial = tuple(sorted(monomial, key=_ORDER))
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
        if len(self.terms) != 1:
            return None
        ((monomial, coefficient),) = self.terms.items()
        return monomial[0] if coefficient == len(monomial) == 1 else None

    @property
    def factors(self) -> dict[Factor, None]:
        """The factors, as a set in the order of the terms."""
        if self._factors is None:
            self._factors = {factor: None for monomial in self.terms for factor in monomial}
        return self._factors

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
        # `divided_by_term` would do, but it makes proofs about a tenth slower.
        slope, rest = {}, {}
        for monomial, coefficient in self.terms.items():
            if factor not in monomial:
                rest[monomial] = coefficient
            elif monomial.count(factor) > 1:
                return None
            else:
                at = monomial.index(factor)
                slope[monomial[:at] + monomial[at + 1 :]] = coefficient
        return Polynomial(slope), Polynomial(rest)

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
        if len(divisor.terms) == 1:
            return self.divided_by_term(*next(iter(divisor.terms.items())))
        lead, scale = divisor.sorted_terms()[0]
        quotient, _ = self.divided_by_term(lead, scale)
        rest = self - quotient * divisor
        return (quotient, rest) if len(rest.terms) < len(self.terms) else (ZERO, self)

    def common_terms(self, divisor: Polynomial) -> list[Polynomial]:
        """The gcd of each term with a single-term divisor, greatest first, leaving out 1."""
        if len(divisor.terms) != 1:
            return []
        ((whole, scale),) = divisor.terms.items()
        shared = {
            (tuple(dict.fromkeys(f for f in whole if f in monomial)), math.gcd(c, scale)): None
            for monomial, c in self.terms.items()
        }
        ranked = sorted(shared, key=lambda term: (-len(term[0]), -term[1]))
        return [Polynomial({monomial: c}) for monomial, c in ranked if monomial or c > 1]


def _without(term: Monomial, factors: Iterable[Factor]) -> Monomial | None:
    """`term` divided by `factors`, or None if it lacks one of them."""
    remaining = list(term)
    for factor in factors:
        if factor not in remaining:
            return None
        remaining.remove(factor)
    return tuple(remaining)


ZERO = Polynomial({})
ONE = Polynomial.of(1)
