"""Layers that differ in sizes or constants share a kernel, and still get their own results."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from programs import assert_close, graph, normal, tensor

import tensel
from tensel import relax, te, tir
from tensel.driver.inspection import show
from tensel.optimize.fusion.share_kernels import ShareKernels
from tensel.relax import op
from tensel.relax.transform import LegalizeOps

n = tir.SizeVar("n", "int64")


def kernel_count(module):
    return sum(isinstance(each, tir.PrimFunc) for each in module.functions.values())


def run_kernels(formula, shape, *arrays):
    """Applies one compute definition to each array, and returns the results and kernel count."""

    def body(*inputs):
        def kernel(x):
            return te.compute(shape(x), lambda i, j: formula(x, i, j))

        return relax.Tuple([relax.BlockBuilder.current().emit_te(kernel, x) for x in inputs])

    params = {f"x{at}": tensor(*x.shape, dtype=x.dtype.name) for at, x in enumerate(arrays)}
    shared = ShareKernels()(graph(body, **params))
    assert relax.analysis.well_formed(shared)
    return tensel.compile(shared)(*arrays), kernel_count(shared)


def test_a_deeper_network_needs_no_more_kernels():
    def network(widths):
        pairs = pairwise(widths)
        return [normal(outputs, inputs, 1, 1, seed=outputs) / 12 for inputs, outputs in pairs]

    def module(weights):
        def body(x):
            for w in weights:
                x = op.nn.relu(op.nn.conv2d(x, relax.Constant(w)))
            return x

        return graph(body, x=tensor(1, 32, n, 9))

    short, deep = (network([32, *range(144, end, 16), 96]) for end in (200, 260))
    # Each width of panel needs a kernel, and AVX2 has only one for these layers.
    texts = (show(module(each), "fused", target="x86-64-v3") for each in (short, deep))
    assert len({text.count("@T.prim_func") for text in texts}) == 1
    x = normal(1, 32, 7, 9)
    expected = torch.from_numpy(x)
    for w in deep:
        expected = torch.conv2d(expected, torch.from_numpy(w)).relu()
    assert_close(tensel.compile(module(deep))(x), expected.numpy(), 1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_convolutions_with_any_strides_and_paddings(seed):
    random = np.random.default_rng(seed)
    layers, channels = [], 32
    for at in range(5):
        is_depthwise, taps = random.random() < 0.3, 1 + 2 * (1 + seed % 2)
        outputs = channels if is_depthwise else int(random.choice([24, 132, 144, 160, 170]))
        w = normal(outputs, 1 if is_depthwise else channels, taps, seed=at) / 8
        stride, dilation, padding = random.integers([1, 1, 0], [3, 4, 6]).tolist()
        layers.append((w, (stride, padding, dilation, channels if is_depthwise else 1)))
        channels = outputs

    def body(x):
        for w, settings in layers:
            x = op.nn.conv1d(x, relax.Constant(w), *settings)
        return x

    model = tensel.compile(graph(body, x=tensor(2, 32, n)))
    for length in (500, 617):
        x = normal(2, 32, length)
        expected = torch.from_numpy(x).double()
        for w, settings in layers:
            expected = torch.conv1d(expected, torch.from_numpy(w).double(), None, *settings)
        assert_close(model(x), expected.numpy(), 1e-4)


def test_each_call_passes_its_own_constants():
    factors = {20: 1.5, 30: -0.0, 40: np.inf}
    arrays = [normal(rows, 3) for rows in factors]
    results, count = run_kernels(
        lambda x, i, j: x[i, j] * factors[int(x.shape[0])], lambda x: x.shape, *arrays
    )
    assert count == 1
    for result, x, factor in zip(results, arrays, factors.values(), strict=True):
        assert result.tobytes() == (x * np.float32(factor)).tobytes()


def test_a_comparison_of_data_is_not_taken_for_a_bounds_check():
    arrays = [np.arange(rows, dtype=np.int8)[:, None] for rows in (20, 30)]
    results, count = run_kernels(lambda x, i, j: x[i, 0] < 25, lambda x: x.shape, *arrays)
    assert count == 1
    for result, x in zip(results, arrays, strict=True):
        assert result.tolist() == (x < 25).tolist()


def test_a_quotient_of_symbols_becomes_an_argument():
    def body(x):
        return op.exp(op.nn.max_pool1d(x, 3, 2))

    shared = ShareKernels()(LegalizeOps()(graph(body, x=tensor(1, 2, n))))
    kernels = [each for each in shared.functions.values() if isinstance(each, tir.PrimFunc)]
    assert len(kernels) == 2 and not any("//" in each.script() for each in kernels)
    x = normal(1, 2, 12)
    expected = torch.max_pool1d(torch.from_numpy(x), 3, 2).exp()
    assert_close(tensel.compile(shared)(x), expected.numpy())


def test_a_constant_factor_and_an_input_of_rank_0_are_told_apart():
    def body(x, y):
        emit = relax.BlockBuilder.current().emit_te
        by_input = emit(lambda a, b: te.compute(a.shape, lambda i: a[i] * b[()]), x, y)
        return relax.Tuple([by_input, emit(lambda a: te.compute(a.shape, lambda i: a[i] * 3), x)])

    model, x = tensel.compile(ShareKernels()(graph(body, x=tensor(40), y=tensor()))), normal(40)
    assert_close(np.stack(model(x, np.array(2, "float32"))), np.stack([x * 2, x * 3]))
