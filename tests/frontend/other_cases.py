"""A small case for each converter that ONNX's node cases leave out, with a peer that judges it."""

import numpy as np
from frontend.nodes import Nodes, runtime
from onnx import helper
from programs import normal

import tensel

MS, ML = "com.microsoft.", "ai.onnx.ml."
X, ROW, MATRIX, IMAGE = normal(1, 3, 16), normal(16, seed=1), normal(16, 48) / 4, normal(1, 4, 5, 5)
CODES, WEIGHTS = np.uint8(np.arange(48).reshape(1, 3, 16) * 5), np.int8(MATRIX * 40)
SCALE, ZERO, SIGNED_ZERO = np.array(0.03, np.float32), np.array(99, np.uint8), np.array(0, np.int8)
QUANTIZED, PACKED = [CODES, SCALE, ZERO], CODES.reshape(3, 2, 8)
IDS, TABLE, HEADS = np.int32([[2, 0, 1]]), normal(8, 8), {"num_heads": 2}
PAIRS = normal(9, 2) / 9
LINEAR = {"coefficients": [0.5, 1.0, -1.0, 0.25], "intercepts": [0.5, 0.4]}
SVM = {
    "kernel_type": "RBF",
    "kernel_params": [0.5, 0.0, 3.0],
    "support_vectors": LINEAR["coefficients"],
    "coefficients": [1.0, -1.0],
    "rho": [0.01],
}


def _stump(prefix):
    nodes = {"treeids": [0] * 3, "nodeids": [0, 1, 2], "featureids": [1] * 3, "values": [0.0] * 3}
    nodes |= {
        "modes": ["BRANCH_LT", "LEAF", "LEAF"],
        "truenodeids": [1] * 3,
        "falsenodeids": [2] * 3,
    }
    weights = {
        "treeids": [0] * 3,
        "nodeids": [1, 1, 2],
        "ids": [0, 2, 1],
        "weights": [0.3, 0.7, 1.0],
    }
    parts = ("nodes", nodes), (prefix, weights)
    return {f"{part}_{name}": value for part, each in parts for name, value in each.items()}


# The inputs and attributes of one node, which ONNX Runtime runs too.
_NODES = {
    "MaxRoiPool": ([IMAGE, np.float32([[0, 1, 0, 4, 3]])], {"pooled_shape": [2, 2]}),
    "SimplifiedLayerNormalization": ([X, ROW], {}),
    ML + "LabelEncoder": ([np.int64([4, 5])], {"keys_int64s": [4], "values_floats": [0.5]}),
    ML + "FeatureVectorizer": ([MATRIX, MATRIX], {"inputdimensions": [3, 50]}),
    ML + "Imputer": ([np.float32([[0, 2]])], {"imputed_value_floats": [7.0]}),
    ML + "LinearClassifier": ([PAIRS], {**LINEAR, "classlabels_ints": [4, 2], "outputs": "yz"}),
    ML + "LinearRegressor": ([PAIRS], {**LINEAR, "targets": 2, "post_transform": "PROBIT"}),
    ML + "OneHotEncoder": ([np.int64(IDS)], {"cats_int64s": [1, 2]}),
    ML + "SVMClassifier": (
        [PAIRS],
        {**SVM, "vectors_per_class": [1, 1], "classlabels_ints": [4, 2], "outputs": "yz"},
    ),
    ML + "SVMRegressor": ([PAIRS], {**SVM, "n_supports": 2}),
    ML + "TreeEnsembleClassifier": (
        [PAIRS],
        {**_stump("class"), "classlabels_int64s": [4, 2, 9], "outputs": "yz"},
    ),
    ML + "TreeEnsembleRegressor": ([PAIRS], {**_stump("target"), "n_targets": 3}),
    ML + "Normalizer": ([MATRIX], {"norm": "L2"}),
    ML + "Scaler": ([MATRIX], {"offset": [1.0], "scale": [3.0]}),
    MS + "Attention": ([X, MATRIX, normal(48)], HEADS),
    MS + "BiasGelu": ([X, ROW], {}),
    MS + "DequantizeLinear": (QUANTIZED, {}),
    MS + "DynamicQuantizeMatMul": ([X, WEIGHTS, SCALE], {}),
    MS + "EmbedLayerNormalization": ([IDS, None, X[0], X[0], None, ROW, ROW], {"outputs": "ym"}),
    MS + "FastGelu": ([X, ROW], {}),
    MS + "FusedConv": ([IMAGE, normal(2, 4, 2, 2)], {"activation": "Relu"}),
    MS + "FusedGemm": ([X[0], MATRIX], {"activation": "Tanh"}),
    MS + "FusedMatMul": ([X, X], {"transB": 1, "alpha": 0.5}),
    MS + "GatherBlockQuantized": ([CODES[0], IDS, normal(3, 2)], {"block_size": 16}),
    MS + "Gelu": ([X], {}),
    MS + "GroupQueryAttention": (
        [X, X, X, None, None, np.int32([2]), np.int32([3])],
        {**HEADS, "kv_num_heads": 2, "outputs": "ykv"},
    ),
    MS + "MatMulIntegerToFloat": ([CODES, WEIGHTS, SCALE, SCALE, ZERO], {}),
    MS + "MatMulNBits": ([normal(2, 32), PACKED, normal(6)], {"K": 32, "N": 3, "block_size": 16}),
    MS + "MultiHeadAttention": ([X, X, -X], HEADS),
    MS + "QAttention": ([CODES, WEIGHTS, normal(48), SCALE, SCALE / 9, None, ZERO], HEADS),
    MS + "QGemm": ([CODES[0], SCALE, ZERO, WEIGHTS, SCALE, SIGNED_ZERO], {}),
    MS + "QLinearAdd": ([*QUANTIZED, *QUANTIZED, SCALE * 3, ZERO], {}),
    MS + "QLinearGlobalAveragePool": ([*QUANTIZED, SCALE * 1.3, ZERO], {}),
    MS + "QLinearMul": ([*QUANTIZED, *QUANTIZED, SCALE * 3.3, ZERO], {}),
    MS + "QuantizeLinear": ([X, SCALE, ZERO], {}),
    MS + "QuickGelu": ([X], {}),
    MS + "RotaryEmbedding": ([X, np.int64(IDS), TABLE, -TABLE], {}),
    MS + "SkipLayerNormalization": ([X, X**2, ROW, ROW], {}),
    MS + "SkipSimplifiedLayerNormalization": ([X, X**2, ROW], {}),
}


def single(operator, inputs, opset=24, **attributes):
    """A model of one node, and its arguments."""
    nodes = Nodes(opset)
    names = ["" if x is None else nodes.input(*x.shape, dtype=x.dtype.name) for x in inputs]
    nodes.add(operator, *names, **attributes)
    return nodes.model, {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}


def assert_as_the_runtime(model, arrays):
    found = tensel.compile(model).run(arrays).values()
    for actual, wanted in zip(found, runtime(model)(arrays), strict=True):
        np.testing.assert_allclose(actual, wanted, 1e-5, 1e-5, strict=True)


def _result(operator, *inputs, **attributes):
    model, arrays = single(operator, inputs, **attributes)
    return tensel.compile(model)(**arrays)


def _by_the_runtime(operator, *inputs, **attributes):
    model, arrays = single(operator, inputs, 21, **attributes)
    return runtime(model)(arrays)[0]


def _node(name):
    inputs, attributes = _NODES[name]
    model, arrays = single(name, inputs, 17, **attributes)
    if name.startswith(ML):
        model.opset_import[0].CopyFrom(helper.make_opsetid(ML[:-1], 2))
    assert_as_the_runtime(model, arrays)


def _sequences(_):
    g = Nodes()
    items = g.add("SequenceConstruct", *(g.input(size, 2) for size in (1, 2, 3)))
    g.add("ConcatFromSequence", g.add("SequenceErase", items, g.constant(1)), axis=0)
    del g.graph.output[:-1]
    g.check([{}])


def _bias_add(name):
    np.testing.assert_allclose(_result(name, X, ROW, X**2), X + ROW + X**2, 1e-6)


def _bias_split_gelu(name):
    left, right = np.split(X + ROW, 2, -1)
    wanted = left * _by_the_runtime("Gelu", right)
    np.testing.assert_allclose(_result(name, X, ROW), wanted, 1e-5, 1e-6)


def _group_norm(name):
    found = _result(name, IMAGE, ROW[:4], ROW[4:8], groups=2, activation=0, channels_last=0)
    wanted = _by_the_runtime("GroupNormalization", IMAGE, ROW[:4], ROW[4:8], num_groups=2)
    np.testing.assert_allclose(found, wanted, 1e-5, 1e-5)


def _draws(name):
    """The mean and the deviation, each to five of the mean's deviations."""
    count, bell = 10_000, {"mean": 3.0, "scale": 2.0}
    inputs, attributes, mean, deviation = {
        "Multinomial": ([np.log(np.float32([[0.2, 0.8]]))], {"sample_size": count}, 0.8, 0.4),
        "RandomNormal": ([], {"shape": [count], **bell}, 3, 2),
        "RandomNormalLike": ([normal(count)], bell, 3, 2),
        "RandomUniform": ([], {"shape": [count], "low": 2.0, "high": 8.0}, 5, 3**0.5),
    }[name]
    sample = _result(name, *inputs, **attributes)
    np.testing.assert_allclose([sample.mean(), sample.std()], [mean, deviation], 0, deviation / 20)


def _bnb4(name):
    codes, peaks = CODES.ravel()[:23], np.float32([0.5, 2, 3])
    for kind in 0, 1:
        settings = {"K": 9, "N": 5, "block_size": 16, "quant_type": kind}
        every_code = np.where(np.arange(23) < 16, np.arange(23) * 17 % 256, codes).astype(np.uint8)
        assert_as_the_runtime(*single(name, [normal(2, 3, 9), every_code, peaks], 17, **settings))


def _quantized_lstm(name):
    """Against LSTM on the decoded weights, and within its own rounding against ONNX Runtime."""
    x, codes = normal(5, 2, 3), np.random.default_rng(0).integers(-60, 60, (2, 2, 3, 12), np.int8)
    scales = np.float32([0.01, 0.02]), np.abs(normal(2, 12)) / 99
    zeros = [np.zeros(each.shape, np.int8) for each in scales]
    settings = {"direction": "bidirectional", "hidden_size": 3}
    inputs = [x, *codes, *[None] * 5, scales[0], zeros[0], scales[1], zeros[1]]
    decoded = (
        c.transpose(0, 2, 1) * s.reshape(2, -1, 1) for c, s in zip(codes, scales, strict=True)
    )
    found = _result(name, *inputs, **settings)
    np.testing.assert_allclose(found, _by_the_runtime("LSTM", x, *decoded, **settings), atol=1e-6)
    np.testing.assert_allclose(found, _by_the_runtime(name, *inputs, **settings), atol=0.02)


# Each takes the operator's name, and asserts that it is right.
CHECKS = {
    **dict.fromkeys(_NODES, _node),
    **dict.fromkeys(["ConcatFromSequence", "SequenceConstruct", "SequenceErase"], _sequences),
    **dict.fromkeys(["Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform"], _draws),
    MS + "BiasAdd": _bias_add,
    MS + "BiasSplitGelu": _bias_split_gelu,
    MS + "DynamicQuantizeLSTM": _quantized_lstm,
    MS + "GroupNorm": _group_norm,
    MS + "MatMulBnb4": _bnb4,
}
