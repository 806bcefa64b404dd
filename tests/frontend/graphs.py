"""Small ONNX models, written in ONNX's own text form, and their check against ONNX Runtime."""

import ast
import re

import numpy as np
import onnx
import onnxruntime

import tensel
from tensel import relax
from tensel.frontend import from_onnx

SIZES = [{"n": 3, "m": 5}, {"n": 1, "m": 1}, {"n": 2, "m": 17}]
EMPTY_BATCH = {"n": 0, "m": 4}


def model_of(body, inputs="float[n, m] x", opset=21, outputs="y"):
    """`body` has a node a line, or between semicolons. `[1, 2]` or `3` as an input is an int64
    constant, and `3.0` a float."""
    constants, lines = [], []
    for line in filter(str.strip, body.replace(";", "\n").splitlines()):
        head, _, tail = line.rpartition("(")
        names = []
        for item in _items(tail.rstrip().removesuffix(")")):
            if item[0].isalpha() or item == '""':
                names.append(item)
                continue
            array = np.array(ast.literal_eval(item))
            array = array.astype(np.float32 if "." in item else np.int64)
            names.append(f"constant{len(constants)}")
            constants.append(onnx.numpy_helper.from_array(array, names[-1]))
        lines.append(f"{head}({', '.join(names)})")
    header = f'<ir_version: 10, opset_import: ["": {opset}]>'
    model = onnx.parser.parse_model(f"{header} g ({inputs}) => ({outputs}) {{ {' '.join(lines)} }}")
    model.graph.initializer.extend(constants)
    return model


def _items(text):
    return [item.strip() for item in re.findall(r"\[.*?\]+|[^,\s][^,]*", text)]


def inputs_of(model, sizes):
    random, arrays = np.random.default_rng(0), {}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        shape = [sizes[d.dim_param] if d.dim_param else d.dim_value for d in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        if dtype.kind == "f":
            array = random.normal(0, 2, shape)
        else:
            choices = {"b": [0, 1], "u": [1, 2, 3, 5], "i": [-7, -3, -2, -1, 1, 2, 3, 6]}
            array = random.choice(choices[dtype.kind], shape)
        arrays[value.name] = np.asarray(array).astype(dtype)
    return arrays


def check(model, sizes=(*SIZES, EMPTY_BATCH)):
    """One compilation gives what ONNX Runtime gives, at each of the sizes."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    peer = onnxruntime.InferenceSession(model.SerializeToString(), options)
    module = from_onnx(model)
    assert relax.analysis.well_formed(module)
    compiled = tensel.compile(module)
    for each in sizes:
        arrays = inputs_of(model, each)
        found = compiled.run(arrays)
        for output, wanted in zip(model.graph.output, peer.run(None, arrays), strict=True):
            actual, where = found[output.name], f"{output.name} at {each}"
            assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype), where
            np.testing.assert_allclose(actual, wanted, 1e-5, 1e-5, err_msg=where)


def calls(model):
    """The calls that the model is imported as."""
    values = (binding.value for binding in from_onnx(model)["main"].body.bindings)
    return [value for value in values if isinstance(value, relax.Call)]


def operators(model):
    return [call.op.name.removeprefix("relax.") for call in calls(model)]
