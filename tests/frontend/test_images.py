"""Convolutions, pools, padding and norms, against ONNX Runtime or else the specification."""

import numpy as np
import pytest
from frontend.graphs import check, model_of, operators
from frontend.image_cases import BIAS, FILTERS, IMAGE, IMAGE_CASES

import tensel
from tensel.error import ModelError, UnsupportedError


@pytest.mark.parametrize("case", IMAGE_CASES, ids=lambda case: case[0])
@pytest.mark.sampled
def test_the_result_is_that_of_onnx_runtime(case):
    check(model_of(*case), [{"n": 2, "m": 5}, {"n": 1, "m": 3}, {"n": 1, "m": 19}])


def test_fixed_padding_stays_in_the_convolution():
    model = model_of('y = Conv<auto_pad = "SAME_UPPER">(x, w, b)', f"{FILTERS}, {BIAS}")
    assert operators(model) == ["nn.conv2d", "expand_dims", "add"]


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
def test_padding_may_be_symbolic_and_wider_than_the_data(mode):
    body = f's = Shape(z); y = Pad<mode = "{mode}">(x, s)'
    model = tensel.compile(model_of(body, "float[n] x, float[a, b] z"))
    for size, widths in [(3, (7, 1)), (1, (2, 2)), (4, (0, 0))]:
        x = np.arange(size, dtype=np.float32)
        found = model(x, np.zeros(widths, np.float32))
        np.testing.assert_array_equal(found, np.pad(x, widths, mode))


def test_a_stated_output_shape_holds_for_any_size():
    body = "y = ConvTranspose<output_shape = [4]>(x, [[[1.0, 10.0]]])"
    model = tensel.compile(model_of(body, "float[1, 1, m] x"))
    assert model(np.float32([[[1, 2, 3, 4]]])).tolist() == [[[12, 23, 34, 40]]]
    assert model(np.float32([[[1, 2]]])).tolist() == [[[1, 12, 20, 0]]]
    assert model(np.float32([[[1]]])).tolist() == [[[1, 10, 0, 0]]]


@pytest.mark.parametrize(
    ("body", "inputs", "error", "message"),
    [
        ("Conv<strides = [2]>(x, w)", FILTERS, ModelError, "strides must be 2 numbers"),
        ("Conv<kernel_shape = [3, 3]>(x, w)", FILTERS, ModelError, "kernel_shape"),
        ('Conv<auto_pad = "SAME">(x, w)', FILTERS, ModelError, "auto_pad"),
        ("Conv(x, w, b)", f"{FILTERS}, float[1] b", ModelError, "channels"),
        ("ConvTranspose(x, x)", "float[1, 1, 1, 1, 1, 1] x", UnsupportedError, "4 dimensions"),
        ("GlobalMaxPool(x)", "float[n, m] x", ModelError, "at least 3, not 2"),
        ("Pad(x, [1, 1])", IMAGE, ModelError, "pads must be 8, not 2"),
        ("Pad(x, [-2, -2])", "float[3] x", ModelError, "cannot crop"),
    ],
)
def test_a_bad_node_is_refused(body, inputs, error, message):
    with pytest.raises(error, match=message):
        tensel.frontend.from_onnx(model_of(f"y = {body}", inputs))
