"""The numeric operators of ai.onnx.ml, and the counting of n-grams."""

import numpy as np
import onnxruntime
import pytest
from frontend.graphs import SIZES, check, model_of
from onnx import helper, numpy_helper

import tensel
from tensel.error import ArgumentError, ModelError, UnsupportedError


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


def test_strings_are_refused_by_name():
    body = 'y = ai.onnx.ml.LabelEncoder<keys_floats = [1.0], values_strings = ["one"]>(x)'
    with pytest.raises(UnsupportedError, match="LabelEncoder with strings"):
        tensel.compile(classical(body))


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
