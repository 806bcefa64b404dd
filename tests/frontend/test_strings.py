"""Strings and ZipMap, which the model's code sees as numbers."""

import pickle

import numpy as np
import onnx.parser
import pytest

import tensel
from tensel.error import ArgumentError, ModelError, UnsupportedError
from tensel.frontend import from_onnx


def model_of(text):
    return onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 19, "ai.onnx.ml": 3]> {text}'
    )


CHOICE = """g (string[n] x, float[n, 2] p) => (y, is_known, maps) <string[1] other = {"ünknown"}> {
    codes = ai.onnx.ml.CategoryMapper<cats_strings = ["a", "b"], cats_int64s = [5, 0]>(x)
    back = ai.onnx.ml.LabelEncoder<keys_int64s = [0, 5], values_strings = ["b", "a"]>(codes)
    is_known = Equal(x, back)
    y = Concat<axis = 0>(x, other, back)
    maps = ai.onnx.ml.ZipMap<classlabels_strings = ["no", "yes"]>(p)
}"""


@pytest.mark.parametrize("route", ["compiled", "cached", "saved", "pickled"])
def test_strings_and_maps_pass_through_a_model(route, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSEL_CACHE_DIR", str(tmp_path / "cache"))
    proto = model_of(CHOICE)
    model = tensel.compile(proto)
    assert proto == model_of(CHOICE)
    if route == "cached":
        _, model = (tensel.compile(proto.SerializeToString()) for _ in range(2))
    elif route == "saved":
        model.save(tmp_path / "model.tsl")
        model = tensel.load(tmp_path / "model.tsl")
    elif route == "pickled":
        model = pickle.loads(pickle.dumps(model))
    assert [each.dtype for each in (model.inputs[0], model.outputs[0])] == ["str", "str"]
    y, is_known, maps = model(["b", "new", "new\0"], np.float32([[1, 0], [0.25, 0.75], [0, 1]]))
    assert y.tolist() == ["b", "new", "new\0", "ünknown", "b", "_Unused", "_Unused"]
    assert is_known.tolist() == [True, False, False]
    assert maps == [{"no": 1, "yes": 0}, {"no": 0.25, "yes": 0.75}, {"no": 0, "yes": 1}]
    assert model(np.array([], str), np.zeros((0, 2), np.float32)).maps == []


BRANCH = """y = If(c) <then_branch = a () => (u) { u = Cast<to = 1>(x) },
    else_branch = b () => (v) { v = Cast<to = 1>(k) }>"""


@pytest.mark.parametrize(
    ("body", "refused"),
    [
        ("y = Cast<to = 7>(x)", "Cast of strings"),
        ("y = StringNormalizer(x)", "StringNormalizer of strings"),
        ("y = TopK(x, k)", "TopK of strings"),
        (BRANCH, "If of strings"),
        ("z = Cast<to = 8>(k) y = Equal(x, z)", "Cast to strings"),
    ],
)
def test_what_would_see_a_strings_number_is_refused(body, refused):
    with pytest.raises(UnsupportedError, match=refused):
        tensel.compile(model_of(f"g (string[n] x, int64[1] k, bool c) => (y) {{ {body} }}"))


@pytest.mark.parametrize(
    "body",
    ["y = Equal(x, k)", "y = Concat<axis = 0>(k, x)", "y = Gather(k, x)", "y = Reshape(x, x)"],
)
def test_strings_do_not_mix_with_numbers(body):
    with pytest.raises(ModelError, match="strings"):
        tensel.compile(model_of(f"g (string[n] x, int64[1] k) => (y) {{ {body} }}"))


def test_numbers_are_not_taken_for_strings():
    with pytest.raises(ArgumentError, match="'x' must hold strings, not 0"):
        tensel.compile(model_of(CHOICE))([0], [[0.0, 1.0]])


def test_neither_a_module_nor_a_library_can_hold_them(tmp_path):
    with pytest.raises(UnsupportedError, match="no strings"):
        from_onnx(model_of(CHOICE))
    with pytest.raises(UnsupportedError, match="strings or ZipMap"):
        tensel.compile(model_of(CHOICE)).export(tmp_path)
