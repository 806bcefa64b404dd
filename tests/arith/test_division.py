"""What splitting and fusing leave, in floor and in truncating division."""

import pytest

from tensel import tir
from tensel.arith import Analyzer
from tensel.ir import assert_structural_equal
from tensel.testing import (
    check_expr_ir,
    is_binop_of_vars,
    is_binop_with_const,
    is_imm,
    is_node,
    is_var,
)

x, y, i, j, k = (tir.Var(name, "int32") for name in "xyijk")
n, m, p = (tir.SizeVar(name, "int32") for name in "nmp")

both_kinds = pytest.mark.parametrize(
    ("div", "mod"), [(tir.FloorDiv, tir.FloorMod), (tir.Div, tir.Mod)], ids=["floor", "trunc"]
)
extents = pytest.mark.parametrize(
    ("a", "b"), [(4, 2), (3, 5), (m, 4), (4, m), (m, p), (m + 1, p + 2)], ids=str
)


def inside(loops):
    analyzer = Analyzer()
    for var, extent in loops.items():
        analyzer.bind(var, tir.Range(extent))
    return analyzer


@both_kinds
@extents
def test_digits_of_either_sign_join_again(div, mod, a, b):
    simplify, low = Analyzer().simplify, mod(x, a)
    for high in div(div(x, a), b), div(x, a * b):
        for middle in mod(div(x, a), b), div(mod(x, a * b), a):
            is_var(simplify((high * b + middle) * a + low), "x")
            is_imm(simplify(middle * a + low - mod(x, a * b)), "int32", 0)
        is_var(simplify(high * a * b + mod(x, a * b)), "x")


@both_kinds
@extents
def test_a_fused_index_comes_apart(div, mod, a, b):
    analyzer, fused = inside({i: n, j: a, k: b}), (i * a + j) * b + k
    is_var(analyzer.simplify(div(fused, a * b)), "i")
    is_var(analyzer.simplify(mod(div(fused, b), a)), "j")
    is_var(analyzer.simplify(mod(fused, b)), "k")
    is_var(analyzer.simplify(div(i * b + (b - 1 - k), b)), "i")
    assert analyzer.can_prove(fused < n * a * b)
    assert inside({i: n * a * b}).can_prove(div(div(i, b), a) < n)


@both_kinds
@extents
def test_whole_tiles_and_tails_need_no_guard(div, mod, a, b):
    for size in n, x:
        tiles = div(size, b)
        assert inside({i: tiles, k: b}).can_prove(i * b + k < size)
        assert inside({k: mod(size, b)}).can_prove(tiles * b + k < size)
    tiles = div(n, b)
    assert inside({i: div(tiles, a), j: a, k: b}).can_prove((i * a + j) * b + k < n)
    assert inside({j: mod(tiles, a), k: b}).can_prove((div(tiles, a) * a + j) * b + k < n)


@both_kinds
def test_the_guard_of_a_masked_split_stays_until_the_factor_divides(div, mod):
    analyzer, guard = inside({i: div(n + 3, 4), j: 4}), i * 4 + j < n
    check_expr_ir(analyzer.simplify(guard & (i * 4 < n)), "i * 4 + j < n")
    with analyzer.constraint_scope(mod(n, 8) == 0):
        is_imm(analyzer.simplify(guard), "bool", True)
        is_var(analyzer.simplify(div(n + 3, 4) * 4), "n")


def test_a_guard_loses_the_loop_that_cannot_change_it():
    is_binop_with_const(inside({i: 5, j: 4}).simplify(i * 4 + j < 16), tir.LT, "i", 4)


@both_kinds
def test_common_factors_cancel(div, mod):
    simplify = Analyzer().simplify
    is_binop_with_const(simplify(div(x * y * 2, y * 4)), div, "x", 2)
    is_binop_with_const(simplify(div(div(x, 2), 3)), div, "x", 6)
    is_binop_with_const(simplify(mod(mod(x, 8), 4)), mod, "x", 4)
    is_binop_of_vars(simplify(x - div(x, y) * y), mod, "x", "y")
    is_imm(simplify(mod(x * 4 + y * 6, 2)), "int32", 0)


@pytest.mark.parametrize(
    "expr",
    [tir.Div(x * 4 + 1, 4), tir.Mod(x * 4 + 1, 4), tir.Div(x, 4) * 4 + x % 4, x // n // y],
    ids=str,
)
def test_rules_that_need_a_sign_wait_for_it(expr):
    assert_structural_equal(Analyzer().simplify(expr), expr)


def test_a_known_sign_turns_truncation_into_floor():
    analyzer = Analyzer()
    with analyzer.constraint_scope(x >= 0):
        is_imm(analyzer.simplify(tir.Mod(x * 4 + 1, 4)), "int32", 1)
    with analyzer.constraint_scope(x < 0):
        is_binop_with_const(analyzer.simplify(tir.Div(x * 4 + 1, 4)), tir.Add, "x", 1)


def test_the_least_integer_stays_a_divisor():
    remainder = is_node(Analyzer().simplify(n % -(2**31)), tir.FloorMod)
    is_binop_with_const(remainder, tir.FloorMod, "n", -(2**31))


@pytest.mark.parametrize("kind", [tir.FloorDiv, tir.FloorMod, tir.Div, tir.Mod])
@pytest.mark.parametrize("dividend", [x, 3])
def test_a_division_by_zero_stays_so_that_it_fails_when_it_runs(kind, dividend):
    assert_structural_equal(Analyzer().simplify(kind(dividend, y - y)), kind(dividend, 0))
