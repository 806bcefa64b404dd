"""The numeric operators of ai.onnx.ml, and the counting of n-grams."""

import numpy as np
import onnxruntime
import pytest
from frontend.graphs import SIZES, check, model_of
from onnx import helper, numpy_helper

import tensel
from tensel.error import ArgumentError, ModelError


def classical(*args):
    model = model_of(*args)
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 5))
    return model


def test_features_match_onnx_runtime():
    body = """a = ai.onnx.ml.ArrayFeatureExtractor(x, [[2, 0]])
        b = ai.onnx.ml.Binarizer<threshold = 0.5>(x)
        c = ai.onnx.ml.Scaler<offset = [1.0, 2.0, 3.0], scale = [0.5, 2.0, -1.0]>(i)
        d = ai.onnx.ml.Normalizer(x); e = ai.onnx.ml.Normalizer<norm = "L1">(i)
        f = ai.onnx.ml.Normalizer<norm = "L2">(b)
        g = ai.onnx.ml.LabelEncoder<keys_int64s = [6, -7, 2], values_floats = [0.5, 1.5, 2.5]>(i)"""
    check(classical(body, "float[n, 3] x, int64[m, 3] i", 21, "a, b, c, d, e, f, g"), SIZES)


def test_the_last_equal_key_wins_and_nan_is_a_key():
    body = (
        "y = ai.onnx.ml.LabelEncoder<keys_floats = [1.0, nan, 1.0], values_int64s = [4, 5, 6]>(x)"
    )
    assert tensel.compile(classical(body, "float[n] x"))([np.nan, 1, 2]).tolist() == [5, 6, -1]


@pytest.mark.slow
def test_n_grams_match_onnx_runtime():
    pool = [1, 2, 3, 1, 2, 2, 2, -1, 6, 1, 2, 3, -2, -2, 6]
    options = f"""min_gram_length = 1, max_gram_length = 3, max_skip_count = 2,
        pool_int64s = {pool}, ngram_counts = [0, 3, 9],
        ngram_indexes = [0, 1, 2, 3, 4, 5, 6, 7],
        weights = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]""".replace("\n", "")
    body = ";".join(
        f'{mode} = TfIdfVectorizer<mode = "{mode}", {options}>(x)' for mode in ("IDF", "TFIDF")
    )
    check(model_of(body, "int32[n, m] x", 21, "IDF, TFIDF"), [*SIZES, {"n": 4, "m": 900}])


def forest(**changes):
    """Five full trees of seven nodes, with every mode."""
    random, at = np.random.default_rng(0), np.arange(35)
    is_last, modes = at % 7 > 2, (at % 7 + at // 7) % 7
    left = np.where(is_last, at * 2, at + at % 7 + 1)
    attributes = {
        "n_targets": 3,
        "tree_roots": at[::7].tolist(),
        "nodes_modes": numpy_helper.from_array(modes.astype(np.uint8)),
        "nodes_splits": numpy_helper.from_array(random.integers(-1, 2, 35).astype(np.float32)),
        "nodes_featureids": random.integers(0, 4, 35).tolist(),
        "nodes_missing_value_tracks_true": random.integers(0, 2, 35).tolist(),
        "nodes_truenodeids": left.tolist(),
        "nodes_falsenodeids": (left + 1).tolist(),
        "nodes_trueleafs": is_last.astype(int).tolist(),
        "nodes_falseleafs": is_last.astype(int).tolist(),
        "leaf_targetids": random.integers(0, 3, 70).tolist(),
        "leaf_weights": numpy_helper.from_array(random.normal(size=70).astype(np.float32)),
        "membership_values": numpy_helper.from_array(np.float32([1, -2, 0, np.nan] * 5)),
    }
    model = classical("y = ai.onnx.ml.TreeEnsemble(x)")
    model.graph.node[0].attribute.extend(
        map(helper.make_attribute, *zip(*(attributes | changes).items(), strict=True))
    )
    return model


def shares(weights):
    return weights / weights.sum(1, keepdims=True)


# By their codes in the specification. ONNX Runtime takes each of 1 and 2 for the other.
TRANSFORMS = [
    lambda y: y,
    lambda y: shares(np.exp(y)),
    lambda y: 1 / (1 + np.exp(-y)),
    lambda y: shares(np.exp(y) * (y != 0)),
]


@pytest.mark.parametrize(("aggregate", "transform"), [(0, 2), (1, 3), (2, 0), (3, 1)])
def test_trees_match_onnx_runtime(aggregate, transform):
    x = np.random.default_rng(1).choice([-2, -1, 0, 1, np.nan], (150, 4)).astype(np.float32)
    peer = onnxruntime.InferenceSession(forest(aggregate_function=aggregate).SerializeToString())
    (scores,) = peer.run(None, {"x": x})
    compiled = tensel.compile(forest(aggregate_function=aggregate, post_transform=transform))
    np.testing.assert_allclose(compiled(x), TRANSFORMS[transform](scores), 1e-5, 1e-6)
    with pytest.raises(ArgumentError, match="the trees need 4 features"):
        compiled(x[:, :3])


def test_a_tree_with_a_cycle_is_refused():
    with pytest.raises(ModelError, match="form a cycle"):
        tensel.compile(forest(nodes_truenodeids=[0] * 35))


def test_encoders_match_onnx_runtime():
    body = """a = ai.onnx.ml.Imputer<imputed_value_int64s = [9, 8, 7], replaced_value_int64 = 1>(i)
        b = ai.onnx.ml.OneHotEncoder<cats_int64s = [2, -1, 0]>(i)
        c = ai.onnx.ml.FeatureVectorizer<inputdimensions = [2, 5]>(x, x)"""
    check(classical(body, "float[n, 3] x, int64[m, 3] i", 21, "a, b, c"), SIZES)


def test_an_unknown_category_may_be_an_error():
    body = "y = ai.onnx.ml.OneHotEncoder<cats_int64s = [4, 2], zeros = 0>(x)"
    model = tensel.compile(classical(body, "int64[n] x"))
    assert model([2, 4]).tolist() == [[0, 1], [1, 0]]
    with pytest.raises(ArgumentError, match="1 values are in none of the categories"):
        model([2, 3])


MODES = {
    "LEQ": np.less_equal,
    "LT": np.less,
    "GTE": np.greater_equal,
    "GT": np.greater,
    "EQ": np.equal,
    "NEQ": np.not_equal,
}


@pytest.mark.parametrize("dtype", ["float", "double"])
def test_each_test_of_a_tree_is_exact_at_every_edge(dtype):
    """Each stump has a target of its own. Some splits lie between two values of float32."""
    splits = [0.0, -0.0, 0.1, float(np.float32(0.1)), -1e-50, 1e300, np.inf, -np.inf, np.nan]
    stumps = [(mode, split, missing) for mode in MODES for split in splits for missing in (0, 1)]
    count = len(stumps)
    attributes = {
        "n_targets": count,
        "nodes_treeids": np.arange(count).repeat(3).tolist(),
        "nodes_nodeids": [7, 3, 5] * count,
        "nodes_featureids": [0] * 3 * count,
        "nodes_modes": [x for mode, *_ in stumps for x in (f"BRANCH_{mode}", "LEAF", "LEAF")],
        "nodes_values_as_tensor": numpy_helper.from_array(np.repeat([x[1] for x in stumps], 3)),
        "nodes_missing_value_tracks_true": np.repeat([x[2] for x in stumps], 3).tolist(),
        "nodes_truenodeids": [5, 0, 0] * count,
        "nodes_falsenodeids": [3, 0, 0] * count,
        **{f"target_{name}": list(range(count)) for name in ("treeids", "ids")},
        "target_nodeids": [5] * count,
        "target_weights": [1.0] * count,
    }
    model = model_of("y = ai.onnx.ml.TreeEnsembleRegressor(x)", f"{dtype}[n, 1] x")
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
    model.graph.node[0].attribute.extend(helper.make_attribute(*x) for x in attributes.items())
    with np.errstate(over="ignore"):
        x = np.array(splits, "float32" if dtype == "float" else "float64")
        x = np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf)])
    exact = x.astype(np.float64)
    expected = [MODES[mode](exact, at) | (np.isnan(x) & missing) for mode, at, missing in stumps]
    np.testing.assert_array_equal(tensel.compile(model)(x[:, None]).T, expected)
