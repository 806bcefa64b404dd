import math

import pytest

from tensel import tir
from tensel.testing import (
    is_binop_of_vars,
    is_binop_with_const,
    is_cast_of,
    is_imm,
    is_node,
    is_rand,
    is_var,
)

x, y = tir.Var("x", "int32"), tir.Var("y", "int32")
total, scaled, draw = x + y, x * 2, tir.rand("float32")
half = tir.const(0.5, "float32")


def test_a_matcher_returns_what_it_matched():
    assert is_node(total, tir.Add) is total
    assert is_cast_of(total.astype("float32"), tir.Add, "float32") is total
    assert is_imm(scaled.b, "int32", 2) is scaled.b
    assert is_var(x, "x") is x
    assert is_binop_of_vars(total, tir.Add, "x", "y") is total
    assert is_binop_with_const(scaled, tir.Mul, "x", 2) is scaled
    assert is_rand(draw) is draw


def test_a_draw_that_is_bound_to_its_place_is_a_draw():
    bound = tir.Call("float32", "tir.rand_at", [tir.const(0, "int64")])
    assert is_rand(bound) is bound


@pytest.mark.parametrize("value", [0.1, math.nan, -0.0, math.inf, 3])
def test_a_float_is_compared_as_its_dtype_holds_it(value):
    assert is_imm(constant := tir.const(value, "float16"), "float16", value) is constant


@pytest.mark.parametrize(
    ("matcher", "node", "arguments", "expected", "found"),
    [
        (is_node, total, [tir.Sub], "Sub", "Add (int32): x + y"),
        (is_node, None, [tir.For], "For", "NoneType: None"),
        (is_cast_of, total, [tir.Add, "int32"], "a cast of Add to int32", "Add (int32): x + y"),
        (is_cast_of, x.astype("int8"), [tir.Var, "int64"], "to int64", 'T.Cast("int8", x)'),
        (is_cast_of, x.astype("int8"), [tir.Add, "int8"], "a cast of Add", 'T.Cast("int8", x)'),
        (is_imm, x, ["int32", 2], "the int32 constant 2", "Var (int32): x"),
        (is_imm, 2, ["int32", 2], "the int32 constant 2", "int: 2"),
        (is_imm, scaled.b, ["int32", 3], "the int32 constant 3", "IntImm (int32): 2"),
        (is_imm, scaled.b, ["int32", 2.5], "the int32 constant 2.5", "IntImm (int32): 2"),
        (is_imm, scaled.b, ["int64", 2], "the int64 constant 2", "IntImm (int32): 2"),
        (is_imm, half, ["float64", 0.5], "the float64 constant 0.5", "T.float32(0.5)"),
        (is_imm, half * 0.0, ["float32", -0.0], "the float32 constant -0.0", "T.float32(0.0)"),
        (is_var, x, ["y"], "the variable y", "Var (int32): x"),
        (is_var, total, ["x"], "the variable x", "Add (int32): x + y"),
        (is_binop_of_vars, total, [tir.Mul, "x", "y"], "Mul of the variables x and y", "x + y"),
        (is_binop_of_vars, total, [tir.Add, "y", "x"], "Add of the variables y and x", "x + y"),
        (is_binop_of_vars, scaled, [tir.Mul, "x", "y"], "the variables x and y", "x * 2"),
        (is_binop_with_const, scaled, [tir.Add, "x", 2], "Add of the variable x", "x * 2"),
        (is_binop_with_const, scaled, [tir.Mul, "y", 2], "the variable y", "x * 2"),
        (is_binop_with_const, scaled, [tir.Mul, "x", 3], "the integer 3", "x * 2"),
        (is_binop_with_const, 2 * x, [tir.Mul, "x", 2], "the integer 2", "2 * x"),
        (is_rand, tir.exp(half), [], "a random draw", "Call (float32): T.exp"),
        (is_rand, draw * 2, [], "a random draw", "Mul (float32): T.rand"),
    ],
)
def test_a_matcher_fails_with_what_it_found(matcher, node, arguments, expected, found):
    with pytest.raises(AssertionError) as failure:
        matcher(node, *arguments)
    before, _, after = str(failure.value).partition(", but found ")
    assert expected in before
    assert found in after
