import numpy as np
import pytest

import tensel
from tensel import DataType, DataTypeCode, relax, tir
from tensel.error import ModelError


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("float32", (DataTypeCode.FLOAT, 32, 1, 4)),
        ("int8x4", (DataTypeCode.INT, 8, 4, 4)),
        ("uint4", (DataTypeCode.UINT, 4, 1, 1)),
        ("bool", (DataTypeCode.UINT, 1, 1, 1)),
        ("bfloat16", (DataTypeCode.BFLOAT, 16, 1, 2)),
        ("float8_e5m2", (DataTypeCode.Float8E5M2, 8, 1, 1)),
        ("handle", (DataTypeCode.HANDLE, 64, 1, 8)),
    ],
)
def test_a_data_type_tells_its_parts(name, parts):
    dtype = DataType(name)
    assert (dtype.type_code, dtype.bits, dtype.lanes, dtype.itemsize) == parts


def test_a_data_type_serves_as_its_name():
    dtype = tensel.runtime.DataType(np.float16)
    assert (dtype, dtype.with_lanes(8)) == ("float16", "float16x8")
    assert type(tir.Var("x", dtype).dtype) is str
    assert relax.TensorStructInfo((2,), dtype) == relax.TensorStructInfo((2,), "float16")
    with pytest.raises(ModelError, match="unknown dtype"):
        DataType("float33")
