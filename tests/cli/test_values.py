"""Models with sequences, with optionals, or with a structure that depends on their inputs."""

import sys
from functools import cache, partial

import numpy as np
import onnx
import pytest
from frontend.graphs import model_of

from tensel.cli.profiling import limits

X = np.float32([[1, 2, 3], [4, 5, 6]])
SEQUENCE = "y = SequenceInsert(s, x)", "seq(float) s, float[n, 3] x"
OPTIONAL = "y = OptionalHasElement(o); z = Identity(o)", "optional(float[n, 3]) o", 21, "y, z"
AXES = "y = ReduceSum<keepdims = 0>(x, axes)", "float[?, ?] x, int64[1] axes"


@pytest.fixture(autouse=True)
def _files(_in_an_empty_folder):
    for name, case in {"sequence": SEQUENCE, "optional": OPTIONAL, "axes": AXES}.items():
        onnx.save(model_of(*case), f"{name}.onnx")
    np.save("x.npy", X)
    np.save("row.npy", X[0])
    np.save("axes.npy", [0])


def test_a_sequence_is_an_array_for_each_item(succeeds, fails):
    printed = succeeds("run", "sequence.onnx", "s[0]=row.npy", "x.npy", "-o", "y.npz", "--check")
    assert printed.startswith("y[0]: float32[3]\ny[1]: float32[2, 3]\nThe outputs agree")
    written = {name: array.tolist() for name, array in np.load("y.npz").items()}
    assert written == {"y[0]": X[0].tolist(), "y[1]": X.tolist()}
    assert "item 0 of the sequence 's' is missing" in fails("run", "sequence.onnx", "s[1]=x.npy")
    assert "'s' is a sequence" in fails("run", "sequence.onnx", "row.npy", "x.npy")
    assert "use .npz" in fails("run", "sequence.onnx", "s[0]=x.npy", "x.npy", "-o", "y.npy")


def test_what_no_file_gives_is_empty_or_absent(cli):
    result = cli("run", "sequence.onnx", "x.npy")
    assert result.stdout == f"y[0]: float32[2, 3]\n{X}\n"
    assert result.stderr == "No file gives 's', so it is empty.\n"
    assert cli("run", "optional.onnx").stdout == "y: bool[]\nFalse\nz: absent\n"


@pytest.mark.parametrize(
    ("files", "reference"), [((), "onnxruntime"), (["x.npy"], "onnx.reference")]
)
def test_an_optional_is_checked(files, reference, succeeds):
    printed = succeeds("run", "optional.onnx", *files, "--check", "--reference", reference)
    assert printed.startswith(f"y: bool[]\n{bool(files)}\n")


@pytest.mark.parametrize("command", ["bench", "profile"])
def test_such_models_are_timed(command, succeeds, monkeypatch):
    monkeypatch.setattr(sys.modules[f"tensel.cli.{command}"], "_TIMED_SECONDS", 0)
    monkeypatch.setattr(limits, "_MEMORY_BYTES", 2**23)
    monkeypatch.setattr(limits, "measure", cache(partial(limits.measure, seconds=0)))
    assert "input    s[0]: float32[3]\n" in succeeds(command, "sequence.onnx", "s[0]=row.npy")
    assert "input    x: float32[2, 3]\n" in succeeds(command, "axes.onnx", "x.npy")
    assert "input    o: absent\n" in succeeds(command, "optional.onnx")


def test_show_prints_the_variant_for_the_inputs(succeeds):
    assert "axis=[0]" in succeeds("show", "axes.onnx", "axes.npy")
    assert "axis=[1]" in succeeds("show", "axes.onnx")
