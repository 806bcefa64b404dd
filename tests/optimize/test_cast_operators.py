"""Operators whose result is matched against a shape in the same binding."""

import numpy as np

import tensel
from tensel.script import from_source

SOURCE = """
@R.function
def main(x: R.Tensor(("n",), "float32")):
    k = T.int64()
    distinct = R.match_cast(R.unique(x), R.Tensor((k,), "float32"))
    with R.dataflow():
        y = R.match_cast(R.negative(distinct), R.Tensor((k,), "float32"))
        R.output(y)
    return y
"""


def test_an_operator_inside_a_match_cast_is_compiled():
    assert tensel.compile(from_source(SOURCE))(np.float32([3, 3, 1])).tolist() == [-1, -3]
