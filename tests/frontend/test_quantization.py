"""Quantised operators, with their parameters as inputs and as constants."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import tensel
from tensel.driver.inspection import show
from tensel.error import ArgumentError, ModelError, UnsupportedError
from tensel.frontend.onnx.converters.quantized.gguf import _FORMATS
from tensel.ir import dtype as dtypes

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _reseed():
    RANDOM.bit_generator.state = np.random.default_rng(0).bit_generator.state


def codes(dtype, *shape):
    low, high = dtypes.integer_range(dtype)
    return np.asarray(RANDOM.integers(low, high + 1, shape)).astype(dtype)


def scales(*shape, size=0.05):
    return np.asarray(RANDOM.uniform(size / 2, size, shape), np.float32)


def floats(*shape):
    return np.asarray(RANDOM.normal(0, 2, shape), np.float32)


def call(name, *arrays, **attributes):
    return name, arrays, attributes


def model_of(calls, fed=(0,), opset=21):
    """A node for each call, and the inputs: those at the positions `fed`, or all if it is None."""
    nodes, inputs, outputs, constants, feeds = [], [], [], [], {}
    for number, (name, arrays, attributes) in enumerate(calls):
        names = ["" if x is None else f"x{number}_{i}" for i, x in enumerate(arrays)]
        for position, (each, x) in enumerate(zip(names, arrays, strict=True)):
            if each and (fed is None or position in fed):
                shape = [f"n{number}", *x.shape[1:]] if position == 0 and x.ndim else x.shape
                kind = helper.np_dtype_to_tensor_dtype(x.dtype)
                inputs.append(helper.make_tensor_value_info(each, kind, shape))
                feeds[each] = x
            elif each:
                constants.append(numpy_helper.from_array(x, each))
        results = [f"y{number}_{i}" for i in range(3 if name == "DynamicQuantizeLinear" else 1)]
        domain, _, op_type = name.replace("ms.", "com.microsoft.").rpartition(".")
        nodes.append(helper.make_node(op_type, names, results, domain=domain, **attributes))
        outputs += map(helper.make_empty_tensor_value_info, results)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "g", inputs, outputs, constants)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def runtime(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def check(*calls, peer=runtime, fed=(0,), opset=21, tolerance=0):
    model, feeds = model_of(calls, fed, opset)
    found = tensel.compile(model).run(feeds)
    for output, wanted in zip(model.graph.output, peer(model).run(None, feeds), strict=True):
        actual = found[output.name]
        assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype), output.name
        actual, wanted = actual.astype(np.float64), wanted.astype(np.float64)
        np.testing.assert_allclose(actual, wanted, tolerance, tolerance, err_msg=output.name)


both_ways = pytest.mark.parametrize("fed", [None, (0,)], ids=["inputs", "constants"])


def test_each_granularity_is_exact():
    x, ties = floats(3, 37), np.float32([0.5, 1.5, 2.5, -0.5, -1.5, 1e9, -np.inf])
    blocks = {"axis": -1, "block_size": 8}
    check(
        call("QuantizeLinear", ties, np.ones(1, np.float32), np.int8([3])),
        call("QuantizeLinear", x, scales(3), codes("uint16", 3), axis=0),
        call("QuantizeLinear", x, scales(3, 5), codes("int8", 3, 5), **blocks),
        call("ms.QuantizeLinear", x, scales(), codes("uint8")),
        call("DequantizeLinear", codes("int32", 3, 37), scales(37)),
        call(
            "DequantizeLinear", codes("uint8", 3, 37), scales(3, 5), codes("uint8", 3, 5), **blocks
        ),
        call("ms.DequantizeLinear", codes("int16", 3, 37), scales(3), codes("int16", 3), axis=0),
        call("DynamicQuantizeLinear", x),
        call("DynamicQuantizeLinear", np.zeros(4, np.float32)),
        fed=None,
    )


@pytest.mark.parametrize("fed", [None, ()], ids=["run", "folded"])
def test_narrow_codes(fed):
    x, eight = floats(2, 19), floats(2, 19).astype("float8_e4m3fnuz")
    check(
        call("QuantizeLinear", x, scales(19, size=1), codes("int4", 19)),
        call("QuantizeLinear", x, scales(size=1e-2), output_dtype=17),
        call("QuantizeLinear", x, scales(size=1e-2), output_dtype=17, saturate=0),
        call("QuantizeLinear", x, scales(size=1), output_dtype=23, precision=10),
        call("DequantizeLinear", codes("uint2", 2, 19), scales(1, 19), block_size=2, axis=0),
        call("DequantizeLinear", eight, scales(19).astype("float8_e8m0fnu"), output_dtype=10),
        peer=ReferenceEvaluator,
        fed=fed,
        opset=25,
    )


def test_scales_that_do_not_fit_are_errors():
    x = floats(4, 6)
    model, _ = model_of([call("QuantizeLinear", x, scales(4, 2), block_size=2)])
    with pytest.raises(ModelError, match="the scale has 2 values where the data needs 3"):
        tensel.compile(model)
    model, _ = model_of([call("QuantizeLinear", x, scales(4), axis=0)])
    with pytest.raises(ArgumentError, match="the scale has 4 values"):
        tensel.compile(model)(floats(5, 6))


def operand(dtype, *shape, parameters=()):
    return codes(dtype, *shape), scales(*parameters), codes(dtype, *parameters)


@both_ways
@pytest.mark.sampled
def test_integer_products_are_exact(fed):
    a, a_scale, a_zero = operand("uint8", 2, 5, 33)
    b, b_scale, b_zero = operand("uint8", 33, 19, parameters=[19])
    y = scales(size=2), codes("uint8")
    gemm = (
        a[0].T.copy(),
        a_scale,
        a_zero,
        b.T.copy(),
        b_scale,
        b_zero,
        codes("int16", 19).astype("i4"),
    )
    check(
        call("MatMulInteger", a, b, a_zero, b_zero),
        call("MatMulInteger", a[0, 0], b[:, 0].copy(), None, a_zero),
        call("QLinearMatMul", a, a_scale, a_zero, b, b_scale, b_zero, *y),
        call("ms.QGemm", *gemm, *y, transA=1, transB=1, alpha=0.5),
        call("ms.MatMulIntegerToFloat", a, b, a_scale, b_scale, a_zero, b_zero),
        fed=fed,
    )


def test_zero_points_for_each_row_and_the_ends_of_the_range():
    a, b = np.full((3, 70), 255, np.uint8), np.full((70, 3), -128, np.int8)
    rows, columns = np.uint8([0, 9, 255]), np.int8([127, 0, -128])
    model, feeds = model_of([call("MatMulInteger", a, b, rows, columns)])
    wanted = (a.astype(int) - rows[:, None]) @ (b.astype(int) - columns)
    np.testing.assert_array_equal(tensel.compile(model)(**feeds), wanted)


def test_the_product_keeps_the_codes_as_they_are_stored():
    model, _ = model_of(
        [call("MatMulInteger", codes("uint8", 2, 8), codes("int8", 8, 9), codes("uint8"))]
    )
    assert "tile_uint8_int8_int32" in show(model, "loops", "x86-64-v4+avx512vnni")


def test_integer_convolutions_are_exact():
    x, x_scale, x_zero = operand("uint8", 2, 4, 7, 6)
    w, w_scale, w_zero = operand("uint8", 6, 2, 3, 2, parameters=[6])
    y, bias = (scales(size=1), codes("uint8")), codes("int16", 6).astype(np.int32)
    same = np.full(6, 100, np.uint8)
    check(
        call(
            "ConvInteger",
            x,
            w,
            x_zero,
            w_zero[0, ...],
            group=2,
            pads=[1, 0, 2, 1],
            dilations=[2, 1],
        ),
        call(
            "ConvInteger", x[:, :2, 0].copy(), w[..., 0].copy(), auto_pad="SAME_LOWER", strides=[2]
        ),
        call("QLinearConv", x, x_scale, x_zero, w, w_scale, same, *y, bias, group=2, pads=[1] * 4),
    )
    padded = call("ConvInteger", x, w, x_zero, w_zero, group=2, pads=[1] * 4)
    check(padded, peer=ReferenceEvaluator, fed=None)


def test_operators_that_pass_through_floats():
    a, b, y = operand("int8", 2, 3, 4, 5), operand("int8", 4, 1), (scales(size=0.2), codes("int8"))
    weight, scale, zero = operand("uint8", 33, 19, parameters=[19])
    check(
        call("ms.QLinearAdd", *a, *b, *y),
        call("ms.QLinearMul", *a, *b, *y),
        call("ms.QLinearGlobalAveragePool", *a, *y),
        call("ms.QLinearGlobalAveragePool", *a, *y, channels_last=1),
        call("ms.DynamicQuantizeMatMul", floats(2, 3, 33), weight, scale, zero, floats(19)),
        call("ms.QGemm", *operand("uint8", 2, 33), weight, scale, zero),
        tolerance=1e-5,
    )


def n_bits(bits, *rest, depth=40):
    weights = codes("uint8", 5, 3, 2 * bits), scales(15)
    sizes = {"K": depth, "N": 5, "bits": bits, "block_size": 16}
    return call("ms.MatMulNBits", floats(2, 3, depth), *weights, *rest, **sizes)


@both_ways
def test_products_with_packed_weights(fed):
    check(
        n_bits(4),
        n_bits(4, codes("uint8", 10), None, floats(5)),
        n_bits(4, floats(5, 3), depth=48),
        n_bits(4, None, RANDOM.permutation(48).astype(np.int32) % 3, depth=48),
        n_bits(2, codes("uint8", 5, 1)),
        n_bits(8),
        fed=fed,
        tolerance=2e-5,
    )


def test_gathers_of_quantised_blocks():
    name, rows = "ms.GatherBlockQuantized", np.array([[3, -1], [0, 2]])
    small = codes("int4", 32, 4), rows, scales(2, 4), codes("int4", 2, 4)
    check(
        call(name, codes("uint8", 4, 24), rows, scales(4, 3), codes("uint8", 4, 2), block_size=16),
        call(name, codes("uint8", 4, 32), rows, scales(4, 2), block_size=16, bits=8),
        call(name, codes("uint4", 4, 40), np.array([4, 1, -5]), scales(4, 3), block_size=16),
        call(name, *small, block_size=16, quantize_axis=0, gather_axis=1),
        call(name, *small, block_size=16, quantize_axis=0),
        fed=(1,),
    )


def packed(name):
    """Random blocks. No byte of the first has bit 6, so its floats are finite."""
    elements, size, _ = _FORMATS[name]
    data = codes("uint8", 3, size)
    data[0] &= 0xBF
    return call("DequantizePacked", data.ravel(), format=f"gguf:{name}", shape=[3, elements])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_every_gguf_format():
    options = {"peer": ReferenceEvaluator, "opset": 29}
    check(*map(packed, _FORMATS), fed=(), **options)
    check(*map(packed, ["q4_k", "nvfp4"]), **options)
    model, _ = model_of(
        [call("DequantizePacked", codes("uint8", 50), format="gguf:iq1_s", shape=[256])], opset=29
    )
    with pytest.raises(UnsupportedError, match="the format 'gguf:iq1_s'"):
        tensel.compile(model)
