"""A call and its NumPy meaning for each operator that draws.py lacks, grouped for compiling."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from relay.op.harness import Case

from tensel import relay
from tensel.relay import nn

rng = np.random.default_rng(0)


def floats(*shape, low=-2, high=2):
    return rng.uniform(low, high, shape).astype("float32")


def ints(*shape, low=-5, high=6):
    return rng.integers(low, high, shape).astype("int32")


def vector(*values):
    return np.array(values, "int32")


def named(names, arrays, **meanings):
    """Operators that NumPy has under the same names, and others with their meanings."""
    meanings |= {name: getattr(np, name) for name in names.split()}
    return [Case(getattr(relay, name), meaning, arrays) for name, meaning in meanings.items()]


def both(name, array, *args, **options):
    build, meaning = getattr(relay, name), getattr(np, name)
    return Case(
        lambda x: build(x, *args, **options), lambda x: meaning(x, *args, **options), [array]
    )


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def standard(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def windows(x, size, stride=1, padding=0, fill=0):
    rank = x.ndim - 2
    x = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * rank, constant_values=fill)
    views = sliding_window_view(x, [size] * rank, range(2, x.ndim))
    strided = views[:, :, *[slice(None, None, stride)] * rank]
    return strided.reshape(*strided.shape[: x.ndim], -1)


def convolve(x, w, stride=1, padding=0):
    taps = windows(x, w.shape[-1], stride, padding)
    return np.einsum("nc...k,ock->no...", taps, w.reshape(*w.shape[:2], -1))


def transposed(x, w):
    return convolve(x, np.flip(w.swapaxes(0, 1), range(2, w.ndim)), 1, w.shape[-1] - 1)


def scattered(x, index, updates):
    x = x.copy()
    np.add.at(x, index, updates)
    return x


def sliding(rank):
    x, w = floats(1, 2, *[4] * rank), floats(2, 2, *[2] * rank)
    conv, back, peak, mean, adaptive = (
        getattr(nn, name.format(rank))
        for name in [
            "conv{}d",
            "conv{}d_transpose",
            "max_pool{}d",
            "avg_pool{}d",
            "adaptive_avg_pool{}d",
        ]
    )
    return [
        Case(lambda x, w: conv(x, w, 2, 1), lambda x, w: convolve(x, w, 2, 1), [x, w], (1,)),
        Case(lambda x, w: back(x, w, channels=2, kernel_size=2), transposed, [x, w], (1,)),
        Case(lambda x: peak(x, 2, 2, 1, 1), lambda x: windows(x, 2, 2, 1, -np.inf).max(-1), [x]),
        Case(lambda x: mean(x, 3), lambda x: windows(x, 3).mean(-1), [x]),
        Case(lambda x: adaptive(x, 2), lambda x: windows(x, 2, 2).mean(-1), [x]),
    ]


X, CUBE, IMAGE, UNIT = (
    floats(3, 4),
    floats(2, 3, 4),
    floats(2, 4, 2, 4),
    floats(3, 4, low=0.1, high=1),
)
TIES, HALF, CHANNELS = ints(2, 3, 4, low=0, high=3), np.array(0.5, "float32"), floats(4, low=0.5)
SPECIAL = np.array([0, np.inf, np.nan, -np.inf], "float32")
PER_CHANNEL = np.s_[:, None, None]

ELEMENTWISE = [
    *named("copy negative abs sign floor ceil trunc round zeros_like ones_like", [X]),
    *named(
        "sqrt exp log log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh atanh",
        [UNIT],
        rsqrt=lambda x: x**-0.5,
        sigmoid=lambda x: 1 / (1 + np.exp(-x)),
        erf=np.vectorize(math.erf, ["float32"]),
    ),
    *named("acosh", [UNIT + 1]),
    *named("isnan isinf isfinite", [SPECIAL]),
    *named("logical_not bitwise_not", [X > 0]),
    *named("add subtract multiply divide power maximum minimum", [UNIT, floats(4)]),
    *named(
        "equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor "
        "bitwise_and bitwise_or bitwise_xor left_shift right_shift floor_divide",
        [ints(3, 4), ints(3, 1, low=1)],
        floor_mod=np.mod,
        mod=np.fmod,
        trunc_mod=np.fmod,
        trunc_divide=lambda a, b: (a / b).astype("int32"),
    ),
    *named("where", [TIES, X, floats(4)]),
    *named("", [X, TIES], cast_like=lambda x, _: x.astype("int32")),
]

CREATION = [
    Case(lambda: relay.zeros((2, 3), "int8"), lambda: np.zeros((2, 3), "int8"), []),
    Case(lambda: relay.ones(3, "bool"), lambda: np.ones(3, "bool"), []),
    Case(lambda v: relay.full(v, (2, 3)), lambda v: np.full((2, 3), v), [HALF]),
    Case(relay.full_like, np.full_like, [X, HALF]),
    Case(lambda: relay.arange(5), lambda: np.arange(5, dtype="float32"), []),
    Case(lambda: relay.arange(20, 1, -1.5), lambda: np.arange(20, 1, -1.5, "float32"), []),
    both("broadcast_to", X[:, :1], (2, 3, 4)),
    Case(relay.broadcast_to_like, lambda x, y: np.broadcast_to(x, y.shape), [X, CUBE]),
    Case(lambda x: relay.collapse_sum_to(x, (3, 1)), lambda x: x.sum((0, 2))[:, None], [CUBE]),
    Case(relay.collapse_sum_like, lambda x, _: x.sum(0), [CUBE, X]),
    Case(relay.shape_of, lambda x: vector(*x.shape), [CUBE]),
    Case(relay.ndarray_size, lambda x: np.int32(x.size), [CUBE]),
    Case(
        lambda i, on: relay.one_hot(i, on, relay.const(-1), 3, 1, "float32"),
        lambda i, on: np.where(i[:, None] == np.arange(3)[:, None], on, -1),
        [TIES[0], HALF],
    ),
]

COMPUTED_SHAPES = [
    Case(lambda s: relay.zeros(s, "int8"), lambda s: np.zeros(s, "int8"), [vector(2, 3)], (0,)),
    Case(lambda s: relay.ones(s, "int8"), lambda s: np.ones(s, "int8"), [vector(2, 0)], (0,)),
    Case(relay.full, lambda v, s: np.full(s, v), [HALF, vector(2, 3)], (1,)),
    Case(relay.broadcast_to, np.broadcast_to, [X, vector(2, 3, 4)], (1,)),
    Case(relay.collapse_sum_to, lambda x, _: x.sum(0), [X, vector(4)], (1,)),
    Case(relay.reshape, lambda x, _: x.reshape(2, 2, 6), [CUBE, vector(0, -1, 6)], (1,)),
    Case(lambda a: relay.arange(a, 3, 0.75), lambda a: np.arange(a, 3, 0.75, "float32"), [HALF]),
    Case(
        lambda a: relay.arange(a, -1, -3, "int32"),
        lambda a: np.arange(a, -1, -3, "int32"),
        [np.array(9, "int32")],
    ),
    Case(
        lambda x, begin: relay.strided_slice(x, begin, [2], [1, -1]),
        lambda x, _: x[1:2, -2::-1],
        [CUBE, vector(1, -2)],
        (1,),
    ),
    Case(
        lambda x, sizes: relay.strided_slice(x, [1, -2, 1], sizes, slice_mode="size"),
        lambda x, _: x[1:, -2:, 1:3],
        [CUBE, vector(-1, 2, 2)],
        (1,),
    ),
    Case(relay.argwhere, lambda x: np.argwhere(x).astype("int32"), [TIES]),
]

MOVES = [
    both("repeat", X, 2, 1),
    both("tile", X, (2, 1, 2)),
    Case(lambda x: relay.reverse(x, -1), lambda x: x[:, ::-1], [X]),
    Case(lambda x: relay.trilu(x, 1, False), lambda x: np.tril(x, 1), [X]),
    Case(
        lambda x, y: relay.reshape_like(x, y, 0, 1),
        lambda x, _: x.reshape(3, 4, 2),
        [floats(12, 2), X],
    ),
    Case(lambda x, y: relay.slice_like(x, y, [0]), lambda x, _: x[:2], [X, CUBE]),
    Case(lambda *x: relay.meshgrid(x, "xy"), lambda *x: list(np.meshgrid(*x)), [X[0], X[:, 0]]),
    Case(
        lambda x, i: relay.gather(x, 1, i), lambda x, i: np.take_along_axis(x, i, 1), [X, TIES[0]]
    ),
    Case(relay.gather_nd, lambda x, i: x[*i], [X, TIES], (1,)),
    Case(lambda *x: relay.adv_index(x), lambda x, i: x[i], [X, TIES]),
    Case(
        lambda *x: relay.scatter_nd(*x, "add"),
        lambda x, i, u: scattered(x, tuple(i), u),
        [X, TIES, UNIT],
        (1,),
    ),
    Case(
        lambda *x: relay.scatter_elements(*x, 0, "add"),
        lambda x, i, u: scattered(x, (i, np.arange(4)), u),
        [X, TIES[0], UNIT],
    ),
]

REDUCTIONS = [
    *(both(name, CUBE, (0, -1), keepdims=True) for name in ("sum", "prod", "mean", "max", "min")),
    *(both(name, TIES > 0, 0) for name in ("all", "any")),
    both("std", CUBE, 1),
    both("cumsum", X, 1),
    both("cumprod", X),
    both("sort", X, 0),
    Case(lambda x: relay.sum(x, 1, exclude=True), lambda x: x.sum((0, 2)), [CUBE]),
    Case(lambda x: relay.variance(x, 2, unbiased=True), lambda x: x.var(2, ddof=1), [CUBE]),
    Case(relay.mean_variance, lambda x: [x.mean(), x.var()], [X]),
    Case(relay.mean_std, lambda x: [x.mean(), x.std()], [X]),
    Case(relay.logsumexp, lambda x: np.logaddexp.reduce(x.ravel()), [X * 100]),
    Case(
        lambda x: relay.argmax(x, (2, 0), True),
        lambda x: np.int32(x.swapaxes(0, 1).reshape(3, 8).argmax(1)[None, :, None]),
        [TIES],
    ),
    Case(
        lambda x: relay.argmin(x, 1, select_last_index=True),
        lambda x: np.int32(2 - x[:, ::-1].argmin(1)),
        [TIES],
    ),
    Case(lambda x: relay.argsort(x, is_ascend=False), lambda x: np.int32(np.argsort(-x)), [X]),
    Case(
        lambda x: relay.topk(x, 2),
        lambda x: [-np.sort(-x)[:, :2], np.int32(np.argsort(-x)[:, :2])],
        [X],
    ),
]

PRODUCTS = [
    Case(lambda x, w: nn.dense(x, w, 3), lambda x, w: x @ w.T, [CUBE, X]),
    Case(
        lambda x, w: nn.dense(x, w, out_dtype="int32"),
        lambda x, w: x.astype("int32") @ w.T,
        [np.int8(ints(2, 4) * 20), np.int8(ints(3, 4) * 20)],
    ),
    Case(lambda a, b: nn.matmul(a, b, transpose_a=True), lambda a, b: a.T @ b, [X, UNIT]),
    Case(nn.batch_matmul, lambda a, b: a @ b.mT, [CUBE, floats(1, 5, 4)]),
    Case(nn.bias_add, lambda x, b: x + b[PER_CHANNEL], [IMAGE, CHANNELS]),
    Case(lambda *x: relay.einsum(x, "ij,ij->i"), lambda a, b: (a * b).sum(1), [X, UNIT]),
]

LAYERS = [
    Case(nn.relu, lambda x: x.clip(0), [X]),
    Case(lambda x: nn.leaky_relu(x, 0.5), lambda x: np.maximum(x, x / 2), [X]),
    Case(nn.prelu, lambda x, a: np.where(x < 0, x * a, x), [X, CHANNELS]),
    Case(nn.softmax, lambda x: softmax(x, -1), [X]),
    Case(lambda x: nn.log_softmax(x, 0), lambda x: np.log(softmax(x, 0)), [X]),
    Case(nn.dropout, np.copy, [X]),
    Case(nn.batch_flatten, lambda x: x.reshape(2, 12), [CUBE]),
    Case(
        lambda x: nn.pad(x, ((1, -1), (-2, 2)), 0.1),
        lambda x: np.pad(x[:-1, 2:], ((1, 0), (0, 2)), constant_values=0.1),
        [X],
    ),
    Case(
        lambda x, v: nn.pad(x, [(1, 1)] * 2, v),
        lambda x, v: np.pad(x, 1, constant_values=v),
        [X, HALF],
    ),
    Case(lambda x: nn.pad(x, [(2, 2)] * 2, pad_mode="edge"), lambda x: np.pad(x, 2, "edge"), [X]),
    Case(
        lambda x, v: nn.batch_norm(x, v, -v, v + v, v * v),
        lambda x, v: [(x - 2 * v) / np.sqrt(v * v + 1e-5) * v - v, 2 * v, v * v],
        [X, CHANNELS],
    ),
    Case(lambda x, v: nn.layer_norm(x, v, -v), lambda x, v: standard(x, -1) * v - v, [X, CHANNELS]),
    Case(
        lambda x, v: nn.instance_norm(x, v, v, center=False),
        lambda x, v: standard(x, (2, 3)) * v[PER_CHANNEL],
        [IMAGE, CHANNELS],
    ),
    Case(
        lambda x, v: nn.group_norm(x, v, v, 2, scale=False),
        lambda x, v: standard(x.reshape(2, 2, -1), -1).reshape(x.shape) + v[PER_CHANNEL],
        [IMAGE, CHANNELS],
    ),
    Case(lambda x: nn.l2_normalize(x, 1e-3, 0), lambda x: x / np.linalg.norm(x, axis=0), [X]),
    Case(nn.cross_entropy, lambda p, t: -(np.log(p) * t).sum() / 3, [UNIT, X]),
    Case(nn.cross_entropy_with_logits, lambda p, t: -(p * t).sum() / 3, [UNIT, X]),
    Case(
        lambda *x: nn.nll_loss(*x, "none"),
        lambda p, t, w: -p[range(3), t] * w[t],
        [X, vector(3, 0, 1), CHANNELS],
    ),
]

IMAGES = [
    Case(nn.global_max_pool2d, lambda x: x.max((2, 3), keepdims=True), [IMAGE]),
    Case(
        lambda x: nn.global_avg_pool2d(x, "NHWC"), lambda x: x.mean((1, 2), keepdims=True), [IMAGE]
    ),
    Case(lambda x: nn.upsampling(x, 2, 3), lambda x: x.repeat(2, 2).repeat(3, 3), [IMAGE]),
    Case(lambda x: relay.image.resize2d(x, (1, 2)), lambda x: windows(x, 2, 2).mean(-1), [IMAGE]),
    Case(
        lambda x: nn.depth_to_space(x, 2, mode="CRD"),
        lambda x: x.reshape(2, 2, 2, 2, 2, 4).transpose(0, 1, 4, 2, 5, 3).reshape(2, 2, 4, 8),
        [floats(2, 8, 2, 4)],
    ),
    Case(
        lambda x: nn.space_to_depth(x, 2, "NHWC"),
        lambda x: x.reshape(2, 2, 2, 1, 2, 4).swapaxes(2, 3).reshape(2, 2, 1, 16),
        [IMAGE],
    ),
    Case(
        lambda x, w: nn.conv2d(x, w, groups=4, channels=8, kernel_size=2),
        lambda x, w: np.hstack([convolve(x[:, [c]], w[c, :, None]) for c in range(4)]),
        [IMAGE, floats(4, 2, 2, 2)],
        (1,),
    ),
]


def updated(x, index, values):
    x = x.copy()
    x[index] = values
    return x


def banded(x, diagonals):
    """Diagonals 1, 0 and -1 of 3 by 3 matrices: the first right-aligned, the last left-aligned."""
    x = updated(x, (..., [0, 1], [1, 2]), diagonals[..., 0, 1:])
    x = updated(x, (..., [0, 1, 2], [0, 1, 2]), diagonals[..., 1, :])
    return updated(x, (..., [1, 2], [0, 1]), diagonals[..., 2, :2])


def spectrogram(x, window):
    spectra = np.fft.rfft(sliding_window_view(x, 4, 1)[:, ::2] * np.pad(window, 1)).swapaxes(1, 2)
    return np.stack([spectra.real, spectra.imag], -1).astype("float32")


def fourier(real, imaginary):
    spectrum = np.fft.fft(real + 1j * imaginary)
    return [spectrum.real.astype("float32"), spectrum.imag.astype("float32")]


def correlated(a, b):
    a, b = (np.pad(x, [(0, 0), (0, 0), (2, 2), (2, 2)]) for x in (a, b))
    shifts = [np.roll(b, (-y, -x), (2, 3)) for y in (-1, 0, 1) for x in (-1, 0, 1)]
    return np.stack([windows((a * s)[..., 1:-1, 1:-1], 3, 2).mean((1, -1)) for s in shifts], 1)


def adaptive_peaks(x, count):
    for axis in range(2, x.ndim):
        size = x.shape[axis]
        cuts = [range(i * size // count, -(-(i + 1) * size // count)) for i in range(count)]
        x = np.stack([x.take(cut, axis).max(axis) for cut in cuts], axis)
    return x


def local_response(x):
    squares = sliding_window_view(np.pad(x * x, [(0, 0), (1, 1), (0, 0)]), 3, 1).mean(-1)
    return x / (2 + 0.5 * squares) ** 0.75


def blocks_to_batch(x):
    return np.concatenate([np.pad(x, [(0, 0), (1, 0), (0, 0)])[:, i::2] for i in (0, 1)])


def pooling(rank):
    x, axes = floats(1, 2, *[5] * rank), tuple(range(2, 2 + rank))
    peak, mean, adaptive = (
        getattr(nn, f"{name}_pool{rank}d") for name in ("global_max", "global_avg", "adaptive_max")
    )
    return [
        Case(peak, lambda x: x.max(axes, keepdims=True), [x]),
        Case(mean, lambda x: x.mean(axes, keepdims=True), [x]),
        Case(lambda x: adaptive(x, 3), lambda x: adaptive_peaks(x, 3), [x]),
    ]


ROWS, SHORTS = np.array([[0, 1], [2, 0], [2, 3]]), ints(2, 2, 3, 3).astype("int16")
COORDINATES = [
    Case(
        relay.unravel_index,
        lambda i, s: np.int32(np.unravel_index(i, s)),
        [vector(7, 22), vector(2, 3, 4)],
    ),
    Case(relay.invert_permutation, lambda x: np.argsort(x).astype("int32"), [vector(2, 0, 3, 1)]),
    Case(
        lambda i, v: relay.sparse_to_dense(i, (3, 4), v, 2),
        lambda i, v: updated(np.full((3, 4), 2, "float32"), tuple(i.T), v),
        [ROWS, floats(3)],
    ),
    Case(
        relay.sparse_reshape,
        lambda *_: [np.array([[0, 0, 1], [1, 1, 0], [1, 2, 1]]), vector(2, 3, 2)],
        [ROWS, vector(3, 4), vector(2, -1, 2)],
    ),
    Case(
        relay.sparse_fill_empty_rows,
        lambda *_: [
            [[0, 1], [1, 0], [2, 0], [2, 3], [3, 0]],
            vector(1, 9, 2, 3, 9),
            [False, True] * 2,
        ],
        [ROWS, vector(1, 2, 3), vector(4, 4), vector(9)],
    ),
    Case(relay.segment_sum, lambda x, i: scattered(np.zeros_like(x), i, x), [X, vector(2, 0, 2)]),
    Case(
        lambda x: relay.unique(x, False, True),
        lambda _: [
            vector(*v) for v in ([4, 1, 2, 4], [0, 1, 3, 0], [0, 1, 0, 2], [3], [2, 1, 1, 0])
        ],
        [vector(4, 1, 4, 2)],
    ),
    Case(
        lambda s, v: relay.searchsorted(s, v, right=True),
        lambda s, v: np.int32([np.searchsorted(*pair, "right") for pair in zip(s, v, strict=True)]),
        [np.sort(ints(2, 5)), ints(2, 3)],
    ),
    Case(
        lambda x, v: relay.strided_set(x, v, [0, -1], [3, 0], [2, -2]),
        lambda x, v: updated(x, np.s_[0:3:2, -1:0:-2], v),
        [X, floats(2, 2)],
    ),
    Case(
        lambda x, d: relay.matrix_set_diag(x, d, (-1, 1)),
        banded,
        [floats(2, 3, 3), floats(2, 3, 3)],
    ),
]
SEQUENCES = [
    Case(
        lambda x, n: relay.sequence_mask(x, n, 7, 1),
        lambda x, n: np.where(np.arange(4) < n[:, None], x, np.float32(7)),
        [X, vector(0, 2, 9)],
    ),
    Case(
        relay.reverse_sequence,
        lambda x, n: np.array([[*r[:k][::-1], *r[k:]] for r, k in zip(x, n, strict=True)]),
        [X, vector(0, 3, 9)],
    ),
    Case(
        lambda x: relay.sliding_window(x, 1, (2, 3), (1, 2)),
        lambda x: sliding_window_view(x, (2, 3), (1, 2))[:, :, ::2],
        [floats(2, 3, 6)],
    ),
    Case(relay.dft, fourier, [X, floats(3, 4)]),
    Case(lambda x, w: relay.stft(x, 4, 2, 2, w), spectrogram, [floats(2, 9), floats(2)]),
]
BITS = [
    Case(lambda x: relay.reinterpret(x, "int32"), lambda x: x.view("int32"), [X]),
    Case(
        lambda x: relay.fixed_point_multiply(x, 3 << 29, -1), lambda x: (3 * x + 4) // 8, [ints(9)]
    ),
    Case(
        lambda x, w: nn.bitserial_dense(x, w, None, 2, 2),
        lambda x, w: (x & 3) @ (2 * (w & 3) - 3).T,
        [SHORTS[0, 0], SHORTS[1, 1]],
    ),
    Case(
        lambda x, w: nn.bitserial_conv2d(x, w, activation_bits=2, unipolar=False),
        lambda x, w: convolve(x & 3, w & 1),
        [SHORTS, SHORTS[::-1].copy()],
        (1,),
    ),
    Case(
        lambda x: nn.bitpack(x, 2, 1, 0, "uint8"),
        lambda x: np.stack([np.packbits(x >> bit & 1, 1) for bit in (0, 1)]),
        [ints(3, 16)],
    ),
    *(
        Case(mark, np.copy, [X])
        for mark in (relay.annotation.checkpoint, relay.annotation.stop_fusion)
    ),
]
REARRANGEMENTS = [
    Case(
        lambda x: relay.layout_transform(x, "NCW2c", "WNC3c"),
        lambda x: x.swapaxes(2, 3).reshape(2, 2, 3, 4).transpose(3, 0, 1, 2),
        [floats(2, 3, 4, 2)],
    ),
    *(
        Case(
            lambda x, mode=mode: nn.mirror_pad(x, [(2, 0), (1, 3)], mode),
            lambda x, mode=mode: np.pad(x, [(2, 0), (1, 3)], mode.lower()),
            [X],
        )
        for mode in ("SYMMETRIC", "REFLECT")
    ),
    Case(
        lambda x: nn.dilate(x, (2, 3), 1),
        lambda x: updated(np.ones((5, 10), "float32"), np.s_[::2, ::3], x),
        [X],
    ),
    Case(lambda x: nn.space_to_batch_nd(x, [2], [(1, 0)]), blocks_to_batch, [CUBE]),
    Case(lambda x: nn.batch_to_space_nd(x, [2], [(1, 0)]), lambda _: CUBE, [blocks_to_batch(CUBE)]),
    Case(lambda x: nn.lrn(x, 3, alpha=0.5), local_response, [CUBE]),
    Case(nn.fast_softmax, lambda x: softmax(x, -1), [X]),
    Case(
        lambda a, b: nn.correlation(a, b, 3, 1, 2, 1, 2, True, "NCHW"),
        correlated,
        [floats(1, 2, 4, 5), floats(1, 2, 4, 5)],
    ),
    Case(
        lambda x: nn.upsampling3d(x, 2, 1, 3, coordinate_transformation_mode="asymmetric"),
        lambda x: x.repeat(2, 2).repeat(3, 4),
        [CUBE[None, None]],
    ),
    Case(lambda x: relay.image.resize1d(x, 2), lambda x: windows(x, 2, 2).mean(-1), [CUBE]),
    Case(
        lambda x: relay.image.resize1d(x, 2, (1 / 3, 1), "NCW", "linear", "tf_crop_and_resize"),
        lambda x: x[..., 1::2],
        [CUBE],
    ),
    Case(
        lambda x: relay.image.resize3d(x, (1, 1, 2)),
        lambda x: windows(x, 2, 2).mean(-1),
        [floats(1, 2, 2, 2, 4)],
    ),
]

COMPUTED_ATTRIBUTES = [
    Case(relay.tile, np.tile, [X, vector(2, 1, 3)], (1,)),
    Case(
        lambda i, n: relay.one_hot(i, relay.const(5.0), relay.const(0.0), n, 0),
        lambda i, n: 5 * np.eye(n, dtype="float32")[:, i],
        [vector(2, 0), np.array(3)],
    ),
    Case(lambda x, k: relay.trilu(x, k, False), np.tril, [CUBE, np.array(-1)]),
    Case(
        lambda x, k: relay.topk(x, k, ret_type="values"),
        lambda x, k: -np.sort(-x)[:, :k],
        [X, np.array(2)],
    ),
    Case(
        relay.sparse_to_dense,
        lambda i, shape, v: updated(np.zeros(shape, "float32"), i, v),
        [vector(3, 1), vector(5), floats(2)],
        (1,),
    ),
    Case(
        lambda x, axis: relay.expand_dims(x, axis, 2),
        lambda x, _: x[:, None, None],
        [X, np.array(-2)],
    ),
    Case(relay.squeeze, lambda x, _: x[0, :, :, 0], [floats(1, 3, 1, 1), vector(-1, 0)], (1,)),
    Case(
        lambda x, widths: nn.pad(x, widths, 2),
        lambda x, widths: np.pad(x, widths, constant_values=2),
        [X, np.array([[1, 0], [2, 3]])],
    ),
    Case(relay.image.resize2d, lambda x, _: windows(x, 2, 2).mean(-1), [IMAGE, vector(1, 2)], (1,)),
    Case(
        lambda x, h: nn.upsampling(x, h, 3),
        lambda x, _: x.repeat(2, 2).repeat(3, 3),
        [IMAGE, np.array(2.0)],
    ),
    Case(
        lambda x, w: nn.upsampling3d(x, 1, 1, w, coordinate_transformation_mode="asymmetric"),
        lambda x, _: x.repeat(2, 4),
        [CUBE[None, None], np.array(2.0)],
    ),
]
BACKWARD = [
    Case(
        lambda g, x: nn.conv2d_backward_weight(g, x, padding=1, kernel_size=3),
        lambda g, x: np.einsum("nohw,nchwk->ock", g, windows(x, 3, 1, 1)).reshape(3, 4, 3, 3),
        [floats(2, 3, 2, 4), IMAGE],
    ),
    Case(
        lambda g, x: nn.avg_pool2d_grad(g, x, 2, 2),
        lambda g, x: g.repeat(2, 2).repeat(2, 3) / 4,
        [floats(2, 4, 1, 2), IMAGE],
    ),
    Case(
        lambda g, x: nn.max_pool2d_grad(g, x, 2, 2),
        lambda g, x: (
            g.repeat(2, 2).repeat(2, 3) * (x == windows(x, 2, 2).max(-1).repeat(2, 2).repeat(2, 3))
        ),
        [floats(2, 4, 1, 2), IMAGE],
    ),
]

GROUPS = {
    "computed attributes": COMPUTED_ATTRIBUTES,
    "backward": BACKWARD,
    "coordinates": COORDINATES,
    "sequences": SEQUENCES,
    "bits": BITS,
    "rearrangements": REARRANGEMENTS,
    "whole and adaptive pooling": [case for rank in (1, 2, 3) for case in pooling(rank)],
    "elementwise": ELEMENTWISE,
    "creation": CREATION,
    "computed shapes": COMPUTED_SHAPES,
    "moves": MOVES,
    "reductions": REDUCTIONS,
    "products": PRODUCTS,
    "layers": LAYERS,
    "images": IMAGES,
    **{f"windows in {rank}": sliding(rank) for rank in (1, 2, 3)},
}
