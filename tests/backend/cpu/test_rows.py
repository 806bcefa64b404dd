import numpy as np
import pytest
from programs import assert_close, graph, k, m, n, normal, tensor

import tensel
from tensel import te, tir
from tensel.backend.lowering import lower
from tensel.driver.inspection import show
from tensel.driver.options import Options
from tensel.driver.pipeline import run_to
from tensel.ir.traversal import find_all
from tensel.relax import op
from tensel.target import Target
from tensel.tir.analysis import loads


def scheduled(module):
    functions = run_to("loops", module, Options(Target())).functions.values()
    (kernel,) = (each for each in functions if isinstance(each, tir.PrimFunc))
    return kernel


def reads_only_in_vectors(kernel):
    vectorised = [each for each in find_all(kernel, tir.For) if each.kind == tir.ForKind.VECTORIZED]
    inside, everywhere = (len(loads(each, kernel.buffers[0])) for each in (vectorised, kernel.body))
    return inside == everywhere > 0


def test_a_softmax_is_one_parallel_loop_over_rows():
    module = graph(op.nn.softmax, x=tensor(n, m, k))
    loops = show(module, "loops")
    assert loops.count("T.parallel") == loops.count("T.parallel(m * n)") == 1
    assert reads_only_in_vectors(scheduled(module))


def test_a_map_runs_over_all_its_axes_as_one():
    loops = show(graph(lambda x: op.exp(x) + x, x=tensor(n, m, 3)), "loops")
    assert "T.vectorized(3)" not in loops
    assert (loops.count("T.parallel"), loops.count("T.vectorized")) == (1, 1)


@pytest.mark.parametrize("axes", [[0], [1], [2], [0, 1], [0, 2], [1, 2], None])
def test_reductions_over_any_axes_are_vectorised(axes):
    module = graph(lambda x: x - op.sum(x, axes, keepdims=True), x=tensor(n, m, k))
    assert reads_only_in_vectors(scheduled(module))
    model = tensel.compile(module)
    for shape in (1, 1, 1), (2, 0, 3), (3, 17, 33), (2, 3, 5000), (300, 2, 1):
        x = normal(*shape)
        total = x.sum(axes and tuple(axes), np.float64, keepdims=True)
        assert_close(model(x), x - total)


def test_a_value_used_twice_at_each_step_is_computed_once():
    def body(x):
        for _ in range(30):
            x = op.minimum(x * x, x)
        return x

    module = graph(body, x=tensor(n))
    assert len(show(module, "loops")) < 20_000
    assert tensel.compile(module)([1.0, 2.0, 0.0]).tolist() == [1, 2, 0]


def test_a_reduction_whose_length_is_computed():
    x, count = te.placeholder([8]), te.placeholder([1], "int32")
    length = te.compute([1], lambda i: count[i] + 1)
    r = te.reduce_axis((0, length[0]))
    function = te.create_prim_func([x, count, te.compute([], lambda: te.sum(x[r], r))])
    tensel.compile(function)(np.ones(8, np.float32), [2], total := np.empty((), np.float32))
    assert total == 3


def test_rows_of_symbolic_length_are_cut_without_a_test_for_each_element():
    kernel = scheduled(graph(lambda x: op.flip(x, 1), x=tensor(n, m)))
    loops = find_all(lower(kernel, Target()).body, tir.For)
    assert not any(isinstance(loop.extent, tir.IntImm) for loop in loops)


def test_a_scalar_is_computed_from_rows_of_any_count():
    x = te.placeholder([n, m], "float32", "x")
    rows = te.compute([n, m], lambda i, c: tir.exp(x[i, c]), "rows")
    model = tensel.compile(
        te.create_prim_func([x, te.compute([], lambda: rows[0, 1] + rows[0, 0])])
    )
    a, result = normal(3, 5), np.empty((), np.float32)
    model(a, result)
    assert_close(result, np.exp(a[0, :2]).sum())
