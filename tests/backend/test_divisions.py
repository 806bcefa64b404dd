import numpy as np
import pytest

import tensel
from tensel import tir
from tensel.backend.lowering import lower
from tensel.error import ArgumentError
from tensel.ir.traversal import find_all
from tensel.script import from_source
from tensel.target import Target
from tensel.tir.expr import Division

SOURCE = """
@T.prim_func
def main(a: T.handle, b: T.handle):
    n = T.int64(is_size_var=True)
    m = T.int64(is_size_var=True)
    k = T.int64(is_size_var=True)
    x = T.match_buffer(a, (n, m), "int32")
    y = T.match_buffer(b, (k,), "int32")
    for t in range({extent}):
        for j in range(k):
            if x[0, 0] > 0:
                y[j] = y[j] * 3 + x[{row}, (t - 7) % m]
"""


def test_a_division_by_a_positive_size_leaves_the_inner_loop():
    function = from_source(SOURCE.format(extent="n * m", row="t // m"))
    outer, inner = find_all(lower(function, Target()), tir.For)
    assert find_all(outer, Division) and not find_all(inner, Division)
    model, x = tensel.compile(function), np.arange(1, 7, dtype=np.int32).reshape(2, 3)
    model(x, y := np.zeros(2, np.int32))
    assert y.tolist() == [np.polyval([x[t // 3, (t - 7) % 3] for t in range(6)], 3)] * 2
    model(np.ones((2, 0), np.int32), y)


def test_a_division_that_may_fail_stays_under_its_guard():
    model = tensel.compile(from_source(SOURCE.format(extent="n", row="t // (m - 1)")))
    y = np.zeros(2, np.int32)
    model(np.zeros((2, 1), np.int32), y)
    with pytest.raises(ArgumentError, match="division by zero"):
        model(np.ones((2, 1), np.int32), y)
