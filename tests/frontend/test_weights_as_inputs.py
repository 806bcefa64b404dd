"""The options that `from_onnx` has from TVM."""

import numpy as np
import onnx
from programs import assert_close, normal

import tensel
from tensel import relax
from tensel.relax.frontend.onnx import from_onnx

MODEL = """
<ir_version: 9, opset_import: ["" : 13]>
model (float[n, 2] "1.x") => (y)
<float[2, 2] "fc.w" = {1, 2, 3, 4}, int64[3] shape = {-1, 1, 2}, float[3] scales = {1, 1, 2}>
{
    product = MatMul("1.x", "fc.w")
    rows = Reshape(product, shape)
    y = Resize(rows, "", scales)
}
"""


def test_weights_follow_the_inputs_and_can_be_replaced():
    model = onnx.parser.parse_model(MODEL)
    kept = from_onnx(model, keep_params_in_input=True, sanitize_input_names=True)
    module, weights = relax.frontend.detach_params(kept)
    main, x, other = module["main"], normal(3, 2), normal(2, 2, seed=1)
    assert [param.name_hint for param in main.params] == ["input_1_x", "fc_w"]
    assert main.attrs["num_input"] == 1 and "params" not in main.attrs
    assert [each.numpy().tolist() for each in weights["main"]] == [[[1, 2], [3, 4]]]
    assert_close(tensel.compile(module)(x, other), np.repeat(x @ other, 2, 1)[:, None])
    assert len(from_onnx(model)["main"].params) == 1


def test_the_dtype_and_the_opset_can_be_overridden():
    text = '<ir_version: 9, opset_import: ["" : 13]> m (float[1, 2, 2] x) => (y) { y = Softmax(x) }'
    model = tensel.compile(from_onnx(onnx.parser.parse_model(text), None, {"x": "float64"}, 11))
    # Until opset 13, Softmax ran over all axes but the first.
    assert_close(model(np.zeros((1, 2, 2))), np.full((1, 2, 2), 0.25))
