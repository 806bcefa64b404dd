"""The classic networks inside the onnx package, with seeded weights, against ONNX Runtime."""

import onnxruntime
import pytest

import tensel
from benchmarks import light
from benchmarks.engines import EXACT
from benchmarks.race import relative_error
from benchmarks.suite import normal


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name == "shufflenet" else pytest.mark.models)
        for name in light.NAMES.values()
    ],
)
def test_a_light_model_matches(name):
    model, inputs = light.seeded(name), normal([light.input_name(name)], (1, 3, 224, 224))
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    assert relative_error(list(tensel.compile(model).run(inputs).values()), expected) <= EXACT
