"""Grids, regions and boxes."""

import numpy as np
import onnxruntime
import pytest
from frontend.graphs import check, model_of

import tensel
from tensel.error import ArgumentError

REGIONS = "float[n, c, h, w] x, float[k, 4] r, int64[k] b"
BOXES = "float[n, k, 4] b, float[n, c, k] s, int64 most, float overlap"
# Ten times the row, and the column.
RAMP = np.add.outer(np.arange(0, 40, 10), np.arange(4)).astype(np.float32)[None, None]


def test_each_way_to_read_outside_an_image():
    paddings = "zeros", "border", "reflection"
    body = ";".join(f'{name} = GridSample<padding_mode = "{name}">(x, g)' for name in paddings)
    inputs = "float[1, 1, m] x, float[1, n, 1] g"
    model = tensel.compile(model_of(body, inputs, 20, ", ".join(paddings)))
    # The points are at 0.5, -0.5, -1.5 and 3. The mirrors stand at -0.5 and 1.5.
    x = np.float32([[[10, 30]]])
    found = model(x, np.float32([[[0], [-1], [-2], [2.5]]]))
    wanted = [[20, 5, 0, 0], [20, 10, 10, 30], [20, 10, 20, 10]]
    assert [each.ravel().tolist() for each in found] == wanted
    far = model(x, np.float32([[[np.inf], [-1e30], [np.nan]]]))
    np.testing.assert_array_equal(far.border.ravel(), [30, 10, np.nan])


def test_opset_16_samples_bilinearly_with_zeros_around():
    model = tensel.compile(
        model_of("y = GridSample(x, g)", "float[1, 1, 4, 4] x, float[1, 1, 2, 2] g", 16)
    )
    # The centre, and the far corner, which is a quarter of the last element.
    assert model(RAMP, np.float32([[[[0, 0], [1, 1]]]])).ravel().tolist() == [16.5, 33 / 4]


def test_sampling_is_that_of_onnx_runtime():
    body = """
        s = Shape(x); g = AffineGrid<align_corners = 1>(t, s); y = GridSample(x, g)
    """
    inputs = "float[n, 2, 3, m] x, float[n, 2, 3] t"
    check(model_of(body, inputs, 20, "g, y"), [{"n": 2, "m": 17}, {"n": 1, "m": 2}])


def test_a_deformable_convolution_is_that_of_onnx_runtime():
    body = "y = DeformConv<group = 2, offset_group = 2, pads = [0, 1, 1, 0]>(x, w, o, b, k)"
    inputs = "float[n, 4, 3, m] x, float[2, 2, 2, 2] w, float[n, 16, 3, m] o, float[2] b"
    model = model_of(body, f"{inputs}, float[n, 8, 3, m] k", 19)
    check(model, [{"n": 2, "m": 7}, {"n": 1, "m": 1}])


@pytest.mark.parametrize(("opset", "wanted"), [(10, 22), (16, 16.5)])
def test_regions_shifted_by_half_an_element_in_opset_16(opset, wanted):
    """The mean of a ramp is its value at the centre: (2, 2) at first, and later (1.5, 1.5)."""
    model = tensel.compile(model_of("y = RoiAlign(x, r, b)", REGIONS, opset))
    assert model(RAMP, np.float32([[1, 1, 3, 3]]), np.int64([0])).tolist() == [[[[wanted]]]]
    with pytest.raises(ArgumentError, match="names image 1, but the batch has 1"):
        model(RAMP, np.float32([[1, 1, 3, 3]]), np.int64([1]))
    with pytest.raises(ArgumentError, match="region 0 is too large"):
        model(RAMP, np.float32([[0, 0, 1e30, 3]]), np.int64([0]))


def test_a_bin_outside_the_image_is_zero():
    body = "y = MaxRoiPool<pooled_shape = [1, 3]>(x, r)"
    model = tensel.compile(model_of(body, "float[n, c, h, w] x, float[k, 5] r"))
    # Rows 1 and 2, with the columns (1, 2), (3, 4) and (5, 6).
    assert model(-RAMP, np.float32([[0, 0.5, 1, 6, 2.4]])).tolist() == [[[[-11, -13, 0]]]]


@pytest.fixture(scope="module")
def suppression():
    model = model_of("y = NonMaxSuppression(b, s, most, overlap, 0.0)", BOXES, 11)
    return model, tensel.compile(model)


def test_only_a_kept_box_suppresses(suppression):
    """Neighbours share a third of their union. The second goes, so the third stays."""
    boxes = np.float32([[[0, 0, 1, 2], [1, 3, 0, 1], [0, 2, 1, 4], [0, 9, 1, 10]]])
    scores = np.float32([[[3, 2, 2, 0], [1, 2, 1, np.nan]]])

    def kept(most, overlap):
        return suppression[1](boxes, scores, np.array(most), np.array(overlap, np.float32)).tolist()

    assert kept(2**63 - 1, 0.3) == [[0, 0, 0], [0, 0, 2], [0, 1, 1]]
    assert kept(2, 0.4) == [[0, 0, 0], [0, 0, 1], [0, 1, 1], [0, 1, 0]]
    assert kept(-1, 0.4) == []
    with pytest.raises(ArgumentError, match="iou_threshold must be from 0 to 1"):
        kept(1, 1.5)


@pytest.mark.parametrize("count", [0, 1, 30_000])
def test_suppression_is_that_of_onnx_runtime(suppression, count):
    model, compiled = suppression
    random = np.random.default_rng(count)
    corners = random.integers(0, 300, (2, count, 2))
    boxes = np.concatenate([corners, corners + random.integers(0, 60, corners.shape)], 2)
    scores = random.normal(0, 1, (2, 2, count)).round(2)
    inputs = {"b": boxes.astype(np.float32), "s": scores.astype(np.float32)}
    inputs |= {"most": np.array(500), "overlap": np.array(0.25, np.float32)}
    (wanted,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    np.testing.assert_array_equal(compiled.run(inputs)["y"], wanted, strict=True)
