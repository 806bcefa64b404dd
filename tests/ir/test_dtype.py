import ml_dtypes
import numpy as np
import pytest

from tensel.error import ModelError
from tensel.ir import dtype as dtypes


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("int8", ("int", 8, 1)),
        ("uint64x8", ("uint", 64, 8)),
        ("bfloat16", ("bfloat", 16, 1)),
        ("boolx16", ("bool", 1, 16)),
        ("handle", ("handle", 64, 1)),
        ("", ("void", 0, 1)),
    ],
)
def test_a_name_splits_into_kind_bits_and_lanes(name, parts):
    assert dtypes.parse(name) == parts


@pytest.mark.parametrize("name", ["int7", "float8", "float32x", "float32x0", "int32x1", "Int32"])
def test_an_unknown_name_is_refused(name):
    with pytest.raises(ModelError, match="unknown dtype"):
        dtypes.canonical(name)


@pytest.mark.parametrize(
    ("given", "name"),
    [
        (None, ""),
        ("void", ""),
        ("float", "float32"),
        (np.int16, "int16"),
        (np.dtype("bool"), "bool"),
        (ml_dtypes.bfloat16, "bfloat16"),
    ],
)
def test_each_dtype_has_one_name(given, name):
    assert dtypes.canonical(given) == name


@pytest.mark.parametrize("name", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_ranges_and_wrapping_agree_with_numpy(name):
    assert dtypes.integer_range(name) == (np.iinfo(name).min, np.iinfo(name).max)
    for value in -(2**63), -129, -1, 0, 128, 2**31, 2**63 - 1:
        assert dtypes.wrap(value, name) == np.int64(value).astype(name)


def test_lanes_change_without_the_element():
    assert dtypes.with_lanes("float32x4", 8) == "float32x8"
    assert dtypes.with_lanes("float32x4", 1) == "float32"
    assert dtypes.itemsize("boolx8") == 1
