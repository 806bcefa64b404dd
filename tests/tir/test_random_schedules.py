"""Random steps on random computations. Those that are accepted must change nothing."""

import os
import random

import numpy as np
import pytest
from programs import m, n

import tensel
from tensel import te, tir
from tensel.error import ScheduleError
from tensel.ir import assert_structural_equal
from tensel.ir.traversal import find_all

FIRST = int(os.environ.get("TENSEL_TEST_FIRST_SEED", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("TENSEL_TEST_SEEDS", "40")))
# These split a reduction whose length depends on the element, and then cut the loops around it.
TRIANGULAR = [1438, 1495, 3064, 3577]
SIZES = [(7, 13), (1, 1), (0, 5), (3, 0), (19, 2), (1, 37)]

parity = te.comm_reducer(lambda a, b: a ^ b, lambda dtype: tir.const(0, dtype))


def stages(rows, columns):
    """Each makes a matrix of that shape from two others: as tensor expressions, and in NumPy."""

    def each(formula):
        return lambda name, a, b: te.compute(
            [rows, columns], lambda i, j: formula(a, b, i, j), name
        )

    def by_rows(reducer):
        def build(name, a, b):
            r = te.reduce_axis((0, columns), "r")
            total = te.compute([rows], lambda i: reducer(a[i, r], r), f"{name}_total")
            return te.compute([rows, columns], lambda i, j: b[i, j] - total[i], name)

        return build

    def gram(name, a, b):
        r, s = te.reduce_axis((0, rows), "r"), te.reduce_axis((0, columns), "s")
        square = te.compute(
            [columns] * 2, lambda i, j: te.sum(a[r, i] * b[r, j], r), f"{name}_gram"
        )
        return te.compute([rows, columns], lambda i, j: te.sum(a[i, s] * square[s, j], s), name)

    def everything(name, a, b):
        r, s = te.reduce_axis((0, rows), "r"), te.reduce_axis((0, columns), "s")
        total = te.compute([], lambda: te.sum(a[r, s], [r, s], init=5), f"{name}_total")
        return te.compute([rows, columns], lambda i, j: b[i, j] + total(), name)

    def prefix(name, a, b):
        def element(i, j):
            r = te.reduce_axis((0, j + 1), "r")
            return te.sum(a[i, r], r)

        return te.compute([rows, columns], element, name)

    def shifted(a):
        return np.concatenate([a[:1] * 0, a[:-1]])

    return [
        (each(lambda a, b, i, j: a[i, j] * b[i, j] + 1), lambda a, b: a * b + 1),
        (each(lambda a, b, i, j: a[i, j] + 3), lambda a, b: a + 3),
        (each(lambda a, b, i, j: a[i, columns - 1 - j] - b[i, j]), lambda a, b: a[:, ::-1] - b),
        (
            each(lambda a, b, i, j: te.if_then_else(i > 0, a[i - 1, j], 0) + a[i, j]),
            lambda a, b: shifted(a) + a,
        ),
        (
            each(lambda a, b, i, j: a[i // 2, j] + b[i, j]),
            lambda a, b: a[np.arange(len(a)) // 2] + b,
        ),
        (by_rows(te.sum), lambda a, b: b - a.sum(1, "i", keepdims=True)),
        (by_rows(te.max), lambda a, b: b - a.max(1, keepdims=True, initial=-(2**31))),
        (by_rows(parity), lambda a, b: b - np.bitwise_xor.reduce(a, 1, keepdims=True)),
        (gram, lambda a, b: a @ (a.T @ b)),
        (everything, lambda a, b: b + (a.sum(None, "i", keepdims=True) + 5)),
        (prefix, lambda a, b: a.cumsum(1, "i")),
    ]


def random_computation(choose, rows, columns):
    """A function of two inputs and an output, and its meaning."""
    tensors, plan = [te.placeholder([rows, columns], "int32", name) for name in "xy"], []
    for index in range(choose.randint(1, 3)):
        build, meaning = choose.choice(stages(rows, columns))
        operands = choose.sample([-1, choose.randrange(len(tensors))], 2)
        tensors.append(build(f"s{index}", *(tensors[each] for each in operands)))
        plan.append((meaning, operands))

    def run(*arrays):
        for meaning, operands in plan:
            arrays += (meaning(*(arrays[each] for each in operands)),)
        return arrays[-1]

    return te.create_prim_func([*tensors[:2], tensors[-1]]), run


def take_a_step(choose, sch):
    names = [block.name_hint for block in find_all(sch.mod["main"], tir.Block)][1:]
    block, other = choose.choice(names), choose.choice(names)
    loops, others = sch.get_loops(block), sch.get_loops(other)
    if not loops or not others:
        return
    at = choose.randrange(len(loops))
    loop, factor = loops[at], choose.choice([1, 2, 3, 4, 8, 16])
    steps = [
        lambda: sch.split(loop, choose.choice([[None, factor], [factor, None], [2, None, factor]])),
        lambda: sch.split_with_tail(loop, factor),
        lambda: sch.peel(loop, factor, last=choose.random() < 0.5),
        lambda: sch.tile(loop, loops[-1], [factor, 3]),
        lambda: sch.fuse(*loops[at : at + 2]),
        lambda: sch.reorder(*choose.sample(loops, min(len(loops), 3))),
        lambda: sch.merge(loop, others[min(at, len(others) - 1)]),
        lambda: sch.distribute(loop),
        lambda: sch.compute_inline(block),
        lambda: sch.reverse_compute_inline(block),
        *[lambda: sch.compute_at(other, loop)] * 3,
        *[lambda: sch.reverse_compute_at(other, loop)] * 3,
        lambda: sch.cache_read(block, choose.randrange(2), "local"),
        lambda: sch.cache_write(block, 0, "local"),
        *[
            lambda: sch.rfactor(
                loops[-choose.randint(1, min(2, len(loops)))], choose.choice([0, -1])
            )
        ]
        * 2,
        lambda: sch.decompose_reduction(block, loop),
        lambda: sch.unroll(loop) if getattr(sch.get(loop).extent, "value", 0) <= 4 else None,
        lambda: sch.vectorize(loop),
        lambda: sch.parallel(loop),
    ]
    choose.choice(steps)()


@pytest.mark.parametrize("seed", [*SEEDS, *TRIANGULAR])
@pytest.mark.sampled
def test_accepted_steps_keep_the_result_and_stay_inside_the_buffers(seed):
    choose = random.Random(seed)
    sizes = SIZES if seed % 3 else [choose.choice(SIZES)]
    function, meaning = random_computation(choose, *((n, m) if seed % 3 else sizes[0]))
    sch, accepted, wanted = tir.Schedule(function), 0, choose.randint(2, 7)
    for _ in range(40):
        before = sch.mod["main"]
        try:
            take_a_step(choose, sch)
        except ScheduleError:
            assert sch.mod["main"] is before
        if (accepted := accepted + (sch.mod["main"] is not before)) == wanted:
            break
    print(sch.trace, sch.mod.script(), sep="\n")

    exec(str(sch.trace), scope := {})
    scope["apply_trace"](again := tir.Schedule(function))
    assert_structural_equal(again.mod, sch.mod)

    # Compiling proves or checks every access, so one outside an intermediate buffer raises.
    model = tensel.compile(sch.mod, threads=2)
    for shape in sizes:
        x, y = np.random.default_rng(seed).integers(-9, 9, (2, *shape), np.int32)
        memory = np.full(x.size + 128, 77, np.int32)
        model(x, y, out := memory[64 : 64 + x.size].reshape(shape))
        np.testing.assert_array_equal(out, meaning(x, y))
        assert set(memory[:64]) == set(memory[-64:]) == {77}
