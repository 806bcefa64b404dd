import pytest

from tensel import tir
from tensel.arith import Analyzer, ConstIntBound, ModularSet
from tensel.error import ModelError
from tensel.testing import is_imm

x, y, z, w = (tir.Var(name, "int32") for name in "xyzw")
NEG_INF, POS_INF = ConstIntBound.NEG_INF, ConstIntBound.POS_INF


@pytest.mark.parametrize(
    ("expr", "bounds"),
    [
        (x * y + 1, (-89, 111)),
        (x // y, (-3, 2)),
        (tir.truncdiv(x, y), (-2, 2)),
        (tir.truncdiv(y, x), (-10, 10)),
        (x % y, (0, 9)),
        (y % x, (-8, 10)),
        (tir.truncmod(x, y), (-9, 9)),
        (tir.min(z, y), (NEG_INF, 4)),
        (1 - z, (-3, POS_INF)),
        (z * x, (NEG_INF, POS_INF)),
        (tir.Select(x > 1, (y < 5).astype("int32"), y + 1), (0, 11)),
        (x >> y, (-1, 0)),
        (x & y, (0, 10)),
        (y | 16, (0, 31)),
        (tir.Let(w, y * 2, w + 1), (9, 21)),
        (tir.Ramp(y, -2, 4), (-2, 10)),
        (x.astype("uint8"), (0, 255)),
        ((w % 3).astype("uint8"), (0, 2)),
        (w, (-(2**31), 2**31 - 1)),
        (tir.Var("wide", "int64"), (NEG_INF, POS_INF)),
        (tir.SizeVar("n", "int32"), (0, POS_INF)),
    ],
    ids=str,
)
def test_bounds_follow_from_those_of_the_variables(expr, bounds):
    analyzer = Analyzer()
    for var, ends in (x, (-9, 11)), (y, (4, 10)), (z, (NEG_INF, 4)):
        analyzer.update(var, ConstIntBound(*ends))
    assert analyzer.const_int_bound(expr) == bounds


@pytest.mark.parametrize(
    ("expr", "coeff", "base"),
    [
        (x * 6 + y * 4 - 1, 2, 1),
        ((x * 4 + 2) * (y * 6 + 1), 4, 2),
        ((x * 4 + 2) >> 1, 2, 1),
        ((x * 4 + 3) % 8, 4, 3),
        (tir.truncmod(x * 4 + 3, 8), 4, 3),
        (tir.truncdiv(x * 4 + 1, 2), 1, 0),
        (tir.max(x * 3 + 1, y * 9 + 4), 3, 1),
        (tir.Select(x > 0, x * 6 + 1, y * 9 + 4), 3, 1),
        ((x * 16 + y * 4) & 31, 4, 0),
        (tir.Var("u", "uint8") * 3, 1, 0),
        (x - x + 5, 0, 5),
    ],
    ids=str,
)
def test_divisibility_follows_from_the_form(expr, coeff, base):
    assert Analyzer().modular_set(expr) == ModularSet(coeff, base)


def test_known_remainders_combine_and_last_for_their_scope():
    analyzer = Analyzer()
    analyzer.update(x, ModularSet(3, 2))
    with analyzer.constraint_scope((x % 5 == 3) & (tir.truncmod(x, 7) == 2)):
        assert analyzer.modular_set(x) == (105, 23)
        is_imm(analyzer.simplify(x % 15), "int32", 8)
        assert analyzer.can_prove(x != 0)
    assert analyzer.modular_set(x) == (3, 2)


def test_an_override_withdraws_what_followed_from_the_old_statement():
    analyzer = Analyzer()
    analyzer.update(x, ConstIntBound(0, 4))
    analyzer.bind(y, tir.Range(x))
    with analyzer.constraint_scope():
        analyzer.update(x, ConstIntBound(0, 100), override=True)
        assert analyzer.const_int_bound(y) == (0, 99)
    assert analyzer.const_int_bound(y) == (0, 3)
    analyzer.bind(y, -5, allow_override=True)
    assert analyzer.const_int_bound(x + y) == (-5, -1)


def test_floats_and_conditions_can_be_bound():
    analyzer, f, s = Analyzer(), tir.Var("f", "float64"), tir.Var("s", "bool")
    analyzer.bind(f, 0.1)
    analyzer.bind(s, f > 0)
    is_imm(analyzer.rewrite_simplify(tir.Select(s, f * 2, f)), "float64", 0.2)
    is_imm(analyzer.canonical_simplify(~s), "bool", False)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda a: a.const_int_bound(x / 2.0), "not of float32"),
        (lambda a: a.modular_set(x / 2.0), "not of float32"),
        (lambda a: a.bind(x + 1, 3), "expected a variable, not x \\+ 1"),
        (lambda a: a.update(x, (0, 4)), "ConstIntBound or a ModularSet, not tuple"),
        (lambda a: a.update(x, ConstIntBound(4, 0)), "no value of x"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(ModelError, match=message):
        mistake(Analyzer())
