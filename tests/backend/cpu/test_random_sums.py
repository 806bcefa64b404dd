"""Reductions with long axes, offsets and outliers, against exact values, element by element.

Each case gives what was found, the exact values, and for each the scale of its rounding errors,
which for a sum is the sum of its terms' magnitudes. TENSEL_TEST_SEEDS sets how many seeds are
tried, and TENSEL_TEST_FIRST_SEED which.
"""

import math
import os

import numpy as np
import pytest
from programs import graph, runnable_targets, tensor

import tensel
from tensel import relax, tir
from tensel.relax import op

FIRST = int(os.environ.get("TENSEL_TEST_FIRST_SEED", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("TENSEL_TEST_SEEDS", "32")))

ELEMENTS = 1 << 20
# In units of the dtype's epsilon: the bound for a pairwise sum of so many terms.
PAIRWISE = math.log2(ELEMENTS) / 2
# A matmul adds up to 256 terms in a row in each register, as a BLAS does, and then up to 64 such.
IN_REGISTERS = (256 + 64) / 4


class Draw:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.dtype = np.dtype(self.choice("float32", "float32", "float32", "float64"))
        if np.finfo(np.longdouble).eps == np.finfo(self.dtype).eps:  # Nothing is more exact.
            self.dtype = np.dtype("float32")

    def choice(self, *options):
        return options[self.random.integers(len(options))]

    def shape(self, rank, long):
        """The axes in `long` share most of the elements."""
        sizes = [self.choice(1, 2, 3, 5, 16, 17, 70) for _ in range(rank)]
        rest = math.prod(size for axis, size in enumerate(sizes) if axis not in long)
        left = max(ELEMENTS // rest, 1)
        for axis, share in zip(long, self.random.dirichlet([0.5] * len(long)), strict=True):
            size = max(int(left**share), 1)
            sizes[axis] = self.choice(size, size, 1 << (size.bit_length() - 1))
        return sizes

    def values(self, shape, offsets=(0, 10, -1000)):
        spread = self.choice(0, 1, 1)  # Equal terms round alike, so their errors add up.
        x = self.choice(*offsets) + 0.1 + spread * self.random.random(shape)
        if self.choice(True, False, False):
            x.flat[self.random.integers(x.size, size=3)] = self.choice(-9999, 1e6)
        return x.astype(self.dtype)

    def run(self, body, *arrays):
        """Compiles for any mix of symbolic and fixed sizes. Equal sizes share their symbol."""
        dims = {
            size: self.choice(size, tir.SizeVar(f"n{size}", "int64")) if size > 1 else 1
            for array in arrays
            for size in array.shape
        }
        params = {
            f"x{at}": tensor(*(dims[size] for size in array.shape), dtype=array.dtype.name)
            for at, array in enumerate(arrays)
        }
        target = self.choice(*runnable_targets())
        return tensel.compile(graph(body, **params), target)(*arrays)

    def in_any_layout(self, body, x):
        """`body(x)`, with `x` given as a transpose, which fuses into it."""
        order = self.choice(np.arange(x.ndim), self.random.permutation(x.ndim))
        back = np.argsort(order).tolist()
        return self.run(lambda y: body(op.permute_dims(y, back)), x.transpose(order).copy())


def exact(x):
    return x.astype(np.longdouble if x.dtype == np.float64 else np.float64)


def total(x, axes):
    """With the reduced axes last and contiguous, where NumPy sums pairwise."""
    last = np.moveaxis(x, axes, range(-len(axes), 0))
    rows = np.ascontiguousarray(last).reshape(*last.shape[: -len(axes)], -1)
    return np.expand_dims(rows.sum(-1), tuple(axes))


def mean(x, axes):
    return total(x, axes) / math.prod(x.shape[axis] for axis in axes)


def some_axes(draw):
    rank = draw.choice(1, 2, 3, 4)
    axes = sorted(draw.random.permutation(rank)[: draw.random.integers(rank) + 1].tolist())
    return draw.values(draw.shape(rank, axes)), axes


def sums(draw):
    x, axes = some_axes(draw)
    function, meaning = draw.choice((op.sum, total), (op.mean, mean))
    found = draw.in_any_layout(lambda y: function(y, axes, keepdims=True), x)
    return found, meaning(exact(x), axes), PAIRWISE * meaning(abs(exact(x)), axes)


def variances(draw):
    x, axes = some_axes(draw)
    found, wide = draw.in_any_layout(lambda y: op.variance(y, axes, keepdims=True), x), exact(x)
    variance, eps = mean((wide - mean(wide, axes)) ** 2, axes), np.finfo(x.dtype).eps
    # The error of the mean enters squared.
    return found, variance, PAIRWISE * variance + eps * (PAIRWISE * mean(abs(wide), axes)) ** 2


def softmaxes(draw):
    axis = draw.choice(0, 1, 2)
    x = draw.values(draw.shape(3, [axis]))
    shifted = exact(x) - x.max(axis, keepdims=True)
    logarithm = shifted - np.log(total(np.exp(shifted), [axis]))
    if draw.choice(True, False):
        found = draw.in_any_layout(lambda y: op.nn.log_softmax(y, axis), x)
        return found, logarithm, PAIRWISE + 2 * abs(logarithm)
    found = draw.in_any_layout(lambda y: op.nn.softmax(y, axis), x)
    return found, np.exp(logarithm), (PAIRWISE + abs(shifted)) * np.exp(logarithm)


def norms(draw):
    kind = draw.choice("layer", "rms", "instance", "group", "batch")
    shape = draw.shape(4, [2, 3])
    shape[1] *= 2
    x, channels = draw.values(shape), shape[1]
    weights = shape[2:] if kind in ("layer", "rms") else channels
    one, zero = (relax.Constant(np.full(weights, value, x.dtype)) for value in (1, 0))
    identity = relax.Constant(np.eye(channels, dtype=x.dtype)[..., None, None])
    after_convolution = draw.choice(True, False)

    def body(y):
        y = op.nn.conv2d(y, identity) if after_convolution else y  # Channels go last.
        return {
            "layer": lambda: op.nn.layer_norm(y, one, zero, [2, 3]),
            "rms": lambda: op.nn.rms_norm(y, one, [2, 3]),
            "instance": lambda: op.nn.instance_norm(y, one, zero, 1, [2, 3]),
            "group": lambda: op.nn.group_norm(y, one, zero, 2, 1, [2, 3]),
            "batch": lambda: op.nn.batch_norm(y, one, zero, zero, one, 1)[0],
        }[kind]()

    wide, axes = exact(x), [0, 2, 3] if kind == "batch" else [2, 3]
    wide = wide.reshape(shape[0], 2, -1, shape[3]) if kind == "group" else wide
    centred = wide if kind == "rms" else wide - mean(wide, axes)
    deviation = np.sqrt(mean(centred**2, axes) + 1e-5)
    scale = PAIRWISE * (abs(centred) + mean(abs(wide), axes)) / deviation
    return draw.run(body, x), (centred / deviation).reshape(shape), scale.reshape(shape)


def pools(draw):
    batch, channels, height, width = draw.shape(4, [2, 3])
    x = draw.values([batch, channels, height * 2, width])
    pool = draw.choice(
        lambda y: op.nn.avg_pool2d(y, (height, width), (height, width)),
        lambda y: op.nn.adaptive_avg_pool2d(y, (2, 1)),
    )
    windows = exact(x).reshape(batch, channels, 2, -1)
    return draw.in_any_layout(pool, x), mean(windows, [3]), PAIRWISE * mean(abs(windows), [3])


def scans(draw):
    axis, draw.dtype = draw.choice(0, 1, 2), np.dtype("float32")
    x = draw.values(draw.shape(3, [axis]))
    found = draw.in_any_layout(lambda y: op.cumsum(y, axis), x)
    return found, exact(x).cumsum(axis), abs(exact(x)).cumsum(axis)


def scatters(draw):
    count, width = draw.shape(2, [0])
    rows = draw.choice(1, 3, count + 1)
    x, updates = draw.values([rows, width]), draw.values([count, width])
    indices = draw.random.integers(min(rows, 3), size=count)
    body = draw.choice(
        lambda y, at, new: op.index_put(y, [at], new, accumulate=True),
        lambda y, at, new: op.scatter_nd(y, op.expand_dims(at, 1), new, "add"),
    )
    wanted, scale = exact(x), abs(exact(x))
    for row in range(min(rows, 3)):
        wanted[row] += total(exact(updates[indices == row]), [0])[0]
        scale[row] += total(abs(exact(updates[indices == row])), [0])[0]
    return draw.run(body, x, indices, updates), wanted, PAIRWISE * scale


def losses(draw):
    count, classes = draw.shape(2, [0])
    x, targets = draw.values([count, classes]), draw.random.integers(classes, size=count)
    terms = -exact(x)[np.arange(count), targets]
    found = draw.run(op.nn.nll_loss, x, targets)
    return found, mean(terms, [0])[0], PAIRWISE * mean(abs(terms), [0])[0]


def matmuls(draw):
    rows, columns = draw.choice(1, 7), draw.choice(1, 3, 20, 70)
    depth = int(ELEMENTS * 4 * draw.random.uniform(0.1, 1)) // max(rows, columns)
    a, b = draw.values([rows, depth], [0, 10]), draw.values([depth, columns], [0, 10])
    if draw.choice(True, False):
        found = draw.run(op.matmul, a, b)
    else:
        found = draw.run(lambda y: op.matmul(y, relax.Constant(b)), a)
    terms = [exact(row)[:, None] * b for row in a]
    wanted, scale = (
        np.concatenate([total(f(each), [0]) for each in terms]) for f in (np.positive, abs)
    )
    return found, wanted, IN_REGISTERS * scale


def attentions(draw):
    queries, keys = draw.choice(1, 7), int(ELEMENTS * draw.random.uniform(0.01, 1))
    # Whole numbers make the scores exact. They may rise along the keys, and the peak with them.
    query = draw.random.integers(1, 3, (1, queries, 1, 2)).astype(draw.dtype)
    key = draw.random.integers(draw.choice(1, 2, 4), size=(1, keys, 1, 2)).astype(draw.dtype)
    key = draw.choice(key, np.sort(key, 1))
    value = draw.values([1, keys, 1, 3])
    found = draw.run(lambda *each: op.nn.attention(*each, scale=1.0), query, key, value)
    weights = np.exp(exact(key[0, :, 0] @ query[0, :, 0].T))[..., None]
    terms = weights / total(weights, [0]) * value[0]
    return found[:, :, 0], total(terms, [0]), IN_REGISTERS * total(abs(terms), [0])


def convolutions(draw):
    """Each output errs by the size of its own window, whatever lies beside that."""
    draw.dtype = np.dtype("float32")
    inputs, outputs, padding = draw.choice(32, 40, 64), draw.choice(32, 50), draw.choice(0, 1, 2)
    height, width = draw.random.integers(16, 30, 2).tolist()
    x = draw.random.standard_normal((2, inputs, height, width)) + draw.choice(0, 10)
    for _ in range(3):
        top, left, size = *draw.random.integers([height, width]), draw.choice(1, 1, 7)
        channels = draw.choice(slice(None), draw.random.integers(inputs))
        patch = draw.random.integers(2), channels, slice(top, top + size), slice(left, left + size)
        x[patch] = draw.choice(0, -9999, 1e9, 1e30, 10 ** draw.random.uniform(1, 4))
    x = x.astype(np.float32)
    w = draw.random.standard_normal((outputs, inputs, 3, 3)).astype(np.float32)
    found = draw.run(lambda y: op.nn.conv2d(y, relax.Constant(w), padding=padding), x)
    padded = np.pad(exact(x), [(0, 0), (0, 0), (padding,) * 2, (padding,) * 2])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    norm = np.sqrt((windows**2).sum((1, 4, 5)))[:, None]
    # Winograd's transforms err by up to 100 epsilons of a tile's values, and a tile's windows may
    # differ 8 times.
    return found, np.einsum("nchwpq,ocpq->nohw", windows, w, optimize=True), 800 * norm


CASES = [
    *(sums, variances, softmaxes, norms, pools, scans, scatters, losses),
    *(sums, norms, matmuls, attentions, convolutions),
]


# 50855 has a Winograd tile that errs past the bound if the points are 0, 1 and 2. 62670 and 62787
# are dot products with one column, whose K blocks the cache alone would make too long. 51484 is a
# channels-last pool of 104 rows, too many to add in sequence.
@pytest.mark.parametrize("seed", [*SEEDS, 50855, 51484, 62670, 62787])
def test_errors_do_not_grow_with_the_length(seed):
    case, draw = CASES[seed % len(CASES)], Draw(seed)
    found, wanted, scale = case(draw)
    assert found.shape == wanted.shape
    limits = np.finfo(draw.dtype)
    excess = abs(found - wanted) / (limits.eps * scale + limits.smallest_normal)
    assert excess.max() <= 1, f"{case.__name__}: {excess.max():.3g} times the bound"
