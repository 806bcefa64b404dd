"""`tensel run --check` and `--extra-output`."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from frontend.graphs import model_of

import tensel
from tensel.cli.differences import difference
from tensel.frontend.onnx.converters import CONVERTERS

CHAIN = "idle = Abs(x); a = Neg(x); b = Abs(a); c = Mul(b, [2.0, 3.0]); y = Add(c, x)"
X = np.float32([[1, -2]])
CHECK = ("run", "model.onnx", "x.npy", "--check")


@pytest.fixture(autouse=True)
def _files(_in_an_empty_folder):
    onnx.save(model_of(CHAIN, "float[n, 2] x"), "model.onnx")
    np.save("x.npy", X)


def test_a_classifiers_strings_and_maps_are_checked_and_written(succeeds):
    labels = 'classlabels_strings = ["no", "yes"]'
    body = f"""y, z = ai.onnx.ml.LinearClassifier<coefficients = [1.0, 0.0, 0.0, -1.0], intercepts = [0.0, 0.0], {labels}>(x)
        m = ai.onnx.ml.ZipMap<{labels}>(z)"""  # noqa: E501
    model = model_of(body, "float[n, 2] x", outputs="y, m")
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    onnx.save(model, "model.onnx")
    succeeds(*CHECK, "--reference", "onnxruntime", "-o", "out.npz")
    written = {name: array.tolist() for name, array in np.load("out.npz").items()}
    assert written == {"y": ["yes"], "m['no']": [1], "m['yes']": [2]}


def test_tensors_inside_follow_the_outputs(succeeds, fails):
    flags = "--extra-output", "c", "--extra-output", "a"
    succeeds("run", "model.onnx", "x.npy", *flags, "-o", "out.npz")
    written = [(name, array.tolist()) for name, array in np.load("out.npz").items()]
    assert written == [("y", [[3, 4]]), ("c", [[2, 6]]), ("a", [[-1, 2]])]
    assert "no tensor 'd'" in fails("run", "model.onnx", "x.npy", "--extra-output", "d")


@pytest.mark.parametrize("reference", ["onnx.reference", "onnxruntime"])
def test_a_right_model_agrees(reference, succeeds):
    Path("in").mkdir()
    model = onnx.load("model.onnx")
    model.graph.node.reverse()
    onnx.save(model, "in/m.onnx", save_as_external_data=True, size_threshold=0)
    printed = succeeds("run", "in/m.onnx", *CHECK[2:], "--reference", reference)
    assert f"The outputs agree with {reference}: the error is 0.0e+00, within 0.0001" in printed


@pytest.mark.parametrize("reference", ["onnx.reference", "onnxruntime"])
def test_the_first_node_that_matters_is_named(reference, cli, monkeypatch):
    monkeypatch.setitem(CONVERTERS, "Abs", CONVERTERS["Relu"])
    result = cli(*CHECK, "--reference", reference, "-o", "y.npy")
    assert result.exit_code == 1
    # The error is |0 - 1| / (1 + the mean of 1 and 2).
    wanted = (
        "first node that differs is 'Abs b':\n  'b' is 0.0 at [0, 0], not 1.0, an error of 4.0e-01"
    )
    assert wanted in result.stderr
    assert np.load("y.npy").tolist() == [[1, 4]]
    assert cli(*CHECK, "--tolerance", "0.5").exit_code == 0


def test_a_fault_that_needs_fusion_is_not_hidden_by_looking(cli, monkeypatch):
    right = tensel.compile

    def wrong_unless_b_is_kept(source, **options):
        with monkeypatch.context() as patch:
            if "b" not in options["extra_outputs"]:
                patch.setitem(CONVERTERS, "Mul", CONVERTERS["Add"])
            return right(source, **options)

    monkeypatch.setattr(tensel, "compile", wrong_unless_b_is_kept)
    result = cli(*CHECK)
    assert result.exit_code == 1
    assert "goes away once the results up to 'Abs b' are outputs" in result.stderr


def test_a_check_that_cannot_be_made_fails(cli, fails, monkeypatch):
    assert "need --check" in fails(*CHECK[:3], "--tolerance", "1", status=2)
    assert "not a finite number" in fails(*CHECK, "--tolerance", "nan", status=2)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    result = cli(*CHECK, "--reference", "onnxruntime")
    assert (result.exit_code, "pip install onnxruntime" in result.stderr) == (1, True)

    monkeypatch.setitem(CONVERTERS, "Unheard", lambda x: x)
    onnx.save(model_of("y = Unheard(x)"), "model.onnx")
    result = cli(*CHECK)
    assert (result.exit_code, "nothing was checked" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("found", "wanted", "error"),
    [
        (np.float32([np.nan, np.inf, 0]), np.float32([np.nan, np.inf, 0]), 0),
        (np.float32([np.nan, 1]), np.float32([1, 1]), np.inf),
        (np.float32([np.inf]), np.float32([-np.inf]), np.inf),
        (np.float32([-3e38, 3]), np.float32([-3e38, 1]), 0.5),
        (np.float32([1e8, 3, 1]), np.float32([1e8, 1, 1]), 0.5),
        (np.float32(1), np.float32(0), 1),
        (np.int64([2**53 + 1]), np.int64([2**53]), np.inf),
        (np.float32([1]), np.float64([1]), np.inf),
        (np.float32([1]), np.float32([[1]]), np.inf),
        ([X], [X, X], np.inf),
        ([X[:0]], [X[:0]], 0),
        (None, [], np.inf),
    ],
)
def test_the_size_of_an_error(found, wanted, error):
    assert difference("y", found, wanted).error == error
