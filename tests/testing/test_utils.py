import numpy as np
import pytest

from tensel import tir
from tensel.testing import assert_prim_expr_equal, check_numerical_grads

X, Y = np.array([[0.5, -2.0, 3.0]]), np.array(1.5)


def loss(x, y):
    return np.sum(x * x * y)


def test_right_gradients_pass_by_position_and_by_name():
    check_numerical_grads(loss, [X, Y], [2 * X * Y, np.sum(X * X)])
    check_numerical_grads(loss, {"y": Y, "x": X}, {"x": 2 * X * Y})


def test_a_sharp_curve_gets_a_more_exact_formula():
    check_numerical_grads(lambda x: np.sin(900 * x), [np.array(0.0)], [np.array(900.0)], rtol=0.01)


@pytest.mark.parametrize(
    "gradient, error, message",
    [
        (2 * X, AssertionError, "input 0 is off by"),
        (2 * X[0] * Y, AssertionError, r"has shape \(3,\), not \(1, 3\)"),
        (X * np.nan, ValueError, "NaN or infinity"),
    ],
)
def test_wrong_gradients_fail(gradient, error, message):
    with pytest.raises(error, match=message):
        check_numerical_grads(loss, [X, Y], [gradient])


def test_expressions_must_be_provably_equal():
    n = tir.Var("n")
    assert_prim_expr_equal(n + n, 2 * n)
    with pytest.raises(ValueError, match="cannot prove"):
        assert_prim_expr_equal(n, 2 * n)
