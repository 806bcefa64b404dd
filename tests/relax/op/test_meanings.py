"""The NumPy meanings of the involved operators agree with ONNX Runtime, or with NumPy's own."""

from functools import partial
from itertools import product

import numpy as np
import onnxruntime
import pytest
from onnx import helper

from tensel import relax
from tensel.relax import op
from tensel.relax.op import nn
from tensel.relax.op.definition import definition_of, evaluate

random = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _seeded():
    random.bit_generator.state = np.random.default_rng(0).bit_generator.state


def normal(*shape):
    return random.normal(size=shape).astype(np.float32)


def meaning(function, *arrays, **attributes):
    """The outputs of one call, whose inferred shapes must be theirs where they are known."""
    call = function(*map(relax.Constant, arrays), **attributes)
    operator = definition_of(call)
    result = operator.infer(call, None)

    def value(arg):
        if isinstance(arg, relax.Constant):
            return arg.array
        return arg.value.value if isinstance(arg, relax.PrimValue) else tuple(map(int, arg))

    outputs = evaluate(operator, list(map(value, call.args)), result)
    for output, info in zip(outputs, getattr(result, "fields", [result]), strict=True):
        assert info.shape is None or tuple(map(int, info.shape)) == output.shape
    return outputs


def peer(kind, *arrays, outputs=1, opset=22, **attributes):
    """The outputs of one ONNX node. None is an input that is left out."""
    names = ["" if array is None else f"x{i}" for i, array in enumerate(arrays)]
    feed = {name: array for name, array in zip(names, arrays, strict=True) if name}
    results = [f"y{i}" for i in range(outputs)]
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed.items()
    ]
    node = helper.make_node(kind, names, results, **attributes)
    graph = helper.make_graph(
        [node], kind, inputs, map(helper.make_empty_tensor_value_info, results)
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=11)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def agree(ours, theirs):
    for actual, wanted in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(actual, wanted, 2e-5, 2e-5, strict=True)


def window(rank):
    """Random attributes, under our names and under ONNX's."""
    strides, dilation = (random.integers(1, 4, rank).tolist() for _ in range(2))
    padding = random.integers(0, 2, 2 * rank).tolist()
    ours = {"strides": strides, "padding": padding, "dilation": dilation}
    return ours, {"strides": strides, "pads": padding, "dilations": dilation}


each_rank = pytest.mark.parametrize("rank", [1, 2, 3])
SPACE, KERNEL = (9, 8, 7), (3, 2, 2)


@each_rank
def test_convolutions(rank):
    for groups in 1, 2, 4:
        ours, theirs = window(rank)
        x, w = normal(2, 4, *SPACE[:rank]), normal(8, 4 // groups, *KERNEL[:rank])
        found = meaning(getattr(nn, f"conv{rank}d"), x, w, groups=groups, **ours)
        agree(found, peer("Conv", x, w, group=groups, **theirs))
        w, extra = normal(4, 3, *KERNEL[:rank]), [stride - 1 for stride in ours["strides"]]
        transposed = partial(getattr(nn, f"conv{rank}d_transpose"), output_padding=extra)
        wanted = peer("ConvTranspose", x, w, group=groups, output_padding=extra, **theirs)
        agree(meaning(transposed, x, w, groups=groups, **ours), wanted)


def test_layouts_only_move_elements():
    x, w = normal(2, 6, 5, 4), normal(4, 6, 3, 2)
    blocked = x.reshape(2, 2, 3, 5, 4).transpose(0, 1, 3, 4, 2)
    layouts = {"data_layout": "NCHW3c", "kernel_layout": "HWIO", "out_layout": "NHWC"}
    (found,) = meaning(nn.conv2d, blocked, w.transpose(2, 3, 1, 0), **layouts)
    agree([found.transpose(0, 3, 1, 2)], peer("Conv", x, w))
    transform = partial(op.layout_transform, index_map=lambda n, c, h, w: (n, c // 3, h, w, c % 3))
    agree(meaning(transform, x), [blocked])


@each_rank
def test_pools(rank):
    x, size = normal(2, 2, *SPACE[:rank]), KERNEL[:rank]
    for ceil_mode, include, _ in product([0, 1], [0, 1], range(3)):
        ours, theirs = window(rank)
        ours |= {"pool_size": size, "ceil_mode": ceil_mode, "count_include_pad": include}
        theirs |= {"kernel_shape": size, "ceil_mode": ceil_mode}
        agree(meaning(getattr(nn, f"max_pool{rank}d"), x, **ours), peer("MaxPool", x, **theirs))
        wanted = peer("AveragePool", x, count_include_pad=include, **theirs)
        agree(meaning(getattr(nn, f"avg_pool{rank}d"), x, **ours), wanted)


def test_adaptive_pools():
    x = normal(2, 3, 6, 8)
    wanted = peer("AveragePool", x, kernel_shape=[3, 2], strides=[3, 2])
    agree(meaning(nn.adaptive_avg_pool2d, x, output_size=(2, 4)), wanted)
    uneven = meaning(nn.adaptive_avg_pool1d, np.float32([[[1, 2, 4, 8, 16]]]), output_size=3)
    agree(uneven, [np.float32([[[3 / 2, 14 / 3, 12]]])])


@pytest.mark.parametrize(
    "mode",
    ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners", "tf_crop_and_resize"],
)
def test_resize(mode):
    x, roi = normal(1, 2, 5, 8), [0.125, -0.25, 1.125, 0.75]
    roundings = "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"
    methods = [("linear", "floor", 0), ("cubic", "floor", 0), ("cubic", "floor", 1)]
    methods += [("nearest", rounding, 0) for rounding in roundings]
    for size, (method, rounding, exclude) in product([(9, 4), (1, 16)], methods):
        common = {"coordinate_transformation_mode": mode, "extrapolation_value": 7.0}
        ours = {"method": method.replace("nearest", "nearest_neighbor"), "cubic_exclude": exclude}
        theirs = {"mode": method, "nearest_mode": rounding, "exclude_outside": exclude}
        region = np.float32([0, 0, *roi[:2], 1, 1, *roi[2:]])
        resize = partial(op.image.resize2d, size=size, roi=roi, rounding_method=rounding)
        wanted = peer("Resize", x, region, None, np.int64([1, 2, *size]), **theirs, **common)
        agree(meaning(resize, x, **ours, **common), wanted)


def test_padding_and_pixel_shuffle():
    x = normal(2, 8, 3, 4)
    modes = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
    for ours, theirs in modes.items():
        found = meaning(nn.pad, x, pad_width=[0, 0, 0, 0, 1, 2, 3, 0], pad_mode=ours, pad_value=5)
        widths = np.int64([0, 0, 1, 3, 0, 0, 2, 0])
        agree(found, peer("Pad", x, widths, np.array(5, np.float32), mode=theirs))
    wanted = peer("DepthToSpace", x, blocksize=2, mode="CRD")
    agree(meaning(nn.pixel_shuffle, x, upscale_factor=2), wanted)


def test_norms():
    x, weights = normal(2, 6, 3, 4), (normal(6), normal(6))
    moving = normal(6), np.abs(normal(6))
    found = meaning(nn.batch_norm, x, *weights, *moving, axis=1, training=False)
    agree(found, [*peer("BatchNormalization", x, *weights, *moving), *moving])
    wanted = peer("BatchNormalization", x, *weights, *moving, outputs=3, training_mode=1)
    agree(meaning(nn.batch_norm, x, *weights, *moving, axis=1), wanted)
    where = {"channel_axis": 1, "axes": [2, 3]}
    agree(
        meaning(nn.instance_norm, x, *weights, **where), peer("InstanceNormalization", x, *weights)
    )
    wanted = peer("GroupNormalization", x, *weights, num_groups=3)
    agree(meaning(nn.group_norm, x, *weights, num_groups=3, **where), wanted)
    weights = normal(3, 4), normal(3, 4)
    wanted = peer("LayerNormalization", x, *weights, axis=2)
    agree(meaning(nn.layer_norm, x, *weights, axes=[2, 3]), wanted)


def test_attention():
    q, k, v, bias = normal(2, 3, 4, 8), normal(2, 5, 2, 8), normal(2, 5, 2, 6), normal(2, 4, 3, 5)

    def wanted(*mask, **attributes):
        operands = (x.swapaxes(1, 2).copy() for x in (q, k, v))
        return [peer("Attention", *operands, *mask, opset=23, **attributes)[0].swapaxes(1, 2)]

    agree(meaning(nn.attention, q, k, v), wanted())
    agree(meaning(nn.attention, q, k, v, bias, scale=0.25), wanted(bias, scale=0.25))
    agree(meaning(nn.attention, q, k, v, causal_mask="TopLeft"), wanted(is_causal=1))
    band = np.array([[0, 1, 1, 0, 0], [0, 0, 1, 1, 0], [0, 0, 0, 1, 1]], bool)
    agree(meaning(nn.attention, q, k, v, causal_mask="BottomRight", window_size=2), wanted(band))


@pytest.mark.parametrize("reduction", ["update", "add", "mul", "min", "max"])
def test_scatters(reduction):
    x, name = normal(4, 3, 5), reduction.replace("update", "none")
    operands = x, random.integers(-3, 3, (2, 6, 5)), normal(2, 6, 5)
    wanted = peer("ScatterElements", *operands, axis=1, reduction=name)
    agree(meaning(op.scatter_elements, *operands, axis=1, reduction=reduction), wanted)
    operands = x, random.integers(-3, 3, (7, 2, 2)), normal(7, 2, 5)
    wanted = peer("ScatterND", *operands, reduction=name)
    agree(meaning(op.scatter_nd, *operands, reduction=reduction), wanted)


def test_gathers():
    x, indices = normal(4, 3, 5), random.integers(-3, 3, (4, 6, 2))
    agree(
        meaning(op.gather_elements, x, indices, axis=1), peer("GatherElements", x, indices, axis=1)
    )
    for batch in 0, 1:
        wanted = peer("GatherND", x, indices, batch_dims=batch)
        agree(meaning(op.gather_nd, x, indices, batch_dims=batch), wanted)


def test_orders_and_sets():
    x = random.integers(0, 2, (3, 12)).astype(np.float32)
    for flag in 0, 1:
        wanted = peer("TopK", x, np.int64([5]), outputs=2, largest=flag)
        agree(meaning(op.topk, x, k=5, largest=flag, dtype="int64"), wanted)
        everything = dict.fromkeys(["return_index", "return_inverse", "return_counts"], True)
        for axis in {}, {"axis": 1}:
            wanted = peer("Unique", x, outputs=4, sorted=flag, **axis)
            agree(meaning(op.unique, x, sorted=flag, **everything, **axis), wanted)
        wanted = peer("CumSum", x, np.array(1), exclusive=flag)
        agree(meaning(op.cumsum, x, axis=1, exclusive=flag), wanted)
    agree(meaning(op.nonzero, x), peer("NonZero", x))


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_negative_log_likelihood(reduction):
    operands = normal(3, 4, 5), random.integers(0, 4, (3, 5)), np.abs(normal(4))
    attributes = {"reduction": reduction, "ignore_index": 2}
    wanted = peer("NegativeLogLikelihoodLoss", *operands, **attributes)
    agree(meaning(nn.nll_loss, *operands, **attributes), wanted)


def test_small_formulas():
    x, y = normal(3, 4), normal(3, 4)
    agree(meaning(nn.selu, x), peer("Selu", x))
    agree(meaning(nn.prelu, x, y[0]), peer("PRelu", x, y[0]))
    agree(meaning(op.variance, x, axis=1) + meaning(op.std, x), [x.var(1), x.std()])
    agree(meaning(nn.cross_entropy_with_logits, x, y), [-(x * y).sum() / 3])
    agree(meaning(op.hamming_window, window_size=6, periodic=False), [np.float32(np.hamming(6))])
    agree(meaning(op.hamming_window, window_size=6), [np.float32(np.hamming(7)[:6])])
