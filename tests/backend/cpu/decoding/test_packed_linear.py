"""Packed matrices: their formats against the gguf package, and their kernels against NumPy."""

import gguf
import numpy as np
import pytest
from packed_matrices import assert_close, compiled, inputs, linear, packed, random_rows, tensor

from tensel import relax
from tensel.relax.op.linalg.packed_linear import PackedLinear, PackedRows
from tensel.weights import panels
from tensel.weights.formats import FILE_FORMATS, FORMATS

GGUF_NAMES = {"float32": "F32", "float16": "F16", "bfloat16": "BF16"}
DEPTH = 512
TARGETS = [
    "host",
    "x86-64-v3",
    *(pytest.param(f"x86-64{v}", marks=pytest.mark.slow) for v in ("", "-v2")),
]


@pytest.mark.parametrize("name", FILE_FORMATS)
def test_a_format_means_what_it_does_in_gguf(name):
    rows = random_rows(name, 37, DEPTH)
    expected = gguf.dequantize(rows, gguf.GGMLQuantizationType[GGUF_NAMES.get(name, name)])
    matrix = packed(name, rows[None], 16)
    found = panels.unpack(FORMATS[name], matrix)[0]
    assert matrix.nbytes == 48 * rows.shape[1]
    np.testing.assert_allclose(found[:37], expected, rtol=1e-6, atol=1e-8)
    assert not found[37:].any()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", FILE_FORMATS)
@pytest.mark.sampled
def test_each_format_multiplies_any_number_of_rows(name, target):
    run, meaning = linear([name], [70], DEPTH, target)
    for rows in 0, 1, 2, 3, 8, 13, 700:
        assert_close(run(inputs(rows, DEPTH)), meaning(inputs(rows, DEPTH)))


@pytest.mark.parametrize("name", ["Q8_0", "Q5_0", "Q6_K"])
@pytest.mark.slow
def test_the_largest_codes_overflow_no_short_sum(name):
    rows = random_rows(name, 16, DEPTH)
    blocks = rows.reshape(16, -1, FORMATS[name].block_bytes)
    blocks[..., slice(0, 192) if name == "Q6_K" else slice(2, None)] = (
        127 if name == "Q8_0" else 255
    )
    matrix, operator = packed(name, rows[None], 16), PackedLinear((name,), (16,))
    x, weights = tensor([2, DEPTH]), tensor(matrix.shape, "uint32")
    model = compiled([x, weights], operator.call(x, relax.Tuple([weights])), "x86-64-v3")
    extremes = np.float32([[1], [-1]]).repeat(DEPTH, 1)
    assert_close(model(extremes, matrix), operator.evaluate(extremes, [matrix]))


def test_matrices_of_several_formats_and_experts_share_a_call():
    run, meaning = linear(["Q4_0", "float16", "Q8_0"], [33, 5, 64], DEPTH, "host", experts=3)
    for chosen in [2], [0, 0, 1, *[2] * 19, 0, 7, -1]:
        arguments = inputs(len(chosen), DEPTH), np.int64(chosen)
        assert_close(run(*arguments), meaning(*arguments))


def test_a_row_depends_on_no_other():
    run, _ = linear(["Q4_0"], [70], DEPTH, "host")
    x = inputs(11, DEPTH)
    x[3, 100], x[4, 7], x[5] = np.nan, np.inf, 0
    together = run(x)
    assert not np.isfinite(together[3:5]).any()
    assert not together[5].any()
    for row in 0, 6, 10:
        np.testing.assert_array_equal(together[row], run(x[row : row + 1])[0])


@pytest.mark.parametrize("name", FILE_FORMATS)
@pytest.mark.sampled
def test_panels_of_another_width_take_the_portable_definition(name):
    run, meaning = linear([name], [9], DEPTH, "host", width=6)
    assert_close(run(inputs(3, DEPTH)), meaning(inputs(3, DEPTH)))


@pytest.mark.parametrize("name", FILE_FORMATS)
@pytest.mark.sampled
def test_rows_are_looked_up(name):
    matrix, operator = packed(name, [random_rows(name, 40, DEPTH)], 32), PackedRows(name, 40)
    params = [tensor(matrix.shape, "uint32"), tensor(["n"], "int64")]
    indices = np.int64([39, 0, 33, 17, 99])
    found = compiled(params, operator.call(*params))(matrix, indices)
    assert_close(found, operator.evaluate(matrix, indices))
