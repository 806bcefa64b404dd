"""A model that is specialised as it is called keeps, in a file, the variants that it has met."""

import pickle

import numpy as np
import onnx.parser
import pytest
from click.testing import CliRunner
from export.library import Failure, Library
from programs import assert_close, normal

import tensel
from tensel.cli import main
from tensel.error import ArgumentError, UnsupportedError

# The rank of x is open, the axes are an input, and the loop is a function of its own.
SUMS = """<ir_version: 8, opset_import: ["" : 18]>
    sums (float[] x, int64[1] axes, int64 count) => (float[] y, int64 same) {
        z = MatMul(x, w)
        r = ReduceSum<keepdims = 0>(z, axes)
        y = Loop(count, "", r) <body = step (int64 i, bool c, v) => (c, n) { n = Neg(v) }>
        same = Identity(count)
    }"""
W = normal(256, 512)
CALLS = [((3, 256), 0), ((3, 256), 1), ((2, 3, 256), 1)]


def proto():
    model = onnx.parser.parse_model(SUMS)
    model.graph.initializer.append(onnx.numpy_helper.from_array(W, "w"))
    return model


def check(call, shape, axis):
    x = normal(*shape)
    assert_close(call(x, np.array([axis]), np.array(3))[0], -(x.astype(float) @ W).sum(axis), 1e-4)


@pytest.fixture(scope="module")
def model():
    model = tensel.compile(proto())
    for each in CALLS:
        check(model, *each)
    return model


def test_the_saved_model_takes_each_structure_that_was_met_at_any_size(model, tmp_path):
    model.save(path := tmp_path / "sums.tsl")
    assert path.stat().st_size < 1.5 * W.nbytes, "the variants share the weights"
    tensel.load(path).save(path)
    for loaded in tensel.load(path), pickle.loads(pickle.dumps(tensel.load(path))):
        assert [spec.shape for spec in loaded.inputs] == [None, (1,), ()]
        for shape, axis in [*CALLS, *reversed(CALLS)]:
            check(loaded, (7, *shape[1:]), axis)
        for unmet in ((2, 3, 256), 0), ((256,), 0):
            with pytest.raises(ArgumentError, match=r"no saved variant.*save it again"):
                check(loaded, *unmet)


@pytest.mark.linux
def test_so_does_the_library(model, tmp_path):
    model.export(tmp_path)
    assert "int model_run(" in (tmp_path / "model.h").read_text()
    with Library(tmp_path) as library:
        for each in CALLS:
            check(lambda *inputs: library(*inputs, outputs=2), *each)
        with pytest.raises(Failure) as failure:
            library(normal(2, 3, 256), np.array([0]), np.array(3), outputs=2)
        assert failure.value.args[0] == 1


def test_the_command_is_told_of_variants_by_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(proto(), "sums.onnx")
    np.savez("first.npz", x=normal(3, 256), axes=[1], count=1)
    assert "--example" in CliRunner().invoke(main, ["compile", "sums.onnx"]).output
    result = CliRunner().invoke(main, ["compile", "sums.onnx", "--example", "first.npz"])
    assert result.exit_code == 0, result.output
    check(tensel.load("sums.tsl"), (5, 256), 1)


def test_a_failed_call_adds_no_variant(tmp_path):
    model = tensel.compile(proto())
    with pytest.raises(ArgumentError):
        check(model, (3, 255), 0)
    with pytest.raises(UnsupportedError, match="Call it first"):
        model.save(tmp_path / "sums.tsl")


OPTIONALS = """<ir_version: 8, opset_import: ["" : 18]>
    given (optional(float[n]) a, optional(float[n]) b) => (bool has_a, bool has_b) {
        has_a = OptionalHasElement(a)
        has_b = OptionalHasElement(b)
    }"""


@pytest.mark.linux
def test_the_variant_for_an_absent_input_does_not_take_a_present_one(tmp_path):
    model, x = tensel.compile(onnx.parser.parse_model(OPTIONALS)), normal(2)
    model(x, None), model(None, x)
    model.save(tmp_path / "given.tsl")
    loaded = tensel.load(tmp_path / "given.tsl")
    assert (loaded(None, x), loaded(x, None)) == ((False, True), (True, False))
    with pytest.raises(ArgumentError, match="no saved variant"):
        loaded(x, x)
    model.export(tmp_path)
    header = (tmp_path / "model.h").read_text()
    assert "int model_run_variant_2(" in header
    assert "int model_run(" not in header, "one tensor could be either input"


def test_axes_that_are_an_input_may_be_none_at_all():
    text = SUMS.replace("int64[1] axes", "int64[k] axes").replace("MatMul(x, w)", "Identity(x)")
    model, x = tensel.compile(onnx.parser.parse_model(text)), normal(2, 3)
    assert_close(model(x, np.array([], np.int64), np.array(0))[0], x.astype(float).sum(), 1e-5)
