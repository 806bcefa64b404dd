import numpy as np
import pytest

import tensel
from tensel import te, tir


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name, base, count", [("log2", 2, 100), ("log10", 10, 10)])
def test_the_logarithm_of_a_power_is_exact(name, base, count, dtype):
    values = np.array([*(float(base**power) for power in range(count)), 0, np.inf, 3], dtype)
    x, result = te.placeholder(values.shape, dtype), np.zeros_like(values)
    y = te.compute(x.shape, lambda i: getattr(tir, name)(x[i]))
    tensel.compile(te.create_prim_func([x, y]))(values, result)
    assert result[:-1].tolist() == [*range(count), -np.inf, np.inf]
    np.testing.assert_allclose(result[-1], getattr(np, name)(3), rtol=1e-6)
