from contextlib import nullcontext

import numpy as np
import pytest
from programs import assert_close, k, m, n, normal

import tensel
from tensel import te, tir
from tensel.error import ScheduleError
from tensel.ir import assert_structural_equal
from tensel.ir.traversal import find_all
from tensel.script import tir as T
from tensel.testing import check_ir, is_binop_with_const, is_node, is_var
from tensel.tir.builder import NestBuilder


def two_steps():
    """`out = (x + 1) @ w`."""
    x, w, r = (
        te.placeholder([n, k], name="x"),
        te.placeholder([k, m], name="w"),
        te.reduce_axis((0, k), "r"),
    )
    shifted = te.compute([n, k], lambda i, j: x[i, j] + 1, "shifted")
    out = te.compute([n, m], lambda i, j: te.sum(shifted[i, r] * w[r, j], r), "out")
    return tir.Schedule(te.create_prim_func([x, w, out]))


def assert_unchanged(schedule):
    model = tensel.compile(schedule.mod)
    for rows, depth, columns in (7, 5, 19), (1, 1, 1), (3, 0, 2), (0, 2, 3), (8, 16, 32):
        x, w, out = normal(rows, depth), normal(depth, columns), np.full((rows, columns), 9, "f")
        model(x, w, out)
        assert_close(out, (x + 1) @ w)


def test_tiling_keeps_the_result():
    schedule = two_steps()
    i, j, r = schedule.get_loops("out")
    (i0, i1), (j0, j1) = schedule.split(i, [None, 3]), schedule.split(j, [None, 8])
    r0, r1 = schedule.split(r, [2, None])
    schedule.reorder(i0, j0, r0, r1, i1, j1)
    schedule.compute_at("shifted", j0)
    schedule.vectorize(j1)
    schedule.unroll(i1)
    schedule.parallel(schedule.fuse(i0, j0))
    assert_unchanged(schedule)


def ones(rows, columns, dtype):
    shape = [tir.const(rows, dtype), tir.const(columns, dtype)]
    out = te.compute(shape, lambda i, j: tir.const(1, "int8"), "out")
    schedule = tir.Schedule(te.create_prim_func([out]))
    return schedule, *schedule.get_loops("out")


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(
    "step", [lambda s, i, j: s.fuse(i, j), lambda s, i, j: s.split(j, [None, 20, 20])]
)
def test_new_loops_count_past_the_narrow_dtype_of_the_old(step, dtype):
    schedule, i, j = ones(100, 127, dtype)
    step(schedule, i, j)
    tensel.compile(schedule.mod)(out := np.zeros((100, 127), "int8"))
    assert out.all()


def test_new_loops_count_past_int32():
    schedule, i, j = ones(2**16, 2**16, "int32")
    assert schedule.get(schedule.fuse(i, j)).extent.value == 2**32
    schedule, i, j = ones(1, 2**31 - 1, "int32")
    assert schedule.get(schedule.split(j, [None, 8])[0]).extent.value == 2**28


def test_splitting_a_fused_loop_leaves_it_parallel():
    schedule = two_steps()
    schedule.compute_inline("shifted")
    i, j, r = schedule.get_loops("out")
    schedule.parallel(schedule.split(schedule.fuse(i, j), [None, 5])[0])
    schedule.vectorize(r)
    assert "shifted" not in schedule.mod.script()
    assert_unchanged(schedule)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda s, i, j, r: s.parallel(r), r"loop 'r': one iteration writes out\[i, j\]"),
        (lambda s, i, j, r: s.fuse(j, r), "only one of 'j' and 'r' is a reduction"),
        (lambda s, i, j, r: s.fuse(i, r), "not the whole body"),
        (lambda s, i, j, r: s.split(i, [None, None]), "at most one of them None"),
        (lambda s, i, j, r: s.split(i, [4, 4]), "may not cover"),
        (lambda s, i, j, r: s.split(i, [None, 0]), "may be below 1"),
        (lambda s, i, j, r: s.unroll(i), "is not a constant"),
        (lambda s, i, j, r: s.reorder(i, s.get_loops("shifted")[1]), "not nested"),
        (lambda s, i, j, r: s.compute_inline("out"), "it is a reduction"),
        (lambda s, i, j, r: s.compute_at("out", s.get_loops("shifted")[0]), "is an argument"),
        (lambda s, i, j, r: s.get_block("other"), "the blocks are 'root', 'shifted', 'out'"),
    ],
)
def test_a_refused_step_says_why_and_changes_nothing(step, message):
    schedule = two_steps()
    before = schedule.mod["main"]
    with pytest.raises(ScheduleError, match=message):
        step(schedule, *schedule.get_loops("out"))
    assert schedule.mod["main"] is before


def in_place(read):
    """`a[i + 1, j + 1] = a[read(i, j)]`, and its two loops."""
    a, nest = tir.Buffer([n + 2, m + 2], name="a"), NestBuilder()
    with nest.loop(n, "i") as i, nest.loop(m, "j") as j:
        nest.store(a, [i + 1, j + 1], a[read(i, j)])
    return tir.Schedule(tir.PrimFunc([a, n, m], nest.finish())), *map(tir.schedule.LoopRV, (i, j))


def test_only_the_loop_that_carries_a_dependence_is_refused():
    schedule, i, j = in_place(lambda i, j: (i, j + 1))
    schedule.reorder(j, i)
    schedule.parallel(j)
    with pytest.raises(
        ScheduleError, match=r"writes a\[i \+ 1, j \+ 1\] and another reads a\[i, j"
    ):
        schedule.vectorize(i)


def test_a_diagonal_dependence_forbids_reordering():
    schedule, i, j = in_place(lambda i, j: (i, j + 2))
    with pytest.raises(ScheduleError, match="cannot reorder the loops 'j' and 'i': one iteration"):
        schedule.reorder(j, i)


def test_a_parallel_loop_may_not_move_to_where_it_races():
    out, nest = tir.Buffer([n + m], name="out"), NestBuilder()
    with nest.loop(n, "i") as i, nest.loop(m, "j") as j:
        nest.store(out, [i + j], out[i + j] + 1)
    schedule, (i, j) = (
        tir.Schedule(tir.PrimFunc([out, n, m], nest.finish())),
        map(tir.schedule.LoopRV, (i, j)),
    )
    schedule.parallel(j)
    with pytest.raises(ScheduleError, match="the loop 'j' could not stay parallel"):
        schedule.reorder(j, i)


def test_a_block_stays_with_a_source_that_its_loop_overwrites():
    @T.prim_func
    def function(x: T.Buffer((4,), "float32"), y: T.Buffer((4,), "float32")):
        scratch, doubled = T.alloc_buffer((1,), "float32"), T.alloc_buffer((4,), "float32")
        for i in range(4):
            scratch[0] = x[i]
            with T.block("doubled"):
                vi = T.axis.spatial(4, i)
                doubled[vi] = scratch[0] * 2
        for j in range(4):
            y[j] = doubled[j]

    with pytest.raises(ScheduleError, match=r"one iteration writes scratch\[0\]"):
        tir.Schedule(function).compute_inline("doubled")


def chain():
    x = te.placeholder([4])
    a = te.compute([4], lambda i: x[i] + 1, "a")
    b = te.compute([4], lambda i: a[i] * 2, "b")
    return tir.Schedule(te.create_prim_func([x, te.compute([4], lambda i: b[3 - i], "c")]))


def test_a_block_stays_with_a_source_that_is_computed_at_its_loop():
    schedule = chain()
    schedule.compute_at("a", schedule.get_loops("b")[0])
    with pytest.raises(ScheduleError, match="a, which it reads, does not exist there"):
        schedule.compute_inline("b")
    schedule.unroll(schedule.get_loops("b")[0])
    tensel.compile(schedule.mod)([0, 1, 2, 3], out := np.empty(4, np.float32))
    assert out.tolist() == [8, 6, 4, 2]


def doubling(size=n):
    x = te.placeholder([size], name="x")
    t = te.compute([size], lambda i: x[i] * 2, "t")
    return tir.Schedule(te.create_prim_func([x, te.compute([size], lambda i: t[i] + 1, "y")]))


def test_a_split_has_a_guard_or_a_tail():
    sch = doubling()
    sch.split(*sch.get_loops("t"), [None, 8])
    sch.split_with_tail(*sch.get_loops("y"), 8)
    check_ir(
        sch.mod,
        """
        # CHECK: T.grid((n + 7) // 8, T.int64(8))
        # CHECK: T.where(i_0 * 8 + i_1 < n)
        # CHECK: T.grid(n // 8, T.int64(8))
        # CHECK-NOT: T.where
        # CHECK: for i_tail in
        # CHECK-NEXT: T.block("y_tail")
    """,
    )


def test_a_split_binds_the_axis_to_both_loops():
    sch = doubling(32)
    sch.split(*sch.get_loops("t"), [None, 8])
    (value,) = find_all(sch.mod["main"], tir.BlockRealize)[1].iter_values
    is_binop_with_const(is_node(value, tir.Add).a, tir.Mul, "i_0", 8)
    is_var(value.b, "i_1")


def test_distributing_undoes_merging():
    sch = doubling()
    before = sch.mod
    merged = sch.merge(*sch.get_loops("t"), *sch.get_loops("y"))
    check_ir(sch.mod, "# CHECK: for i in\n# CHECK-NOT: for")
    assert len(sch.distribute(merged)) == 2
    assert_structural_equal(sch.mod, before)


@pytest.mark.parametrize(("shift", "is_legal"), [(0, True), (-1, True), (1, False)])
def test_loops_merge_unless_the_second_reads_ahead(shift, is_legal):
    t, y, nest = tir.Buffer([10], name="t"), tir.Buffer([8], name="y"), NestBuilder()
    with nest.loop(8, "i") as i:
        nest.store(t, [i + 1], 1.0)
    with nest.loop(8, "j") as j:
        nest.store(y, [j], t[j + 1 + shift])
    sch, loops = tir.Schedule(tir.PrimFunc([t, y], nest.finish())), map(tir.schedule.LoopRV, (i, j))
    with (
        nullcontext() if is_legal else pytest.raises(ScheduleError, match=r"reads t\[i \+ 1 \+ 1\]")
    ):
        sch.merge(*loops)
    assert len(find_all(sch.mod, tir.For)) == 2 - is_legal


def test_a_diagonal_that_points_forward_allows_reordering():
    sch, i, j = in_place(lambda i, j: (i, j))
    sch.reorder(j, i)
    check_ir(sch.mod, "# CHECK: for j, i in T.grid(m, n)")


def test_a_consumer_waits_for_the_end_of_a_reduction():
    sch = two_steps()
    flush = sch.cache_write("out", 0, "local")
    with pytest.raises(ScheduleError, match="the reduction 'out' is not finished there"):
        sch.reverse_compute_at(flush, sch.get_loops("out")[2])
    sch.reverse_compute_at(flush, sch.get_loops("out")[0])
    assert_unchanged(sch)


def test_blocks_know_their_neighbours():
    sch = two_steps()
    related = sch.get_producers("out"), sch.get_consumers("shifted"), sch.get_child_blocks("root")
    names = [[sch.get(block).name_hint for block in blocks] for blocks in related]
    assert names == [["shifted"], ["out"], ["shifted", "out"]]


@pytest.mark.parametrize(
    "size",
    [
        n // 4,
        tir.truncdiv(n - 2, 4),
        tir.truncmod(n, 5).astype("int32"),
        tir.Select((n > 8) & ~(n >= 64), tir.const(4, "int64"), 2),
        tir.if_then_else(n == 0, 2, n >> 1),
    ],
    ids=str,
)
def test_a_trace_replays_with_another_functions_sizes(size):
    sch, printed, applied = doubling(), doubling(m.replace(name="n")), doubling(m.replace(name="n"))
    sch.split(*sch.get_loops(sch.get_block("y")), [None, tir.max(size, 1)])
    sch.copy().compute_inline("t")
    assert len(sch.trace.as_python()) == 3
    exec(str(sch.trace), scope := {})
    scope["apply_trace"](printed)
    sch.trace.apply_to_schedule(applied)
    assert_structural_equal(printed.mod, sch.mod)
    assert_structural_equal(applied.mod, sch.mod)
