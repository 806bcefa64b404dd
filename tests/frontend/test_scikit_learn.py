"""Models as skl2onnx exports them by default, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn import compose, ensemble, impute, linear_model, pipeline, preprocessing, svm

from tensel import ort

pytestmark = [pytest.mark.filterwarnings(f"ignore::{x}") for x in ("FutureWarning", "UserWarning")]

CLASSIFIERS = {
    "forest": ensemble.RandomForestClassifier(11, random_state=0),
    "boosting": ensemble.GradientBoostingClassifier(n_estimators=9, random_state=0),
    "logistic": linear_model.LogisticRegression(),
    "svm": svm.SVC(),
    "svm with probabilities": svm.SVC(probability=True, random_state=0),
    "polynomial svm": svm.SVC(kernel="poly", coef0=1),
    "sigmoid svm": svm.SVC(kernel="sigmoid"),
}
REGRESSORS = {
    "forest": (ensemble.ExtraTreesRegressor(9, random_state=0), 3),
    "boosting": (ensemble.GradientBoostingRegressor(n_estimators=20, random_state=0), 1),
    "linear": (linear_model.Ridge(), 2),
    "svm": (svm.SVR(), 1),
    "outliers": (svm.OneClassSVM(), 1),
}


def data(columns, seed):
    random = np.random.default_rng(seed)
    x = random.normal(1, 2, (300, 6)).astype(np.float32)
    y = np.sin(x[:, :columns]) + x[:, -columns:] / 4
    x[random.random(x.shape) < 0.05] = np.nan
    return x, y


def as_array(result):
    return np.array([list(row.values()) for row in result]) if isinstance(result, list) else result


def assert_agrees(model, *feeds):
    ours, peer = (each.InferenceSession(model.SerializeToString()) for each in (ort, onnxruntime))
    assert [(x.name, x.type, x.shape) for x in ours.get_inputs() + ours.get_outputs()] == [
        (x.name, x.type, x.shape) for x in peer.get_inputs() + peer.get_outputs()
    ]
    for feed in feeds:
        for found, wanted in zip(ours.run(None, feed), peer.run(None, feed), strict=True):
            if isinstance(wanted, list):
                assert list(map(list, found)) == list(map(list, wanted))
            found, wanted = as_array(found), as_array(wanted)
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(found, wanted, 1e-4, 1e-4, strict=True)
            else:
                np.testing.assert_array_equal(found, wanted, strict=True)


def check(estimator, x, y):
    steps = pipeline.make_pipeline(
        impute.SimpleImputer(), preprocessing.StandardScaler(), estimator
    )
    other, _ = data(1, seed=1)
    assert_agrees(to_onnx(steps.fit(x, y), x[:1]), {"X": other}, {"X": other[:1]})


@pytest.mark.parametrize("labels", [[7, -2], ["café", "tea", "", "milk"]])
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifiers(name, labels):
    x, y = data(len(labels), seed=0)
    check(CLASSIFIERS[name], x, np.take(labels, y.argmax(1)))


@pytest.mark.parametrize("name", REGRESSORS)
def test_regressors(name):
    estimator, targets = REGRESSORS[name]
    x, y = data(targets, seed=0)
    check(estimator, x, y.squeeze())


def test_columns_of_strings():
    x = np.random.default_rng(0).choice(["red", "green", "blue"], (60, 2))
    encoders = [
        ("hot", preprocessing.OneHotEncoder(handle_unknown="ignore"), [0]),
        ("ordinal", preprocessing.OrdinalEncoder(), [1]),
    ]
    steps = pipeline.make_pipeline(compose.ColumnTransformer(encoders), CLASSIFIERS["forest"])
    steps.fit(x, np.where(x[:, 0] < x[:, 1], "below", "above"))
    model = to_onnx(steps, initial_types=[("X", StringTensorType([None, 2]))])
    assert_agrees(model, {"X": x.astype(object)}, {"X": np.array([["pink", "red"]])})
