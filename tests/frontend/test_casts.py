"""Casts to the narrow dtypes, and how their tensors are stored."""

import math
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from frontend.graphs import model_of
from onnx import numpy_helper

import tensel
from tensel.cli import arrays, inputs
from tensel.error import ModelError, UnsupportedError
from tensel.runtime import TensorSpec

NAN, INF = math.nan, math.inf


def casts(values, *attributes, opset=25):
    names = [f"y{i}" for i in range(len(attributes))]
    body = ";".join(f"{y} = Cast<{a}>(x)" for y, a in zip(names, attributes, strict=True))
    model = tensel.compile(model_of(body, "float[n] x", opset, ", ".join(names)))
    return [y.astype(np.float64) for y in model.run({"x": np.float32(values)}).values()]


def test_eight_bit_floats_saturate_unless_told_not_to():
    found = casts([1e9, -INF, NAN, 17], "to=17", "to=17, saturate=0", "to=19, saturate=0", "to=18")
    wanted = [448, -448, NAN, 16], [NAN, NAN, NAN, 16], [INF, -INF, NAN, 16], [240, -240, NAN, 16]
    np.testing.assert_array_equal(found, wanted)
    np.testing.assert_array_equal(casts([1e9, -INF], "to=18", opset=21), [[240, NAN]])


def test_powers_of_two_round_as_told():
    modes = [f'to=24, round_mode="{mode}"' for mode in ("up", "down", "nearest")]
    found = casts([4, 4.5, 6, 0, INF, NAN], *modes, f"{modes[2]}, saturate=0")
    ends = 2.0**-127, 2.0**127, NAN
    wanted = [4, 8, 8, *ends], [4, 4, 4, *ends], [4, 4, 8, *ends], [4, 4, 8, NAN, NAN, NAN]
    np.testing.assert_array_equal(found, wanted)


def test_strings_and_other_widths_are_refused():
    with pytest.raises(UnsupportedError, match="the dtype string"):
        tensel.compile(model_of("y = Cast<to=8>(x)"))
    with pytest.raises(ModelError, match="float32 as int4: the widths differ"):
        tensel.compile(model_of("y = BitCast<to=22>(x)", opset=26))


@pytest.mark.parametrize("dtype", ["int4", "uint2", "float6_e3m2fn", "float8_e5m2"])
def test_packed_tensors_come_from_external_files(dtype, tmp_path):
    table = np.arange(77).astype(np.uint8).reshape(7, 11) % 4
    model = model_of("y = Gather(table, x)", "int64[n] x", 28)
    first = numpy_helper.from_array(table[0].view(dtype), "unused")
    model.graph.initializer.extend([first, numpy_helper.from_array(table.view(dtype), "table")])
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    found = tensel.compile(tmp_path / "model.onnx")(np.array([6, 1]))
    assert (found.dtype, found.tobytes()) == (dtype, table[[6, 1]].tobytes())


@pytest.mark.parametrize("dtype", ["int4", "float8_e5m2", "bfloat16"])
def test_the_command_line_reads_the_arrays_that_it_writes(dtype, tmp_path):
    x = np.array([1, -2], dtype)
    arrays.write(tmp_path / "x.npy", {"x": x})
    model = SimpleNamespace(inputs=[TensorSpec("x", dtype, (2,))])
    bound = inputs.bind(inputs.read([str(tmp_path / "x.npy")]), model)
    assert (bound["x"].dtype, bound["x"].tolist()) == (dtype, [1, -2])
