"""Pools, padding and norms of images, with answers worked out on paper."""

import numpy as np
import pytest
from frontend.graphs import model_of

import tensel
from tensel.error import ArgumentError, UnsupportedError


def compiled(nodes, inputs="float[1, 1, m] x", opset=22):
    """A function from inputs to the flat results of the nodes. A node may read `y0`, `y1`, ..."""
    body = ";".join(f"y{k} = {node}" for k, node in enumerate(nodes))
    outputs = ", ".join(f"y{k}" for k in range(len(nodes)))
    model = tensel.compile(model_of(body, inputs, opset, outputs))
    names = [each.name for each in model.inputs]
    return lambda *arrays: [
        each.ravel().tolist() for each in model.run(dict(zip(names, arrays, strict=True))).values()
    ]


def line(*values):
    return np.float32([[values]])


def near(*values):
    return pytest.approx(values, rel=1e-6)


def test_ceil_mode_adds_a_last_window_that_holds_data():
    pairs = "kernel_shape = [2], strides = [2], ceil_mode = 1"
    run = compiled([f"{pool}<{pairs}>(x)" for pool in ("MaxPool", "AveragePool", "LpPool")])
    assert run(line(-3, -4, -12, -5, -7)) == [[-3, -5, -7], [-3.5, -8.5, -7], [5, 13, 7]]
    assert run(line(-3, -4)) == [[-3], [-3.5], [5]]
    assert run(line(-3)) == [[-3], [-3], [3]]


def test_ceil_mode_counts_padding_but_not_what_hangs_over_it():
    window = "kernel_shape = [3], strides = [3], pads = [1, 1], ceil_mode = 1"
    counted = f"AveragePool<{window}, count_include_pad = 1>(x)"
    run = compiled([f"MaxPool<{window}>(x)", f"AveragePool<{window}>(x)", counted])
    # (pad, -3, -9) and (-6, pad), which ends past the padding.
    assert run(line(-3, -9, -6)) == [[-3, -6], [-6, -6], [-4, -3]]
    # (pad, -3, -9). The formula's second window would start in the padding, so there is none.
    assert run(line(-3, -9)) == [[-3], [-6], [-4]]


def test_ceil_mode_with_dilation_and_indices():
    body = "y, i = MaxPool<kernel_shape = [2], strides = [2], dilations = [2], ceil_mode = 1>(x)"
    model = tensel.compile(model_of(body, "float[1, 2, m] x", 22, "y, i"))
    # The windows are the elements (0, 2) and (2), and the second channel starts at 4.
    peaks, places = model(np.float32([[[-1, 9, -2, 9], [-5, 9, -4, 9]]]))
    assert peaks.tolist() == [[[-1, -2], [-4, -4]]]
    assert places.tolist() == [[[0, 2], [6, 6]]]


def test_zeros_from_a_pad_are_data_to_a_pool():
    pad, pair = "p = Pad(x, [0, 0, 1, 0, 0, 1])", "kernel_shape = [2]"
    pools = [f"MaxPool<{pair}>", f"AveragePool<{pair}>", f"AveragePool<{pair}, pads = [1, 0]>"]
    answers = [[0, -2, 0], [-1, -3, -2], [0, -1, -3, -2]]
    for pool, wanted in zip(pools, answers, strict=True):
        model = tensel.compile(model_of(f"{pad}; y = {pool}(p)", "float[1, 1, m] x"))
        assert model(line(-2, -4)).ravel().tolist() == wanted


def test_a_pools_own_padding_is_not_data():
    """Opset 7 has no ceil_mode, and leaves the padding out of a mean unless it is asked."""
    window = "kernel_shape = [2], pads = [1, 1]"
    same = 'kernel_shape = [2], strides = [2], auto_pad = "SAME_LOWER"'
    nodes = [f"{pool}<{each}>(x)" for each in (window, same) for pool in ("MaxPool", "AveragePool")]
    found = compiled(nodes, opset=7)(line(-2, -4, -8))
    assert found == [[-2, -2, -4, -8], [-2, -3, -6, -8], [-2, -4], [-2, -6]]


def test_pads_from_data_crop_first():
    modes = "constant", "edge", "reflect", "wrap"
    run = compiled([f'Pad<mode = "{mode}">(x, p)' for mode in modes], "float[m] x, int64[2] p")
    x = np.float32([1, 2, 3, 4])
    assert run(x, np.int64([-1, 2])) == [
        [2, 3, 4, *end] for end in ([0, 0], [4, 4], [3, 2], [2, 3])
    ]
    assert run(x, np.int64([1, -2])) == [[first, 1, 2] for first in (0, 1, 2, 2)]
    with pytest.raises(ArgumentError, match="cannot crop"):
        run(x, np.int64([-3, -2]))


def test_constant_padding_may_replace_all_the_data():
    run = compiled(["Pad(x, [-4, 3], 9.0)", "CenterCropPad(x, [2])"], "float[m] x")
    assert run(np.float32([1, 2, 3])) == [[9, 9], [1, 2]]
    assert run(np.float32([1, 2, 3, 4, 5])) == [[5, 9, 9, 9], [2, 3]]
    assert run(np.float32([1])) == [[], [1, 0]]


def test_an_old_pad_has_attributes():
    nodes = ["Pad<pads = [1, -1]>(x)", "Pad<pads = [0, 1], value = 1.5>(x)"]
    assert compiled(nodes, "float[m] x", 7)(np.float32([3, 4])) == [[0, 3], [3, 4, 1.5]]


def test_an_even_window_of_channels_reaches_forward():
    run = compiled(
        ["LRN<size = 2, alpha = 2.0, beta = 0.5, bias = 0.0>(x)", "LRN<size = 1>(x)"],
        "float[1, m, 1] x",
        7,
    )
    roots, usual = run(np.float32([[[300], [400]]]))
    assert roots == near(300 / 500, 400 / 400)
    assert usual == near(300 / 10**0.75, 400 / 17**0.75)


@pytest.mark.parametrize(
    ("opset", "scale", "wanted"),
    [(18, [2.0, 3.0], [-2, 2, 3, -3]), (21, [2.0, 3.0, 4.0, 5.0], [-2, 3, 4, -5])],
)
def test_the_scales_of_a_group_norm_were_once_for_groups(opset, scale, wanted):
    node = f"GroupNormalization<num_groups = 2, epsilon = 0.0>(x, {scale}, {[0.0] * len(scale)})"
    (found,) = compiled([node], "float[n, 4, 1] x", opset)(np.float32([[[1], [3], [9], [5]]]))
    assert found == near(*wanted)


def test_statistics_hold_around_a_large_mean():
    x = line(1e6 - 2, 1e6 + 2)
    assert compiled(["MeanVarianceNormalization<axes = [2]>(x)"], opset=9)(x) == [[-1, 1]]
    node = "BatchNormalization<epsilon = 0.0, momentum = 0.5>(x, [0.3], [0.0], [0.0], [2.0])"
    body = f"y, a, b, c, d = {node}"
    model = tensel.compile(model_of(body, "float[1, 1, m] x", 9, "y, a, b, c, d"))
    found = [each.ravel().tolist() for each in model(x)]
    assert found == [near(-0.3, 0.3), [5e5], [3], [1e6], [4]]


def test_depth_went_to_space_in_one_order_before_opset_11():
    x = np.arange(8, dtype=np.float32).reshape(1, 8, 1, 1)
    nodes = ["DepthToSpace<blocksize = 2>(x)", "SpaceToDepth<blocksize = 2>(y0)"]
    found = compiled(nodes, "float[n, c, h, w] x", 7)(x)
    assert found == [[0, 2, 4, 6, 1, 3, 5, 7], list(range(8))]


def test_columns_add_up_where_their_windows_overlap():
    # Three windows of two, over a padded element and three real ones.
    run = compiled(["Col2Im<pads = [1, 0]>(x, [3], [2])"], "float[n, 2, m] x")
    assert run(np.float32([[[1, 2, 3], [10, 20, 30]]])) == [[12, 23, 30]]
    with pytest.raises(ArgumentError, match="the columns and the windows"):
        run(np.zeros((1, 2, 4), np.float32))


def test_unpooling_puts_peaks_back():
    node = "MaxUnpool<kernel_shape = [2], strides = [2]>(x, i)"
    run = compiled([node], "float[1, 1, m] x, int64[1, 1, m] i", 9)
    assert run(line(-5, 7), np.int64([[[1, 2]]])) == [[0, -5, 7, 0]]
    with pytest.raises(ArgumentError, match="index 4 is out of range"):
        run(line(-5, 7), np.int64([[[1, 4]]]))


def test_the_indices_of_a_batch_that_is_declared_empty():
    model = model_of("y, i = MaxPool<kernel_shape = [2]>(x)", "float[0, 1, 4] x", 22, "y, i")
    peaks, places = tensel.compile(model)(np.zeros((0, 1, 4), np.float32))
    assert peaks.shape == places.shape == (0, 1, 3)


def test_an_attribute_that_no_window_has_is_refused():
    model = model_of("y = com.microsoft.FusedConv<ceil_mode = 1>(x, [[[1.0]]])", "float[1, 1, m] x")
    with pytest.raises(UnsupportedError, match="the attribute 'ceil_mode'"):
        tensel.compile(model)
