import re

import numpy as np
import pytest
from programs import assert_close, graph, k, m, n, normal, tensor

import tensel
from tensel import relax
from tensel.driver.inspection import show
from tensel.relax import op
from tensel.relax.op.math.arithmetic import Reinterpret
from tensel.relax.op.selection.sorting import TopK


@pytest.mark.parametrize(("shape", "axis"), [((n,), 0), ((n, 3), 0), ((3, n), 1), ((n, 40), 0)])
def test_a_long_sum_has_the_error_of_a_pairwise_one(gpu, shape, axis):
    model = tensel.compile(graph(lambda x: op.sum(x, axis), x=tensor(*shape)), "cuda")
    for length in 0, 1, 37, 100_003:
        x = np.full([length if size is n else size for size in shape], 0.1, np.float32)
        assert_close(model(x), x.sum(axis, np.float64), 2e-7)


@pytest.mark.parametrize("dtype", ["float64", "float16", "int64", "uint8", "bool"])
def test_warps_reduce_every_width(gpu, dtype):
    model = tensel.compile(graph(lambda x: op.max(x, 1), x=tensor(3, n, dtype=dtype)), "cuda")
    x = (np.abs(normal(3, 5000)) * (2**40 if dtype == "int64" else 0.3)).astype(dtype)
    np.testing.assert_array_equal(model(x), x.max(1))


@pytest.mark.parametrize("length", [20, 96, 768, 1030, 4096, 20_001])
def test_the_stages_of_a_row_share_one_launch(simulator, length):
    scale, shift = relax.const(normal(length)), relax.const(normal(length, seed=1))
    for body in op.nn.softmax, lambda x: op.nn.layer_norm(x, scale, shift, -1):
        module, x = graph(body, x=tensor(n, length)), normal(5, length, seed=2)
        simulator.launches.clear()
        assert_close(tensel.compile(module, "cuda")(x), tensel.compile(module)(x))
        assert len(simulator.launches) == 1


def test_a_row_keeps_what_only_its_stages_read_out_of_memory():
    module = graph(op.nn.softmax, x=tensor(n, 512))
    assembly = show(module, "asm", target="cuda:sm_80")
    assert assembly.count("ld.global") == assembly.count("st.global") == 4


@pytest.mark.parametrize(("taps", "per_group"), [(7, 1), (3, 8)])
def test_a_large_window_is_summed_row_by_row(gpu, taps, per_group):
    weights = relax.const(normal(16, per_group, taps, taps))
    module = graph(
        lambda x: op.nn.conv2d(x, weights, padding=2, groups=16 // per_group), x=tensor(2, 16, n, 6)
    )
    x = normal(2, 16, 5, 6, seed=1)
    assert_close(tensel.compile(module, "cuda")(x), tensel.compile(module)(x))


@pytest.mark.parametrize("axis", [0, 1])
def test_many_scans_stay_on_the_gpu(simulator, axis):
    model = tensel.compile(graph(lambda x: op.cumsum(x, axis), x=tensor(n, m)), "cuda")
    x = np.ones((300, 300), np.float32)
    np.testing.assert_array_equal(model(x), x.cumsum(axis))
    assert len(simulator.launches) == 1


def test_elements_move_in_vectors():
    module = graph(lambda x, y: x * y, x=tensor(n, 64), y=tensor(64))
    assembly = show(module, "asm", target="cuda:sm_80")
    assert "ld.global.nc.v4" in assembly
    assert "st.global.v4" in assembly


@pytest.mark.parametrize("dtype", ["float32", "bool"])
def test_a_transpose_goes_through_shared_memory(gpu, dtype):
    module = graph(lambda x: op.permute_dims(x, [2, 1, 0]), x=tensor(n, k, m, dtype=dtype))
    assert "ld.shared" in show(module, "asm", target="cuda:sm_80")
    model = tensel.compile(module, "cuda")
    for shape in (1, 1, 1), (0, 2, 3), (33, 2, 70):
        x = np.maximum(normal(*shape), 0).astype(dtype)
        np.testing.assert_array_equal(model(x), x.T)


def test_no_multiply_fuses_with_the_next_operator(gpu):
    module = graph(lambda a, b: op.sqrt(a * a - b * b), a=tensor(n), b=tensor(n))
    assert not tensel.compile(module, "cuda")(normal(999), normal(999)).any()
    # The assembler fuses only instructions that name no rounding.
    assembly = show(module, "asm", target="cuda:sm_80")
    assert "mul.rn.f32" in assembly
    assert "mul.f32" not in assembly


def test_a_long_sequential_task_runs_on_the_host(simulator):
    model = tensel.compile(graph(op.sort, x=tensor(n, m)), "cuda")
    for shape, is_on_host in ((3, 5), False), ((1, 30_000), True), ((200, 9), False):
        simulator.launches.clear()
        np.testing.assert_array_equal(model(normal(*shape)), np.sort(normal(*shape)))
        assert bool(simulator.launches) != is_on_host


@pytest.mark.parametrize("shape", [(3, 70), pytest.param((6, 50_000), marks=pytest.mark.slow)])
def test_the_greatest_keep_their_order_by_rank_and_by_a_thread_for_each_row(gpu, shape):
    model = tensel.compile(graph(lambda x: op.topk(x, 3, axis=0), x=tensor(n, m)), "cuda")
    for x in normal(*shape).round(), normal(*shape).round().T[:70].copy():
        x[1, ::5] = np.nan
        for found, wanted in zip(
            model(x), TopK(0, 3, "both", True, "int32").evaluate(x), strict=True
        ):
            np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize(
    ("wide", "narrow"), [(32, 8), (32, 16), (64, 8), (64, 16), (64, 32)], ids=str
)
def test_the_low_bits_of_a_float_are_stored_as_they_are(gpu, wide, narrow):
    def low_bits(x):
        return op.astype(Reinterpret(f"int{wide}").call(x + x), f"int{narrow}")

    module = graph(low_bits, x=tensor(n, dtype=f"float{wide}"))
    x = normal(9).astype(f"float{wide}") / 3
    expected = (x + x).view(f"int{wide}").astype(f"int{narrow}")
    np.testing.assert_array_equal(tensel.compile(module, "cuda")(x), expected)
    # The simulator is right either way, so this checks what a driver's assembler needs.
    assembly = show(module, "asm", target="cuda:sm_80")
    sums = set(re.findall(rf"add\.rn\.f{wide}\s+(%\w+),", assembly))
    assert sums and sums.isdisjoint(re.findall(r"st\.global.*, (%\w+);", assembly))
