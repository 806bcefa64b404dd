"""Converters of users' own, and outputs from inside a model."""

import numpy as np
import pytest
from frontend.graphs import model_of
from onnx import helper, numpy_helper

import tensel
from tensel.error import ArgumentError, ModelError, UnsupportedError
from tensel.frontend.onnx import register_converter
from tensel.relax import const, op

pytestmark = pytest.mark.usefixtures("own_converters")

X = np.array([[1, -2]], np.float32)


def test_a_registered_converter_gets_inputs_attributes_and_a_builder():
    @register_converter("Affine", domain="com.example")
    def affine(x, shift=None, *, gain=2.0, builder):
        y = builder.emit(op.multiply(x, const(gain, x.struct_info.dtype)))
        return [y if shift is None else op.add(y, shift), op.negative(y)]

    body = "a = com.example.Affine(x); y, z = com.example.Affine<gain = 3.0>(a, x)"
    y, z = tensel.compile(model_of(body, outputs="y, z"))(X)
    assert (y.tolist(), z.tolist()) == ([[7, -14]], [[-6, 12]])
    with pytest.raises(UnsupportedError, match="the attribute 'other' of Affine"):
        tensel.compile(model_of("y = com.example.Affine<other = 1>(x)"))
    with pytest.raises(ModelError, match="too many positional"):
        tensel.compile(model_of("y = com.example.Affine(x, x, x)"))


def test_replacing_a_converter_must_be_asked_for():
    with pytest.raises(ArgumentError, match="override=True"):
        register_converter("Relu")(op.negative)
    register_converter("Relu", override=True)(lambda node: op.negative(node))
    assert tensel.compile(model_of("y = Relu(x)"))(X).tolist() == [[-1, 2]]


def test_a_sparse_initializer_can_be_an_extra_output():
    model = model_of("y = Neg(x)")
    values = numpy_helper.from_array(np.float32([5]), "w")
    at = numpy_helper.from_array(np.int64([1]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, at, [3]))
    assert tensel.compile(model, extra_outputs=["w"]).run({"x": X})["w"].tolist() == [0, 5, 0]


def test_extra_outputs_follow_the_models_own():
    model = model_of("a = Neg(x); s = Shape(a); y = Relu(a)")
    found = tensel.compile(model, extra_outputs=["a", "s", "y", "x"]).run({"x": X})
    wanted = [("y", [[0, 2]]), ("a", [[-1, 2]]), ("s", [1, 2]), ("x", [[1, -2]])]
    assert [(name, value.tolist()) for name, value in found.items()] == wanted
    with pytest.raises(ArgumentError, match="no tensor 'b'"):
        tensel.compile(model, extra_outputs=["b"])
