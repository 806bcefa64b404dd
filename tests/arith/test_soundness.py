"""Whatever the analyzer says of a random expression must hold at random points."""

import random

import pytest

from tensel import tir
from tensel.arith import Analyzer
from tensel.tir.expr import BinaryOp
from tensel.tir.op import broadcast_dim

VARIABLES = [
    *(tir.Var(name, "int64") for name in "xy"),
    *(tir.SizeVar(name, "int64") for name in "nm"),
]
BUILDERS = [
    *[tir.Add, tir.Sub, tir.Mul, tir.FloorDiv, tir.FloorMod] * 2,
    *[tir.Min, tir.Max, tir.Div, tir.Mod, broadcast_dim],
    lambda a, b: tir.Add(tir.Mul(tir.FloorDiv(a, b), b), tir.FloorMod(a, b)),
]


def evaluate(expr, point):
    """Raises `ArithmeticError` where the analyzer promises nothing."""
    match expr:
        case tir.IntImm():
            return expr.value
        case tir.Var():
            return point[expr]
        case tir.Not():
            return not evaluate(expr.a, point)
        case tir.Select(condition, a, b):
            return evaluate(a if evaluate(condition, point) else b, point)
        case BinaryOp(a, b):
            return type(expr).evaluate(evaluate(a, point), evaluate(b, point))
    dims = [evaluate(arg, point) for arg in expr.args]
    if min(dims) < 0:
        raise ArithmeticError("a negative dimension")
    return min(dims) and max(dims)


def integer(rng, depth):
    constant = tir.const(rng.choice([-4, -3, -2, -1, 0, 1, 2, 3, 4, 6, 8, 12]), "int64")
    if depth == 0:
        return rng.choice([*VARIABLES, constant, constant])
    a, b = integer(rng, depth - 1), rng.choice([constant, integer(rng, rng.randrange(depth))])
    if rng.random() < 0.05:
        return tir.Select(condition(rng, depth - 1), a, b)
    return rng.choice(BUILDERS)(a, b)


def condition(rng, depth):
    if (chance := rng.random()) < 0.1:
        return tir.Not(condition(rng, depth))
    if chance < 0.25 and depth:
        return rng.choice([tir.And, tir.Or])(condition(rng, depth - 1), condition(rng, depth - 1))
    compare = rng.choice([tir.EQ, tir.NE, tir.LT, tir.LE, tir.GT, tir.GE])
    return compare(integer(rng, depth), integer(rng, rng.randint(0, depth)))


def informed_analyzer(rng):
    analyzer = Analyzer()
    facts = [condition(rng, rng.randint(0, 2)) for _ in range(rng.randint(0, 2))]
    for fact in facts:
        analyzer.assume(fact)
    return analyzer, facts


def samples(rng, facts, expr):
    """Points at which the facts hold and `expr` is defined, each with its value."""
    for _ in range(24):
        point = {v: rng.randint(0 if isinstance(v, tir.SizeVar) else -7, 7) for v in VARIABLES}
        try:
            holds, value = all(evaluate(fact, point) for fact in facts), evaluate(expr, point)
        except ArithmeticError:
            continue
        if holds:
            yield point, value


@pytest.mark.parametrize("seed", range(3))
def test_a_simplified_expression_keeps_its_value_and_its_bounds(seed):
    rng, checked = random.Random(seed), 0
    for _ in range(300):
        analyzer, facts = informed_analyzer(rng)
        expr = integer(rng, rng.randint(1, 4))
        simpler, (low, high) = analyzer.simplify(expr), analyzer.const_int_bound(expr)
        for point, value in samples(rng, facts, expr):
            assert low <= evaluate(simpler, point) == value <= high, (facts, expr, point)
            checked += 1
    assert checked > 2000


@pytest.mark.parametrize("seed", range(3))
def test_no_falsehood_is_proved(seed):
    rng, checked = random.Random(seed), 0
    for _ in range(400):
        analyzer, facts = informed_analyzer(rng)
        claim = condition(rng, rng.randint(0, 2))
        for side in claim, tir.Not(claim):
            if analyzer.can_prove(side):
                for point, holds in samples(rng, facts, side):
                    assert holds, (facts, side, point)
                    checked += 1
    assert checked > 500
