"""Each function of `topi`, compiled, against NumPy or PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import tensel
from tensel import te, topi
from tensel.topi import nn, testing

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.normal(size=shape).astype("float32")


def integers(high, *shape):
    return RANDOM.integers(0, high, shape).astype("int32")


def by_torch(function):
    return lambda *arrays: function(*map(torch.from_numpy, arrays)).numpy()


X, ROW, CUBE, IMAGE = floats(3, 4), floats(4), floats(2, 3, 4), floats(1, 4, 6, 5)
COUNTS = integers(3, 3, 4)

# The function of tensors, the same of arrays, and the arguments. Cases share a kernel to save time.
CASES = {
    "operators": (
        lambda x, r: [(2 - x * r) / 4 + -x, x < r, x >= 1, x.astype("int32"), np.float32(2) * x],
        lambda x, r: [(2 - x * r) / 4 + -x, x < r, x >= 1, x.astype("int32"), 2 * x],
        [X, ROW],
    ),
    "integers": (
        lambda n, x: [(n - 1) // 2, (n - 1) % 2, ~n & 6, n << 2, n * 0.5, n + x, topi.exp(n)],
        lambda n, x: [
            *((n - 1) // 2, (n - 1) % 2, ~n & 6, n << 2),
            *(each.astype("float32") for each in (n * 0.5, n + x, np.exp(n))),
        ],
        [COUNTS, X],
    ),
    "elementwise": (
        lambda x, n: [topi.clip(x, 0, 1), topi.where(n, x, 2), topi.elemwise_sum([x, x, x])],
        lambda x, n: [x.clip(0, 1), np.where(n, x, 2), 3 * x],
        [X, COUNTS],
    ),
    "reductions": (
        lambda x: [topi.sum(x), topi.max(x, (0, 2), True), topi.any(x > 1, 1), topi.cumsum(x, 1)],
        lambda x: [x.sum(), x.max((0, 2), keepdims=True), (x > 1).any(1), x.cumsum(1)],
        [CUBE],
    ),
    "positions": (
        lambda n: [topi.argmax(n), topi.argmin(n, 0, True), topi.argmax(n, 1, False, True)],
        lambda n: map(np.int32, (n.argmax(), n.argmin(0)[None], 3 - n[:, ::-1].argmax(1))),
        [COUNTS],
    ),
    "sorting": (
        lambda x: [topi.sort(x, 0, False), topi.argsort(x), topi.topk(x, 2)[1]],
        lambda x: [-np.sort(-x, 0), x.argsort().astype("float32"), (-x).argsort()[:, :2]],
        [X],
    ),
    "creation": (
        lambda x: [topi.full_like(x, 2), topi.arange(1, 7, 2), topi.shape(x), topi.ndarray_size(x)],
        lambda x: [np.full_like(x, 2), np.float32([1, 3, 5]), np.int32([3, 4]), np.int32(12)],
        [X],
    ),
    "views": (
        lambda x: [
            *(topi.reshape(x, (2, -1)), topi.expand_dims(x, -1, 2), topi.transpose(x)),
            *(topi.squeeze(topi.expand_dims(x, 0)), topi.identity(x), nn.flatten(x)),
        ],
        lambda x: [x.reshape(2, -1), x[..., None, None], x.T, x, x, x],
        [X],
    ),
    "joins": (
        lambda x: [
            *(topi.concatenate((x, x), 1), topi.stack([x, -x], 1), *topi.split(x, 2, 1)),
            *(topi.tile(x, (2, 1)), topi.repeat(x, 2, 0), topi.trilu(x, 1, True)),
            nn.pad(x, (1, 0), (0, 2), 7),
        ],
        lambda x: [
            *(np.hstack((x, x)), np.stack([x, -x], 1), *np.split(x, 2, 1)),
            *(np.tile(x, (2, 1)), x.repeat(2, 0), np.triu(x, 1)),
            np.pad(x, ((1, 0), (0, 2)), constant_values=7),
        ],
        [X],
    ),
    "slices": (
        lambda x: [
            topi.strided_slice(x, [1, 0], [9], [1, 2]),
            topi.strided_slice(x, [], [], [-1], axes=[2]),
            topi.strided_slice(x, [0, 1], [-1, 2], slice_mode="size"),
        ],
        lambda x: [x[1:, ::2], x[..., ::-1], x[:, 1:3]],
        [CUBE],
    ),
    "gathers": (
        lambda x, n: [
            *(topi.take(x, n), topi.take(x, n, 1), topi.gather(x, 0, n), topi.adv_index(x, [n, n])),
            topi.one_hot(n, 5, -1, 3, -1, "float32"),
        ],
        lambda x, n: [
            *(x.take(n), x.take(n, 1), np.take_along_axis(x, n, 0), x[n, n]),
            np.eye(3, dtype="float32")[n] * 6 - 1,
        ],
        [X, COUNTS],
    ),
    "coordinates": (
        lambda x, at: [
            topi.gather_nd(x, at),
            topi.scatter_nd(x, at, topi.full((2,), "float32", 0), "update"),
        ],
        lambda x, at: [x[*at], np.where(np.isin(x, x[*at]), 0, x)],
        [X, np.int32([[0, 2], [3, 1]])],
    ),
    "products": (
        lambda x, c: [
            *(topi.matmul(x, x, True), nn.dense(x, x, topi.sum(x, 1)), nn.batch_matmul(c, c)),
            *(topi.tensordot(c, x, 2), topi.einsum("bij,ij,ij->b", c, x, x)),
        ],
        lambda x, c: [
            *(x.T @ x, x @ x.T + x.sum(1), c @ c.mT),
            *(np.tensordot(c, x, 2), np.einsum("bij,ij,ij->b", c, x, x)),
        ],
        [X, CUBE],
    ),
}

# Here the function of tensors also runs on arrays, as it does for `topi.testing`.
NETWORK_CASES = {
    "conv2d": (
        lambda x, w: nn.conv2d(x, w, 1, "SAME", 1),
        lambda x, w: F.conv2d(F.pad(x, (1, 0, 1, 1)), w),
        [IMAGE, floats(2, 4, 3, 2)],
    ),
    "group_conv2d_nhwc": (
        lambda x, w: nn.group_conv2d_nhwc(x, w, 2, (1, 0), 1, 2),
        lambda x, w: F.conv2d(
            x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1), None, 2, (1, 0), 1, 2
        ).permute(0, 2, 3, 1),
        [floats(1, 5, 5, 4), floats(3, 2, 2, 6)],
    ),
    "depthwise": (
        lambda x, w: nn.depthwise_conv2d_nchw(x, w, 1, 1, 2),
        lambda x, w: F.conv2d(x, w.reshape(8, 1, 3, 3), None, 1, 1, 2, 4),
        [IMAGE, floats(4, 2, 3, 3)],
    ),
    "transposed": (
        lambda x, w: nn.conv2d_transpose_nchw(x, w, 2, 1, "float32", (1, 0)),
        lambda x, w: F.conv_transpose2d(x, w, None, 2, 1, (1, 0)),
        [IMAGE, floats(4, 2, 3, 3)],
    ),
    "pool2d": (
        lambda x: nn.pool2d(x, (3, 3), (2, 2), (1, 1), (1, 1, 1, 1), "avg"),
        lambda x: F.avg_pool2d(x, 3, 2, 1),
        [IMAGE],
    ),
    "global_pool": (lambda x: nn.global_pool(x, "max"), lambda x: x.amax((2, 3), True), [IMAGE]),
    "adaptive_pool": (
        lambda x: nn.adaptive_pool(x, (2, 3), "avg"),
        lambda x: F.adaptive_avg_pool2d(x, (2, 3)),
        [IMAGE],
    ),
    "upsampling": (
        lambda x: nn.upsampling(x, 1.5, 2.0),
        lambda x: F.interpolate(x, scale_factor=(1.5, 2)),
        [IMAGE],
    ),
    "resize2d": (
        lambda x: topi.image.resize2d(x, (0, 0, 0, 0), (4, 7)),
        lambda x: F.interpolate(x, (4, 7), mode="bilinear"),
        [IMAGE],
    ),
    "softmax": (testing.softmax_python, lambda x: x.softmax(1), [CUBE]),
    "layer_norm": (
        lambda x, w: nn.layer_norm(x, w, w, [-1]),
        lambda x, w: F.layer_norm(x, [4], w, w),
        [CUBE, ROW],
    ),
    "group_norm": (
        lambda x, w: nn.group_norm(x, w, w, 2, 1, [2, 3]),
        lambda x, w: F.group_norm(x, 2, w, w),
        [IMAGE, ROW],
    ),
    "batch_norm": (
        lambda x, w: nn.batch_norm(x, w, w, w, w * w)[0],
        lambda x, w: F.batch_norm(x, w, w * w, w, w),
        [IMAGE, ROW],
    ),
    "lrn": (
        lambda x: testing.lrn_python(x, 3, 1, 2, 0.5, 0.6),
        lambda x: F.local_response_norm(x, 3, 0.5, 0.6, 2),
        [IMAGE],
    ),
    "nll_loss": (testing.nll_loss, F.nll_loss, [X, np.int64([0, 3, 1]), abs(ROW)]),
}


def assert_computes(define, arrays, expected, shapes=None):
    shapes = shapes or [array.shape for array in arrays]
    inputs = [te.placeholder(s, a.dtype.name) for s, a in zip(shapes, arrays, strict=True)]
    outputs = define(*inputs)
    assert [each.dtype for each in outputs] == [each.dtype.name for each in expected]
    results = [np.zeros_like(each, order="C") for each in map(np.asarray, expected)]
    tensel.compile(te.create_prim_func([*inputs, *outputs]))(*arrays, *results)
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_operators_agree_with_numpy(name):
    define, reference, arrays = CASES[name]
    assert_computes(define, arrays, list(reference(*arrays)))


@pytest.mark.parametrize("name", NETWORK_CASES)
def test_network_operators_agree_with_pytorch_on_tensors_and_arrays(name):
    define, reference, arrays = NETWORK_CASES[name]
    expected = by_torch(reference)(*arrays)
    assert_computes(lambda *inputs: [define(*inputs)], arrays, [expected])
    tensel.testing.assert_allclose(define(*arrays), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("name", ["operators", "positions", "sorting", "gathers", "products"])
def test_dimensions_may_be_symbols(name, dtype):
    define, reference, arrays = CASES[name]
    symbols = {3: te.var("n", dtype), 4: te.var("m", dtype)}
    shapes = [[symbols.get(dim, dim) for dim in array.shape] for array in arrays]
    assert_computes(define, arrays, list(reference(*arrays)), shapes)


def test_the_reference_for_attention_takes_any_layout():
    q, k, v = (floats(2, 3, 5, 4) for _ in range(3))
    expected = by_torch(lambda *x: F.scaled_dot_product_attention(*x, is_causal=True))(q, k, v)
    found = testing.attention_python(q, k, v, None, "none", "TopLeft", layout="BNSH")
    tensel.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_constant_matrix_is_a_tensor():
    assert_computes(lambda: [topi.utils.const_matrix(X)], [], [X])


def test_constant_dimensions_become_integers():
    n = te.var("n")
    assert topi.utils.get_const_tuple(te.placeholder((2, n, n - n + 3)).shape) == (2, n, 3)
    with pytest.raises(ValueError, match="expected a constant integer, not n"):
        topi.utils.get_const_int(n)
