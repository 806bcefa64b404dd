"""Calls of ATen's operators, in families that are each exported as one module.

A case is a function whose parameters name its inputs. In their shapes, `n` and `m` are symbolic.
"""

import math

import torch
import torch.nn.functional as F
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.scan import scan

aten = torch.ops.aten
ODD = [math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0, 0.5, 2.5]


def _odd(*shape):
    return torch.tensor(ODD)[torch.randint(len(ODD), shape)]


INPUTS = {
    "x": lambda n, m: torch.randn(n, m),
    "y": lambda n, m: torch.randn(n, m),
    "row": lambda n, m: torch.randn(m),
    "odd": lambda n, m: _odd(n, m),
    "odder": lambda n, m: _odd(n, m),
    "half": lambda n, m: torch.randn(n, m).half(),
    "brain": lambda n, m: torch.randn(n, m).bfloat16(),
    "i": lambda n, m: torch.randint(-9, 9, (n, m)),
    "j": lambda n, m: torch.randint(1, 5, (n, m), dtype=torch.int32),
    "byte": lambda n, m: torch.randint(256, (n, m), dtype=torch.uint8),
    "p": lambda n, m: torch.rand(n, m) < 0.5,
    "q": lambda n, m: torch.rand(n, m) < 0.5,
    "s": lambda n, m: torch.randn((), dtype=torch.float64),
    "k": lambda n, m: torch.randint(1, 4, ()),
    "at": lambda n, m: torch.randint(max(m, 1), (n, 3)),
    "cube": lambda n, m: torch.randn(n, 3, m),
    "image": lambda n, m: torch.randn(2, 4, n, m),
    "volume": lambda n, m: torch.randn(1, 2, 4, n, m),
    "grid": lambda n, m: torch.randn(2, n, 3, 2),
    "w": lambda n, m: torch.randn(4),
    "kernel": lambda n, m: torch.randn(4, 2, 3, 3),
    "table": lambda n, m: torch.randn(9, 4),
    "tokens": lambda n, m: torch.randn(n, m, 4),
}


def _each(names, *args):
    return [getattr(aten, name)(*args) for name in names.split()]


def _both(name, a, b, number):
    return [getattr(aten, name).Tensor(a, b), getattr(aten, name).Scalar(a, number)]


ELEMENTWISE = [
    lambda odd: _each("abs acos acosh asin asinh atan atanh ceil cos cosh erf exp exp2", odd),
    lambda odd: _each("expm1 floor log log10 log1p log2 neg reciprocal relu round rsqrt", odd),
    lambda odd: _each("sigmoid sign signbit sin sinh sqrt tan tanh trunc isinf isnan", odd),
    lambda i, p: [*_each("ceil floor round trunc isinf isnan", i), *_each("isinf isnan", p)],
    lambda odd, odder: _each("atan2 copysign fmax fmin hypot maximum minimum pow", odd, odder),
    lambda x: [F.elu(x, 0.5), F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x), F.hardtanh(x)],
    lambda x: [F.leaky_relu(x), x.round(decimals=1), 2**x, x**-2, x.clamp(max=0.5)],
    lambda x, y: torch.atan2(x, y, out=torch.empty_like(x)),
    lambda x, j: [*_both("add", x, j, 2), *_both("sub", j, x, 2), *_both("mul", j, x, 0.5)],
    lambda i, j: [*_both("div", i, j, 2), *_both("fmod", i, j, -3), *_both("remainder", i, j, -3)],
    lambda i, j: [aten.div.Scalar_mode(i, 2, rounding_mode="trunc"), i // j],
    lambda x, y: [x.div(y, rounding_mode="floor"), x.add(y, alpha=3), x.clamp(y, y + 1)],
    lambda odd, i: [
        r for name in ("eq", "ne", "lt", "le", "gt", "ge") for r in _both(name, odd, i, 0.5)
    ],
    lambda i, j: [r for name in ("and", "or", "xor") for r in _both(f"bitwise_{name}", i, j, 5)],
    lambda i, j: [~i, i.bitwise_left_shift(j), i.bitwise_right_shift(j), i**j, i.sin(), i.ceil()],
    lambda odd, p: [*_each("logical_and logical_or logical_xor", odd, p), odd.logical_not()],
    lambda i, j, x: [i << 2, i >> j, x.view(torch.int32), (x.double() * 4).erfc().log().float()],
    lambda p, q: [p + q, p * q, ~p, p ^ q, p > q],
    lambda half, brain, s: [half * s, half + brain, brain * 1.001, brain % 0.3, half > 0.1],
    lambda byte, p, x: [byte + 200, byte > -1, torch.where(p, byte, x), x.to(torch.uint8)],
]

REDUCTIONS = [
    lambda x, p, j: [x.sum(-1), x.sum([0, 1], True), p.sum(), j.prod(0), x.prod(), x.mean()],
    lambda x, half: [
        x.mean(0),
        half.sum(1),
        x.var(0),
        aten.var.dim(x, [1], False),
        *torch.var_mean(x),
        *torch.std_mean(x, 1, correction=0),
        (x * 1e20).std(0),
    ],
    lambda p, odd: [p.any(), odd.any(0), p.any((0, 1)), p.all(1)],
    lambda x, p, j: [x.cumsum(1), p.cumsum(0), j.cumprod(-1), x.logcumsumexp(0)],
    lambda x, half: [x.softmax(0), half.log_softmax(-1), x.norm(dim=1), x.norm(3, 0)],
    lambda s: [s.sum(0), s.softmax(0), s.cumsum(-1), s.argmax(), *s.max(0), *s.sort(), s.amin()],
    lambda odd, i: [*odd.sort(stable=True, descending=True), i.sort(0)[0]],
    lambda x, y, w: [
        torch.searchsorted(x.sort()[0][None], y[None]),
        torch.searchsorted(x.sort()[0], y[:, :0]),
        torch.bucketize(x, w.sort()[0], right=True),
    ],
    lambda x, y: [torch.cdist(x, y, 1), aten._cdist_forward(x, y, 2, 2), F.pdist(x, 3)],
]

EXTREMES = [
    lambda odd, p: [
        odd.amax(0),
        odd.amin((0, -1)),
        odd.max(),
        p.min(),
        odd.argmax(),
        odd.argmin(1),
    ],
    lambda odd, p: [*odd.max(1), *odd.min(-2, True), *p.max(0)],
    lambda x: [*x.topk(1), *x.topk(x.shape[0], 0, False), *x.kthvalue(1)],
    lambda odd, x: [odd.median(0)[0], x.median(), x.median(1, True)[1]],
    lambda x, at, cube: x.index_reduce(1, at[0], cube[..., 0], "amax"),
    lambda odd: aten._safe_softmax(odd.clamp(max=3), 1),
    lambda x, at: [x.gather(1, at), x.index_select(-1, at[0]), x[:, at - 1], x[at[0] * 0, at[-1]]],
    lambda cube, at: [cube[at[0] * 0, :, at[0]], aten._unsafe_index(cube, [None, None, at])],
    lambda x, at, cube: [
        x.scatter(1, at, 2),
        x.scatter(1, at[:, :1], x),
        x.scatter_add(1, at, cube[..., 0]),
    ],
    lambda x, at, cube: [
        x.scatter_reduce(1, at, cube[..., 0], how, include_self=how == "amin")
        for how in ("prod", "mean", "amax", "amin")
    ],
    lambda x, at, s: [aten.index_put(x, [None, at[0]], s.float(), True), x.index_fill(1, at[0], 3)],
    lambda x, row: [x.select(0, -1), x.select_scatter(row, 0, -1), x[:, -1]],
    lambda table, j: [
        F.embedding_bag(j.flatten(), table, torch.tensor([0, 0, 1]).int(), mode=mode, padding_idx=2)
        for mode in ("sum", "mean", "max")
    ],
    lambda table, j, x: aten._embedding_bag_forward_only(
        table, j[0], torch.tensor([0, 1]).int(), per_sample_weights=x[0]
    )[0],
]

MOVEMENT = [
    lambda x: [x.view(-1), x.t(), x[None].squeeze(0), x[:, None].squeeze((1,)), x.flip(0, -1)],
    lambda x: [aten.alias(x), x.detach().clone(), x.expand(2, -1, -1), x.repeat(2, 1, 2)],
    lambda x: [aten._unsafe_view(x + 1, [x.shape[1], x.shape[0]]), x.tril(-1), x.triu(1)],
    lambda x, i, cube: [torch.cat([x, i], -1), *cube.split([1, 2], 1), cube[:, 1::2], x[::2]],
    lambda cube, x, row: [cube.slice_scatter(x[:, None], 1, 1, 2), aten.copy(x, row)],
    lambda x: F.pad(x, (1, 0)).t().index_fill(0, torch.tensor([0]), 4),
    lambda x, y, i: [x.ldexp(i), x.ldexp(y), i.ldexp(i)],
    lambda x, cube: [x.diagonal(1), cube.diagonal(-1, 2, 1), cube.unfold(1, 2, 1)],
    lambda x: [x.diagonal_scatter(x.diagonal() * 2), F.pad(x, (1, 2, 0, 1), value=3)],
    lambda table: [table.as_strided((3, 2), (5, 2), 1), table.t()[:].as_strided((4,), (3,))],
    lambda table, w: [table.as_strided_scatter(w, (4,), (3,), 2), table.clone().resize_(2, 5)],
    lambda x, y, p: [
        x.masked_scatter(p, y),
        x[p],
        p.nonzero(),
        x.index_put([p], torch.tensor(2.0)),
    ],
    lambda table, j: [F.embedding(j, table), torch.hamming_window(6), j.flatten().bincount()],
    lambda x, p, w, k: [x.masked_select(p), w.repeat_interleave(k.expand(4))],
    lambda s, w: [s.nonzero(), (w > 0).index_put([(w > 1).long()], w < 1, True)],
    lambda table: F.bilinear(table, table[:, :3], table[:6].view(2, 4, 3)),
    lambda x, i: [
        torch.arange(1, x.shape[1] + 1, 2),
        torch.arange(0.5, 3, 0.75),
        torch.full_like(i, 2.5),
    ],
    lambda x: [torch.full(x.shape, 3), aten.fill.Scalar(x, 2), torch.scalar_tensor(2)],
    lambda x: [
        torch.empty(x.shape).fill_(1),
        torch.empty_strided((2, 3), (1, 2)).zero_(),
        torch.empty_permuted((2, 3), (1, 0)).zero_(),
    ],
    lambda x, y, row: [
        x @ row,
        x.mm(y.t()),
        F.linear(x, y),
        torch.addmm(row, x.t(), y, beta=2, alpha=3),
    ],
    lambda cube: [cube.bmm(cube.mT), cube[..., :0].sum(-1, True).baddbmm(cube, cube.mT)],
]


def _window(kernel, stride, padding, *rest):
    return [kernel] * 2, [stride] * 2, [padding] * 2, *rest


def _pool_gradient(image):
    window = _window(3, 2, 1, [1, 1], False)
    peaks, places = aten.max_pool2d_with_indices(image, *window)
    return aten.max_pool2d_with_indices_backward(peaks, image, *window, places)


def _convolution_gradients(image, kernel, transposed):
    settings = [2, 1], [1, 0], [1, 1], transposed, [0, 0], 2
    result = aten.convolution(image, kernel, None, *settings)
    return aten.convolution_backward(result, image, kernel, [4], *settings, [True] * 3)


def _layer_norm_gradients(tokens, w):
    result, *statistics = aten.native_layer_norm(tokens, [4], w, w, 1e-5)
    return aten.native_layer_norm_backward(result, tokens, [4], *statistics, w, w, [True] * 3)


def _group_norm_gradients(image, w):
    sizes = 2, 4, image.shape[2] * image.shape[3], 2
    result, *statistics = aten.native_group_norm(image, w, w, *sizes, 1e-5)
    return aten.native_group_norm_backward(result, image, *statistics, w, *sizes, [True] * 3)


def _running_statistics(image, w):
    mean, variance = w.clone(), w.abs()
    result = aten._native_batch_norm_legit(image, w, w, mean, variance, True, 0.1, 1e-5)
    return [*result, mean, variance]


WINDOWS = [
    lambda image: [F.max_pool2d(image, 3, 2, 1), *F.max_pool2d(image[0], 2, 1, 1, 2, False, True)],
    lambda volume: [*F.max_pool3d(volume, 2, return_indices=True), F.avg_pool3d(volume, 3, 1, 1)],
    lambda image: [
        F.avg_pool2d(image, 3, 2, 1, True, False),
        F.avg_pool2d(image, 3, 2, 1, True, True, 5),
    ],
    lambda cube: [F.avg_pool1d(cube, 2), F.adaptive_avg_pool1d(cube, 3)],
    lambda image, volume: [
        F.adaptive_avg_pool2d(image, (None, 3)),
        F.adaptive_avg_pool3d(volume, 3),
    ],
    lambda image, volume: [
        *F.adaptive_max_pool2d(image, 3, True),
        F.adaptive_max_pool3d(volume, 2),
    ],
    lambda cube, image, volume: [
        F.pad(x, (2, 1, 1, -1, 0, 1)[: 2 * x.ndim - 4], mode)
        for x in (cube, image, volume)
        for mode in ("reflect", "replicate")
    ],
    lambda image, kernel, w: [
        F.conv2d(image, kernel, w, 2, 1, 1, 2),
        F.conv_transpose2d(image, kernel, None, 2, 1, 1),
    ],
    lambda table: F.fold(table[None, :8], (3, 3), 2),
]

RESIZING = [
    lambda image: [F.interpolate(image, scale_factor=2), F.interpolate(image, (7, 3))],
    lambda cube, image, volume: [
        F.interpolate(x, 5, mode="nearest-exact") for x in (cube, image, volume)
    ],
    lambda cube, volume: [
        F.interpolate(cube, scale_factor=1.7),
        F.interpolate(volume, scale_factor=2),
    ],
    lambda image: F.interpolate(image, scale_factor=1.5, mode="bilinear"),
    lambda image: F.interpolate(image, (4, 9), mode="bicubic", align_corners=True),
    lambda image: [
        F.interpolate(image, 3, mode=mode, antialias=True) for mode in ("bilinear", "bicubic")
    ],
    lambda cube, volume: [
        F.interpolate(cube, 4, mode="linear"),
        F.interpolate(volume, 3, mode="trilinear"),
    ],
    lambda image, grid: F.grid_sample(image, grid, "bilinear", "reflection", False),
    lambda image, grid: F.grid_sample(image, grid, "bicubic", "border", True),
    lambda volume, tokens: F.grid_sample(
        volume, tokens[None, None, ..., :3], "nearest", "zeros", False
    ),
]

NORMS_AND_GRADIENTS = [
    lambda image, w: aten._native_batch_norm_legit_no_training(
        image, w, None, w, w.abs(), 0.1, 1e-5
    )[0],
    lambda image: aten._native_batch_norm_legit.no_stats(image, None, None, True, 0.1, 1e-5),
    _running_statistics,
    lambda tokens, w: [F.rms_norm(tokens, [4], w), aten._fused_rms_norm(tokens, [4], None, 0.1)[0]],
    _layer_norm_gradients,
    _group_norm_gradients,
    _pool_gradient,
    lambda image: aten._adaptive_avg_pool2d_backward(
        aten._adaptive_avg_pool2d(image, [3, 2]), image
    ),
    lambda image: aten.avg_pool2d_backward(
        F.avg_pool2d(image, 3, 2, 1), image, *_window(3, 2, 1, False, True, None)
    ),
    lambda image, kernel: _convolution_gradients(image, kernel, False),
    lambda image, kernel: _convolution_gradients(image, kernel, True),
    lambda tokens, j: aten.embedding_dense_backward(tokens, j, 6, 2, True),
    lambda x: aten.native_dropout(x, 0.5, False),
]


def _counted(table, w):
    x, points, weights = table, torch.stack([table, table.cos()], -1), table.abs()
    return [
        *torch.histogram(x, 4, range=(-1, 1), weight=weights),
        *torch.histogram(x, w.sort()[0]),
        aten._histogramdd_from_bin_cts(points, [3, 2], weight=weights, density=True),
        aten._histogramdd_from_bin_tensors(points, [w.sort()[0]] * 2),
        *aten._histogramdd_bin_edges(points, [3, 2]),
    ]


def _bag_gradients(table, j, x, mode):
    ids, offsets, weights = j.flatten().long(), torch.tensor([0, 0, 3]), x.flatten()
    weights = None if mode else weights
    found, *stored = aten._embedding_bag(table, ids, offsets, False, mode, False, weights, False, 2)
    adjoint, settings = found + 1, (9, False, mode, False, weights, 2)
    return [
        aten._embedding_bag_backward(adjoint, ids, offsets, *stored, *settings),
        aten._embedding_bag_per_sample_weights_backward(
            adjoint, table, ids, offsets, stored[0], 0, 2
        ),
    ]


def _segments(x, how):
    x, settings = x.round(), {"offsets": torch.tensor([1, 1, 3, 4]), "initial": 0.5}
    found = torch.segment_reduce(x, how, **settings)
    return [found, aten._segment_reduce_backward(found - 1, found, x, how, **settings)]


def _fractional_pool(images, draws):
    rank = images.ndim - 2
    window = [2] * rank, [2, 3, 3][:rank]
    draws = draws[: len(images), : images.shape[1], :rank].sigmoid()
    peaks, places = getattr(aten, f"fractional_max_pool{rank}d")(images, *window, draws)
    backward = getattr(aten, f"fractional_max_pool{rank}d_backward")
    return [peaks, places, backward(peaks, images, *window, places)]


def _pool_gradients(image, volume):
    window = [2] * 3, [1] * 3, [1] * 3
    peaks, places = aten.max_pool3d_with_indices(volume, *window)
    averages = aten.avg_pool3d(volume, *window)
    found = [
        aten.max_pool3d_with_indices_backward(peaks, volume, *window, [1] * 3, False, places),
        aten.avg_pool3d_backward(averages, volume, *window, False, True, None),
        aten._adaptive_avg_pool3d_backward(aten._adaptive_avg_pool3d(volume, [3, 2, 3]), volume),
    ]
    for rank, x in (2, image), (3, volume):
        peaks, places = getattr(aten, f"adaptive_max_pool{rank}d")(x, [3] * rank)
        found.append(getattr(aten, f"adaptive_max_pool{rank}d_backward")(peaks, x, places))
    return found


def _loss_gradients(image, j, w):
    settings, classes = (w.abs(), 1, 2), (j - 1).long()
    return [
        aten.nll_loss2d_backward(w[0], image[:1], classes[None], *settings, w[1].exp()),
        aten.nll_loss_backward(w[0], image[0, :, 0].t(), classes[0], *settings, w[1].exp()),
    ]


def _pad_gradient(x, kind):
    name, widths = f"{kind}_pad{x.ndim - 2}d", (2, 1, 1, -1, 0, 1)[: 2 * x.ndim - 4]
    return getattr(aten, f"{name}_backward")(getattr(aten, name)(x, widths), x, widths)


def _distance_gradients(x, y, p):
    x, y = x.round(), y.round()
    across, within = aten._cdist_forward(x, y, p, 2), F.pdist(x, p)
    return [
        aten._cdist_backward(1 / (across + 1), x, y, p, across),
        aten._pdist_backward(1 / (within + 1), x, p, within),
    ]


SELECTIONS = [
    lambda x: [*(each.histc(7, -1, 2) for each in (x, x.round(), x.double())), x.histc(5)],
    lambda x: (x * 0).histc(3),
    lambda odd, i, p: [*odd.cummax(1), *odd.cummin(0), *i.cummin(-1), *p.cummax(0)],
    lambda odd, x, j: [odd.nanmedian(1)[0], odd.nanmedian(), *x.nanmedian(0), *j.mode()],
    lambda odd, j: [odd.unique(), *aten._unique(j, True, True), *j.unique(True, True, True)],
    lambda p, j: [*p.unique(True, True, True, 1), *j.unique_consecutive(True, True)],
    lambda x, y, at, p: [
        x.take(at - 2),
        x.put(at, y[:, :3], True),
        aten.masked_scatter_backward(x, p, [2, *x.shape]),
        *(p.nonzero_static(size=size, fill_value=7) for size in (3, 200)),
    ],
    lambda odd, odder, x: [*odd.frexp(), *(x * 1e-40).frexp(), *(x.double() * 1e-310).frexp()],
    lambda odd, odder, half: [
        odd.nextafter(odder).nan_to_num().view(torch.int32),
        half.nextafter(odd.half()).nan_to_num().view(torch.int16),
    ],
    lambda x, y, row: [
        F.binary_cross_entropy(x.sigmoid().round(decimals=1), y.sigmoid(), row, reduction=how)
        for how in ("none", "sum")
    ],
    lambda table, j: aten.embedding_renorm(table, j, 2.0, 1.5),
    lambda cube, s: torch.addbmm(s.float(), cube, cube.mT, beta=2, alpha=3),
]

FURTHER_GRADIENTS = [
    _pool_gradients,
    _loss_gradients,
    lambda table: aten._cdist_backward(
        none := table.new_zeros(0, 9, 9), table[None], table.expand(0, 9, 4), 3, none
    ),
    lambda table, j, x: [each for mode in range(3) for each in _bag_gradients(table, j, x, mode)],
    lambda cube, image, volume: [
        _pad_gradient(x, kind)
        for x in (cube, image, volume)
        for kind in ("reflection", "replication")
    ],
    lambda x, y: [z for p in (0.5, 1, 2, 3, math.inf) for z in _distance_gradients(x, y, p)],
]


# PyTorch traces these only with constant sizes.
OF_FIXED_SIZE = [
    _counted,
    lambda table: [torch.hash_tensor(x, 1).view(torch.int64) for x in (table, (table * 9).int())],
    lambda w: [aten.rrelu_with_noise_functional(w, w)[0], w + aten._efficientzerotensor([4])],
    lambda kernel: _fractional_pool(kernel.view(1, 2, 6, 6).add(1).sqrt(), kernel[0]),
    lambda table: [x for how in ("max", "mean", "prod", "sum") for x in _segments(table, how)],
    lambda kernel: _fractional_pool(kernel.repeat(2, 1, 1, 1).view(1, 1, 4, 6, 6), kernel[0]),
]


def _weights(table, rows, count):
    """Matrices of four columns, then as many biases."""
    tall = table.repeat(4, 1)
    return [tall[at:][:rows] for at in range(count)], [tall[at:][:rows, 0] for at in range(count)]


def _recurrent(layer, gates, tokens, table, is_bidirectional=False):
    matrices, biases = _weights(table, 4 * gates, 2)
    state = tokens[None, :, 0].expand(1 + is_bidirectional, -1, -1)
    weights = [*matrices, *biases] * (1 + is_bidirectional)
    first = [state, state * 2] if gates == 4 else state
    return layer(tokens[:, :3], first, weights, True, 1, 0.0, False, is_bidirectional, True)


def _fused_lstm(tokens, table):
    (a, b), (c, d) = _weights(table, 16, 2)
    given = [each.contiguous() for each in (tokens, a, b, c, d, tokens[0], tokens[1])]
    return aten.mkldnn_rnn_layer(*given, True, [], 2, 4, 1, True, False, False, False)[:3]


def _attention_weights(table):
    (joint,), (bias,) = _weights(table, 12, 1)
    return 4, 2, joint, bias.contiguous(), table[:4], table[4]


def _encoder_layer(tokens, table, p):
    rest = *table[:4], table[1:5], table[5], table[2:6], table[6]
    mask = p & (torch.arange(p.shape[1]) > 0)
    return aten._transformer_encoder_layer_fwd(
        tokens, *_attention_weights(table), True, False, 1e-5, *rest, mask, 1
    )


SEQUENCES = [
    lambda image: F.scaled_dot_product_attention(image, image, image, is_causal=True),
    lambda image: F.scaled_dot_product_attention(image[0], image[0], torch.stack([image, -image])),
    lambda image: aten._scaled_dot_product_flash_attention_for_cpu(image, image, image)[0],
    lambda tokens, table: aten._native_multi_head_attention(
        *[tokens] * 3, *_attention_weights(table)
    ),
    _encoder_layer,
    lambda tokens, table: _recurrent(torch.lstm, 4, tokens, table),
    lambda tokens, table: _recurrent(torch.gru, 3, tokens, table, is_bidirectional=True),
    lambda tokens, table: _recurrent(torch.rnn_tanh, 1, tokens, table),
    lambda tokens, table: _recurrent(torch.rnn_relu, 1, tokens, table),
    _fused_lstm,
]


def _rotated(tokens, x):
    pairs = torch.view_as_complex(tokens.unflatten(-1, (2, 2)))
    return torch.view_as_real(pairs * torch.polar(x.abs(), x)[..., None])


def _mixed(x, y):
    z = torch.complex(x, y)
    return torch.view_as_real((z / (z.conj() + 3) - aten._conj_physical(z).exp() * 2j) @ z.t())


COMPLEX = [
    lambda x: [
        torch.fft.rfft(x).abs(),
        torch.fft.irfft(torch.fft.rfft(x, norm="ortho")[1:] * 2, 20),
    ],
    lambda x, y: [torch.fft.ifft(torch.complex(x, y), dim=0).imag, torch.complex(x, y).angle()],
    _rotated,
    _mixed,
]


def _sizes(x):
    n, m = x.shape
    whole = [n + m, n - m, n * m, n // m, n % m, -n, abs(n - m), +n, n**2, torch.sym_sum([n, m, 1])]
    whole += [math.ceil(n / 2), math.floor(n / m), round(n / 3), math.trunc(n / 4)]
    whole += [torch.sym_max(n, m), torch.sym_min(n, m), torch.sym_int(torch.sym_sqrt(n))]
    truths = [
        n == m,
        n != m,
        n < m,
        n <= m,
        (n > m) | (n > 5),
        (n >= m) & (n > 5),
        torch.sym_not(n > m),
    ]
    return [torch.scalar_tensor(each) for each in (*whole, *truths, torch.sym_float(n))]


def _layout(x):
    facts = aten.sym_numel(x), aten.sym_stride(x, 0), aten.sym_storage_offset(x[1:])
    return [torch.scalar_tensor(each) for each in (*facts, aten.sym_is_contiguous(x))]


def _from_data(x, k, s):
    count = k.item()
    torch._check(count > 0)
    aten.sym_constrain_range(count, min=1, max=3)
    aten.sym_constrain_range_for_size(count)
    torch._assert_async(k > 0)
    return [x.repeat(count, 1), x * s.item()]


NUMBERS = [
    _sizes,
    _layout,
    _from_data,
    lambda x, s: torch.cond(s > 0, torch.sin, torch.cos, [x]),
    lambda x, k: torch.while_loop(lambda a, _: a < 5, lambda a, b: (a + 1, b * 2), (k, x)),
    lambda x: map_rows(torch.sin, x),
    lambda x, row: scan(lambda total, each: (total + each, total * each), row, x),
]

_ANY, _FILLED, _LARGE = [(0, 3), (1, 1), (6, 0), (9, 17)], [(1, 1), (9, 17)], [(4, 6), (9, 14)]

# The cases of each family, and the values of `n` and `m` besides those that it is traced with.
FAMILIES = {
    "elementwise": (ELEMENTWISE, _ANY),
    "reductions": (REDUCTIONS, _ANY),
    "extremes": (EXTREMES, _FILLED),
    "movement": (MOVEMENT, _ANY),
    "windows": (WINDOWS, _LARGE),
    "resizing": (RESIZING, _LARGE),
    "norms_and_gradients": (NORMS_AND_GRADIENTS, _LARGE),
    "selections": (SELECTIONS, _LARGE),
    "further_gradients": (FURTHER_GRADIENTS, _LARGE),
    "of_fixed_size": (OF_FIXED_SIZE, _LARGE),
    "sequences": (SEQUENCES, _LARGE),
    "complex": (COMPLEX, _LARGE),
    "numbers": (NUMBERS, _LARGE),
}

# Each draws a matrix like `x`. These are compared with PyTorch's as distributions.
DRAWS = [
    lambda x: [torch.rand(x.shape), torch.rand_like(x), x.clone().uniform_(-2, 3)],
    lambda x: [torch.randn(x.shape), torch.randn_like(x), x.clone().normal_(1, 2)],
    lambda x: [torch.normal(x, x.abs()), torch.normal(x, 2.0), torch.normal(1.0, x.abs())],
    lambda x: [torch.normal(1.0, 3.0, x.shape), x.clone().exponential_(2)],
    lambda x: [torch.randint(4, x.shape), torch.randint(-2, 3, x.shape)],
    lambda x: [torch.randint_like(x, 3), torch.randint_like(x, 2, 9), torch.randperm(x.numel())],
    lambda x: [x.sigmoid().bernoulli(), F.dropout(x, 0.3)],
    lambda x, w: [
        w.exp().multinomial(x.numel(), True),
        w.exp().expand(x.numel(), 4).multinomial(2),
    ],
]
