import itertools
import math

import ml_dtypes
import numpy as np
import pytest
from programs import elementwise, graph, n, runnable_targets, tensor

import tensel
from tensel import relax, te, tir
from tensel.error import ArgumentError
from tensel.relax import op

FUNCTIONS = {
    "exp": (np.exp, 2),
    "log": (np.log, 3),
    "expm1": (np.expm1, 3),
    "log1p": (np.log1p, 5),
    "tanh": (np.tanh, 6),
    "erf": (np.vectorize(math.erf), 6),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 3),
}


def floats():
    """Bit patterns from all over, the range where the functions curve, and the special values."""
    random = np.random.default_rng(0)
    patterns = random.integers(0, 2**32, 100_000, np.uint32).view(np.float32)
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, 88.72, 88.73, -87.4, -103.9, -104.1, 1e-45]
    near = [random.uniform(-limit, limit, 50_000) for limit in (1, 12, 110)]
    return np.concatenate([patterns, np.concatenate([*near, special]).astype(np.float32)])


@pytest.mark.parametrize("target", runnable_targets())
@pytest.mark.parametrize("name", FUNCTIONS)
@np.errstate(all="ignore")
def test_vector_functions_are_within_a_few_units_in_the_last_place(name, target):
    (meaning, units), x = FUNCTIONS[name], floats()
    if name == "sigmoid":
        x = x[~((x < -87) & (x > -104))]  # A subnormal result is the reciprocal of infinity.
    actual = elementwise(getattr(tir.op, name), x, target=target)
    exact = meaning(x.astype(np.float64))
    rounded = exact.astype(np.float32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    assert (np.abs(actual - exact) / np.spacing(np.abs(rounded)))[finite].max() <= units


@pytest.mark.parametrize("function", [tir.erf, tir.tanh])
def test_saturating_functions_reach_exactly_one(function):
    x = np.float32([11, 1e4, 3e38, np.inf])
    assert elementwise(function, np.concatenate([x, -x])).tolist() == [1] * 4 + [-1] * 4


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@np.errstate(all="ignore")
def test_half_floats_convert_as_numpy_does(dtype):
    every = np.arange(2**16, dtype=np.uint16).view(dtype)
    wide = every.astype(np.float32)
    np.testing.assert_array_equal(elementwise(lambda x: x.astype("float32"), every), wide)
    ties = (wide[:-1].astype(np.float64) / 2 + wide[1:] / 2).astype(np.float32)
    x = np.concatenate([wide, ties, np.nextafter(ties, 0), floats(), np.float32([65519, 65520])])
    narrowed = elementwise(lambda x: x.astype(np.dtype(dtype).name), x)
    np.testing.assert_array_equal(narrowed.astype(np.float32), x.astype(dtype).astype(np.float32))


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
@np.errstate(all="ignore")
def test_division_of_extreme_integers_wraps_and_never_traps(dtype):
    limits = np.iinfo(dtype)
    values = [limits.min, -7, -2, -1, 1, 2, 7, limits.max]
    a, b = np.array(list(itertools.product([*values, 0], values)), dtype).T
    np.testing.assert_array_equal(elementwise(tir.floordiv, a, b), a // b)
    np.testing.assert_array_equal(elementwise(tir.floormod, a, b), a % b)
    np.testing.assert_array_equal(elementwise(tir.truncmod, a, b), np.fmod(a, b))
    for divisor in -1, 4, 7, int(limits.max):
        np.testing.assert_array_equal(elementwise(lambda x, d=divisor: x // d, a), a // divisor)
        np.testing.assert_array_equal(elementwise(lambda x, d=divisor: x % d, a), a % divisor)


def test_division_by_zero_is_an_error():
    with pytest.raises(ArgumentError, match="integer division by zero"):
        elementwise(tir.floordiv, np.int32([1, 2, 3]), np.int32([1, 0, 1]))


def test_a_guarded_division_is_not_evaluated():
    a, b = np.int32([6, 6, 6]), np.int32([2, 0, 3])
    assert elementwise(lambda a, b: tir.if_then_else(b != 0, a // b, -1), a, b).tolist() == [
        3,
        -1,
        2,
    ]


def test_data_wraps_even_where_algebra_would_cancel():
    x = np.int32([2**31 - 1, 5])
    assert elementwise(lambda x: x + 1 > x, x).tolist() == [False, True]
    assert elementwise(lambda x: x * 2 // 2, x).tolist() == [-1, 5]


def test_nan_wins_a_maximum_on_either_side():
    a, b = np.float32([np.nan, 1, 2]), np.float32([1, np.nan, 3])
    np.testing.assert_array_equal(elementwise(tir.max, a, b), [np.nan, np.nan, 3])
    np.testing.assert_array_equal(elementwise(lambda x: tir.min(x, 1.5), a), [np.nan, 1, 1.5])


def test_a_double_is_rounded_to_half_once():
    x = np.array([1 + 2**-11 + 2**-30, 1 + 2**-11, 1 + 2**-11 - 2**-30, 1e300, -1e-300, np.nan])
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(elementwise(lambda x: x.astype("float16"), x), x.astype("e"))


@pytest.mark.parametrize(
    ("dtype", "factor"), [("int32", 1103515245), ("int64", 6364136223846793005)]
)
def test_counters_that_become_data_wrap(dtype, factor):
    def body(x):
        def hashed(scale):
            return op.arange(0, n, 1, dtype) * relax.const(scale, dtype)

        return hashed(factor) < relax.const(0, dtype), op.take(x, hashed(factor - 2), 0, "clip")

    x, counts = np.arange(9, dtype=np.float32), np.arange(9, dtype=dtype)
    negative, taken = tensel.compile(graph(body, x=tensor(n)))(x)
    np.testing.assert_array_equal(negative, counts * factor < 0)
    np.testing.assert_array_equal(taken, (counts * (factor - 2)).clip(0, 8))
    signs = te.compute([tir.const(9, dtype)], lambda i: i * factor < 0)
    tensel.compile(te.create_prim_func([signs]))(written := np.empty(9, bool))
    np.testing.assert_array_equal(written, negative)


@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.parametrize("dtype", ["int8", "int32", "uint32", "int64", "uint64"])
def test_casts_to_integers_saturate_in_vectors(source, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    edges = np.array([low, high, -1, 0, 2.9, -1e30, 1e30] * 3, source)
    x = np.concatenate([edges, np.nextafter(edges, 0), [np.inf, -np.inf, np.nan]], dtype=source)
    expected = [int(min(max(each, low), high)) if each == each else 0 for each in x.tolist()]
    assert elementwise(lambda value: value.astype(dtype), x).tolist() == expected
