import numpy as np
import pytest
from programs import assert_close, graph, m, n, normal, tensor

import tensel
from tensel import te, tir
from tensel.driver.options import Options
from tensel.driver.pipeline import run_to
from tensel.error import ArgumentError, ModelError, ScheduleError, UnsupportedError
from tensel.ir import assert_structural_equal
from tensel.relax import op
from tensel.script import from_source
from tensel.script import ir as I
from tensel.script import tir as T
from tensel.target import Target


def run(function, *inputs, shape):
    """Also checks that the function prints and parses back."""
    assert_structural_equal(from_source(function.script()), function)
    result = np.full(shape, np.nan, np.float32)
    tensel.compile(function, "cuda")(*inputs, result)
    return result


def matmul():
    depth = tir.SizeVar("depth", "int64")
    a, b = te.placeholder([n, depth], name="a"), te.placeholder([depth, m], name="b")
    r = te.reduce_axis((0, depth), "r")
    c = te.compute([n, m], lambda i, j: te.sum(a[i, r] * b[r, j], r), "c")
    return tir.Schedule(te.create_prim_func([a, b, c]))


@pytest.mark.parametrize("is_cooperative", [True, False])
def test_a_matmul_with_tiles_in_shared_memory(gpu, is_cooperative):
    s = matmul()
    local = s.cache_write("c", 0, "local")
    i, j, r = s.get_loops("c")
    (by, ty, row), (bx, tx, column) = s.split(i, [None, 8, 2]), s.split(j, [None, 4, 2])
    outer, inner = s.split(r, [None, 8])
    s.reorder(by, bx, ty, tx, outer, inner, row, column)
    s.reverse_compute_at(local, tx)
    for loop, axis in (
        (by, "blockIdx.y"),
        (bx, "blockIdx.x"),
        (ty, "threadIdx.y"),
        (tx, "threadIdx.x"),
    ):
        s.bind(loop, axis)
    for operand in "ab":
        copy = s.cache_read("c", operand, "shared")
        s.compute_at(copy, outer)
        if is_cooperative:
            _, y, x = s.split(s.fuse(*s.get_loops(copy)[-2:]), [None, 8, 4])
            s.bind(y, "threadIdx.y")
            s.bind(x, "threadIdx.x")
    for rows, depth, columns in (16, 8, 8), (19, 21, 11), (0, 1, 1):
        a, b = normal(rows, depth), normal(depth, columns, seed=1)
        assert_close(run(s.mod["main"], a, b, shape=(rows, columns)), a @ b)


def test_a_sum_across_threads(gpu):
    s = matmul()
    i, j, r = s.get_loops("c")
    outer, inner = s.split(r, [None, 48])
    s.reorder(inner, outer)
    s.bind(s.fuse(i, j), "blockIdx.x")
    s.bind(inner, "threadIdx.x")
    a, b = normal(2, 100), normal(100, 3, seed=1)
    assert_close(run(s.mod["main"], a, b, shape=(2, 3)), a @ b)


def test_what_cannot_be_bound():
    s = matmul()
    i, _, r = s.get_loops("c")
    with pytest.raises(ScheduleError, match=r"cannot bind the loop 'r' to 'blockIdx.x': one iter"):
        s.bind(r, "blockIdx.x")
    with pytest.raises(ScheduleError, match="no such axis"):
        s.bind(i, "threadIdx.w")
    s.bind(i, "blockIdx.x")
    with pytest.raises(UnsupportedError, match="compile for cuda"):
        tensel.compile(s.mod)


def test_loops_longer_than_a_block_and_virtual_threads(gpu):
    @T.prim_func
    def double(x: T.Buffer((2, "n"), "float32"), y: T.Buffer((2, "n"), "float32")):
        for v in T.thread_binding(2, "vthread.x"):
            for i in T.thread_binding(x.shape[1], "threadIdx.x"):
                y[v, i] = x[v, i] * 2

    x = normal(2, 1500)
    assert_close(run(double, x, shape=x.shape), x * 2)


@pytest.mark.parametrize("scope", ["shared", "local"])
def test_threads_see_what_others_wrote_in_an_earlier_loop(gpu, scope):
    @T.prim_func
    def smooth(x: T.Buffer((3, 64), "float32"), y: T.Buffer((3, 64), "float32")):
        for b in T.thread_binding(3, "blockIdx.x"):
            row = T.decl_buffer((64,), "float32", scope=scope)
            for i in T.thread_binding(64, "threadIdx.x"):
                y[b, i] = x[b, i]
            for _ in range(4):
                for i in T.thread_binding(64, "threadIdx.x"):
                    row[i] = y[b, 63 - i]
                for i in T.thread_binding(40, "threadIdx.x"):
                    y[b, i] = row[i] + row[i + 1]
            y[b, 63] = y[b, 63] + y[b, 0]

    x = normal(3, 64)
    expected = x.copy()
    for _ in range(4):
        expected[:, :40] = expected[:, ::-1][:, :40] + expected[:, ::-1][:, 1:41]
    expected[:, 63] += expected[:, 0]
    assert_close(run(smooth, x, shape=x.shape), expected)


def test_shuffles_barriers_and_asynchronous_copies_by_hand(gpu):
    @T.prim_func
    def pairs(x: T.Buffer((128,), "float32"), y: T.Buffer((32,), "float32")):
        for i in T.thread_binding(32, "threadIdx.x"):
            tile = T.decl_buffer((128,), "float32", scope="shared")
            T.copy_async(T.address_of(tile[i * 4]), T.address_of(x[i * 4]), i < 31)
            T.commit_copies()
            T.wait_copies(0)
            T.tvm_storage_sync("shared")
            y[i] = tile[127 - i] + T.shuffle_xor(tile[i], 1)

    x = normal(128)
    tile = np.where(np.arange(128) < 124, x, 0)
    assert_close(run(pairs, x, shape=32), tile[::-1][:32] + tile[np.arange(32) ^ 1])


def test_a_barrier_that_not_all_threads_would_reach_is_refused():
    @T.prim_func
    def reverse(x: T.Buffer((64,), "float32"), y: T.Buffer((64,), "float32")):
        for i in T.thread_binding(64, "threadIdx.x"):
            row = T.decl_buffer((64,), "float32", scope="shared")
            if i < 50:
                row[i] = x[i]
                y[i] = row[49 - i]

    with pytest.raises(UnsupportedError, match="must wait for each other to use 'row'"):
        tensel.compile(reverse, "cuda:sm_80")


def test_limits_of_a_launch_are_refused():
    @T.prim_func
    def greedy(y: T.Buffer((32,), "float32")):
        for i in T.thread_binding(32, "threadIdx.x"):
            row = T.decl_buffer((40_000,), "float32", scope="shared")
            for j in range(1250):
                row[j * 32 + i] = 1.0
            y[i] = row[i]

    @T.prim_func
    def lost(y: T.Buffer((32,), "float32")):
        for i in T.thread_binding(32, "warpIdx"):
            y[i] = 1.0

    with pytest.raises(UnsupportedError, match="160000 bytes of shared memory"):
        tensel.compile(greedy, "cuda:sm_80")
    with pytest.raises(ModelError, match="cannot be bound to 'warpIdx'"):
        tensel.compile(lost, "cuda:sm_80")


def test_an_index_out_of_bounds_is_an_error(gpu):
    @T.prim_func
    def shifted(x: T.Buffer(("n",), "float32"), y: T.Buffer((64,), "float32")):
        for i in T.thread_binding(64, "threadIdx.x"):
            y[i] = x[i + 1]

    with pytest.raises(ArgumentError, match="64"):
        run(shifted, normal(64), shape=64)
    assert_close(run(shifted, normal(65), shape=64), normal(65)[1:])


def test_a_template_prints_parses_back_and_compiles_again(target):
    module = graph(op.matmul, a=tensor(n, 64, dtype="float16"), b=tensor(64, 16, dtype="float16"))
    loops = run_to("loops", module, Options(Target(target)))
    assert "call_intrin" not in loops.script()
    assert_structural_equal(parsed := from_source(loops.script()), loops)
    a, b = normal(5, 64).astype(np.float16), normal(64, 16).astype(np.float16)
    assert_close(tensel.compile(parsed, target)(a, b), a.astype(float) @ b, 1e-3)


def test_one_thread_may_add_up_a_tile(gpu):
    @T.prim_func
    def row_sums(x: T.Buffer((4, 32), "float32"), y: T.Buffer((4,), "float32")):
        for row in T.thread_binding(4, "blockIdx.x"):
            for thread in T.thread_binding(32, "threadIdx.x"):
                tile = T.decl_buffer((32,), "float32", scope="shared")
                tile[thread] = x[row, thread]
                if thread == 0:
                    y[row] = 0.0
                    for k in range(32):
                        y[row] += tile[k]

    assert_close(run(row_sums, x := normal(4, 32), shape=4), x.sum(1))


@I.ir_module
class InPlace:
    @T.prim_func
    def reverse(x: T.Buffer((3000,), "float32"), y: T.Buffer((3000,), "float32")):
        backwards = T.alloc_buffer((3000,), "float32")
        for i in range(3000):
            with T.block("backwards"):
                at = T.axis.spatial(3000, i)
                backwards[at] = x[2999 - at]
        for i in range(3000):
            with T.block("y"):
                at = T.axis.spatial(3000, i)
                y[at] = backwards[at]

    @T.prim_func
    def pass_on(x: T.Buffer((3000,), "float32"), y: T.Buffer((3000,), "float32")):
        InPlace.reverse(x.data, y.data)

    @T.prim_func
    def main(x: T.Buffer((3000,), "float32")):
        InPlace.pass_on(x.data, x.data)


@pytest.mark.parametrize("name", ["host", "cuda"])
def test_a_callee_whose_buffers_overlap_keeps_its_order(gpu, name):
    tensel.compile(InPlace, name)(x := np.arange(3000, dtype=np.float32))
    np.testing.assert_array_equal(x, np.arange(3000)[::-1])
