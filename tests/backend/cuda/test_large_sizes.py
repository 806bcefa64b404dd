"""Seeded sizes that fill a real GPU, and that the simulator would take hours for.

The factors are small integers, so every sum is exact in any order, and must equal the CPU's.
"""

import numpy as np
import pytest
from programs import assert_close, graph, k, m, n, normal, tensor

import tensel
from tensel.ir.dtype import to_numpy
from tensel.relax import ShapeExpr, ShapeStructInfo, const, op

pytestmark = pytest.mark.hardware
each_seed = pytest.mark.parametrize("seed", range(12))


class Draws:
    def __init__(self, seed):
        self._random = np.random.default_rng(seed)
        self.dtype = ("bfloat16", "float16", "float32")[seed % 3]
        self.is_symbolic = seed % 4 > 1

    def choice(self, *options):
        return options[self._random.integers(len(options))]

    def size(self, most):
        """Mostly a multiple of 8, as a model's are."""
        unit = self.choice(1, 8, 8, 64)
        return int(self._random.integers(1, most // unit + 1)) * unit

    def integers(self, *shape, dtype=None):
        return self._random.integers(-3, 4, shape, np.int8).astype(to_numpy(dtype or self.dtype))


def check(target, module, *arrays, tolerance=0):
    """The later calls launch a graph, and must give the same bits."""
    model = tensel.compile(module, target)
    first = model(*arrays)
    assert_close(first, tensel.compile(module)(*arrays), tolerance)
    for _ in range(2):
        assert model(*arrays).tobytes() == first.tobytes()


@each_seed
def test_matmuls(target, seed):
    draws = Draws(seed)
    rows, depth, columns = (draws.size(most) for most in (draws.choice(200, 5000), 4000, 2000))
    a, b = draws.integers(rows, depth), draws.integers(depth, columns)
    residual = draws.integers(rows, columns, dtype="float32")
    if draws.is_symbolic:
        rows, depth, columns = n, draws.choice(k, depth), draws.choice(m, columns)
    module = graph(
        lambda a, b, residual: op.nn.relu(op.matmul(a, b, "float32") + residual),
        a=tensor(rows, depth, dtype=draws.dtype),
        b=tensor(depth, columns, dtype=draws.dtype),
        residual=tensor(rows, columns),
    )
    check(target, module, a, b, residual)


@each_seed
def test_convolutions(target, seed):
    draws = Draws(seed)
    channels, taps = draws.choice(3, 20, 64, 136), draws.choice(1, 3, 3, 5)
    x = draws.integers(draws.choice(1, 3, 8), channels, draws.size(70) + 8, draws.size(70) + 8)
    weights = const(draws.integers(draws.size(300), channels, taps, taps))
    settings = {"strides": draws.choice(1, 2), "dilation": draws.choice(1, 2), "padding": taps // 2}
    module = graph(
        lambda x: op.nn.conv2d(x, weights, out_dtype="float32", **settings),
        x=tensor(*((k, channels, n, m) if draws.is_symbolic else x.shape), dtype=draws.dtype),
    )
    check(target, module, x)


@each_seed
def test_attention(target, seed):
    draws = Draws(seed)
    keys, features = draws.size(2500), draws.choice(32, 64, 64, 80, 128)
    lengths = draws.choice(1, min(keys, draws.size(700))), keys, keys
    heads, mask = (8, *[draws.choice(2, 8)] * 2), draws.choice(None, "BottomRight")
    arrays = [
        normal(2, length, count, features, seed=i).astype(to_numpy(draws.dtype))
        for i, (length, count) in enumerate(zip(lengths, heads, strict=True))
    ]
    sizes = zip("qkv", (n, m, m) if draws.is_symbolic else lengths, heads, strict=True)
    infos = {name: tensor(2, *size, features, dtype=draws.dtype) for name, *size in sizes}
    module = graph(lambda *x: op.nn.attention(*x, causal_mask=mask), **infos)
    tolerance = {"float32": 1e-5, "float16": 2e-3, "bfloat16": 2e-2}[draws.dtype]
    check(target, module, *arrays, tolerance=tolerance)


def test_a_tensor_of_more_elements_than_32_bits_count(target):
    def body(shape):
        rows = op.astype(op.reshape(op.mod(op.arange(n), const(5, "int64")), [n, 1]), "float16")
        left = op.broadcast_to(rows, ShapeExpr([n, 64]))
        product = op.matmul(left, const(np.ones((64, 1024), np.float16)))
        return op.sum(op.astype(product, "float32"), 1)

    rows = 2**22 + 3
    model = tensel.compile(graph(body, shape=ShapeStructInfo([n])), target)
    np.testing.assert_array_equal(model((rows,)), np.arange(rows) % 5 * 64.0 * 1024)
