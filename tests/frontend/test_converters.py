"""Each converter gives what ONNX Runtime gives, in every opset where its meaning differs."""

import numpy as np
import onnx
import pytest
from frontend.graphs import EMPTY_BATCH, SIZES, check, inputs_of, model_of
from onnx.reference import ReferenceEvaluator

import tensel

PAIR, CUBE = "float[n, m] x, float[m] z", "float[n, m, 4] x"
INTEGERS, BYTES = "int32[n, m] x, int32[m] z", "uint8[n, m] x, uint8[m] z"
BOOLEANS, MATRICES = "bool[n, m] x, bool[m] z", "float[n, m] x, float[m, 3] z"
END = 2**63 - 1

UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu
HardSwish Identity LeakyRelu Log LogSoftmax Mish Neg Reciprocal Relu Round Selu Sigmoid Sign Sin
Sinh Softmax Softplus Softsign Sqrt Tan Tanh ThresholdedRelu Transpose Shape Size Flatten Trilu
HardSigmoid"""
BINARY = "Add Sub Mul Div Pow PRelu Equal Less LessOrEqual Greater GreaterOrEqual"
REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"

CASES = [
    *((f"y = {name}(x)",) for name in UNARY.split()),
    *((f"y = {name}(x, z)", PAIR) for name in BINARY.split()),
    *((f"y = {name}(z, x, 0.5)", PAIR) for name in ("Max", "Min", "Sum")),
    *((f"y = {name}(x, z)", BOOLEANS) for name in ("And", "Or", "Xor", "Equal")),
    *((f"y = Bitwise{name}(x, z)", INTEGERS) for name in ("And", "Or", "Xor")),
    *((f"y = Reduce{name}(x, [-1, 1])", CUBE) for name in REDUCTIONS.split()),
    *((f"y = Reduce{name}<axes = [1], keepdims = 0>(x)", CUBE, 11) for name in REDUCTIONS.split()),
    ("y = ReduceSum(x)",),
    ("y = ReduceSum<noop_with_empty_axes = 1>(x, [])",),
    ("y = ReduceMean(x, [1])", INTEGERS),
    ("y = ReduceL2(x, [1])", INTEGERS),
    ("y = Mean(x, x, z)", "float[n, m] x, float[n, m] z"),
    ("y = Not(x)", BOOLEANS),
    ("y = BitwiseNot(x)", INTEGERS),
    ('y = BitShift<direction = "LEFT">(x, z)', BYTES),
    ('y = BitShift<direction = "RIGHT">(x, z)', BYTES),
    ("y = Div(x, z)", INTEGERS),
    ("y = Mod(x, z)", INTEGERS),
    ("y = Mod<fmod = 1>(x, z)", INTEGERS),
    ("y = Mod<fmod = 1>(x, z)", PAIR),
    ("y = Pow(x, 3)",),
    ("y = Pow(x, 2.0)", INTEGERS),
    ("y = Pow(x, z)", "float[n, m] x, int64[m] z"),
    ("a = Sqrt(x); y = IsNaN(a)",),
    ("a = Div(x, 0.0); y = IsInf(a)",),
    ("a = Div(x, 0.0); y = IsInf<detect_positive = 0>(a)",),
    ("y = Cast<to = 6>(x)",),
    ("y = Cast<to = 9>(x)", INTEGERS, 7),
    ("a = Cast<to = 3>(x); y = Cast<to = 11>(a)",),
    ("y = CastLike(x, z)", "float[n, m] x, int64[1] z"),
    ("c = Less(x, z); y = Where(c, z, 7.0)", PAIR),
    ("y = Clip<min = -1.0>(x)", "float[n, m] x", 7),
    ("y = Clip(x, -1.0, 0.5)",),
    ("y = Clip(x, 1.0, -1.0)",),
    ('y = Clip(x, "", z)', "int32[n, m] x, int32 z"),
    ("y = Elu<alpha = 0.3>(x)",),
    ("y = Celu<alpha = 2.0>(x)",),
    ("y = LeakyRelu<alpha = 0.3>(x)",),
    ("y = Swish<alpha = 0.5>(x)", "float[n, m] x", 24),
    ('y = Gelu<approximate = "tanh">(x)',),
    ("y = Softmax(x)", CUBE, 11),
    ("y = LogSoftmax<axis = -2>(x)", CUBE, 12),
    ("y = Softmax<axis = 1>(x)", CUBE, 13),
    ("y = MatMul(x, z)", MATRICES),
    ("y = MatMul(x, z)", "float[n, 2, m] x, float[m] z"),
    ("y = Gemm(x, z, [1.0, 2.0, 3.0])", MATRICES, 7),
    ("y = Gemm<transB = 1, alpha = 0.5, beta = 2.0>(x, x, 1.0)",),
    ("y = Gemm<transA = 1>(z, z)", MATRICES),
    ("y = LayerNormalization(x, z, z)", PAIR),
    ("y = LayerNormalization<axis = 1, epsilon = 0.1>(x, z)", f"{CUBE}, float[m, 4] z"),
    ("y = LayerNormalization<axis = 1>(x, z, z)", f"{CUBE}, float[1, 4] z"),
    ("y, mean, factor = LayerNormalization(x, z)", PAIR, 17, "y, mean, factor"),
    ("y = RMSNormalization(x, z)", PAIR, 23),
    ("y = Dropout<ratio = 0.9>(x)", "float[n, m] x", 7),
    ("y, mask = Dropout(x, 0.9)", "float[n, m] x", 13, "y, mask"),
    ("c = Constant<value_floats = [1.0]>(); y = Add(x, c)",),
    ("y = Constant<value = int32[2] {1, 2}>()",),
    ("y = Constant<value_int = 3>()",),
    ("s = Shape(x); y = ConstantOfShape(s)",),
    ("s = Shape(x); y = ConstantOfShape<value = int32[1] {7}>(s)",),
    ("s = Size(x); y = Range(s, 2, -3)",),
    ("y = Range(1.0, 3.0, 0.3)",),
    ("y = Shape<start = -2, end = 9>(x)", CUBE),
    ("y = Reshape(x, [0, 0, 2, 2])", CUBE),
    ("y = Reshape(x, [-1, 2])", CUBE),
    ("y = Reshape<allowzero = 1>(x, [3, 0])", "float[0, m] x"),
    ("y = Flatten<axis = 0>(x)", CUBE),
    ("y = Flatten<axis = -1>(x)", CUBE),
    ("y = Unsqueeze<axes = [3, 0]>(x)", "float[n, m] x", 11),
    ("y = Unsqueeze(x, [-1])",),
    ("y = Squeeze<axes = [-2]>(x)", "float[n, 1, m] x", 11),
    ("y = Squeeze(x, [1])", "float[n, 1, m] x"),
    ("y = Squeeze(x)", "float[1, 3, 1] x"),
    ("y = Transpose<perm = [1, 2, 0]>(x)", CUBE),
    ("y = Concat<axis = -1>(x, z, x)", "float[n, m] x, float[n, 2] z"),
    ("y, w = Split<axis = 2>(x)", CUBE, 13, "y, w"),
    ("y, w = Split<axis = 2, split = [1, 3]>(x)", CUBE, 11, "y, w"),
    ("y, w = Split<axis = -1>(x, [4, 0])", CUBE, 13, "y, w"),
    ("y, w = Split<axis = 1, num_outputs = 2>(x)", "float[n, 5] x", 18, "y, w"),
    ("y = Slice<starts = [1], ends = [-1], axes = [1]>(x)", CUBE, 9),
    (f"y = Slice(x, [0, -2], [{END}, {END}])",),
    (f"y = Slice(x, [-1], [{-END}], [1], [-2])",),
    (f"y = Slice(x, [-9], [{-END}], [1], [-1])",),
    ("y = Slice(x, [4], [1], [-1])",),
    ("y = Expand(x, [2, 1, 3])", "float[n, 1] x"),
    ("s = Shape(x); y = Expand(z, s)", PAIR),
    ("y = Gather<axis = 1>(x, -1)",),
    ("y = Gather(z, x)", "int64[n, m] x, float[7, 2] z"),
    ("y = Tile(x, [2, 3])",),
    ("s = Shape(x); y = Tile(x, s)",),
    ("y = Trilu<upper = 0>(x, -1)", CUBE),
    ("y = GatherElements<axis = -1>(z, x)", "int32[n, m] x, float[n, 7] z"),
    ("y = GatherND(z, x)", "int64[n, m, 2] x, float[7, 8, 3] z", 11),
    ("y = GatherND<batch_dims = 1>(z, x)", "int64[n, m, 1] x, float[n, 7, 3] z"),
    ("y = Pad<pads = [0, 1, 0, 2], value = 1.5>(x)", "float[n, m] x", 7),
    ("y = Pad(x, [0, 2, -1, 0, 0, 3])", CUBE, 11),
    ("y = Pad(x, [1, 2], z, [-1])", "float[n, m] x, float z"),
    (f"y = Pad(x, [0, 1, 0, 0], {END})", "int64[n, m] x"),
    ("s = Shape<start = 1>(x); p = Concat<axis = 0>(s, [1]); y = Pad(x, p, 2.0, [1])",),
    *(
        (f'y = Pad<mode = "{mode}">(x, [0, 0, 2, 0, 0, 3])', "float[2, m, 4] x")
        for mode in ("reflect", "edge", "wrap")
    ),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
@pytest.mark.sampled
def test_the_result_is_that_of_onnx_runtime(case):
    check(model_of(*case), [*SIZES, EMPTY_BATCH])


@pytest.mark.parametrize(
    "name", ["ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin", "ReduceL2", "ReduceLogSumExp"]
)
def test_reducing_no_elements_gives_the_identity(name):
    model, x = model_of(f"y = {name}(x, [1])"), np.zeros((2, 0), np.float32)
    with np.errstate(divide="ignore"):
        (wanted,) = ReferenceEvaluator(model).run(None, {"x": x})
    np.testing.assert_array_equal(tensel.compile(model)(x), wanted)


@pytest.mark.parametrize(
    "body",
    ["Relu(x)", "Clip(x, 0.0, 1.0)", "Max(0.0, x)", "Elu(x)", "HardSigmoid(x)", "ReduceMax(x)"],
)
def test_nan_propagates(body):
    assert np.isnan(tensel.compile(model_of(f"y = {body}"))(np.float32([[np.nan, 1]]))[0, 0])


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < 29, reason="this onnx lacks opset 29")
def test_gemm_takes_a_batch_from_opset_29():
    model = model_of("y = Gemm<transA = 1>(x, z)", "float[2, m, n] x, float[m, 3] z", 29)
    x, z = inputs_of(model, SIZES[0]).values()
    np.testing.assert_allclose(tensel.compile(model)(x, z), x.mT @ z, 1e-5, 1e-5)


def test_log_sum_exp_takes_huge_and_infinite_values():
    model = tensel.compile(model_of("y = ReduceLogSumExp<keepdims = 0>(x, [1])"))
    x = np.float32([[1000, 1000], [-np.inf, -np.inf], [np.inf, 0]])
    np.testing.assert_allclose(model(x), [1000 + np.log(2), -np.inf, np.inf], 1e-6)
