"""Calls of the operators on images and sequences, and of the losses."""

from functools import partial

from relax.op.case import NOT_EMPTY, SIZES, Case, T, m, n

from tensel.relax.op import image, nn


def finite(*shape, dtype="float32"):
    """Small integers in floats: long sums of their products are exact in any order."""
    return T(shape, dtype, range(-4, 5))


def case(function, *operands, sizes=SIZES, **attributes):
    return Case(partial(function, **attributes), *operands, sizes=sizes)


def _resize(size, dtype="float32", **attributes):
    operand = finite(2, 1, n + 1, m + 1, dtype=dtype)
    return Case(lambda x: image.resize2d(x, size, **attributes), operand)


def _attention(*bias, heads=2, **attributes):
    operands = finite(2, n, heads, 3), finite(2, m, 2, 3), T((2, m, 2, 5), values="finite")
    return case(nn.attention, *operands, *bias, **attributes)


IMAGE, CHANNELS = T((2, 4, n, m), values="finite"), T((4,), values="finite")
STATISTICS = CHANNELS, CHANNELS, CHANNELS, T((4,), values="positive")

LAYERS = [
    case(
        nn.conv1d,
        finite(n, 4, m + 2),
        finite(6, 2, 3),
        strides=2,
        padding=(2, 1),
        dilation=2,
        groups=2,
    ),
    case(nn.conv1d, finite(2, n, m + 1), finite(3, n, 1)),
    case(nn.conv2d, finite(2, 3, n, m), finite(5, 3, 2, 2), padding=1),
    case(nn.conv2d, finite(2, 1, n, m), finite(1, 1, 3, 2), padding=(2, 1), strides=(1, 2)),
    case(
        nn.conv2d,
        finite(1, n + 2, m + 1, 4, dtype="int8"),
        finite(3, 2, 1, 8, dtype="int8"),
        strides=(1, 2),
        padding=(0, 1, 1, 0),
        groups=4,
        data_layout="NHWC",
        kernel_layout="HWIO",
        out_layout="NCHW4c",
        out_dtype="int32",
    ),
    case(nn.conv3d, finite(n, 2, 3, m + 1, 4), finite(2, 2, 2, 1, 3), strides=(1, 2, 1)),
    case(
        nn.conv1d_transpose,
        finite(n, 4, m + 1),
        finite(4, 3, 3),
        strides=3,
        output_padding=2,
        dilation=2,
        groups=2,
    ),
    case(
        nn.conv2d_transpose,
        finite(2, 2, n + 1, m + 1),
        finite(2, 3, 3, 2),
        strides=(2, 1),
        padding=(1, 0, 0, 1),
    ),
    case(
        nn.conv3d_transpose, finite(n, 2, m + 1, 2, 3), finite(3, 2, 1, 2, 2), data_layout="NDHWC"
    ),
    case(nn.max_pool1d, T((n, 2, m + 3)), pool_size=2, strides=3, dilation=2, ceil_mode=True),
    case(nn.max_pool2d, T((1, 2, n + 1, m + 1)), pool_size=3, strides=2, padding=1),
    case(nn.max_pool3d, T((n, 2, m + 1, 2, 3), "int8"), pool_size=(2, 1, 2), layout="NDHWC"),
    case(
        nn.avg_pool1d,
        finite(n, 2, m + 1),
        pool_size=3,
        strides=2,
        padding=1,
        ceil_mode=True,
        count_include_pad=True,
    ),
    case(
        nn.avg_pool2d,
        finite(1, 2, n + 1, m + 1),
        pool_size=(2, 3),
        strides=2,
        padding=1,
        ceil_mode=True,
    ),
    case(
        nn.avg_pool3d,
        T((n, 1, 2, 2, m + 2, 2), "int8"),
        pool_size=2,
        layout="NCDHW2c",
        out_layout="NCDHW",
    ),
    case(nn.adaptive_avg_pool1d, finite(n, 2, m + 1), output_size=4),
    case(nn.adaptive_avg_pool2d, IMAGE, output_size=1, sizes=NOT_EMPTY),
    case(nn.adaptive_avg_pool2d, IMAGE, out_layout="NHWC"),
    case(nn.adaptive_avg_pool3d, finite(n, 4, 5, m + 1, 2), output_size=(2, 3, 1), layout="NDHWC"),
    _resize((m, n * 2)),
    _resize(7, "uint8", method="nearest_neighbor", out_dtype="int32"),
    _resize((1, m), "int16", coordinate_transformation_mode="align_corners", layout="NHWC"),
    _resize((3, m + 2), method="cubic", cubic_exclude=1),
    _resize(
        (5, n),
        roi=(0.1, -0.3, 1.2, 0.8),
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=9,
    ),
    case(nn.pad, T(), pad_width=(1, 0, 2, 3), pad_value=2.5),
    case(nn.pad, T((n, m + 3)), pad_width=(0, 0, 2, 1), pad_mode="reflect"),
    case(nn.pad, T(), pad_width=(1, 0, 2, 3), pad_mode="replicate", sizes=NOT_EMPTY),
    case(nn.pad, T(), pad_width=(1, 0, 7, 3), pad_mode="circular", sizes=NOT_EMPTY),
    case(nn.pixel_shuffle, T((2, 8, n, m)), upscale_factor=2),
    case(nn.batch_flatten, IMAGE),
    case(nn.batch_norm, IMAGE, *STATISTICS, axis=1),
    case(nn.batch_norm, IMAGE, *STATISTICS, axis=-3, center=False, training=False),
    case(nn.group_norm, IMAGE, CHANNELS, CHANNELS, num_groups=2, channel_axis=1, axes=(2, 3)),
    case(
        nn.instance_norm,
        finite(2, m, n),
        finite(n),
        finite(n),
        channel_axis=-1,
        axes=1,
        scale=False,
    ),
    case(nn.prelu, T(), T((m,))),
    case(nn.dropout, T()),
    _attention(),
    _attention(heads=4, causal_mask="TopLeft", scale=0.25),
    _attention(finite(n, m), causal_mask="BottomRight", window_size=2),
    case(nn.cross_entropy_with_logits, finite(n, m), finite(n, m)),
    case(nn.cross_entropy_with_logits, finite(m), finite(m)),
    case(
        nn.nll_loss, finite(n, 4, m), T((n, m), "int64", range(-1, 4)), finite(4), ignore_index=-1
    ),
    case(nn.nll_loss, T((n, 4)), T((n,), "int32", range(4)), reduction="none", ignore_index=2),
    case(nn.nll_loss, T((4,)), T((), "uint8", range(4)), reduction="sum"),
]
