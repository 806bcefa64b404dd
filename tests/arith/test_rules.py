"""Conditions, choices, casts, shifts, integers that wrap, floats, vectors and draws."""

import math

import pytest

from tensel import tir
from tensel.arith import Analyzer
from tensel.ir import assert_structural_equal
from tensel.testing import check_expr_ir, is_cast_of, is_imm, is_node, is_rand

x, y, z = (tir.Var(name, "int32") for name in "xyz")
s, t = tir.Var("s", "bool"), tir.Var("t", "bool")
u, b, f = tir.Var("u", "uint8"), tir.Var("b", "int8"), tir.Var("f", "float32")
A = tir.decl_buffer(8, "int32", "A")
true, false, one = tir.const(True), tir.const(False), tir.const(1.0)


@pytest.mark.parametrize(
    ("expr", "simplest"),
    [
        (x + y < x + z, y < z),
        (x * 4 + 1 <= 9, x <= 2),
        (x // 4 < 3, x < 12),
        (x * 2 == y * 2, x == y),
        (~(x < y), y <= x),
        (~((x == y) & ~s), (x != y) | s),
        (s & t & s, s & t),
        (s & t & ~s, false),
        (s | ~s, true),
        (s & (s | t), s),
        (s == true, s),
        ((x < 5) & s & (x < 3), s & (x < 3)),
        ((x < 5) | (x < 3), x < 5),
        ((x < y) | (y == x), x <= y),
        ((x != 1) | (x != 2), true),
        ((x < y) & (y < z) & (z < x), false),
        ((f < 1) & ~(f < 1), false),
        ((x < y).astype("int32") == 0, y <= x),
        (tir.Select(s, x + 1, 1 + x), x + 1),
        (tir.Select(s, true, t), s | t),
        (tir.Select(x < y, tir.Select(x <= y, 1, 2), 3), tir.Select(x < y, 1, 3)),
        (tir.if_then_else(x < 8, A[tir.min(x, 7)], 0), tir.if_then_else(x < 8, A[x], 0)),
        (tir.abs(x) >= 0, true),
        (tir.Let(x, 2, x * y + x), y * 2 + 2),
        (x.astype("int64").astype("int32"), x),
        (b.astype("uint8").astype("int8"), b),
        ((x % 100).astype("int8").astype("int32"), x % 100),
        ((x % 100).astype("float32").astype("int32"), x % 100),
        (f.astype("float64").astype("float32"), f),
        (u.astype("int32") < 256, true),
        (x << 3 >> 1, x * 4),
        ((x >> 3 << 3) + (x & 7), x),
        (~x + x, tir.const(-1)),
        ((x | 0) ^ x, tir.const(0)),
        (tir.const(-8) >> 40, tir.const(-1)),
        (u >> 8, tir.const(0, "uint8")),
        (u * 16 * 16 + u, u),
        (u + 200 + 100, u + 44),
        (u % 16 * 4 // 4, u % 16),
        (b + 1 == b, false),
        (f * 1.0 / 1.0 - 0.0, f),
        (f + -0.0, f),
        (tir.max(f, f), f),
        (f < f, false),
        (one / 0.0 + 1.0, tir.const(math.inf)),
        (tir.max(one, math.nan), tir.const(math.nan)),
        (tir.sqrt(one + 3.0) > 1.5, true),
        (tir.const(1e20).astype("int8"), tir.const(127, "int8")),
        (tir.const(math.nan).astype("int32"), tir.const(0)),
        (tir.Ramp(x, 1, 4) * 2 + y, tir.Ramp(x * 2 + y, 2, 4)),
        (tir.Ramp(x * 4, 1, 4) // 4, tir.Broadcast(x, 4)),
        (tir.Ramp(x * 8 + 1, 2, 4) % 8, tir.Ramp(1, 2, 4)),
    ],
    ids=str,
)
def test_an_expression_simplifies(expr, simplest):
    assert_structural_equal(Analyzer().simplify(expr), simplest)


@pytest.mark.parametrize(
    "expr",
    [
        *(f + 0.0, f / f, f == f, f <= f, ~(f < 1), f + 1.0 + 2.0, (f < 1) | (f >= 1)),
        *(u + 1 > u, (u + 1) // 2, (b + 1).astype("int32"), u * 2 // 2),
        *(x.astype("int8").astype("int32"), x.astype("float32").astype("int32")),
        f.astype("float16").astype("float32"),
        tir.Ramp(x * 4 + 1, 1, 4) // 4,
        # Both sides are evaluated, so the clamp is still needed.
        tir.Select(x < 8, A[tir.min(x, 7)], 0),
        (x > 0) & (y // tir.max(x, 1) == z),
    ],
    ids=str,
)
def test_what_some_value_would_tell_apart_is_left_alone(expr):
    assert_structural_equal(Analyzer().simplify(expr), expr)


draw = tir.rand("float32")
digit = (draw * 9).astype("int32")


@pytest.mark.parametrize(
    "expr",
    [
        *(draw - draw, draw < draw, tir.min(draw, draw), digit - digit, digit + digit),
        *(digit == digit, (draw < 0.5) & (draw < 0.5), digit // 2 * 2 + digit % 2),
        *(digit * (x + y), tir.Let(f, draw, f * f), A[digit % 8] - A[digit % 8]),
    ],
    ids=str,
)
def test_draws_are_neither_merged_nor_repeated(expr):
    assert_structural_equal(Analyzer().simplify(expr), expr)
    assert not Analyzer().can_prove_equal(expr, expr)


def test_what_surrounds_a_draw_simplifies():
    analyzer = Analyzer()
    is_rand(analyzer.simplify(draw * 1.0))
    is_rand(is_cast_of(analyzer.simplify(digit + x - x), tir.Mul, "int32").a)
    check_expr_ir(is_node(analyzer.simplify(digit * (x + y + x)), tir.Mul).b, "x * 2 + y")


def test_a_fact_about_one_draw_says_nothing_of_the_next():
    analyzer = Analyzer()
    analyzer.assume((digit < 3) & (draw < 0.5))
    assert analyzer.decide(digit < 3) is analyzer.decide(draw < 0.5) is None
    analyzer.bind(x, digit)
    assert analyzer.simplify(x * 2 - x) is x
    assert analyzer.split_linear(digit * x, x) is None


def test_a_draw_that_is_bound_to_its_place_is_a_value_like_any_other():
    bound = tir.Call("float32", "tir.rand_at", [x]).astype("int32")
    is_imm(Analyzer().simplify(bound - bound), "int32", 0)
