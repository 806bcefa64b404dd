"""The error for a size that does not fit names the input, and the nearest sizes that do."""

import numpy as np
import onnx.parser
import pytest

import tensel
from tensel.error import ArgumentError

HEADER = '<ir_version: 8, opset_import: ["" : 18]>'
# Like a U-Net of two levels, it needs a height and a width that are multiples of 4.
LEVELS = """levels (float[n, 1, h, w] x) => (y) <float[4] twice = {1, 1, 2, 2}> {
    half = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)
    quarter = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(half)
    up = Resize(quarter, , twice)
    joined = Concat<axis = 1>(up, half)
    whole = Resize(joined, , twice)
    y = Concat<axis = 1>(whole, x)
}"""
POSITIONS = """positions (float[n] x, float[8] table) => (y) <int64[1] zero = {0}> {
    length = Shape(x)
    first = Slice(table, zero, length)
    y = Add(x, first)
}"""
MATMUL = "product (float[n, k] x, float[m, 3] z) => (y) { y = MatMul(x, z) }"


def compiled(text):
    return tensel.compile(onnx.parser.parse_model(HEADER + text))


def hints(model, *shapes):
    with pytest.raises(ArgumentError) as failure:
        model(*(np.zeros(shape, np.float32) for shape in shapes))
    return str(failure.value).split(". ")[1:]


def test_the_sizes_pass_every_check_and_not_only_the_first_that_failed(tmp_path):
    compiled(LEVELS).save(tmp_path / "levels.tsl")
    for model in compiled(LEVELS), tensel.load(tmp_path / "levels.tsl"):
        assert hints(model, (1, 1, 13, 8)) == [
            "Here, dimension 2 of input 'x' is 13, and could be 12 or 16"
        ]
        assert hints(model, (1, 1, 10, 23)) == [
            "Here, dimension 2 of input 'x' is 10, and could be 8 or 12",
            "Also, dimension 3 of input 'x' is 23, and could be 20 or 24",
        ]
        assert model(np.zeros((1, 1, 12, 24), np.float32)).shape == (1, 3, 12, 24)


def test_an_upper_limit_is_found_from_any_distance():
    expected = ["Here, dimension 0 of input 'x' is 100000, and could be 8"]
    assert hints(compiled(POSITIONS), (100_000,), (8,)) == expected


def test_either_of_two_inputs_may_change():
    assert hints(compiled(MATMUL), (2, 7), (6, 3)) == [
        "Here, dimension 1 of input 'x' is 7, and could be 6",
        "Or, dimension 0 of input 'z' is 6, and could be 7",
    ]


def test_a_wrong_rank_has_no_hint():
    assert hints(compiled(MATMUL), (7,), (6, 3)) == []


def test_one_check_of_two_dimensions_gives_a_hint_for_each():
    model = compiled("g (float[1, 1, h, w] x) => (y) { y = SpaceToDepth<blocksize = 4>(x) }")
    assert [each[-6:] for each in hints(model, (1, 1, 6, 5))] == ["4 or 8"] * 2
