"""Boolean rules that need no assumptions. Operands are already simplified."""

from __future__ import annotations

from collections.abc import Hashable

from tensel.ir import dtype as dtypes
from tensel.ir.structural import exact_key
from tensel.tir.expr import (
    EQ,
    GE,
    GT,
    LE,
    LT,
    NE,
    And,
    Comparison,
    Logical,
    Not,
    Or,
    PrimExpr,
    const,
)

Kind = type[Comparison]

NEGATION: dict[Kind, Kind] = {EQ: NE, NE: EQ, LT: GE, GE: LT, GT: LE, LE: GT}

# A comparison of integers is the set of the outcomes that it accepts.
_LESS, _EQUAL, _GREATER = 1, 2, 4
_OUTCOMES: dict[Kind, int] = {
    LT: _LESS,
    EQ: _EQUAL,
    GT: _GREATER,
    LE: _LESS | _EQUAL,
    GE: _GREATER | _EQUAL,
    NE: _LESS | _GREATER,
}
_BY_OUTCOMES = {outcomes: kind for kind, outcomes in _OUTCOMES.items()}
_MIRROR: dict[Kind, Kind] = {LT: GT, GT: LT, LE: GE, GE: LE, EQ: EQ, NE: NE}


def negate(condition: PrimExpr) -> PrimExpr:
    """`not condition`, pushed inward: `not (a < b and c)` is `b <= a or not c` for integers."""
    match condition:
        case Not(a=a):
            return a
        case Logical(a, b):
            return (Or if isinstance(condition, And) else And)(negate(a), negate(b))
        # With NaN, an ordering and its opposite are both false.
        case Comparison(a, b) if isinstance(condition, EQ | NE) or not dtypes.is_float(a.dtype):
            kind = NEGATION[type(condition)]
            return _MIRROR[kind](b, a) if kind in (GT, GE) else kind(a, b)
    return Not.of(condition)


def merge_comparisons(kind: type[Logical], terms: list[PrimExpr]) -> list[PrimExpr]:
    """Merges comparisons of the same two integers: `x < y or x == y` becomes `x <= y`."""
    merged: list[PrimExpr] = []
    places: dict[Hashable, tuple[int, bool]] = {}
    for term in terms:
        if isinstance(term, Comparison) and not dtypes.is_float(term.a.dtype):
            a, b = exact_key(term.a), exact_key(term.b)
            at, is_mirrored = places.get((a, b), (len(merged), False))
            if at < len(merged) and isinstance(first := merged[at], Comparison):
                second = _MIRROR[type(term)] if is_mirrored else type(term)
                outcomes = kind.evaluate(_OUTCOMES[type(first)], _OUTCOMES[second])
                both = _BY_OUTCOMES.get(outcomes)
                merged[at] = both(first.a, first.b) if both else const(bool(outcomes))
                continue
            places[b, a], places[a, b] = (len(merged), True), (len(merged), False)
        merged.append(term)
    return merged
