import numpy as np
import pytest
from programs import assert_close, graph, k, m, n, normal, tensor
from ptxas import assert_no_spills

import tensel
from tensel import relax
from tensel.backend.cuda.templates import matmul, tile_sizes
from tensel.driver.inspection import show
from tensel.ir.dtype import to_numpy
from tensel.relax import op

each_dtype = pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])


def operand(dtype, *shape, seed=0):
    return normal(*shape, seed=seed).astype(to_numpy(dtype))


def exact(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def product(a, b):
    return op.matmul(a, b, "float32")


@pytest.fixture
def in_each_tile(target, monkeypatch):
    """`in_each_tile(module)` compiles it with each tile size in turn as the only one."""

    def models(module):
        offered, position = [], 0

        def only(shape, tiles, most):
            offered[:] = tiles
            return [tiles[position]]

        monkeypatch.setattr(matmul, "tiles_to_compile", only)
        while not offered or position < len(offered):
            yield tensel.compile(module, target)
            position += 1

    return models


@each_dtype
def test_any_sizes(target, dtype, reports):
    module = graph(product, a=tensor(n, k, dtype=dtype), b=tensor(k, m, dtype=dtype))
    model = tensel.compile(module, target)
    for rows, depth, columns in (
        (1, 1, 1),
        (0, 3, 2),
        (3, 0, 4),
        (33, 70, 65),
        (5, 1100, 9),
        (9, 72, 80),
    ):
        a, b = operand(dtype, rows, depth), operand(dtype, depth, columns, seed=1)
        assert_close(model(a, b), exact(a, b))
    assert_no_spills(reports)


@each_dtype
@pytest.mark.parametrize("is_left_transposed", [False, True])
@pytest.mark.parametrize("is_right_transposed", [False, True])
@pytest.mark.sampled
def test_each_layout_in_each_tile(
    dtype, is_left_transposed, is_right_transposed, in_each_tile, reports
):
    def layout(rows, columns, is_transposed):
        return tensor(n, *((columns, rows) if is_transposed else (rows, columns)), dtype=dtype)

    def upright(x, is_transposed):
        return op.permute_dims(x, [0, 2, 1]) if is_transposed else x

    module = graph(
        lambda a, b: product(upright(a, is_left_transposed), upright(b, is_right_transposed)),
        a=layout(72, 328, is_left_transposed),
        b=layout(328, 56 if dtype == "float32" else 120, is_right_transposed),
    )
    for model in in_each_tile(module):
        a = operand(dtype, 2, 72, 328)
        b = operand(dtype, 2, 328, model.outputs[0].shape[-1], seed=1)
        given = (
            a.swapaxes(1, 2) if is_left_transposed else a,
            b.swapaxes(1, 2) if is_right_transposed else b,
        )
        assert_close(model(*given), exact(a, b))
    assert_no_spills(reports)


@each_dtype
@pytest.mark.sampled
def test_weights_with_an_epilogue_from_few_rows_to_many(dtype, in_each_tile, reports):
    w, bias = operand(dtype, 1088, 136), normal(136, seed=1)

    def body(x, residual):
        return op.nn.relu(product(x, relax.const(w)) + relax.const(bias)) + residual

    module = graph(body, x=tensor(n, m, 1088, dtype=dtype), r=tensor(n, m, 136))
    for model in in_each_tile(module):
        for shape in (1, 1), (2, 0), (3, 67):
            x, residual = operand(dtype, *shape, 1088), normal(*shape, 136)
            assert_close(model(x, residual), np.maximum(exact(x, w) + bias, 0) + residual, least=45)
    assert_no_spills(reports)


@pytest.mark.parametrize(
    ("target_name", "dtype", "present", "absent"),
    [
        ("cuda:sm_80", "bfloat16", ["mma.sync", "cp.async.cg", "ldmatrix"], "wgmma"),
        ("cuda:sm_90a", "float16", ["wgmma.mma_async", "cp.async.bulk.tensor"], "mma.sync"),
        ("cuda:sm_90a", "float32", ["fma.rn.f32", "ld.shared.v4"], "mma"),
    ],
)
def test_the_instructions_of_each_target(target_name, dtype, present, absent):
    module = graph(product, a=tensor(n, 256, dtype=dtype), b=tensor(256, 128, dtype=dtype))
    assembly = show(module, "asm", target=target_name)
    assert [each for each in present if each not in assembly] == []
    assert absent not in assembly


def test_symbolic_rows_are_copied_by_tma_whenever_they_are_aligned(simulator):
    module = graph(product, a=tensor(n, k, dtype="float16"), b=tensor(k, m, dtype="float16"))
    model = tensel.compile(module, "cuda")
    for depth, columns, maps in (16, 24, 2), (17, 24, 0), (16, 25, 0), (0, 24, 0):
        simulator.calls.clear()
        a, b = operand("float16", 3, depth), operand("float16", depth, columns)
        assert_close(model(a, b), exact(a, b))
        assert simulator.calls["cuTensorMapEncodeTiled"] == maps


def test_the_launcher_takes_larger_tiles_for_more_rows(simulator, monkeypatch):
    monkeypatch.setattr(tile_sizes, "WANTED_BLOCKS", 2)
    w = operand("float16", 64, 256)
    module = graph(lambda x: product(x, relax.const(w)), x=tensor(n, 64, dtype="float16"))
    model = tensel.compile(module, "cuda")
    for rows in 1, 512:
        assert_close(model(x := operand("float16", rows, 64)), exact(x, w))
    assert len(set(simulator.launches)) == 2


def test_tiles_in_bands_cover_the_result(gpu, monkeypatch):
    monkeypatch.setattr(matmul, "_BAND", 2)
    monkeypatch.setattr(matmul, "tiles_to_compile", lambda shape, tiles, most: tiles[-1:])
    model = tensel.compile(graph(product, a=tensor(2, n, 8), b=tensor(2, 8, 136)), "cuda")
    for rows in 31, 64, 150:
        a, b = normal(2, rows, 8), normal(2, 8, 136)
        assert_close(model(a, b), exact(a, b))


def test_few_rows_split_the_depth(simulator):
    model = tensel.compile(graph(product, a=tensor(n, k), b=tensor(k, 64)), "cuda")
    for depth, launches in (96, 1), (2048, 2):
        simulator.launches.clear()
        a, b = normal(2, depth), normal(depth, 64)
        assert_close(model(a, b), exact(a, b))
        assert len(simulator.launches) == launches


def test_a_long_sum_keeps_its_small_terms(gpu):
    model = tensel.compile(graph(product, a=tensor(2, k), b=tensor(k, 8)), "cuda")
    a, b = np.full((2, 60_000), 0.1, np.float32), np.ones((60_000, 8), np.float32)
    assert_close(model(a, b), exact(a, b), 1e-6)


@pytest.mark.parametrize("dtype", ["float64", "int32", "int64"])
def test_other_dtypes(gpu, dtype):
    module = graph(op.matmul, a=tensor(n, 40, dtype=dtype), b=tensor(40, 24, dtype=dtype))
    a, b = ((normal(*shape) * 9).astype(dtype) for shape in ((35, 40), (40, 24)))
    assert_close(tensel.compile(module, "cuda")(a, b), exact(a, b), 1e-13)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("channels", "filters", "settings"),
    [
        (16, 24, {"padding": 1}),
        (3, 8, {"padding": (2, 0, 1, 3), "strides": 2}),
        (32, 32, {"dilation": 2, "padding": 2, "groups": 2}),
    ],
)
def test_convolutions_gather_their_own_padding(
    target, precision, channels, filters, settings, reports
):
    rounded = to_numpy("bfloat16")  # Values that both precisions multiply exactly.
    w = normal(filters, channels // settings.get("groups", 1), 3, 3).astype(rounded)
    weights = relax.const(w.astype(np.float32))
    module = graph(
        lambda x: op.nn.relu(op.nn.conv2d(x, weights, **settings)), x=tensor(k, channels, n, m)
    )
    assert "padded" not in show(module, "loops", target=target, precision=precision)
    model, on_cpu = tensel.compile(module, target, precision=precision), tensel.compile(module)
    for batch, height, width in (1, 3, 3), (2, 9, 7):
        x = normal(batch, channels, height, width).astype(rounded).astype(np.float32)
        assert_close(model(x), on_cpu(x), least=5)
    assert_no_spills(reports)
