import random

import numpy as np
import pytest
import torch
from programs import assert_close, graph, m, n, normal, tensor

import tensel
from tensel import te, tir
from tensel.relax import op


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.sampled
def test_any_window_in_either_layout_agrees_with_pytorch(seed):
    rng = random.Random(seed)
    is_max, layout, ceil_mode = seed // 4 % 2, rng.choice(["NCHW", "NCHW", "NHWC"]), seed % 3 == 0
    window = [rng.choice([1, 2, 3, 5, 7]), rng.choice([2, 3, 5, 13, 35])]
    strides, pads = [rng.randint(1, 5) for _ in window], [rng.randint(0, k // 2) for k in window]
    settings = {"strides": strides, "padding": pads, "ceil_mode": ceil_mode, "layout": layout}
    pool = op.nn.max_pool2d if is_max else op.nn.avg_pool2d
    order = ["NCHW".index(axis) for axis in layout]
    shape = [(2, 3, n, m)[axis] for axis in order]
    model = tensel.compile(graph(lambda x: pool(x, window, **settings), x=tensor(*shape)))
    for extra in 0, 1, 22:
        x = normal(2, 3, window[0] + extra, window[1] + 2 * extra, seed=seed)
        x[0, 0, -1, -1] = np.nan
        given = torch.from_numpy(x), window, strides, pads
        if is_max:
            expected = torch.max_pool2d(*given, ceil_mode=ceil_mode)
        else:
            expected = torch.nn.functional.avg_pool2d(*given, ceil_mode, count_include_pad=False)
        assert_close(model(x.transpose(order)), expected.numpy().transpose(order))


@pytest.mark.parametrize("stride", [2, 3, 4])
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_a_short_stride_gives_the_elements_that_a_gather_would(stride, dtype):
    x = te.placeholder([n], dtype)
    count = tir.ceildiv(n, stride)
    y = te.compute([count], lambda i: tir.if_then_else(i > 0, x[i * stride - 1], x[i * stride]))
    model = tensel.compile(te.create_prim_func([x, y]))
    for size in 1, 8 * stride - 1, 8 * stride + 1, 101:
        data = np.arange(1, size + 1).astype(dtype)
        model(data, found := np.zeros(-(-size // stride), dtype))
        assert found.tolist() == [1, *data[stride - 1 : -1 : stride]]
