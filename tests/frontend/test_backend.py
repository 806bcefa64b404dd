"""`tensel.frontend.onnx` as a backend of ONNX's standard interface."""

import unittest
import warnings

import numpy as np
import onnx.backend.test
import pytest
from frontend.graphs import model_of
from onnx.helper import make_node

from tensel.error import ArgumentError, UnsupportedError
from tensel.frontend import onnx as backend

X, Z = np.float32([[5, 7]]), np.float32([1, 2])


@pytest.mark.slow
def test_onnxs_own_runner_takes_the_package():
    names = ["add", "if_opt", "identity_sequence", "optional_get_element_optional_sequence"]
    names += ["optional_has_element_empty_optional_input", "sequence_model1"]
    with warnings.catch_warnings(action="ignore"):
        runner = onnx.backend.test.BackendTest(backend, test_kwargs={"test_add": {"rtol": 0}})
    tests, result = runner.tests, unittest.TestResult()
    chosen = [tests(f"test_{name}_{device}") for name in names for device in ("cpu", "cuda")]
    unittest.TestSuite(chosen).run(result)
    assert result.errors + result.failures == []
    assert (result.testsRun, len(result.skipped)) == (2 * len(names), len(names))


def test_inputs_and_outputs_go_by_position_or_by_name():
    model = model_of("y = Sub(x, z); w = Neg(z)", "float[n, m] x, float[m] z", outputs="y, w")
    prepared = backend.prepare(model, "CPU", threads=1)
    for inputs in ([X, Z], (X, Z), {"z": Z, "x": X}):
        outputs = prepared.run(inputs)
        assert outputs[0].tolist() == outputs["y"].tolist() == [[4, 5]]
        assert outputs.w.tolist() == [-1, -2]
    with pytest.raises(ArgumentError, match=r"got 1 inputs for \['x', 'z'\]"):
        prepared.run(X)
    assert backend.run_model(model_of("y = Neg(x)"), X).y.tolist() == [[-5, -7]]


def test_a_node_runs_alone():
    (clipped,) = backend.run_node(make_node("Clip", ["x", "", "top"], ["y"]), [X, np.float32(6)])
    assert clipped.tolist() == [[5, 6]]
    assert backend.run_node(make_node("Mul", ["x", "x"], ["y"]), [Z, Z]).y.tolist() == [1, 4]
    (longer,) = backend.run_node(make_node("SequenceInsert", ["s", "x"], ["y"]), [[X], Z])
    assert [each.tolist() for each in longer] == [[[5, 7]], [1, 2]]
    assert not backend.run_node(make_node("OptionalHasElement", ["o"], ["y"]), [None]).y


def test_a_node_means_what_its_opset_says():
    node, zeros = make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 2), np.float32)
    assert backend.run_node(node, [zeros]).y.max() == 1 / 2
    assert backend.run_node(node, [zeros], opset_version=11).y.max() == 1 / 4


def test_only_what_imports_is_compatible_and_only_on_the_cpu():
    model = model_of("y = Neg(x)")
    assert backend.is_compatible(model)
    assert not backend.is_compatible(model, "CUDA")
    assert not backend.is_compatible(model_of("y = Unheard(x)"))
    assert not backend.is_compatible(model_of("y = StringConcat(x, x)", "string[n] x"))
    with pytest.raises(UnsupportedError, match="the device 'CUDA:1'"):
        backend.prepare(model, "CUDA:1")
