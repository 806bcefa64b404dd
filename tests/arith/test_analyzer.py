import pytest

from tensel import tir
from tensel.arith import Analyzer
from tensel.ir import assert_structural_equal
from tensel.ir.traversal import substitute
from tensel.tir.expr import BinaryOp
from tensel.tir.op import broadcast_dim, product

x, y = tir.Var("x", "int64"), tir.Var("y", "int64")
n, m = tir.SizeVar("n", "int64"), tir.SizeVar("m", "int64")
f = tir.Var("f", "float32")


@pytest.mark.parametrize(
    ("expr", "simplest"),
    [
        ((x + y) * (x - y) + y * y, x * x),
        (y + x - 1 + 1, x + y),
        ((x * 8 + 3) // 4, x * 2),
        ((x * 8 + 3) % 4 + y, y + 3),
        (x // 4 * 4 + x % 4, x),
        (x // 2 // 3, x // 6),
        (x % 8 % 4, x % 4),
        (n * m * 12 // (m * 4), n * 3),
        (tir.min(x + 1, x), x),
        (tir.max(tir.max(x, y), x), tir.max(x, y)),
        (tir.max(n, 0), n),
        (tir.truncdiv(n, 2), n // 2),
        (broadcast_dim(broadcast_dim(n, 1), n), n),
        (tir.Select(n >= 0, x, y), x),
        (f + (x - x).astype("float32"), f + 0.0),
    ],
    ids=str,
)
def test_integer_expressions_reach_their_normal_form(expr, simplest):
    assert_structural_equal(Analyzer().simplify(expr), simplest)


@pytest.mark.parametrize(
    "expr",
    [f - f, f * 0, f != f, tir.truncdiv(x, 2), tir.max(x, 0), tir.Var("b", "int8") * 2 // 2],
    ids=str,
)
def test_what_nan_signs_or_wrapping_could_change_is_left_alone(expr):
    assert_structural_equal(Analyzer().simplify(expr), expr)


@pytest.mark.parametrize(
    ("condition", "verdict"),
    [
        (n * m >= 0, True),
        (x % 4 < 4, True),
        (x // 4 * 4 <= x, True),
        (tir.min(n, 512) <= n, True),
        (n < 0, False),
        (x * 2 == y * 2 + 1, False),
        (x >= 0, None),
        (n > 0, None),
        (tir.min(n, 512) == n, None),
    ],
    ids=str,
)
def test_a_verdict_is_yes_no_or_unknown(condition, verdict):
    assert Analyzer().decide(condition) is verdict


def test_ranges_bound_an_index():
    analyzer = Analyzer()
    analyzer.bind(x, tir.Range(n))
    analyzer.bind(y, tir.Range(m))
    assert analyzer.can_prove(x * m + y < n * m)
    assert analyzer.can_prove_equal((x * m + y) // m, x)
    assert not analyzer.can_prove(x * m + y + 1 < n * m)


def test_a_bound_value_is_substituted():
    analyzer = Analyzer()
    analyzer.bind(x, n + 1)
    assert_structural_equal(analyzer.simplify(x - 1), n)


def test_a_scope_forgets_what_was_stated_inside():
    analyzer, clipped = Analyzer(), tir.min(n, 512)
    with analyzer.constraint_scope(n <= 512):
        analyzer.bind(x, 3)
        assert analyzer.simplify(clipped) is n
    assert isinstance(analyzer.simplify(clipped), tir.Min)
    assert analyzer.simplify(x) is x


def test_negations_and_inequalities_are_facts_too():
    analyzer = Analyzer()
    analyzer.assume(~((x < 2) | (x > 9)) & (n != 0))
    assert analyzer.const_int_bound(x * 2 + 1) == (5, 19)
    assert analyzer.const_int_bound(n) == (1, 2**63 - 1)


def test_a_linear_expression_splits_into_slope_and_rest():
    assert_structural_equal(Analyzer().split_linear(x * n + x + y, x), (n + 1, y))
    assert Analyzer().split_linear(x * x, x) is None
    assert Analyzer().split_linear(x // 2, x) is None


def test_the_range_over_loops_follows_each_slopes_sign():
    loops = {x: tir.Range(tir.const(4, "int64")), y: tir.Range(tir.const(3, "int64"))}
    covered = Analyzer().range_over(n + x * 8 - y, loops)
    assert_structural_equal(covered, tir.Range.from_min_extent(n - 2, 27))
    assert Analyzer().range_over(x * tir.Var("sign", "int64"), loops) is None


def test_divisors_whose_product_would_wrap_stay_apart():
    size = tir.SizeVar("size", "int64")
    quotient = size // 2**60 // 4096
    assert Analyzer().simplify(quotient) == quotient


def test_the_two_parts_of_a_slice_add_up_to_the_whole():
    size = tir.SizeVar("size", "int64")
    assert Analyzer().simplify(tir.max(size - 1, 0) + tir.min(size, 1)) is size


def test_a_product_of_sums_is_not_a_deep_expression():
    def depth(expr):
        return 1 + max(depth(expr.a), depth(expr.b)) if isinstance(expr, BinaryOp) else 0

    sizes = [tir.SizeVar(f"n{index}", "int64") for index in range(12)]
    volume = product(a + b - 1 for a, b in zip(sizes[::2], sizes[1::2], strict=True))
    expanded = Analyzer().simplify(volume)
    assert depth(expanded) < 70  # It has 3**6 terms.
    assert (
        Analyzer().simplify(substitute(expanded, dict.fromkeys(sizes, tir.const(2, "int64")))).value
        == 3**6
    )
